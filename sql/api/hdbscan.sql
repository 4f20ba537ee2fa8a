-- The public functions of HDBSCAN. As in `cluster.sql`, they keep the caller's search path.
-- The distances are polymorphic: they are optional, so a call without them would be ambiguous between overloads.

CREATE OR REPLACE FUNCTION pgdbscan._build_hdbscan_options(
    min_cluster_size integer, minpoints integer, selection text, selection_eps anyelement,
    max_cluster_size integer, allow_single_cluster boolean, resolution anyelement
) RETURNS jsonb LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET extra_float_digits = 1 AS $body$
BEGIN
    RETURN jsonb_build_object('algorithm', 'hdbscan', 'min_cluster_size', min_cluster_size, 'minpoints', minpoints, 'selection', selection, 'selection_eps', selection_eps,
        'max_cluster_size', max_cluster_size, 'allow_single_cluster', allow_single_cluster, 'resolution', resolution);
END;
$body$;

CREATE OR REPLACE FUNCTION pgdbscan.hdbscan(
    source text DEFAULT NULL, min_cluster_size integer DEFAULT NULL,
    minpoints integer DEFAULT NULL, selection text DEFAULT 'eom', selection_eps anycompatible DEFAULT NULL,
    max_cluster_size integer DEFAULT NULL, allow_single_cluster boolean DEFAULT false, resolution anycompatible DEFAULT NULL,
    unit text DEFAULT NULL, geom text DEFAULT NULL, key text[] DEFAULT NULL, filter text DEFAULT NULL, group_by text[] DEFAULT NULL,
    weight text DEFAULT NULL, use_z boolean DEFAULT false, z text DEFAULT NULL, measure text DEFAULT NULL, memory_limit text DEFAULT NULL,
    query text DEFAULT NULL,
    z_unit text DEFAULT NULL,
    on_invalid text DEFAULT 'error'
) RETURNS TABLE (id bigint, cluster_id integer, kind text, probability double precision, outlier_score double precision)
LANGUAGE plpgsql AS $body$
DECLARE
    run_output pgdbscan._run_output;
BEGIN
    FOR run_output IN SELECT * FROM pgdbscan._cluster_rows(pgdbscan._build_hierarchy_request(
        pgdbscan._build_hdbscan_options(min_cluster_size, minpoints, selection, selection_eps, max_cluster_size, allow_single_cluster, resolution),
        source, query, unit, geom, key, filter, group_by, weight, use_z, z, measure, memory_limit, z_unit, on_invalid),
        pg_catalog.current_setting('search_path'))
    LOOP
        RETURN QUERY SELECT * FROM ROWS FROM (pgdbscan._unpack_labels(run_output.labels),
            pg_catalog.unnest(run_output.value_1), pg_catalog.unnest(run_output.value_2));
    END LOOP;
END;
$body$;

CREATE OR REPLACE FUNCTION pgdbscan.hdbscan(
    source regclass, min_cluster_size integer,
    minpoints integer DEFAULT NULL, selection text DEFAULT 'eom', selection_eps anycompatible DEFAULT NULL,
    max_cluster_size integer DEFAULT NULL, allow_single_cluster boolean DEFAULT false, resolution anycompatible DEFAULT NULL,
    unit text DEFAULT NULL, geom text DEFAULT NULL, key text[] DEFAULT NULL, filter text DEFAULT NULL, group_by text[] DEFAULT NULL,
    weight text DEFAULT NULL, use_z boolean DEFAULT false, z text DEFAULT NULL, measure text DEFAULT NULL, memory_limit text DEFAULT NULL,
    z_unit text DEFAULT NULL,
    on_invalid text DEFAULT 'error'
) RETURNS TABLE (id bigint, cluster_id integer, kind text, probability double precision, outlier_score double precision)
LANGUAGE plpgsql AS $body$
BEGIN
    RETURN QUERY SELECT * FROM pgdbscan.hdbscan(source::pg_catalog.text,
        min_cluster_size, minpoints, selection, selection_eps, max_cluster_size, allow_single_cluster, resolution,
        unit, geom, key, filter, group_by, weight, use_z, z, measure, memory_limit, z_unit => z_unit,
        on_invalid => on_invalid);
END;
$body$;

CREATE OR REPLACE FUNCTION pgdbscan.hdbscan_into(
    source text DEFAULT NULL, "into" text DEFAULT NULL, min_cluster_size integer DEFAULT NULL,
    minpoints integer DEFAULT NULL, selection text DEFAULT 'eom', selection_eps anycompatible DEFAULT NULL,
    max_cluster_size integer DEFAULT NULL, allow_single_cluster boolean DEFAULT false, resolution anycompatible DEFAULT NULL,
    unit text DEFAULT NULL, geom text DEFAULT NULL, key text[] DEFAULT NULL, filter text DEFAULT NULL, group_by text[] DEFAULT NULL,
    weight text DEFAULT NULL, use_z boolean DEFAULT false, z text DEFAULT NULL, measure text DEFAULT NULL, memory_limit text DEFAULT NULL,
    include text[] DEFAULT NULL, "column" text DEFAULT NULL, kind_column text DEFAULT NULL, overwrite boolean DEFAULT false,
    keep_ids boolean DEFAULT false, force boolean DEFAULT false, query text DEFAULT NULL,
    z_unit text DEFAULT NULL, keep_ids_by text DEFAULT NULL,
    on_invalid text DEFAULT 'error', keyless boolean DEFAULT false
) RETURNS TABLE ("rows" bigint, clusters bigint, noise bigint, skipped bigint, changes jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    RETURN QUERY SELECT * FROM pgdbscan._cluster_into(pgdbscan._build_hierarchy_request(
        pgdbscan._build_hdbscan_options(min_cluster_size, minpoints, selection, selection_eps, max_cluster_size, allow_single_cluster, resolution),
        source, query, unit, geom, key, filter, group_by, weight, use_z, z, measure, memory_limit, z_unit, on_invalid, keyless)
        OPERATOR(pg_catalog.||) pgdbscan._build_output_options("into", include, "column", kind_column, overwrite, keep_ids, force, keep_ids_by),
        pg_catalog.current_setting('search_path'));
END;
$body$;

CREATE OR REPLACE FUNCTION pgdbscan.hdbscan_into(
    source regclass, "into" text, min_cluster_size integer,
    minpoints integer DEFAULT NULL, selection text DEFAULT 'eom', selection_eps anycompatible DEFAULT NULL,
    max_cluster_size integer DEFAULT NULL, allow_single_cluster boolean DEFAULT false, resolution anycompatible DEFAULT NULL,
    unit text DEFAULT NULL, geom text DEFAULT NULL, key text[] DEFAULT NULL, filter text DEFAULT NULL, group_by text[] DEFAULT NULL,
    weight text DEFAULT NULL, use_z boolean DEFAULT false, z text DEFAULT NULL, measure text DEFAULT NULL, memory_limit text DEFAULT NULL,
    include text[] DEFAULT NULL, "column" text DEFAULT NULL, kind_column text DEFAULT NULL, overwrite boolean DEFAULT false,
    keep_ids boolean DEFAULT false, force boolean DEFAULT false,
    z_unit text DEFAULT NULL, keep_ids_by text DEFAULT NULL,
    on_invalid text DEFAULT 'error', keyless boolean DEFAULT false
) RETURNS TABLE ("rows" bigint, clusters bigint, noise bigint, skipped bigint, changes jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    RETURN QUERY SELECT * FROM pgdbscan.hdbscan_into(source::pg_catalog.text, "into",
        min_cluster_size, minpoints, selection, selection_eps, max_cluster_size, allow_single_cluster, resolution,
        unit, geom, key, filter, group_by, weight, use_z, z, measure, memory_limit,
        include, "column", kind_column, overwrite, keep_ids, force, z_unit => z_unit, keep_ids_by => keep_ids_by,
        on_invalid => on_invalid, keyless => keyless);
END;
$body$;
