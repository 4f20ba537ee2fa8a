-- The measurements of the stored function suggest. pgdbscan/execution/eps_sweep.py takes them with the compiled kernels.

-- Returns the rows that can be clustered, in key order, and raises an error for an invalid row. It reads them in one
-- statement, so the curve and all trials have the same snapshot.
CREATE OR REPLACE FUNCTION pgdbscan._read_usable_rows(plan jsonb, OUT usable_rows pgdbscan._rows) LANGUAGE plpgsql AS $body$
DECLARE
    read_result record;
    read_query text := format(
        'SELECT %s, pg_catalog.bool_or(%s.st_geometrytype(row_geometry) <> ''ST_Point'') FILTER (WHERE is_usable) AS has_non_points,'
        ' pg_catalog.bool_or(%s) OR pg_catalog.count(DISTINCT rank) < pg_catalog.count(*) AS has_invalid_row'
        ' FROM (SELECT *, %s AND %s AS is_usable FROM %s AS numbered ORDER BY rank) AS sorted_rows',
        (SELECT string_agg(format('pg_catalog.array_agg(%s) FILTER (WHERE is_usable) AS %s', column_sql, array_name), ', ') FROM (VALUES
            ('row_geometry', 'geometries'), ('group_number', 'group_number'), ('ticks', 'time_value'),
            (CASE WHEN plan ? 'weight' THEN 'weight' ELSE 'NULL::double precision' END, 'weight')) AS arrays (column_sql, array_name)),
        plan->>'postgis_schema', plan->>'is_invalid', plan->>'has_values', replace(plan->>'is_finite', '$a', 'row_geometry'),
        pgdbscan._number_rows(plan)->>'numbered');
BEGIN
    PERFORM set_config('search_path', plan->>'search_path', true);
    EXECUTE read_query INTO read_result;
    PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
    IF read_result.has_invalid_row THEN
        PERFORM pgdbscan._raise_invalid_row(plan);
    END IF;
    usable_rows.geometries := read_result.geometries;
    usable_rows.weight := CASE WHEN plan ? 'weight' THEN read_result.weight END;
    usable_rows.time_value := CASE WHEN plan ? 'time_value' THEN read_result.time_value END;
    usable_rows.group_number := CASE WHEN plan->'options' ? 'group_by' THEN read_result.group_number END;
    usable_rows.has_non_points := read_result.has_non_points OR plan @> '{"expects_points": false}';
END;
$body$;

-- Returns the query for the Cartesian coordinates x, y and z of the rows in $1, with row_index (from 0), weight, ticks and
-- group_number. A line or polygon is represented by its first vertex, in 2-D or on a sphere.
CREATE OR REPLACE FUNCTION pgdbscan._build_vertex_query(plan jsonb, has_non_points boolean) RETURNS text LANGUAGE plpgsql AS $body$
DECLARE
    semi_major_axis double precision := plan#>>'{semi_axes,0}';
    vertex_query text := format($sql$
        SELECT row_number() OVER () - 1 AS row_index, weight, ticks, group_number, %1$s.st_x(vertex) AS x, %1$s.st_y(vertex) AS y, %2$s AS z
        FROM (SELECT %3$s AS vertex, unnest(($1).weight) AS weight, unnest(($1).time_value) AS ticks,
            unnest(($1).group_number) AS group_number) AS vertices$sql$,
        plan->>'postgis_schema',
        CASE WHEN plan @> '{"has_z": true}' AND NOT has_non_points THEN format('%s.st_z(vertex)', plan->>'postgis_schema') ELSE '0::float8' END,
        format(CASE WHEN has_non_points THEN '%1$s.st_geometryn(%1$s.st_points(unnest(($1).geometries)), 1)' ELSE 'unnest(($1).geometries)' END,
            plan->>'postgis_schema'));
BEGIN
    RETURN CASE WHEN semi_major_axis IS NULL THEN vertex_query ELSE format($sql$
        SELECT row_index, weight, ticks, group_number, (radius + z) * cosd(y) * cosd(x) AS x, (radius + z) * cosd(y) * sind(x) AS y,
            (radius * %2$L + z) * sind(y) AS z
        FROM (SELECT *, %1$L / sqrt(1 - (1 - %2$L::float8) * sind(y) * sind(y)) AS radius FROM (%3$s) AS vertices OFFSET 0) AS vertices$sql$,
        semi_major_axis, CASE WHEN has_non_points THEN 1 ELSE ((plan#>>'{semi_axes,1}')::float8 / semi_major_axis) ^ 2 END, vertex_query) END;
END;
$body$;

-- Returns the k-distances of the sampled rows in the metric's unit, infinite where no eps makes the row core.
--
-- The rows are sorted by group and by their widest axis. The search starts with a range around the row, and widens it until
-- no row outside can be closer. If few rows are within time_eps of each other, it sorts by time, and searches all of those.
CREATE OR REPLACE FUNCTION pgdbscan._compute_k_distances(plan jsonb, usable_rows pgdbscan._rows, OUT k_distances double precision[])
LANGUAGE plpgsql AS $body$
DECLARE
    minpoints bigint := plan#>>'{options,minpoints}';
    row_count integer := coalesce(cardinality(usable_rows.geometries), 0);
    sample_indexes bigint[] := pgdbscan._sample_row_indexes(plan, row_count);
    vertex_query text := pgdbscan._build_vertex_query(plan, usable_rows.has_non_points);
    diameter double precision := CASE WHEN plan @> '{"has_z": false}' THEN 2 * (plan#>>'{semi_axes,0}')::double precision END;
    tolerance bigint := coalesce(plan->>'tolerance', '0');
    axis_name text;
    sorts_by_time boolean;
    -- One entry per row, in sorted order:
    axis_values double precision[];
    xy_values point[];
    z_values double precision[];
    tick_values bigint[];
    weights bigint[];  -- in billionths, as in the engines
    -- One entry per sampled row: its index in sorted order, and the first and last index of its candidates.
    sorted_indexes integer[];
    first_indexes integer[];
    last_indexes integer[];
    row_index integer;
    half_width bigint;
    range_start integer;
    range_end integer;
    origin_xy point;
    origin_z point;
    origin_ticks bigint;
    k_distance double precision;
BEGIN
    -- A time range of m rows costs m distances, and a range along the axis about row_count * sqrt(minpoints / m).
    EXECUTE format($sql$
        SELECT name, ($2::float8 + 0.5) / (percentile_disc(0.75) WITHIN GROUP (ORDER BY ticks) - percentile_disc(0.25) WITHIN GROUP (ORDER BY ticks) + 0.5) < $3
        FROM (%s) AS vertices, LATERAL (VALUES ('x', x), ('y', y), ('z', z)) AS axes (name, value)
        WHERE row_index = ANY (%L::bigint[]) GROUP BY name
        ORDER BY percentile_disc(0.75) WITHIN GROUP (ORDER BY value) - percentile_disc(0.25) WITHIN GROUP (ORDER BY value) DESC, name
        LIMIT 1$sql$, vertex_query, sample_indexes)
    INTO axis_name, sorts_by_time USING usable_rows, tolerance, 2 * cbrt(minpoints::double precision / row_count);
    EXECUTE format($sql$
        SELECT array_agg(%1$s), array_agg(point(x, y)), array_agg(z), array_agg(ticks) FILTER (WHERE ticks IS NOT NULL),
            array_agg((least(weight, %2$s) * 1e9)::bigint) FILTER (WHERE weight IS NOT NULL),
            array_agg(sorted_index) FILTER (WHERE is_sampled), array_agg(last_index - candidate_count + 1) FILTER (WHERE is_sampled),
            array_agg(last_index) FILTER (WHERE is_sampled)
        FROM (
            SELECT *, row_index = ANY (%3$L::bigint[]) AS is_sampled, count(*) OVER candidates AS candidate_count,
                last_value(sorted_index) OVER candidates AS last_index
            FROM (
                SELECT *, row_number() OVER (ORDER BY group_number, sort_ticks, %1$s) AS sorted_index
                FROM (SELECT *, CASE WHEN %6$L THEN ticks END AS sort_ticks FROM (%4$s) AS vertices) AS vertices) AS sorted_rows
            WINDOW candidates AS (PARTITION BY group_number ORDER BY sort_ticks RANGE BETWEEN %5$s::bigint PRECEDING AND %5$s::bigint FOLLOWING)
            ORDER BY group_number, sort_ticks, %1$s) AS ranges$sql$,
        axis_name, minpoints, sample_indexes, vertex_query, tolerance, sorts_by_time)
    INTO axis_values, xy_values, z_values, tick_values, weights, sorted_indexes, first_indexes, last_indexes USING usable_rows;

    FOR sample_number IN 1..cardinality(sorted_indexes) LOOP
        row_index := sorted_indexes[sample_number];
        origin_xy := xy_values[row_index];
        origin_z := point(0, z_values[row_index]);
        origin_ticks := tick_values[row_index];
        half_width := CASE WHEN sorts_by_time THEN row_count
            ELSE minpoints + sqrt(minpoints * (last_indexes[sample_number] - first_indexes[sample_number])) END;
        LOOP
            range_start := greatest(first_indexes[sample_number], row_index - half_width);
            range_end := least(last_indexes[sample_number], row_index + half_width);
            -- The operator <-> neither overflows nor underflows where a sum of squares would.
            -- Without weights, only the minpoints nearest rows are sorted.
            SELECT distance INTO k_distance FROM (
                SELECT distance, sum(coalesce(weight, 1000000000)) OVER (ORDER BY distance ROWS UNBOUNDED PRECEDING) AS total_weight FROM (
                    SELECT * FROM (
                        SELECT point(unnest(xy_values[range_start:range_end]) <-> origin_xy, unnest(z_values[range_start:range_end])) <-> origin_z,
                            unnest(weights[range_start:range_end]), unnest(tick_values[range_start:range_end])) AS candidates (distance, weight, ticks)
                    WHERE ticks IS NULL OR abs(ticks - origin_ticks) <= tolerance
                    ORDER BY distance LIMIT CASE WHEN weights IS NULL THEN minpoints END) AS nearest) AS totals
            WHERE total_weight >= minpoints * 1000000000 ORDER BY distance LIMIT 1;
            k_distance := coalesce(k_distance, 'Infinity');
            EXIT WHEN (range_start = first_indexes[sample_number] OR axis_values[row_index] - axis_values[range_start] >= k_distance)
                AND (range_end = last_indexes[sample_number] OR axis_values[range_end] - axis_values[row_index] >= k_distance);
            half_width := 3 * half_width;
        END LOOP;
        k_distances := k_distances || CASE WHEN diameter IS NULL OR k_distance = 'Infinity' THEN k_distance
            ELSE diameter * asin(least(k_distance / diameter, 1)) END;  -- converts the chord to an arc
    END LOOP;
END;
$body$;

-- Clusters `usable_rows` with the plan's eps, and returns "clusters", "noise_share" and "largest_share".
CREATE OR REPLACE FUNCTION pgdbscan._run_trial(plan jsonb, usable_rows pgdbscan._rows) RETURNS jsonb LANGUAGE plpgsql AS $body$
DECLARE
    group_numbers bigint[] := usable_rows.group_number;
    row_count double precision := cardinality(usable_rows.geometries);
BEGIN
    plan := plan || jsonb_build_object('is_invalid', 'false', 'has_values', 'true', 'is_unique_key', true, 'expected_rows', row_count,
        'expects_points', NOT usable_rows.has_non_points, 'numbered',
        '(SELECT pg_catalog.generate_series(1, pg_catalog.cardinality(($1).geometries)::bigint) AS rank,'
        ' pg_catalog.unnest(($1).geometries) AS row_geometry, pg_catalog.unnest(($1).weight) AS weight,'
        ' pg_catalog.unnest(($1).time_value) AS ticks, pg_catalog.unnest(($1).group_number) AS group_number)');
    RETURN (
        SELECT jsonb_build_object('clusters', sum(cluster_count), 'noise_share', coalesce(sum(noise_count), 0) / row_count,
            'largest_share', coalesce(sum(largest_size), 0) / row_count)
        FROM (
            SELECT count(cluster_id), sum(cluster_size) FILTER (WHERE cluster_id IS NULL), max(cluster_size) FILTER (WHERE cluster_id IS NOT NULL)
            FROM (
                SELECT pgdbscan._decode_cluster_id(code) AS cluster_id, group_numbers[min(rank)] AS group_number, count(*) AS cluster_size
                FROM (SELECT unnest((labels).rank) AS rank, unnest((labels).code) AS code
                    FROM pgdbscan._run_algorithm(plan, usable_rows)) AS chunk_rows
                GROUP BY 1) AS cluster_sizes
            GROUP BY group_number) AS group_totals (cluster_count, noise_count, largest_size));
END;
$body$;
