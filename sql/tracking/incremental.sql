-- Consumes the change log and copies the rows that the changes can affect. If it sets "full_run_reason", the caller must roll
-- back and run in full.
--
-- A hop expands a set of rows to a box that contains all their neighbors. A change can alter a core row one hop away,
-- so a connection or a border row two hops away, and that border row can join a cluster three hops away. The rows within
-- three hops and all members of their clusters have `is_relabeled`. Beyond the first hop, a label table provides
-- `known_core`. A label column may not, and the SQL engine does not read it and sets "counts_all_neighbors". Then one more
-- hop around those clusters lets the engine count neighbors.
--
-- Clusters below min_cluster_size are stored as noise, so they require more hops, and two further hops for context.
CREATE OR REPLACE FUNCTION pgdbscan._collect_changes(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
<<step>>
DECLARE
    hop_count integer := 2 + coalesce((plan#>>'{options,min_cluster_size}')::integer, 1);
    source_row_count bigint := (
        SELECT sum(CASE WHEN reltuples > 0 THEN reltuples ELSE pg_relation_size(oid) / 80 END)
        FROM pg_class WHERE oid = ANY (ARRAY(SELECT jsonb_array_elements_text(plan->'source_tables'))::oid[]) AND relkind = 'r');
    -- An index lookup costs several times more per row than a scan. Lines and polygons need a lookup at every hop.
    max_row_count bigint := greatest(source_row_count / 25 * CASE WHEN plan @> '{"is_point_type": true}' THEN 1 ELSE 3.0 / hop_count END, 5000);
    max_change_count bigint := max_row_count / 10;
    scope_table text := replace(plan->>'copy_table', '_rows_', '_scope_');
    hop_queries jsonb;
BEGIN
    -- Excludes `_trim_change_log`, which could otherwise replace visible entries with a marker that is not visible yet.
    PERFORM pg_advisory_xact_lock(hashtextextended('pgdbscan change log ' || (plan->>'tracking'), 0));
    -- Makes a REPEATABLE READ transaction fail if another refresh has consumed the log since its snapshot.
    UPDATE pgdbscan.tracking AS tracked SET state = tracked.state WHERE tracked.id = (plan->>'tracking')::uuid;
    IF EXISTS (SELECT FROM pgdbscan.changes AS logged WHERE logged.tracking = (plan->>'tracking')::uuid OFFSET max_change_count) THEN
        plan := plan || jsonb_build_object('full_run_reason', format('the log has over %s changes, so a full run is faster', max_change_count));
        EXIT step;
    END IF;
    hop_queries := pgdbscan._build_hop_queries(plan, hop_count, max_row_count);
    plan := pgdbscan._copy_affected_rows(plan, scope_table,
        hop_queries || jsonb_build_object('max_row_count', max_row_count, 'max_change_count', max_change_count));

    plan := plan || jsonb_build_object(
        'old_rows', format('(SELECT pgdbscan_address AS ctid, * FROM %s)', scope_table),
        'in_scope', format('EXISTS (SELECT FROM %s AS new WHERE %s)', scope_table, plan->>'same_label'));
    IF plan->'options' ? 'into' THEN
        plan := pgdbscan._count_unaffected_rows(plan);
        plan := pgdbscan._plan_rewrite(plan);
    ELSE
        plan := pgdbscan._plan_updates(plan);
    END IF;
END;
$body$;

-- Returns the queries for `_copy_affected_rows` that expand "seeds" to the rows "near" them, and those and "members" to
-- their context. A row's origin_id identifies the change or cluster that led to it. Each has at most max_row_count + 1 rows.
CREATE OR REPLACE FUNCTION pgdbscan._build_hop_queries(plan jsonb, hop_count integer, max_row_count bigint, OUT hop_queries jsonb)
LANGUAGE plpgsql AS $body$
DECLARE
    is_finite_sql text := replace(plan->>'is_finite', '$a', format('indexed_geometry::%s.geometry', plan->>'postgis_schema'));
    rows_in_boxes_format text := format('SELECT origin_id, matched.* FROM (%%s) AS boxes (origin_id, box), LATERAL ('
        'SELECT * FROM %s WHERE indexed_geometry OPERATOR(%s.&&) box OFFSET 0) AS matched LIMIT %s + 1',
        plan->>'inputs_view', replace(plan->>'postgis_schema', '%', '%%'), max_row_count);
    search_boxes_format text := format(
        'SELECT origin_id, %s AS box FROM (SELECT origin_id, %s AS extent FROM (%%s) AS matched WHERE %s GROUP BY origin_id) AS origins',
        VARIADIC ARRAY(SELECT replace(sql_fragment, '%', '%%') FROM unnest(ARRAY[
            replace(plan->>'index_search', '$a', 'extent'), replace(plan->>'index_extent', '$a', 'indexed_geometry'), is_finite_sql]) AS sql_fragment));
    boxes text := format(search_boxes_format, 'TABLE seeds');
    has_kinds boolean := plan->'options' ? 'into' AND NOT plan ? 'counts_all_neighbors';
BEGIN
    hop_queries := jsonb_build_object('first_hop', format(rows_in_boxes_format, boxes),
        'was_core', CASE WHEN has_kinds THEN 'old.kind = ''core''' ELSE 'false' END);
    FOR hop IN 2..hop_count LOOP
        boxes := CASE WHEN plan @> '{"is_point_type": true}'  -- The expanded box contains the neighbors of every point in the box.
            THEN format('SELECT origin_id, %s AS box FROM (%s OFFSET 0) AS previous_hop', replace(plan->>'index_search', '$a', 'box'), boxes)
            ELSE format(search_boxes_format, format(rows_in_boxes_format, boxes)) END;
    END LOOP;
    hop_queries := hop_queries || jsonb_build_object('near', format(rows_in_boxes_format, boxes),
        'member_context', CASE WHEN has_kinds THEN 'TABLE near LIMIT 0' ELSE format(rows_in_boxes_format, format(search_boxes_format, 'TABLE members')) END,
        'near_context', CASE WHEN hop_count = 3 THEN 'TABLE near LIMIT 0'
            ELSE format(rows_in_boxes_format, format(search_boxes_format, format(rows_in_boxes_format, format(search_boxes_format, 'TABLE near')))) END);
END;
$body$;

-- Fills "copy_table" with the affected rows and scope_table with the labels to replace, and adds "changed_row_count", "full_run_reason"
-- and "run". As one statement, it consumes exactly the changes that those rows and the checksum in "run" reflect.
-- Each @name@ in the statement is a key of template_values or of the plan.
CREATE OR REPLACE FUNCTION pgdbscan._copy_affected_rows(INOUT plan jsonb, scope_table text, expansion_values jsonb)
LANGUAGE plpgsql AS $body$
DECLARE
    copy_result jsonb;
    template_values jsonb := expansion_values || (
        SELECT jsonb_build_object('scope_table', scope_table, 'keys', plan->'key_aliases',
            'logged_keys', string_agg(format('key[%s]::%s AS %s', ordinal, row_column->>'sql_type', row_column->>'alias'), ', '),
            'old_label', 'old.ctid AS pgdbscan_address, ' || CASE WHEN plan->'options' ? 'into' THEN 'old.*'
                ELSE string_agg(format('old.%I, ', row_column->>'name'), '') || (plan->>'old_id') END,
            'geom', quote_ident(plan->>'geom'), 'input_columns', (
                SELECT string_agg(attname, ', ' ORDER BY attnum) FROM pg_attribute
                WHERE attrelid = (plan->>'inputs_view')::regclass AND attnum > 0))
        FROM jsonb_array_elements(plan->'row_columns') WITH ORDINALITY AS row_columns (row_column, ordinal) WHERE row_column->>'role' = 'key');
BEGIN
    IF plan->'options' ? 'into' THEN  -- The write finds these rows again by ctid.
        EXECUTE format('LOCK TABLE %s IN SHARE ROW EXCLUSIVE MODE', plan->>'target');
    END IF;
    EXECUTE format('CREATE TEMPORARY TABLE %s AS SELECT *, true AS is_relabeled, true AS known_core FROM %s WITH NO DATA', plan->>'copy_table', plan->>'inputs_view');
    EXECUTE format('CREATE TEMPORARY TABLE %s AS SELECT %s FROM %s AS old WITH NO DATA', scope_table, template_values->>'old_label', plan->>'target');
    copy_result := pgdbscan._execute_query(plan, (
        SELECT string_agg(CASE WHEN ordinal % 2 = 1 THEN fragment ELSE coalesce(template_values->>fragment, plan->>fragment) END, '' ORDER BY ordinal)
        FROM string_to_table($sql$WITH consumed AS (
            DELETE FROM pgdbscan.changes WHERE tracking = '@tracking@' RETURNING key, old_shape
        ), changed AS (
            SELECT DISTINCT @logged_keys@ FROM consumed WHERE key IS NOT NULL
        ), changed_rows AS (
            SELECT old.* FROM changed AS new, LATERAL (SELECT * FROM @inputs_view@ AS old WHERE @same_row@ OFFSET 0) AS old
        ), seeds AS (
            SELECT pg_catalog.row_number() OVER () AS origin_id, indexed_geometry FROM (
                SELECT indexed_geometry FROM changed_rows UNION ALL SELECT @index_expression@ FROM (SELECT old_shape AS @geom@ FROM consumed) AS logged) AS seed_geometries
        ), near AS (
            @near@
        ), near_labels AS (
            SELECT old.* FROM (SELECT @keys@ FROM near UNION TABLE changed ORDER BY 1) AS new,
                LATERAL (SELECT @old_label@ FROM @target@ AS old WHERE @label_matches_row@ OFFSET 0) AS old
        ), member_labels AS (
            SELECT @old_label@ FROM @target@ AS old
            WHERE @old_id@ = ANY (ARRAY(SELECT DISTINCT @old_id@ FROM near_labels AS old)) LIMIT @max_row_count@ + 1
        ), members AS (
            SELECT @old_id@ AS origin_id, new.*, @was_core@ AS was_core
            FROM member_labels AS old, LATERAL (SELECT * FROM @inputs_view@ AS new WHERE @label_matches_row@ OFFSET 0) AS new
        ), member_context AS (
            @member_context@
        ), near_context AS (
            @near_context@
        ), full_run_reason AS (  -- Evaluation stops at the first reason, and no more rows are fetched.
            SELECT CASE
                WHEN EXISTS (SELECT FROM consumed WHERE key IS NULL)
                    THEN 'the source was truncated, the labels were edited, or the log had over @max_change_count@ changes'
                -- The full run reports the row, if it is still in the source.
                WHEN EXISTS (SELECT FROM consumed WHERE pg_catalog.array_position(key, NULL) IS NOT NULL) THEN 'a changed row has a NULL key'
                WHEN EXISTS (TABLE near OFFSET @max_row_count@) OR EXISTS (TABLE member_labels OFFSET @max_row_count@)
                    OR EXISTS (TABLE member_context OFFSET @max_row_count@) OR EXISTS (TABLE near_context OFFSET @max_row_count@)
                THEN 'the changes affect over @max_row_count@ rows, so a full run is faster' END AS reason
        ), copied AS (
            INSERT INTO @copy_table@ SELECT DISTINCT ON (@keys@) @input_columns@, precedence < 4, known_core FROM (
                SELECT 0, *, false, 1 FROM changed_rows UNION ALL SELECT *, false, 1 FROM (@first_hop@) AS first_hop
                UNION ALL SELECT *, 2 FROM members UNION ALL SELECT *, false, 3 FROM near
                UNION ALL SELECT *, false, 4 FROM member_context UNION ALL SELECT *, false, 4 FROM near_context
            ) AS candidates (origin_id, @input_columns@, known_core, precedence) WHERE (TABLE full_run_reason) IS NULL ORDER BY @keys@, precedence
        ), scoped AS (
            INSERT INTO @scope_table@ SELECT * FROM (
                TABLE member_labels UNION ALL SELECT * FROM near_labels AS old WHERE @old_id@ IS NULL
            ) AS replaced WHERE (TABLE full_run_reason) IS NULL
        )
        SELECT pg_catalog.jsonb_build_object('changed_row_count', (SELECT pg_catalog.count(*) FROM changed), 'full_run_reason', (TABLE full_run_reason), 'run', (
            SELECT pg_catalog.jsonb_build_object('source_rows', pg_catalog.count(*), 'checksum', coalesce(pg_catalog.sum(row_hash), '0')::pg_catalog.text)
            FROM @inputs_view@ WHERE (TABLE full_run_reason) IS NULL))$sql$, '@')
            WITH ORDINALITY AS fragments (fragment, ordinal)));
    plan := plan || copy_result;
    EXECUTE 'ANALYZE ' || scope_table;
END;
$body$;
