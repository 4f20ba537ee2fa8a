-- Installs or upgrades the schema pgdbscan to release @version@. It is a single statement, so it is atomic, and it is
-- idempotent.
DO $install$
DECLARE
    caller_path pg_catalog.text := pg_catalog.current_setting('search_path');
    caller_conforming_strings pg_catalog.text := pg_catalog.current_setting('standard_conforming_strings');
    postgis_schema pg_catalog.text;
    installed_version pg_catalog.text;
    applied integer := 0;
    object_names pg_catalog.name[] := '{@names@}';
BEGIN
    PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
    PERFORM set_config('standard_conforming_strings', 'on', true);
    PERFORM pg_advisory_xact_lock(hashtextextended('pgdbscan install', 0));
    postgis_schema := (SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'postgis');
    IF postgis_schema IS NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('PostGIS is not installed in database "%s"', current_database()),
            HINT = 'Check that this is the right database, or run: CREATE EXTENSION postgis;';
    END IF;
@schema@
    IF EXISTS (SELECT FROM pg_proc WHERE pronamespace = 'pgdbscan'::regnamespace AND proname = '_last_migration') THEN
        EXECUTE 'SELECT pgdbscan.version(), pgdbscan._last_migration()' INTO installed_version, applied;
    END IF;
    PERFORM set_config('pgdbscan.previous_version', coalesce(installed_version, ''), true);  -- The client reports it.
    IF applied > @last_migration@ OR (
        -- Versions are ordered by release number, then by phase, then by the number within the phase.
        SELECT is_installed
        FROM (VALUES (true, installed_version), (false, '@version@')) AS versions (is_installed, version),
            regexp_match(version, '^([0-9]+(?:[.][0-9]+)*)[.]?(dev|a|b|rc|post)?([0-9]*)') AS parts
        WHERE parts IS NOT NULL
        ORDER BY string_to_array(parts[1], '.')::integer[] DESC, array_position('{dev,a,b,rc,NULL,post}', parts[2]) DESC,
            nullif(parts[3], '')::numeric DESC, is_installed
        LIMIT 1)
    THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('this database has pgdbscan %s, which is newer than @version@', installed_version),
            HINT = 'Upgrade the pgdbscan package, and install again.';
    END IF;

    -- Signatures and SQL bodies bind PostGIS's names at creation, so its schema must be on the search path.
    PERFORM set_config('search_path', format('pg_catalog, %s, pg_temp', postgis_schema), true);
@steps@
    CREATE OR REPLACE FUNCTION pgdbscan.version() RETURNS text LANGUAGE sql STABLE RETURN '@version@';
    CREATE OR REPLACE FUNCTION pgdbscan._last_migration() RETURNS integer LANGUAGE sql STABLE RETURN @last_migration@;
    COMMENT ON FUNCTION pgdbscan.version() IS 'The release of pgdbscan that these functions come from.';
    IF EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = 'pgdbscan._tracking'::regclass AND deptype = 'e') THEN
        PERFORM pg_extension_config_dump('pgdbscan._tracking', '');  -- Restored triggers need their tracking rows.
    END IF;
@privileges@
    PERFORM set_config('standard_conforming_strings', caller_conforming_strings, true);
    PERFORM pg_catalog.set_config('search_path', caller_path, true);
END;
$install$;
