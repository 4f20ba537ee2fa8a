-- Installs or upgrades the schema pgdbscan, release 0.1.0. It is one statement, so it applies whole or not
-- at all, and it is safe to run again.
DO $install$
DECLARE
    caller_path pg_catalog.text := pg_catalog.current_setting('search_path');
    gis pg_catalog.text;
    installed pg_catalog.text;
    applied integer := 0;
BEGIN
    PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
    PERFORM pg_advisory_xact_lock(hashtextextended('pgdbscan install', 0));
    gis := (SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'postgis');
    IF gis IS NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('PostGIS is not installed in database "%s"', current_database()),
            HINT = 'Check that this is the right database, or run: CREATE EXTENSION postgis;';
    END IF;

    IF EXISTS (SELECT FROM pg_proc WHERE pronamespace = 'pgdbscan'::regnamespace AND proname = '_last_migration') THEN
        EXECUTE 'SELECT pgdbscan.version(), pgdbscan._last_migration()' INTO installed, applied;
    END IF;
    IF applied > 1 OR string_to_array(installed, '.')::integer[] > string_to_array('0.1.0', '.')::integer[] THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('this database has pgdbscan %s, which is newer than 0.1.0', installed),
            HINT = 'Upgrade the pgdbscan package, and install again.';
    END IF;

    -- Signatures and SQL bodies bind PostGIS's names now, wherever it lives.
    PERFORM set_config('search_path', format('pg_catalog, %s, pg_temp', gis), true);
    IF applied < 1 THEN
    EXECUTE $script$
-- The values that the stored functions pass to each other. An array that a run does not need is NULL.

-- The source, read in one statement. One entry per row.
CREATE TYPE pgdbscan._rows AS (
    rank bigint[],  -- the key if it is one integer, else its place in key order
    x double precision[],  -- NaN for a skipped row. For shapes, a number that only identical ones share.
    y double precision[],
    z double precision[],
    weight double precision[],
    moment bigint[],
    group_number bigint[],
    shape geometry[],  -- NULL if the coordinates say it all
    has_shapes boolean,  -- whether any row is not a point
    has_bad_row boolean
);

-- What makes two places neighbours.
CREATE TYPE pgdbscan._rule AS (
    eps double precision,
    predicate "char",  -- p for planar, s for spheroid, z for 3-D
    sure double precision,  -- Cartesian points this close are within eps for certain
    reach double precision,  -- and points farther apart are not
    plain boolean,  -- x and y alone decide
    tolerance bigint,  -- in time
    minpoints bigint  -- in the unit of the weights
);

-- Identical rows make a place, and places that are surely all neighbours make a cell.
-- An array named first_* has one more entry than it has owners, so that owner i has first[i] to first[i + 1] - 1.
CREATE TYPE pgdbscan._grid AS (
    member integer[],  -- the usable rows, by place
    first_member integer[],
    first_place integer[],
    first_range integer[],  -- ranges of cells that hold every neighbour of a cell's places
    range_start integer[],
    range_stop integer[],
    cell_key double precision[],
    -- One entry per place:
    rank bigint[],  -- the smallest
    weight bigint[],
    xy point[],
    z double precision[],
    moment bigint[],
    group_number bigint[]
);

-- The answer. One entry per row.
CREATE TYPE pgdbscan._labels AS (
    rank bigint[],
    code integer[],  -- 4 * (cluster_id + 1, or 0 for none) + (0 core, 1 border, 2 noise, 3 skipped)
    clusters bigint,
    noise bigint,
    skipped bigint
);

-- One row for each output that is tracked.
CREATE TABLE pgdbscan._tracking (
    id uuid PRIMARY KEY,
    name text NOT NULL,  -- of the labels, which outlasts their table
    labels regclass NOT NULL,  -- the label table, or the source if they are a column
    label_column name,
    source regclass NOT NULL,
    watch jsonb NOT NULL,  -- the triggers as they were made
    state jsonb,  -- what else the last refresh relied on; NULL if the next must run in full
    watched_since xid8 NOT NULL
);

-- What changed since the last refresh. It has no index, which would slow every writer.
CREATE TABLE pgdbscan._changes (
    tracking uuid NOT NULL,
    source regclass NOT NULL,
    key text[],  -- NULL if anything may have changed
    old_shape geometry
);
ALTER TABLE pgdbscan._changes REPLICA IDENTITY FULL;  -- or a publication of all tables would forbid deletes

-- Triggers run with the writer's rights, so every role may add to the log: a false entry costs only work.
GRANT INSERT ON pgdbscan._changes TO PUBLIC;

-- All else goes through views. Row-level security would do the same, but makes pg_dump refuse to run.
-- A row belongs to the owner of the labels; when those are gone, to that of the source; and then to anyone.
CREATE VIEW pgdbscan.tracking WITH (security_barrier) AS
SELECT * FROM pgdbscan._tracking
WHERE coalesce((SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = labels),
    (SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = source), true)
WITH CHECK OPTION;

-- Entries show where rows were, so reading them takes the right to read the whole source.
CREATE VIEW pgdbscan.changes WITH (security_barrier) AS
SELECT tracking,
    CASE WHEN has_table_privilege(source, 'SELECT') AND NOT row_security_active(source) THEN key END AS key,
    CASE WHEN has_table_privilege(source, 'SELECT') AND NOT row_security_active(source) THEN old_shape END AS old_shape
FROM pgdbscan._changes WHERE tracking IN (SELECT id FROM pgdbscan.tracking);

GRANT SELECT, INSERT, UPDATE, DELETE ON pgdbscan.tracking TO PUBLIC;
GRANT SELECT, DELETE ON pgdbscan.changes TO PUBLIC;
$script$;
    END IF;
    EXECUTE $script$
-- Gives each new row the cluster of its core neighbour with the smallest key. Afterwards the temporary table "copy"
-- holds the new rows with cluster_id and kind, for the caller to read and drop, and "answer" holds the counts.
CREATE OR REPLACE FUNCTION pgdbscan._assign(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    IF current_setting('transaction_read_only')::boolean OR NOT has_database_privilege(current_database(), 'TEMPORARY') THEN
        RAISE insufficient_privilege USING
            MESSAGE = 'assign needs temporary tables, which this role or read-only transaction may not make',
            HINT = format('Connect to a server that takes writes, after: GRANT TEMPORARY ON DATABASE %I TO %I;',
                current_database(), current_user);
    END IF;
    plan := pgdbscan._recall(plan);
    IF plan @> '{"has_kinds": false}' THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%s does not say which rows are core', plan->>'labels_name'),
            HINT = 'Cluster again with kind_column, or into a label table.';
    END IF;
    plan := pgdbscan._describe_index(plan);
    plan := pgdbscan._plan_new_rows(plan);
    IF plan->'options' ? 'into' THEN
        plan := pgdbscan._prepare_table(plan);
    END IF;
    plan := pgdbscan._check_new_rows(plan);
    plan := pgdbscan._look_up_cores(plan);
    IF plan->'options' ? 'into' THEN
        plan := plan || '{"keeps_copy": true}';
        plan := pgdbscan._write_table(plan, format('(%s) SELECT %s, cluster_id, kind FROM %s', plan->>'staged', (
            SELECT string_agg(entry->>'alias', ', ') FROM jsonb_array_elements(plan->'carried') AS entry
            WHERE entry @> '{"written": true}' AND entry->>'role' <> 'include'), plan->>'copy'));
    END IF;
    plan := pgdbscan._qualify(plan, $$SELECT jsonb_build_object('rows', count(*), 'assigned', count(cluster_id),
        'noise', count(*) FILTER (WHERE kind = 'noise'), 'skipped', count(*) FILTER (WHERE kind = 'skipped')) FROM %s$$);
    plan := pgdbscan._run(plan, format(plan->>'answer', plan->>'copy'));
END;
$body$;

-- Plans to read the new rows as the clustered ones were read. The plan of those moves to "old".
CREATE OR REPLACE FUNCTION pgdbscan._plan_new_rows(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    earlier jsonb := plan;
    inherited jsonb := (plan->'options') - ARRAY['source', 'query', 'filter', 'derive', 'key', 'geom', 'weight'];
    given_now jsonb := (plan->'asked') - ARRAY['labels', 'column', 'trust'];
    formulas jsonb;
BEGIN
    plan := jsonb_build_object('search_path', plan->'search_path', 'options', inherited || given_now);
    plan := pgdbscan._check_options(plan);
    plan := pgdbscan._find_source(plan);
    plan := pgdbscan._lock_target(plan);

    -- The recorded key and geometry serve if the new rows have them, and recorded formulas supply what they lack.
    plan := plan || jsonb_build_object('options', given_now - ARRAY['geom', 'key', 'include'], 'bare_from', plan->'from');
    plan := pgdbscan._describe_columns(plan);
    SELECT coalesce(jsonb_object_agg(key, value), '{}') INTO formulas FROM jsonb_each(earlier#>'{options,derive}')
    WHERE NOT plan->'columns' ? key AND (coalesce(inherited->'group_by', '[]') || jsonb_build_array(inherited->'time',
        inherited->'z', CASE WHEN NOT given_now ? 'geom' AND NOT plan @? '$.columns.*.type ? (@ like_regex "^geo(metr|graph)y$")'
            THEN earlier->'geom' END)) ? key;
    plan := plan || jsonb_build_object('from', plan->'bare_from', 'options', inherited || jsonb_strip_nulls(jsonb_build_object(
        'geom', CASE WHEN plan->'columns' ? (earlier->>'geom') THEN earlier->'geom' END,
        'key', CASE WHEN plan->'columns' ?& ARRAY(SELECT jsonb_array_elements_text(earlier->'key')) THEN earlier->'key' END)
        || given_now || jsonb_build_object('output', 'assign', 'labels', earlier->'labels_name',
            'derive', nullif(formulas || coalesce(given_now->'derive', '{}'), '{}'))));
    plan := pgdbscan._describe_columns(plan);
    plan := pgdbscan._choose_geometry(plan);
    plan := pgdbscan._choose_key(plan);

    IF plan->>'srid' <> earlier->>'srid' THEN
        IF '0' IN (plan->>'srid', earlier->>'srid') THEN
            RAISE invalid_parameter_value USING HINT = 'Give the new rows that SRID with ST_SetSRID, in derive or a query.',
                MESSAGE = format('%s has SRID %s, but the clustered rows have SRID %s', plan->>'name', plan->>'srid', earlier->>'srid');
        END IF;
        plan := plan || jsonb_build_object('geometry', format('%s.st_transform(%s, %s)', plan->>'gis', plan->>'geometry', earlier->>'srid'));
    END IF;
    plan := plan || (SELECT jsonb_object_agg(key, value) FROM jsonb_each(earlier)
        WHERE key IN ('srid', 'crs', 'unit_size', 'lonlat_srid', 'measure', 'eps', 'semi_axes') AND value <> 'null');
    plan := pgdbscan._describe_shape(plan);
    plan := pgdbscan._describe_time(plan);
    IF plan->'tolerance' <> earlier->'tolerance' OR (plan->>'moment' LIKE 'CASE%') <> (earlier->>'moment' LIKE 'CASE%') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('time column "%s" has another type than in the clustered rows', inherited->>'time'),
            HINT = format('Cast it to %s in a query.', earlier#>>ARRAY['columns', inherited->>'time', 'sql_type']);
    END IF;
    plan := pgdbscan._select_rows(plan);
    plan := plan || jsonb_build_object('old', earlier,
        'all_inputs', format('(SELECT FROM %s AS new_rows, (SELECT FROM %s) AS old_rows)', plan->>'rows', earlier->>'labelled'));
END;
$body$;

-- Holds the new rows to the rules for clustered rows, and answers with their number.
CREATE OR REPLACE FUNCTION pgdbscan._check_new_rows(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    plan := pgdbscan._list_row_rules(plan);
    plan := pgdbscan._run(plan, format(
        'SELECT pg_catalog.to_jsonb(CASE WHEN pg_catalog.bool_or(%s) THEN -1 ELSE pg_catalog.count(*) END) FROM ('
        'SELECT *, pg_catalog.count(*) OVER (PARTITION BY %s) AS key_count'
        ' FROM (SELECT %s, %s AS stored FROM %s WHERE %s) AS new_rows) AS counted',
        (SELECT string_agg('(' || (listed->>'broken') || ')', ' OR ') FROM jsonb_array_elements(plan->'row_rules') AS listed),
        plan->>'key_aliases', plan->>'select', plan->>'geometry', plan->>'from', plan->>'where'));
    IF plan->'answer' = '-1' THEN
        plan := pgdbscan._report_bad_row(plan);
    END IF;
END;
$body$;
$script$;
    EXECUTE $script$
-- Prepares to write labels into columns of the source. Gives "stage", "staged" and "finish", as for a table.
CREATE OR REPLACE FUNCTION pgdbscan._prepare_columns(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    target text := plan->>'target';
    staged text := (
        SELECT string_agg(entry->>'alias', ', ') FROM jsonb_array_elements(plan->'carried') AS entry
        WHERE entry @> '{"written": true}');
    key_list text := (SELECT string_agg(quote_ident(label), ', ') FROM jsonb_array_elements_text(plan->'key') AS label);
BEGIN
    IF plan#>'{options,derive}' ?| ARRAY(SELECT jsonb_array_elements_text(plan->'key')) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('the key (%s) is derived, so labels cannot find their rows in %s', key_list, target),
            HINT = 'Name stored columns as key, or write a label table with the option into.';
    END IF;
    plan := pgdbscan._describe_output(plan);
    plan := plan || jsonb_build_object('staged', staged || ', cluster_id, kind', 'alterations', '[]'::jsonb,
        'recorded_on', '[]'::jsonb, 'record_changes', false,
        'is_owner', pg_has_role((SELECT relowner FROM pg_class WHERE oid = (plan->>'relation')::oid), 'USAGE'));
    plan := pgdbscan._prepare_column(plan, 'column');
    IF plan->'options' ? 'kind_column' THEN
        plan := pgdbscan._prepare_column(plan, 'kind_column');
    END IF;
    IF plan @> '{"record_changes": true, "is_owner": false}' THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('only the owner of %s may add a column to it, or record other parameters', target),
            HINT = 'Run as its owner, or write a label table with the option into.';
    END IF;
    -- Labels are written by key, so they must not reach a row outside the filter that has the same one.
    IF plan->'options' ? 'filter' AND NOT plan @> '{"key_is_unique": true}' THEN
        plan := pgdbscan._run(plan, format('SELECT pg_catalog.to_jsonb(ROW(%1$s)::pg_catalog.text) FROM %2$s'
            ' WHERE ROW(%1$s) IS NOT NULL GROUP BY %1$s HAVING pg_catalog.count(*) > 1 LIMIT 1', key_list, target));
        IF plan->'answer' <> 'null' THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('several rows of %s have (%s) = %s', target, key_list, plan->>'answer'),
                HINT = 'To write a column, the key must be unique outside the filter too. Name more columns as key.';
        END IF;
    END IF;
    plan := pgdbscan._create_stage(plan, staged || ', NULL::integer AS cluster_id, NULL::pg_catalog.text AS kind');
    plan := pgdbscan._prepare_ids(plan, (
        SELECT quote_ident(attname) FROM pg_attribute
        WHERE attrelid = (plan->>'relation')::oid AND attname = plan#>>'{options,column}'));
    plan := pgdbscan._plan_updates(plan);
    plan := pgdbscan._plan_statistics(plan, concat_ws(', ', quote_ident(plan#>>'{options,column}'), quote_ident(plan#>>'{options,kind_column}')));
END;
$body$;

-- Plans the statements that change only the rows whose labels differ, among all or those "in_scope".
CREATE OR REPLACE FUNCTION pgdbscan._plan_updates(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    target text := plan->>'target';
    id_column text := quote_ident(plan#>>'{options,column}');
    kind_column text := quote_ident(plan#>>'{options,kind_column}');
    in_scope text := ' AND ' || (plan->>'in_scope');
BEGIN
    plan := plan || jsonb_build_object('finish', plan->'alterations' || jsonb_build_array(
        format('UPDATE %s AS old SET %s = new.cluster_id %s FROM %s AS new WHERE %s'
            ' AND (old.%2$s IS DISTINCT FROM new.cluster_id %6$s)',
            target, id_column, ', ' || kind_column || ' = new.kind', plan->>'stage', plan->>'same_key',
            'OR old.' || kind_column || '::pg_catalog.text IS DISTINCT FROM new.kind'),
        -- With IS NOT NULL, statistics from a run of only noise would have the stage scanned once for each row.
        format('UPDATE %s AS old SET %s = NULL %s WHERE pg_catalog.num_nonnulls(old.%2$s %6$s) > 0'
            ' AND NOT EXISTS (SELECT FROM %4$s AS new WHERE %5$s)%7$s',
            target, id_column, ', ' || kind_column || ' = NULL', plan->>'stage', plan->>'same_key',
            ', old.' || kind_column, in_scope)));
    plan := pgdbscan._verify_write(plan, format(
        'SELECT FROM %s AS old LEFT JOIN %s AS new ON %s WHERE (old.%s IS DISTINCT FROM new.cluster_id %s)%s',
        target, plan->>'stage', plan->>'same_key', id_column,
        'OR old.' || kind_column || '::pg_catalog.text IS DISTINCT FROM new.kind', in_scope));
END;
$body$;

-- Checks the column that the option `argument` names, and adds the "alterations" that make it ours.
CREATE OR REPLACE FUNCTION pgdbscan._prepare_column(INOUT plan jsonb, argument text) LANGUAGE plpgsql AS $body$
DECLARE
    label name := plan->'options'->>argument;
    table_id oid := plan->>'relation';
    old_column pg_attribute := (
        SELECT pg_attribute FROM pg_attribute WHERE attrelid = table_id AND attname = label AND NOT attisdropped);
    old_comment text := col_description(table_id, old_column.attnum);
    fitting regtype[] := CASE argument WHEN 'column' THEN '{integer,bigint}' ELSE '{text,varchar}' END;
    old_record jsonb;
    stale_kind text;
    statements text[] := '{}';
BEGIN
    plan := pgdbscan._read_record(plan, old_comment);
    old_record := CASE WHEN old_column.atttypid = ANY (fitting) THEN nullif(plan->'answer', 'null') END;
    -- A kind column that this run leaves out would go on showing the last run.
    SELECT attname INTO stale_kind FROM pg_attribute
    WHERE argument = 'column' AND attrelid = table_id AND col_description(table_id, attnum) = old_comment
        AND attname = old_record->>'kind_column' AND attname IS DISTINCT FROM plan#>>'{options,kind_column}';

    IF label = '' OR old_column.attnum < 0 OR old_column.attgenerated <> '' OR old_column.attidentity <> ''
        OR (plan->'key' || jsonb_build_array(plan->'geom', plan#>'{options,weight}', plan#>'{options,time}',
            plan#>'{options,z}') || coalesce(plan#>'{options,group_by}', '[]')) ? label
        OR plan#>'{options,derive}' ? label
        OR EXISTS (SELECT FROM pg_index WHERE indrelid = table_id AND indisprimary AND old_column.attnum = ANY (indkey))
    THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('column "%s" cannot take labels: it is a key, an input of this run, or generated', label),
            HINT = 'Choose another name.';
    ELSIF old_column.attnum IS NULL THEN
        statements := ARRAY[format('ALTER TABLE %s ADD COLUMN %I %s', plan->>'target', label,
            CASE argument WHEN 'column' THEN 'integer' ELSE 'pg_catalog.text' END)];
    ELSIF old_column.atttypid <> ALL (fitting) OR old_column.attnotnull OR old_column.atttypmod BETWEEN 0 AND 10 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('column "%s" of %s cannot hold labels, which are %s or NULL', label, plan->>'target', fitting[1]),
            HINT = format('Choose another name, or first run: ALTER TABLE %s DROP COLUMN %I;', plan->>'target', label);
    ELSIF NOT plan @> '{"options": {"overwrite": true}}' AND (old_record IS NULL OR stale_kind IS NOT NULL) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('column "%s" of %s %s', label, plan->>'target', coalesce(
                'was written with kind_column "' || stale_kind || '"', 'was not written by this version of pgdbscan')),
            HINT = CASE WHEN stale_kind IS NULL THEN 'Choose another name, or set overwrite to replace its values.'
                ELSE 'Give that kind_column again, or set overwrite to drop it.' END;
    ELSIF row_security_active(table_id) AND NOT plan @> '{"options": {"overwrite": true}}' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('row-level security may hide rows of %s, whose old labels in "%s" would mix with the new',
                plan->>'target', label),
            HINT = 'Write a label table with the option into, or set overwrite to relabel just the rows that this role sees.';
    ELSIF NOT has_column_privilege(table_id, label, 'UPDATE') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('role %I may not update column "%s" of %s', current_user, label, plan->>'target'),
            HINT = format('GRANT UPDATE (%I) ON %s TO %I;', label, plan->>'target', current_user);
    ELSIF argument = 'kind_column' AND old_record->>'column' <> plan#>>'{options,column}'
        AND NOT plan @> '{"options": {"overwrite": true}}'
    THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('column "%s" holds the kinds for column "%s"', label, old_record->>'column'),
            HINT = 'Choose another name, or set overwrite to replace its values.';
    END IF;
    IF stale_kind IS NOT NULL THEN
        statements := statements || format('ALTER TABLE %s DROP COLUMN %I', plan->>'target', stale_kind);
    END IF;
    plan := jsonb_build_object('old_record', old_record) || plan || jsonb_build_object(  -- the first column's counts
        'alterations', plan->'alterations' || to_jsonb(statements),
        'recorded_on', plan->'recorded_on' || to_jsonb(format('COLUMN %s.%I', plan->>'target', label)),
        'record_changes', plan @> '{"record_changes": true}' OR old_record - 'ids_used' IS DISTINCT FROM plan->'record');
END;
$body$;
$script$;
    EXECUTE $script$
-- Makes the output of a run, whose "clusters" are numbered from 0 in "stage".
CREATE OR REPLACE FUNCTION pgdbscan._finish_run(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    IF NOT plan ? 'asked' THEN
        plan := pgdbscan._mind_tracking(plan);
    END IF;
    plan := plan || jsonb_build_object('ids_before', coalesce(plan->'ids_used', '0'));
    IF plan @> '{"options": {"keep_ids": true}}' THEN
        plan := pgdbscan._keep_ids(plan);
    ELSE
        plan := plan || jsonb_build_object('ids_used', greatest(plan->'ids_before', plan->'clusters'));
    END IF;
    IF plan->'ids_used' > plan->'ids_before' AND NOT plan @> '{"is_owner": false}' THEN
        plan := plan || '{"record_changes": true}';
    END IF;
    plan := pgdbscan._finish(plan);
END;
$body$;

-- Makes any output of what is in "stage".
CREATE OR REPLACE FUNCTION pgdbscan._finish(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    next_statement text;
BEGIN
    -- The triggers of tracked labels log any other write to them.
    PERFORM set_config('pgdbscan.writing', (plan ? 'tracking')::text, true);
    FOR next_statement IN SELECT jsonb_array_elements_text(plan->'finish') LOOP
        plan := pgdbscan._run(plan, next_statement);
    END LOOP;
    PERFORM set_config('pgdbscan.writing', '', true);
    IF plan @> '{"record_changes": true}' THEN
        FOR next_statement IN SELECT jsonb_array_elements_text(plan->'recorded_on') LOOP
            EXECUTE format('COMMENT ON %s IS %L', next_statement,
                plan->'record' || jsonb_strip_nulls(jsonb_build_object('ids_used', plan->'ids_used')));
        END LOOP;
    END IF;
    plan := pgdbscan._drop_temporary_tables(plan);
END;
$body$;

-- Fills the stage with the query `argument`, and makes the output of it.
CREATE OR REPLACE FUNCTION pgdbscan._write_table(INOUT plan jsonb, argument text) LANGUAGE plpgsql AS $body$
BEGIN
    plan := pgdbscan._run(plan, format('INSERT INTO %s %s', plan->>'stage', argument));
    plan := pgdbscan._finish(plan);
END;
$body$;

-- The caller's transaction may go on for long, and may run us again. A run's tables all end as "copy" does.
CREATE OR REPLACE FUNCTION pgdbscan._drop_temporary_tables(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    made pg_class;
BEGIN
    FOR made IN
        SELECT * FROM pg_class
        WHERE relnamespace = pg_my_temp_schema() AND relkind IN ('v', 'r')
            AND relname = ANY (ARRAY(
                SELECT 'pgdbscan_' || purpose || right(plan->>'copy', 33)
                FROM unnest('{rows,labels,numbered,ids,inputs,scope}'::text[]) AS purpose)::name[])
            AND NOT (plan @> '{"keeps_copy": true}' AND relname ~ '_rows_')
        ORDER BY relkind DESC
    LOOP
        EXECUTE format('DROP %s pg_temp.%I', CASE made.relkind WHEN 'v' THEN 'VIEW' ELSE 'TABLE' END, made.relname);
    END LOOP;
END;
$body$;
$script$;
    EXECUTE $script$
-- Notes what keep_ids needs of the output as it is now. `argument` is its column of ids, or NULL if it has none.
-- The plan's "old_record" is its record, and "is_owner" says whether we may change that.
CREATE OR REPLACE FUNCTION pgdbscan._prepare_ids(INOUT plan jsonb, argument text) LANGUAGE plpgsql AS $body$
<<step>>
BEGIN
    IF plan#>>'{old_record,ids_used}' ~ '^[0-9]{1,10}$' THEN
        plan := plan || jsonb_build_object('ids_used', (plan#>>'{old_record,ids_used}')::bigint);
    END IF;
    EXIT step WHEN argument IS NULL OR NOT plan @> '{"options": {"keep_ids": true}}';
    IF plan @> '{"is_owner": false}' THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('only the owner of %s may keep its ids, because its record counts those used', plan->>'target'),
            HINT = 'Run as its owner, or write a label table of your own.';
    END IF;
    plan := pgdbscan._run(plan, format('SELECT NULL::pg_catalog.jsonb FROM %s AS old, %s AS new WHERE %s AND old.%s >= 0 LIMIT 0',
        plan->>'target', plan->>'stage', plan->>'same_key', argument));
    plan := plan || jsonb_build_object('old_id', 'old.' || argument);
EXCEPTION WHEN invalid_parameter_value THEN
    NULL;  -- a table that is to be overwritten, and has no ids for these keys
END;
$body$;

-- Gives each staged cluster the id of the old one with which it shares most rows, or else a new one.
-- Afterwards "stage" shows those ids, "kept_ids" lists them by staged number, and "changes" says what happened.
CREATE OR REPLACE FUNCTION pgdbscan._keep_ids(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    id_table text := replace(plan->>'copy', '_rows_', '_ids_');
    numbered_table text := replace(plan->>'copy', '_rows_', '_numbered_');
    kept integer[] := array_fill(NULL::integer, ARRAY[(plan->>'clusters')::integer], ARRAY[0]);
    next_id bigint := coalesce((plan->>'ids_used')::bigint, 0);
    first_new_id bigint;
    -- One entry for each pair of a staged and an old cluster that share rows, the largest overlap first.
    new_numbers integer[];
    old_ids integer[];
    old_places integer[];  -- the old ids without gaps
    shares_core boolean[];
    inherited boolean[];
BEGIN
    IF plan ? 'old_id' THEN
        EXECUTE format($sql$
            SELECT array_agg(number), array_agg(id), array_agg(place), array_agg(shares_core) FROM (
                SELECT *, dense_rank() OVER (ORDER BY id)::integer AS place FROM (
                    SELECT new.cluster_id AS number, %1$s::integer AS id, count(*) AS shared,
                        bool_or(new.kind = 'core') AS shares_core
                    FROM %2$s AS old LEFT JOIN %3$s AS new ON %4$s AND new.cluster_id IS NOT NULL
                    WHERE %1$s >= 0 GROUP BY 1, 2) AS pairs
                ORDER BY shared DESC, id, number) AS ordered$sql$,
            plan->>'old_id', coalesce(plan->>'old_rows', plan->>'target'), plan->>'stage', plan->>'same_key')
        INTO new_numbers, old_ids, old_places, shares_core;
    END IF;
    inherited := array_fill(false, ARRAY[coalesce(cardinality(old_ids), 0)]);
    FOR pair IN 1..cardinality(inherited) LOOP
        next_id := greatest(next_id, old_ids[pair] + 1::bigint);
        IF new_numbers[pair] IS NOT NULL AND kept[new_numbers[pair]] IS NULL AND NOT inherited[old_places[pair]] THEN
            kept[new_numbers[pair]] := old_ids[pair];
            inherited[old_places[pair]] := true;
        END IF;
    END LOOP;
    first_new_id := next_id;
    FOR staged_number IN 0..cardinality(kept) - 1 LOOP
        CONTINUE WHEN kept[staged_number] IS NOT NULL;
        IF next_id > 2147483647 THEN
            RAISE invalid_parameter_value USING MESSAGE = format('%s has used up its ids', plan->>'target'),
                HINT = 'Drop it, and cluster again.';
        END IF;
        kept[staged_number] := next_id;
        next_id := next_id + 1;
    END LOOP;

    -- A border row can change sides between two clusters that stay apart, so only a core row shows a merge or a split.
    plan := plan || jsonb_build_object('ids_used', next_id, 'kept_ids', kept, 'changes', (
        WITH listed AS (
            SELECT * FROM unnest(new_numbers, old_ids, old_places, shares_core) WITH ORDINALITY
                AS pairs (number, old_id, old_place, has_core, priority)
            LEFT JOIN (SELECT generate_subscripts(kept, 1), unnest(kept)) AS given (number, new_id) USING (number)
            JOIN unnest(inherited) WITH ORDINALITY AS fates (lives_on, old_place) USING (old_place))
        SELECT jsonb_build_object(
            'born', ARRAY(SELECT generate_series(first_new_id, next_id - 1)),
            'merged', ARRAY(SELECT DISTINCT ON (old_id) jsonb_build_object('id', old_id, 'into', new_id)
                FROM listed WHERE has_core AND NOT lives_on ORDER BY old_id, priority),
            'split', ARRAY(SELECT DISTINCT ON (new_id) jsonb_build_object('id', new_id, 'from', old_id)
                FROM listed WHERE has_core AND new_id >= first_new_id ORDER BY new_id, priority),
            'retired', ARRAY(SELECT DISTINCT old_id FROM listed WHERE NOT lives_on ORDER BY old_id))));

    IF plan->'stage' <> plan->'target' THEN  -- a view takes the stage's name, which spares rewriting its rows
        EXECUTE format('CREATE TEMPORARY TABLE %s AS SELECT generate_subscripts($1, 1) AS number, unnest($1) AS id', id_table)
            USING kept;
        EXECUTE format('ALTER TABLE %s RENAME TO %s', plan->>'stage', split_part(numbered_table, '.', 2));
        EXECUTE format('CREATE TEMPORARY VIEW %s AS SELECT %s FROM %s AS new',
            plan->>'stage', (
                SELECT string_agg(CASE attname
                    WHEN 'cluster_id' THEN format('(ARRAY(SELECT id FROM %s ORDER BY number))[new.cluster_id + 1] AS cluster_id', id_table)
                    ELSE format('new.%I', attname) END, ', ' ORDER BY attnum)
                FROM pg_attribute WHERE attrelid = numbered_table::regclass AND attnum > 0),
            numbered_table);
    END IF;
END;
$body$;
$script$;
    EXECUTE $script$
-- Finds out what the labels depend on. Makes the temporary view "inputs", which is "rows" with "index_side" as place.
--   family    the source, and its partitions or children
--   watched   the source's columns that are read
--   state     all else that can change the labels without a write to a row
--   obstacle  why a log of rows cannot serve, if so
CREATE OR REPLACE FUNCTION pgdbscan._describe_inputs(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
<<step>>
DECLARE
    inputs text := replace(plan->>'copy', '_rows_', '_inputs_');
    source_id oid := plan->>'relation';
    family oid[] := ARRAY(
        WITH RECURSIVE members (relation) AS (
            SELECT source_id UNION SELECT inhrelid FROM pg_inherits JOIN members ON inhparent = relation)
        SELECT relation FROM members ORDER BY 1);
    view_rule pg_rewrite;
    watched name[];
    called oid[];
BEGIN
    plan := plan || jsonb_build_object('family', family, 'obstacle', CASE
        WHEN plan->'options' ? 'query' THEN 'the source is a query'
        WHEN EXISTS (SELECT FROM pg_class WHERE oid = ANY (family) AND relkind NOT IN ('r', 'p'))
            THEN 'the source is a view or a foreign table, whose changes no trigger sees'
        WHEN EXISTS (SELECT FROM pg_class WHERE oid = ANY (family) AND relpersistence <> 'p')
            THEN 'the source is unlogged or temporary, so its rows can vanish unseen'
        WHEN row_security_active(source_id) THEN 'row-level security can change which rows this role sees'
        WHEN plan#>'{options,derive}' ?| ARRAY(SELECT jsonb_array_elements_text(plan->'key' || jsonb_build_array(plan->'geom')))
            THEN 'the key or the geometry is derived'
        WHEN NOT plan @> '{"key_is_unique": true}' THEN 'no unique index covers the key'
        WHEN plan ? 'semi_axes' AND plan @> '{"has_z": true}' THEN 'no index finds neighbours in 3-D on the spheroid'
        WHEN (plan#>>'{options,min_cluster_size}')::numeric > 100
            THEN 'with min_cluster_size above 100, a change can matter too far away' END);
    EXIT step WHEN plan->>'obstacle' IS NOT NULL;

    plan := pgdbscan._describe_index(plan);
    plan := pgdbscan._run(plan, format('CREATE TEMPORARY VIEW %s AS SELECT %s, %s AS place FROM %s WHERE %s',
        inputs, plan->>'select', plan->>'index_side', plan->>'from', plan->>'where'));
    SELECT * INTO view_rule FROM pg_rewrite WHERE ev_class = inputs::regclass;
    watched := ARRAY(
        SELECT attname FROM pg_depend JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
        WHERE classid = 'pg_rewrite'::regclass AND objid = view_rule.oid AND refclassid = 'pg_class'::regclass
            AND refobjid = source_id
        ORDER BY 1);
    -- The catalog keeps no dependency on a built-in function, so those are read from the parsed query.
    called := ARRAY(
        SELECT found_id[1]::oid FROM regexp_matches(view_rule.ev_action::text, ':(?:op)?funcid (\d+)', 'g') AS found_id
        UNION
        SELECT typinput FROM regexp_matches(view_rule.ev_action::text, ':resulttype (\d+) :resultcollid \d+ :coerceformat', 'g') AS cast_to
            JOIN pg_type ON oid = cast_to[1]::oid);
    plan := plan || jsonb_build_object('inputs', inputs, 'watched', watched,
        -- A row of the catalog gets a new version with every change to it, and a rewritten table a new file.
        'state', jsonb_build_object(
            'parameters', plan->'record',
            'query', ARRAY[pg_get_viewdef(view_rule.ev_class), CASE WHEN plan->'options' ?| ARRAY['filter', 'derive']
                    THEN current_setting('TimeZone') || current_setting('DateStyle') END]
                -- A function that is not compiled may call any other. Objects from 16384 on are not built in.
                || (SELECT md5(string_agg(concat(xmin, ctid), '' ORDER BY oid)) FROM pg_proc WHERE oid >= 16384 AND EXISTS (
                    SELECT FROM pg_proc AS direct WHERE direct.oid = ANY (called) AND direct.oid >= 16384 AND direct.probin IS NULL))
                || ARRAY(SELECT enumlabel::text FROM pg_enum JOIN pg_attribute ON enumtypid = atttypid
                    WHERE attrelid = source_id AND attname = ANY (watched) ORDER BY pg_enum.oid),
            'tables', ARRAY(SELECT relfilenode::text FROM pg_class WHERE oid = ANY (family) ORDER BY oid)
                || ARRAY(SELECT concat(xmin, ctid) FROM pg_attribute WHERE attrelid = ANY (family)
                    AND attname::text = ANY (watched::text[] || ARRAY[plan#>>'{options,column}', plan#>>'{options,kind_column}'])
                    ORDER BY attrelid, attnum)),
        'obstacle', coalesce(
            (SELECT format('the filter or a derived column calls %s(), whose result can change with no write', min(proname::text))
            FROM pg_proc WHERE oid = ANY (called) AND provolatile <> 'i'
                -- These depend only on the time zone, which is part of the state.
                AND NOT (pronamespace = 'pg_catalog'::regnamespace AND proname ~ '^(extract$|date|timestamp)' AND proname !~ '_in$')
            HAVING count(*) > 0),
            CASE WHEN view_rule.ev_action::text ~ '\{SQLVALUEFUNCTION'
                    THEN 'the filter or a derived column reads the clock or the session'
                WHEN view_rule.ev_action::text ~ '\{SUBLINK|:varattno (0|-\d+) '
                    THEN 'the filter or a derived column has a subquery, or reads a whole row or a system column'
                WHEN EXISTS (SELECT FROM pg_attribute WHERE attrelid = source_id AND attname = ANY (watched) AND attgenerated = 'v')
                    THEN 'triggers cannot read a virtual column' END));
    IF plan->>'obstacle' IS NULL THEN
        plan := pgdbscan._check_index(plan);
    END IF;
END;
$body$;

-- Asks the planner, which alone knows of expressions and partitions, whether an index finds the rows in a box.
CREATE OR REPLACE FUNCTION pgdbscan._check_index(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    seqscan text := current_setting('enable_seqscan');
    bitmapscan text := current_setting('enable_bitmapscan');
BEGIN
    PERFORM set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true);
    plan := pgdbscan._run(plan, format('EXPLAIN (FORMAT json) SELECT FROM %1$s WHERE %2$s OPERATOR(%3$s.&&) (SELECT NULL::%3$s.%4$s)',
        plan->>'name', plan->>'index_side', plan->>'gis', plan->>'index_type'));
    PERFORM set_config('enable_seqscan', seqscan, true), set_config('enable_bitmapscan', bitmapscan, true);
    IF plan->'answer' @? '$.** ? (exists(@."Relation Name") && !exists(@."Index Cond" ? (@ like_regex "&&")))' THEN
        plan := plan || jsonb_build_object('obstacle', format('no index finds the rows near a change; this one would:'
            ' CREATE INDEX ON %s USING gist ((%s))', plan->>'name', plan->>'index_side'));
    END IF;
END;
$body$;
$script$;
    EXECUTE $script$
-- Names the table that a file is loaded into, and refuses one that may not be replaced. Adds "replaces".
CREATE OR REPLACE FUNCTION pgdbscan._plan_load(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    old_id oid;
BEGIN
    -- There is no source, so this only finds PostGIS.
    plan := pgdbscan._find_source(plan);
    plan := pgdbscan._lock_target(plan);
    old_id := to_regclass(plan->>'target');
    IF old_id IS NOT NULL THEN
        IF NOT plan @> '{"options": {"overwrite": true}}' THEN
            RAISE invalid_parameter_value USING MESSAGE = format('%s exists', plan->>'target'),
                HINT = 'Choose another name, or set overwrite to drop that table and all that it holds.';
        END IF;
        plan := plan || '{"record": {"output": "load"}}';
        plan := pgdbscan._check_existing_table(plan, old_id::text);
    END IF;
    plan := plan || jsonb_build_object('replaces', old_id IS NOT NULL);
END;
$body$;
$script$;
    EXECUTE $script$
-- Makes "copy": the new rows, of which "answer" has the number, each with its cluster_id and kind.
--
-- In a hotspot a row has thousands of neighbours, and the one with the smallest key is nearly always among the first
-- core rows in key order. So those are copied and asked first. If one of them is a neighbour, no other row can have
-- a smaller key; if none is, the row has few neighbours, and the source's own index lists them.
CREATE OR REPLACE FUNCTION pgdbscan._look_up_cores(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    earlier jsonb := plan->'old';
    first_cores bigint := greatest((plan->>'answer')::bigint * 2, 100);
    cores_copy text := replace(plan->>'copy', '_rows_', '_cores_');
    core_rows text := format('SELECT %s, %s AS subject, pgdbscan_cluster AS cluster_id FROM %s AND pgdbscan_kind = ''core'''
        ' AND pgdbscan_cluster IS NOT NULL', earlier->>'select', replace(earlier->>'subject', '$a', earlier->>'shape'), earlier->>'labelled');
    overlaps_box text := format(' OPERATOR(%s.&&) ', plan->>'gis');
    nearest text;  -- finds the cluster among the rows %s
    in_source text;
BEGIN
    plan := pgdbscan._describe_neighbours(plan);
    nearest := format('SELECT cluster_id FROM %%s AS core WHERE %s ORDER BY %s LIMIT 1',
        replace(plan->>'neighbours', '%', '%%'), earlier->>'key_order');
    -- Labels are fetched in key order, and only until one is core.
    in_source := format('SELECT old.cluster_id FROM (SELECT * FROM (SELECT %s, %s AS subject%s FROM %s WHERE %s AND %s) AS core'
        ' WHERE %s ORDER BY %s OFFSET 0) AS new, LATERAL (%s OFFSET 0) AS old WHERE old.kind = ''core'' AND old.cluster_id IS NOT NULL'
        ' ORDER BY %8$s LIMIT 1',
        earlier->>'select', replace(earlier->>'subject', '$a', earlier->>'shape'), earlier->>'own_labels',
        earlier->>'from', earlier->>'where', (earlier->>'index_side') || overlaps_box || 'pgdbscan_probe.pgdbscan_box',
        plan->>'neighbours', earlier->>'key_order', earlier->>'label_of');
    plan := pgdbscan._run(plan, format('EXPLAIN (FORMAT json) SELECT (%s) FROM %s', in_source, plan->>'probes'));
    IF NOT plan->'answer' @? '$.**."Index Cond" ? (@ like_regex "&&.*pgdbscan_box")' THEN
        in_source := NULL;
    END IF;

    plan := pgdbscan._run(plan, format('CREATE TEMPORARY TABLE %s AS SELECT * FROM (%s) AS core %s', cores_copy, core_rows,
        CASE WHEN in_source IS NOT NULL THEN format('ORDER BY %s LIMIT %s', earlier->>'key_order', first_cores) END));
    plan := pgdbscan._run(plan, format('CREATE INDEX ON %s USING gist (subject)', cores_copy));
    plan := pgdbscan._run(plan, format($sql$
        CREATE TEMPORARY TABLE %s AS
        SELECT *, CASE WHEN cluster_id IS NOT NULL THEN 'border' WHEN usable THEN 'noise' ELSE 'skipped' END AS kind FROM (
            SELECT (pgdbscan_row).*, pgdbscan_subject IS NOT NULL AS usable,
                CASE WHEN pgdbscan_subject IS NOT NULL THEN coalesce((%s), (%s)) END AS cluster_id
            FROM %s OFFSET 0) AS looked_up$sql$,
        plan->>'copy',
        format(nearest, format('(SELECT * FROM %s WHERE subject %s %s OFFSET 0)', cores_copy, overlaps_box,
            replace(plan->>'search', '$a', 'pgdbscan_subject'))),
        coalesce(in_source, 'NULL::integer'), plan->>'probes'));
    EXECUTE 'DROP TABLE ' || cores_copy;
END;
$body$;

-- Writes out the parts of a lookup:
--   probes        the new rows, as pgdbscan_probe; pgdbscan_subject is NULL for a skipped one, and
--                 pgdbscan_box overlaps the "index_side" of every neighbour
--   neighbours    the condition that the clustered row "core" is a neighbour of that probe
CREATE OR REPLACE FUNCTION pgdbscan._describe_neighbours(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    earlier jsonb := plan->'old';
    search_box text := replace(earlier->>'index_search', '$a', 'subject');
BEGIN
    IF earlier @> '{"by_degrees": true}' THEN  -- edges leave the box of their vertices
        search_box := format('CASE WHEN %1$s.st_npoints(shape) > 1 THEN %1$s.st_makeenvelope(''-181'', ''-91'', ''181'', ''91'','
            ' %1$s.st_srid(shape)) ELSE %2$s END', plan->>'gis', replace(earlier->>'index_search', '$a', 'shape'));
    END IF;
    plan := plan || jsonb_build_object(
        -- In spatial order, one lookup finds in the cache what the last one read.
        'probes', format('(SELECT new_row AS pgdbscan_row, subject AS pgdbscan_subject,'
            ' CASE WHEN subject IS NOT NULL THEN %s END AS pgdbscan_box FROM %s AS new_row,'
            ' LATERAL (SELECT CASE WHEN %s THEN %s END OFFSET 0) AS subjects (subject) ORDER BY shape OFFSET 0) AS pgdbscan_probe',
            search_box, plan->>'rows',
            concat_ws(' AND ', replace(plan->>'finite', '$a', 'shape'), CASE WHEN plan @> '{"moment_is_clock": true}'
                THEN 'pg_catalog.isfinite(moment)' WHEN plan ? 'moment' THEN 'moment IS NOT NULL' END),
            replace(plan->>'subject', '$a', 'shape')),
        'neighbours', concat_ws(' AND ',
            (SELECT string_agg(format('core.%1$s IS NOT DISTINCT FROM (pgdbscan_row).%1$s', entry->>'alias'), ' AND ')
            FROM jsonb_array_elements(plan->'carried') AS entry WHERE entry->>'role' = 'group'),
            CASE WHEN plan @> '{"moment_is_clock": true}'
                THEN format('CASE WHEN pg_catalog.isfinite(core.moment) THEN core.moment - (pgdbscan_row).moment BETWEEN %L AND %L END',
                    '-' || (plan->>'tolerance') || ' microseconds', plan->>'tolerance' || ' microseconds')
                WHEN plan ? 'moment' THEN format('pg_catalog.abs(core.moment - (pgdbscan_row).moment) <= %L', plan->>'tolerance') END,
            replace(replace(plan->>'within', '$a', 'pgdbscan_subject'), '$b', 'core.subject')));
END;
$body$;
$script$;
    EXECUTE $script$
-- Sorts the SRID into none, lonlat, regional or world, and finds its unit and the lon/lat system beneath it.
CREATE OR REPLACE FUNCTION pgdbscan._describe_crs(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
<<step>>
DECLARE
    wkt text;
    proj text;
    family text;
    unit_size numeric;  -- in metres, or for lon/lat in degrees
    base_srid integer;
BEGIN
    IF coalesce((plan->>'srid')::integer, 0) = 0 THEN
        plan := plan || '{"crs": "none"}';
        EXIT step;
    END IF;
    EXECUTE format('SELECT coalesce(srtext, ''''), coalesce(proj4text, '''') FROM %s.spatial_ref_sys WHERE srid = $1',
        plan->>'gis') INTO wkt, proj USING (plan->>'srid')::integer;
    wkt := regexp_replace(wkt, ',\s*(VERT_?CS|VERTCRS)\[.*', '');  -- heights have a unit of their own
    family := CASE
        WHEN wkt IS NULL THEN 'none'
        WHEN wkt !~ 'PROJ(CS|CRS)\[' AND (wkt ~ 'GEOG(CS|CRS)\[' OR proj ~ '\+proj=(longlat|latlong)') THEN 'lonlat'
        -- Esri's world maps, some of which share a method, or its name, with regional projections.
        WHEN wkt ~ '^PROJ(CS|CRS)\["(World|Sphere)_' THEN 'world'
        WHEN concat(substring(wkt FROM '(?:PROJECTION|METHOD)\["([^"]*)"'), ' ', substring(proj FROM '\+proj=\w+')) ~*
            ('transverse.mercator|gauss|oblique|conic|albers|azimuthal|stereographic|cassini|krovak|zealand|tunisia'
            '|bonne|urban|=(utm|e?tmerc|s?omerc|lcc|aea|eqdc|laea|aeqd|sterea?|ups|cass|poly|nzmg|labrd)$')
            THEN 'regional'
        WHEN wkt ~ 'GEOCCS\[|LOCAL_CS\[' THEN 'regional'  -- already Cartesian
        ELSE 'world' END;
    unit_size := substring(wkt FROM '.*UNIT\["[^"]*",\s*([-+.0-9eE]+)');
    IF family = 'lonlat' THEN
        unit_size := CASE WHEN wkt ~ '"grad"' THEN 0.9 ELSE 1 END;
    ELSIF unit_size IS NULL THEN
        unit_size := coalesce(substring(proj FROM '\+to_meter=([.0-9]+)')::numeric,
            CASE substring(proj FROM '\+units=(\S+)')
                WHEN 'km' THEN 1000 WHEN 'ft' THEN 0.3048 WHEN 'us-ft' THEN 1200 / 3937.0 ELSE 1 END);
    END IF;
    -- Going back to the projection's own lon/lat needs no datum shift, which could fail or move the rows.
    -- Geography refuses lon/lat that is compounded with heights, so that goes back to its first part too.
    EXECUTE format('SELECT srid FROM %s.spatial_ref_sys WHERE srid = $1 AND srtext ~ ''^GEOG'' AND srtext !~ ''"grad"''',
        plan->>'gis') INTO base_srid USING substring(
            regexp_replace(wkt, ',UNIT\["metre",1,AUTHORITY\["EPSG","9001"\]\](?=,PROJECTION)', '')  -- as in 900913
            FROM 'AUTHORITY\["EPSG","(\d+)"\]\](?:,PROJECTION|$)')::integer;
    plan := plan || jsonb_build_object('crs', family, 'unit_size', unit_size, 'lonlat_srid',
        CASE WHEN family = 'lonlat' AND unit_size = 1 AND wkt !~ '^COMP' THEN (plan->>'srid')::integer
            ELSE coalesce(base_srid, 4326) END);
END;
$body$;

-- Decides between planar and spheroid, and gives eps in that measure's unit.
CREATE OR REPLACE FUNCTION pgdbscan._choose_measure(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
<<step>>
DECLARE
    eps numeric := trim_scale((plan#>>'{options,eps}')::numeric);
    unit text := plan#>>'{options,unit}';
    metres numeric := eps * CASE unit WHEN 'm' THEN 1 WHEN 'km' THEN 1000 WHEN 'ft' THEN 0.3048
        WHEN 'mi' THEN 1609.344 WHEN 'nmi' THEN 1852 END;
    unit_size numeric := plan->>'unit_size';
    crs text := CASE WHEN plan @> '{"is_geography": true}' THEN 'geography' ELSE plan->>'crs' END;
    asked text := plan#>>'{options,measure}';
    measure text := CASE WHEN crs = 'geography' OR (metres IS NOT NULL AND crs IN ('lonlat', 'world'))
        THEN 'spheroid' ELSE 'planar' END;
    problem text;
    remedy text;
BEGIN
    IF plan->>'srid' IS NULL THEN  -- there are no rows to measure
        plan := plan || jsonb_build_object('measure', coalesce(asked, measure), 'eps', eps);
        EXIT step;
    END IF;
    SELECT rule.problem_text, rule.remedy_text INTO problem, remedy
    FROM (VALUES
        (crs = 'lonlat' AND unit IS NULL,
            format('eps %s needs a unit, because "%s" holds longitude and latitude', eps, plan->>'geom'),
            format('Write %1$sm for metres on the ground, or %1$sdeg for planar degrees'
                ' (in SQL: unit => ''m'' or ''deg'').', eps)),
        (crs = 'none' AND (unit IS NOT NULL OR asked = 'spheroid'),
            format('"%s" has no known coordinate system (SRID %s), so it has no %s',
                plan->>'geom', plan->>'srid', CASE WHEN unit IS NULL THEN 'spheroid' ELSE 'unit' END),
            format('Give eps in coordinate units, or set the SRID, for lon/lat with: %s',
                CASE WHEN plan @> '{"is_table": true}' THEN format(
                    'ALTER TABLE %1$s ALTER %2$I TYPE geometry(Geometry, 4326) USING ST_SetSRID(%2$I, 4326);',
                    plan->>'name', plan->>'geom') ELSE format('ST_SetSRID(%I, 4326)', plan->>'geom') END)),
        (crs <> 'lonlat' AND unit = 'deg',
            format('eps is in degrees, but "%s" is %s', plan->>'geom',
                CASE crs WHEN 'geography' THEN 'geography' ELSE format('projected (SRID %s)', plan->>'srid') END),
            'Give eps in m, km, ft, mi or nmi.'),
        (crs IN ('geography', 'lonlat') AND asked <> measure,
            format('measure %s does not fit this eps on "%s", which holds longitude and latitude', asked, plan->>'geom'),
            'Leave measure out: it is for projected data. On lon/lat geometry, eps in deg is planar.')
    ) AS rule (broken, problem_text, remedy_text)
    WHERE rule.broken
    LIMIT 1;
    IF FOUND THEN
        RAISE invalid_parameter_value USING MESSAGE = problem, HINT = remedy;
    END IF;

    measure := coalesce(asked, measure);
    plan := plan || jsonb_build_object('measure', measure, 'eps', CASE
        WHEN measure = 'spheroid' THEN coalesce(metres, eps * unit_size)
        WHEN unit IS NULL THEN eps
        ELSE coalesce(metres, eps)::numeric(200, 60) / unit_size END::double precision);
    IF measure = 'spheroid' THEN
        plan := pgdbscan._measure_ellipsoid(plan);
    END IF;
END;
$body$;

-- Finds the semi-axes by measuring, so they are the ones that this server's ST_DWithin uses.
CREATE OR REPLACE FUNCTION pgdbscan._measure_ellipsoid(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    quarter_equator double precision;
    quarter_meridian double precision;
    third_flattening double precision := 0;
BEGIN
    EXECUTE format('SELECT %1$s.st_distance(%2$s, %3$s), %1$s.st_distance(%2$s, %4$s)', VARIADIC
            (plan->>'gis') || ARRAY(
                SELECT format('''SRID=%s;POINT(%s)''::%s.geography', plan->>'lonlat_srid', place, plan->>'gis')
                FROM unnest(ARRAY['0 0', '90 0', '0 90']) AS place))
        INTO quarter_equator, quarter_meridian;
    FOR refinement IN 1..12 LOOP  -- Bessel's series for the meridian, solved for its parameter
        third_flattening := quarter_equator / quarter_meridian
            * (1 + third_flattening ^ 2 / 4 + third_flattening ^ 4 / 64 + third_flattening ^ 6 / 256) - 1;
    END LOOP;
    plan := plan || jsonb_build_object('semi_axes', ARRAY[2 * quarter_equator / pi(),
        2 * quarter_equator / pi() * (1 - third_flattening) / (1 + third_flattening)]);
END;
$body$;
$script$;
    EXECUTE $script$
-- Writes out how a row's place is read, and what makes two places neighbours. In these, $a and $b are blanks:
--   shape     a geometry in the measure's coordinates: planar, or lon/lat and height
--   finite    whether shape $a can be measured
--   subject   what the predicate takes, given shape $a
--   measured  the subject of a row of the source
--   indexed   what an index on the source would hold: the same, or on the plane the geometry without added heights
--   search    a box that holds every neighbour of subject $a
--   within    the predicate on subjects $a and $b
CREATE OR REPLACE FUNCTION pgdbscan._describe_shape(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    gis text := plan->>'gis';
    eps double precision := plan->>'eps';
    spheroid boolean := plan ? 'semi_axes';
    major double precision := plan#>>'{semi_axes,0}';
    minor double precision := plan#>>'{semi_axes,1}';
    has_z boolean := plan->'options' ? 'z' OR plan @> '{"options": {"use_z": true}}';
    transformed boolean := spheroid AND plan->'srid' <> plan->'lonlat_srid';
    -- Zero times a coordinate is zero, unless it is NaN or infinite. A box can hide a NaN, but no length can.
    finite text := format(CASE WHEN plan @> '{"points_declared": true}' THEN '%2$s' ELSE
        'CASE WHEN %1$s.st_geometrytype($a) = ''ST_Point'' THEN %2$s ELSE %1$s.st_xmin($a::%1$s.box3d) * ''0'''
        ' + %1$s.st_%3$slength(%1$s.st_linefrommultipoint(%1$s.st_points($a))) * ''0'' = ''0'' END' END,
        gis, format('%1$s.st_x($a) * ''0'' + %1$s.st_y($a) * ''0''%2$s = ''0''', gis,
            CASE WHEN has_z THEN format(' + coalesce(%s.st_z($a), ''0'') * ''0''', gis) END),
        CASE WHEN has_z THEN '3d' END);
    shape text := plan->>'geometry';
    plain_shape text := shape;
    subject text := '$a';
    measured text;
    reach double precision := eps * (1 + 1e-9);  -- an exact box can miss a neighbour by rounding
BEGIN
    IF transformed THEN
        -- A row with another SRID stays as it is, to be reported.
        plain_shape := format('%s.st_transform(%s, %s)', gis, shape, plan->>'lonlat_srid');
        shape := format('CASE WHEN %1$s.st_srid(%2$s) <> %3$s THEN %1$s.st_setsrid(%2$s, 0) WHEN %4$s THEN %5$s END',
            gis, shape, plan->>'srid', replace(finite, '$a', shape), plain_shape);
    END IF;
    IF plan->'options' ? 'z' THEN
        IF plan#>>ARRAY['columns', plan#>>'{options,z}', 'category'] <> 'N' THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('z column "%s" does not hold numbers', plan#>>'{options,z}'),
                HINT = format('Cast it with derive or a query: %I::float8.', plan#>>'{options,z}');
        END IF;
        shape := format('%1$s.st_force3dz(%1$s.st_force2d(%2$s), %3$I::double precision)',
            gis, shape, plan#>>'{options,z}');
        plain_shape := shape;
    END IF;

    IF spheroid AND has_z THEN
        -- Earth-centred: N is the radius of the prime vertical, and e2 the squared eccentricity.
        subject := format('%1$s.st_makepoint((%2$s + %3$s) * pg_catalog.cosd(%5$s) * pg_catalog.cosd(%4$s),'
            ' (%2$s + %3$s) * pg_catalog.cosd(%5$s) * pg_catalog.sind(%4$s),'
            ' (%2$s * %6$L + %3$s) * pg_catalog.sind(%5$s))', gis,
            format('%L / pg_catalog.sqrt(''1'' - %L * pg_catalog.sind(%s.st_y($a)) ^ ''2'')',
                major, 1 - (minor / major) ^ 2, gis),
            gis || '.st_z($a)', gis || '.st_x($a)', gis || '.st_y($a)', (minor / major) ^ 2);
    ELSIF spheroid THEN
        subject := format('$a::%s.geography', gis);
        reach := (eps + 1e-3) * 6378137 * major / minor ^ 2;  -- geography boxes assume the Earth's size
    END IF;
    measured := CASE WHEN plan @> '{"is_geography": true}' AND spheroid AND NOT has_z AND NOT transformed
        THEN quote_ident(plan->>'geom') ELSE replace(subject, '$a', plain_shape) END;
    plan := plan || jsonb_build_object(
        'has_z', has_z,
        'points_only', has_z AND (spheroid OR plan->'options' ? 'z'),
        'shape', shape,
        'shape_srid', CASE WHEN transformed THEN plan->'lonlat_srid' ELSE plan->'srid' END,
        -- World maps often stray past 180 by rounding.
        'lonlat_limit', CASE WHEN spheroid THEN 180 + 1e-10 WHEN plan->>'crs' = 'lonlat'
            THEN (180 + 1e-10) / (plan->>'unit_size')::numeric END,
        'finite', finite,
        'subject', subject,
        'measured', measured,
        -- Lookups leave the filter out, and a derived height might fail on the rows that it keeps out.
        'indexed', CASE WHEN spheroid OR plan->'options' ?& ARRAY['filter', 'derive'] THEN measured ELSE plan->>'geometry' END,
        'search', format('%s.%sst_expand($a, %L::double precision)',
            gis, CASE WHEN spheroid AND NOT has_z THEN '_' END, reach),
        -- These are ST_DWithin without its index hint, and on geography without its cache, whose answer
        -- depends on earlier calls.
        'within', format(CASE WHEN has_z THEN '%s._st_3ddwithin($a, $b, %L::double precision)'
            WHEN spheroid THEN '%s._st_dwithinuncached($a, $b, %L::double precision, true)'
            ELSE '%s._st_dwithin($a, $b, %L::double precision)' END, gis, eps));
END;
$body$;

CREATE OR REPLACE FUNCTION pgdbscan._describe_weight(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    label text := plan#>>'{options,weight}';
    type_name text := plan#>>ARRAY['columns', label, 'type'];
BEGIN
    IF type_name NOT IN ('int2', 'int4', 'int8', 'float4', 'float8', 'numeric') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('weight column "%s" is %s, not a number', label, type_name),
            HINT = format('Cast it with derive or a query: %I::float8.', label);
    ELSIF label IS NOT NULL THEN
        -- By way of text, a real 0.7 stays 0.7 and does not become 0.699999988.
        plan := plan || jsonb_build_object('weight', format('%I%s::double precision',
            label, CASE type_name WHEN 'float4' THEN '::pg_catalog.text' END));
    END IF;
END;
$body$;

-- "moment" is a timestamp or a bigint, and "tolerance" is in its ticks: microseconds, or 1 for integers.
CREATE OR REPLACE FUNCTION pgdbscan._describe_time(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
<<step>>
DECLARE
    label text := plan#>>'{options,time}';
    type_name text := plan#>>ARRAY['columns', label, 'type'];
    given text := plan#>>'{options,time_eps}';
    is_number boolean := given ~ '^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?\s*$';
    is_clock boolean := type_name IN ('date', 'timestamp', 'timestamptz');
    is_integer boolean := type_name IN ('int2', 'int4', 'int8');
    span interval;
    ticks numeric;
BEGIN
    EXIT step WHEN label IS NULL;
    IF NOT (is_clock OR is_integer OR type_name IN ('float4', 'float8', 'numeric')) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('time column "%s" is %s, not a date, a timestamp or a number', label, type_name),
            HINT = format('Cast it with derive or a query: %I::timestamptz.', label);
    ELSIF is_clock = is_number THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('time_eps %s %s, because "%s" is %s', given,
                CASE WHEN is_clock THEN 'needs a unit' ELSE 'must be a plain number' END, label, type_name),
            HINT = CASE WHEN is_clock THEN format('Write %1$ss, %1$smin, %1$sh or %1$sd.', trim(given))
                ELSE 'Give it in the unit of that column.' END;
    END IF;
    IF is_clock THEN
        BEGIN
            span := given;
        EXCEPTION WHEN data_exception THEN
            span := NULL;
        END;
        IF span IS NULL OR NOT isfinite(span) THEN
            RAISE invalid_parameter_value USING MESSAGE = format('time_eps "%s" is not a duration', given),
                HINT = 'Write it like 30s, 10min, 2h, 7d or any SQL interval.';
        ELSIF date_trunc('month', span) <> '0' OR given ~* '[\d\s.](mon|y)' THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('time_eps "%s" counts months or years, which vary in length', given),
                HINT = 'Give it in days, such as 30d.';
        END IF;
    END IF;
    ticks := CASE WHEN is_clock THEN extract(epoch FROM span) * 1e6
        WHEN is_integer THEN floor(given::numeric) ELSE round(given::numeric * 1e6) END;
    IF ticks < 0 THEN
        RAISE invalid_parameter_value USING MESSAGE = format('time_eps must not be negative, but is %s', given),
            HINT = 'It is how far apart in time neighbours may be.';
    END IF;
    plan := plan || jsonb_build_object('tolerance', least(ticks, 2::numeric ^ 62)::bigint, 'moment_is_clock', is_clock,
        'moment', format(CASE
            WHEN type_name = 'date' THEN '%I::timestamp'
            WHEN is_clock THEN '%I'
            WHEN is_integer THEN '%I::bigint'
            -- Held to what a bigint takes, which is still too large to compare, so that the row gets named.
            ELSE 'CASE WHEN %1$I::double precision * ''0'' = ''0'''
                ' THEN (greatest(least(%1$I%2$s, ''4e12''), ''-4e12'') * ''1000000'')::bigint END' END,
            label, CASE type_name WHEN 'float4' THEN '::pg_catalog.text::numeric' END));
END;
$body$;

-- Writes out a lookup in the index that the source is likely to have:
--   index_side    what that index holds, which is of the type "index_type"
--   index_search  a box that holds every neighbour of what lies in box $a
--   index_extent  an aggregate that gives the box around all $a
CREATE OR REPLACE FUNCTION pgdbscan._describe_index(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    -- Points in longitude and latitude usually have just a planar index, and a box in degrees can use that.
    by_degrees boolean := plan @> '{"points_declared": true, "is_geography": false, "has_z": false}'
        AND plan ? 'semi_axes' AND plan->'srid' = plan->'lonlat_srid' AND NOT EXISTS (
            SELECT FROM pg_index WHERE indrelid = (plan->>'relation')::oid AND pg_get_expr(indexprs, indrelid) ~ 'geography');
    on_globe boolean := plan ? 'semi_axes' AND plan @> '{"has_z": false}' AND NOT by_degrees;
BEGIN
    plan := plan || jsonb_build_object('by_degrees', by_degrees, 'index_search', plan->'search',
        'index_side', plan->CASE WHEN by_degrees THEN 'geometry' ELSE 'indexed' END,
        'index_type', CASE WHEN on_globe THEN 'geography' ELSE 'geometry' END,
        'index_extent', format(CASE WHEN on_globe THEN '%1$s.st_collect(%1$s.st_force2d($a::%1$s.geometry))::%1$s.geography'
            ELSE '%1$s.st_extent($a)::%1$s.geometry' END, plan->>'gis'));
    IF by_degrees THEN
        plan := pgdbscan._qualify(plan, $sql$st_expand($a, coalesce((
            SELECT width FROM (SELECT %1$L / greatest(cosd(least(greatest(-st_ymin($a), st_ymax($a)) + %1$L, '90')), '1e-9')) AS widths (width)
            WHERE greatest(-st_xmin($a), st_xmax($a)) + width < '180'), '360'), %1$L)$sql$);
        plan := plan || jsonb_build_object('index_search', format(plan->>'answer', degrees(((plan->>'eps')::float8 + 1e-3)
            * (plan#>>'{semi_axes,0}')::float8 / (plan#>>'{semi_axes,1}')::float8 ^ 2)));
    END IF;
END;
$body$;
$script$;
    EXECUTE $script$
-- Refuses options that are wrong whatever the source holds.
CREATE OR REPLACE FUNCTION pgdbscan._check_options(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    asked jsonb := plan->'options';
    problem text;
    remedy text;
BEGIN
    SELECT rule.problem_text, rule.remedy_text INTO problem, remedy
    FROM (VALUES
        (asked ? 'source' = asked ? 'query',
            'give either a table or a query', 'Name the rows to cluster once.'),
        -- PostGIS caps distances at 3.4e38, so with such an eps ST_DWithin holds for every pair.
        (CASE WHEN jsonb_typeof(asked->'eps') = 'number'
            THEN (asked->>'eps')::numeric NOT BETWEEN 0 AND 1e30 ELSE true END,
            format('eps must be a distance from 0 to 1e30, not %s', coalesce(asked->>'eps', 'NULL')),
            'It is the radius of a neighbourhood, such as 150 with the unit m.'),
        (asked->>'unit' NOT IN ('m', 'km', 'ft', 'mi', 'nmi', 'deg'),
            format('unknown unit "%s"', asked->>'unit'), 'Use m, km, ft, mi, nmi or deg.'),
        (coalesce((asked->>'minpoints')::numeric NOT BETWEEN 1 AND 2147483647, true),
            format('minpoints must be from 1 to 2147483647, not %s', coalesce(asked->>'minpoints', 'NULL')),
            'It counts the row itself, so 1 makes every row core.'),
        ((asked->>'min_cluster_size')::numeric < 1,
            format('min_cluster_size must be at least 1, not %s', asked->>'min_cluster_size'),
            'Leave it out to keep every cluster.'),
        (asked->>'measure' NOT IN ('planar', 'spheroid'),
            format('unknown measure "%s"', asked->>'measure'), 'Use planar or spheroid, or leave it out.'),
        (asked ? 'time' AND NOT asked ? 'time_eps',
            'a time column needs time_eps', 'Say how far apart in time neighbours may be, such as 10min.'),
        (asked ? 'time_eps' AND NOT asked ? 'time',
            'time_eps needs a time column', 'Name the column that holds the times.'),
        (asked ? 'z' AND asked @> '{"use_z": true}',
            'z and use_z are both given', 'Take heights either from a column (z) or from the geometry (use_z).'),
        (asked ? 'into' AND asked ? 'column',
            'into and column are both given', 'Write either a label table (into) or a column of the source.'),
        (asked ? 'include' AND NOT asked ? 'into',
            'include needs into', 'Name the label table that the columns are copied to.'),
        (asked ? 'keep_ids' AND NOT asked ?| ARRAY['into', 'column'],
            'keep_ids needs into or column', 'Name the output whose ids are to be kept.'),
        (asked ? 'kind_column' AND NOT asked ? 'column',
            'kind_column needs column', 'Name the column for the cluster id too. A label table always has a kind.'),
        (asked->>'kind_column' = asked->>'column',
            format('column and kind_column are both "%s"', asked->>'column'), 'Give them different names.'),
        ((asked->>'column')::name::text <> asked->>'column' OR (asked->>'kind_column')::name::text <> asked->>'kind_column',
            'column or kind_column is too long for a name',
            format('Use at most %s bytes.', current_setting('max_identifier_length'))),
        (asked->'key' = '[]', 'key names no column', 'Name at least one, or leave key out.')
    ) AS rule (broken, problem_text, remedy_text)
    WHERE rule.broken
    LIMIT 1;
    IF FOUND THEN
        RAISE invalid_parameter_value USING MESSAGE = problem, HINT = remedy;
    END IF;
END;
$body$;
$script$;
    EXECUTE $script$
-- The outlines of clusters.
--
-- A close outline is what a disc of radius eps cannot reach from outside or from a hole, with a margin of eps / 5:
-- the members are grown by eps, and shrunk again by four fifths of it. That much keeps neighbours connected.
-- Growing a million points would take minutes, so each run of occupied cells first becomes its convex hull.
--
-- On the spheroid this happens in longitude and latitude, which serves clusters of any size. Longitudes are squeezed
-- by the cosine of the latitude, what lies near the map's edge is repeated beyond the other edge, and what lies
-- near a pole covers it.

-- Describes in "drawing" the plane that outlines are drawn in: the source's own, or longitude and latitude.
CREATE OR REPLACE FUNCTION pgdbscan._choose_drawing(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    on_globe boolean := plan ? 'semi_axes' AND plan->>'crs' <> 'regional';
    own_srid integer := coalesce((plan->>'srid')::integer, 0);
    drawn_srid integer := CASE WHEN on_globe THEN (plan->>'lonlat_srid')::integer ELSE own_srid END;
    map_unit double precision := plan->>'unit_size';
    meridian double precision;
BEGIN
    EXECUTE format('SELECT substring(proj4text FROM ''\+lon_0=([-.0-9]+)'') FROM %s.spatial_ref_sys WHERE srid = $1',
        plan->>'gis') INTO meridian USING own_srid;
    plan := plan || jsonb_build_object('drawing', jsonb_build_object(
        'on_globe', on_globe, 'srid', drawn_srid, 'own_srid', own_srid,
        'meridian', coalesce(meridian, 0),
        'radius', coalesce(nullif(CASE
            WHEN on_globe THEN least(degrees((plan->>'eps')::float8 / (plan#>>'{semi_axes,0}')::float8), 30)
            WHEN plan ? 'semi_axes' THEN (plan->>'eps')::float8 / map_unit
            ELSE (plan->>'eps')::float8 END, 0), 1e-9),
        'half_width', CASE WHEN on_globe THEN 180 WHEN plan->>'crs' = 'lonlat' THEN 180 / map_unit END));
END;
$body$;

-- Adds the "expressions" that lead from "members" (cluster_id, shape, x, y) and "centers" to
-- "pieces" (cluster_id, piece, is_large): a few geometries that cover the members.
CREATE OR REPLACE FUNCTION pgdbscan._plan_pieces(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    on_globe boolean := plan#>'{drawing,on_globe}';
    only_points boolean := plan @> '{"points_declared": true}';
BEGIN
    plan := pgdbscan._qualify(plan, format($sql$
        cells AS (
            SELECT cluster_id, strip, floor(x * %1$s / %%1$L) AS cell, st_makeline(%2$s) AS vertices
            FROM members, LATERAL (SELECT floor(y / %%1$L)) AS strips (strip)
            WHERE %3$s GROUP BY 1, 2, 3
        ), runs AS (
            SELECT *, cell - row_number() OVER (PARTITION BY cluster_id, strip ORDER BY cell)::float8 AS run FROM cells
        ), close_pieces AS (
            SELECT cluster_id, st_convexhull(st_collect(st_addpoint(vertices, st_startpoint(vertices)))) AS piece, false AS is_large
            FROM runs GROUP BY cluster_id, strip, run
            %4$s
        ), pieces AS (%5$s)$sql$,
        CASE WHEN on_globe THEN $$greatest(cosd((strip + '0.5') * %1$L), %1$L::float8 / '60')$$ ELSE $$'1'$$ END,
        CASE WHEN only_points THEN 'shape' ELSE 'st_linefrommultipoint(st_points(shape))' END,
        CASE WHEN only_points THEN 'true' ELSE 'NOT is_large' END,
        CASE WHEN only_points THEN '' WHEN NOT on_globe
            THEN 'UNION ALL SELECT cluster_id, st_makevalid(shape), true FROM members WHERE is_large'
            -- Edges are geodesics. A shape that is wide however it is cut takes its whole band of latitudes.
            ELSE $sql$UNION ALL
            SELECT cluster_id, CASE
                WHEN st_xmax(bent) - st_xmin(bent) <= '180' THEN st_collect(st_makevalid(shape), st_makevalid(bent))
                WHEN st_xmax(shifted) - st_xmin(shifted) <= '180' THEN st_makevalid(shifted)
                ELSE st_makeenvelope(
                    '-180', CASE WHEN st_dimension(shape) = 2 AND st_ymax(bent) < '0' THEN '-90' ELSE st_ymin(bent) END,
                    '180', CASE WHEN st_dimension(shape) = 2 AND st_ymin(bent) > '0' THEN '90' ELSE st_ymax(bent) END,
                    st_srid(shape)) END, true
            FROM (SELECT *, st_segmentize(shape::geography, '20000')::geometry AS bent FROM members WHERE is_large OFFSET 0)
                AS large, LATERAL (SELECT st_shiftlongitude(bent)) AS cut (shifted)$sql$ END,
        CASE WHEN plan#>>'{asked,outline}' IS DISTINCT FROM 'convex' THEN 'TABLE close_pieces' WHEN NOT on_globe
            THEN 'SELECT cluster_id, st_convexhull(st_collect(piece)) AS piece, false AS is_large FROM close_pieces GROUP BY 1'
            ELSE $sql$
            SELECT cluster_id, CASE
                WHEN st_xmax(hull) - st_xmin(hull) <= '180' OR st_ymin(hull) * st_ymax(hull) <= '0' THEN hull
                WHEN st_ymin(hull) > '0' THEN st_makeenvelope('-180', st_ymin(hull), '180', '90', st_srid(hull))
                ELSE st_makeenvelope('-180', '-90', '180', st_ymax(hull), st_srid(hull)) END AS piece, false AS is_large
            FROM (
                SELECT cluster_id, st_convexhull(st_collect(st_translate(
                    piece, round((x - (st_xmin(piece) + st_xmax(piece)) / '2') / '360') * '360', '0'))) AS hull
                FROM close_pieces JOIN centers USING (cluster_id) GROUP BY 1) AS hulls$sql$ END));
    plan := plan || jsonb_build_object('expressions', plan->>'expressions' || ',' || format(plan->>'answer', plan#>>'{drawing,radius}'));
END;
$body$;

-- Adds the "expressions" that lead from "pieces" to "outlines" (cluster_id, drawn).
CREATE OR REPLACE FUNCTION pgdbscan._plan_outlines(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    on_globe boolean := plan#>'{drawing,on_globe}';
    middle double precision := CASE WHEN on_globe THEN (plan#>>'{drawing,meridian}')::float8 ELSE 0 END;
    half_width double precision := plan#>>'{drawing,half_width}';
    inset double precision := CASE WHEN middle = 0 THEN 0 ELSE 1e-9 END;  -- or PROJ may round to the opposite edge
BEGIN
    -- A radius that is lost in the rounding of the coordinates would give an empty outline.
    plan := pgdbscan._qualify(plan, format($sql$
        sized AS (
            SELECT *, %1$s AS squeeze, greatest(%%1$L, '1e-8' * max(
                greatest(-st_xmin(piece), st_xmax(piece), -st_ymin(piece), st_ymax(piece))) OVER (PARTITION BY cluster_id)) AS radius,
                CASE WHEN is_large THEN row_number() OVER () END AS alone
            FROM pieces
        ), grown AS (
            SELECT cluster_id, radius, squeeze, st_scale(
                st_buffer(st_scale(st_collect(piece), squeeze, '1'), radius, 4), '1' / squeeze, '1'::float8) AS area
            FROM (%2$s) AS placed GROUP BY cluster_id, radius, squeeze, alone
        ), shrunk AS (
            SELECT cluster_id, st_scale(st_buffer(st_scale(st_union(area), max(squeeze), '1'), radius * '-0.8', 4),
                '1' / max(squeeze), '1'::float8) AS area
            FROM grown GROUP BY cluster_id, radius
        ), outlines AS MATERIALIZED (SELECT cluster_id, %3$s AS drawn FROM shrunk)$sql$,
        -- In steps of a tenth, so that most clusters are grown in one go.
        CASE WHEN on_globe THEN $$'1.1' ^ round(ln(greatest(
            cosd(greatest(st_ymin(piece), -st_ymax(piece), '0')), %1$L::float8 / '180')) / ln('1.1'::float8))$$
            ELSE $$'1'::float8$$ END,
        CASE WHEN NOT on_globe THEN 'TABLE sized' ELSE $sql$
            SELECT cluster_id, radius, squeeze, alone, st_translate(piece, turn, '0') AS piece
            FROM sized, unnest('{-360,0,360}'::float8[]) AS turn
            WHERE st_xmax(piece) + turn + '2' * radius / squeeze > %2$L AND st_xmin(piece) + turn - '2' * radius / squeeze < %3$L
            UNION ALL
            SELECT cluster_id, radius, squeeze, alone, st_makeenvelope(%2$L, side * nearest, %3$L, side * '90.000001', st_srid(piece))
            FROM sized, LATERAL (VALUES ('1'::float8, st_ymax(piece)), ('-1', -st_ymin(piece))) AS poles (side, nearest)
            WHERE nearest + radius > '90'$sql$ END,
        CASE WHEN half_width IS NULL THEN 'area' ELSE $sql$
            CASE WHEN st_xmin(area) >= %2$L AND st_xmax(area) <= %3$L AND st_ymin(area) >= %4$L AND st_ymax(area) <= %5$L THEN area
            ELSE st_intersection(st_makevalid(area), st_makeenvelope(%2$L, %4$L, %3$L, %5$L, st_srid(area))) END$sql$ END));
    plan := plan || jsonb_build_object('expressions', plan->>'expressions' || ',' || format(plan->>'answer', plan#>>'{drawing,radius}',
        middle - half_width + inset, middle + half_width - inset, -half_width / 2, half_width / 2));
END;
$body$;
$script$;
    EXECUTE $script$
-- Turns a request into a plan: what to read, how to measure it, and the statements that write the labels.
--
-- Each step is a function from plan to plan. Python needs nothing installed because it runs these same
-- bodies as one DO block, with every `plan := pgdbscan._step(plan, ...);` replaced by that step's body.
-- So a step calls others only in that form, and leaves by EXIT, never by RETURN.
--
-- Steps run with only pg_catalog on the search path. The SQL text that they build may run on the caller's
-- path, so it names the schema of every function, and gives operators exact argument types.
CREATE OR REPLACE FUNCTION pgdbscan._plan(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    plan := pgdbscan._check_options(plan);
    plan := pgdbscan._find_source(plan);
    plan := pgdbscan._lock_target(plan);
    plan := pgdbscan._describe_columns(plan);
    plan := pgdbscan._choose_geometry(plan);
    plan := pgdbscan._choose_key(plan);
    plan := pgdbscan._describe_crs(plan);
    plan := pgdbscan._choose_measure(plan);
    plan := pgdbscan._describe_shape(plan);
    plan := pgdbscan._describe_weight(plan);
    plan := pgdbscan._describe_time(plan);
    plan := pgdbscan._select_rows(plan);
    plan := pgdbscan._describe_ties(plan);
    IF plan->'options' ? 'into' THEN
        plan := pgdbscan._prepare_table(plan);
    ELSIF plan->'options' ? 'column' THEN
        plan := pgdbscan._prepare_columns(plan);
    END IF;
END;
$body$;

-- Runs a statement that holds the caller's SQL. A SELECT must give one jsonb value, the plan's "answer".
CREATE OR REPLACE FUNCTION pgdbscan._run(INOUT plan jsonb, argument text) LANGUAGE plpgsql AS $body$
DECLARE
    answer jsonb;
    answers boolean := argument ~ '^(SELECT|EXPLAIN|WITH) ';
    advice text;
BEGIN
    PERFORM set_config('search_path', plan->>'search_path', true);
    IF answers THEN
        EXECUTE argument INTO answer;
    ELSE
        EXECUTE argument;
    END IF;
    PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
    plan := plan || jsonb_build_object('answer', answer);
EXCEPTION
    WHEN insufficient_privilege THEN
        RAISE insufficient_privilege USING MESSAGE = SQLERRM,
            HINT = format('Ask for that right to be granted to role %I, or run as another role.', current_user);
    WHEN syntax_error_or_access_rule_violation OR data_exception THEN
        GET STACKED DIAGNOSTICS advice = PG_EXCEPTION_HINT;
        RAISE invalid_parameter_value USING MESSAGE = SQLERRM,
            HINT = coalesce(nullif(advice, ''), 'Check the SQL in the filter, the query and any derived column.');
END;
$body$;

-- Answers with the name in the plan's "candidates" that is most like `argument`, by shared pairs of letters.
CREATE OR REPLACE FUNCTION pgdbscan._find_near_miss(INOUT plan jsonb, argument text)
LANGUAGE plpgsql AS $body$
BEGIN
    plan := plan || jsonb_build_object('answer', (
        SELECT spelling
        FROM jsonb_each_text(plan->'candidates') AS candidate (spelling, bare_name),
            LATERAL (SELECT ' ' || lower(bare_name) || ' ', ' ' || lower(argument) || ' ') AS padded (ours, theirs),
            LATERAL (
                SELECT 2.0 * count(*) / (length(ours) + length(theirs) - 2)
                FROM generate_series(1, length(ours) - 1) AS place
                WHERE strpos(theirs, substr(ours, place, 2)) > 0
            ) AS likeness (score)
        WHERE score >= 0.4
        ORDER BY score DESC, length(spelling), spelling
        LIMIT 1));
END;
$body$;
$script$;
    EXECUTE $script$
-- Takes the log, and copies the rows that its changes can reach. Or gives a "reason" to undo that and run in full.
--
-- A hop leads from rows to a box that holds all their neighbours. A change can make or unmake a core one hop away,
-- so a link or a border two hops away, and that border row can join a cluster three hops away. The rows within
-- three hops and the whole of their clusters are `relabelled`. Beyond the first hop, a label table says which of them
-- are a `known_core`. A column may not, so there one more hop around those clusters lets the engine count.
--
-- Clusters below min_cluster_size look like noise, so they are covered by more hops, and two more around those.
CREATE OR REPLACE FUNCTION pgdbscan._gather_changes(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
<<step>>
DECLARE
    hops integer := 2 + coalesce((plan#>>'{options,min_cluster_size}')::integer, 1);
    table_rows bigint := (
        SELECT sum(CASE WHEN reltuples > 0 THEN reltuples ELSE pg_relation_size(oid) / 80 END)
        FROM pg_class WHERE oid = ANY (ARRAY(SELECT jsonb_array_elements_text(plan->'family'))::oid[]) AND relkind = 'r');
    -- A row costs several times more by index than in bulk. Shapes are looked up at every hop.
    most_rows bigint := greatest(table_rows / 25 * CASE WHEN plan @> '{"points_declared": true}' THEN 1 ELSE 3.0 / hops END, 5000);
    most_changes bigint := most_rows / 10;
BEGIN
    -- Makes a REPEATABLE READ transaction fail if another refresh has taken the log since its snapshot.
    UPDATE pgdbscan.tracking AS listed SET state = listed.state WHERE listed.id = (plan->>'tracking')::uuid;
    IF EXISTS (SELECT FROM pgdbscan.changes AS logged WHERE logged.tracking = (plan->>'tracking')::uuid OFFSET most_changes) THEN
        plan := plan || jsonb_build_object('reason', format('the log has over %s changes, so a full run is quicker', most_changes));
        EXIT step;
    END IF;
    plan := plan || jsonb_build_object('hops', hops, 'most_rows', most_rows, 'scope', replace(plan->>'copy', '_rows_', '_scope_'));
    plan := pgdbscan._describe_hops(plan);
    plan := pgdbscan._copy_reached_rows(plan);

    plan := plan || jsonb_build_object(
        'knows_cores', true,
        'old_rows', format('(SELECT pgdbscan_address AS ctid, * FROM %s)', plan->>'scope'),
        'in_scope', format('EXISTS (SELECT FROM %s AS new WHERE %s)', plan->>'scope', plan->>'same_label'),
        -- The rows to write have just been read, so fetching them again beats any scan.
        'settings', '{"random_page_cost": "0.1"}'::jsonb);
    IF plan->'options' ? 'into' THEN
        plan := pgdbscan._plan_rewrite(plan);
    ELSE
        plan := pgdbscan._plan_updates(plan);
    END IF;
END;
$body$;

-- Writes out the queries that lead from "seeds" to the rows "near" them, and from there and "members" to their context.
-- Each row has a unit: the change or the cluster that led to it. No query gives more than one row over "most_rows".
CREATE OR REPLACE FUNCTION pgdbscan._describe_hops(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    finite_place text := replace(plan->>'finite', '$a', format('place::%s.geometry', plan->>'gis'));
    rows_in text := format('SELECT unit, found.* FROM (%%s) AS boxes (unit, box), LATERAL ('
        'SELECT * FROM %s WHERE place OPERATOR(%s.&&) box OFFSET 0) AS found LIMIT %s + 1',
        plan->>'inputs', replace(plan->>'gis', '%', '%%'), plan->>'most_rows');
    boxes_around text := format(
        'SELECT unit, %s AS box FROM (SELECT unit, %s AS extent FROM (%%s) AS found WHERE %s GROUP BY unit) AS units',
        VARIADIC ARRAY(SELECT replace(part, '%', '%%') FROM unnest(ARRAY[
            replace(plan->>'index_search', '$a', 'extent'), replace(plan->>'index_extent', '$a', 'place'), finite_place]) AS part));
    boxes text := format(boxes_around, 'TABLE seeds');
    has_kinds boolean := plan->'options' ? 'into';
BEGIN
    plan := plan || jsonb_build_object('nearest', format(rows_in, boxes),
        'was_core', CASE WHEN has_kinds THEN 'old.kind = ''core''' ELSE 'false' END);
    FOR hop IN 2..(plan->>'hops')::integer LOOP
        boxes := CASE WHEN plan @> '{"points_declared": true}'  -- the neighbours of any point in a box lie in that box widened
            THEN format('SELECT unit, %s AS box FROM (%s OFFSET 0) AS nearer', replace(plan->>'index_search', '$a', 'box'), boxes)
            ELSE format(boxes_around, format(rows_in, boxes)) END;
    END LOOP;
    plan := plan || jsonb_build_object('near', format(rows_in, boxes),
        'around_members', CASE WHEN has_kinds THEN 'TABLE near LIMIT 0' ELSE format(rows_in, format(boxes_around, 'TABLE members')) END,
        'around_near', CASE WHEN plan @> '{"hops": 3}' THEN 'TABLE near LIMIT 0'
            ELSE format(rows_in, format(boxes_around, format(rows_in, format(boxes_around, 'TABLE near')))) END);
END;
$body$;

-- Fills "copy" with the reached rows, and "scope" with the old labels that theirs replace.
-- It is one statement, so it takes from the log exactly the changes that those rows show.
CREATE OR REPLACE FUNCTION pgdbscan._copy_reached_rows(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    blanks jsonb := (
        SELECT jsonb_build_object('keys', string_agg(entry->>'alias', ', '),
            'logged_keys', string_agg(format('key[%s]::%s AS %s', nth, entry->>'sql_type', entry->>'alias'), ', '),
            'old_label', 'old.ctid AS pgdbscan_address, ' || CASE WHEN plan->'options' ? 'into' THEN 'old.*'
                ELSE string_agg(format('old.%I, ', entry->>'name'), '') || (plan->>'old_id') END,
            'geom', quote_ident(plan->>'geom'), 'input_columns', (
                SELECT string_agg(attname, ', ' ORDER BY attnum) FROM pg_attribute
                WHERE attrelid = (plan->>'inputs')::regclass AND attnum > 0))
        FROM jsonb_array_elements(plan->'carried') WITH ORDINALITY AS listed (entry, nth) WHERE entry->>'role' = 'key');
BEGIN
    IF plan->'options' ? 'into' THEN  -- its rows will be found again by address
        EXECUTE format('LOCK TABLE %s IN SHARE ROW EXCLUSIVE MODE', plan->>'target');
    END IF;
    EXECUTE format('CREATE TEMPORARY TABLE %s AS SELECT *, true AS relabelled, true AS known_core FROM %s WITH NO DATA', plan->>'copy', plan->>'inputs');
    EXECUTE format('CREATE TEMPORARY TABLE %s AS SELECT %s FROM %s AS old WITH NO DATA', plan->>'scope', blanks->>'old_label', plan->>'target');
    plan := pgdbscan._run(plan, (
        SELECT string_agg(CASE WHEN nth % 2 = 1 THEN piece ELSE coalesce(blanks->>piece, plan->>piece) END, '' ORDER BY nth)
        FROM string_to_table($sql$WITH taken AS (
            DELETE FROM pgdbscan.changes WHERE tracking = '@tracking@' RETURNING key, old_shape
        ), changed AS (
            SELECT DISTINCT @logged_keys@ FROM taken WHERE key IS NOT NULL
        ), moved AS (
            SELECT old.* FROM changed AS new, LATERAL (SELECT * FROM @inputs@ AS old WHERE @same_row@ OFFSET 0) AS old
        ), seeds AS (
            SELECT pg_catalog.row_number() OVER () AS unit, place FROM (
                SELECT place FROM moved UNION ALL SELECT @index_side@ FROM (SELECT old_shape AS @geom@ FROM taken) AS logged) AS places
        ), near AS (
            @near@
        ), near_labels AS (
            SELECT old.* FROM (SELECT @keys@ FROM near UNION TABLE changed ORDER BY 1) AS new,
                LATERAL (SELECT @old_label@ FROM @target@ AS old WHERE @labels_row@ OFFSET 0) AS old
        ), member_labels AS (
            SELECT @old_label@ FROM @target@ AS old
            WHERE @old_id@ = ANY (ARRAY(SELECT DISTINCT @old_id@ FROM near_labels AS old)) LIMIT @most_rows@ + 1
        ), members AS (
            SELECT @old_id@ AS unit, new.*, @was_core@ AS was_core
            FROM member_labels AS old, LATERAL (SELECT * FROM @inputs@ AS new WHERE @labels_row@ OFFSET 0) AS new
        ), around_members AS (
            @around_members@
        ), around_near AS (
            @around_near@
        ), verdict AS (  -- it stops at the first reason, and nothing else is fetched if there is one
            SELECT CASE
                WHEN EXISTS (SELECT FROM taken WHERE key IS NULL) THEN 'the source was truncated, or the labels were edited'
                WHEN EXISTS (TABLE near OFFSET @most_rows@) OR EXISTS (TABLE member_labels OFFSET @most_rows@)
                    OR EXISTS (TABLE around_members OFFSET @most_rows@) OR EXISTS (TABLE around_near OFFSET @most_rows@)
                THEN 'the changes reach over @most_rows@ rows, so a full run is quicker' END AS reason
        ), copied AS (
            INSERT INTO @copy@ SELECT DISTINCT ON (@keys@) @input_columns@, precedence < 4, known_core FROM (
                SELECT 0, *, false, 1 FROM moved UNION ALL SELECT *, false, 1 FROM (@nearest@) AS nearest
                UNION ALL SELECT *, 2 FROM members UNION ALL SELECT *, false, 3 FROM near
                UNION ALL SELECT *, false, 4 FROM around_members UNION ALL SELECT *, false, 4 FROM around_near
            ) AS every (unit, @input_columns@, known_core, precedence) WHERE (TABLE verdict) IS NULL ORDER BY @keys@, precedence
        ), scoped AS (
            INSERT INTO @scope@ SELECT * FROM (
                TABLE member_labels UNION ALL SELECT * FROM near_labels AS old WHERE @old_id@ IS NULL
            ) AS replaced WHERE (TABLE verdict) IS NULL
        )
        SELECT pg_catalog.jsonb_build_object('changed', (SELECT pg_catalog.count(*) FROM changed), 'reason', (TABLE verdict))$sql$, '@')
            WITH ORDINALITY AS pieces (piece, nth)));
    plan := plan || (plan->'answer');
    EXECUTE 'ANALYZE ' || (plan->>'scope');
END;
$body$;
$script$;
    EXECUTE $script$
-- From the name of some labels back to the plan of the run that wrote them; with "writes", to the plan that writes
-- them again. The options of the call at hand move to "asked". Besides what a run's plan has, the result has:
--   labels_name  the label table, or the source's column
--   labelled     FROM and WHERE over the source's own columns, with pgdbscan_cluster and pgdbscan_kind
--   label_of     the query for the cluster_id and kind of one row "new", which has "select" and then "own_labels"
--   has_kinds    whether core rows can be told from border rows
CREATE OR REPLACE FUNCTION pgdbscan._recall(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    recalled jsonb;
    label_table text;
    label_column text;
    kinds text;
    writes boolean := plan ? 'writes';
BEGIN
    plan := pgdbscan._find_record(plan);
    recalled := plan->'answer';
    label_table := plan->>'name';
    label_column := recalled->>'column';
    kinds := coalesce((
        SELECT quote_ident(attname) FROM pg_attribute
        WHERE attrelid = (plan->>'relation')::oid AND attname = recalled->>'kind_column' AND NOT attisdropped),
        CASE WHEN recalled @> '{"border": false}' THEN '''core''' END);
    plan := jsonb_build_object(
        'search_path', plan->'search_path', 'asked', plan->'asked', 'labels_name', plan->'labels_name',
        'has_kinds', label_column IS NULL OR kinds IS NOT NULL,
        'options', recalled - ARRAY['pgdbscan', 'space', 'ids_used', 'into', 'overwrite', 'count_by']
            - CASE WHEN writes THEN '{}' ELSE ARRAY['include', 'column', 'kind_column'] END
            || jsonb_strip_nulls(jsonb_build_object('count_by', plan#>'{asked,count_by}', 'keep_ids', nullif(writes, false),
                'into', CASE WHEN writes AND label_column IS NULL THEN label_table END,
                'source', CASE WHEN label_column IS NOT NULL THEN label_table END)));
    IF plan->'options' ? 'source' AND to_regclass(plan#>>'{options,source}') IS NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s labels the rows of %s, which is gone', label_table, plan#>>'{options,source}'),
            HINT = 'If it has a new name, cluster it again under that name.';
    END IF;
    BEGIN
        plan := pgdbscan._plan(plan);
    EXCEPTION WHEN invalid_parameter_value THEN
        DECLARE
            first_remedy text;
        BEGIN
            GET STACKED DIAGNOSTICS first_remedy = PG_EXCEPTION_HINT;
            RAISE invalid_parameter_value USING
                MESSAGE = format('cannot %s %s: %s', CASE WHEN writes THEN 'refresh' ELSE 'read the source of' END,
                    plan->>'labels_name', SQLERRM),
                HINT = CASE WHEN first_remedy ~ 'overwrite' THEN 'Run cluster itself, with overwrite.'
                    ELSE first_remedy || ' If the source has changed, cluster it again.' END;
        END;
    END;
    IF NOT writes THEN
        plan := pgdbscan._describe_output(plan);
    END IF;
    IF recalled#>'{space,srid}' IS NOT NULL AND plan->>'srid' IS NOT NULL AND recalled->'space' <> plan#>'{record,space}' THEN
        RAISE invalid_parameter_value USING HINT = 'The recorded eps would now mean another distance. Cluster again.',
            MESSAGE = format('%s was measured in %s, but its source is now in %s',
                plan->>'labels_name', recalled->'space', plan#>'{record,space}');
    END IF;
    plan := plan || jsonb_build_object('labelled', format('%s, LATERAL (SELECT %s) AS pgdbscan_labels WHERE %s',
        plan->>'from',
        CASE WHEN label_column IS NULL
            THEN format('old.cluster_id AS pgdbscan_cluster, old.kind AS pgdbscan_kind FROM (SELECT %s) AS new, %s AS old WHERE %s',
                plan->>'select', label_table, plan->>'labels_row')
            ELSE format('%I::integer AS pgdbscan_cluster, %s::pg_catalog.text AS pgdbscan_kind', label_column, coalesce(kinds, 'NULL'))
        END, plan->>'where'),
        'own_labels', CASE WHEN label_column IS NOT NULL
            THEN format(', %I::integer AS cluster_id, %s::pg_catalog.text AS kind', label_column, coalesce(kinds, 'NULL')) END,
        'label_of', CASE WHEN label_column IS NOT NULL THEN 'SELECT new.cluster_id, new.kind'
            ELSE format('SELECT old.cluster_id, old.kind FROM %s AS old WHERE %s', label_table, plan->>'labels_row') END);
    BEGIN
        plan := pgdbscan._run(plan, format('SELECT NULL::pg_catalog.jsonb FROM %s LIMIT 0', plan->>'labelled'));
    EXCEPTION WHEN invalid_parameter_value THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s no longer fits its source: %s', plan->>'labels_name', SQLERRM),
            HINT = 'A column of one of them has changed. Cluster again, with overwrite.';
    END;
END;
$body$;

-- Answers with the record of the labels that the options name: "labels", and perhaps its "column".
CREATE OR REPLACE FUNCTION pgdbscan._find_record(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    labels_given text := plan#>>'{options,labels}';
    column_given text := plan#>>'{options,column}';
    name_parts text[];
    commented record;
    records jsonb := '{}';  -- by column, and the table's own under ''
    holder oid;
BEGIN
    IF labels_given IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'labels must not be NULL', HINT = 'Name a label table.';
    END IF;
    -- A run names a column that it wrote schema.table.column.
    name_parts := regexp_match(labels_given, '^((?:"[^"]*"|[^".])+\.(?:"[^"]*"|[^".])+)\.(.+)$');
    plan := plan || jsonb_build_object('asked', plan->'options',
        'options', jsonb_build_object('source', coalesce(name_parts[1], labels_given)));
    column_given := coalesce(column_given, replace(substring(name_parts[2] FROM '^"(.+)"$'), '""', '"'), name_parts[2]);
    plan := pgdbscan._find_source(plan);
    -- Waits for a run that is writing these labels, so that the record and every row are of one run.
    IF plan ? 'writes' THEN
        PERFORM pg_advisory_xact_lock(hashtextextended('pgdbscan ' || (plan->>'name'), 0));
    ELSE
        PERFORM pg_advisory_xact_lock_shared(hashtextextended('pgdbscan ' || (plan->>'name'), 0));
    END IF;

    FOR commented IN
        SELECT coalesce(attname, '') AS attname, description
        FROM pg_description LEFT JOIN pg_attribute ON attrelid = objoid AND attnum = objsubid
        WHERE classoid = 'pg_class'::regclass AND objoid = (plan->>'relation')::oid
    LOOP
        plan := pgdbscan._read_record(plan, commented.description);
        IF plan->'answer' <> 'null' AND coalesce(plan#>>'{answer,column}', '') = commented.attname THEN
            records := records || jsonb_build_object(commented.attname, plan->'answer');
        END IF;
    END LOOP;
    name_parts := ARRAY(SELECT jsonb_object_keys(records) ORDER BY 1);
    column_given := coalesce(column_given, CASE WHEN name_parts[1] = '' OR cardinality(name_parts) = 1 THEN name_parts[1] END);
    plan := plan || jsonb_build_object('answer', records->column_given,
        'labels_name', concat_ws('.', plan->>'name', nullif(column_given, '')));
    IF column_given IS NULL AND records <> '{}' THEN
        RAISE invalid_parameter_value USING HINT = 'Choose one with the option column.',
            MESSAGE = format('%s has several label columns: %s', plan->>'name', array_to_string(name_parts, ', '));
    ELSIF plan->'answer' = 'null' OR plan->'answer' ? 'output' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s %s', plan->>'labels_name', coalesce(
                'holds the result of ' || (plan#>>'{answer,output}') || ', not of cluster',
                'holds no labels that this version of pgdbscan wrote')),
            HINT = 'Name the table that cluster wrote with the option into, or the table to which it wrote a column.';
    END IF;

    plan := pgdbscan._check_record(plan);

    -- Whoever owns the table can put any SQL in its comment. That is harmless only if they have our rights anyway.
    holder := (SELECT relowner FROM pg_class WHERE oid = (plan->>'relation')::oid);
    IF plan->'answer' ?| ARRAY['query', 'filter', 'derive'] AND NOT pg_has_role(holder, current_user, 'USAGE')
        AND NOT plan @> '{"asked": {"trust": true}}'
    THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('%s belongs to role %s, and its record holds SQL that would run with your rights: %s',
                plan->>'labels_name', holder::regrole, jsonb_strip_nulls(jsonb_build_object(
                    'query', plan#>'{answer,query}', 'filter', plan#>'{answer,filter}', 'derive', plan#>'{answer,derive}'))),
            HINT = 'If you trust that role, set the option trust.';
    END IF;
END;
$body$;

-- Refuses the record in "answer" unless a run could have written it. Anyone who owns a table can edit its comment.
CREATE OR REPLACE FUNCTION pgdbscan._check_record(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    damage text;
BEGIN
    SELECT format('"%s" cannot be %s', entry, held) INTO damage
    FROM jsonb_each(plan->'answer') AS entries (entry, held)
    WHERE CASE
        WHEN entry IN ('source', 'query', 'filter', 'geom', 'unit', 'measure', 'weight', 'time', 'time_eps', 'z',
            'column', 'kind_column') THEN jsonb_typeof(held) = 'string'
        WHEN entry IN ('pgdbscan', 'eps') THEN jsonb_typeof(held) = 'number'
        WHEN entry IN ('minpoints', 'min_cluster_size', 'ids_used') THEN held::text ~ '^[0-9]+$'
        WHEN entry IN ('use_z', 'border') THEN jsonb_typeof(held) = 'boolean'
        WHEN entry IN ('key', 'group_by', 'include')
            THEN jsonb_typeof(held) = 'array' AND NOT held @? 'strict $[*] ? (@.type() != "string")'
        WHEN entry = 'derive' THEN jsonb_typeof(held) = 'object' AND NOT held @? 'strict $.* ? (@.type() != "string")'
        WHEN entry = 'space' THEN jsonb_typeof(held) = 'object'
    END IS NOT TRUE
    LIMIT 1;
    IF damage IS NULL THEN
        SELECT format('"%s" is missing', entry) INTO damage FROM unnest('{eps,minpoints,geom,key}'::text[]) AS entry
        WHERE NOT plan->'answer' ? entry LIMIT 1;
    END IF;
    BEGIN
        PERFORM parse_ident(plan#>>'{answer,source}');
    EXCEPTION WHEN invalid_parameter_value THEN
        damage := format('"source" cannot be %s', plan#>'{answer,source}');
    END;
    IF damage IS NOT NULL THEN
        RAISE invalid_parameter_value USING HINT = 'Cluster it again, with overwrite, which writes a new record.',
            MESSAGE = format('the record in the comment on %s is damaged: %s', plan->>'labels_name', damage);
    END IF;
END;
$body$;

-- Answers with the format string `argument`, in which every function and PostGIS type now has its schema.
CREATE OR REPLACE FUNCTION pgdbscan._qualify(INOUT plan jsonb, argument text) LANGUAGE plpgsql AS $body$
BEGIN
    plan := plan || jsonb_build_object('answer', regexp_replace(
        regexp_replace(argument, '\m(?!st_|geometry|coalesce|greatest|least|nullif)[a-z_][a-z_0-9]*\(', 'pg_catalog.\&', 'g'),
        '\mst_\w+\(|(?<=::)(geometry|geography|box3d)\M', replace(replace(plan->>'gis', '\', '\\'), '%', '%%') || '.\&', 'g'));
END;
$body$;
$script$;
    EXECUTE $script$
-- Builds "rows", the one query that reads the source. Its columns have fixed names:
--   key_1.., group_1.., include_1.., shape, and if the options ask for them weight and moment.
CREATE OR REPLACE FUNCTION pgdbscan._select_rows(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    carried jsonb := (
        SELECT jsonb_agg(plan->'columns'->label || jsonb_build_object(
            'name', label, 'role', role_name, 'alias', role_name || '_' || place,
            'ordered', role_name || '_' || place
                || CASE WHEN plan#>>ARRAY['columns', label, 'collatable'] = 'true' THEN ' COLLATE pg_catalog."C"' ELSE '' END,
            -- A column that has two roles is written once.
            'written', row_number = 1) ORDER BY role_place, place)
        FROM (
            SELECT *, row_number() OVER (PARTITION BY label ORDER BY role_place, place)
            FROM (VALUES (1, 'key', plan->'key'), (2, 'group', plan#>'{options,group_by}'),
                    (3, 'include', plan#>'{options,include}')) AS roles (role_place, role_name, labels),
                jsonb_array_elements_text(labels) WITH ORDINALITY AS listed (label, place)) AS every);
    selected text;
    key_order text;
    group_order text;
BEGIN
    SELECT concat_ws(', ', string_agg(format('%I AS %s', entry->>'name', entry->>'alias'), ', '),
            plan->>'shape' || ' AS shape', plan->>'weight' || ' AS weight', plan->>'moment' || ' AS moment'),
        string_agg(entry->>'ordered', ', ') FILTER (WHERE entry->>'role' = 'key'),
        string_agg(entry->>'ordered', ', ') FILTER (WHERE entry->>'role' = 'group')
    INTO selected, key_order, group_order
    FROM jsonb_array_elements(carried) AS entry;
    plan := plan || jsonb_build_object(
        'carried', carried, 'select', selected, 'key_order', key_order, 'group_order', group_order,
        'integer_key', jsonb_array_length(plan->'key') = 1 AND carried#>>'{0,type}' IN ('int2', 'int4', 'int8'),
        -- Whether the bytes that a client receives tell the order of the keys, which spares the server a sort.
        'plain_key', current_setting('client_encoding') = current_setting('server_encoding') AND NOT EXISTS (
            SELECT FROM jsonb_array_elements(carried) AS entry WHERE entry->>'role' = 'key' AND (entry->>'oid')::oid::regtype
                <> ALL ('{int2,int4,int8,date,timestamp,timestamptz,uuid,text,varchar}'::regtype[])),
        'rows', format('(SELECT %s FROM %s WHERE %s)', selected, plan->>'from', plan->>'where'),
        'blocks', pg_relation_size((plan->>'relation')::oid) / current_setting('block_size')::integer,
        'expected_rows', (
            SELECT reltuples::bigint FROM pg_class
            WHERE oid = (plan->>'relation')::oid AND reltuples > 0 AND NOT plan->'options' ? 'filter'),
        'copy', 'pg_temp.pgdbscan_rows_' || replace(gen_random_uuid()::text, '-', ''));
    -- These read nothing, but fail now on a wrong filter, a missing right or a type that cannot be sorted.
    plan := pgdbscan._run(plan, format('SELECT NULL::pg_catalog.jsonb FROM %s AS source_rows LIMIT 0', plan->>'rows'));
    BEGIN
        plan := pgdbscan._run(plan, format('SELECT NULL::pg_catalog.jsonb FROM %s AS source_rows ORDER BY %s LIMIT 0',
            plan->>'rows', concat_ws(', ', key_order, group_order)));
    EXCEPTION WHEN invalid_parameter_value THEN
        RAISE invalid_parameter_value USING MESSAGE = SQLERRM,
            HINT = 'The columns of key and group_by must be sortable. Cast this one with derive or a query.';
    END;
END;
$body$;

-- Adds "tie_query", which judges pairs of points that are given as one array for each coordinate.
CREATE OR REPLACE FUNCTION pgdbscan._describe_ties(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    axes integer := CASE WHEN plan @> '{"has_z": true}' THEN 3 ELSE 2 END;
    points text[] := ARRAY(
        SELECT format('%1$s.st_setsrid(%1$s.st_makepoint(%2$s), %3$L::integer)', plan->>'gis',
            string_agg(format('pg_catalog.unnest($%s)', number), ', ' ORDER BY number), plan->>'shape_srid')
        FROM generate_series(1, 2 * axes) AS number GROUP BY number > axes ORDER BY number > axes);
BEGIN
    plan := plan || jsonb_build_object('tie_query', format(
        'SELECT pg_catalog.array_send(pg_catalog.array_agg(%s)) AS verdicts FROM (SELECT %s AS a, %s AS b) AS pairs',
        replace(replace(plan->>'within', '$a', replace(plan->>'subject', '$a', 'a')),
            '$b', replace(plan->>'subject', '$a', 'b')),
        points[1], points[2]));
END;
$body$;
$script$;
    EXECUTE $script$
-- Adds "row_rules": what no row may break. They speak of the columns of "rows", and of `stored`, the geometry
-- as the source has it. One that is "by_row" needs no other row to be checked.
CREATE OR REPLACE FUNCTION pgdbscan._list_row_rules(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    gis text := plan->>'gis';
    finite text := replace(plan->>'finite', '$a', 'shape');
    key_aliases text := (
        SELECT string_agg(entry->>'alias', ', ') FROM jsonb_array_elements(plan->'carried') AS entry
        WHERE entry->>'role' = 'key');
    beyond text := CASE WHEN plan @> '{"points_declared": true}' THEN 'pg_catalog.abs(%1$s.st_%2$s(shape)) > %3$L'
        ELSE 'greatest(-%1$s.st_%2$smin(shape::%1$s.box3d), %1$s.st_%2$smax(shape::%1$s.box3d)) > %3$L' END;
BEGIN
    plan := plan || jsonb_build_object('key_aliases', key_aliases, 'row_rules', (
        SELECT jsonb_agg(to_jsonb(rules) || jsonb_build_object('by_row', detail <> 'key_count')) FROM (VALUES
        (true, format('NOT (ROW(%s) IS NOT NULL)', key_aliases), 'NULL',
            'has NULL in its key', 'Fill it in, filter the row out, or choose another key.'),
        (true, 'key_count > 1', 'key_count', 'is one of %s with that key',
            'A key must be unique. Name more columns with the option key, or remove the duplicates.'),
        (plan @> '{"srid_declared": false}',
            format('(%1$s.st_srid(stored) = %2$L) IS NOT TRUE AND NOT %1$s.st_isempty(stored)', gis, plan->>'srid'),
            gis || '.st_srid(stored)', 'has SRID %s, but an earlier row has SRID ' || coalesce(plan->>'srid', 'unknown'),
            'Bring all rows to one SRID with ST_Transform or ST_SetSRID.'),
        (plan->>'lonlat_limit' IS NOT NULL, format('(%s OR %s) AND %s', format(beyond, gis, 'x', plan->>'lonlat_limit'),
                format(beyond, gis, 'y', (plan->>'lonlat_limit')::numeric / 2), finite),
            format('pg_catalog.left(%s.st_astext(shape), 60)', gis), 'is out of range for longitude and latitude: %s',
            'If x and y are swapped, use ST_FlipCoordinates. If they are projected, set their real SRID.'),
        (plan @> '{"points_only": true, "points_declared": false}',
            format('%s.st_geometrytype(shape) <> ''ST_Point'' AND %s', gis, finite), gis || '.geometrytype(stored)',
            'is a %s, but heights from a column or on the spheroid are for points only',
            'Use ST_Centroid, or give projected shapes their own Z and set use_z.'),
        (plan @> '{"has_z": true}', format('%s.st_zmflag(shape)::integer < 2 AND %s', gis, finite), 'NULL',
            'has no Z', 'Leave use_z out, name a column of heights with z, or filter the row out.'),
        (plan ? 'weight', 'weight < ''0'' OR weight >= ''Infinity''', 'weight', 'has weight %s',
            'A weight must be finite and at least 0. A row whose weight is NULL is skipped.'),
        (plan ? 'moment', CASE WHEN plan @> '{"moment_is_clock": true}'
                THEN 'pg_catalog.isfinite(moment) AND moment > ''75000-01-01'''
                ELSE 'moment NOT BETWEEN ''-2305843009213693952'' AND ''2305843009213693952''' END,
            'NULL', 'has a time too large to compare', 'Filter the row out, or count time in a coarser unit.')
        ) AS rules (applies, broken, detail, problem, remedy) WHERE applies));
END;
$body$;

-- Names the first row that breaks a rule. Readers call it only once they have seen that there is one.
CREATE OR REPLACE FUNCTION pgdbscan._report_bad_row(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    key_names text := (SELECT string_agg(label, ', ') FROM jsonb_array_elements_text(plan->'key') AS label);
    rule jsonb;
BEGIN
    plan := pgdbscan._list_row_rules(plan);
    FOR rule IN SELECT jsonb_array_elements(plan->'row_rules') LOOP
        plan := pgdbscan._run(plan, format(
            'SELECT pg_catalog.jsonb_build_array(ROW(%1$s)::pg_catalog.text, %2$s) FROM ('
            'SELECT *, pg_catalog.count(*) OVER (PARTITION BY %1$s) AS key_count'
            ' FROM (SELECT %3$s, %4$s AS stored FROM %5$s WHERE %6$s) AS source_rows) AS counted WHERE %7$s LIMIT 1',
            plan->>'key_aliases', rule->>'detail', plan->>'select', plan->>'geometry', plan->>'from', plan->>'where',
            rule->>'broken'));
        IF plan->'answer' <> 'null' THEN
            RAISE invalid_parameter_value USING HINT = rule->>'remedy',
                MESSAGE = format('the row of %s with (%s) = %s %s', plan->>'name', key_names,
                    replace(plan#>>'{answer,0}', '()', '(NULL)'), format(rule->>'problem', plan#>>'{answer,1}'));
        END IF;
    END LOOP;
    RAISE invalid_parameter_value USING MESSAGE = format('%s gave other rows when it was read again', plan->>'name'),
        HINT = 'Run again. If a filter, view or query calls now() or random(), give it constants in their place.';
END;
$body$;
$script$;
    EXECUTE $script$
-- Plans a run whose eps is still to be found. With no unit given, that is in metres wherever metres are known.
CREATE OR REPLACE FUNCTION pgdbscan._plan_search(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    IF NOT plan->'options' ? 'unit' THEN
        plan := pgdbscan._check_options(plan);
        plan := pgdbscan._find_source(plan);
        plan := pgdbscan._describe_columns(plan);
        plan := pgdbscan._choose_geometry(plan);
        plan := pgdbscan._describe_crs(plan);
        plan := jsonb_build_object('search_path', plan->'search_path', 'options',
            plan->'options' || CASE WHEN plan->>'crs' = 'none' THEN '{}' ELSE '{"unit": "m"}' END::jsonb);
    END IF;
    plan := pgdbscan._plan(plan);
END;
$body$;

-- Brings a plan up to date after its option eps has changed.
CREATE OR REPLACE FUNCTION pgdbscan._change_eps(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    plan := pgdbscan._check_options(plan);
    plan := pgdbscan._choose_measure(plan);
    plan := pgdbscan._describe_shape(plan);
    plan := pgdbscan._describe_ties(plan);
END;
$body$;
$script$;
    EXECUTE $script$
-- Finds PostGIS and the source. Takes no lock on the source, so a run can wait its turn without blocking one.
CREATE OR REPLACE FUNCTION pgdbscan._find_source(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
<<step>>
DECLARE
    source_name text := plan#>>'{options,source}';
    gis text := (SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'postgis');
    relation pg_class;
BEGIN
    IF gis IS NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('PostGIS is not installed in database "%s"', current_database()),
            HINT = 'Check that this is the right database, or run: CREATE EXTENSION postgis;';
    END IF;
    -- Unless the path names pg_catalog, that comes first, and so nothing can stand in for a built-in operator.
    plan := plan || jsonb_build_object('gis', gis, 'search_path', (
        SELECT coalesce(string_agg(entry[1], ', '), '')
        FROM regexp_matches(plan->>'search_path', '(?:"[^"]*")+|[^,\s]+', 'g') AS entry
        WHERE lower(entry[1]) NOT IN ('pg_catalog', '"pg_catalog"')));
    IF source_name IS NULL THEN
        -- The line break ends a trailing comment.
        plan := plan || jsonb_build_object('name', 'the query', 'is_table', false,
            'from', format(E'(%s\n) AS source', rtrim(plan#>>'{options,query}', E'; \t\r\n')));
        EXIT step;
    END IF;

    BEGIN
        plan := pgdbscan._run(plan, format(
            'SELECT pg_catalog.to_jsonb(pg_catalog.to_regclass(%L::pg_catalog.text)::pg_catalog.oid)', source_name));
        SELECT * INTO relation FROM pg_class
        WHERE oid = (plan->>'answer')::oid AND relkind IN ('r', 'p', 'v', 'm', 'f');
    EXCEPTION WHEN invalid_parameter_value OR feature_not_supported THEN
        relation := NULL;  -- not even a well-formed name
    END;
    IF relation.oid IS NULL THEN
        plan := plan || jsonb_build_object('candidates', (
            SELECT jsonb_object_agg(oid::regclass::text, relname) FROM pg_class
            WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND has_schema_privilege(relnamespace, 'USAGE')
                AND relnamespace NOT IN ('pg_catalog'::regnamespace, 'information_schema'::regnamespace)));
        plan := pgdbscan._find_near_miss(plan, regexp_replace(source_name, '^[^".]*\.|"', '', 'g'));
        RAISE invalid_parameter_value USING
            MESSAGE = format('there is no table or view named %s', source_name),
            HINT = CASE
                WHEN source_name ~* '^\W*(select|with)\s'
                    THEN 'A string is always a name. Pass a query with --query, psycopg.sql.SQL or cluster_query.'
                WHEN plan->>'answer' IS NOT NULL THEN format('Did you mean %s?', plan->>'answer')
                ELSE format('Check the name and its schema. This is database "%s".', current_database()) END;
    END IF;
    plan := plan || jsonb_build_object(
        'name', relation.oid::regclass::text,
        'from', relation.oid::regclass::text,
        'relation', relation.oid,
        'has_children', relation.relhassubclass OR relation.relkind = 'p',
        -- Whether its rows can be read by their physical address.
        'is_table', relation.relkind IN ('r', 'p', 'm') AND has_table_privilege(relation.oid, 'SELECT')
            AND NOT EXISTS (
                SELECT FROM pg_partition_tree(relation.oid) AS part JOIN pg_foreign_table ON ftrelid = part.relid),
        'lockable', CASE WHEN relation.relkind IN ('r', 'p') AND has_table_privilege(relation.oid, 'SELECT')
            THEN relation.oid::regclass::text END);
END;
$body$;

-- Lists the source's columns, derived ones included, and checks that the options name only those.
CREATE OR REPLACE FUNCTION pgdbscan._describe_columns(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    -- One row of NULLs, which has the source's column names and types even when the source is empty.
    blank text := 'FROM (SELECT) AS one LEFT JOIN (SELECT * FROM %s LIMIT 0) AS blank ON true';
    unlisted text;  -- the columns that the catalog does not describe
    names text[];
    described jsonb := (
        SELECT coalesce(jsonb_agg(jsonb_build_object('name', attname, 'type', atttypid, 'typmod', atttypmod)
            ORDER BY attnum), '[]')
        FROM pg_attribute WHERE attrelid = (plan->>'relation')::oid AND attnum > 0 AND NOT attisdropped);
    wrong record;
BEGIN
    IF plan->'options' ? 'derive' THEN
        plan := plan || jsonb_build_object('from', format('%s, LATERAL (SELECT %s) AS pgdbscan_derived', plan->>'from', (
            SELECT string_agg(format(E'(%s\n) AS %I', value, key), ', ')
            FROM jsonb_each_text(plan#>'{options,derive}'))));
        unlisted := format('(SELECT pgdbscan_derived.* FROM %s) AS unlisted', plan->>'from');
    END IF;
    IF NOT plan ? 'relation' THEN
        unlisted := plan->>'from';
    END IF;
    IF unlisted IS NOT NULL THEN
        plan := pgdbscan._run(plan, format(
            'SELECT pg_catalog.to_jsonb(ARRAY(SELECT pg_catalog.json_object_keys(pg_catalog.row_to_json(nulls.*))))'
            ' FROM (SELECT blank.* %s) AS nulls', format(blank, unlisted)));
        names := ARRAY(SELECT jsonb_array_elements_text(plan->'answer'));
        SELECT label INTO wrong
        FROM (SELECT unnest(names) UNION ALL SELECT jsonb_array_elements(described)->>'name') AS every (label)
        GROUP BY label HAVING count(*) > 1;
        IF FOUND THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('%s has two columns named "%s"', plan->>'name', wrong.label),
                HINT = 'Give each selected or derived column a name of its own.';
        END IF;
        plan := pgdbscan._run(plan, format('SELECT pg_catalog.to_jsonb(ARRAY[%s]::pg_catalog.oid[]) %s',
            (SELECT string_agg(format('pg_catalog.pg_typeof(blank.%I)', label), ', ') FROM unnest(names) AS label),
            format(blank, unlisted)));
        described := described || (
            SELECT coalesce(jsonb_agg(jsonb_build_object('name', label, 'type', plan->'answer'->>(place::int - 1),
                'typmod', -1) ORDER BY place), '[]')
            FROM unnest(names) WITH ORDINALITY AS listed (label, place));
    END IF;

    -- Domains count as the type beneath them.
    plan := plan || jsonb_build_object('columns', (
        WITH RECURSIVE typed (label, place, type_id, typmod) AS (
            SELECT entry->>'name', place, (entry->>'type')::oid, (entry->>'typmod')::int
            FROM jsonb_array_elements(described) WITH ORDINALITY AS listed (entry, place)
            UNION ALL
            SELECT label, place, typbasetype, greatest(typmod, typtypmod)
            FROM typed JOIN pg_type ON pg_type.oid = type_id WHERE typtype = 'd')
        SELECT coalesce(jsonb_object_agg(label, jsonb_build_object(
            'place', place, 'type', typname, 'sql_type', format_type(type_id, -1), 'oid', type_id::bigint,
            'typmod', typmod, 'category', typcategory, 'collatable', typcollation <> 0)), '{}')
        FROM typed JOIN pg_type ON pg_type.oid = type_id WHERE typtype <> 'd'));

    SELECT option_name, label INTO wrong
    FROM unnest(ARRAY['geom', 'key', 'group_by', 'weight', 'time', 'z', 'include', 'count_by']) AS option_name,
        jsonb_array_elements_text('[]' || (plan->'options'->option_name)) AS label
    WHERE NOT coalesce(plan->'columns' ? label, false);
    IF FOUND THEN
        plan := plan || jsonb_build_object('candidates', (
            SELECT jsonb_object_agg(label, label) FROM jsonb_object_keys(plan->'columns') AS label));
        plan := pgdbscan._find_near_miss(plan, wrong.label);
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s has no column "%s" (given as %s)', plan->>'name', wrong.label, wrong.option_name),
            HINT = coalesce('Did you mean "' || (plan->>'answer') || '"?', format('Its columns are: %s.', (
                SELECT string_agg(entry->>'name', ', ') FROM jsonb_array_elements(described) AS entry)));
    END IF;
    -- Between other brackets, a filter such as `a) OR (b` fails here and cannot slip out of its own later.
    IF plan->'options' ? 'filter' THEN
        plan := pgdbscan._run(plan, format(E'SELECT NULL::pg_catalog.jsonb FROM %s WHERE CASE WHEN %s\n THEN true END LIMIT 0',
            plan->>'from', plan#>>'{options,filter}'));
    END IF;
    plan := plan || jsonb_build_object('where', coalesce('(' || (plan#>>'{options,filter}') || E'\n)', 'true'));
END;
$body$;

-- Picks the spatial column, and finds its SRID and whether it holds points.
CREATE OR REPLACE FUNCTION pgdbscan._choose_geometry(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    spatial text[] := ARRAY(
        SELECT key FROM jsonb_each(plan->'columns') WHERE value->>'type' IN ('geometry', 'geography')
        ORDER BY value->'place');
    chosen text := coalesce(plan#>>'{options,geom}', spatial[1]);
    geometry text;
    declared_srid integer;
    declared_type text;
BEGIN
    IF chosen IS NULL OR chosen <> ALL (spatial) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = CASE WHEN chosen IS NULL THEN format('%s has no geometry or geography column', plan->>'name')
                ELSE format('column "%s" is %s, not geometry or geography',
                    chosen, plan#>>ARRAY['columns', chosen, 'sql_type']) END,
            HINT = 'Name a spatial column, or make one with derive or a query: ST_Point(lon, lat, 4326) AS geom.';
    ELSIF cardinality(spatial) > 1 AND NOT plan->'options' ? 'geom' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s has several spatial columns: %s', plan->>'name', array_to_string(spatial, ', ')),
            HINT = format('Choose one with the option geom, such as "%s".', chosen);
    END IF;
    -- A needless cast would keep an index on an expression from matching.
    geometry := format(CASE plan#>>ARRAY['columns', chosen, 'type'] WHEN 'geometry' THEN '%I' ELSE '%I::%s.geometry' END,
        chosen, plan->>'gis');
    EXECUTE format('SELECT %1$s.postgis_typmod_srid($1), %1$s.postgis_typmod_type($1)', plan->>'gis')
        INTO declared_srid, declared_type USING (plan#>>ARRAY['columns', chosen, 'typmod'])::integer;
    plan := plan || jsonb_build_object('geom', chosen, 'geometry', geometry,
        'is_geography', plan#>>ARRAY['columns', chosen, 'type'] = 'geography',
        'srid', nullif(declared_srid, 0), 'srid_declared', declared_srid <> 0,
        'points_declared', declared_type LIKE 'Point%', 'likely_points', declared_type LIKE 'Point%');

    IF declared_srid = 0 OR declared_type ~ '^Geometry[ZM]*$' THEN
        -- The first row speaks for all; reading checks the rest. With no such row, the SRID stays unknown.
        plan := pgdbscan._run(plan, format(
            'SELECT pg_catalog.jsonb_build_object(''srid'', %1$s.st_srid(%2$s), ''likely_points'','
            ' %1$s.st_geometrytype(%2$s) = ''ST_Point'') FROM %3$s WHERE %4$s AND NOT %1$s.st_isempty(%2$s) LIMIT 1',
            plan->>'gis', geometry, plan->>'from', plan->>'where'));
        plan := plan || coalesce(nullif(plan->'answer', 'null'), '{"likely_points": true}');
    END IF;
END;
$body$;

-- Picks the key, and notes whether an index already proves it unique.
CREATE OR REPLACE FUNCTION pgdbscan._choose_key(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    unique_keys jsonb := (
        SELECT coalesce(jsonb_agg(labels ORDER BY indisprimary DESC, nullable, indnkeyatts, indexrelid), '[]')
        FROM pg_index, LATERAL (
            SELECT jsonb_agg(attname ORDER BY place), bool_or(NOT attnotnull)
            FROM unnest(indkey::smallint[]) WITH ORDINALITY AS part (attribute, place)
                JOIN pg_attribute ON attrelid = indrelid AND attnum = attribute
            WHERE place <= indnkeyatts) AS parts (labels, nullable)
        WHERE indrelid = (plan->>'relation')::oid AND indisunique AND indisvalid
            AND indpred IS NULL AND indexprs IS NULL AND NOT labels ? (plan->>'geom'));
    chosen jsonb := coalesce(plan#>'{options,key}', unique_keys->0, (
        SELECT jsonb_build_array(label) FROM jsonb_object_keys(plan->'columns') AS label
        WHERE lower(label) IN ('id', 'fid', 'gid')
        ORDER BY array_position(ARRAY['id', 'fid', 'gid'], lower(label)), label <> lower(label) LIMIT 1));
BEGIN
    IF chosen IS NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s has no primary key, no unique index and no column id, fid or gid', plan->>'name'),
            HINT = 'Name the columns that identify a row with the option key, or ' || CASE
                WHEN (SELECT relkind FROM pg_class WHERE oid = (plan->>'relation')::oid) = 'r' THEN format(
                    'add one: ALTER TABLE %s ADD COLUMN id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY;',
                    plan->>'name')
                ELSE 'select one as id.' END;
    END IF;
    plan := plan || jsonb_build_object(
        'key', (SELECT jsonb_agg(label ORDER BY place) FROM (
            SELECT label, min(place) AS place
            FROM jsonb_array_elements_text(chosen) WITH ORDINALITY AS part (label, place) GROUP BY label) AS once),
        -- An index on the parent of inherited tables says nothing of their rows.
        'key_is_unique', EXISTS (SELECT FROM jsonb_array_elements(unique_keys) AS proven WHERE chosen @> proven)
            AND (SELECT relkind = 'p' OR NOT relhassubclass FROM pg_class WHERE oid = (plan->>'relation')::oid));
END;
$body$;
$script$;
    EXECUTE $script$
-- Gives "summary", a query with one row for each cluster. With the option into, it writes that table and reads it.
CREATE OR REPLACE FUNCTION pgdbscan._summarize(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
<<step>>
BEGIN
    IF plan#>>'{options,outline}' NOT IN ('close', 'convex') THEN
        RAISE invalid_parameter_value USING HINT = 'Use close or convex.',
            MESSAGE = format('unknown outline "%s"', plan#>>'{options,outline}');
    ELSIF jsonb_typeof(plan#>'{options,aggregates}') <> 'object' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'aggregates must map names to SQL',
            HINT = 'Write {"strongest": "max(mag)"}.';
    END IF;
    plan := pgdbscan._recall(plan);
    plan := pgdbscan._plan_members(plan);
    plan := pgdbscan._plan_pieces(plan);
    plan := pgdbscan._plan_outlines(plan);
    plan := pgdbscan._plan_figures(plan);
    plan := pgdbscan._plan_geometries(plan);
    plan := pgdbscan._select_summary(plan);
    EXIT step WHEN NOT plan->'asked' ? 'into';

    plan := plan - ARRAY['relation', 'geom'] || jsonb_build_object(
        'options', (plan->'asked') - ARRAY['trust', 'column']
            || jsonb_build_object('output', 'summarize', 'labels', plan->'labels_name'),
        'rows', '(' || (plan->>'summary') || ')', 'key', '["cluster_id"]'::jsonb, 'integer_key', true,
        'carried', '[{"name": "cluster_id", "alias": "cluster_id", "role": "key"}]'::jsonb, 'key_list', 'cluster_id', 'never_null', 'size');
    plan := pgdbscan._lock_target(plan);
    plan := pgdbscan._describe_output(plan);
    plan := plan || jsonb_build_object('labels', 'TABLE ' || (plan->>'stage'));
    plan := pgdbscan._claim_table(plan, '*');
    IF plan @> '{"rewrite": false}' THEN
        plan := plan || jsonb_build_object('finish', plan->'finish' || jsonb_build_array(
            format('CREATE INDEX ON %s USING gist (center)', plan->>'target'),
            format('CREATE INDEX ON %s USING gist (outline)', plan->>'target')));
    END IF;
    plan := pgdbscan._write_table(plan, plan->>'summary');
    plan := plan || jsonb_build_object('summary', format('SELECT * FROM %s ORDER BY cluster_id', plan->>'target'));
END;
$body$;

-- Builds a "summary" without geometries, which is all that a map's tooltips need.
CREATE OR REPLACE FUNCTION pgdbscan._select_figures(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    plan := pgdbscan._plan_members(plan);
    plan := pgdbscan._plan_figures(plan);
    plan := pgdbscan._select_summary(plan);
END;
$body$;

-- Builds "summary" from the common table "expressions" and the "figures". As one statement, it reads one snapshot.
CREATE OR REPLACE FUNCTION pgdbscan._select_summary(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    twice text;
    summary_columns text;
BEGIN
    SELECT figure->>'name' INTO twice FROM jsonb_array_elements(plan->'figures') AS figure
    GROUP BY 1 HAVING count(*) > 1;
    IF FOUND THEN
        RAISE invalid_parameter_value USING MESSAGE = format('the summary would have two columns named "%s"', twice),
            HINT = 'Give the aggregate another name.';
    END IF;
    SELECT string_agg(format('%s AS %I', figure->>'value', figure->>'name'), ', ' ORDER BY figure->'place', listed_at)
    INTO summary_columns FROM jsonb_array_elements(plan->'figures') WITH ORDINALITY AS listed (figure, listed_at);
    -- The caller's SQL comes first, so that our own names hide none of their tables.
    plan := plan || jsonb_build_object('summary', format(
        'WITH %s SELECT %s FROM %s ORDER BY 1',
        concat_ws(', ', plan->>'aggregated', plan->>'expressions'), summary_columns, plan->>'figures_from'));
    BEGIN
        plan := pgdbscan._run(plan, format('SELECT NULL::pg_catalog.jsonb FROM (%s) AS summary LIMIT 0', plan->>'summary'));
    EXCEPTION WHEN invalid_parameter_value THEN
        RAISE invalid_parameter_value USING MESSAGE = SQLERRM,
            HINT = 'Each of the aggregates must be one SQL aggregate over the source''s columns, such as max(mag).';
    END;
END;
$body$;

-- Starts the "expressions" with "clustered", the rows that have a cluster; "members", those of them
-- that still have a place, in the plane of the drawing; and "centers", the mean of those places.
CREATE OR REPLACE FUNCTION pgdbscan._plan_members(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    only_points boolean := plan @> '{"points_declared": true}';
    on_globe boolean;
    member_shape text;
BEGIN
    plan := pgdbscan._choose_drawing(plan);
    on_globe := plan#>'{drawing,on_globe}';
    plan := pgdbscan._qualify(plan, format('CASE WHEN %%2$s THEN %s END', format(
        CASE WHEN plan#>'{drawing,srid}' <> plan#>'{drawing,own_srid}' THEN 'st_transform(%s, %%3$s)' ELSE '%s' END,
        CASE WHEN only_points THEN '%1$s' ELSE 'st_force2d(st_forcesfs(%1$s))' END)));
    member_shape := format(plan->>'answer', plan->>'geometry', replace(plan->>'finite', '$a', plan->>'geometry'),
        plan#>>'{drawing,srid}');
    plan := pgdbscan._qualify(plan, format($sql$
        clustered AS MATERIALIZED (
            SELECT pgdbscan_cluster AS cluster_id, pgdbscan_kind = 'core' AS is_core, %%1$s
            FROM %%2$s AND pgdbscan_cluster IS NOT NULL
        ), members AS NOT MATERIALIZED (
            SELECT cluster_id, shape, st_x(middle) AS x, st_y(middle) AS y, %2$s AS is_large
            FROM clustered, LATERAL (SELECT %1$s) AS middles (middle) WHERE shape IS NOT NULL
        ), centers AS (SELECT cluster_id, %3$s FROM members GROUP BY 1)$sql$,
        CASE WHEN only_points THEN 'shape'
            WHEN on_globe THEN $$CASE WHEN st_xmax(shape) - st_xmin(shape) > '180'
                THEN st_centroid(st_points(shape)::geography)::geometry ELSE st_centroid(shape) END OFFSET 0$$
            ELSE 'st_centroid(shape) OFFSET 0' END,
        CASE WHEN only_points THEN 'false'
            ELSE $$greatest(st_xmax(shape) - st_xmin(shape), st_ymax(shape) - st_ymin(shape)) > least(%3$L::float8, %4$L)$$ END,
        -- Rounding must not move the centre of a cluster that lies at one place.
        CASE WHEN NOT on_globe THEN 'least(greatest(avg(x), min(x)), max(x)) AS x, least(greatest(avg(y), min(y)), max(y)) AS y'
            ELSE $$CASE WHEN min(x) = max(x) THEN min(x) ELSE atan2d(sum(cosd(y) * sind(x)), sum(cosd(y) * cosd(x))) END AS x,
                CASE WHEN min(x) = max(x) AND min(y) = max(y) THEN min(y) ELSE
                    atan2d(sum(sind(y)), sqrt(sum(cosd(y) * sind(x)) ^ '2' + sum(cosd(y) * cosd(x)) ^ '2')) END AS y$$ END));
    plan := plan || jsonb_build_object('expressions', format(plan->>'answer',
        concat_ws(', ', member_shape || ' AS shape', plan->>'weight' || ' AS weight', quote_ident(plan#>>'{options,time}') || ' AS moment',
            (SELECT string_agg(format('%I AS %s', entry->>'name', entry->>'alias'), ', ')
            FROM jsonb_array_elements(plan->'carried') AS entry WHERE entry->>'role' = 'group'),
            (SELECT string_agg(format('%I::pg_catalog.text AS counted_%s', counted, place), ', ')
            FROM jsonb_array_elements_text(plan#>'{asked,count_by}') WITH ORDINALITY AS listed (counted, place))),
        -- On the globe a longer edge bends too much to be taken as straight.
        plan->>'labelled', plan#>>'{drawing,radius}', CASE WHEN on_globe THEN 1 END));
END;
$body$;

-- Lists in "figures" the columns that are not about geometry, and in "figures_from" where they come from.
CREATE OR REPLACE FUNCTION pgdbscan._plan_figures(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    group_aliases text := (
        SELECT string_agg(entry->>'alias', ', ') FROM jsonb_array_elements(plan->'carried') AS entry
        WHERE entry->>'role' = 'group');
    aggregates text := (
        SELECT string_agg(format(E'(%s\n) AS aggregate_%s', value, place), ', ')
        FROM jsonb_each_text(plan#>'{asked,aggregates}') WITH ORDINALITY AS listed (key, value, place));
BEGIN
    plan := pgdbscan._qualify(plan, concat_ws(' ',
        '(SELECT cluster_id, count(*) AS size, count(*) FILTER (WHERE is_core) AS core_size',
        CASE WHEN plan ? 'weight' THEN ', sum(weight::numeric)::float8 AS weight' END,
        CASE WHEN plan ? 'moment' THEN ', min(moment) AS first_time, max(moment) AS last_time' END,
        'FROM clustered GROUP BY 1) AS totals',
        -- A cluster has one group, unless the source has changed since.
        'JOIN (SELECT DISTINCT ON (1) cluster_id, ' || group_aliases || ' FROM clustered GROUP BY 1, ' || group_aliases
            || ' ORDER BY 1, count(*) DESC) AS groups USING (cluster_id)',
        (SELECT string_agg(format($sql$JOIN (
            SELECT cluster_id, jsonb_object_agg(value, size) AS counts_%1$s FROM (
                SELECT cluster_id, coalesce(counted_%1$s, 'NULL') AS value, count(*) AS size FROM clustered GROUP BY 1, 2
            ) AS counted GROUP BY 1) AS counted_%1$s USING (cluster_id)$sql$, place), ' ')
        FROM generate_series(1, jsonb_array_length(plan#>'{asked,count_by}')) AS place),
        CASE WHEN aggregates IS NOT NULL THEN 'JOIN pgdbscan_aggregated USING (cluster_id)' END));
    plan := plan || jsonb_build_object(
        'figures_from', plan->'answer',
        'aggregated', 'pgdbscan_aggregated AS (SELECT pgdbscan_cluster AS cluster_id, ' || aggregates
            || ' FROM ' || (plan->>'labelled') || ' AND pgdbscan_cluster IS NOT NULL GROUP BY 1)',
        'figures', (SELECT jsonb_agg(figures) FROM (
            SELECT 1, 'cluster_id', 'cluster_id'
            UNION ALL SELECT 2, entry->>'name' || CASE WHEN entry->>'name' IN ('cluster_id', 'size', 'core_size',
                    'total_weight', 'first_time', 'last_time', 'center', 'outline', 'area') THEN '_group' ELSE '' END,
                entry->>'alias' FROM jsonb_array_elements(plan->'carried') AS entry  -- a column that is named twice comes once
                WHERE entry->>'alias' = 'group_' || array_position(
                    ARRAY(SELECT jsonb_array_elements_text(plan#>'{options,group_by}')), entry->>'name')
            UNION ALL SELECT 3, 'size', 'size'
            UNION ALL SELECT 4, 'core_size', CASE WHEN plan @> '{"has_kinds": true}' THEN 'core_size' ELSE 'NULL::bigint' END
            UNION ALL SELECT 5, 'total_weight', 'weight' WHERE plan ? 'weight'
            UNION ALL SELECT 6, moment, moment FROM unnest(ARRAY['first_time', 'last_time']) AS moment WHERE plan ? 'moment'
            UNION ALL SELECT 8, (counted || '_counts')::name, 'counts_' || place
                FROM jsonb_array_elements_text(plan#>'{asked,count_by}') WITH ORDINALITY AS listed (counted, place)
            UNION ALL SELECT 9, key::name, 'aggregate_' || place
                FROM jsonb_each_text(plan#>'{asked,aggregates}') WITH ORDINALITY AS listed (key, value, place)
        ) AS figures (place, name, value)));
END;
$body$;

-- Adds center, outline and area to the "figures".
CREATE OR REPLACE FUNCTION pgdbscan._plan_geometries(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    back text := CASE WHEN plan#>'{drawing,srid}' <> plan#>'{drawing,own_srid}' THEN 'st_transform(%s, %%2$s)' ELSE '%s' END;
    -- Edges that are straight in the drawing are bent in another projection.
    fine text := CASE WHEN plan @> '{"drawing": {"on_globe": true}}' THEN $$st_segmentize(drawn, greatest(%3$L::float8, '0.01'))$$
        ELSE $$st_segmentize(drawn, st_perimeter(drawn) / '256')$$ END;
    -- The longitude that is turned to 0 before an area is measured, so that no edge crosses the antimeridian.
    pivot text := CASE WHEN plan @> '{"drawing": {"on_globe": true}}' OR plan->>'crs' = 'lonlat' THEN '%7$L::float8'
        ELSE $$CASE WHEN (st_xmax(drawn) - st_xmin(drawn)) * %4$L > '1.5e7' THEN %7$L
            ELSE st_x(st_transform(st_pointonsurface(drawn), %5$s)) END$$ END;
    figure record;
BEGIN
    FOR figure IN SELECT * FROM (VALUES
        ('center', format(back, 'st_setsrid(st_makepoint(x, y), %1$s)') || '::geometry(Point, %2$s)'),
        ('outline', format('st_multi(st_collectionextract(st_makevalid(%s), 3))::geometry(MultiPolygon, %%2$s)',
            format(back, CASE WHEN back = '%s' THEN 'drawn' ELSE fine END))),
        ('area', CASE
            WHEN plan->>'crs' = 'none' THEN 'st_area(drawn)'
            WHEN plan->>'crs' = 'regional' THEN $$st_area(drawn) * %4$L::float8 ^ '2'$$
            -- An equal-area map measures what geography cannot: a cap, or more than a hemisphere.
            ELSE format($$st_area(st_transform(st_setsrid(st_translate(st_transform(%s, %%5$s), -(%s), '0'), 4326), 6933))
                * (%%6$L::float8 / '6378137') ^ '2'$$, fine, pivot) END)
    ) AS geometries (name, value) LOOP
        plan := pgdbscan._qualify(plan, figure.value);
        plan := plan || jsonb_build_object('figures', plan->'figures' || jsonb_build_object('place', 7, 'name', figure.name,
            'value', format(plan->>'answer', plan#>>'{drawing,srid}', plan#>>'{drawing,own_srid}', plan#>>'{drawing,radius}',
                plan->>'unit_size', plan->>'lonlat_srid', coalesce(plan#>>'{semi_axes,0}', '6378137'),
                plan#>>'{drawing,meridian}')));
    END LOOP;
    plan := plan || jsonb_build_object('figures_from',
        plan->>'figures_from' || ' LEFT JOIN centers USING (cluster_id) LEFT JOIN outlines USING (cluster_id)');
END;
$body$;
$script$;
    EXECUTE $script$
-- Prepares a label table. Whatever would stop the write is refused here, before the work starts.
-- Afterwards the "stage" table takes the columns "staged", and the "finish" statements complete the output.
CREATE OR REPLACE FUNCTION pgdbscan._prepare_table(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    clash text := (
        SELECT entry->>'name' FROM jsonb_array_elements(plan->'carried') AS entry
        WHERE entry->>'name' IN ('cluster_id', 'kind') LIMIT 1);
    selected text;  -- the output's columns, from the source's rows
    staged text;
    included text;
    key_list text;
    labels text;  -- the finished rows
BEGIN
    IF clash IS NOT NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('column "%s" cannot be copied, because a label table has its own', clash),
            HINT = 'Give it another name with derive or a query.';
    END IF;
    plan := pgdbscan._describe_output(plan);
    SELECT concat_ws(', ', string_agg(renamed, ', ') FILTER (WHERE role_name <> 'include'),
            'NULL::integer AS cluster_id, NULL::pg_catalog.text AS kind',
            string_agg(renamed, ', ') FILTER (WHERE role_name = 'include')),
        string_agg(quoted, ', ') FILTER (WHERE role_name <> 'include') || ', cluster_id, kind',
        string_agg('old.' || quoted, ', ') FILTER (WHERE role_name = 'include'),
        string_agg(quoted, ', ') FILTER (WHERE role_name = 'key')
    INTO selected, staged, included, key_list
    FROM jsonb_array_elements(plan->'carried') AS entry, LATERAL (
        SELECT entry->>'role', quote_ident(entry->>'name'), format('%s AS %I', entry->>'alias', entry->>'name')
    ) AS spelled (role_name, quoted, renamed)
    WHERE entry @> '{"written": true}';
    -- Included columns come from the copy that was clustered, so they are as old as the labels.
    labels := CASE WHEN included IS NULL THEN 'TABLE ' || (plan->>'stage') ELSE format(
        'SELECT new.*, %s FROM (SELECT %s FROM %s) AS new JOIN (SELECT %s FROM %s) AS old ON %s',
        included, staged, plan->>'stage', selected, plan->>'copy', plan->>'same_key') END;
    plan := plan || jsonb_build_object('staged', staged, 'labels', labels, 'key_list', key_list, 'never_null', 'kind');
    plan := pgdbscan._claim_table(plan, selected);
    IF plan @> '{"rewrite": true}' THEN
        plan := pgdbscan._plan_statistics(plan, 'cluster_id, kind');
    END IF;
    IF plan->'stage' = plan->'target' THEN  -- or adding the primary key would scan the table for NULLs
        plan := pgdbscan._run(plan, format('ALTER TABLE %s %s', plan->>'target', (
            SELECT string_agg(format('ALTER %I SET NOT NULL', label), ', ')
            FROM jsonb_array_elements_text(plan->'key') AS label)));
    END IF;
END;
$body$;

-- Gives "stage" and "finish" for any output table. `argument` is its select list over "rows", "labels" is the
-- query for its finished rows, and "never_null" is a column of it outside the key.
CREATE OR REPLACE FUNCTION pgdbscan._claim_table(INOUT plan jsonb, argument text) LANGUAGE plpgsql AS $body$
DECLARE
    target text := plan->>'target';
    existing oid := (
        SELECT oid FROM pg_class WHERE relnamespace = (plan->>'target_schema')::oid AND relname = plan->>'target_name');
    needs_stage boolean := existing IS NOT NULL OR plan->>'labels' <> 'TABLE ' || (plan->>'stage');
    finish text[];
BEGIN
    plan := plan || jsonb_build_object('rewrite', false, 'record_changes', true, 'recorded_on', ARRAY['TABLE ' || target]);
    IF needs_stage THEN
        plan := pgdbscan._create_stage(plan, argument);
    END IF;
    IF existing IS NOT NULL THEN
        plan := pgdbscan._check_not_read(plan, existing::text);
        plan := pgdbscan._check_existing_table(plan, existing::text);
        plan := pgdbscan._prepare_ids(plan, 'cluster_id');
    END IF;
    IF plan @> '{"rewrite": true}' THEN
        plan := pgdbscan._plan_rewrite(plan);
    ELSIF NOT has_schema_privilege((plan->>'target_schema')::oid, 'CREATE') THEN
        RAISE insufficient_privilege USING MESSAGE = format('role %I may not create %s', current_user, target),
            HINT = format('Write to another schema, or ask for: GRANT CREATE ON SCHEMA %s TO %I;',
                (plan->>'target_schema')::oid::regnamespace, current_user);
    ELSE
        IF NOT needs_stage THEN  -- the labels can go straight to their table
            plan := pgdbscan._run(plan, format('CREATE TABLE %s AS SELECT %s FROM %s AS source_rows WITH NO DATA',
                target, argument, plan->>'rows'));
            plan := plan || jsonb_build_object('stage', target);
        ELSE
            finish := CASE WHEN existing IS NOT NULL THEN ARRAY['DROP TABLE ' || target] END
                || format('CREATE TABLE %s AS %s', target, plan->>'labels');
        END IF;
        plan := plan || jsonb_build_object('finish', finish || format('ALTER TABLE %s ADD PRIMARY KEY (%s)', target, plan->>'key_list'));
    END IF;
END;
$body$;

-- Refuses the table with oid `argument` if the source, the filter or a derived column reads it.
CREATE OR REPLACE FUNCTION pgdbscan._check_not_read(INOUT plan jsonb, argument text) LANGUAGE plpgsql AS $body$
BEGIN
    -- A view depends on every relation that its text names. EXPLAIN would miss those that the planner prunes.
    plan := pgdbscan._run(plan, format('CREATE TEMPORARY VIEW %s AS SELECT FROM %s AS source_rows',
        plan->>'copy', coalesce(plan->>'all_inputs', plan->>'rows')));
    IF argument::oid IN (
        WITH RECURSIVE reached (relation) AS (
            SELECT (plan->>'copy')::regclass::oid
            UNION
            SELECT beneath FROM reached, LATERAL (
                SELECT refobjid FROM pg_rewrite JOIN pg_depend ON classid = pg_rewrite.tableoid AND objid = pg_rewrite.oid
                WHERE ev_class = relation AND ev_type = '1' AND refclassid = 'pg_class'::regclass
                UNION ALL
                SELECT inhrelid FROM pg_inherits WHERE inhparent = relation) AS parts (beneath))
        TABLE reached)
    THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s is read by this run, so it cannot take the output', plan->>'target'),
            HINT = 'Name another table, or write to a column of the source with the option column.';
    END IF;
    EXECUTE 'DROP VIEW ' || (plan->>'copy');
END;
$body$;

-- Decides whether the table with oid `argument` is rewritten in place, replaced, or refused.
CREATE OR REPLACE FUNCTION pgdbscan._check_existing_table(INOUT plan jsonb, argument text)
LANGUAGE plpgsql AS $body$
<<step>>
DECLARE
    old_table pg_class := (SELECT pg_class FROM pg_class WHERE oid = argument::oid);
    old_comment text := obj_description(old_table.oid, 'pg_class');
    layouts text[] := ARRAY(
        SELECT (SELECT string_agg(format('%I %s', attname, format_type(atttypid, atttypmod)), ', ' ORDER BY attnum)
            FROM pg_attribute WHERE attrelid = compared AND attnum > 0 AND NOT attisdropped)
        FROM unnest(ARRAY[old_table.oid, (plan->>'stage')::regclass::oid]) AS compared);
    obstacle text;
BEGIN
    IF old_table.relkind <> 'r' OR old_table.relispartition THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s exists, and is not a plain table', plan->>'target'), HINT = 'Choose another name.';
    END IF;

    plan := pgdbscan._read_record(plan, old_comment);
    plan := plan || jsonb_build_object('old_record', plan->'answer', 'is_owner', pg_has_role(old_table.relowner, 'USAGE'));
    obstacle := CASE
        WHEN plan->'answer' = 'null' THEN 'exists, and was not written by this version of pgdbscan'
        WHEN plan#>'{answer,output}' IS DISTINCT FROM plan#>'{record,output}'
            THEN format('holds the result of %s', coalesce(plan#>>'{answer,output}', 'cluster'))
        WHEN layouts[1] IS DISTINCT FROM layouts[2]
            THEN format('has the columns (%s), but this run would write (%s)', layouts[1], layouts[2])
        WHEN plan#>'{answer,key}' <> plan->'key'
            THEN format('has the key %s, but this run has %s', plan#>'{answer,key}', plan->'key') END;
    IF obstacle IS NULL THEN
        plan := plan || jsonb_build_object('rewrite', true, 'record_changes', (plan->'answer') - 'ids_used' <> plan->'record');
        EXIT step;
    ELSIF NOT plan @> '{"options": {"overwrite": true}}' THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%s %s', plan->>'target', obstacle),
            HINT = 'Choose another name, or set overwrite to drop that table and all that it holds.';
    END IF;
    BEGIN  -- a rehearsal, undone at once so that readers carry on while we cluster
        EXECUTE 'DROP TABLE ' || (plan->>'target');
        RAISE SQLSTATE 'P0DBS';
    EXCEPTION
        WHEN SQLSTATE 'P0DBS' THEN NULL;
        WHEN dependent_objects_still_exist OR insufficient_privilege THEN
            GET STACKED DIAGNOSTICS obstacle = PG_EXCEPTION_DETAIL;
            RAISE invalid_parameter_value USING HINT = 'Choose another name, or have its owner drop it first.',
                MESSAGE = format('%s cannot be replaced: %s', plan->>'target', coalesce(nullif(obstacle, ''), SQLERRM));
    END;
END;
$body$;

-- Plans one statement that applies only the differences to our table, or to just its "old_rows".
CREATE OR REPLACE FUNCTION pgdbscan._plan_rewrite(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    table_id oid := (plan->>'target')::regclass;
    old_rows text := coalesce(plan->>'old_rows', 'ONLY ' || (plan->>'target'));
    slots text;  -- the columns under names that cannot clash with this statement's own
    new_values text;
    every_column text;
    old_copies text;  -- columns of any type, which may lack an equality, so their bytes are compared
    new_copies text;
BEGIN
    IF NOT (SELECT bool_and(has_table_privilege(table_id, needed))
            FROM unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) AS needed)
        OR plan @> '{"record_changes": true, "is_owner": false}'
    THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('role %I may not rewrite %s', current_user, plan->>'target'),
            HINT = 'That takes SELECT, INSERT, UPDATE and DELETE, and with other parameters its owner.'
                ' Or choose another name.';
    END IF;
    SELECT string_agg('slot_' || attnum, ', '), string_agg('new.' || quoted, ', '), string_agg(quoted, ', '),
        string_agg('old.' || quoted, ', ') FILTER (WHERE copied), string_agg('new.' || quoted, ', ') FILTER (WHERE copied)
    INTO slots, new_values, every_column, old_copies, new_copies
    FROM (
        SELECT attnum, quote_ident(attname) AS quoted, attname NOT IN ('cluster_id', plan->>'never_null')
            AND NOT (plan @> '{"integer_key": true}' AND plan->'key' ? attname) AS copied
        FROM pg_attribute WHERE attrelid = table_id AND attnum > 0 AND NOT attisdropped ORDER BY attnum) AS listed;
    plan := plan || jsonb_build_object('finish', ARRAY[
        -- Rows are found again by address, which holds only while nobody else writes. Readers carry on.
        format('LOCK TABLE %s IN SHARE ROW EXCLUSIVE MODE', plan->>'target'),
        -- The casts make the planner expect few changes, so it fetches those and does not scan the table twice more.
        format($sql$
            WITH changes (address, gone, %4$s) AS MATERIALIZED (
                SELECT old.ctid, new.%9$I IS NULL, %5$s
                FROM %10$s AS old FULL JOIN (%2$s) AS new ON %3$s
                WHERE new.%9$I IS NULL OR old.%9$I IS DISTINCT FROM new.%9$I
                    OR old.cluster_id IS DISTINCT FROM new.cluster_id %7$s
            ), deleted AS (
                DELETE FROM ONLY %1$s AS old USING changes WHERE changes.gone::integer = 1 AND old.ctid = changes.address
            ), updated AS (
                UPDATE ONLY %1$s AS old SET (%6$s) = ROW(%8$s)
                FROM changes WHERE changes.gone::integer = 0 AND old.ctid = changes.address
            )
            INSERT INTO %1$s (%6$s) SELECT %4$s FROM changes WHERE address IS NULL$sql$,
            plan->>'target', plan->>'labels', plan->>'same_key', slots, new_values, every_column,
            'OR ROW(' || old_copies || ')::pg_catalog.record OPERATOR(pg_catalog.*<>) ROW('
                || new_copies || ')::pg_catalog.record',
            replace(slots, 'slot_', 'changes.slot_'), plan->>'never_null', old_rows)]);
    plan := pgdbscan._verify_write(plan, format('SELECT FROM %1$s AS old FULL JOIN (%2$s) AS new ON %3$s'
        ' WHERE old.%4$I IS DISTINCT FROM new.%4$I OR old.cluster_id IS DISTINCT FROM new.cluster_id',
        coalesce('(SELECT * FROM ONLY ' || (plan->>'target') || ' AS old WHERE ' || (plan->>'in_scope') || ' OR EXISTS (SELECT FROM '
            || (plan->>'stage') || ' AS new WHERE ' || (plan->>'same_key') || '))', old_rows),
        plan->>'labels', plan->>'same_key', plan->>'never_null'));
END;
$body$;
$script$;
    EXECUTE $script$
-- Names the table that will be written, and waits until no other run is writing it.
CREATE OR REPLACE FUNCTION pgdbscan._lock_target(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
<<step>>
DECLARE
    wanted text := plan#>>'{options,into}';
    parts name[];
    schema_id oid;
BEGIN
    EXIT step WHEN NOT plan->'options' ?| ARRAY['into', 'column'];
    IF current_setting('transaction_read_only')::boolean THEN
        RAISE read_only_sql_transaction USING MESSAGE = 'nothing can be written in a read-only transaction',
            HINT = 'Connect to a server that takes writes, or ask only for the result, with no target.';
    END IF;
    IF wanted IS NULL THEN
        IF coalesce((SELECT relkind NOT IN ('r', 'p') FROM pg_class WHERE oid = (plan->>'relation')::oid), true) THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('%s is not a table, so it cannot take a column', plan->>'name'),
                HINT = 'Write a label table with the option into.';
        END IF;
        plan := plan || jsonb_build_object('target', plan->>'name');
    ELSE
        BEGIN
            parts := parse_ident(wanted);
        EXCEPTION WHEN invalid_parameter_value THEN
            parts := '{}';
        END;
        IF cardinality(parts) NOT IN (1, 2) THEN
            RAISE invalid_parameter_value USING MESSAGE = format('%s is not a valid name for a table', wanted),
                HINT = format('Write table or schema.table, quoted as in SQL: %I.', wanted);
        ELSIF cardinality(parts) = 1 THEN
            plan := pgdbscan._run(plan, format('SELECT pg_catalog.to_jsonb(coalesce((SELECT nspname'
                ' FROM pg_catalog.pg_class AS c JOIN pg_catalog.pg_namespace AS n ON n.oid = c.relnamespace'
                ' WHERE c.oid = pg_catalog.to_regclass(%L::pg_catalog.text)::pg_catalog.oid),'
                ' pg_catalog.current_schema()))', wanted));
            parts := (plan->>'answer')::name || parts;
        END IF;
        IF parts[1] = 'pg_temp' THEN
            IF pg_my_temp_schema() = 0 THEN  -- it is made on first use
                CREATE TEMPORARY TABLE pgdbscan_first ();
                DROP TABLE pg_temp.pgdbscan_first;
            END IF;
            parts[1] := pg_my_temp_schema()::regnamespace::text;
        END IF;
        schema_id := (SELECT oid FROM pg_namespace WHERE nspname = parts[1]);
        IF schema_id IS NULL THEN
            RAISE invalid_parameter_value USING MESSAGE = format('there is no schema to hold %s', wanted),
                HINT = 'Name a schema that exists, or make it with CREATE SCHEMA.';
        END IF;
        plan := plan || jsonb_build_object(
            'target', format('%I.%I', parts[1], parts[2]), 'target_schema', schema_id, 'target_name', parts[2]);
    END IF;
    PERFORM pg_advisory_xact_lock(hashtextextended('pgdbscan ' || (plan->>'target'), 0));
END;
$body$;

-- What both kinds of output need:
--   record       the comment that marks an output as ours
--   stage        the table that takes the labels: key and group columns, cluster_id, kind
--   same_key     the condition that a row "old" of the target and a row "new" of the stage have the same key
--   labels_row   the same for a row "new" of "rows"
--   same_row     the same for two of "rows", and same_label for two of the target
CREATE OR REPLACE FUNCTION pgdbscan._describe_output(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    plan := plan || jsonb_build_object(
        'record', jsonb_build_object('pgdbscan', 1) || (plan->'options') - ARRAY['into', 'overwrite', 'keep_ids']
            || jsonb_strip_nulls(jsonb_build_object(
                'source', (plan->>'relation')::oid::regclass::text, 'geom', plan->'geom', 'key', plan->'key',
                'space', jsonb_build_object('srid', plan->'srid', 'measure', plan->'measure'))),
        'stage', replace(plan->>'copy', '_rows_', '_labels_')) || (
        SELECT jsonb_object_agg(purpose, (
            -- A type from an extension, such as citext, has its equality in its own schema.
            SELECT string_agg(format('old.%I OPERATOR(%s.=) new.%I', entry->>old_name, coalesce((
                    SELECT oprnamespace::regnamespace::text FROM pg_operator JOIN pg_type ON pg_type.oid = oprleft
                    WHERE oprname = '=' AND oprleft = (entry->>'oid')::oid AND oprright = oprleft
                        AND oprnamespace = typnamespace AND oprowner = typowner), 'pg_catalog'),
                entry->>new_name), ' AND ')
            FROM jsonb_array_elements(plan->'carried') AS entry WHERE entry->>'role' = 'key'))
        FROM (VALUES ('same_key', 'name', CASE WHEN plan->'options' ? 'into' THEN 'name' ELSE 'alias' END),
            ('labels_row', 'name', 'alias'), ('same_row', 'alias', 'alias'), ('same_label', 'name', 'name')
        ) AS pairings (purpose, old_name, new_name));
END;
$body$;

-- Answers with the record in a comment, or with null if the comment is not one that this release wrote.
CREATE OR REPLACE FUNCTION pgdbscan._read_record(INOUT plan jsonb, argument text) LANGUAGE plpgsql AS $body$
BEGIN
    plan := plan || jsonb_build_object('answer', CASE WHEN argument::jsonb @> '{"pgdbscan": 1}' THEN argument::jsonb END);
EXCEPTION WHEN data_exception THEN
    plan := plan || '{"answer": null}';
END;
$body$;

-- A policy, a trigger or a rule can drop a write without an error. Where the target has one, this ends "finish"
-- with a check that the query `argument`, for the rows that are still wrong, finds none.
CREATE OR REPLACE FUNCTION pgdbscan._verify_write(INOUT plan jsonb, argument text) LANGUAGE plpgsql AS $body$
DECLARE
    table_id oid := (plan->>'target')::regclass;
BEGIN
    IF row_security_active(table_id) OR EXISTS (SELECT FROM pg_rewrite WHERE ev_class = table_id) OR EXISTS (
        WITH RECURSIVE family (relation) AS (
            SELECT table_id UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = relation)
        SELECT FROM pg_trigger JOIN family ON tgrelid = relation WHERE tgtype & 3 = 3)  -- BEFORE, FOR EACH ROW
    THEN
        plan := plan || jsonb_build_object('finish', plan->'finish' || to_jsonb(format('DO %L', format(
            'BEGIN IF EXISTS (%s) THEN RAISE invalid_parameter_value USING MESSAGE = %L, HINT = %L; END IF; END', argument,
            format('a row-level security policy, a trigger or a rule kept some rows of %s from being written,'
                ' so nothing was changed', plan->>'target'),
            'Run as a role that may change all those rows, or write a new table with the option into.'))));
    END IF;
END;
$body$;

-- Renews the statistics of the label columns `argument`. Those of a run with few clusters make joins on many quadratic.
CREATE OR REPLACE FUNCTION pgdbscan._plan_statistics(INOUT plan jsonb, argument text) LANGUAGE plpgsql AS $body$
BEGIN
    IF plan @> '{"is_owner": true}' THEN
        plan := plan || jsonb_build_object('finish',
            plan->'finish' || to_jsonb(format('ANALYZE (SKIP_LOCKED) %s (%s)', plan->>'target', argument)));
    END IF;
END;
$body$;

-- Makes the temporary table that labels are staged in. `argument` is its select list over "rows".
CREATE OR REPLACE FUNCTION pgdbscan._create_stage(INOUT plan jsonb, argument text) LANGUAGE plpgsql AS $body$
BEGIN
    IF NOT has_database_privilege(current_database(), 'TEMPORARY') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('writing to %s needs a temporary table, which role %I may not make', plan->>'target', current_user),
            HINT = format('GRANT TEMPORARY ON DATABASE %I TO %I;', current_database(), current_user);
    END IF;
    plan := pgdbscan._run(plan, format('CREATE TEMPORARY TABLE %s ON COMMIT DROP AS SELECT %s FROM %s AS source_rows WITH NO DATA',
        plan->>'stage', argument, plan->>'rows'));
END;
$body$;
$script$;
    EXECUTE $script$
-- Plans to write some labels again. "tracking" is their id in pgdbscan.tracking, if they are tracked. "reason" says
-- why the log will not do this time, and "needs_triggers" that it will not until `_make_triggers` has run.
CREATE OR REPLACE FUNCTION pgdbscan._plan_refresh(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
<<step>>
DECLARE
    known record;
BEGIN
    plan := plan || '{"writes": true}';
    plan := pgdbscan._recall(plan);
    plan := pgdbscan._describe_inputs(plan);
    plan := plan || jsonb_build_object('reason', coalesce(plan->>'obstacle', 'the labels are not tracked'),
        'needs_triggers', plan->>'obstacle' IS NULL AND plan->'asked' ? 'track');
    plan := pgdbscan._find_tracking(plan);
    EXIT step WHEN NOT plan ? 'tracking' OR plan->>'obstacle' IS NOT NULL;

    SELECT * INTO known FROM pgdbscan.tracking AS listed WHERE listed.id = (plan->>'tracking')::uuid;
    plan := pgdbscan._describe_watch(plan);
    plan := plan || jsonb_build_object(
        'needs_triggers', known.watch <> plan->'watch' AND (plan->'asked' ? 'track' OR plan @> '{"owns_family": true}'),
        'reason', CASE
            WHEN known.source <> (plan->>'relation')::oid THEN 'the source was dropped and made again'
            WHEN known.labels <> (plan->>'target')::regclass THEN 'the label table was dropped and made again'
            WHEN known.watch->'family' <> plan->'family' THEN 'the source has other partitions now, or was restored from a dump'
            WHEN known.state->'parameters' <> plan->'record' THEN 'the labels were written with other parameters'
            WHEN known.watch <> plan->'watch' THEN 'a trigger was missing, disabled or out of date'
            WHEN known.state->'tables' IS NULL THEN 'the log does not cover all that changed since the labels were last written'
            WHEN known.state->'tables' <> plan#>'{state,tables}' THEN 'the source was truncated, rewritten or altered'
            WHEN known.state <> plan->'state' THEN 'the filter or a derived column means something else now' END);
END;
$body$;

-- Adds "tracking" if the output is tracked, or an earlier one of its name was.
CREATE OR REPLACE FUNCTION pgdbscan._find_tracking(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    output_table oid := to_regclass(plan->>'target');
BEGIN
    -- Any role might have made a schema of that name, so it is left alone unless a trigger leads there.
    IF plan->'asked' ? 'track'
        OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid IN ((plan->>'relation')::oid, output_table) AND tgname ~ '^pgdbscan_')
    THEN
        IF to_regclass('pgdbscan.tracking') IS NOT NULL THEN
            plan := plan || coalesce((
                SELECT jsonb_build_object('tracking', listed.id) FROM pgdbscan.tracking AS listed
                WHERE (listed.labels = output_table OR listed.name = concat_ws('.', plan->>'target', listed.label_column))
                    AND listed.label_column IS NOT DISTINCT FROM plan#>>'{options,column}'
                ORDER BY listed.labels = output_table DESC LIMIT 1), '{}');
        END IF;
    END IF;
END;
$body$;

-- For a run that is not a refresh. The log still leads on from its labels, if it saw what the last refresh did.
CREATE OR REPLACE FUNCTION pgdbscan._mind_tracking(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    plan := pgdbscan._find_tracking(plan);
    IF plan ? 'tracking' THEN
        plan := pgdbscan._describe_inputs(plan);
        UPDATE pgdbscan.tracking AS listed SET state = listed.state - 'tables'
        WHERE listed.id = (plan->>'tracking')::uuid AND (plan->>'obstacle' IS NOT NULL OR listed.state <> plan->'state'
            OR current_setting('transaction_isolation') !~ '^read');  -- its snapshot may be older than that refresh
    END IF;
END;
$body$;

-- Gives "triggers", the statements that make them, and "watch", which differs if any is not as it should be.
CREATE OR REPLACE FUNCTION pgdbscan._describe_watch(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    prefix text := 'pgdbscan_' || left(plan->>'tracking', 8) || '_';
    relatives oid[] := ARRAY(SELECT jsonb_array_elements_text(plan->'family'));
    label_table oid := (plan->>'target')::regclass;
    label_columns text[] := array_remove(ARRAY[plan#>>'{options,column}', plan#>>'{options,kind_column}'], NULL);
    alarm text := format('%L, %L, %L', plan->>'tracking', plan->>'relation', label_table);
    entry text := format('%s, %L, %L, %L, %L, %L', alarm,
        ARRAY(SELECT attname || ' ' || atttypid FROM pg_attribute
            WHERE attrelid = (plan->>'relation')::oid AND (plan->'watched' ? attname OR attname = ANY (label_columns)) ORDER BY 1),
        (SELECT 'ARRAY[' || string_agg(format('%I::text', part), ', ') || ']' FROM jsonb_array_elements_text(plan->'key') AS part),
        -- Naming a type would take a right on its schema. Bytes become geometry on the way into the log.
        quote_ident(plan->>'geom') || CASE WHEN plan @> '{"is_geography": true}' THEN '::bytea' ELSE '' END,
        (SELECT string_agg(quote_ident(part), ', ') FROM jsonb_array_elements_text(plan->'watched') AS part),
        (SELECT coalesce(string_agg(quote_ident(part), ', '), '') FROM unnest(label_columns) AS part));
    -- Statement triggers are several times quicker, but miss writes through a parent and logical replication.
    has_parent boolean := EXISTS (SELECT FROM pg_inherits WHERE inhrelid = ANY (relatives) AND inhparent <> ALL (relatives));
    statements text[] := ARRAY(
        SELECT format('CREATE TRIGGER %1$I AFTER %3$s ON %2$s %4$s EXECUTE FUNCTION pgdbscan._log_changes(%5$s);'
            ' ALTER TABLE ONLY %2$s ENABLE %6$s TRIGGER %1$I', prefix || purpose, oid::regclass, events, clauses, arguments, firing)
        FROM pg_class JOIN (VALUES
            (true, 'insert', 'INSERT', 'REFERENCING NEW TABLE AS new_rows', entry, ''),
            (true, 'update', 'UPDATE', 'REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows', entry, ''),
            (true, 'delete', 'DELETE', 'REFERENCING OLD TABLE AS old_rows', entry, ''),
            (true, 'row', 'INSERT OR UPDATE OR DELETE', 'FOR EACH ROW', entry, CASE WHEN has_parent THEN 'ALWAYS' ELSE 'REPLICA' END),
            (true, 'truncate', 'TRUNCATE', '', alarm, 'ALWAYS'),
            (false, 'edit', 'INSERT OR UPDATE OR DELETE OR TRUNCATE',
                'WHEN (current_setting(''pgdbscan.writing'', true) IS DISTINCT FROM ''true'')', alarm, 'ALWAYS')
        ) AS kinds (on_source, purpose, events, clauses, arguments, firing) ON on_source = (oid = ANY (relatives))
        WHERE oid = ANY (relatives || label_table) AND NOT (purpose = 'row' AND relkind = 'p')
            AND NOT (has_parent AND clauses ~ '^REFERENCING')
        ORDER BY oid, purpose);
BEGIN
    plan := plan || jsonb_build_object('triggers', statements, 'prefix', prefix,
        'owns_family', (SELECT bool_and(pg_has_role(relowner, 'USAGE')) FROM pg_class WHERE oid = ANY (relatives)),
        'watch', jsonb_build_object('family', plan->'family', 'triggers', md5(statements::text), 'versions', ARRAY(
            SELECT concat(xmin, ctid) FROM pg_trigger
            WHERE tgrelid = ANY (relatives || label_table) AND starts_with(tgname, prefix) ORDER BY oid)));
END;
$body$;

-- Starts the log afresh. That waits for the source's writers, so every later change is in it.
CREATE OR REPLACE FUNCTION pgdbscan._make_triggers(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    next_statement text;
BEGIN
    plan := plan || jsonb_build_object('old_tracking', plan->'tracking', 'tracking', gen_random_uuid());
    plan := pgdbscan._describe_watch(plan);
    IF plan @> '{"owns_family": false}' THEN
        RAISE insufficient_privilege USING MESSAGE = format('only the owner of %s may put triggers on it', plan->>'name'),
            HINT = 'Run track as a role with the rights of both owners. That of the labels can then refresh them.';
    END IF;
    IF plan->'options' ? 'into' THEN  -- finds the members of a cluster
        EXECUTE format('CREATE INDEX %I ON %s (cluster_id) WHERE cluster_id IS NOT NULL', plan->>'prefix' || 'clusters', plan->>'target');
    END IF;
    plan := pgdbscan._stop_tracking(plan, plan->>'old_tracking');
    FOR next_statement IN SELECT jsonb_array_elements_text(plan->'triggers') LOOP
        EXECUTE next_statement;
    END LOOP;
    plan := pgdbscan._describe_watch(plan);
    INSERT INTO pgdbscan.tracking VALUES ((plan->>'tracking')::uuid, plan->>'labels_name', (plan->>'target')::regclass,
        plan#>>'{options,column}', (plan->>'relation')::oid, plan->'watch', NULL, pg_current_xact_id());
    plan := pgdbscan._drop_temporary_tables(plan);
END;
$body$;

-- Removes the triggers, the index and the log of the tracking with the id `argument`, and any whose tables are gone.
CREATE OR REPLACE FUNCTION pgdbscan._stop_tracking(INOUT plan jsonb, argument text) LANGUAGE plpgsql AS $body$
DECLARE
    old_prefix text := 'pgdbscan_' || left(argument, 8) || '_';
    removal text;
    ending uuid[] := ARRAY(
        SELECT listed.id FROM pgdbscan.tracking AS listed
        WHERE listed.id = argument::uuid OR NOT EXISTS (SELECT FROM pg_class WHERE oid IN (listed.labels, listed.source)));
BEGIN
    FOR removal IN
        SELECT format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass) FROM pg_trigger WHERE starts_with(tgname, old_prefix)
        UNION ALL
        SELECT format('DROP INDEX %s', oid::regclass) FROM pg_class WHERE relname = (old_prefix || 'clusters')::name AND relkind = 'i'
    LOOP
        EXECUTE removal;
    END LOOP;
    DELETE FROM pgdbscan.changes AS logged WHERE logged.tracking = ANY (ending);
    DELETE FROM pgdbscan.tracking AS listed WHERE listed.id = ANY (ending);
END;
$body$;

-- Answers with whether the labels that the options name were tracked. They and their source may be gone by now.
CREATE OR REPLACE FUNCTION pgdbscan._untrack(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
<<step>>
DECLARE
    given text := plan#>>'{options,labels}';
    given_column text := plan#>>'{options,column}';
    spellings text[];
    known record;
    ended boolean := false;
BEGIN
    BEGIN
        plan := plan || '{"writes": true}' || jsonb_build_object('options', plan->'options' || '{"trust": true}');
        plan := pgdbscan._find_record(plan);
        spellings := ARRAY[plan->>'labels_name'];
    EXCEPTION WHEN invalid_parameter_value THEN
        plan := plan || jsonb_build_object('failure', SQLERRM);
        plan := pgdbscan._run(plan, 'SELECT pg_catalog.to_jsonb(pg_catalog.current_schemas(false))');
        spellings := given || ARRAY(
            SELECT concat_ws('.', quote_ident(holder), (
                SELECT string_agg(quote_ident(part), '.') FROM unnest(parse_ident(given, false)) AS part), given_column)
            FROM jsonb_array_elements_text(plan->'answer' || '[null]') AS holder);
    END;
    IF to_regclass('pgdbscan.tracking') IS NOT NULL THEN
        FOR known IN
            SELECT listed.id FROM pgdbscan.tracking AS listed
            WHERE listed.name = ANY (spellings) OR concat_ws('.', listed.labels, listed.label_column) = ANY (spellings)
        LOOP
            plan := pgdbscan._stop_tracking(plan, known.id::text);
            ended := true;
        END LOOP;
    END IF;
    IF plan ? 'failure' AND NOT ended THEN
        RAISE invalid_parameter_value USING MESSAGE = plan->>'failure',
            HINT = 'Name tracked labels as this query does: SELECT name FROM pgdbscan.tracking;';
    END IF;
    plan := plan || jsonb_build_object('answer', ended);
END;
$body$;

-- Notes what this refresh relies on. It comes before the source is read, so whatever the log loses is in that read.
CREATE OR REPLACE FUNCTION pgdbscan._start_over(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    DELETE FROM pgdbscan.changes AS logged WHERE logged.tracking = (plan->>'tracking')::uuid;
    UPDATE pgdbscan.tracking AS listed SET state = CASE
        -- A snapshot from before the triggers lacks changes that the log lacks too.
        WHEN listed.watched_since = pg_current_xact_id() AND current_setting('transaction_isolation') !~ '^read' THEN NULL
        WHEN plan->>'obstacle' IS NULL THEN plan->'state' END
    WHERE listed.id = (plan->>'tracking')::uuid;
END;
$body$;
$script$;
    EXECUTE $script$
-- The three steps of DBSCAN over a grid. Each scans the ranges of a cell in a loop of its own: a call to a
-- shared PL/pgSQL function would cost more than the loop's whole body.

-- Which places are core, and which have no neighbour at all. A full cell's are core, and counting stops at minpoints.
CREATE OR REPLACE FUNCTION pgdbscan._find_cores(
    grid pgdbscan._grid, rule pgdbscan._rule, shape geometry[], OUT core boolean[], OUT alone boolean[]
) LANGUAGE plpgsql AS $body$
DECLARE
    weightless boolean := 0 = ANY (grid.weight);  -- such a neighbour goes unnoticed here
    xy point[] := grid.xy;
    reach float8 := rule.reach;
    sure float8 := CASE WHEN rule.plain THEN rule.sure ELSE -1 END;
    minpoints bigint := rule.minpoints;
    first integer;
    last integer := 0;
    in_cell bigint;
    missing bigint;
    here point;
BEGIN
    core := array_fill(false, ARRAY[cardinality(xy)]);
    alone := core;
    FOR cell IN 1..cardinality(grid.cell_key) LOOP
        first := last + 1;
        last := grid.first_place[cell + 1] - 1;
        in_cell := grid.weight[first];
        IF last > first THEN
            FOR a IN first + 1..last LOOP
                in_cell := least(in_cell + grid.weight[a], minpoints);
            END LOOP;
        END IF;
        <<places>>
        FOR a IN first..last LOOP
            IF in_cell >= minpoints THEN
                core[a] := true;
                CONTINUE;
            END IF;
            missing := minpoints - in_cell;
            here := xy[a];
            FOR r IN grid.first_range[cell]..grid.first_range[cell + 1] - 1 LOOP
                FOR b IN grid.first_place[grid.range_start[r]]..grid.first_place[grid.range_stop[r] + 1] - 1 LOOP
                    IF (b < first OR b > last) AND xy[b] <-> here <= reach
                        AND (xy[b] <-> here <= sure OR pgdbscan._near(rule, grid, shape, a, b))
                    THEN
                        missing := missing - grid.weight[b];
                        IF missing <= 0 THEN
                            core[a] := true;
                            CONTINUE places;
                        END IF;
                    END IF;
                END LOOP;
            END LOOP;
            IF missing = minpoints - grid.weight[a] AND NOT weightless THEN
                alone[a] := true;
            END IF;
        END LOOP;
    END LOOP;
END;
$body$;

-- For each cell, the first cell of its component, or 0 if it has no core place.
--
-- Two cells need one pair of core neighbours. The first round gives up on a pair of cells after a few tries;
-- by the second, most of those have been joined through others.
CREATE OR REPLACE FUNCTION pgdbscan._link_cells(grid pgdbscan._grid, rule pgdbscan._rule, shape geometry[], core boolean[])
RETURNS integer[] LANGUAGE plpgsql AS $body$
DECLARE
    parent integer[] := array_fill(0, ARRAY[cardinality(grid.cell_key)]);  -- a union-find
    todo integer[] := '{}';
    deferred integer[];
    cell integer;
    root integer;
    other_root integer;
    tries integer;
    touch boolean;
BEGIN
    FOR c IN 1..cardinality(parent) LOOP
        FOR a IN grid.first_place[c]..grid.first_place[c + 1] - 1 LOOP
            IF core[a] THEN
                parent[c] := c;
                todo := todo || c;
                EXIT;
            END IF;
        END LOOP;
    END LOOP;
    FOR round IN 1..2 LOOP
        deferred := '{}';
        FOREACH cell IN ARRAY todo LOOP
            root := cell;
            WHILE parent[root] <> root LOOP
                root := parent[root];
            END LOOP;
            FOR r IN grid.first_range[cell]..grid.first_range[cell + 1] - 1 LOOP
                FOR other IN REVERSE least(grid.range_stop[r], cell - 1)..grid.range_start[r] LOOP
                    CONTINUE WHEN parent[other] = 0 OR parent[other] = root;
                    other_root := parent[other];
                    WHILE parent[other_root] <> other_root LOOP
                        parent[other_root] := parent[parent[other_root]];
                        other_root := parent[other_root];
                    END LOOP;
                    parent[other] := other_root;
                    CONTINUE WHEN other_root = root;

                    IF round = 2 THEN
                        touch := pgdbscan._crowds_touch(grid, rule, shape, core, cell, other);
                    ELSE
                        touch := false;
                        tries := 0;
                        <<pairs>>
                        FOR a IN grid.first_place[cell]..grid.first_place[cell + 1] - 1 LOOP
                            FOR b IN grid.first_place[other]..grid.first_place[other + 1] - 1 LOOP
                                touch := core[a] AND core[b] AND pgdbscan._near(rule, grid, shape, a, b);
                                tries := tries + 1;
                                EXIT pairs WHEN touch OR tries = 32;
                            END LOOP;
                        END LOOP;
                        IF tries = 32 AND NOT touch AND deferred[cardinality(deferred)] IS DISTINCT FROM cell THEN
                            deferred := deferred || cell;
                        END IF;
                    END IF;
                    IF touch THEN
                        parent[greatest(root, other_root)] := least(root, other_root);
                        root := least(root, other_root);
                    END IF;
                END LOOP;
            END LOOP;
        END LOOP;
        todo := deferred;
    END LOOP;
    FOR c IN 1..cardinality(parent) LOOP  -- a parent comes before its child, so it is a root by now
        IF parent[c] > 0 THEN
            parent[c] := parent[parent[c]];
        END IF;
    END LOOP;
    RETURN parent;
END;
$body$;

-- Whether two large cells hold a pair of core neighbours. Only places near the other cell's box are tried.
CREATE OR REPLACE FUNCTION pgdbscan._crowds_touch(
    grid pgdbscan._grid, rule pgdbscan._rule, shape geometry[], core boolean[], cell integer, other integer
) RETURNS boolean LANGUAGE plpgsql AS $body$
DECLARE
    ours integer[] := ARRAY(SELECT generate_series(grid.first_place[cell], grid.first_place[cell + 1] - 1));
    theirs integer[] := ARRAY(SELECT generate_series(grid.first_place[other], grid.first_place[other + 1] - 1));
    a integer;
    b integer;
BEGIN
    ours := pgdbscan._near_box(grid, rule, core, ours, theirs);
    theirs := pgdbscan._near_box(grid, rule, core, theirs, ours);
    FOREACH a IN ARRAY ours LOOP
        FOREACH b IN ARRAY theirs LOOP
            IF pgdbscan._near(rule, grid, shape, a, b) THEN
                RETURN true;
            END IF;
        END LOOP;
    END LOOP;
    RETURN false;
END;
$body$;

-- Those core places among `places` that are within reach of the box around `others`.
CREATE OR REPLACE FUNCTION pgdbscan._near_box(
    grid pgdbscan._grid, rule pgdbscan._rule, core boolean[], places integer[], others integer[]
) RETURNS integer[] LANGUAGE plpgsql AS $body$
DECLARE
    kept integer[] := '{}';
    place integer;
    bounds box;
    low_z float8;
    high_z float8;
    earliest bigint;
    latest bigint;
BEGIN
    FOREACH place IN ARRAY others LOOP
        bounds := coalesce(bound_box(bounds, box(grid.xy[place])), box(grid.xy[place]));
        IF NOT rule.plain THEN
            low_z := least(low_z, grid.z[place]);
            high_z := greatest(high_z, grid.z[place]);
            earliest := least(earliest, grid.moment[place]);
            latest := greatest(latest, grid.moment[place]);
        END IF;
    END LOOP;
    FOREACH place IN ARRAY places LOOP
        IF core[place] AND bounds IS NOT NULL
            AND point(
                point(greatest((bounds[1])[0] - (grid.xy[place])[0], (grid.xy[place])[0] - (bounds[0])[0], 0),
                    greatest((bounds[1])[1] - (grid.xy[place])[1], (grid.xy[place])[1] - (bounds[0])[1], 0)) <-> point '(0,0)',
                greatest(low_z - grid.z[place], grid.z[place] - high_z, 0)) <-> point '(0,0)' <= rule.reach
            AND (greatest(earliest - grid.moment[place], grid.moment[place] - latest) > rule.tolerance) IS NOT TRUE
        THEN
            kept := kept || place;
        END IF;
    END LOOP;
    RETURN kept;
END;
$body$;

-- For each place, its component: a core place's own, or that of the core neighbour with the smallest key. 0 is none.
CREATE OR REPLACE FUNCTION pgdbscan._anchor_borders(
    grid pgdbscan._grid, rule pgdbscan._rule, shape geometry[], core boolean[], alone boolean[], cell_component integer[]
) RETURNS integer[] LANGUAGE plpgsql AS $body$
DECLARE
    component integer[] := array_fill(0, ARRAY[cardinality(core)]);
    best bigint;
BEGIN
    FOR cell IN 1..cardinality(grid.cell_key) LOOP
        FOR a IN grid.first_place[cell]..grid.first_place[cell + 1] - 1 LOOP
            CONTINUE WHEN alone[a];
            IF core[a] THEN
                component[a] := cell_component[cell];
                CONTINUE;
            END IF;
            best := NULL;
            FOR r IN grid.first_range[cell]..grid.first_range[cell + 1] - 1 LOOP
                FOR other IN grid.range_start[r]..grid.range_stop[r] LOOP
                    CONTINUE WHEN cell_component[other] = 0;
                    FOR b IN grid.first_place[other]..grid.first_place[other + 1] - 1 LOOP
                        IF core[b] AND (grid.rank[b] < best) IS NOT FALSE AND pgdbscan._near(rule, grid, shape, a, b) THEN
                            best := grid.rank[b];
                            component[a] := cell_component[other];
                        END IF;
                    END LOOP;
                END LOOP;
            END LOOP;
        END LOOP;
    END LOOP;
    RETURN component;
END;
$body$;
$script$;
    EXECUTE $script$
-- Replaces longitude, latitude and height with Earth-centred coordinates.
CREATE OR REPLACE FUNCTION pgdbscan._to_earth_centred(INOUT source pgdbscan._rows, major float8, minor float8)
LANGUAGE plpgsql AS $body$
BEGIN
    SELECT array_agg((normal + height) * cosine * cos(lon)), array_agg((normal + height) * cosine * sin(lon)),
        array_agg((normal * (minor / major) ^ 2 + height) * sine)
    INTO source.x, source.y, source.z
    FROM (
        SELECT *, major / sqrt(1 - (1 - (minor / major) ^ 2) * sine * sine) AS normal
        FROM (
            SELECT lon, sin(lat) AS sine, cos(lat) AS cosine, height
            FROM (
                -- Infinity times zero is NaN, which has a sine. Adding and taking away 1 drops what could underflow.
                SELECT radians(x + 1 - 1 + x * 0) AS lon, radians(y + 1 - 1 + y * 0) AS lat, coalesce(z, 0) AS height
                FROM (SELECT unnest(source.x) AS x, unnest(source.y) AS y, unnest(source.z) AS z) AS listed) AS angles
            OFFSET 0) AS sines
        OFFSET 0) AS radii;
END;
$body$;

CREATE OR REPLACE FUNCTION pgdbscan._step(coordinate float8, edge float8, step float8)
RETURNS bigint LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN floor((least(greatest(coordinate, -edge), edge) + edge) / step)::bigint;

-- Times in one bucket are within the tolerance, and times two buckets apart are not.
CREATE OR REPLACE FUNCTION pgdbscan._bucket(moment bigint, tolerance bigint)
RETURNS bigint LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (moment + (1::bigint << 61)) / (tolerance + 1);

-- Fits a grid of 2^30 steps a side around the bulk of the rows. A step is half of eps, unless that is too fine.
CREATE OR REPLACE FUNCTION pgdbscan._fit_grid(
    source pgdbscan._rows, rule pgdbscan._rule, OUT step float8, OUT low float8[], OUT has_cliques boolean
) LANGUAGE plpgsql AS $body$
DECLARE
    magnitude float8;
BEGIN
    SELECT percentile_disc(0.9) WITHIN GROUP (ORDER BY least(greatest(abs(x), abs(y), abs(z)), 1e250))
    INTO magnitude
    FROM (
        SELECT source.x[i] AS x, source.y[i] AS y, source.z[i] AS z
        FROM generate_series(1, cardinality(source.x), cardinality(source.x) / 500 + 1) AS i) AS sample
    WHERE x * 0 + y * 0 + coalesce(z, 0) * 0 = 0;
    step := least(greatest(rule.reach * (1 + 1e-5) / 2, (magnitude + 1e-100) / 2 ^ 28), 1e250);
    has_cliques := step * (1 + 2e-5) * sqrt(CASE WHEN source.z IS NULL THEN 2 ELSE 3 END) <= rule.sure;
END;
$body$;

-- Sorts the usable rows into cells. The entries per place are still per row.
--
-- A cell is one step wide along each axis of space. Its key holds its column (two steps of x) in the high bits, and
-- its step along y in the low 31, so the cells near it in one column are a range. Group, time and z shift the
-- column, modulo 2^22: cells that share one by chance cost a test, never a wrong answer. Rows beyond the grid, such
-- as sentinels, are clamped to its edge, where cells prove nothing and `spot` is -1.
CREATE OR REPLACE FUNCTION pgdbscan._sort_into_cells(source pgdbscan._rows, rule pgdbscan._rule, OUT grid pgdbscan._grid)
LANGUAGE plpgsql AS $body$
DECLARE
    fit record := pgdbscan._fit_grid(source, rule);
    step float8 := fit.step;
    edge float8 := step * 2 ^ 29;
    proven float8 := CASE WHEN fit.has_cliques THEN edge - 2 * step ELSE -1 END;
    sorted record;
BEGIN
    SELECT array_agg(key) AS key, array_agg(spot) AS spot, array_agg(member) AS member, array_agg(rank) AS rank,
        array_agg(point(x, y)) AS xy, array_agg(z) FILTER (WHERE z IS NOT NULL) AS z,
        array_agg(moment) FILTER (WHERE moment IS NOT NULL) AS moment,
        array_agg(group_number) FILTER (WHERE group_number IS NOT NULL) AS group_number
    INTO sorted
    FROM (
        SELECT pgdbscan._column_shift(x_step >> 1, z_step >> 1, bucket, group_number) + y_step + 2 AS key,
            CASE WHEN greatest(abs(x), abs(y), abs(z)) <= proven THEN x_step << 31 | coalesce(z_step, 0) ELSE -1 END AS spot,
            x, y, rank, member, z, moment, group_number
        FROM (
            SELECT *, pgdbscan._step(x, edge, step) AS x_step, pgdbscan._step(y, edge, step) AS y_step,
                CASE WHEN z IS NOT NULL THEN pgdbscan._step(z, edge, step) END AS z_step,
                pgdbscan._bucket(moment, rule.tolerance) AS bucket
            FROM (
                SELECT generate_series(1, cardinality(source.x)) AS member, unnest(source.rank) AS rank,
                    unnest(source.x) AS x, unnest(source.y) AS y, unnest(source.z) AS z,
                    unnest(source.moment) AS moment, unnest(source.group_number) AS group_number) AS listed
            WHERE x * 0 + y * 0 + coalesce(z, 0) * 0 = 0) AS stepped
        ORDER BY key, spot, group_number, moment, x, y, z, rank) AS ordered;
    IF sorted.member IS NULL THEN
        RETURN;
    END IF;

    SELECT array_agg(i) || cardinality(sorted.member) + 1 INTO grid.first_member
    FROM (SELECT generate_series(1, cardinality(sorted.member)) AS i) AS every
    WHERE i = 1 OR (sorted.xy[i])[0] <> (sorted.xy[i - 1])[0] OR (sorted.xy[i])[1] <> (sorted.xy[i - 1])[1]
        OR sorted.z[i] <> sorted.z[i - 1] OR sorted.moment[i] <> sorted.moment[i - 1]
        OR sorted.group_number[i] <> sorted.group_number[i - 1];
    SELECT array_agg(place) || cardinality(grid.first_member), array_agg(sorted.key[i]::float8)
    INTO grid.first_place, grid.cell_key
    FROM (SELECT generate_series(1, cardinality(grid.first_member)) AS place, unnest(grid.first_member) AS i) AS places
    WHERE i = 1 OR sorted.key[i] <> sorted.key[i - 1] OR sorted.spot[i] <> sorted.spot[i - 1] OR sorted.spot[i] < 0
        OR sorted.group_number[i] <> sorted.group_number[i - 1]
        OR pgdbscan._bucket(sorted.moment[i], rule.tolerance) <> pgdbscan._bucket(sorted.moment[i - 1], rule.tolerance);
    grid.member := sorted.member;
    grid.rank := sorted.rank;
    grid.xy := sorted.xy;
    grid.z := sorted.z;
    grid.moment := sorted.moment;
    grid.group_number := sorted.group_number;
END;
$body$;

-- Keeps one entry for each place, with the weight of all its rows.
CREATE OR REPLACE FUNCTION pgdbscan._collapse_places(INOUT grid pgdbscan._grid, weights float8[], minpoints bigint)
LANGUAGE plpgsql AS $body$
DECLARE
    places integer := cardinality(grid.first_member) - 1;
    summed bigint[];
BEGIN
    IF weights IS NULL AND places = cardinality(grid.member) THEN
        grid.weight := array_fill(1::bigint, ARRAY[places]);
        RETURN;
    END IF;
    SELECT array_agg(grid.rank[i]), array_agg(grid.xy[i]), array_agg((grid.first_member[place + 1] - i)::bigint),
        array_agg(grid.z[i]) FILTER (WHERE grid.z IS NOT NULL),
        array_agg(grid.moment[i]) FILTER (WHERE grid.moment IS NOT NULL),
        array_agg(grid.group_number[i]) FILTER (WHERE grid.group_number IS NOT NULL)
    INTO grid.rank, grid.xy, grid.weight, grid.z, grid.moment, grid.group_number
    FROM (SELECT generate_series(1, places) AS place, unnest(grid.first_member[:places]) AS i) AS listed;
    IF weights IS NOT NULL THEN
        summed := array_fill(0::bigint, ARRAY[places]);
        FOR place IN 1..places LOOP
            FOR m IN grid.first_member[place]..grid.first_member[place + 1] - 1 LOOP
                summed[place] := least(summed[place] + (least(weights[grid.member[m]], 3e9) * 1e9)::bigint, minpoints);
            END LOOP;
        END LOOP;
        grid.weight := summed;
    END IF;
END;
$body$;
$script$;
    EXECUTE $script$
-- From components to ids and kinds: DBSCAN*, then the minimum size, then numbering by smallest core key.
CREATE OR REPLACE FUNCTION pgdbscan._number_clusters(
    grid pgdbscan._grid, core boolean[], component integer[], row_count integer, asked jsonb, OUT labels pgdbscan._labels
) LANGUAGE plpgsql AS $body$
DECLARE
    keeps_border boolean := NOT asked @> '{"border": false}';
    numbers integer[] := array_fill(0, ARRAY[coalesce(cardinality(grid.cell_key), 0) + 1], ARRAY[0]);
    usable integer := coalesce(cardinality(grid.member), 0);
    code integer[] := array_fill(CASE WHEN usable = row_count THEN 2 ELSE 3 END, ARRAY[row_count]);
    clusters integer := 0;
    clustered bigint := 0;
    root integer;
    size bigint;
    label integer;
BEGIN
    FOR root, size IN
        SELECT owner, sum(members)
        FROM (SELECT unnest(component) AS owner, unnest(core) AS is_core, unnest(grid.rank) AS rank,
            unnest(grid.first_member[2:]) - unnest(grid.first_member) AS members) AS places
        WHERE owner > 0 AND (is_core OR keeps_border)
        GROUP BY owner
        HAVING sum(members) >= coalesce((asked->>'min_cluster_size')::numeric, 1)
        ORDER BY min(rank) FILTER (WHERE is_core)
    LOOP
        clusters := clusters + 1;
        numbers[root] := clusters;
        clustered := clustered + size;
    END LOOP;
    FOR place IN 1..coalesce(cardinality(core), 0) LOOP
        label := CASE WHEN numbers[component[place]] = 0 THEN 2 WHEN core[place] THEN 4 * numbers[component[place]]
            WHEN keeps_border THEN 4 * numbers[component[place]] + 1 ELSE 2 END;
        CONTINUE WHEN label = 2 AND usable = row_count;
        FOR m IN grid.first_member[place]..grid.first_member[place + 1] - 1 LOOP
            code[grid.member[m]] := label;
        END LOOP;
    END LOOP;
    labels := ROW(NULL, code, clusters, usable - clustered, row_count - usable);
END;
$body$;

-- The engine, from top to bottom. With `pgdbscan install --plpython`, points go to the compiled kernels instead.
CREATE OR REPLACE FUNCTION pgdbscan._label_rows(plan jsonb, OUT labels pgdbscan._labels) LANGUAGE plpgsql AS $body$
DECLARE
    as_points boolean := plan->'likely_points';
    use_kernels boolean := as_points AND to_regproc('pgdbscan._label_with_kernels') IS NOT NULL;
    source pgdbscan._rows := pgdbscan._read_rows(plan, with_shapes => NOT as_points OR (plan ? 'semi_axes' AND NOT use_kernels));
    shape pgdbscan._rows.shape%TYPE := source.shape;
    rule pgdbscan._rule := pgdbscan._make_rule(plan);
    grid pgdbscan._grid;
    counted record;
    core boolean[];
    component integer[];
BEGIN
    IF as_points AND source.has_shapes THEN
        labels := pgdbscan._label_rows(plan || '{"likely_points": false}');
        RETURN;
    ELSIF use_kernels AND source.rank IS NOT NULL THEN
        labels := pgdbscan._label_with_kernels(plan::text, array_send(source.rank), array_send(source.x), array_send(source.y),
            array_send(source.z), array_send(source.weight), array_send(source.moment), array_send(source.group_number));
        labels.rank := source.rank;
        RETURN;
    END IF;

    source.shape := NULL;
    IF as_points AND plan ? 'semi_axes' THEN
        source := pgdbscan._to_earth_centred(source, (plan#>>'{semi_axes,0}')::float8, (plan#>>'{semi_axes,1}')::float8);
    END IF;
    grid := pgdbscan._sort_into_cells(source, rule);
    IF grid.xy IS NOT NULL THEN
        grid := pgdbscan._collapse_places(grid, source.weight, rule.minpoints);
        grid := CASE WHEN as_points THEN pgdbscan._add_grid_ranges(grid) ELSE pgdbscan._add_index_ranges(grid, shape, plan) END;
        counted := pgdbscan._find_cores(grid, rule, shape);
        core := counted.core;
        component := pgdbscan._anchor_borders(
            grid, rule, shape, core, counted.alone, pgdbscan._link_cells(grid, rule, shape, core));
    END IF;
    labels := pgdbscan._number_clusters(grid, core, component, coalesce(cardinality(source.rank), 0), plan->'options');
    labels.rank := source.rank;
END;
$body$;
$script$;
    EXECUTE $script$
CREATE OR REPLACE FUNCTION pgdbscan._shape(grid pgdbscan._grid, shape geometry[], place integer)
RETURNS geometry LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN coalesce(
    shape[(grid).member[(grid).first_member[place]]],
    st_makepoint(((grid).xy[place])[0], ((grid).xy[place])[1], (grid).z[place]),
    st_makepoint(((grid).xy[place])[0], ((grid).xy[place])[1]));

-- Whether places a and b are neighbours. Arithmetic settles what it can prove, and ST_DWithin the rest.
--
-- The body is one SQL expression, so the planner inlines it into the loops that call it. Its names are
-- bound when it is installed, so no search path can change them.
CREATE OR REPLACE FUNCTION pgdbscan._near(
    rule pgdbscan._rule, grid pgdbscan._grid, shape geometry[], a integer, b integer
) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE
    WHEN (rule).plain AND (grid).xy[a] <-> (grid).xy[b] <= (rule).sure OR a = b THEN true
    WHEN (grid).group_number[a] <> (grid).group_number[b] THEN false
    WHEN abs((grid).moment[a] - (grid).moment[b]) > (rule).tolerance THEN false
    -- Lengths by way of a point, because squaring a tiny number is an error in SQL.
    WHEN point((grid).xy[a] <-> (grid).xy[b], coalesce((grid).z[a] - (grid).z[b], '0')) <-> point '(0,0)'
        <= (rule).sure THEN true
    WHEN point((grid).xy[a] <-> (grid).xy[b], coalesce((grid).z[a] - (grid).z[b], '0')) <-> point '(0,0)'
        > (rule).reach THEN false
    WHEN (rule).predicate = 'p'
        THEN _st_dwithin(pgdbscan._shape(grid, shape, a), pgdbscan._shape(grid, shape, b), (rule).eps)
    WHEN (rule).predicate = 'z'
        THEN _st_3ddwithin(pgdbscan._shape(grid, shape, a), pgdbscan._shape(grid, shape, b), (rule).eps)
    ELSE _st_dwithinuncached(
        pgdbscan._shape(grid, shape, a)::geography, pgdbscan._shape(grid, shape, b)::geography, (rule).eps, true)
END;

-- A geodesic bends no more than the tightest meridian and no less than the ground at a pole, which bounds its chord.
CREATE OR REPLACE FUNCTION pgdbscan._make_rule(plan jsonb, OUT rule pgdbscan._rule)
LANGUAGE plpgsql AS $body$
DECLARE
    has_shapes boolean := NOT (plan->'likely_points')::boolean;
    has_z boolean := plan->'has_z';
    spheroid boolean := plan ? 'semi_axes' AND NOT has_z;
    major double precision := plan#>>'{semi_axes,0}';
    minor double precision := plan#>>'{semi_axes,1}';
    tightest double precision := minor ^ 2 / major;
    flattest double precision := major ^ 2 / minor;
    slack double precision := CASE WHEN plan ? 'semi_axes' THEN 1e-6 ELSE 0 END;  -- metres
BEGIN
    rule.eps := plan->>'eps';
    rule.predicate := CASE WHEN has_z THEN 'z' WHEN spheroid THEN 's' ELSE 'p' END;
    rule.plain := rule.predicate = 'p' AND NOT has_shapes AND plan->>'group_order' IS NULL AND NOT plan ? 'moment';
    rule.tolerance := plan->>'tolerance';
    rule.minpoints := (plan#>>'{options,minpoints}')::bigint * CASE WHEN plan ? 'weight' THEN 1000000000 ELSE 1 END;
    IF has_shapes THEN
        rule.sure := -1;
        rule.reach := 'Infinity';
    ELSIF spheroid THEN
        rule.sure := 2 * tightest * sin(least((rule.eps + 1e-9) / tightest, pi()) / 2) - slack;
        rule.reach := 2 * flattest * sin(least((rule.eps + 1e-9) / flattest, pi()) / 2) + slack;
    ELSE
        rule.sure := rule.eps * (1 - 1e-14) - slack;
        rule.reach := greatest(rule.eps * (1 + 1e-14) + slack, 1e-150);
    END IF;
END;
$body$;
$script$;
    EXECUTE $script$
-- The high bits of a cell's key. It is linear, so it also gives the way from one column to another.
CREATE OR REPLACE FUNCTION pgdbscan._column_shift(x bigint, z bigint, bucket bigint, group_number bigint)
RETURNS bigint LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN ((x + coalesce(z, 0) * 1299827 + (coalesce(bucket, 0) & 4194303::bigint) * 2592239
    + coalesce(group_number, 0) * 1737331) & 4194303::bigint) << 31;

-- Gives each cell of points one range of cells for every adjacent column that has any, its own first.
CREATE OR REPLACE FUNCTION pgdbscan._add_grid_ranges(INOUT grid pgdbscan._grid) LANGUAGE plpgsql AS $body$
DECLARE
    shifts bigint[] := ARRAY(
        SELECT pgdbscan._column_shift(x, z, bucket, 0)
        FROM generate_series(-1, 1) AS x, generate_series(-1, 1) AS z, generate_series(-1, 1) AS bucket
        WHERE (z = 0 OR grid.z IS NOT NULL) AND (bucket = 0 OR grid.moment IS NOT NULL)
        ORDER BY abs(x) + abs(z) + abs(bucket));
    count integer := cardinality(shifts);
    own boolean[];
BEGIN
    -- width_bucket is a binary search, and quickest on floats, which hold 53 bits exactly.
    SELECT array_agg(start), array_agg(width_bucket(middle + 2, grid.cell_key)), array_agg(is_own)
    INTO grid.range_start, grid.range_stop, own
    FROM (
        SELECT *, width_bucket(middle - 3, grid.cell_key) + 1 AS start FROM (
            SELECT ((grid.cell_key[r / count + 1]::bigint + shifts[r % count + 1]) & ((1::bigint << 53) - 1))::float8 AS middle,
                r % count = 0 AS is_own
            FROM (SELECT generate_series(0, cardinality(grid.cell_key) * count - 1) AS r) AS ranges OFFSET 0) AS columns
        OFFSET 0) AS starts
    WHERE grid.cell_key[start] <= middle + 2;
    grid.first_range := array_positions(own, true) || cardinality(own) + 1;
END;
$body$;

-- Gives each shape, which is a cell of its own, the shapes whose boxes are near: lookups over a GiST index.
CREATE OR REPLACE FUNCTION pgdbscan._add_index_ranges(INOUT grid pgdbscan._grid, shape geometry[], plan jsonb)
LANGUAGE plpgsql AS $body$
DECLARE
    boxes text := replace(plan->>'copy', '_rows_', '_boxes_');
    owners integer[];
BEGIN
    IF current_setting('transaction_read_only')::boolean OR NOT has_database_privilege(current_database(), 'TEMPORARY') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'lines and polygons are indexed in a temporary table, which ' || CASE
                WHEN current_setting('transaction_read_only')::boolean THEN 'a read-only transaction'
                ELSE format('role %I', current_user) END || ' may not make',
            HINT = 'Run where temporary tables are allowed, or use the pgdbscan command or Python package, which need none.';
    END IF;
    EXECUTE format('CREATE TEMPORARY TABLE %s AS SELECT cell, %s AS subject, moment, group_number FROM ('
        'SELECT generate_subscripts($1, 1) AS cell, unnest($1) AS shape, unnest($2) AS moment, unnest($3) AS group_number'
        ') AS listed', boxes, replace(plan->>'subject', '$a', 'shape'))
    USING ARRAY(SELECT shape[grid.member[grid.first_member[cell]]] FROM generate_series(1, cardinality(grid.xy)) AS cell), grid.moment, grid.group_number;
    EXECUTE format('CREATE INDEX ON %s USING gist (subject)', boxes);
    EXECUTE format('SELECT array_agg(cell), array_agg(candidate) FROM ('
        'SELECT a.cell, unnest(ARRAY(SELECT b.cell FROM %1$s AS b WHERE b.subject OPERATOR(%2$s.&&) %3$s'
        ' AND (a.group_number <> b.group_number OR abs(a.moment - b.moment) > $1) IS NOT TRUE)) AS candidate'
        ' FROM (SELECT * FROM %1$s ORDER BY cell) AS a) AS pairs',
        boxes, plan->>'gis', replace(plan->>'search', '$a', 'a.subject'))
    INTO owners, grid.range_start USING (plan->>'tolerance')::bigint;
    EXECUTE 'DROP TABLE ' || boxes;
    grid.range_stop := grid.range_start;
    grid.first_range := ARRAY(
        SELECT width_bucket(cell, (SELECT owners || '{}'::integer[])) + 1 FROM generate_series(0, cardinality(grid.xy)) AS cell);
END;
$body$;
$script$;
    EXECUTE $script$
-- Adds "numbered": the source's rows with a rank, a group number, and times as whole ticks.
CREATE OR REPLACE FUNCTION pgdbscan._number_rows(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    most_rows constant integer := 10000000;  -- beyond that, the grid nears the 1 GB that one value may take
BEGIN
    IF (plan->>'expected_rows')::bigint > most_rows * 1.1 THEN  -- the count is an estimate
        RAISE program_limit_exceeded USING
            MESSAGE = format('%s has more than the %s rows that the stored functions take', plan->>'name', most_rows),
            HINT = 'Use the pgdbscan command or Python package, or cluster it in parts with a filter.';
    END IF;
    plan := pgdbscan._list_row_rules(plan);
    plan := plan || jsonb_build_object('numbered', format(
        '(SELECT *, %s AS rank, %s AS group_number, %s AS ticks'
        ' FROM (SELECT %s, %s AS stored FROM %s WHERE %s %s) AS source_rows)',
        CASE WHEN plan @> '{"integer_key": true}' THEN 'key_1::bigint'
            ELSE format('pg_catalog.rank() OVER (ORDER BY %s)', plan->>'key_order') END,
        coalesce('pg_catalog.dense_rank() OVER (ORDER BY ' || (plan->>'group_order') || ')', 'NULL::bigint'),
        CASE WHEN NOT plan ? 'moment' THEN 'NULL::bigint' WHEN plan @> '{"moment_is_clock": false}' THEN 'moment' ELSE
            'CASE WHEN pg_catalog.isfinite(moment) THEN (extract(epoch FROM moment) * ''1000000'')::bigint END' END,
        plan->>'select', plan->>'geometry', plan->>'from', plan->>'where',
        CASE WHEN plan->'shape' <> plan->'geometry' THEN 'OFFSET 0' END));  -- compute a shape only once
END;
$body$;

-- Reads the source in one statement, and so on one snapshot.
CREATE OR REPLACE FUNCTION pgdbscan._read_rows(plan jsonb, with_shapes boolean, OUT source pgdbscan._rows)
LANGUAGE plpgsql AS $body$
DECLARE
    gis text := plan->>'gis';
    as_points boolean := plan->'likely_points';
    is_point text := CASE WHEN plan @> '{"points_declared": true}' THEN 'true'
        ELSE format('%s.st_geometrytype(shape) = ''ST_Point''', gis) END;
    finite text := replace(plan->>'finite', '$a', 'shape');
    usable text := concat_ws(' AND ', CASE WHEN plan ? 'weight' THEN 'weight IS NOT NULL' END,
        CASE WHEN plan ? 'moment' THEN 'ticks IS NOT NULL' END, CASE WHEN as_points THEN is_point ELSE finite END);
    statement text := format('SELECT %s, %s, %s FROM %s AS numbered',
        (SELECT string_agg(coalesce('pg_catalog.array_agg(' || entry || ')', 'NULL'), ', ' ORDER BY place)
        FROM unnest(ARRAY[
            'rank',
            format('coalesce(CASE WHEN %s THEN %s END, ''NaN'')', usable,
                CASE WHEN as_points THEN gis || '.st_x(shape)' ELSE 'shape_number::double precision' END),
            CASE WHEN as_points THEN format('coalesce(CASE WHEN %s THEN %s.st_y(shape) END, ''NaN'')', is_point, gis)
                ELSE '0::double precision' END,
            CASE WHEN as_points AND plan @> '{"has_z": true}'
                THEN format('coalesce(CASE WHEN %s THEN %s.st_z(shape) END, ''NaN'')', is_point, gis) END,
            CASE WHEN plan ? 'weight' THEN 'coalesce(weight, ''0'')' END,
            CASE WHEN plan ? 'moment' THEN 'coalesce(ticks, ''0'')' END,
            CASE WHEN plan->>'group_order' IS NOT NULL THEN 'group_number' END,
            CASE WHEN NOT with_shapes THEN NULL WHEN plan ? 'semi_axes' AND plan @> '{"has_z": true}'
                THEN format('CASE WHEN %s THEN %s END', is_point || ' AND ' || finite, replace(plan->>'subject', '$a', 'shape'))
                ELSE 'shape' END]) WITH ORDINALITY AS listed (entry, place)),
        format('pg_catalog.bool_or(NOT %s AND NOT %s.st_isempty(shape))', is_point, gis),
        concat_ws(' OR ',
            (SELECT format('pg_catalog.bool_or(%s)', string_agg('(' || (rule->>'broken') || ')', ' OR '))
            FROM jsonb_array_elements(plan->'row_rules') AS rule WHERE rule @> '{"by_row": true}'),
            CASE WHEN plan @> '{"key_is_unique": false}' THEN 'pg_catalog.count(DISTINCT rank) < pg_catalog.count(*)' END),
        CASE WHEN as_points THEN plan->>'numbered' ELSE format(
            '(SELECT *, pg_catalog.dense_rank() OVER (ORDER BY shape) AS shape_number FROM %s AS numbered)',
            plan->>'numbered') END);
BEGIN
    PERFORM set_config('search_path', plan->>'search_path', true);
    EXECUTE statement INTO source;
    PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
    IF source.has_bad_row THEN
        PERFORM pgdbscan._report_bad_row(plan);
    END IF;
END;
$body$;
$script$;
    EXECUTE $script$
-- summarize and assign, for callers in SQL. Python runs the same steps.

CREATE OR REPLACE FUNCTION pgdbscan._analyse(task text, asked jsonb, caller_path text) RETURNS jsonb LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET jit = off SET work_mem = '256MB' SET extra_float_digits = 1
AS $body$
DECLARE
    -- Defaults are left out, as Python leaves them out, so both write the same record.
    plan jsonb := jsonb_build_object('search_path', caller_path, 'options', (
        SELECT coalesce(jsonb_object_agg(key, value), '{}') FROM jsonb_each(asked)
        WHERE value NOT IN ('null', '[]', '{}', 'false') AND (key, value) <> ('outline', '"close"')));
BEGIN
    IF NOT plan->'options' ? 'into' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'there is nowhere to write the result', HINT = 'Name a table as "into".';
    ELSIF task = 'summarize' THEN
        plan := pgdbscan._summarize(plan);
        plan := pgdbscan._run(plan, format('SELECT pg_catalog.to_jsonb(pg_catalog.count(*)) FROM %s', plan->>'target'));
    ELSE
        plan := pgdbscan._assign(plan);
        EXECUTE 'DROP TABLE ' || (plan->>'copy');
    END IF;
    RETURN plan->'answer';
END;
$body$;

CREATE OR REPLACE FUNCTION pgdbscan.summarize(
    labels text, "into" text, count_by text[] DEFAULT NULL, aggregates jsonb DEFAULT NULL, outline text DEFAULT 'close',
    "column" text DEFAULT NULL, overwrite boolean DEFAULT false, trust boolean DEFAULT false
) RETURNS bigint LANGUAGE plpgsql AS $body$
BEGIN
    RETURN pgdbscan._analyse('summarize', pg_catalog.jsonb_build_object(
        'labels', labels, 'into', "into", 'count_by', count_by, 'aggregates', aggregates, 'outline', outline,
        'column', "column", 'overwrite', overwrite, 'trust', trust), pg_catalog.current_setting('search_path'))::bigint;
END;
$body$;

CREATE OR REPLACE FUNCTION pgdbscan.assign(
    labels text, source text, "into" text, geom text DEFAULT NULL, key text[] DEFAULT NULL, filter text DEFAULT NULL,
    include text[] DEFAULT NULL, query text DEFAULT NULL, "column" text DEFAULT NULL, overwrite boolean DEFAULT false,
    trust boolean DEFAULT false
) RETURNS TABLE ("rows" bigint, assigned bigint, noise bigint, skipped bigint) LANGUAGE plpgsql AS $body$
BEGIN
    RETURN QUERY SELECT * FROM pg_catalog.jsonb_to_record(pgdbscan._analyse('assign', pg_catalog.jsonb_build_object(
        'labels', labels, 'source', source, 'into', "into", 'geom', geom, 'key', key, 'filter', filter, 'include', include,
        'query', query, 'column', "column", 'overwrite', overwrite, 'trust', trust), pg_catalog.current_setting('search_path')))
        AS counts ("rows" bigint, assigned bigint, noise bigint, skipped bigint);
END;
$body$;

COMMENT ON FUNCTION pgdbscan.summarize IS 'Writes one row for each cluster, with its centre and outline. Returns how many.';
COMMENT ON FUNCTION pgdbscan.assign IS 'Writes for each new row the cluster of its first core neighbour. Returns the counts.';
$script$;
    EXECUTE $script$
-- The trigger that logs the rows of a tracked source. Its arguments are made by `_describe_watch`.
--
-- It must never fail a write. If the labels or a column that it reads are gone, it logs nothing, and refresh
-- sees that for itself. The settings make a key's text mean the same in every session.
CREATE OR REPLACE FUNCTION pgdbscan._log_changes() RETURNS trigger LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET DateStyle = ISO SET IntervalStyle = postgres SET extra_float_digits = 1
SET jit = off
AS $body$
DECLARE
    tracking uuid := TG_ARGV[0];
    source oid := TG_ARGV[1];
    typed_columns text[] := TG_ARGV[3];
    key text := TG_ARGV[4];
    shape text := TG_ARGV[5];
    -- Labels that anyone else edits count as changes too.
    watched text := concat_ws(', ', TG_ARGV[6], CASE WHEN current_setting('pgdbscan.writing', true) IS DISTINCT FROM 'true'
        THEN nullif(TG_ARGV[7], '') END);
    old_side text := CASE TG_LEVEL WHEN 'ROW' THEN '(SELECT ($3).*) AS old_rows' ELSE 'old_rows' END;
    new_side text := CASE TG_LEVEL WHEN 'ROW' THEN '(SELECT ($4).*) AS new_rows' ELSE 'new_rows' END;
BEGIN
    IF NOT EXISTS (SELECT FROM pg_class WHERE oid = TG_ARGV[2]::oid) THEN
        RETURN NULL;
    ELSIF TG_NARGS = 3 THEN
        INSERT INTO pgdbscan._changes VALUES (tracking, source);
    ELSIF typed_columns <@ ARRAY(SELECT attname || ' ' || atttypid FROM pg_attribute WHERE attrelid = TG_RELID) THEN
        EXECUTE 'INSERT INTO pgdbscan._changes SELECT $1, $2, ' || CASE TG_OP
            WHEN 'INSERT' THEN format('%s, NULL FROM %s', key, new_side)
            WHEN 'DELETE' THEN format('%s, %s FROM %s', key, shape, old_side)
            ELSE format('coalesce(old.key, new.key), old.shape'
                ' FROM (SELECT %1$s, %2$s, ROW(%3$s)::text FROM %4$s) AS old (key, shape, whole)'
                ' FULL JOIN (SELECT %1$s, ROW(%3$s)::text FROM %5$s) AS new (key, whole) USING (whole)'
                ' WHERE old.key IS NULL OR new.key IS NULL', key, shape, watched, old_side, new_side) END
        USING tracking, source, OLD, NEW;
    END IF;
    RETURN NULL;
END;
$body$;
$script$;
    EXECUTE $script$
-- The public functions. They keep the caller's search path, so every name in them has its schema.
-- A source is a name, as text or as regclass. Text gets the better error when there is no such table.

CREATE OR REPLACE FUNCTION pgdbscan._request(
    origin text, source text, eps double precision, minpoints integer, unit text, geom text, key text[], filter text,
    group_by text[], weight text, time_column text, time_eps anycompatible, use_z boolean, z text, border boolean,
    min_cluster_size integer, measure text
) RETURNS jsonb LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET extra_float_digits = 1 SET IntervalStyle = postgres AS $body$
BEGIN
    RETURN jsonb_build_object(origin, source, 'eps', eps, 'minpoints', minpoints, 'unit', lower(unit), 'geom', geom,
        'key', key, 'filter', filter, 'group_by', group_by, 'weight', weight, 'time', time_column,
        'time_eps', time_eps::text, 'use_z', use_z, 'z', z, 'border', border, 'min_cluster_size', min_cluster_size,
        'measure', measure);
END;
$body$;

CREATE OR REPLACE FUNCTION pgdbscan._kind(code integer) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE code & 3 WHEN 0 THEN 'core' WHEN 1 THEN 'border' WHEN 2 THEN 'noise' ELSE 'skipped' END;

CREATE OR REPLACE FUNCTION pgdbscan._cluster_id(code integer) RETURNS integer LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN nullif(code >> 2, 0) - 1;

CREATE OR REPLACE FUNCTION pgdbscan._unpack(labels pgdbscan._labels) RETURNS TABLE (id bigint, cluster_id integer, kind text)
LANGUAGE sql IMMUTABLE
BEGIN ATOMIC
    SELECT id, pgdbscan._cluster_id(code), pgdbscan._kind(code)
    FROM (SELECT pg_catalog.unnest((labels).rank) AS id, pg_catalog.unnest((labels).code) AS code) AS listed;
END;

CREATE OR REPLACE FUNCTION pgdbscan.cluster(
    source text, eps double precision, minpoints integer,
    unit text DEFAULT NULL, geom text DEFAULT NULL, key text[] DEFAULT NULL, filter text DEFAULT NULL,
    group_by text[] DEFAULT NULL, weight text DEFAULT NULL, time_column text DEFAULT NULL,
    time_eps anycompatible DEFAULT NULL::text, use_z boolean DEFAULT false, z text DEFAULT NULL,
    border boolean DEFAULT true, min_cluster_size integer DEFAULT NULL, measure text DEFAULT NULL
) RETURNS TABLE (id bigint, cluster_id integer, kind text) LANGUAGE plpgsql AS $body$
DECLARE
    labels pgdbscan._labels := pgdbscan._cluster(pgdbscan._request(
        'source', source, eps, minpoints, unit, geom, key, filter, group_by, weight, time_column, time_eps,
        use_z, z, border, min_cluster_size, measure), pg_catalog.current_setting('search_path'));
BEGIN
    RETURN QUERY SELECT * FROM pgdbscan._unpack(labels);
END;
$body$;

CREATE OR REPLACE FUNCTION pgdbscan.cluster(
    source regclass, eps double precision, minpoints integer,
    unit text DEFAULT NULL, geom text DEFAULT NULL, key text[] DEFAULT NULL, filter text DEFAULT NULL,
    group_by text[] DEFAULT NULL, weight text DEFAULT NULL, time_column text DEFAULT NULL,
    time_eps anycompatible DEFAULT NULL::text, use_z boolean DEFAULT false, z text DEFAULT NULL,
    border boolean DEFAULT true, min_cluster_size integer DEFAULT NULL, measure text DEFAULT NULL
) RETURNS TABLE (id bigint, cluster_id integer, kind text) LANGUAGE plpgsql AS $body$
BEGIN
    RETURN QUERY SELECT * FROM pgdbscan.cluster(
        source::pg_catalog.text, eps, minpoints, unit, geom, key, filter, group_by, weight, time_column, time_eps,
        use_z, z, border, min_cluster_size, measure);
END;
$body$;

CREATE OR REPLACE FUNCTION pgdbscan.cluster_query(
    query text, eps double precision, minpoints integer,
    unit text DEFAULT NULL, geom text DEFAULT NULL, key text[] DEFAULT NULL, filter text DEFAULT NULL,
    group_by text[] DEFAULT NULL, weight text DEFAULT NULL, time_column text DEFAULT NULL,
    time_eps anycompatible DEFAULT NULL::text, use_z boolean DEFAULT false, z text DEFAULT NULL,
    border boolean DEFAULT true, min_cluster_size integer DEFAULT NULL, measure text DEFAULT NULL
) RETURNS TABLE (id bigint, cluster_id integer, kind text) LANGUAGE plpgsql AS $body$
DECLARE
    labels pgdbscan._labels := pgdbscan._cluster(pgdbscan._request(
        'query', query, eps, minpoints, unit, geom, key, filter, group_by, weight, time_column, time_eps,
        use_z, z, border, min_cluster_size, measure), pg_catalog.current_setting('search_path'));
BEGIN
    RETURN QUERY SELECT * FROM pgdbscan._unpack(labels);
END;
$body$;

CREATE OR REPLACE FUNCTION pgdbscan.cluster_into(
    source text, "into" text, eps double precision, minpoints integer,
    unit text DEFAULT NULL, geom text DEFAULT NULL, key text[] DEFAULT NULL, filter text DEFAULT NULL,
    group_by text[] DEFAULT NULL, weight text DEFAULT NULL, time_column text DEFAULT NULL,
    time_eps anycompatible DEFAULT NULL::text, use_z boolean DEFAULT false, z text DEFAULT NULL,
    border boolean DEFAULT true, min_cluster_size integer DEFAULT NULL, measure text DEFAULT NULL,
    include text[] DEFAULT NULL, "column" text DEFAULT NULL, kind_column text DEFAULT NULL,
    overwrite boolean DEFAULT false, query text DEFAULT NULL, keep_ids boolean DEFAULT false
) RETURNS TABLE ("rows" bigint, clusters bigint, noise bigint, skipped bigint, changes jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    RETURN QUERY SELECT * FROM pgdbscan._cluster_into(pgdbscan._request(
        'source', source, eps, minpoints, unit, geom, key, filter, group_by, weight, time_column, time_eps,
        use_z, z, border, min_cluster_size, measure) OPERATOR(pg_catalog.||) pg_catalog.jsonb_build_object(
        'into', "into", 'include', include, 'column', "column", 'kind_column', kind_column, 'overwrite', overwrite,
        'query', query, 'keep_ids', keep_ids), pg_catalog.current_setting('search_path'));
END;
$body$;

CREATE OR REPLACE FUNCTION pgdbscan.cluster_into(
    source regclass, "into" text, eps double precision, minpoints integer,
    unit text DEFAULT NULL, geom text DEFAULT NULL, key text[] DEFAULT NULL, filter text DEFAULT NULL,
    group_by text[] DEFAULT NULL, weight text DEFAULT NULL, time_column text DEFAULT NULL,
    time_eps anycompatible DEFAULT NULL::text, use_z boolean DEFAULT false, z text DEFAULT NULL,
    border boolean DEFAULT true, min_cluster_size integer DEFAULT NULL, measure text DEFAULT NULL,
    include text[] DEFAULT NULL, "column" text DEFAULT NULL, kind_column text DEFAULT NULL,
    overwrite boolean DEFAULT false, keep_ids boolean DEFAULT false
) RETURNS TABLE ("rows" bigint, clusters bigint, noise bigint, skipped bigint, changes jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    RETURN QUERY SELECT * FROM pgdbscan.cluster_into(
        source::pg_catalog.text, "into", eps, minpoints, unit, geom, key, filter, group_by, weight, time_column, time_eps,
        use_z, z, border, min_cluster_size, measure, include, "column", kind_column, overwrite,
        keep_ids => keep_ids);
END;
$body$;

DO $body$
DECLARE
    described record;
BEGIN
    FOR described IN
        SELECT pg_proc.oid::regprocedure AS signature, description
        FROM pg_proc JOIN (VALUES
            ('cluster', 'Exact DBSCAN on a table or view with an integer key: one (id, cluster_id, kind) for each row.'),
            ('cluster_query', 'Exact DBSCAN on the rows of a query with an integer key: one (id, cluster_id, kind) for each.'),
            ('cluster_into', 'Exact DBSCAN with any key. Writes a label table or a column, and returns the counts.')
        ) AS descriptions (name, description) ON proname = name
        WHERE pronamespace = 'pgdbscan'::regnamespace
    LOOP
        EXECUTE pg_catalog.format('COMMENT ON FUNCTION %s IS %L', described.signature, described.description);
    END LOOP;
END;
$body$;
$script$;
    EXECUTE $script$
-- What the public functions call. From here on the search path holds only pg_catalog, and the caller's travels
-- in the plan. Generic plans keep the planner from copying large arrays into each query.

CREATE OR REPLACE FUNCTION pgdbscan._start(asked jsonb, caller_path text) RETURNS jsonb LANGUAGE plpgsql AS $body$
DECLARE
    kept jsonb := (
        -- Defaults are left out, as Python leaves them out, so both write the same record.
        SELECT jsonb_object_agg(key, value) FROM jsonb_each(asked)
        WHERE value NOT IN ('null', '[]')
            AND NOT '{"use_z": false, "border": true, "overwrite": false, "keep_ids": false}'
            @> jsonb_build_object(key, value));
BEGIN
    RETURN pgdbscan._plan(jsonb_build_object('options', coalesce(kept, '{}'), 'search_path', caller_path));
END;
$body$;

CREATE OR REPLACE FUNCTION pgdbscan._cluster(asked jsonb, caller_path text) RETURNS pgdbscan._labels
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET jit = off SET work_mem = '256MB' SET plan_cache_mode = force_generic_plan
SET extra_float_digits = 1
AS $body$
DECLARE
    plan jsonb := pgdbscan._start(asked, caller_path);
BEGIN
    IF plan @> '{"integer_key": false}' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('the key of %s is %s, but this function returns one integer as id', plan->>'name', plan->'key'),
            HINT = 'Name an integer column with the option key, or use pgdbscan.cluster_into, which takes any key.';
    END IF;
    RETURN pgdbscan._label_rows(pgdbscan._number_rows(plan));
END;
$body$;

CREATE OR REPLACE FUNCTION pgdbscan._cluster_into(asked jsonb, caller_path text)
RETURNS TABLE ("rows" bigint, clusters bigint, noise bigint, skipped bigint, changes jsonb)
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET jit = off SET work_mem = '256MB' SET plan_cache_mode = force_generic_plan
SET extra_float_digits = 1
AS $body$
DECLARE
    plan jsonb;
    needs_copy boolean;
    labels pgdbscan._labels;
    statement text;
BEGIN
    IF coalesce(asked->>'into', asked->>'column') IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'there is nowhere to write the labels',
            HINT = 'Name a label table, or give NULL for it and "column" => ''cluster_id''.';
    END IF;
    plan := pgdbscan._number_rows(pgdbscan._start(asked, caller_path));
    -- Arrays carry one integer for each row. Anything more waits in a copy.
    needs_copy := plan @> '{"integer_key": false}' OR jsonb_array_length(plan->'carried') > 1;
    IF needs_copy THEN
        PERFORM pgdbscan._run(plan, format('CREATE TEMPORARY TABLE %s AS SELECT * FROM %s AS numbered', plan->>'copy', plan->>'numbered'));
        plan := plan || jsonb_build_object('numbered', plan->'copy');
    END IF;
    labels := pgdbscan._label_rows(plan);

    statement := format('SELECT %s, pgdbscan._cluster_id(code), pgdbscan._kind(code)'
        ' FROM (SELECT unnest($1) AS rank, unnest($2) AS code) AS labels %s',
        CASE WHEN needs_copy THEN (
            SELECT string_agg(entry->>'alias', ', ') FROM jsonb_array_elements(plan->'carried') AS entry
            WHERE entry @> '{"written": true}' AND entry->>'role' <> 'include')
        ELSE format('rank::%s', (
            SELECT format_type(atttypid, atttypmod) FROM pg_attribute
            WHERE attrelid = (plan->>'stage')::regclass AND attnum = 1)) END,
        CASE WHEN needs_copy THEN format('JOIN %s USING (rank)', plan->>'copy') END);
    IF plan->'stage' = plan->'target' THEN  -- it is new and empty, and CREATE TABLE AS writes faster than INSERT
        EXECUTE 'DROP TABLE ' || (plan->>'stage');
        statement := format('CREATE TABLE %s (%s) AS %s', plan->>'stage', plan->>'staged', statement);
    ELSE
        statement := format('INSERT INTO %s (%s) %s', plan->>'stage', plan->>'staged', statement);
    END IF;
    EXECUTE statement USING labels.rank, labels.code;
    plan := pgdbscan._finish_run(plan || jsonb_build_object('clusters', labels.clusters));
    RETURN QUERY SELECT coalesce(cardinality(labels.rank), 0)::bigint, labels.clusters, labels.noise, labels.skipped, plan->'changes';
END;
$body$;
$script$;

    CREATE OR REPLACE FUNCTION pgdbscan.version() RETURNS text LANGUAGE sql STABLE RETURN '0.1.0';
    CREATE OR REPLACE FUNCTION pgdbscan._last_migration() RETURNS integer LANGUAGE sql STABLE RETURN 1;
    COMMENT ON FUNCTION pgdbscan.version() IS 'The release of pgdbscan that these functions come from.';
    IF EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = 'pgdbscan._tracking'::regclass AND deptype = 'e') THEN
        PERFORM pg_extension_config_dump('pgdbscan._tracking', '');  -- a restore then finds the triggers that it brought
    END IF;
    GRANT USAGE ON SCHEMA pgdbscan TO PUBLIC;  -- every function runs with its caller's rights
    PERFORM pg_catalog.set_config('search_path', caller_path, true);
END;
$install$;
