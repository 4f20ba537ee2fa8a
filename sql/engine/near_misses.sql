-- Returns whether one of the first `first_count` points is a neighbor of one of the others. All must lie within a few times eps.
--
-- It projects both sets on the line between their centroids, discards the points that are too far from the other set along it
-- or in time, and recurses on the halves of the larger set. Unlike bounding boxes, this separates slanted near misses at once.
CREATE OR REPLACE FUNCTION pgdbscan._have_neighbor_pair(items pgdbscan._items, first_count integer, predicate pgdbscan._predicate)
RETURNS boolean LANGUAGE plpgsql STABLE PARALLEL SAFE AS $body$
DECLARE
    a integer[] := ARRAY(SELECT generate_series(1, first_count));
    b integer[] := ARRAY(SELECT generate_series(first_count + 1, cardinality(items.xy)));
    radius float8 := predicate.outer_radius;
    origin_xy point := items.xy[1];
    origin_z float8 := items.z[1];
    larger integer[];
BEGIN
    IF cardinality(a)::bigint * cardinality(b) <= 200 THEN
        RETURN EXISTS (SELECT FROM unnest(a) AS i, unnest(b) AS j WHERE pgdbscan._are_neighbor_points(predicate, items, i, j));
    END IF;
    -- Coordinates are in units of the radius. Their offset of 8 prevents an underflow.
    WITH points AS MATERIALIZED (
        SELECT i, is_a, ((items.xy[i])[0] - origin_xy[0] + 8 * radius) / radius AS x, ((items.xy[i])[1] - origin_xy[1] + 8 * radius) / radius AS y,
            coalesce((items.z[i] - origin_z + 8 * radius) / radius, 0) AS z, items.time_value[i]
        FROM (SELECT unnest(a), true UNION ALL SELECT unnest(b), false) AS members (i, is_a)
    ), direction AS (
        SELECT dx / length AS dx, dy / length AS dy, dz / length AS dz, widest_axis FROM (
            SELECT avg(x) FILTER (WHERE NOT is_a) - avg(x) FILTER (WHERE is_a) AS dx, avg(y) FILTER (WHERE NOT is_a) - avg(y) FILTER (WHERE is_a) AS dy,
                avg(z) FILTER (WHERE NOT is_a) - avg(z) FILTER (WHERE is_a) AS dz FROM points) AS differences,
            greatest(sqrt(dx * dx + dy * dy + dz * dz), 1e-9) AS length,
            (SELECT array_position(widths, greatest(widths[1], widths[2], widths[3], widths[4])) AS widest_axis FROM (
                SELECT ARRAY[max(x) - min(x), max(y) - min(y), max(z) - min(z), (max(time_value) - min(time_value))::float8 / (predicate.time_tolerance + 1)]
                FROM points WHERE is_a = (cardinality(a) >= cardinality(b))) AS extents (widths)) AS axes
    ), projected AS MATERIALIZED (
        SELECT i, is_a, time_value, x * dx + y * dy + z * dz AS position, (ARRAY[x, y, z, time_value])[widest_axis] AS split_value FROM points, direction
    ), limits AS (
        SELECT NOT is_a AS is_a, min(position) AS min_position, max(position) AS max_position, min(time_value) AS min_time, max(time_value) AS max_time
        FROM projected GROUP BY projected.is_a
    )
    SELECT array_agg(i) FILTER (WHERE is_a), array_agg(i) FILTER (WHERE NOT is_a) INTO a, b FROM (
        SELECT i, is_a FROM projected JOIN limits USING (is_a)
        WHERE greatest(min_position - position, position - max_position) <= 1 + 1e-13
            AND (greatest(min_time - time_value, time_value - max_time) > predicate.time_tolerance) IS NOT TRUE
        ORDER BY split_value) AS remaining;
    IF a IS NULL OR b IS NULL THEN
        RETURN false;
    END IF;
    larger := CASE WHEN cardinality(a) >= cardinality(b) THEN a ELSE b END;
    b := CASE WHEN cardinality(a) >= cardinality(b) THEN b ELSE a END;
    RETURN pgdbscan._have_neighbor_pair(pgdbscan._select_points(items, b || larger[:cardinality(larger) / 2]), cardinality(b), predicate)
        OR pgdbscan._have_neighbor_pair(pgdbscan._select_points(items, b || larger[cardinality(larger) / 2 + 1:]), cardinality(b), predicate);
END;
$body$;
