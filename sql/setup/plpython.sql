-- Creates the functions that pass rows to the compiled kernels. DBSCAN uses them if they exist, and HDBSCAN and OPTICS need them.
DO $plpython$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_catalog.pg_available_extensions WHERE name = 'plpython3u') THEN
        RAISE invalid_parameter_value USING MESSAGE = 'this server has no PL/Python',
            HINT = 'Install it (on Debian, postgresql-plpython3-<major>), or omit --plpython.';
    ELSIF NOT pg_catalog.current_setting('is_superuser')::boolean THEN
        RAISE insufficient_privilege USING MESSAGE = 'only a superuser may install a PL/Python function',
            HINT = 'Connect as one, or omit --plpython.';
    END IF;
    CREATE EXTENSION IF NOT EXISTS plpython3u;

    -- Adds the module pgdbscan.plpython to sys.modules.
    CREATE OR REPLACE FUNCTION pgdbscan._import_package() RETURNS void LANGUAGE plpython3u AS $python$
if "is_imported" not in SD:
    import site

    for directory in @directories@:
        site.addsitedir(directory)
    try:
        import pgdbscan.plpython
    except ImportError as error:
        plpy.error(
            f"the server's Python cannot import pgdbscan: {error}",
            hint="Install the package for that Python where the server's account can read it, "
            "and name its site-packages with --python-path.",
            sqlstate="22023",
        )
    SD["is_imported"] = True
$python$;

    CREATE OR REPLACE FUNCTION pgdbscan._label_with_kernels(
        plan pg_catalog.text, rank pg_catalog.bytea, x pg_catalog.bytea, y pg_catalog.bytea, z pg_catalog.bytea,
        weight pg_catalog.bytea, moment pg_catalog.bytea, group_number pg_catalog.bytea
    ) RETURNS pgdbscan._labels LANGUAGE plpython3u AS $python$
plpy.execute("SELECT pgdbscan._import_package()")
from pgdbscan.plpython import label_rows
return label_rows(plpy, plan, rank, x, y, z, weight, moment, group_number)
$python$;

    CREATE OR REPLACE FUNCTION pgdbscan._label_geometries(
        plan pg_catalog.text, rank pg_catalog.bytea, wkb pg_catalog.bytea, wkb_size pg_catalog.bytea,
        weight pg_catalog.bytea, time_value pg_catalog.bytea, group_number pg_catalog.bytea
    ) RETURNS pgdbscan._labels LANGUAGE plpython3u AS $python$
plpy.execute("SELECT pgdbscan._import_package()")
from pgdbscan.plpython import label_geometries
return label_geometries(plpy, plan, rank, wkb, wkb_size, weight, time_value, group_number)
$python$;

    CREATE OR REPLACE FUNCTION pgdbscan._check_hierarchy(plan pg_catalog.text) RETURNS void LANGUAGE plpython3u AS $python$
plpy.execute("SELECT pgdbscan._import_package()")
from pgdbscan.plpython import check_hierarchy
check_hierarchy(plpy, plan)
$python$;

    CREATE OR REPLACE FUNCTION pgdbscan._label_hierarchy(
        plan pg_catalog.text, rank pg_catalog.bytea, x pg_catalog.bytea, y pg_catalog.bytea, z pg_catalog.bytea,
        weight pg_catalog.bytea, group_number pg_catalog.bytea
    ) RETURNS pgdbscan._run_output LANGUAGE plpython3u AS $python$
plpy.execute("SELECT pgdbscan._import_package()")
from pgdbscan.plpython import label_hierarchy
return label_hierarchy(plpy, plan, rank, x, y, z, weight, group_number)
$python$;
    -- Default privileges may have omitted this.
    GRANT EXECUTE ON FUNCTION pgdbscan._import_package, pgdbscan._label_with_kernels, pgdbscan._label_geometries,
        pgdbscan._check_hierarchy, pgdbscan._label_hierarchy TO PUBLIC;

    -- Verifies the installation, and compiles the kernels of DBSCAN for points before the first real call.
    PERFORM FROM pgdbscan.cluster_query(pg_catalog.format(
        'SELECT id, %s.st_point(id, 0) AS geom FROM pg_catalog.generate_series(1, 3) AS id',
        (SELECT extnamespace::pg_catalog.regnamespace FROM pg_catalog.pg_extension WHERE extname = 'postgis')), 1, 3);
END;
$plpython$;
