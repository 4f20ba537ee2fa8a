-- Writes the run metadata of an output, in format 2. `metadata.sql` describes the format.

-- Refuses an output whose metadata relations must be created in a schema where the role may not create them.
CREATE OR REPLACE FUNCTION pgdbscan._check_metadata_privilege(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    output_schema regnamespace := (SELECT relnamespace FROM pg_class WHERE oid = (plan->>'target')::regclass);
BEGIN
    IF plan @> '{"is_owner": true}' AND NOT has_schema_privilege(output_schema, 'CREATE') AND (plan#>>'{metadata,view}' IS NULL
        OR plan#>>'{metadata,kind_column}' IS DISTINCT FROM plan#>>'{options,kind_column}')
    THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('role %I may not create the run metadata of %s in schema %s', current_user, plan->>'target', output_schema),
            HINT = format('GRANT CREATE ON SCHEMA %s TO %I;', output_schema, current_user);
    END IF;
END;
$body$;

-- Stores "parameters" as the parameters, "run", "sample" and "unclustered_keys" for the output "target", which is complete.
-- It deletes the cluster statistics and the footprints of the previous run.
CREATE OR REPLACE FUNCTION pgdbscan._write_metadata(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
<<step>>
DECLARE
    finish_time timestamptz := clock_timestamp();
    entry_prefix text := format('unclustered %s ', gen_random_uuid());
    new_entries jsonb := jsonb_strip_nulls(jsonb_build_object('sample', plan->'sample', 'run', coalesce(plan->'run', '{}')
        || jsonb_build_object('algorithm', coalesce(plan#>>'{parameters,output}', plan#>>'{parameters,algorithm}', 'dbscan'),
            'version', plan->'version', 'invalid_rows', plan->'invalid_rows',
            'finished_at', to_char(finish_time AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"'),
            'seconds', round(extract(epoch FROM finish_time) - (plan->>'start_epoch')::numeric, 3))));
BEGIN
    IF plan @> '{"is_owner": false}' THEN
        EXIT step WHEN plan#>>'{metadata,view}' IS NULL;  -- Only the owner can convert format 1.
    ELSE
        plan := pgdbscan._create_metadata_relations(plan);
        new_entries := new_entries || jsonb_build_object('parameters', plan->'parameters');
    END IF;
    EXECUTE format('DELETE FROM %s WHERE $1 ? name OR name ~ ''^(statistics|footprints) ''', plan#>>'{metadata,view}') USING new_entries;
    EXECUTE format('INSERT INTO %s SELECT * FROM jsonb_each($1)', plan#>>'{metadata,view}') USING new_entries;
    IF plan ? 'unclustered_keys' THEN  -- The query may read the old entries, so those are deleted afterwards.
        PERFORM pgdbscan._execute_statement(plan, format($sql$
            INSERT INTO %s SELECT pg_catalog.concat(%L, batch_number), pg_catalog.to_jsonb(pg_catalog.string_agg(key_hash::pg_catalog.text, ','))
            FROM (SELECT key_hash, pg_catalog.row_number() OVER () / 100000 AS batch_number FROM (%s) AS unclustered (key_hash)) AS batches
            GROUP BY batch_number$sql$, plan#>>'{metadata,view}', entry_prefix, plan->>'unclustered_keys'));
    END IF;
    EXECUTE format('DELETE FROM %s WHERE starts_with(name, ''unclustered '') AND NOT starts_with(name, $1)', plan#>>'{metadata,view}')
        USING entry_prefix;
    PERFORM pgdbscan._drop_orphaned_metadata();
END;
$body$;

-- Creates whichever of the markers, the table and the view is missing, and sets the "view" of "metadata".
CREATE OR REPLACE FUNCTION pgdbscan._create_metadata_relations(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    output_class pg_class := (SELECT pg_class FROM pg_class WHERE oid = (plan->>'target')::regclass);
    -- The relations are replaced if the table was dropped for this run, or has another owner or schema than they have.
    is_reused boolean := EXISTS (
        SELECT FROM pg_class WHERE oid = (plan#>>'{metadata,view}')::regclass AND (plan#>>'{metadata,relation}')::oid = output_class.oid
            AND (relowner = output_class.relowner AND relnamespace = output_class.relnamespace
                OR NOT has_schema_privilege(output_class.relowner, output_class.relnamespace, 'CREATE'))
            -- The view of an earlier release would show footprints to every reader.
            AND CASE WHEN plan ? 'new_footprints' THEN pg_get_viewdef(oid) ~ 'footprints' ELSE true END);
    name_prefix text := CASE WHEN is_reused THEN plan#>>'{metadata,prefix}'
        ELSE '_pgdbscan_' || right(gen_random_uuid()::text, 12) END;
    qualified_prefix text := output_class.relnamespace::regnamespace || '.' || name_prefix;
    marker_type text := CASE WHEN plan->'options' ? 'into' THEN 'table' ELSE 'column' END;
    marked_columns jsonb := jsonb_strip_nulls(CASE WHEN plan->'options' ? 'into'
        THEN jsonb_build_object('table', CASE plan#>>'{options,output}' WHEN 'compare' THEN 'change' ELSE 'cluster_id' END)
        ELSE jsonb_build_object('column', plan#>'{options,column}', 'kind', plan#>'{options,kind_column}') END);
    ddl_statement text;
BEGIN
    FOR ddl_statement IN
        -- The markers of any other run on these columns, and a comment in format 1.
        SELECT format('DROP SEQUENCE %s', objid::regclass)
        FROM pg_depend JOIN pg_class ON pg_class.oid = objid JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
        WHERE classid = 'pg_class'::regclass AND refclassid = classid AND refobjid = output_class.oid AND relkind = 'S'
            AND relname ~ '^_pgdbscan_[0-9a-f]{12}_(table|column|kind)$'
            AND attname IN (SELECT value FROM jsonb_each_text(marked_columns))
            AND marked_columns->>replace(relname, name_prefix || '_', '') IS DISTINCT FROM attname
        UNION ALL
        SELECT format('COMMENT ON %s IS NULL', coalesce(
            'COLUMN ' || (plan->>'target') || '.' || quote_ident(attname), 'TABLE ' || (plan->>'target')))
        FROM pg_description LEFT JOIN pg_attribute ON attrelid = objoid AND attnum = objsubid
        WHERE classoid = 'pg_class'::regclass AND objoid = output_class.oid AND description ~ '^\{.*"pgdbscan": 1[,}]'
            AND CASE marker_type WHEN 'table' THEN objsubid = 0 ELSE attname IN (SELECT value FROM jsonb_each_text(marked_columns)) END
        UNION ALL
        SELECT format('CREATE SEQUENCE %1$s MINVALUE 0; ALTER SEQUENCE %1$s OWNER TO %2$s; ALTER SEQUENCE %1$s OWNED BY %3$s.%4$I;'
            ' GRANT SELECT ON %1$s TO PUBLIC',  -- pg_dump reads it
            qualified_prefix || '_' || key, output_class.relowner::regrole, plan->>'target', value)
        FROM jsonb_each_text(marked_columns) WHERE to_regclass(qualified_prefix || '_' || key) IS NULL
    LOOP
        EXECUTE ddl_statement;
    END LOOP;
    IF NOT is_reused THEN
        plan := plan || jsonb_build_object('metadata', jsonb_build_object('view', qualified_prefix,
            'marker', (qualified_prefix || '_' || marker_type)::regclass::oid, 'view_owner', output_class.relowner));
        PERFORM pgdbscan._create_metadata_view(plan);
    END IF;
    IF (SELECT seqstart FROM pg_sequence WHERE seqrelid = (qualified_prefix || '_' || marker_type)::regclass) <> (plan#>>'{run,ids_used}')::bigint THEN
        EXECUTE format('ALTER SEQUENCE %s_%s START %s', qualified_prefix, marker_type, (plan#>>'{run,ids_used}')::bigint);
    END IF;
END;
$body$;

-- Creates the table and the view that "metadata" names. Privileges follow the marked column: a role that may read it
-- sees the entries, one that may update it may replace all but "parameters", and its owner may replace those too.
-- Footprints reveal locations that a column privilege or a policy may hide, so only the owner can read or write them.
CREATE OR REPLACE FUNCTION pgdbscan._create_metadata_view(plan jsonb) RETURNS void LANGUAGE plpgsql AS $body$
DECLARE
    metadata_view text := plan#>>'{metadata,view}';
    -- The marker is a value, not a dependency, so that DROP TABLE needs no CASCADE. A dump writes a regclass as its name.
    marked_column text := format('SELECT FROM %s_data AS header JOIN pg_class ON pg_class.oid = header.marker'
        ' JOIN pg_depend ON classid = pg_class.tableoid AND objid = pg_class.oid AND deptype = ''a'''
        ' WHERE relname = %L AND has_schema_privilege(relnamespace, ''USAGE'')',
        metadata_view, (SELECT relname FROM pg_class WHERE oid = (plan#>>'{metadata,marker}')::oid));
    write_condition text := '%1$s.name <> ''format'' AND EXISTS (%2$s AND (pg_has_role(relowner, ''USAGE'')'
        ' OR %1$s.name <> ''parameters'' AND NOT starts_with(%1$s.name, ''footprints '') AND has_column_privilege(refobjid, refobjsubid::smallint, ''UPDATE'')))';
BEGIN
    EXECUTE format($sql$
        CREATE TABLE %1$s_data (name text PRIMARY KEY, value jsonb NOT NULL, marker regclass);
        ALTER TABLE %1$s_data ALTER value SET STORAGE EXTERNAL;  -- Large entries are digits, which compress slowly.
        INSERT INTO %1$s_data VALUES ('format', '2', %2$L::oid);
        CREATE VIEW %1$s WITH (security_barrier) AS SELECT name, value FROM %1$s_data
            WHERE EXISTS (%3$s AND has_column_privilege(refobjid, refobjsubid::smallint, 'SELECT'))
                AND (NOT starts_with(name, 'footprints ') OR EXISTS (%3$s AND pg_has_role(relowner, 'USAGE')));
        CREATE RULE insert_entry AS ON INSERT TO %1$s DO INSTEAD INSERT INTO %1$s_data SELECT new.name, new.value WHERE %4$s;
        CREATE RULE delete_entry AS ON DELETE TO %1$s DO INSTEAD DELETE FROM %1$s_data AS entry WHERE entry.name = old.name AND %5$s;
        COMMENT ON VIEW %1$s IS 'Run metadata of a pgdbscan output.';
        ALTER TABLE %1$s_data OWNER TO %6$s;
        ALTER VIEW %1$s OWNER TO %6$s$sql$,
        metadata_view, plan#>>'{metadata,marker}', marked_column, format(write_condition, 'new', marked_column),
        format(write_condition, 'entry', marked_column), (plan#>>'{metadata,view_owner}')::oid::regrole);
    -- Default privileges may have granted access to either relation.
    EXECUTE format('REVOKE ALL ON %1$s, %1$s_data FROM %2$s', metadata_view, concat_ws(', ', 'PUBLIC', (
        SELECT string_agg(DISTINCT grantee::regrole::text, ', ') FROM pg_class, aclexplode(relacl)
        WHERE oid IN (metadata_view::regclass, (metadata_view || '_data')::regclass) AND grantee NOT IN (0, relowner))));
    EXECUTE format('GRANT SELECT, INSERT, DELETE ON %s TO PUBLIC', metadata_view);
END;
$body$;

-- Drops the caller's metadata relations that no output refers to any more. One that is in use is left for a later run.
CREATE OR REPLACE FUNCTION pgdbscan._drop_orphaned_metadata() RETURNS void LANGUAGE plpgsql AS $body$
DECLARE
    orphaned_view text;
BEGIN
    FOR orphaned_view IN
        SELECT candidate.oid::regclass FROM pg_class AS candidate
        WHERE relname ~ '^_pgdbscan_[0-9a-f]{12}$' AND relkind = 'v' AND pg_has_role(relowner, 'USAGE')
            AND NOT pg_is_other_temp_schema(relnamespace) AND NOT EXISTS (
                SELECT FROM pg_class AS marker
                WHERE marker.relname = ANY (ARRAY[candidate.relname || '_table', candidate.relname || '_column']::name[]))
    LOOP
        BEGIN  -- Locking the view would also lock the system catalogs that it reads.
            EXECUTE format('LOCK TABLE %1$s_data IN ACCESS EXCLUSIVE MODE NOWAIT; DROP VIEW %1$s; DROP TABLE %1$s_data;'
                || CASE WHEN to_regclass(orphaned_view || '_kind') IS NULL THEN '' ELSE ' DROP SEQUENCE %1$s_kind' END, orphaned_view);
        EXCEPTION WHEN lock_not_available OR undefined_table OR dependent_objects_still_exist OR insufficient_privilege THEN
            NULL;
        END;
    END LOOP;
END;
$body$;
