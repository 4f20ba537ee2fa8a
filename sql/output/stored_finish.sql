-- Finishing the output of a stored function. Python has its counterpart in pgdbscan/postgres/label_writer.py.

-- Writes the output from "stage". `run_totals` is as for `_finish_run`.
CREATE OR REPLACE FUNCTION pgdbscan._finish_labels(INOUT plan jsonb, run_totals jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    rewrites_output boolean := plan ? 'metadata';
    summary_warning text;
BEGIN
    IF plan @> '{"options": {"keep_ids": "location"}}' THEN
        plan := pgdbscan._pair_by_location(plan);
    END IF;
    IF plan @> '{"needs_triggers": true}' THEN
        plan := pgdbscan._start_tracking(plan, run_totals);
    END IF;
    IF plan->'options' ? 'column' THEN  -- Its updates compete with the source's writers for row locks.
        plan := pgdbscan._retry_on_lock_timeout(format('pgdbscan._finish_run($1, %L)', run_totals), plan);
    ELSE
        plan := pgdbscan._finish_run(plan, run_totals);
    END IF;
    IF rewrites_output THEN
        FOREACH summary_warning IN ARRAY pgdbscan._list_summary_warnings(plan) LOOP
            RAISE NOTICE '%', summary_warning;
        END LOOP;
    END IF;
END;
$body$;

-- After a run with keep_ids, adds "changes" from the temporary table "id_changes", and drops that table.
CREATE OR REPLACE FUNCTION pgdbscan._read_id_changes(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    id_changes jsonb;
BEGIN
    IF plan ? 'id_changes' THEN
        EXECUTE format($sql$SELECT jsonb_build_object('born', born, 'retired', retired,
            'merged', ARRAY(SELECT jsonb_build_object('id', unnest(merged_id), 'into', unnest(merged_into))),
            'split', ARRAY(SELECT jsonb_build_object('id', unnest(split_id), 'from', unnest(split_from)))) FROM %s$sql$,
            plan->>'id_changes') INTO id_changes;
        EXECUTE 'DROP TABLE ' || (plan->>'id_changes');
        plan := plan || jsonb_build_object('changes', id_changes);
    END IF;
END;
$body$;
