-- The public functions suggest and suggest_parameters. As in `cluster.sql`, they keep the caller's search path.

-- Returns the sweep for the plan's minpoints and time_eps.
CREATE OR REPLACE FUNCTION pgdbscan._sweep_eps(plan jsonb, usable_rows pgdbscan._rows, OUT sweep jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    -- With eps 1, the plan's "eps" is the size of the requested unit in the metric's unit.
    k_distances double precision[] := ARRAY(
        SELECT unnest(pgdbscan._compute_k_distances(plan, usable_rows)) / (plan->>'eps')::double precision);
    candidate jsonb;
BEGIN
    sweep := '[]';
    FOR candidate IN SELECT jsonb_array_elements(pgdbscan._generate_eps_candidates(plan, k_distances, usable_rows.has_non_points)) LOOP
        sweep := sweep || (candidate || pgdbscan._run_trial(pgdbscan._change_eps(plan, candidate->'number'), usable_rows));
        EXIT WHEN pgdbscan._is_sweep_saturated(sweep, usable_rows.has_non_points);
    END LOOP;
    LOOP
        candidate := pgdbscan._refine_eps(plan, sweep);
        EXIT WHEN candidate IS NULL;
        sweep := sweep || (candidate || pgdbscan._run_trial(pgdbscan._change_eps(plan, candidate->'number'), usable_rows));
    END LOOP;
    sweep := (SELECT jsonb_agg(trial ORDER BY trial->'number') FROM jsonb_array_elements(sweep) AS trial);
END;
$body$;

-- Returns one row for each trial. `variants` are combinations of minpoints and time_eps, by default only that of `request`.
CREATE OR REPLACE FUNCTION pgdbscan._sweep_variants(request jsonb, caller_path text, variants jsonb[] DEFAULT NULL) RETURNS TABLE (
    minpoints integer, time_eps text, eps text, clusters bigint, noise_share double precision, largest_share double precision,
    is_suggested boolean, reason text
) LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET jit = off SET work_mem = '256MB' SET plan_cache_mode = force_generic_plan
SET extra_float_digits = 1
AS $body$
DECLARE
    plan jsonb := pgdbscan._plan_suggestion(pgdbscan._resolve_view_names(jsonb_build_object(
        'search_path', caller_path, 'options', pgdbscan._parse_request(request || coalesce(variants[1], '{}') || '{"eps": 1}'))));
    variant_plans jsonb[] := CASE WHEN variants IS NULL THEN ARRAY[plan]
        ELSE ARRAY(SELECT pgdbscan._apply_variant(plan, unnest(variants))) END;
    variant_plan jsonb;
    usable_rows pgdbscan._rows := pgdbscan._read_usable_rows(plan);
    sweep jsonb;
    outcomes jsonb[];
BEGIN
    FOREACH variant_plan IN ARRAY variant_plans LOOP
        IF variant_plan->'tick_query' <> plan->'tick_query' THEN  -- The ticks of fractional times depend on time_eps.
            plan := variant_plan;
            usable_rows := pgdbscan._read_usable_rows(plan);
        END IF;
        sweep := pgdbscan._sweep_eps(variant_plan, usable_rows);
        outcomes := outcomes || jsonb_build_object('options', variant_plan->'options', 'sweep', sweep, 'choice', pgdbscan._choose_eps(variant_plan, sweep));
    END LOOP;
    RETURN QUERY
    SELECT (outcome#>>'{options,minpoints}')::integer, outcome#>>'{options,time_eps}', trial.*, is_best, CASE WHEN is_best THEN outcome#>>'{choice,reason}' END
    FROM (
        SELECT *, row_number() OVER (ORDER BY outcome#>'{choice,rank}', ordinal) = 1 AS is_best_variant
        FROM unnest(outcomes) WITH ORDINALITY AS numbered (outcome, ordinal) ORDER BY ordinal) AS ranked,
        jsonb_to_recordset(outcome->'sweep') AS trial (eps text, clusters bigint, noise_share double precision, largest_share double precision),
        CAST(is_best_variant AND trial.eps = outcome#>>'{choice,eps}' AS boolean) AS is_best;
END;
$body$;

CREATE OR REPLACE FUNCTION pgdbscan.suggest(
    source text DEFAULT NULL, minpoints integer DEFAULT NULL,
    unit text DEFAULT NULL, geom text DEFAULT NULL, key text[] DEFAULT NULL, filter text DEFAULT NULL,
    group_by text[] DEFAULT NULL, weight text DEFAULT NULL, time_column text DEFAULT NULL,
    time_eps anycompatible DEFAULT NULL::text, use_z boolean DEFAULT false, z text DEFAULT NULL,
    border boolean DEFAULT true, min_cluster_size integer DEFAULT NULL, measure text DEFAULT NULL, query text DEFAULT NULL,
    z_unit text DEFAULT NULL,
    on_invalid text DEFAULT 'error', keyless boolean DEFAULT false,
    clustered_share double precision DEFAULT NULL
) RETURNS TABLE (
    eps text, clusters bigint, noise_share double precision, largest_share double precision, is_suggested boolean, reason text
) LANGUAGE plpgsql AS $body$
BEGIN
    RETURN QUERY SELECT trial.eps, trial.clusters, trial.noise_share, trial.largest_share, trial.is_suggested, trial.reason
    FROM pgdbscan._sweep_variants(pgdbscan._build_request(
        'source', source, NULL, minpoints, unit, geom, key, filter, group_by, weight, time_column, time_eps,
        use_z, z, border, min_cluster_size, measure, z_unit, on_invalid, keyless) OPERATOR(pg_catalog.||) pg_catalog.jsonb_build_object(
            'clustered_share', clustered_share, 'query', query),
        pg_catalog.current_setting('search_path')) AS trial;
END;
$body$;

CREATE OR REPLACE FUNCTION pgdbscan.suggest(
    source regclass, minpoints integer,
    unit text DEFAULT NULL, geom text DEFAULT NULL, key text[] DEFAULT NULL, filter text DEFAULT NULL,
    group_by text[] DEFAULT NULL, weight text DEFAULT NULL, time_column text DEFAULT NULL,
    time_eps anycompatible DEFAULT NULL::text, use_z boolean DEFAULT false, z text DEFAULT NULL,
    border boolean DEFAULT true, min_cluster_size integer DEFAULT NULL, measure text DEFAULT NULL,
    z_unit text DEFAULT NULL,
    on_invalid text DEFAULT 'error', keyless boolean DEFAULT false,
    clustered_share double precision DEFAULT NULL
) RETURNS TABLE (
    eps text, clusters bigint, noise_share double precision, largest_share double precision, is_suggested boolean, reason text
) LANGUAGE plpgsql AS $body$
BEGIN
    RETURN QUERY SELECT * FROM pgdbscan.suggest(
        source::pg_catalog.text, minpoints, unit, geom, key, filter, group_by, weight, time_column, time_eps,
        use_z, z, border, min_cluster_size, measure, z_unit => z_unit, clustered_share => clustered_share,
        on_invalid => on_invalid, keyless => keyless);
END;
$body$;

-- Returns every combination of the distinct `minpoints_values` and `time_eps_values`, in the order given.
CREATE OR REPLACE FUNCTION pgdbscan._list_variants(minpoints_values integer[], time_eps_values text[]) RETURNS jsonb[] LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $body$
BEGIN
    IF coalesce(cardinality(minpoints_values), 0) = 0 OR cardinality(time_eps_values) = 0 THEN
        RAISE invalid_parameter_value USING HINT = 'Pass an array of at least one value.',
            MESSAGE = format('%s has no value', CASE WHEN cardinality(minpoints_values) > 0 THEN 'time_eps' ELSE 'minpoints' END);
    END IF;
    RETURN ARRAY(
        SELECT jsonb_strip_nulls(jsonb_build_object('minpoints', minpoints, 'time_eps', time_eps))
        FROM unnest(coalesce(time_eps_values, '{NULL}')) WITH ORDINALITY AS durations (time_eps, time_eps_index),
            unnest(minpoints_values) WITH ORDINALITY AS counts (minpoints, minpoints_index)
        GROUP BY time_eps, minpoints ORDER BY min(time_eps_index), min(minpoints_index));
END;
$body$;

-- A separate function, because an overload of suggest would make a call with an untyped minpoints ambiguous.
CREATE OR REPLACE FUNCTION pgdbscan.suggest_parameters(
    source text DEFAULT NULL, minpoints integer[] DEFAULT NULL,
    unit text DEFAULT NULL, geom text DEFAULT NULL, key text[] DEFAULT NULL, filter text DEFAULT NULL,
    group_by text[] DEFAULT NULL, weight text DEFAULT NULL, time_column text DEFAULT NULL,
    time_eps text[] DEFAULT NULL, use_z boolean DEFAULT false, z text DEFAULT NULL,
    border boolean DEFAULT true, min_cluster_size integer DEFAULT NULL, measure text DEFAULT NULL,
    query text DEFAULT NULL, z_unit text DEFAULT NULL, on_invalid text DEFAULT 'error', keyless boolean DEFAULT false,
    clustered_share double precision DEFAULT NULL
) RETURNS TABLE (
    trial_minpoints integer, trial_time_eps text, eps text, clusters bigint, noise_share double precision, largest_share double precision,
    is_suggested boolean, reason text
) LANGUAGE plpgsql AS $body$
BEGIN
    RETURN QUERY SELECT * FROM pgdbscan._sweep_variants(pgdbscan._build_request(
        'source', source, NULL, NULL, unit, geom, key, filter, group_by, weight, time_column, NULL::pg_catalog.text,
        use_z, z, border, min_cluster_size, measure, z_unit, on_invalid, keyless) OPERATOR(pg_catalog.||) pg_catalog.jsonb_build_object(
            'clustered_share', clustered_share, 'query', query),
        pg_catalog.current_setting('search_path'), pgdbscan._list_variants(minpoints, time_eps));
END;
$body$;
