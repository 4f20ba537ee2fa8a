-- The distances of HDBSCAN and OPTICS become polymorphic, and a call would be ambiguous between the old and the new
-- signature. An old function that a view depends on is renamed, and calls the new one. The installer owns these names:
-- FUNCTION pgdbscan._float_hdbscan, FUNCTION pgdbscan._float_hdbscan_into, FUNCTION pgdbscan._float_optics and
-- FUNCTION pgdbscan._float_optics_into.
DO $body$
DECLARE
    old_function record;
BEGIN
    FOR old_function IN
        SELECT oid, proname, pronargs FROM pg_proc
        WHERE pronamespace = 'pgdbscan'::regnamespace AND proname = ANY ('{
            _build_request, _build_hdbscan_options, _build_optics_options, hdbscan, hdbscan_into, optics, optics_into}')
    LOOP
        BEGIN
            EXECUTE format('DROP FUNCTION %s', old_function.oid::regprocedure);
        EXCEPTION WHEN dependent_objects_still_exist THEN
            EXECUTE format('ALTER FUNCTION %s RENAME TO %I', old_function.oid::regprocedure, '_float_' || old_function.proname);
            EXECUTE format('CREATE OR REPLACE FUNCTION %s(%s) RETURNS %s LANGUAGE plpgsql AS %L',
                'pgdbscan._float_' || old_function.proname, pg_get_function_arguments(old_function.oid), pg_get_function_result(old_function.oid),
                format('BEGIN RETURN QUERY SELECT * FROM pgdbscan.%I(%s); END;', old_function.proname,
                    (SELECT string_agg('$' || argument_number, ', ') FROM generate_series(1, old_function.pronargs) AS argument_number)));
        END;
    END LOOP;
END;
$body$;
