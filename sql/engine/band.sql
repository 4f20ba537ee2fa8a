-- Clusters one band. partitions.sql describes bands.

-- Returns whether the range from `low` to `high` owns a coordinate.
CREATE OR REPLACE FUNCTION pgdbscan._is_in_range(coordinate float8, low float8, high float8) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN coordinate >= low AND (coordinate < high OR high = 'NaN');

-- Returns one pseudorandom index from each `step` indexes up to `item_count`. A fixed stride could match a pattern in the rows.
CREATE OR REPLACE FUNCTION pgdbscan._sample_indexes(item_count integer, step integer) RETURNS SETOF integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE
BEGIN ATOMIC
    SELECT first_index + abs(hashint4(first_index) % step) FROM generate_series(1, item_count - step + 1, step) AS first_index;
END;

-- Returns the clusters of band `band_number` of `bounds`.
-- The planner cannot estimate the size of an array, so the settings fix the plans of all statements that this calls.
CREATE OR REPLACE FUNCTION pgdbscan._cluster_band(
    source pgdbscan._rows, source_geometries geometry[], predicate pgdbscan._predicate,
    is_along_x boolean, bounds float8[], band_number integer, max_offset float8
) RETURNS SETOF pgdbscan._band LANGUAGE plpgsql STABLE PARALLEL SAFE COST 1e6 ROWS 1
SET enable_sort = off SET enable_nestloop = off SET enable_mergejoin = off SET enable_hashjoin = on SET enable_hashagg = on
SET jit = off SET plan_cache_mode = force_generic_plan SET max_parallel_workers_per_gather = 0 AS $body$
DECLARE
    low float8 := bounds[band_number];
    high float8 := bounds[band_number + 1];
    halo_low float8 := low - 2 * max_offset;
    halo_high float8 := high + 2 * max_offset;
    geometries pgdbscan._rows.geometries%TYPE := source_geometries;  -- Only in a variable is each one found in constant time.
    coordinates float8[] := CASE WHEN is_along_x THEN source.x ELSE source.y END;
    ranks bigint[] := source.rank;
    group_numbers bigint[] := source.group_number;
    row_indexes integer[];
    locations integer[];
    members record;
BEGIN
    IF pgdbscan._has_many_duplicates(source, geometries, coordinates, halo_low, halo_high) THEN
        members := pgdbscan._merge_duplicates(source, geometries, coordinates, halo_low, halo_high);
        source := members.source;
        geometries := members.geometries;
        row_indexes := members.row_index;
        locations := members.location;
    END IF;
    IF geometries IS NULL THEN
        members := pgdbscan._cluster_points(source, predicate, is_along_x, halo_low, halo_high);
    ELSE
        members := pgdbscan._cluster_geometries(source, geometries, predicate, halo_low, halo_high);
    END IF;
    IF locations IS NOT NULL THEN
        SELECT array_agg(i) AS row_index, array_agg(code) AS code INTO members
        FROM (SELECT unnest(row_indexes) AS i, unnest(locations) AS location) AS band_rows
            JOIN (SELECT unnest(members.row_index) AS location, unnest(members.code) AS code) AS labeled USING (location);
    END IF;
    RETURN NEXT pgdbscan._summarize_band(members.row_index, members.code, ranks, group_numbers, coordinates, low, high, max_offset);
END;
$body$;

-- Returns the result of the band from `low` to `high`, given the `codes` of its clustered rows, including those in its halo.
CREATE OR REPLACE FUNCTION pgdbscan._summarize_band(
    row_indexes integer[], codes integer[], ranks bigint[], group_numbers bigint[], coordinates float8[], low float8, high float8, max_offset float8,
    OUT band pgdbscan._band
) LANGUAGE plpgsql STABLE PARALLEL SAFE AS $body$
DECLARE
    inner_low float8 := low + max_offset;
    inner_high float8 := high - max_offset;
    outer_members record;
BEGIN
    SELECT array_agg(ranks[i]) FILTER (WHERE code & 3 = 0) AS shared_rank, array_agg(code >> 2) FILTER (WHERE code & 3 = 0) AS shared_cluster,
        array_agg(position) FILTER (WHERE NOT pgdbscan._is_in_range(coordinates[i], low, high)) AS halo_positions
    INTO outer_members FROM (
        SELECT position, i, codes[position] AS code FROM (SELECT generate_series(1, cardinality(codes)) AS position, unnest(row_indexes) AS i) AS members
        WHERE coordinates[i] <= inner_low OR coordinates[i] >= inner_high) AS selected;
    band.shared_rank := outer_members.shared_rank;
    band.shared_cluster := outer_members.shared_cluster;
    -- Each cluster has an entry, even if all its rows are in the halo. Those rows are marked with the index 0.
    FOR i IN 1..coalesce(cardinality(outer_members.halo_positions), 0) LOOP
        row_indexes[outer_members.halo_positions[i]] := 0;
    END LOOP;
    SELECT array_agg(min_core_rank), coalesce(array_agg(size), '{}'), array_agg(group_number) INTO band.min_core_rank, band.size, band.group_number FROM (
        SELECT min(ranks[i]) FILTER (WHERE code & 3 = 0) AS min_core_rank, count(*) FILTER (WHERE i > 0)::integer AS size, min(group_numbers[i]) AS group_number
        FROM (SELECT unnest(row_indexes) AS i, unnest(codes) AS code) AS members GROUP BY code >> 2 ORDER BY code >> 2) AS clusters;
    FOR i IN 1..coalesce(cardinality(outer_members.halo_positions), 0) LOOP
        codes[outer_members.halo_positions[i]] := 0;
    END LOOP;
    band.row_index := array_remove(row_indexes, 0);
    band.code := array_remove(codes, 0);
END;
$body$;
