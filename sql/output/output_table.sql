-- Adds "stage" and "finish_statements" for any output table. `select_list` selects its columns from "rows". The plan's
-- "labels" is the query for its rows, and "not_null_column" is one of its columns outside the key.
CREATE OR REPLACE FUNCTION pgdbscan._prepare_output_table(INOUT plan jsonb, select_list text) LANGUAGE plpgsql AS $body$
DECLARE
    target text := plan->>'target';
    existing_oid oid := (
        SELECT oid FROM pg_class WHERE relnamespace = (plan->>'target_schema')::oid AND relname = plan->>'target_name');
    needs_stage boolean := existing_oid IS NOT NULL OR plan->>'labels' <> 'TABLE ' || (plan->>'stage');
    create_statements text[];
BEGIN
    plan := plan || jsonb_build_object('rewrite', false);
    IF needs_stage THEN
        PERFORM pgdbscan._create_stage(plan, select_list);
    END IF;
    IF existing_oid IS NOT NULL THEN
        PERFORM pgdbscan._check_target_not_read(plan, existing_oid);
        plan := pgdbscan._check_existing_table(plan, existing_oid);
        plan := pgdbscan._prepare_ids(plan, 'cluster_id');
    END IF;
    IF plan @> '{"rewrite": true}' THEN
        plan := pgdbscan._plan_rewrite(plan);
    ELSIF NOT has_schema_privilege((plan->>'target_schema')::oid, 'CREATE') THEN
        RAISE insufficient_privilege USING MESSAGE = format('role %I may not create %s', current_user, target),
            HINT = format('Write to another schema, or have this granted: GRANT CREATE ON SCHEMA %s TO %I;',
                (plan->>'target_schema')::oid::regnamespace, current_user);
    ELSE
        IF NOT needs_stage THEN  -- the labels are written directly to the target
            PERFORM pgdbscan._execute_statement(plan, format('CREATE TABLE %s AS SELECT %s FROM %s AS source_rows WITH NO DATA',
                target, select_list, plan->>'rows'));
            plan := plan || jsonb_build_object('stage', target);
        ELSE
            create_statements := CASE WHEN existing_oid IS NOT NULL THEN ARRAY['DROP TABLE ' || target] END
                || format('CREATE TABLE %s AS %s', target, plan->>'labels');
        END IF;
        plan := plan || jsonb_build_object('finish_statements', create_statements || format('ALTER TABLE %s ADD PRIMARY KEY (%s)', target, plan->>'key_list'));
    END IF;
END;
$body$;

-- Checks the existing output table `existing_oid`. Sets "rewrite" if it can be updated in place, and otherwise raises
-- an error unless it may be dropped and replaced.
CREATE OR REPLACE FUNCTION pgdbscan._check_existing_table(INOUT plan jsonb, existing_oid oid)
LANGUAGE plpgsql AS $body$
<<step>>
DECLARE
    old_table pg_class := (SELECT pg_class FROM pg_class WHERE oid = existing_oid);
    old_parameters jsonb;
    column_definitions text[] := ARRAY(
        SELECT (SELECT string_agg(format('%I %s', attname, format_type(atttypid, atttypmod)), ', ' ORDER BY attnum)
            FROM pg_attribute WHERE attrelid = compared_oid AND attnum > 0 AND NOT attisdropped)
        FROM unnest(ARRAY[old_table.oid, (plan->>'stage')::regclass::oid]) AS compared_oid);
    conflict text;
BEGIN
    IF old_table.relkind <> 'r' OR old_table.relispartition THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s exists, and is not a plain table', plan->>'target'), HINT = 'Choose another name.';
    END IF;

    plan := pgdbscan._list_outputs(plan, old_table.oid::text);
    plan := pgdbscan._load_metadata(plan, '');
    old_parameters := plan#>'{metadata,parameters}';
    plan := plan || jsonb_build_object('is_owner', pg_has_role(old_table.relowner, 'USAGE'));
    conflict := CASE
        WHEN plan->'metadata' ? 'error' THEN 'has damaged run metadata: ' || (plan#>>'{metadata,error}')
        WHEN old_parameters IS NULL THEN 'exists, and was not written by this version of pgdbscan'
        WHEN old_parameters->'output' IS DISTINCT FROM plan#>'{parameters,output}'
            THEN format('holds the result of %s', coalesce(old_parameters->>'output', old_parameters->>'algorithm', 'cluster'))
        WHEN column_definitions[1] IS DISTINCT FROM column_definitions[2]
            THEN format('has the columns (%s), but this run would write (%s)', column_definitions[1], column_definitions[2])
        WHEN old_parameters->'key' <> plan->'key'
            THEN format('has the key %s, but this run has %s', old_parameters->'key', plan->'key') END;
    IF conflict IS NULL THEN
        SELECT old_parameters->>source_option INTO conflict FROM unnest('{labels,old_labels,new_labels,source,query}'::text[]) AS source_option
        WHERE old_parameters->source_option <> coalesce(plan->'parameters'->source_option, 'null');
        IF FOUND AND NOT plan @> '{"options": {"overwrite": true}}' THEN
            RAISE invalid_parameter_value USING HINT = 'Choose another name, or set overwrite to replace its rows.',
                MESSAGE = format('%s holds the output for another source: %s', plan->>'target', conflict);
        END IF;
        plan := plan || jsonb_build_object('rewrite', true, 'has_changed_parameters', old_parameters <> plan->'parameters');
        plan := pgdbscan._check_metadata_privilege(plan);
        EXIT step;
    ELSIF NOT plan @> '{"options": {"overwrite": true}}' THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%s %s', plan->>'target', conflict),
            HINT = 'Choose another name, or set overwrite to drop that table and all its data.';
    END IF;
    BEGIN  -- A trial, rolled back immediately so that readers are not blocked during clustering.
        IF plan ? 'is_dry_run' THEN  -- Readers would queue behind a waiting DROP, so a table in use is not tested.
            EXECUTE format('LOCK TABLE %s NOWAIT', plan->>'target');
        END IF;
        EXECUTE 'DROP TABLE ' || (plan->>'target');
        RAISE SQLSTATE 'P0DBS';
    EXCEPTION
        WHEN SQLSTATE 'P0DBS' THEN NULL;
        WHEN lock_not_available THEN
            IF NOT plan ? 'is_dry_run' THEN
                RAISE;
            END IF;
        WHEN dependent_objects_still_exist OR insufficient_privilege THEN
            GET STACKED DIAGNOSTICS conflict = PG_EXCEPTION_DETAIL;
            RAISE invalid_parameter_value USING HINT = 'Choose another name, or have its owner drop it first.',
                MESSAGE = format('%s cannot be replaced: %s', plan->>'target', coalesce(nullif(conflict, ''), SQLERRM));
    END;
END;
$body$;
