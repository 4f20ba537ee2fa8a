-- The clustering functions gain optional arguments, and a call would be ambiguous between the old and the new signature.
-- Every overload is dropped by name, so this does not depend on the new signatures, provided that they only append arguments.
-- An old function that a view depends on is renamed, and calls the new one. The installer owns these names:
-- FUNCTION pgdbscan._pre_0007_cluster, FUNCTION pgdbscan._pre_0007_cluster_query, FUNCTION pgdbscan._pre_0007_cluster_array,
-- FUNCTION pgdbscan._pre_0007_cluster_into, FUNCTION pgdbscan._pre_0007_hdbscan, FUNCTION pgdbscan._pre_0007_hdbscan_into,
-- FUNCTION pgdbscan._pre_0007_assign, FUNCTION pgdbscan._pre_0007_refresh,
-- FUNCTION pgdbscan._pre_0007_optics, FUNCTION pgdbscan._pre_0007_optics_into and FUNCTION pgdbscan._pre_0007_suggest.
DO $body$
DECLARE
    old_function record;
BEGIN
    FOR old_function IN
        SELECT oid, proname, pronargs, '_pre_0007_' || proname AS new_name FROM pg_proc
        WHERE pronamespace = 'pgdbscan'::regnamespace AND proname = ANY ('{
            _build_request, _build_hierarchy_request, _build_hdbscan_options, _build_optics_options, _build_output_options, _label_arrays,
            _suggest_eps, cluster, cluster_query, cluster_array, cluster_into, hdbscan, hdbscan_into, optics, optics_into, assign, refresh, suggest}')
    LOOP
        BEGIN
            EXECUTE format('DROP FUNCTION %s', old_function.oid::regprocedure);
        EXCEPTION WHEN dependent_objects_still_exist THEN
            EXECUTE format('ALTER FUNCTION %s RENAME TO %I', old_function.oid::regprocedure, old_function.new_name);
            EXECUTE format('CREATE OR REPLACE FUNCTION pgdbscan.%I(%s) RETURNS %s LANGUAGE plpgsql AS %L',
                old_function.new_name, pg_get_function_arguments(old_function.oid), pg_get_function_result(old_function.oid),
                format('BEGIN RETURN QUERY SELECT * FROM pgdbscan.%I(%s); END;', old_function.proname,
                    (SELECT string_agg('$' || argument_number, ', ') FROM generate_series(1, old_function.pronargs) AS argument_number)));
            -- pg_dump omits the members of an extension, and CREATE EXTENSION would not restore this function for the view.
            IF EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = old_function.oid AND deptype = 'e') THEN
                EXECUTE format('ALTER EXTENSION pgdbscan DROP FUNCTION %1$s; ALTER FUNCTION %1$s DEPENDS ON EXTENSION pgdbscan',
                    old_function.oid::regprocedure);
            END IF;
        END;
    END LOOP;
END;
$body$;
