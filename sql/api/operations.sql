-- The public functions list_outputs, get_status and drop_output. Python runs the same plan steps.

-- Runs `operation` (list, status or drop) with the options in `request`, and returns its result.
CREATE OR REPLACE FUNCTION pgdbscan._run_operation(operation text, request jsonb, caller_path text) RETURNS jsonb LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET jit = off SET extra_float_digits = 1
AS $body$
DECLARE
    plan jsonb := pgdbscan._build_label_plan(request, caller_path);
BEGIN
    RETURN CASE operation
        WHEN 'list' THEN pgdbscan._list_readable_outputs()
        WHEN 'status' THEN pgdbscan._plan_status(plan)->'status'
        WHEN 'drop' THEN pgdbscan._retry_on_lock_timeout('pgdbscan._drop_outputs($1)', plan) END;
END;
$body$;

CREATE OR REPLACE FUNCTION pgdbscan.list_outputs() RETURNS TABLE (
    output text, algorithm text, source text, labels text[], "rows" bigint, finished_at timestamptz, error text
) LANGUAGE plpgsql AS $body$
BEGIN
    RETURN QUERY SELECT * FROM pg_catalog.jsonb_to_recordset(pgdbscan._run_operation('list', '{}', '')) AS listed (
        output pg_catalog.text, algorithm pg_catalog.text, source pg_catalog.text, labels pg_catalog.text[], "rows" bigint,
        finished_at pg_catalog.timestamptz, error pg_catalog.text);
END;
$body$;

CREATE OR REPLACE FUNCTION pgdbscan.get_status(output text, "column" text DEFAULT NULL, trust boolean DEFAULT false)
RETURNS jsonb LANGUAGE plpgsql AS $body$
BEGIN
    RETURN pgdbscan._run_operation('status', pg_catalog.jsonb_build_object('labels', output, 'column', "column", 'trust', trust),
        pg_catalog.current_setting('search_path'));
END;
$body$;

CREATE OR REPLACE FUNCTION pgdbscan.drop_output(
    output text, "column" text DEFAULT NULL, summaries boolean DEFAULT false, force boolean DEFAULT false
) RETURNS SETOF text LANGUAGE plpgsql AS $body$
BEGIN
    RETURN QUERY SELECT pg_catalog.jsonb_array_elements_text(pgdbscan._run_operation('drop', pg_catalog.jsonb_build_object(
        'labels', output, 'column', "column", 'summaries', summaries, 'force', force), pg_catalog.current_setting('search_path')));
END;
$body$;

COMMENT ON FUNCTION pgdbscan.list_outputs IS 'One row for each output that the role may read.';
COMMENT ON FUNCTION pgdbscan.get_status IS 'The parameters, run time, counts and tracking backlog of an output, and whether it is stale.';
COMMENT ON FUNCTION pgdbscan.drop_output IS 'Drops an output with its metadata and tracking. Returns the names of the dropped outputs.';
