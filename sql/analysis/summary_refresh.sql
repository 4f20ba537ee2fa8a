-- Keeps stored summaries consistent with their labels.

-- Returns whether the options name a summary. It keeps no lock, because a summary must be locked after its labels.
CREATE OR REPLACE FUNCTION pgdbscan._is_summary(plan jsonb, OUT names_summary boolean) LANGUAGE plpgsql AS $body$
BEGIN
    plan := pgdbscan._find_metadata(plan);
    RAISE SQLSTATE 'P0DBS';
EXCEPTION WHEN SQLSTATE 'P0DBS' THEN
    names_summary := plan @> '{"metadata": {"parameters": {"output": "summarize"}}}';
END;
$body$;

-- Writes the summary that the options name again, with its recorded options. Returns the plan of `_summarize`.
CREATE OR REPLACE FUNCTION pgdbscan._refresh_summary(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    summary_plan jsonb;
    summary_hint text;
BEGIN
    BEGIN
        summary_plan := pgdbscan._find_metadata(plan);
        RAISE SQLSTATE 'P0DBS';  -- Releases the lock on the summary, which `_summarize` takes after that on the labels.
    EXCEPTION WHEN SQLSTATE 'P0DBS' THEN
        summary_plan := pgdbscan._check_trust(summary_plan || '{"writes": true}');
    END;
    plan := plan || jsonb_build_object('options', jsonb_build_object('into', summary_plan->'name') || (
        SELECT jsonb_object_agg(key, value) FROM (
            SELECT * FROM jsonb_each(summary_plan#>'{metadata,parameters}') WHERE key IN ('labels', 'count_by', 'aggregates', 'outline')
            UNION ALL SELECT * FROM jsonb_each(plan->'options') WHERE key IN ('trust', 'allow_stale')) AS summary_options));
    BEGIN
        plan := pgdbscan._summarize(plan);
        IF current_setting('transaction_isolation') ~ '^read' THEN
            plan := pgdbscan._verify_labels(plan);
        END IF;
    EXCEPTION WHEN invalid_parameter_value THEN
        GET STACKED DIAGNOSTICS summary_hint = PG_EXCEPTION_HINT;
        RAISE invalid_parameter_value USING MESSAGE = format('cannot refresh %s: %s', summary_plan->>'name', SQLERRM),
            HINT = CASE WHEN summary_hint ~ 'set overwrite' THEN 'Run summarize itself, with overwrite.' ELSE summary_hint END;
    END;
END;
$body$;

-- Returns the summaries, as `_find_summaries` does, of the labels that the run of `plan` has rewritten.
CREATE OR REPLACE FUNCTION pgdbscan._find_stale_summaries(plan jsonb, OUT stale_summaries jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    stale_summaries := pgdbscan._find_summaries(
        concat_ws('.', (plan->>'target')::regclass, plan#>>'{options,column}'), (plan->>'target')::regclass);
END;
$body$;

-- Refreshes the own summaries of the labels that the refresh of `plan` has written, and returns their names.
CREATE OR REPLACE FUNCTION pgdbscan._refresh_own_summaries(plan jsonb, OUT refreshed_names text[]) LANGUAGE plpgsql AS $body$
DECLARE
    labels_summaries jsonb;
    refreshed_name text;
BEGIN
    labels_summaries := pgdbscan._find_stale_summaries(plan);
    refreshed_names := ARRAY(SELECT value->>'output' FROM jsonb_array_elements(labels_summaries) WHERE value @> '{"is_own": true}');
    FOREACH refreshed_name IN ARRAY refreshed_names LOOP
        PERFORM pgdbscan._refresh_summary(jsonb_build_object('search_path', plan->'search_path', 'version', plan->'version',
            'options', (plan->'request') - 'column' || jsonb_build_object('labels', refreshed_name)));
    END LOOP;
END;
$body$;

-- Returns a warning for each summary that the run of `plan` leaves stale.
CREATE OR REPLACE FUNCTION pgdbscan._list_summary_warnings(plan jsonb, OUT summary_warnings text[]) LANGUAGE plpgsql AS $body$
DECLARE
    labels_summaries jsonb;
BEGIN
    labels_summaries := pgdbscan._find_stale_summaries(plan);
    summary_warnings := ARRAY(
        SELECT format('the summary %1$s is now stale; update it with: pgdbscan refresh %1$s', value->>'output')
        FROM jsonb_array_elements(labels_summaries) WHERE NOT (value @> '{"is_own": true}' AND plan @> '{"request": {"summaries": true}}'));
END;
$body$;

-- Refuses the summary of "metadata" if it is known to be stale, unless the option allow_stale is set.
CREATE OR REPLACE FUNCTION pgdbscan._verify_summary(plan jsonb) RETURNS void LANGUAGE plpgsql AS $body$
DECLARE
    summary_state jsonb;
BEGIN
    summary_state := pgdbscan._compare_label_runs(plan->'metadata');
    IF summary_state @> '{"stale": true}' AND NOT plan @> '{"request": {"allow_stale": true}}' THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%s is stale: %s', plan->>'name', summary_state->>'reason'),
            HINT = format('Run: pgdbscan refresh %s. To use the summary as it is, set the option allow_stale.', plan->>'name');
    END IF;
END;
$body$;
