-- The search boxes of lines and polygons, and the pairs of them that overlap.

-- Returns a box in longitude and latitude around the spherical cap that contains `bounds` and everything within `padding` degrees.
-- A cap smaller than a hemisphere also contains the geodesics between its points.
CREATE OR REPLACE FUNCTION pgdbscan._compute_cap_box(bounds box, padding float8) RETURNS box LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $body$
DECLARE
    center point := center(bounds + point '(1,1)') - point '(1,1)';  -- Shifts by 1 remove values that could underflow.
    min_latitude float8 := greatest((bounds[1])[1], -(bounds[0])[1], 0) + 1 - 1;
    radius float8 := (height(bounds) + 1 - 1 + (width(bounds) + 1 - 1) * cosd(min_latitude)) / 2 + padding + 1e-9;
    half_width float8 := 360;
BEGIN
    IF radius > 80 THEN
        RETURN '(180,90),(-180,-90)';
    ELSIF abs(center[1]) + radius < 89.9 THEN
        half_width := asind(least(sind(radius) / cosd(center[1]), 1)) * 1.000001;
    END IF;
    IF abs(center[0]) + half_width >= 180 THEN  -- It covers a pole, or crosses the antimeridian.
        RETURN box(point(-180, center[1] - radius), point(180, center[1] + radius));
    END IF;
    RETURN box(center - point(half_width, radius), center + point(half_width, radius));
END;
$body$;

-- Returns a box that overlaps the search box of every neighbor. `max_offset` is that of the predicate. On the plane, it pads the box
-- that a spatial index would have.
CREATE OR REPLACE FUNCTION pgdbscan._compute_search_box(row_geometry geometry, max_offset float8, is_geodesic boolean)
RETURNS box LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN NOT is_geodesic THEN st_expand(postgis_getbbox(row_geometry), max_offset * '0.5000001')::box3d::box
    WHEN width(box3d(row_geometry)::box) > 180 THEN pgdbscan._compute_cap_box(box3d(st_shiftlongitude(row_geometry))::box, max_offset / 2)
    ELSE pgdbscan._compute_cap_box(box3d(row_geometry)::box, max_offset / 2) END;

-- Returns, once and in batches, each pair of items whose boxes overlap and whose attributes match.
--
-- A box has an entry in each horizontal strip that it overlaps. The entries of a strip are sorted by their left edge, and each
-- searches forward to its right edge. A pair belongs to the first strip that has both. Strips and keys are sample quantiles, not
-- distances, so no outlier affects them, and the strips are high enough for about 1.5 entries per box.
CREATE OR REPLACE FUNCTION pgdbscan._list_box_pairs(
    items pgdbscan._items, boxes box[], predicate pgdbscan._predicate, OUT a integer[], OUT b integer[]
) RETURNS SETOF record LANGUAGE plpgsql STABLE PARALLEL SAFE AS $body$
DECLARE
    sample box[] := ARRAY(SELECT boxes[i] FROM pgdbscan._sample_indexes(cardinality(boxes), least(cardinality(boxes) / 1000 + 1, 32)) AS i);
    left_edges float8[] := ARRAY(SELECT ((unnest(sample))[1])[0] ORDER BY 1);
    bottom_edges float8[] := ARRAY(SELECT ((unnest(sample))[1])[1] ORDER BY 1);
    entry_items integer[];
    entry_boxes box[];
    strips integer[];
    is_first_entry boolean[];
    keys float8[];
    end_keys float8[];
    start_entry integer := 1;
    max_pair_count integer;
BEGIN
    WITH ranked AS MATERIALIZED (
        SELECT i, bounds, width_bucket((bounds[1])[1], (SELECT bottom_edges[:])) AS bottom, width_bucket((bounds[0])[1], (SELECT bottom_edges[:])) AS top,
            width_bucket((bounds[1])[0], (SELECT left_edges[:])) AS left_key, width_bucket((bounds[0])[0], (SELECT left_edges[:])) AS right_key
        FROM (SELECT generate_series(1, cardinality(boxes)) AS i, unnest(boxes) AS bounds) AS unnested
    ), strip_size AS (SELECT (2 * avg(top - bottom))::integer + 1 AS height FROM ranked)
    SELECT array_agg(i), array_agg(bounds), array_agg(strip), array_agg(is_first), array_agg(key), array_agg(key + key_span)
    INTO entry_items, entry_boxes, strips, is_first_entry, keys, end_keys FROM (
        SELECT i, bounds, strip, strip = first_strip AS is_first, right_key - left_key AS key_span,
            (pgdbscan._compute_column(strip, NULL, NULL, items.group_number[i]) + left_key)::float8 AS key
        FROM (SELECT *, bottom / height AS first_strip, generate_series(bottom / height, top / height) AS strip FROM strip_size, ranked) AS entries
        ORDER BY key) AS sorted;
    max_pair_count := cardinality(keys) + pgdbscan._get_partition_rows();  -- More than those of any one entry.
    WHILE start_entry <= cardinality(keys) LOOP
        SELECT array_agg(i), array_agg(j) INTO a, b FROM (
            SELECT i, j FROM (
                SELECT *, generate_series(i + 1, width_bucket(end_key, (SELECT keys[:]))) AS j FROM (
                    SELECT generate_series(start_entry, cardinality(keys)) AS i, unnest(end_keys[start_entry:]) AS end_key,
                        unnest(entry_boxes[start_entry:]) AS bounds) AS entries) AS candidates
            WHERE CASE WHEN bounds && entry_boxes[j] THEN (is_first_entry[i] OR is_first_entry[j]) AND strips[i] = strips[j]
                AND pgdbscan._have_matching_attributes(predicate, items, entry_items[i], entry_items[j]) END
            LIMIT max_pair_count) AS pairs;
        start_entry := a[max_pair_count];  -- In a full batch, the pairs of the last entry may be incomplete.
        IF start_entry IS NOT NULL THEN
            b := b[:array_position(a, start_entry) - 1];
            a := a[:cardinality(b)];
        END IF;
        a := ARRAY(SELECT entry_items[unnest(a)]);
        b := ARRAY(SELECT entry_items[unnest(b)]);
        RETURN NEXT;
    END LOOP;
END;
$body$;
