-- Completes the public functions: adds the error handler to each, and derives its overloads for other argument types.
-- Files are installed in name order, so the others have just replaced the functions with their plain definitions.
DO $body$
DECLARE
    -- Raising an error anew discards the CONTEXT of the internal calls. The handler is part of each function, because a
    -- call to it would add a line. It raises on every path, so a timeout or cancel request still ends the statement.
    error_handler constant text := $handler$
EXCEPTION WHEN OTHERS OR query_canceled THEN
    DECLARE
        error_detail pg_catalog.text;
        error_hint pg_catalog.text;
        error_schema pg_catalog.text;
    BEGIN
        GET STACKED DIAGNOSTICS error_detail = PG_EXCEPTION_DETAIL, error_hint = PG_EXCEPTION_HINT, error_schema = SCHEMA_NAME;
        -- RAISE cannot omit a field conditionally. An error with a schema has more fields, such as a constraint's name.
        IF error_schema OPERATOR(pg_catalog.<>) ''
            OR pg_catalog.current_setting('pgdbscan.error_context', true) OPERATOR(pg_catalog.=) 'on'
        THEN
            RAISE;
        ELSIF error_detail OPERATOR(pg_catalog.<>) '' AND error_hint OPERATOR(pg_catalog.<>) '' THEN
            RAISE USING ERRCODE = SQLSTATE, MESSAGE = SQLERRM, DETAIL = error_detail, HINT = error_hint;
        ELSIF error_detail OPERATOR(pg_catalog.<>) '' THEN
            RAISE USING ERRCODE = SQLSTATE, MESSAGE = SQLERRM, DETAIL = error_detail;
        ELSIF error_hint OPERATOR(pg_catalog.<>) '' THEN
            RAISE USING ERRCODE = SQLSTATE, MESSAGE = SQLERRM, HINT = error_hint;
        END IF;
        RAISE USING ERRCODE = SQLSTATE, MESSAGE = SQLERRM;
    END;
$handler$;
    public_function record;
    overload record;
    parameter_lists text[];
    parameter_list text;
BEGIN
    FOR public_function IN
        SELECT proname, prosrc, pg_get_function_arguments(oid) AS parameters, pg_get_functiondef(oid) AS definition,
            obj_description(oid, 'pg_proc') AS description
        FROM pg_proc
        WHERE pronamespace = 'pgdbscan'::regnamespace AND prolang = (SELECT oid FROM pg_language WHERE lanname = 'plpgsql')
            AND proname = ANY ('{cluster, cluster_query, cluster_array, cluster_into, hdbscan, hdbscan_into, optics, optics_into,
                summarize, assign, compare_runs, read_metadata, list_outputs, get_status, drop_output, refresh, track, untrack, suggest, suggest_parameters}')
            AND strpos(prosrc, 'pgdbscan.error_context') = 0  -- not an overload from an earlier installation
    LOOP
        parameter_lists := ARRAY[public_function.parameters];
        -- Each rule applies to the results of the earlier ones too. Only one overload may have a default for the replaced parameter.
        FOR overload IN SELECT * FROM (VALUES
            (', eps double precision,', ', eps text,'),
            (', geometries geometry', ', geometries geography'),
            (', time_eps text DEFAULT NULL::text,', ', time_eps interval,'),
            (', time_eps text DEFAULT NULL::text,', ', time_eps double precision,')
        ) AS overloads (original, replacement) LOOP
            parameter_lists := parameter_lists || ARRAY(
                SELECT replace(parameters, overload.original, overload.replacement)
                FROM unnest(parameter_lists) AS parameters WHERE strpos(parameters, overload.original) > 0);
        END LOOP;
        FOREACH parameter_list IN ARRAY parameter_lists LOOP
            EXECUTE replace(replace(public_function.definition, '(' || public_function.parameters || ')', '(' || parameter_list || ')'),
                public_function.prosrc, concat(' BEGIN', public_function.prosrc, error_handler, 'END;'));
        END LOOP;
        EXECUTE (
            SELECT string_agg(format('COMMENT ON FUNCTION %s IS %L', oid::regprocedure, public_function.description), '; ')
            FROM pg_proc WHERE pronamespace = 'pgdbscan'::regnamespace AND proname = public_function.proname);
    END LOOP;
END;
$body$;
