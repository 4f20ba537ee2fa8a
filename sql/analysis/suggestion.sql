-- Plans a run for choosing eps. Without the option unit, eps is in meters if the source has a known CRS.
CREATE OR REPLACE FUNCTION pgdbscan._plan_suggestion(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    IF NOT ((plan#>>'{options,clustered_share}')::double precision > 0 AND (plan#>>'{options,clustered_share}')::double precision <= 1) THEN
        RAISE invalid_parameter_value USING HINT = 'Write 0.25 for a quarter of the rows.',
            MESSAGE = format('clustered_share must be above 0 and at most 1, got %s', plan#>>'{options,clustered_share}');
    ELSIF NOT plan->'options' ? 'unit' THEN
        PERFORM pgdbscan._check_options(plan);
        plan := pgdbscan._find_source(plan);
        plan := pgdbscan._describe_columns(plan);
        plan := pgdbscan._choose_geometry(plan);
        plan := pgdbscan._describe_crs(plan);
        plan := jsonb_build_object('search_path', plan->'search_path', 'options',
            plan->'options' || CASE WHEN plan->>'crs' = 'none' THEN '{}' ELSE '{"unit": "m"}' END::jsonb);
    END IF;
    plan := plan || '{"returns_no_labels": true}';
    plan := pgdbscan._plan_run(plan);
END;
$body$;

-- Returns the plan with eps set to `new_eps`, in the unit of the options.
CREATE OR REPLACE FUNCTION pgdbscan._change_eps(INOUT plan jsonb, new_eps jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    plan := jsonb_set(plan, '{options,eps}', new_eps);
    PERFORM pgdbscan._check_options(plan);
    plan := pgdbscan._build_threshold(plan);
    plan := pgdbscan._build_pair_query(plan);
END;
$body$;

-- Returns the plan with the options in `variant`: minpoints, and time_eps if there is a time column.
CREATE OR REPLACE FUNCTION pgdbscan._apply_variant(INOUT plan jsonb, variant jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    plan := jsonb_set(plan, '{options}', (plan->'options') - 'time_eps'::text || variant);
    PERFORM pgdbscan._check_options(plan);
    plan := pgdbscan._build_time_sql(plan);
END;
$body$;
