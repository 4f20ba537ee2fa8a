-- The public functions refresh, track and untrack. Python runs the same plan steps.

-- Returns the argument of the first plan step of a call that takes stored labels.
CREATE OR REPLACE FUNCTION pgdbscan._build_label_plan(request jsonb, caller_path text) RETURNS jsonb LANGUAGE plpgsql AS $body$
BEGIN
    RETURN jsonb_build_object('search_path', caller_path, 'version', pgdbscan.version(), 'options', (
        -- Defaults are omitted, as in Python, so that both write the same run metadata.
        SELECT coalesce(jsonb_object_agg(key, value), '{}') FROM jsonb_each(request)
        WHERE value NOT IN ('null', '[]', '{}', 'false') AND (key, value) NOT IN (('outline', '"close"'), ('on_invalid', '"error"'))));
END;
$body$;

-- Refreshes the labels or the summary that `request` names. With the option track, it also creates their triggers.
CREATE OR REPLACE FUNCTION pgdbscan._refresh_labels(request jsonb, caller_path text) RETURNS TABLE (
    output text, tracked boolean, incremental boolean, reason text, changed bigint, reclustered bigint,
    seconds double precision, changes jsonb
) LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET jit = off SET work_mem = '256MB' SET plan_cache_mode = force_generic_plan
SET extra_float_digits = 1
AS $body$
DECLARE
    start_time timestamptz := clock_timestamp();
    plan jsonb := pgdbscan._build_label_plan(request, caller_path);
BEGIN
    IF NOT request ? 'track' AND pgdbscan._is_summary(plan) THEN
        plan := pgdbscan._refresh_summary(plan);
        RETURN QUERY SELECT plan->>'target', false, false, 'it is a summary', NULL::bigint, 0::bigint,
            extract(epoch FROM clock_timestamp() - start_time)::double precision, NULL::jsonb;
        RETURN;
    END IF;
    plan := pgdbscan._plan_refresh(plan);
    IF plan ? 'hierarchy' THEN
        PERFORM pgdbscan._require_plpython(jsonb_build_object('algorithm', plan#>'{options,algorithm}', 'command',
            (plan->'request') - '{labels,column,track,summaries,allow_stale}'::text[] || jsonb_build_object('algorithm', 'refresh', 'source', plan->'labels_name')));
        plan := plan || jsonb_build_object('memory_limit', plan#>'{request,memory_limit}');
        PERFORM pgdbscan._check_hierarchy(plan::text);
    ELSIF plan->'request' ? 'memory_limit' THEN
        RAISE invalid_parameter_value USING HINT = 'Omit it.',
            MESSAGE = format('memory_limit applies to HDBSCAN and OPTICS, but %s holds the labels of DBSCAN', plan->>'labels_name');
    END IF;
    IF plan->>'full_run_reason' IS NULL THEN
        plan := pgdbscan._refresh_incrementally(plan);
    END IF;
    IF plan->>'full_run_reason' IS NOT NULL THEN
        IF plan @> '{"needs_triggers": true}' THEN  -- `_finish_labels` creates them.
            PERFORM pgdbscan._check_trigger_privilege(plan);
            plan := plan || CASE WHEN plan ? 'tracking' THEN '{}' ELSE '{"full_run_reason": "tracking has just begun"}' END::jsonb;
        ELSIF plan ? 'tracking' THEN
            plan := pgdbscan._reset_tracking(plan);
        END IF;
        plan := pgdbscan._write_labels(plan);
    END IF;
    IF plan->'request' ? 'summaries' THEN
        PERFORM pgdbscan._refresh_own_summaries(plan);
    END IF;
    RETURN QUERY SELECT plan->>'labels_name', plan ? 'tracking', plan->>'full_run_reason' IS NULL, plan->>'full_run_reason',
        (plan->>'changed_row_count')::bigint, (plan#>>'{run,rows}')::bigint,
        extract(epoch FROM clock_timestamp() - start_time)::double precision, plan->'changes';
END;
$body$;

CREATE OR REPLACE FUNCTION pgdbscan._untrack_labels(request jsonb, caller_path text) RETURNS boolean LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
AS $body$
BEGIN
    RETURN pgdbscan._retry_on_lock_timeout('pgdbscan._untrack($1)', pgdbscan._build_label_plan(request, caller_path))::boolean;
END;
$body$;

CREATE OR REPLACE FUNCTION pgdbscan.refresh(
    labels text, "column" text DEFAULT NULL, trust boolean DEFAULT false, force boolean DEFAULT false, memory_limit text DEFAULT NULL,
    summaries boolean DEFAULT false, allow_stale boolean DEFAULT false
) RETURNS TABLE (
    output text, tracked boolean, incremental boolean, reason text, changed bigint, reclustered bigint,
    seconds double precision, changes jsonb
) LANGUAGE plpgsql AS $body$
BEGIN
    RETURN QUERY SELECT * FROM pgdbscan._refresh_labels(pg_catalog.jsonb_build_object(
        'labels', labels, 'column', "column", 'trust', trust, 'force', force, 'memory_limit', memory_limit,
        'summaries', summaries, 'allow_stale', allow_stale),
        pg_catalog.current_setting('search_path'));
END;
$body$;

CREATE OR REPLACE FUNCTION pgdbscan.track(
    labels text, "column" text DEFAULT NULL, trust boolean DEFAULT false, force boolean DEFAULT false
) RETURNS TABLE (
    output text, tracked boolean, incremental boolean, reason text, changed bigint, reclustered bigint,
    seconds double precision, changes jsonb
) LANGUAGE plpgsql AS $body$
BEGIN
    RETURN QUERY SELECT * FROM pgdbscan._refresh_labels(pg_catalog.jsonb_build_object(
        'labels', labels, 'column', "column", 'trust', trust, 'force', force, 'track', true),
        pg_catalog.current_setting('search_path'));
END;
$body$;

CREATE OR REPLACE FUNCTION pgdbscan.untrack(labels text, "column" text DEFAULT NULL) RETURNS boolean LANGUAGE plpgsql AS $body$
BEGIN
    RETURN pgdbscan._untrack_labels(
        pg_catalog.jsonb_build_object('labels', labels, 'column', "column"), pg_catalog.current_setting('search_path'));
END;
$body$;

COMMENT ON FUNCTION pgdbscan.refresh IS 'Writes labels or a summary again with the recorded parameters. Labels keep their ids, and are refreshed incrementally if tracked.';
COMMENT ON FUNCTION pgdbscan.track IS 'Refreshes the labels, and creates triggers that log the changes to their source.';
COMMENT ON FUNCTION pgdbscan.untrack IS 'Removes the triggers and the change log. Returns whether the labels were tracked.';
