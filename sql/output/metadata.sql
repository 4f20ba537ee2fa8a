-- Reads the run metadata of an output. `metadata_write.sql` creates the objects that hold it.
--
-- Format 2 has three relations beside the output, whose names start with _pgdbscan_<id>:
--   ..._table, _column, _kind  a marker: a sequence that is owned by an output column, so it follows every rename.
--                              Its start value repeats ids_used, so that no id is reused if the other two are lost.
--   ..._data                   the entries, one for each name, which only the owner may read
--   (no suffix)                a view that shows the entries to the roles that may read the marked column
-- Format 1 is one JSON object in the COMMENT on the output.

-- Sets "outputs" to the outputs in the relation `relation_oid`. Each has "column" (null for the table itself)
-- and "kind_column", and either "prefix", "marker" and "marked_column" (format 2), or "parameters" and "run" (format 1).
CREATE OR REPLACE FUNCTION pgdbscan._list_outputs(INOUT plan jsonb, relation_oid text) LANGUAGE plpgsql AS $body$
DECLARE
    found_outputs jsonb := (
        WITH markers AS (
            SELECT marker.oid, marker.relname, attname, name_match[1] AS marker_prefix, name_match[2] AS marker_suffix
            FROM pg_depend JOIN pg_class AS marker ON marker.oid = objid
                JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid,
                regexp_match(marker.relname, '^(_pgdbscan_[0-9a-f]{12})_(table|column|kind)$') AS name_match
            WHERE classid = 'pg_class'::regclass AND refclassid = classid AND refobjid = relation_oid::oid
                AND deptype = 'a' AND marker.relkind = 'S')
        SELECT coalesce(jsonb_agg(jsonb_build_object(
            'prefix', own.marker_prefix, 'marker', own.oid, 'marked_column', own.attname,
            'column', CASE own.marker_suffix WHEN 'column' THEN own.attname END,
            'kind_column', (SELECT attname FROM markers WHERE relname = own.marker_prefix || '_kind'))), '[]')
        FROM markers AS own WHERE own.marker_suffix <> 'kind');
    comment_row record;
    comment_json jsonb;
BEGIN
    FOR comment_row IN
        SELECT attname::text, description FROM pg_description LEFT JOIN pg_attribute ON attrelid = objoid AND attnum = objsubid
        WHERE classoid = 'pg_class'::regclass AND objoid = relation_oid::oid
            AND NOT found_outputs @> jsonb_build_array(jsonb_build_object('column', attname))
    LOOP
        BEGIN
            comment_json := comment_row.description;
        EXCEPTION WHEN data_exception OR program_limit_exceeded THEN
            comment_json := NULL;
        END;
        IF comment_json @> '{"pgdbscan": 1}' AND comment_json->>'column' IS NOT DISTINCT FROM comment_row.attname THEN
            found_outputs := found_outputs || jsonb_build_object(
                'column', comment_row.attname, 'parameters', comment_json - ARRAY['pgdbscan', 'ids_used'],
                'run', jsonb_strip_nulls(jsonb_build_object('ids_used', comment_json->'ids_used')),
                'kind_column', (
                    SELECT attname FROM pg_attribute WHERE attrelid = relation_oid::oid
                        AND attname = comment_json->>'kind_column' AND NOT attisdropped
                        AND col_description(attrelid, attnum) = comment_row.description));
        END IF;
    END LOOP;
    plan := plan || jsonb_build_object('outputs', (
        SELECT coalesce(jsonb_agg(jsonb_strip_nulls(value - 'parameters') || jsonb_build_object('relation', relation_oid::oid)
            || CASE WHEN value ? 'parameters' THEN jsonb_build_object('parameters', value->'parameters') ELSE '{}' END), '[]')
        FROM jsonb_array_elements(found_outputs)));
END;
$body$;

-- Sets "metadata" to the entry of "outputs" for the column `output_column` ('' for the table itself), or removes it if there
-- is none. The entry gets "view" and "view_owner", and either "parameters", "run" and "sample", or "error".
CREATE OR REPLACE FUNCTION pgdbscan._load_metadata(INOUT plan jsonb, output_column text) LANGUAGE plpgsql AS $body$
<<step>>
DECLARE
    loaded jsonb := (
        SELECT value FROM jsonb_array_elements(plan->'outputs') WHERE coalesce(value->>'column', '') = output_column LIMIT 1);
    marker_class pg_class := (SELECT pg_class FROM pg_class WHERE oid = (loaded->>'marker')::oid);
    view_class pg_class := (
        SELECT pg_class FROM pg_class WHERE relname = (loaded->>'prefix')::name AND relkind = 'v'
        ORDER BY relowner = marker_class.relowner DESC, relnamespace = marker_class.relnamespace DESC, oid LIMIT 1);
    stored_entries jsonb;
    metadata_error text;
BEGIN
    plan := plan - 'metadata';
    EXIT step WHEN loaded IS NULL;
    IF NOT loaded ? 'prefix' THEN
        loaded := loaded || '{"format": 1}';
    ELSIF view_class.oid IS NULL THEN
        metadata_error := format('the view %s is missing', loaded->>'prefix');
    -- The view runs with the caller's privileges, so it may read only its own plain table, and call only harmless functions.
    ELSIF EXISTS (
        SELECT FROM pg_rewrite JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = pg_rewrite.oid
        WHERE ev_class = view_class.oid AND refobjid <> ev_class AND NOT EXISTS (
            SELECT FROM pg_class WHERE tableoid = refclassid AND oid = refobjid AND relname = view_class.relname || '_data'
                AND relkind = 'r' AND NOT (relrowsecurity OR relhassubclass OR relhastriggers OR relhasrules) AND relnatts = 3)
        UNION ALL
        SELECT FROM pg_rewrite, regexp_matches(ev_action::text || ev_qual::text, ':(?:op)?funcid (\d+)', 'g') AS function_match
            JOIN pg_proc ON pg_proc.oid = function_match[1]::oid
        WHERE ev_class = view_class.oid AND provolatile <> 'i' AND proname NOT IN ('has_column_privilege', 'has_schema_privilege', 'pg_has_role'))
    THEN
        metadata_error := format('the view %s was altered', view_class.oid::regclass);
    ELSE
        EXECUTE format('SELECT jsonb_object_agg(name, value) FROM %s WHERE name IN (''format'', ''parameters'', ''run'', ''sample'')',
            view_class.oid::regclass) INTO stored_entries;
        loaded := loaded || coalesce(stored_entries, '{}')
            || jsonb_build_object('view', view_class.oid::regclass::text, 'view_owner', view_class.relowner);
        IF loaded->'format' > '2' THEN
            RAISE invalid_parameter_value USING HINT = 'Upgrade pgdbscan.',
                MESSAGE = format('the run metadata of %s has format %s, which is newer than this release reads',
                    (loaded->>'relation')::oid::regclass, loaded->'format');
        ELSIF stored_entries IS NULL AND NOT has_column_privilege((loaded->>'relation')::oid, loaded->>'marked_column', 'SELECT') THEN
            RAISE insufficient_privilege USING
                MESSAGE = format('permission denied for table %s', (loaded->>'relation')::oid::regclass),
                HINT = format('GRANT SELECT ON %s TO %I;', (loaded->>'relation')::oid::regclass, current_user);
        END IF;
    END IF;
    IF metadata_error IS NULL THEN
        metadata_error := pgdbscan._find_metadata_error(loaded);
    END IF;
    IF metadata_error IS NOT NULL THEN
        loaded := loaded - ARRAY['parameters', 'sample', 'view'] || jsonb_build_object('error', metadata_error, 'run',
            jsonb_build_object('ids_used', (SELECT seqstart FROM pg_sequence WHERE seqrelid = marker_class.oid)));
    ELSIF loaded ? 'column' THEN  -- The table and its columns may have been renamed since the run.
        loaded := loaded || jsonb_build_object('lists_unclustered', loaded ? 'view' AND NOT loaded->'parameters' ? 'kind_column',
            'parameters', (loaded->'parameters') - 'kind_column' || jsonb_strip_nulls(jsonb_build_object(
                'source', (loaded->>'relation')::oid::regclass::text, 'column', loaded->'column', 'kind_column', loaded->'kind_column')));
    END IF;
    plan := plan || jsonb_build_object('metadata', loaded);
END;
$body$;

-- Returns why no run could have written the entries of `metadata`, or NULL. The output's owner can edit all of them.
CREATE OR REPLACE FUNCTION pgdbscan._find_metadata_error(metadata jsonb, OUT validation_error text) LANGUAGE plpgsql AS $body$
DECLARE
    stored_parameters jsonb := metadata->'parameters';
    stored_algorithm text := coalesce(stored_parameters->>'algorithm', 'dbscan');
    has_statistics boolean;
BEGIN
    IF jsonb_typeof(stored_parameters) IS DISTINCT FROM 'object' OR jsonb_typeof(metadata->'run') IS DISTINCT FROM 'object'
        OR jsonb_typeof(metadata->'sample') <> 'object'
        OR (metadata->'sample') @? '$.keyvalue() ? (!(@.key like_regex "^-?[0-9]{1,19}$"))'
    THEN
        validation_error := '"parameters", "run" or "sample" is missing or malformed';
    ELSIF NOT stored_parameters ? 'output' THEN  -- The parameters of a summary or an assignment are only compared.
        SELECT format('"%s" cannot be %s', entry_name, entry_value) INTO validation_error
        FROM (
            SELECT * FROM jsonb_each(stored_parameters)
            UNION ALL
            SELECT 'run.' || key, value FROM jsonb_each(metadata->'run') WHERE key IN ('ids_used', 'source_rows', 'checksum')
        ) AS entries (entry_name, entry_value)
        WHERE CASE
            WHEN entry_name = 'algorithm' THEN entry_value IN ('"hdbscan"', '"optics"')
            WHEN stored_algorithm <> 'dbscan' AND entry_name IN ('time', 'time_eps', 'border')
                OR stored_algorithm <> 'hdbscan' AND entry_name IN ('selection', 'selection_eps', 'max_cluster_size', 'allow_single_cluster', 'resolution')
                OR stored_algorithm <> 'optics' AND entry_name IN ('max_eps', 'xi')
                OR (stored_algorithm, entry_name) IN (('dbscan', 'units'), ('hdbscan', 'eps')) THEN false
            WHEN entry_name IN ('source', 'query', 'filter', 'geom', 'unit', 'measure', 'weight', 'time', 'time_eps', 'z', 'z_unit',
                'selection', 'column', 'kind_column', 'run.checksum') THEN jsonb_typeof(entry_value) = 'string'
            WHEN entry_name IN ('eps', 'max_eps', 'selection_eps', 'resolution', 'xi') THEN jsonb_typeof(entry_value) = 'number'
            WHEN entry_name IN ('minpoints', 'min_cluster_size', 'max_cluster_size') THEN entry_value::text ~ '^[0-9]+$'
            WHEN entry_name IN ('run.ids_used', 'run.source_rows') THEN entry_value::text ~ '^[0-9]{1,15}$'
            WHEN entry_name IN ('use_z', 'border', 'allow_single_cluster') THEN jsonb_typeof(entry_value) = 'boolean'
            WHEN entry_name IN ('key', 'group_by', 'include')
                THEN jsonb_typeof(entry_value) = 'array' AND NOT entry_value @? 'strict $[*] ? (@.type() != "string")'
            WHEN entry_name IN ('derive', 'units')
                THEN jsonb_typeof(entry_value) = 'object' AND NOT entry_value @? 'strict $.* ? (@.type() != "string")'
            WHEN entry_name = 'on_invalid' THEN entry_value = '"skip"'
            WHEN entry_name = 'keyless' THEN entry_value = 'true'
            WHEN entry_name = 'space' THEN jsonb_typeof(entry_value) = 'object'
        END IS NOT TRUE
        ORDER BY entry_name <> 'algorithm' LIMIT 1;
        validation_error := coalesce(validation_error, (
            SELECT format('"%s" is missing', entry_name)
            FROM unnest(CASE stored_algorithm WHEN 'hdbscan' THEN '{min_cluster_size}' WHEN 'optics' THEN '{minpoints}'
                ELSE '{eps,minpoints}' END::text[] || '{geom,key}') AS entry_name
            WHERE NOT stored_parameters ? entry_name LIMIT 1));
        IF validation_error IS NULL AND stored_algorithm <> 'dbscan' THEN
            IF metadata ? 'view' THEN  -- Format 1 has none.
                has_statistics := pgdbscan._has_valid_statistics(metadata);
            END IF;
            validation_error := CASE WHEN has_statistics IS NOT TRUE THEN 'the cluster statistics are missing or malformed' END;
        END IF;
        BEGIN
            PERFORM parse_ident(stored_parameters->>'source');
        EXCEPTION WHEN invalid_parameter_value THEN
            validation_error := format('"source" cannot be %s', stored_parameters->'source');
        END;
    END IF;
END;
$body$;

-- Sets "metadata" and "labels_name" for the output that the options "labels" and "column" name, and moves the options to
-- "request". It waits for a run that is writing that output, so that the metadata and all rows belong to one run.
CREATE OR REPLACE FUNCTION pgdbscan._find_metadata(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    labels_option text := plan#>>'{options,labels}';
    column_option text := plan#>>'{options,column}';
    -- A run reports a column that it wrote as schema.table.column.
    name_parts text[] := regexp_match(labels_option, '^((?:"[^"]*"|[^".])+\.(?:"[^"]*"|[^".])+)\.(.+)$');
    output_columns text[];
    lock_key bigint;
BEGIN
    IF labels_option IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'labels must not be NULL', HINT = 'Name a label table.';
    END IF;
    plan := plan || jsonb_build_object('request', plan->'options',
        'options', jsonb_build_object('source', coalesce(name_parts[1], labels_option)));
    column_option := coalesce(column_option, replace(substring(name_parts[2] FROM '^"(.+)"$'), '""', '"'), name_parts[2]);
    LOOP  -- The run that held the lock may have recreated the table, so the name is resolved again.
        plan := pgdbscan._find_source(plan);
        EXIT WHEN lock_key = hashtextextended('pgdbscan ' || (plan->>'name'), 0);
        lock_key := hashtextextended('pgdbscan ' || (plan->>'name'), 0);
        IF plan ? 'writes' THEN
            PERFORM pg_advisory_xact_lock(lock_key);
        ELSIF NOT pg_try_advisory_xact_lock_shared(lock_key) THEN
            PERFORM pg_advisory_xact_lock_shared(lock_key);
            IF plan->'request' ? 'can_restart' THEN
                RAISE serialization_failure USING MESSAGE = format('%s was written after this snapshot was taken', plan->>'name');
            END IF;
        END IF;
    END LOOP;

    plan := pgdbscan._list_outputs(plan, plan->>'relation');
    output_columns := ARRAY(SELECT coalesce(value->>'column', '') FROM jsonb_array_elements(plan->'outputs') ORDER BY 1);
    IF column_option IS NULL AND cardinality(output_columns) > 1 AND output_columns[1] <> '' THEN
        RAISE invalid_parameter_value USING HINT = 'Choose one with the option column.',
            MESSAGE = format('%s has several label columns: %s', plan->>'name', array_to_string(output_columns, ', '));
    END IF;
    column_option := coalesce(column_option, output_columns[1]);
    plan := pgdbscan._load_metadata(plan, column_option);
    plan := plan || jsonb_build_object('labels_name', concat_ws('.', plan->>'name', nullif(column_option, '')));
    IF NOT plan ? 'metadata' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s holds no labels that this version of pgdbscan wrote', plan->>'labels_name'),
            HINT = 'Name the table that cluster wrote with the option into, or the table to which it wrote a column.';
    ELSIF plan->'metadata' ? 'error' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('the run metadata of %s is damaged: %s', plan->>'labels_name', plan#>>'{metadata,error}'),
            HINT = 'Restore the relations named _pgdbscan_* with the output, or cluster again with overwrite.';
    END IF;
END;
$body$;

-- Returns the documented entries of the run metadata of the output that the options name.
CREATE OR REPLACE FUNCTION pgdbscan._select_metadata(plan jsonb, OUT public_entries jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    plan := pgdbscan._find_metadata(plan);
    SELECT jsonb_object_agg(key, value) INTO public_entries FROM jsonb_each(plan->'metadata')
    WHERE key IN ('format', 'parameters', 'run', 'view');
END;
$body$;
