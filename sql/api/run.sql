-- The implementation of the public functions that run an algorithm. The search path has only pg_catalog, and the caller's
-- is passed in the plan. Generic plans keep the planner from copying large arrays into each query.

-- Returns the plan of a run with the options in `request`.
CREATE OR REPLACE FUNCTION pgdbscan._plan_request(request jsonb, caller_path text) RETURNS jsonb LANGUAGE plpgsql AS $body$
DECLARE
    explicit_options jsonb := pgdbscan._parse_request(request);
    plan jsonb;
BEGIN
    IF explicit_options ? 'algorithm' THEN
        PERFORM pgdbscan._require_plpython(explicit_options);
    END IF;
    plan := pgdbscan._plan_run(pgdbscan._resolve_view_names(jsonb_build_object('options', explicit_options - 'memory_limit',
        'search_path', caller_path, 'version', pgdbscan.version(), 'memory_limit', explicit_options->'memory_limit')));
    IF plan ? 'hierarchy' THEN
        PERFORM pgdbscan._check_hierarchy(plan::text);
    END IF;
    RETURN plan || '{"reports_diagnostics": true}';
END;
$body$;

-- Reads the rows that `_number_rows` planned, whose query may refer to `arguments` as $1, and runs the plan's algorithm.
-- Each result is a chunk of the rows. "clusters" is the total in every chunk, and the other counts and the checksums add up.
CREATE OR REPLACE FUNCTION pgdbscan._run_algorithm(plan jsonb, arguments pgdbscan._rows DEFAULT NULL)
RETURNS SETOF pgdbscan._run_output LANGUAGE plpgsql AS $body$
DECLARE
    run_output pgdbscan._run_output := CASE WHEN plan ? 'hierarchy' THEN pgdbscan._run_hierarchy(plan)
        ELSE pgdbscan._label_rows_with_kernels(plan, arguments) END;
BEGIN
    IF (run_output.labels).clusters IS NULL THEN
        RETURN QUERY SELECT * FROM pgdbscan._label_rows(plan, arguments);
    ELSE
        RETURN NEXT run_output;
    END IF;
END;
$body$;

-- Clusters a source with an integer key, and returns its labels.
CREATE OR REPLACE FUNCTION pgdbscan._cluster_rows(request jsonb, caller_path text) RETURNS SETOF pgdbscan._run_output
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET jit = off SET work_mem = '256MB' SET plan_cache_mode = force_generic_plan
SET extra_float_digits = 1
AS $body$
DECLARE
    plan jsonb := pgdbscan._plan_request(request, caller_path);
BEGIN
    IF plan @> '{"integer_key": false}' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('the key of %s is %s, but this function returns one integer as id', plan->>'name', plan->'key'),
            HINT = format('Name an integer column with the option key, or use pgdbscan.%s_into, which accepts any key.',
                coalesce(request->>'algorithm', 'cluster'));
    END IF;
    RETURN QUERY SELECT * FROM pgdbscan._run_algorithm(pgdbscan._number_rows(plan));
END;
$body$;

-- Clusters a source, writes a label table or label columns, and returns the counts and the id changes.
CREATE OR REPLACE FUNCTION pgdbscan._cluster_into(request jsonb, caller_path text)
RETURNS TABLE ("rows" bigint, clusters bigint, noise bigint, skipped bigint, changes jsonb)
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET jit = off SET work_mem = '256MB' SET plan_cache_mode = force_generic_plan
SET extra_float_digits = 1
AS $body$
DECLARE
    plan jsonb;
BEGIN
    IF coalesce(request->>'into', request->>'column') IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'no label table or column is given',
            HINT = 'Name a label table, or give NULL for it and "column" => ''cluster_id''.';
    END IF;
    plan := pgdbscan._write_labels(pgdbscan._plan_request(request, caller_path));
    RETURN QUERY SELECT totals.*, plan->'changes'
    FROM jsonb_to_record(plan->'run') AS totals ("rows" bigint, clusters bigint, noise bigint, skipped bigint);
END;
$body$;
