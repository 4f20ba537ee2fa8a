-- Sort keys that turn the neighborhood of a cell into a few ranges.
--
-- A cell is half of eps wide, and a column is two cells wide along y and z. A key has the column in its high 22 bits, then the
-- cell's index along x, and then two bits for its position in the column. So a float8 holds it exactly, for which width_bucket is a
-- fast binary search. A column is a hash of the indexes along y and z, the time bucket and the group. A collision costs
-- distance tests, but does not affect the result.

-- Returns the index of a coordinate on an axis of 5e8 cells. Coordinates beyond the axis are clamped.
CREATE OR REPLACE FUNCTION pgdbscan._compute_cell_index(coordinate float8, axis_start float8, cell_size float8)
RETURNS bigint LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN width_bucket(coordinate, axis_start, axis_start + cell_size * '5e8', 500000000)::bigint + 3;

-- Returns the bucket of a time. Times in one bucket are within time_tolerance, and times two buckets apart are not.
CREATE OR REPLACE FUNCTION pgdbscan._compute_time_bucket(time_value bigint, time_tolerance bigint)
RETURNS bigint LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (time_value + (1::bigint << 61)) / (time_tolerance + 1);

-- Returns the high bits of a key. The function is linear, so it also gives the offset between two columns.
CREATE OR REPLACE FUNCTION pgdbscan._compute_column(y bigint, z bigint, bucket bigint, group_number bigint)
RETURNS bigint LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN ((y + coalesce(z * 1299827, 0) + coalesce((bucket & 4194303) * 2592239, 0) + coalesce(group_number * 1737331, 0)) & 4194303) << 31;

-- Returns the offsets from a column to itself and to the adjacent ones, nearest first. With `is_half`, it omits one of each
-- opposite pair.
CREATE OR REPLACE FUNCTION pgdbscan._list_column_offsets(items pgdbscan._items, is_half boolean) RETURNS bigint[] LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN ARRAY(
    SELECT pgdbscan._compute_column(y, z, bucket, 0) FROM generate_series(-1, 1) AS y, generate_series(-1, 1) AS z, generate_series(-1, 1) AS bucket
    WHERE (z = 0 OR (items).z IS NOT NULL) AND (bucket = 0 OR (items).time_value IS NOT NULL) AND (NOT is_half OR (y, z, bucket) >= (0, 0, 0))
    ORDER BY abs(y) + abs(z) + abs(bucket));

-- The first and the last index in `keys` of the cells that may be within eps of the cell `key`, in the column at `column_offset`.
-- `keys` must be a flat array, such as a field of a record. width_bucket would flatten an array variable at every call.
CREATE OR REPLACE FUNCTION pgdbscan._find_range_start(keys float8[], key bigint, column_offset bigint) RETURNS integer LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN width_bucket((((key + column_offset) & 9007199254740988) - 9)::float8, keys) + 1;

CREATE OR REPLACE FUNCTION pgdbscan._find_range_end(keys float8[], key bigint, column_offset bigint) RETURNS integer LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN width_bucket((((key + column_offset) & 9007199254740988) + 11)::float8, keys);

-- Returns a grid that covers most of the source's points, but not a sentinel value. Its cells are half of eps wide, or more if
-- the extent requires it.
CREATE OR REPLACE FUNCTION pgdbscan._fit_grid(source pgdbscan._rows, predicate pgdbscan._predicate, OUT grid pgdbscan._grid)
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $body$
DECLARE
    centers float8[] := '{0,0,0}';
    extent float8 := predicate.semi_major / 2.3;  -- The grid reaches 2.5 times as far from its center.
BEGIN
    IF predicate.metric <> 's' THEN
        SELECT array_agg(coalesce(quantiles[2], 0) ORDER BY axis), max(greatest(quantiles[3] - quantiles[1], (abs(quantiles[2]) + 1e-90) * 1e-7, 1e-100))
        INTO centers, extent FROM (
            SELECT axis, percentile_disc('{0.05,0.5,0.95}'::float8[]) WITHIN GROUP (ORDER BY value) FILTER (WHERE abs(value) < 1e250) AS quantiles
            FROM pgdbscan._sample_indexes(cardinality(source.x), cardinality(source.x) / 100 + 1) AS i,
                unnest(ARRAY[source.x[i], source.y[i], source.z[i]]) WITH ORDINALITY AS coordinates (value, axis)
            GROUP BY axis) AS axes;
    END IF;
    grid.cell_size := greatest(predicate.outer_radius * (1 + 1e-5) / 2, extent / 1e8);
    grid.min_x := centers[1] - grid.cell_size * 2.5e8;
    grid.min_y := centers[2] - grid.cell_size * 2.5e8;
    grid.min_z := centers[3] - grid.cell_size * 2.5e8;
    grid.has_cliques := grid.cell_size * (1 + 2e-5) * sqrt(CASE WHEN predicate.metric = 'p' THEN 2 ELSE 3 END) <= predicate.inner_radius;
END;
$body$;

-- Infinity times 0 is NaN.
CREATE OR REPLACE FUNCTION pgdbscan._are_finite(x float8, y float8, z float8) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN x * '0' + y * '0' + coalesce(z * '0', '0') = '0';

CREATE OR REPLACE FUNCTION pgdbscan._has_non_finite(coordinates float8[]) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN 'Infinity' <= ANY (coordinates) OR '-Infinity' = ANY (coordinates);
