-- The public functions of OPTICS. As in `cluster.sql`, they keep the caller's search path.

CREATE OR REPLACE FUNCTION pgdbscan._build_optics_options(
    minpoints integer, max_eps anyelement, min_cluster_size integer, xi double precision,
    eps anyelement
) RETURNS jsonb LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET extra_float_digits = 1 AS $body$
BEGIN
    RETURN jsonb_build_object('algorithm', 'optics', 'minpoints', minpoints, 'max_eps', max_eps,
        'min_cluster_size', min_cluster_size, 'xi', xi, 'eps', eps);
END;
$body$;

CREATE OR REPLACE FUNCTION pgdbscan.optics(
    source text DEFAULT NULL, minpoints integer DEFAULT NULL,
    max_eps anycompatible DEFAULT NULL, min_cluster_size integer DEFAULT NULL, xi double precision DEFAULT NULL,
    eps anycompatible DEFAULT NULL,
    unit text DEFAULT NULL, geom text DEFAULT NULL, key text[] DEFAULT NULL, filter text DEFAULT NULL, group_by text[] DEFAULT NULL,
    weight text DEFAULT NULL, use_z boolean DEFAULT false, z text DEFAULT NULL, measure text DEFAULT NULL, memory_limit text DEFAULT NULL,
    query text DEFAULT NULL,
    z_unit text DEFAULT NULL,
    on_invalid text DEFAULT 'error'
) RETURNS TABLE (id bigint, cluster_id integer, kind text, ordering integer, reachability double precision, core_distance double precision)
LANGUAGE plpgsql AS $body$
DECLARE
    run_output pgdbscan._run_output;
BEGIN
    FOR run_output IN SELECT * FROM pgdbscan._cluster_rows(pgdbscan._build_hierarchy_request(
        pgdbscan._build_optics_options(minpoints, max_eps, min_cluster_size, xi, eps),
        source, query, unit, geom, key, filter, group_by, weight, use_z, z, measure, memory_limit, z_unit, on_invalid),
        pg_catalog.current_setting('search_path'))
    LOOP
        RETURN QUERY SELECT * FROM ROWS FROM (pgdbscan._unpack_labels(run_output.labels),
            pg_catalog.unnest(run_output.value_1::integer[]),
            pg_catalog.unnest(run_output.value_2), pg_catalog.unnest(run_output.value_3));
    END LOOP;
END;
$body$;

CREATE OR REPLACE FUNCTION pgdbscan.optics(
    source regclass, minpoints integer,
    max_eps anycompatible DEFAULT NULL, min_cluster_size integer DEFAULT NULL, xi double precision DEFAULT NULL,
    eps anycompatible DEFAULT NULL,
    unit text DEFAULT NULL, geom text DEFAULT NULL, key text[] DEFAULT NULL, filter text DEFAULT NULL, group_by text[] DEFAULT NULL,
    weight text DEFAULT NULL, use_z boolean DEFAULT false, z text DEFAULT NULL, measure text DEFAULT NULL, memory_limit text DEFAULT NULL,
    z_unit text DEFAULT NULL,
    on_invalid text DEFAULT 'error'
) RETURNS TABLE (id bigint, cluster_id integer, kind text, ordering integer, reachability double precision, core_distance double precision)
LANGUAGE plpgsql AS $body$
BEGIN
    RETURN QUERY SELECT * FROM pgdbscan.optics(source::pg_catalog.text,
        minpoints, max_eps, min_cluster_size, xi, eps,
        unit, geom, key, filter, group_by, weight, use_z, z, measure, memory_limit, z_unit => z_unit,
        on_invalid => on_invalid);
END;
$body$;

CREATE OR REPLACE FUNCTION pgdbscan.optics_into(
    source text DEFAULT NULL, "into" text DEFAULT NULL, minpoints integer DEFAULT NULL,
    max_eps anycompatible DEFAULT NULL, min_cluster_size integer DEFAULT NULL, xi double precision DEFAULT NULL,
    eps anycompatible DEFAULT NULL,
    unit text DEFAULT NULL, geom text DEFAULT NULL, key text[] DEFAULT NULL, filter text DEFAULT NULL, group_by text[] DEFAULT NULL,
    weight text DEFAULT NULL, use_z boolean DEFAULT false, z text DEFAULT NULL, measure text DEFAULT NULL, memory_limit text DEFAULT NULL,
    include text[] DEFAULT NULL, "column" text DEFAULT NULL, kind_column text DEFAULT NULL, overwrite boolean DEFAULT false,
    keep_ids boolean DEFAULT false, force boolean DEFAULT false, query text DEFAULT NULL,
    z_unit text DEFAULT NULL, keep_ids_by text DEFAULT NULL,
    on_invalid text DEFAULT 'error', keyless boolean DEFAULT false
) RETURNS TABLE ("rows" bigint, clusters bigint, noise bigint, skipped bigint, changes jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    RETURN QUERY SELECT * FROM pgdbscan._cluster_into(pgdbscan._build_hierarchy_request(
        pgdbscan._build_optics_options(minpoints, max_eps, min_cluster_size, xi, eps),
        source, query, unit, geom, key, filter, group_by, weight, use_z, z, measure, memory_limit, z_unit, on_invalid, keyless)
        OPERATOR(pg_catalog.||) pgdbscan._build_output_options("into", include, "column", kind_column, overwrite, keep_ids, force, keep_ids_by),
        pg_catalog.current_setting('search_path'));
END;
$body$;

CREATE OR REPLACE FUNCTION pgdbscan.optics_into(
    source regclass, "into" text, minpoints integer,
    max_eps anycompatible DEFAULT NULL, min_cluster_size integer DEFAULT NULL, xi double precision DEFAULT NULL,
    eps anycompatible DEFAULT NULL,
    unit text DEFAULT NULL, geom text DEFAULT NULL, key text[] DEFAULT NULL, filter text DEFAULT NULL, group_by text[] DEFAULT NULL,
    weight text DEFAULT NULL, use_z boolean DEFAULT false, z text DEFAULT NULL, measure text DEFAULT NULL, memory_limit text DEFAULT NULL,
    include text[] DEFAULT NULL, "column" text DEFAULT NULL, kind_column text DEFAULT NULL, overwrite boolean DEFAULT false,
    keep_ids boolean DEFAULT false, force boolean DEFAULT false,
    z_unit text DEFAULT NULL, keep_ids_by text DEFAULT NULL,
    on_invalid text DEFAULT 'error', keyless boolean DEFAULT false
) RETURNS TABLE ("rows" bigint, clusters bigint, noise bigint, skipped bigint, changes jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    RETURN QUERY SELECT * FROM pgdbscan.optics_into(source::pg_catalog.text, "into",
        minpoints, max_eps, min_cluster_size, xi, eps,
        unit, geom, key, filter, group_by, weight, use_z, z, measure, memory_limit,
        include, "column", kind_column, overwrite, keep_ids, force, z_unit => z_unit, keep_ids_by => keep_ids_by,
        on_invalid => on_invalid, keyless => keyless);
END;
$body$;
