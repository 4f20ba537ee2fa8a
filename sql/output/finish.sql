-- Writes the output of a run, whose clusters are numbered from 0 in "stage". `run_totals` has its counts and checksum,
-- except those that an incremental refresh has already put in "run".
CREATE OR REPLACE FUNCTION pgdbscan._finish_run(INOUT plan jsonb, run_totals jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    previous_totals jsonb := plan#>'{metadata,run}';
BEGIN
    plan := pgdbscan._complete_stage(plan, run_totals);
    plan := pgdbscan._finish_output(jsonb_set(plan, '{run,ids_used}', plan->'ids_used'));
    IF plan ? 'new_footprints' THEN
        PERFORM pgdbscan._write_footprints(plan, previous_totals);
    END IF;
END;
$body$;

-- Gives the clusters in "stage" their final ids. A dry run ends here, before any statement alters or replaces the output.
CREATE OR REPLACE FUNCTION pgdbscan._complete_stage(INOUT plan jsonb, run_totals jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    plan := plan || jsonb_build_object('run', run_totals || coalesce(plan->'run', '{}'));
    IF NOT plan ? 'request' THEN
        plan := pgdbscan._validate_tracking(plan);
    END IF;
    plan := pgdbscan._sample_keys(plan);
    IF plan->'options' ? 'keep_ids' THEN
        plan := pgdbscan._check_key_continuity(plan);
        plan := pgdbscan._keep_ids(plan);
    ELSE
        plan := plan || jsonb_build_object('ids_used', greatest(plan->'ids_used', plan#>'{run,clusters}'));
    END IF;
END;
$body$;

-- Executes "finish_statements", writes the run metadata and drops the temporary tables.
CREATE OR REPLACE FUNCTION pgdbscan._finish_output(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    finish_statement text;
BEGIN
    -- The triggers of tracked labels log any other write to them.
    PERFORM set_config('pgdbscan.writing', (plan ? 'tracking')::text, true);
    FOR finish_statement IN SELECT jsonb_array_elements_text(plan->'finish_statements') LOOP
        PERFORM pgdbscan._execute_statement(plan, finish_statement);
    END LOOP;
    PERFORM set_config('pgdbscan.writing', '', true);
    plan := pgdbscan._write_metadata(plan);
    PERFORM pgdbscan._drop_temporary_tables(plan);
END;
$body$;

-- Inserts the rows of `rows_query` into "stage", and finishes the output. It records which run of the labels was read,
-- or "label_runs" if the plan has that.
CREATE OR REPLACE FUNCTION pgdbscan._write_table(INOUT plan jsonb, rows_query text) LANGUAGE plpgsql AS $body$
DECLARE
    labels_plan jsonb := coalesce(plan->'clustered_plan', plan);
    run_totals jsonb;
BEGIN
    PERFORM pgdbscan._execute_statement(plan, format('INSERT INTO %s %s', plan->>'stage', rows_query));
    run_totals := pgdbscan._execute_query(plan, format('SELECT pg_catalog.jsonb_build_object(''rows'', pg_catalog.count(*)) FROM %s', plan->>'stage'));
    run_totals := run_totals || jsonb_build_object('label_runs', coalesce(plan->'label_runs',
        (SELECT jsonb_build_object(labels_plan->>'labels_name', labels_plan#>'{label_metadata,run,finished_at}') WHERE labels_plan ? 'labels_name')));
    -- Unlike its name, the marker of a label table shows that the table was renamed.
    run_totals := run_totals || jsonb_strip_nulls(jsonb_build_object(
        'label_marker', substring(labels_plan#>>'{label_metadata,view}' FROM '_pgdbscan_[0-9a-z]+$') || '_table'));
    plan := pgdbscan._finish_output(plan || jsonb_build_object('run', run_totals));
END;
$body$;

-- Drops a run's temporary tables and views, whose names have the same suffix as "copy_table". ON COMMIT DROP is not
-- enough, because the caller's transaction may be long and contain many runs.
CREATE OR REPLACE FUNCTION pgdbscan._drop_temporary_tables(plan jsonb) RETURNS void LANGUAGE plpgsql AS $body$
DECLARE
    temporary_relation pg_class;
BEGIN
    FOR temporary_relation IN
        SELECT * FROM pg_class
        WHERE relnamespace = pg_my_temp_schema() AND relkind IN ('v', 'r')
            AND relname = ANY (ARRAY(
                SELECT 'pgdbscan_' || purpose || right(plan->>'copy_table', 33)
                FROM unnest('{rows,labels,numbered,inputs,scope,pairs}'::text[]) AS purpose)::name[])
            AND NOT (plan @> '{"keeps_copy": true}' AND relname ~ '_rows_')
        ORDER BY relkind DESC
    LOOP
        EXECUTE format('DROP %s pg_temp.%I', CASE temporary_relation.relkind WHEN 'v' THEN 'VIEW' ELSE 'TABLE' END, temporary_relation.relname);
    END LOOP;
END;
$body$;
