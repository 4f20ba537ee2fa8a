-- The public functions. They keep the caller's search path, so every name in them has its schema.
-- A source is a name, as text or as regclass. Text gets the better error when there is no such table.
-- wrappers.sql adds their error handler, and the overloads that take eps as text.

-- Returns a number or text as text, with every digit of a float.
CREATE OR REPLACE FUNCTION pgdbscan._format_distance(distance anyelement) RETURNS text LANGUAGE plpgsql SET extra_float_digits = 1 AS $body$
BEGIN
    RETURN distance;
END;
$body$;

-- Returns the options as jsonb. `source_option` is the key for `source`: source or query.
CREATE OR REPLACE FUNCTION pgdbscan._build_request(
    source_option text, source text, eps text, minpoints integer, unit text, geom text, key text[], filter text,
    group_by text[], weight text, time_column text, time_eps anycompatible, use_z boolean, z text, border boolean,
    min_cluster_size integer, measure text, z_unit text, on_invalid text DEFAULT NULL, keyless boolean DEFAULT NULL
) RETURNS jsonb LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET extra_float_digits = 1 SET IntervalStyle = postgres AS $body$
BEGIN
    RETURN jsonb_build_object(source_option, source, 'eps', eps, 'minpoints', minpoints, 'unit', lower(unit), 'geom', geom,
        'key', key, 'filter', filter, 'group_by', group_by, 'weight', weight, 'time', time_column,
        'time_eps', time_eps::text, 'use_z', use_z, 'z', z, 'border', border, 'min_cluster_size', min_cluster_size,
        'measure', measure, 'z_unit', lower(z_unit COLLATE "C"), 'on_invalid', on_invalid, 'keyless', keyless);
END;
$body$;

-- Returns the options of HDBSCAN or OPTICS as jsonb: `algorithm_options`, and those that both take.
CREATE OR REPLACE FUNCTION pgdbscan._build_hierarchy_request(
    algorithm_options jsonb, source text, query text, unit text, geom text, key text[], filter text, group_by text[], weight text,
    use_z boolean, z text, measure text, memory_limit text, z_unit text, on_invalid text, keyless boolean DEFAULT NULL
) RETURNS jsonb LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $body$
BEGIN
    RETURN pgdbscan._build_request('source', source, NULL, NULL, unit, geom, key, filter, group_by, weight, NULL, NULL::text,
        use_z, z, NULL, NULL, measure, z_unit, on_invalid, keyless)
        || algorithm_options || jsonb_build_object('query', query, 'memory_limit', memory_limit);
END;
$body$;

CREATE OR REPLACE FUNCTION pgdbscan._build_output_options(
    "into" text, include text[], "column" text, kind_column text, overwrite boolean, keep_ids boolean, force boolean, keep_ids_by text
) RETURNS jsonb LANGUAGE sql STABLE
RETURN jsonb_build_object('into', "into", 'include', include, 'column', "column", 'kind_column', kind_column,
    'overwrite', overwrite, 'keep_ids', keep_ids, 'force', force, 'keep_ids_by', keep_ids_by);

-- A label code has the kind in its low two bits, and above them the cluster id plus 1, or 0 for none.
CREATE OR REPLACE FUNCTION pgdbscan._decode_kind(code integer) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE code & 3 WHEN 0 THEN 'core' WHEN 1 THEN 'border' WHEN 2 THEN 'noise' ELSE 'skipped' END;

CREATE OR REPLACE FUNCTION pgdbscan._decode_cluster_id(code integer) RETURNS integer LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN nullif(code >> 2, 0) - 1;

-- Returns one row for each element of the arrays in `labels`.
CREATE OR REPLACE FUNCTION pgdbscan._unpack_labels(labels pgdbscan._labels) RETURNS TABLE (id bigint, cluster_id integer, kind text)
LANGUAGE sql IMMUTABLE
BEGIN ATOMIC
    SELECT id, pgdbscan._decode_cluster_id(code), pgdbscan._decode_kind(code)
    FROM (SELECT pg_catalog.unnest((labels).rank) AS id, pg_catalog.unnest((labels).code) AS code) AS encoded_labels;
END;

CREATE OR REPLACE FUNCTION pgdbscan.cluster(
    source text, eps double precision, minpoints integer,
    unit text DEFAULT NULL, geom text DEFAULT NULL, key text[] DEFAULT NULL, filter text DEFAULT NULL,
    group_by text[] DEFAULT NULL, weight text DEFAULT NULL, time_column text DEFAULT NULL,
    time_eps anycompatible DEFAULT NULL::text, use_z boolean DEFAULT false, z text DEFAULT NULL,
    border boolean DEFAULT true, min_cluster_size integer DEFAULT NULL, measure text DEFAULT NULL,
    z_unit text DEFAULT NULL,
    on_invalid text DEFAULT 'error'
) RETURNS TABLE (id bigint, cluster_id integer, kind text) LANGUAGE plpgsql AS $body$
DECLARE
    run_output pgdbscan._run_output;
BEGIN
    FOR run_output IN SELECT * FROM pgdbscan._cluster_rows(pgdbscan._build_request(
        'source', source, pgdbscan._format_distance(eps), minpoints, unit, geom, key, filter, group_by, weight, time_column, time_eps,
        use_z, z, border, min_cluster_size, measure, z_unit, on_invalid), pg_catalog.current_setting('search_path'))
    LOOP
        RETURN QUERY SELECT * FROM pgdbscan._unpack_labels(run_output.labels);
    END LOOP;
END;
$body$;

CREATE OR REPLACE FUNCTION pgdbscan.cluster(
    source regclass, eps double precision, minpoints integer,
    unit text DEFAULT NULL, geom text DEFAULT NULL, key text[] DEFAULT NULL, filter text DEFAULT NULL,
    group_by text[] DEFAULT NULL, weight text DEFAULT NULL, time_column text DEFAULT NULL,
    time_eps anycompatible DEFAULT NULL::text, use_z boolean DEFAULT false, z text DEFAULT NULL,
    border boolean DEFAULT true, min_cluster_size integer DEFAULT NULL, measure text DEFAULT NULL,
    z_unit text DEFAULT NULL,
    on_invalid text DEFAULT 'error'
) RETURNS TABLE (id bigint, cluster_id integer, kind text) LANGUAGE plpgsql AS $body$
BEGIN
    RETURN QUERY SELECT * FROM pgdbscan.cluster(
        source::pg_catalog.text, eps, minpoints, unit, geom, key, filter, group_by, weight, time_column, time_eps,
        use_z, z, border, min_cluster_size, measure, z_unit,
        on_invalid => on_invalid);
END;
$body$;

CREATE OR REPLACE FUNCTION pgdbscan.cluster_query(
    query text, eps double precision, minpoints integer,
    unit text DEFAULT NULL, geom text DEFAULT NULL, key text[] DEFAULT NULL, filter text DEFAULT NULL,
    group_by text[] DEFAULT NULL, weight text DEFAULT NULL, time_column text DEFAULT NULL,
    time_eps anycompatible DEFAULT NULL::text, use_z boolean DEFAULT false, z text DEFAULT NULL,
    border boolean DEFAULT true, min_cluster_size integer DEFAULT NULL, measure text DEFAULT NULL,
    z_unit text DEFAULT NULL,
    on_invalid text DEFAULT 'error'
) RETURNS TABLE (id bigint, cluster_id integer, kind text) LANGUAGE plpgsql AS $body$
DECLARE
    run_output pgdbscan._run_output;
BEGIN
    FOR run_output IN SELECT * FROM pgdbscan._cluster_rows(pgdbscan._build_request(
        'query', query, pgdbscan._format_distance(eps), minpoints, unit, geom, key, filter, group_by, weight, time_column, time_eps,
        use_z, z, border, min_cluster_size, measure, z_unit, on_invalid), pg_catalog.current_setting('search_path'))
    LOOP
        RETURN QUERY SELECT * FROM pgdbscan._unpack_labels(run_output.labels);
    END LOOP;
END;
$body$;

CREATE OR REPLACE FUNCTION pgdbscan.cluster_into(
    source text, "into" text, eps double precision, minpoints integer,
    unit text DEFAULT NULL, geom text DEFAULT NULL, key text[] DEFAULT NULL, filter text DEFAULT NULL,
    group_by text[] DEFAULT NULL, weight text DEFAULT NULL, time_column text DEFAULT NULL,
    time_eps anycompatible DEFAULT NULL::text, use_z boolean DEFAULT false, z text DEFAULT NULL,
    border boolean DEFAULT true, min_cluster_size integer DEFAULT NULL, measure text DEFAULT NULL,
    include text[] DEFAULT NULL, "column" text DEFAULT NULL, kind_column text DEFAULT NULL,
    overwrite boolean DEFAULT false, query text DEFAULT NULL, keep_ids boolean DEFAULT false, force boolean DEFAULT false,
    z_unit text DEFAULT NULL, keep_ids_by text DEFAULT NULL,
    on_invalid text DEFAULT 'error', keyless boolean DEFAULT false
) RETURNS TABLE ("rows" bigint, clusters bigint, noise bigint, skipped bigint, changes jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    RETURN QUERY SELECT * FROM pgdbscan._cluster_into(pgdbscan._build_request(
        'source', source, pgdbscan._format_distance(eps), minpoints, unit, geom, key, filter, group_by, weight, time_column, time_eps,
        use_z, z, border, min_cluster_size, measure, z_unit, on_invalid, keyless) OPERATOR(pg_catalog.||) pg_catalog.jsonb_build_object('query', query)
        OPERATOR(pg_catalog.||) pgdbscan._build_output_options("into", include, "column", kind_column, overwrite, keep_ids, force, keep_ids_by),
        pg_catalog.current_setting('search_path'));
END;
$body$;

CREATE OR REPLACE FUNCTION pgdbscan.cluster_into(
    source regclass, "into" text, eps double precision, minpoints integer,
    unit text DEFAULT NULL, geom text DEFAULT NULL, key text[] DEFAULT NULL, filter text DEFAULT NULL,
    group_by text[] DEFAULT NULL, weight text DEFAULT NULL, time_column text DEFAULT NULL,
    time_eps anycompatible DEFAULT NULL::text, use_z boolean DEFAULT false, z text DEFAULT NULL,
    border boolean DEFAULT true, min_cluster_size integer DEFAULT NULL, measure text DEFAULT NULL,
    include text[] DEFAULT NULL, "column" text DEFAULT NULL, kind_column text DEFAULT NULL,
    overwrite boolean DEFAULT false, keep_ids boolean DEFAULT false, force boolean DEFAULT false,
    z_unit text DEFAULT NULL, keep_ids_by text DEFAULT NULL,
    on_invalid text DEFAULT 'error', keyless boolean DEFAULT false
) RETURNS TABLE ("rows" bigint, clusters bigint, noise bigint, skipped bigint, changes jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    RETURN QUERY SELECT * FROM pgdbscan.cluster_into(
        source::pg_catalog.text, "into", eps, minpoints, unit, geom, key, filter, group_by, weight, time_column, time_eps,
        use_z, z, border, min_cluster_size, measure, include, "column", kind_column, overwrite,
        keep_ids => keep_ids, force => force, z_unit => z_unit, keep_ids_by => keep_ids_by,
        on_invalid => on_invalid, keyless => keyless);
END;
$body$;
