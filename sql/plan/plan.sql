-- Builds the plan of a run from "options": what to read, how to measure it, and the statements that write the labels.
--
-- The functions that it calls are steps. Python needs nothing installed because it inlines their bodies into one DO
-- block; pgdbscan/postgres/steps.py has the rules that a step must follow. An inlined step sees its callers' variables,
-- so no variable may have the name of a column in a callee's query.
--
-- Steps run with only pg_catalog on the search path. The SQL text that they build may run on the caller's
-- path, so it names the schema of every function, and gives operators exact argument types.
CREATE OR REPLACE FUNCTION pgdbscan._plan_run(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    PERFORM pgdbscan._check_options(plan);
    plan := pgdbscan._find_source(plan);
    plan := pgdbscan._lock_target(plan);
    plan := pgdbscan._describe_columns(plan);
    plan := pgdbscan._choose_geometry(plan);
    plan := pgdbscan._choose_key(plan);
    plan := pgdbscan._plan_neighborhood(plan);
    plan := pgdbscan._build_hashes(plan);
    plan := pgdbscan._build_rows_query(plan);
    PERFORM pgdbscan._check_snapshot(plan);
    IF plan->'options' ? 'into' THEN
        plan := pgdbscan._prepare_table(plan);
    ELSIF plan->'options' ? 'column' THEN
        plan := pgdbscan._prepare_columns(plan);
    END IF;
    IF plan ? 'target' AND NOT plan ? 'request' THEN
        PERFORM pgdbscan._drain_change_log(plan);
    END IF;
    IF plan ? 'target' OR NOT plan ? 'request' THEN  -- A call that only reads stored labels reports no counts.
        plan := pgdbscan._count_invalid_rows(plan);
    END IF;
END;
$body$;

-- Adds what determines a row's neighborhood: the metric, the algorithm's settings, weights and times. It reads no rows.
CREATE OR REPLACE FUNCTION pgdbscan._plan_neighborhood(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    plan := pgdbscan._describe_crs(plan);
    plan := pgdbscan._choose_measure(plan);
    plan := pgdbscan._build_metric(plan);
    plan := plan || '{"value_columns": []}';
    IF plan->'options' ? 'algorithm' THEN
        plan := pgdbscan._build_hierarchy(plan);
    ELSE
        plan := pgdbscan._build_threshold(plan);
        plan := pgdbscan._build_pair_query(plan);
    END IF;
    plan := pgdbscan._build_weight_sql(plan);
    plan := pgdbscan._build_time_sql(plan);
END;
$body$;
