-- Drops the objects of pgdbscan, and the schema if it is then empty. No drop cascades.
DO $uninstall$
DECLARE
    caller_path pg_catalog.text := pg_catalog.current_setting('search_path');
    object_names pg_catalog.name[] := '{@names@}';
    drop_statement pg_catalog.text;
    dependent_objects pg_catalog.text;
BEGIN
    PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
    PERFORM pg_advisory_xact_lock(hashtextextended('pgdbscan install', 0));
    IF EXISTS (SELECT FROM pg_extension WHERE extname = 'pgdbscan') THEN
        RAISE invalid_parameter_value USING MESSAGE = 'pgdbscan is installed here as an extension',
            HINT = 'Run: DROP EXTENSION pgdbscan;';
    END IF;
    BEGIN
        FOREACH drop_statement IN ARRAY array_remove(ARRAY[
            (SELECT 'DROP VIEW ' || string_agg(oid::regclass::text, ', ') FROM pg_class
            WHERE relnamespace = to_regnamespace('pgdbscan') AND relkind = 'v' AND relname = ANY (object_names)),
            (SELECT 'DROP FUNCTION ' || string_agg(oid::regprocedure::text, ', ') FROM pg_proc
            WHERE pronamespace = to_regnamespace('pgdbscan') AND proname = ANY (object_names)),
            (SELECT 'DROP TABLE ' || string_agg(oid::regclass::text, ', ') FROM pg_class
            WHERE relnamespace = to_regnamespace('pgdbscan') AND relkind = 'r' AND relname = ANY (object_names)),
            (SELECT 'DROP TYPE ' || string_agg(reltype::regtype::text, ', ') FROM pg_class
            WHERE relnamespace = to_regnamespace('pgdbscan') AND relkind = 'c' AND relname = ANY (object_names))], NULL)
        LOOP
            EXECUTE drop_statement;
        END LOOP;
    EXCEPTION WHEN dependent_objects_still_exist THEN
        GET STACKED DIAGNOSTICS dependent_objects = PG_EXCEPTION_DETAIL;
        RAISE dependent_objects_still_exist USING MESSAGE = 'pgdbscan is still in use: ' || dependent_objects,
            HINT = 'Drop or change those objects first. For tracking triggers, run: pgdbscan untrack LABELS';
    END;
    -- Drops the run metadata of dropped outputs.@drop_orphaned_metadata@    BEGIN
        DROP SCHEMA IF EXISTS pgdbscan;
    EXCEPTION WHEN dependent_objects_still_exist THEN
        NULL;  -- The schema contains a user's objects.
    END;
    PERFORM set_config('search_path', caller_path, true);
END;
$uninstall$;
