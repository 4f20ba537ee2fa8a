-- DBSCAN on arrays. With GROUP BY there is one call for each group, so the plan has only the steps that arrays need.

CREATE OR REPLACE FUNCTION pgdbscan._cast_to_geometries(geometries geometry[]) RETURNS geometry[] LANGUAGE sql IMMUTABLE
RETURN geometries;

CREATE OR REPLACE FUNCTION pgdbscan._cast_to_geometries(geographies geography[]) RETURNS geometry[] LANGUAGE sql IMMUTABLE
RETURN geographies::geometry[];

-- Returns the PostGIS schema, and what `_choose_geometry` adds for a column. What holds for all elements counts as declared.
CREATE OR REPLACE FUNCTION pgdbscan._describe_geometries(geometries geometry[]) RETURNS SETOF jsonb LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT jsonb_build_object(
        'postgis_schema', (SELECT typnamespace::regnamespace::text FROM pg_type WHERE oid = 'geometry'::regtype),
        'srid', (SELECT st_srid(element) FROM (SELECT unnest(geometries)) AS elements (element) WHERE NOT st_isempty(element) LIMIT 1),
        'has_declared_srid', coalesce(min(st_srid(element)) = max(st_srid(element)), false),
        'is_point_type', coalesce(bool_and(st_geometrytype(element) = 'ST_Point'), true),
        'expects_points', coalesce(bool_and(st_geometrytype(element) = 'ST_Point' OR st_isempty(element)), true))
    FROM (SELECT unnest(geometries)) AS elements (element);
END;

-- Raises an error unless the array `array_name` has one dimension and `row_count` elements. NULL has no elements.
CREATE OR REPLACE FUNCTION pgdbscan._check_array(array_name text, dimension_count integer, element_count integer, row_count integer)
RETURNS void LANGUAGE plpgsql AS $body$
BEGIN
    IF dimension_count > 1 THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%s must have one dimension, got %s', array_name, dimension_count),
            HINT = 'Aggregate one value for each row. For a key of several columns, use a composite type.';
    ELSIF coalesce(element_count, 0) <> row_count THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s has %s elements, but keys has %s', array_name, coalesce(element_count, 0), row_count),
            HINT = 'Aggregate all arrays from the same rows, with the same ORDER BY and FILTER.';
    END IF;
END;
$body$;

-- Returns the rank of each key, in the order that a key column has, or NULL if a key is NULL or occurs twice.
CREATE OR REPLACE FUNCTION pgdbscan._rank_keys(keys anyarray, is_collatable boolean, OUT ranks bigint[]) LANGUAGE plpgsql AS $body$
BEGIN
    IF is_collatable THEN
        ranks := pgdbscan._rank_keys(keys COLLATE "C", false);
        RETURN;
    END IF;
    SELECT CASE WHEN max(key_rank) = count(*) AND count(key) = count(*) THEN array_agg(key_rank ORDER BY key_index) END INTO ranks
    FROM (SELECT key, key_index, dense_rank() OVER (ORDER BY key) AS key_rank
        FROM (SELECT unnest(keys), generate_series(1, cardinality(keys))) AS elements (key, key_index)) AS ranked;
EXCEPTION WHEN undefined_function THEN
    RAISE invalid_parameter_value USING MESSAGE = SQLERRM, HINT = 'The elements of keys must be sortable. Cast them, for example to text.';
END;
$body$;

-- Returns a FROM item with one row for each element. Each argument is an SQL expression for an array.
CREATE OR REPLACE FUNCTION pgdbscan._build_array_source(
    plan jsonb, keys_sql text, geometries_sql text, weights_sql text, heights_sql text, times_sql text
) RETURNS text LANGUAGE plpgsql AS $body$
BEGIN
    RETURN format('(SELECT %s) AS source', concat_ws(', ', 'pg_catalog.unnest(' || keys_sql || ') AS keys',
        format('pg_catalog.unnest(%s)::%s.%s AS geometries', geometries_sql, plan->>'postgis_schema', plan#>>'{columns,geometries,type}'),
        CASE WHEN plan->'options' ? 'weight' THEN 'pg_catalog.unnest(' || weights_sql || ') AS weights' END,
        CASE WHEN plan->'options' ? 'z' THEN 'pg_catalog.unnest(' || heights_sql || ') AS heights' END,
        CASE WHEN plan->'options' ? 'time' THEN 'pg_catalog.unnest(' || times_sql || ') AS times' END));
END;
$body$;

-- Returns the plan for `geometries`, without its rows query. Each array is a column with the name of its parameter.
CREATE OR REPLACE FUNCTION pgdbscan._plan_arrays(options jsonb, geometries geometry[], is_geography boolean, time_type regtype, OUT plan jsonb)
LANGUAGE plpgsql AS $body$
BEGIN
    SELECT * INTO plan FROM pgdbscan._describe_geometries(geometries);
    plan := plan || '{"name": "the input", "search_path": "pg_catalog, pg_temp", "where": "true", "is_table": false, "geom": "geometries",
        "key": ["keys"], "is_unique_key": true, "reads_arguments": true, "has_array_source": true}' || jsonb_build_object(
        'options', options, 'is_geography', is_geography,
        'geometry', CASE WHEN is_geography THEN format('geometries::%s.geometry', plan->>'postgis_schema') ELSE 'geometries' END,
        'columns', '{"keys": {"type": "int8", "oid": 20}, "weights": {"type": "float8"}, "heights": {"category": "N"}}' || jsonb_build_object(
            'geometries', jsonb_build_object('type', CASE WHEN is_geography THEN 'geography' ELSE 'geometry' END),
            'times', jsonb_build_object('type', (SELECT typname FROM pg_type WHERE oid = time_type))));
    PERFORM pgdbscan._check_options(plan);
    plan := pgdbscan._plan_neighborhood(plan);
END;
$body$;

-- Returns the label code of each element.
CREATE OR REPLACE FUNCTION pgdbscan._label_arrays(
    request jsonb, keys anyarray, geometries geometry[], is_geography boolean, weights double precision[], heights double precision[],
    times anycompatiblearray, OUT codes integer[]
) LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET jit = off SET work_mem = '256MB' SET plan_cache_mode = force_generic_plan
SET extra_float_digits = 1 SET DateStyle = ISO SET array_nulls = on
AS $body$
DECLARE
    row_count integer := coalesce(cardinality(keys), 0);
    time_type regtype := pg_typeof(coalesce(times[1], NULL));  -- COALESCE resolves a domain to its base type.
    -- The engine's arguments have no array for these types.
    times_sql text := format('%L::%s[]', times, time_type);
    arguments pgdbscan._rows;
    plan jsonb;
    codes_by_rank integer[];
BEGIN
    PERFORM pgdbscan._check_array(array_name, dimension_count, element_count, row_count) FROM (VALUES
        ('keys', array_ndims(keys), row_count), ('geometries', array_ndims(geometries), coalesce(cardinality(geometries), 0)),
        ('weights', array_ndims(weights), cardinality(weights)), ('heights', array_ndims(heights), cardinality(heights)),
        ('times', array_ndims(times), cardinality(times))) AS arrays (array_name, dimension_count, element_count)
    WHERE element_count IS NOT NULL;
    plan := pgdbscan._plan_arrays(pgdbscan._parse_request(request || jsonb_build_object(
        'weight', CASE WHEN weights IS NOT NULL THEN 'weights' END, 'z', CASE WHEN heights IS NOT NULL THEN 'heights' END,
        -- The aggregate of no rows is NULL.
        'time', CASE WHEN times IS NOT NULL OR row_count = 0 AND request->>'time_eps' IS NOT NULL THEN 'times' END)),
        geometries, is_geography, time_type);
    IF row_count = 0 THEN
        RETURN;
    END IF;

    arguments.rank := pgdbscan._rank_keys(keys, (SELECT typcollation <> 0 FROM pg_type WHERE oid = pg_typeof(keys)));
    arguments.geometries := geometries;
    arguments.weight := weights;
    arguments.z := heights;
    IF arguments.rank IS NOT NULL THEN
        BEGIN
            SELECT array_agg(code ORDER BY key_rank) INTO codes_by_rank FROM (
                SELECT unnest((labels).rank) AS key_rank, unnest((labels).code) AS code
                FROM pgdbscan._run_algorithm(pgdbscan._number_rows(pgdbscan._build_rows_query(plan || jsonb_build_object('from',
                    pgdbscan._build_array_source(plan, '($1).rank', '($1).geometries', '($1).weight', '($1).z', times_sql)))), arguments)) AS labeled;
            codes := ARRAY(SELECT codes_by_rank[unnest(arguments.rank)]);
            RETURN;
        EXCEPTION WHEN SQLSTATE 'DB001' THEN
            NULL;
        END;
    END IF;
    -- A row is invalid. The query that finds it takes no parameters, and must show the key instead of its rank.
    PERFORM pgdbscan._raise_invalid_row(pgdbscan._build_rows_query(plan || jsonb_build_object('from', pgdbscan._build_array_source(plan,
        format('%L::%s', keys, pg_typeof(keys)), format('%L::%s', geometries, pg_typeof(geometries)),
        format('%L::float8[]', weights), format('%L::float8[]', heights), times_sql))) - 'reads_arguments');
END;
$body$;

-- wrappers.sql adds the overloads for geography[], for eps as text, and for time_eps as an interval or a number.
CREATE OR REPLACE FUNCTION pgdbscan.cluster_array(
    keys anyarray, geometries geometry[], eps double precision, minpoints integer,
    times anycompatiblearray, time_eps text DEFAULT NULL,
    unit text DEFAULT NULL, weights double precision[] DEFAULT NULL, use_z boolean DEFAULT false, heights double precision[] DEFAULT NULL,
    border boolean DEFAULT true, min_cluster_size integer DEFAULT NULL, measure text DEFAULT NULL,
    z_unit text DEFAULT NULL
) RETURNS TABLE (id anyelement, cluster_id integer, kind text) LANGUAGE plpgsql AS $body$
DECLARE
    geometry_array pgdbscan._rows.geometries%TYPE := pgdbscan._cast_to_geometries(geometries);
    codes integer[] := pgdbscan._label_arrays(pgdbscan._build_request(
        'source', 'arrays', pgdbscan._format_distance(eps), minpoints, unit COLLATE pg_catalog."C", NULL, NULL, NULL, NULL, NULL, NULL, time_eps,
        use_z, NULL, border, min_cluster_size, measure, z_unit), keys, geometry_array,
        pg_catalog.pg_typeof(geometries) OPERATOR(pg_catalog.<>) pg_catalog.pg_typeof(geometry_array), weights, heights, times);
BEGIN
    RETURN QUERY SELECT key, pgdbscan._decode_cluster_id(code), pgdbscan._decode_kind(code)
    FROM (SELECT pg_catalog.unnest(keys) AS key, pg_catalog.unnest(codes) AS code) AS elements;
END;
$body$;

-- The form without times. PostgreSQL cannot resolve the type of id if a call omits a polymorphic argument, so times has no default.
CREATE OR REPLACE FUNCTION pgdbscan.cluster_array(
    keys anyarray, geometries geometry[], eps double precision, minpoints integer,
    unit text DEFAULT NULL, weights double precision[] DEFAULT NULL, use_z boolean DEFAULT false, heights double precision[] DEFAULT NULL,
    border boolean DEFAULT true, min_cluster_size integer DEFAULT NULL, measure text DEFAULT NULL,
    z_unit text DEFAULT NULL
) RETURNS TABLE (id anyelement, cluster_id integer, kind text) LANGUAGE plpgsql AS $body$
BEGIN
    RETURN QUERY SELECT * FROM pgdbscan.cluster_array(keys, geometries, eps, minpoints, NULL::bigint[], NULL::pg_catalog.text,
        unit, weights, use_z, heights, border, min_cluster_size, measure, z_unit);
END;
$body$;
