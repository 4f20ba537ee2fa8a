-- Assignment for DBSCAN: a new row gets the cluster of its core neighbor with the smallest key.
--
-- The new rows are staged in the temporary table "probe_table", and each lookup fills in some of its cluster_id values.

-- Creates "copy_table" with the new rows and their cluster_id and kind.
--
-- A lookup in the source's index tests every row nearby. In a dense area there are thousands, and the neighbor with the
-- smallest key is usually among the first core rows in key order, so a copy of those is searched first. If one is a
-- neighbor, no other neighbor has a smaller key. If too many candidates remain, or without an index, all core rows are copied.
CREATE OR REPLACE FUNCTION pgdbscan._find_core_neighbors(plan jsonb, new_row_count bigint) RETURNS void LANGUAGE plpgsql AS $body$
DECLARE
    clustered_plan jsonb := plan->'clustered_plan';
    first_core_count bigint := greatest(new_row_count * 2, 100);
    probes_sql text;
    has_index boolean;
    needs_copy boolean := true;
BEGIN
    plan := plan || jsonb_build_object('probe_table', replace(plan->>'copy_table', '_rows_', '_probes_'),
        'core_columns', format('%s, %s AS operand', clustered_plan->>'select', replace(clustered_plan->>'operand', '$a', clustered_plan->>'row_geometry')),
        'source_candidates', format('%s WHERE %s AND %s OPERATOR(%s.&&) pgdbscan_probe.pgdbscan_box',
            clustered_plan->>'from', clustered_plan->>'where', clustered_plan->>'index_expression', plan->>'postgis_schema'));
    probes_sql := pgdbscan._build_probes_sql(plan);
    PERFORM pgdbscan._execute_statement(plan, format(
        'CREATE TEMPORARY TABLE %s AS SELECT (pgdbscan_row).*, pgdbscan_operand, pgdbscan_box,'
        ' pg_catalog.row_number() OVER () AS pgdbscan_number, NULL::integer AS cluster_id FROM %s', plan->>'probe_table', probes_sql));
    has_index := pgdbscan._has_spatial_index(
        plan, clustered_plan->>'from', clustered_plan->>'index_expression', clustered_plan->>'index_type');
    IF has_index THEN
        needs_copy := pgdbscan._is_copy_cheaper(plan, first_core_count::text);
    END IF;
    IF has_index AND needs_copy THEN
        PERFORM pgdbscan._search_core_copy(plan, first_core_count);
        needs_copy := pgdbscan._is_copy_cheaper(plan,
            coalesce(clustered_plan->>'expected_rows', format('(SELECT pg_catalog.count(*) FROM %s)', clustered_plan->>'from')));
    END IF;
    IF needs_copy THEN
        PERFORM pgdbscan._search_core_copy(plan, NULL);
    ELSE
        PERFORM pgdbscan._search_source(plan);
    END IF;
    PERFORM pgdbscan._execute_statement(plan, format($sql$
        CREATE TEMPORARY TABLE %s AS
        SELECT *, CASE WHEN cluster_id IS NOT NULL THEN 'border' WHEN pgdbscan_operand IS NOT NULL THEN 'noise' ELSE 'skipped' END AS kind
        FROM %s$sql$, plan->>'copy_table', plan->>'probe_table'));
    EXECUTE format('DROP TABLE %s', plan->>'probe_table');
END;
$body$;

-- Returns whether a copy of `row_count_sql` rows costs less than looking up the unassigned probes in the source's index.
-- Copying a row costs about as much as testing 16 candidates, so it counts the candidates of every 16th probe.
CREATE OR REPLACE FUNCTION pgdbscan._is_copy_cheaper(plan jsonb, row_count_sql text, OUT is_cheaper boolean) LANGUAGE plpgsql AS $body$
DECLARE
    exceeds_row_count jsonb;
BEGIN
    exceeds_row_count := pgdbscan._execute_query(plan, format($sql$
        SELECT pg_catalog.to_jsonb(EXISTS (
            SELECT FROM (
                SELECT pgdbscan_box, pg_catalog.row_number() OVER (ORDER BY pgdbscan_number) AS pgdbscan_number FROM %s
                WHERE cluster_id IS NULL AND pgdbscan_operand IS NOT NULL) AS pgdbscan_probe, LATERAL (SELECT FROM %s OFFSET 0) AS candidates
            WHERE pgdbscan_number %% 16 = 0 OFFSET %s))$sql$, plan->>'probe_table', plan->>'source_candidates', row_count_sql));
    is_cheaper := exceeds_row_count::boolean;
END;
$body$;

-- Looks up the unassigned probes in the source's index. Labels are fetched in key order, up to the first core row.
CREATE OR REPLACE FUNCTION pgdbscan._search_source(plan jsonb) RETURNS void LANGUAGE plpgsql AS $body$
DECLARE
    clustered_plan jsonb := plan->'clustered_plan';
    is_neighbor_sql text;
BEGIN
    is_neighbor_sql := pgdbscan._build_core_neighbor_condition(plan);
    PERFORM pgdbscan._execute_statement(plan, format($sql$
        UPDATE %1$s AS pgdbscan_probe SET cluster_id = (
            SELECT old.cluster_id
            FROM (SELECT * FROM (SELECT %2$s%3$s FROM %4$s) AS core WHERE %5$s ORDER BY %6$s OFFSET 0) AS new, LATERAL (%7$s OFFSET 0) AS old
            WHERE old.kind = 'core' AND old.cluster_id IS NOT NULL ORDER BY %6$s LIMIT 1)
        WHERE cluster_id IS NULL AND pgdbscan_operand IS NOT NULL$sql$,
        plan->>'probe_table', plan->>'core_columns', clustered_plan->>'label_columns_sql', plan->>'source_candidates',
        is_neighbor_sql, clustered_plan->>'key_order', clustered_plan->>'label_query'));
END;
$body$;

-- Looks up the unassigned probes among the first `core_limit` core rows in key order, or among all if it is NULL.
--
-- The cost does not depend on the number of neighbors. The search stops at any one, and the index then skips the rows of
-- that cluster. Keys are compared only if another cluster has a neighbor too.
CREATE OR REPLACE FUNCTION pgdbscan._search_core_copy(plan jsonb, core_limit bigint) RETURNS void LANGUAGE plpgsql AS $body$
DECLARE
    core_table text := replace(plan->>'copy_table', '_rows_', '_cores_');
    enable_seqscan text := current_setting('enable_seqscan');
    enable_bitmapscan text := current_setting('enable_bitmapscan');
    is_neighbor_sql text;
    neighbors_format text;
BEGIN
    PERFORM pgdbscan._copy_core_rows(plan, core_table, core_limit);
    is_neighbor_sql := pgdbscan._build_core_neighbor_condition(plan);
    -- The probe's own partition comes first, because all of its rows are near in time.
    neighbors_format := format($sql$pg_catalog.unnest(%L::integer[]) AS partition_offset, LATERAL (
            SELECT * FROM %s WHERE pgdbscan_number IS NULL AND operand OPERATOR(%s.&&) %s AND $a
                AND partition_point ~= pgdbscan_target.partition_point + pg_catalog.point(partition_offset, partition_offset) OFFSET 0) AS core
        WHERE %s$sql$, CASE WHEN plan ? 'time_value' THEN '{0,-1,1}' ELSE '{0}' END,
        core_table, plan->>'postgis_schema', replace(plan->>'search_box', '$a', 'pgdbscan_operand'), is_neighbor_sql);
    -- The planner does not know that a search stops at its first row.
    PERFORM set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true);
    PERFORM pgdbscan._execute_statement(plan, format($sql$
        UPDATE %1$s AS pgdbscan_probe SET cluster_id = (
            SELECT CASE WHEN EXISTS (SELECT FROM %4$s) OR EXISTS (SELECT FROM %5$s)
                THEN (SELECT core.cluster_id FROM %3$s ORDER BY %6$s LIMIT 1) ELSE any_neighbor.cluster_id END
            FROM %2$s AS pgdbscan_target, LATERAL (SELECT core.cluster_id, cluster_point FROM %3$s LIMIT 1) AS any_neighbor
            WHERE pgdbscan_target.pgdbscan_number = pgdbscan_probe.pgdbscan_number)
        WHERE cluster_id IS NULL AND pgdbscan_operand IS NOT NULL$sql$,
        plan->>'probe_table', core_table, replace(neighbors_format, '$a', 'true'),
        replace(neighbors_format, '$a', 'cluster_point << any_neighbor.cluster_point'),
        replace(neighbors_format, '$a', 'cluster_point >> any_neighbor.cluster_point'), plan#>>'{clustered_plan,key_order}'));
    PERFORM set_config('enable_seqscan', enable_seqscan, true), set_config('enable_bitmapscan', enable_bitmapscan, true);
    EXECUTE 'DROP TABLE ' || core_table;
END;
$body$;

-- Creates and indexes `core_table`, with the first `core_limit` core rows, and a pgdbscan_number for each unassigned probe.
--
-- A partition is one group in one period of length time_eps, and partitions are numbered in that order. Each probe
-- adds the periods before and after its own, so their numbers differ from its own by 1.
-- Without an extension, GiST cannot index an integer, so partition and cluster are points on a diagonal.
CREATE OR REPLACE FUNCTION pgdbscan._copy_core_rows(plan jsonb, core_table text, core_limit bigint) RETURNS void LANGUAGE plpgsql AS $body$
DECLARE
    clustered_plan jsonb := plan->'clustered_plan';
    period_sql text := CASE WHEN plan ? 'time_value' THEN format('pg_catalog.div(%s, %L)',
        CASE WHEN plan @> '{"time_is_timestamp": true}' THEN 'extract(epoch FROM time_value) * 1000000' ELSE 'time_value::numeric' END,
        coalesce(nullif(coalesce(plan->>'decimal_time_eps', plan->>'tolerance')::numeric, 0), 1e-30)) ELSE '0' END;
BEGIN
    PERFORM pgdbscan._execute_statement(plan, format($sql$
        CREATE TEMPORARY TABLE %1$s AS
        SELECT *, pg_catalog.point(pg_catalog.dense_rank() OVER partitions, pg_catalog.dense_rank() OVER partitions) AS partition_point,
            pg_catalog.point(cluster_id, cluster_id) AS cluster_point
        FROM (
            (SELECT %2$s, 0 AS period_offset, NULL::bigint AS pgdbscan_number, operand, cluster_id, %4$s FROM (
                SELECT %5$s, pgdbscan_cluster AS cluster_id FROM %6$s AND pgdbscan_kind = 'core' AND pgdbscan_cluster IS NOT NULL) AS core %7$s)
            UNION ALL
            SELECT %2$s, period_offset, CASE WHEN period_offset = 0 THEN pgdbscan_number ELSE 0 END, NULL, NULL, %8$s
            FROM %9$s, pg_catalog.unnest(%10$L::integer[]) AS period_offset WHERE cluster_id IS NULL AND pgdbscan_operand IS NOT NULL) AS all_rows
        WINDOW partitions AS (ORDER BY %3$s)$sql$,
        core_table, concat_ws(', ', plan->>'group_aliases', CASE WHEN plan ? 'time_value' THEN 'time_value' ELSE 'false' END),
        concat_ws(', ', plan->>'group_aliases', period_sql || ' + period_offset'),
        clustered_plan->>'key_aliases', plan->>'core_columns', clustered_plan->>'labeled_rows',
        'ORDER BY ' || (clustered_plan->>'key_order') || ' LIMIT ' || core_limit, regexp_replace(clustered_plan->>'key_aliases', '\w+', 'NULL', 'g'),
        plan->>'probe_table', CASE WHEN plan ? 'time_value' THEN '{0,-1,1}' ELSE '{0}' END));
    EXECUTE format('CREATE INDEX ON %s USING gist (partition_point, operand, cluster_point) WHERE pgdbscan_number IS NULL', core_table);
    EXECUTE format('CREATE INDEX ON %s (pgdbscan_number) WHERE pgdbscan_number IS NOT NULL', core_table);
END;
$body$;

-- Returns the FROM item pgdbscan_probe, with one row per new row. pgdbscan_operand is NULL for a skipped row, and
-- pgdbscan_box overlaps the "index_expression" of every neighbor.
CREATE OR REPLACE FUNCTION pgdbscan._build_probes_sql(plan jsonb, OUT probes_sql text) LANGUAGE plpgsql AS $body$
DECLARE
    clustered_plan jsonb := plan->'clustered_plan';
    search_box text := replace(clustered_plan->>'index_search', '$a', 'operand');
BEGIN
    IF clustered_plan @> '{"uses_degree_boxes": true}' THEN  -- A geodesic edge can extend beyond the box of its vertices.
        search_box := format('CASE WHEN %1$s.st_npoints(row_geometry) > 1 THEN %1$s.st_makeenvelope(''-181'', ''-91'', ''181'', ''91'','
            ' %1$s.st_srid(row_geometry)) ELSE %2$s END', plan->>'postgis_schema', replace(clustered_plan->>'index_search', '$a', 'row_geometry'));
    END IF;
    -- Spatial order lets consecutive lookups reuse cached pages.
    probes_sql := format('(SELECT new_row AS pgdbscan_row, operand AS pgdbscan_operand,'
        ' CASE WHEN operand IS NOT NULL THEN %s END AS pgdbscan_box FROM %s AS new_row,'
        ' LATERAL (SELECT CASE WHEN %s AND %s THEN %s END OFFSET 0) AS operands (operand) ORDER BY row_geometry OFFSET 0) AS pgdbscan_probe',
        search_box, plan->>'rows', replace(plan->>'is_finite', '$a', 'row_geometry'), plan->>'has_values',
        replace(plan->>'operand', '$a', 'row_geometry'));
END;
$body$;

-- Returns the condition that the clustered row `core` is a neighbor of the row of pgdbscan_probe.
CREATE OR REPLACE FUNCTION pgdbscan._build_core_neighbor_condition(plan jsonb, OUT is_neighbor_sql text) LANGUAGE plpgsql AS $body$
DECLARE
    tolerance bigint := plan->>'tolerance';
BEGIN
    is_neighbor_sql := concat_ws(' AND ',
        (SELECT string_agg(format('core.%1$s IS NOT DISTINCT FROM pgdbscan_probe.%1$s', row_column->>'alias'), ' AND ')
        FROM jsonb_array_elements(plan->'row_columns') AS row_column WHERE row_column->>'role' = 'group'),
        CASE WHEN plan @> '{"time_is_timestamp": true}'
            THEN format('CASE WHEN pg_catalog.isfinite(core.time_value) THEN core.time_value - pgdbscan_probe.time_value'
                    ' BETWEEN -%1$L::interval AND %1$L::interval END',
                -- PostgreSQL 14 parses each field of an interval as a 32-bit integer.
                format('%s days %s milliseconds %s microseconds',
                    tolerance / 86400000000, tolerance % 86400000000 / 1000, tolerance % 1000))
            WHEN plan ? 'time_value' THEN format('pg_catalog.abs(core.time_value - pgdbscan_probe.time_value) <= %L',
                coalesce(plan->>'decimal_time_eps', plan->>'tolerance')) END,
        replace(replace(plan->>'is_within', '$a', 'pgdbscan_operand'), '$b', 'core.operand'));
END;
$body$;
