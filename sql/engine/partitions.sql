-- Divides the source along one axis: into partitions, which bound the memory, and each of those into bands, which run in
-- parallel. A range owns the rows from `low` up to but excluding `high`, and also has a halo of twice the largest offset
-- between neighbors. The first half of it has the neighbors of its own rows, and the second decides whether those are core.
-- A skipped row has the coordinate NaN, which sorts last, and the last range has NaN as `high`.

-- Returns the setting pgdbscan.partition_rows. The minimum size of a band and the size of a batch of pairs follow it.
CREATE OR REPLACE FUNCTION pgdbscan._get_partition_rows() RETURNS integer LANGUAGE sql STABLE PARALLEL SAFE
RETURN greatest(coalesce(nullif(current_setting('pgdbscan.partition_rows', true), ''), '1500000')::integer, 1);

-- Returns the largest offset between the bottoms of two overlapping boxes, given the height of the highest box, or NULL for none.
CREATE OR REPLACE FUNCTION pgdbscan._convert_to_offset(max_height float8) RETURNS float8 LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN coalesce(max_height * '1.000001', '0');

-- Reads the source once. For each partition, it returns a row with `base` and then a row with each `band`.
CREATE OR REPLACE FUNCTION pgdbscan._cluster_partitions(plan jsonb, arguments pgdbscan._rows)
RETURNS TABLE (base pgdbscan._run_output, origin_row_count bigint, band pgdbscan._band) LANGUAGE plpgsql AS $body$
DECLARE
    max_row_count bigint := pgdbscan._get_partition_rows();
    predicate pgdbscan._predicate := pgdbscan._build_predicate(plan);
    allows_geometries boolean := NOT plan @> '{"requires_points": true}';  -- Otherwise any other row is invalid or skipped.
    has_geometries boolean := allows_geometries AND plan @> '{"expects_points": false}';
    source pgdbscan._rows;
    partitions refcursor;
    partition record;
BEGIN
    IF plan ? 'semi_axes' AND plan @> '{"has_z": true}' THEN
        plan := plan || jsonb_build_object('point_sql', replace(plan->>'operand', '$a', 'row_geometry'));
    END IF;
    -- A source that is likely to be one partition is read directly, which is faster.
    IF coalesce((plan->>'expected_rows')::bigint, 0) <= max_row_count
        AND (NOT has_geometries OR plan ? 'reads_arguments' OR (plan @> '{"is_table": true, "has_children": false}' AND NOT plan->'options' ? 'derive'
            AND pg_table_size((plan->>'relation')::oid) < 2e8))
    THEN
        source := pgdbscan._read_rows(plan || jsonb_build_object('max_read_rows', max_row_count), has_geometries, arguments);
        IF source.has_non_points AND allows_geometries THEN
            RETURN QUERY SELECT * FROM pgdbscan._cluster_partitions(plan || '{"expects_points": false}', arguments);
            RETURN;
        ELSIF coalesce(cardinality(source.rank), 0) <= max_row_count THEN
            RETURN QUERY SELECT * FROM pgdbscan._cluster_partition(source, predicate, NULL, '-Infinity', 'NaN', CASE WHEN has_geometries
                THEN (SELECT pgdbscan._convert_to_offset(max(nullif(x - y, 'NaN'))) FROM (SELECT unnest(source.x) AS x, unnest(source.y) AS y) AS boxes)
                ELSE predicate.max_offset END);
            RETURN;
        END IF;
    END IF;

    partitions := pgdbscan._open_partitions(plan, has_geometries, arguments, max_row_count);
    LOOP
        PERFORM set_config('search_path', plan->>'search_path', true);
        FETCH partitions INTO partition;
        PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
        EXIT WHEN partition.low IS NULL;
        IF (partition.source).has_invalid_row THEN
            PERFORM pgdbscan._raise_invalid_row(plan);
        ELSIF (partition.source).has_non_points AND allows_geometries THEN
            RETURN QUERY SELECT * FROM pgdbscan._cluster_partitions(plan || '{"expects_points": false}', arguments);
            EXIT;
        END IF;
        RETURN QUERY SELECT * FROM pgdbscan._cluster_partition(
            partition.source, predicate, partition.is_along_x, partition.low, partition.high, partition.max_offset);
    END LOOP;
    CLOSE partitions;
END;
$body$;

-- Opens a cursor with one row for each partition of about `max_row_count` rows or 200 MB. The first has the checksum.
-- The server keeps the rows in temporary files, which unlike temporary tables are allowed in every context.
CREATE OR REPLACE FUNCTION pgdbscan._open_partitions(
    plan jsonb, has_geometries boolean, arguments pgdbscan._rows, max_row_count bigint, OUT partitions refcursor
) LANGUAGE plpgsql SET enable_hashagg = off SET cursor_tuple_fraction = 1 AS $body$
DECLARE
    predicate pgdbscan._predicate := pgdbscan._build_predicate(plan);
    query_parts record := pgdbscan._build_read_query(plan, has_geometries);
    partition_query text := format($sql$
        WITH pgdbscan_rows AS MATERIALIZED (%1$s),
        totals (has_non_points, has_invalid_row, checksum, row_count, partition_count, max_offset) AS MATERIALIZED (
            SELECT %3$s, pg_catalog.count(*), pg_catalog.ceil(greatest(pg_catalog.count(*)::float8 / %4$L, %5$s::float8 / '2e8'))::integer, %6$s
            FROM pgdbscan_rows
        ), cuts AS MATERIALIZED (
            SELECT chosen.*
            FROM (SELECT pg_catalog.array_agg(x) AS x, pg_catalog.array_agg(y) AS y FROM pgdbscan_rows
                WHERE (SELECT partition_count FROM totals) > 1
                    AND pg_catalog.hashint8(rank) %% (SELECT row_count / 20000 + 1 FROM totals) = 0) AS sample,
                pgdbscan._choose_cuts(sample.x, sample.y, CASE WHEN %7$L THEN NULL ELSE false END,
                    '-Infinity', 'NaN', (SELECT partition_count FROM totals), (SELECT max_offset FROM totals)) AS chosen
        )
        SELECT ROW(%2$s, (SELECT has_non_points FROM totals), (SELECT has_invalid_row FROM totals),
                CASE WHEN number = 1 THEN (SELECT checksum FROM totals) END)::pgdbscan._rows AS source,
            (SELECT bounds FROM cuts)[number] AS low, coalesce((SELECT bounds FROM cuts)[number + 1], 'NaN') AS high,
            (SELECT is_along_x FROM cuts), (SELECT max_offset FROM totals)
        FROM (
            SELECT *, pg_catalog.generate_series(pg_catalog.width_bucket(coordinate - (SELECT '2' * max_offset FROM totals), (SELECT bounds FROM cuts)),
                pg_catalog.width_bucket(coordinate + (SELECT '2' * max_offset FROM totals), (SELECT bounds FROM cuts))) AS number
            FROM (SELECT *, CASE WHEN (SELECT is_along_x FROM cuts) THEN x ELSE y END AS coordinate FROM pgdbscan_rows) AS located) AS assigned
        GROUP BY number$sql$,
        query_parts.row_query, query_parts.array_list, query_parts.total_list, max_row_count,
        CASE WHEN has_geometries THEN 'pg_catalog.sum(pg_catalog.pg_column_size(row_geometry))' ELSE '0' END,
        CASE WHEN has_geometries THEN $$pgdbscan._convert_to_offset(pg_catalog.max(nullif(x - y, 'NaN')))$$ ELSE format('%L::float8', predicate.max_offset) END,
        NOT has_geometries AND predicate.metric <> 's');
BEGIN
    PERFORM set_config('search_path', plan->>'search_path', true);
    OPEN partitions NO SCROLL FOR EXECUTE partition_query USING arguments;
    PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
END;
$body$;

-- Divides the range from `low` to `high` into at most `part_count` parts with equal shares of the sampled points x and y, and
-- returns their lower bounds. If `required_axis` is NULL, it chooses the wider axis. No inner part is narrower than its halo.
CREATE OR REPLACE FUNCTION pgdbscan._choose_cuts(
    x float8[], y float8[], required_axis boolean, low float8, high float8, part_count integer, max_offset float8,
    OUT is_along_x boolean, OUT bounds float8[]
) LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $body$
DECLARE
    x_values float8[];
    y_values float8[];
    sample float8[];
    cut float8;
BEGIN
    is_along_x := coalesce(required_axis, false);
    bounds := ARRAY[low];
    IF part_count <= 1 THEN
        RETURN;
    END IF;
    SELECT array_agg(x_value ORDER BY x_value), array_agg(y_value ORDER BY y_value) INTO x_values, y_values
    FROM unnest(x, y) AS points (x_value, y_value) WHERE greatest(abs(x_value), abs(y_value)) < 1e300;
    is_along_x := coalesce(required_axis, x_values[cardinality(x_values) * 3 / 4 + 1] - x_values[cardinality(x_values) / 4 + 1]
        > 1.5 * (y_values[cardinality(y_values) * 3 / 4 + 1] - y_values[cardinality(y_values) / 4 + 1]), false);
    sample := ARRAY(SELECT value FROM unnest(CASE WHEN is_along_x THEN x_values ELSE y_values END) AS value WHERE value >= low AND value < high);
    FOR part IN 1..part_count - 1 LOOP
        cut := sample[cardinality(sample)::bigint * part / part_count + 1];
        IF cut > greatest(bounds[cardinality(bounds)], sample[1]) + 2 * max_offset THEN
            bounds := bounds || cut;
        END IF;
    END LOOP;
END;
$body$;

-- Clusters one partition in bands, one for each parallel worker that the settings allow. The leader takes one too, but each
-- further band costs a copy and a scan of the partition.
-- `base` has its ranks and checksum, and the code of each row if it had no cluster, which is NULL in the halo.
CREATE OR REPLACE FUNCTION pgdbscan._cluster_partition(
    source pgdbscan._rows, predicate pgdbscan._predicate, is_along_x boolean, low float8, high float8, max_offset float8
) RETURNS TABLE (base pgdbscan._run_output, origin_row_count bigint, band pgdbscan._band) LANGUAGE plpgsql
SET parallel_setup_cost = 0 SET parallel_tuple_cost = 0 SET plan_cache_mode = force_generic_plan AS $body$
DECLARE
    row_count integer := coalesce(cardinality(source.rank), 0);
    min_band_rows integer := pgdbscan._get_partition_rows() / 100 + 1;
    band_count integer := least(row_count / min_band_rows, current_setting('max_parallel_workers_per_gather')::integer, 8);
    bounds float8[] := ARRAY[low];
    codes integer[] := array_fill(2, ARRAY[row_count]);
    geometries pgdbscan._rows.geometries%TYPE := source.geometries;
BEGIN
    source.geometries := NULL;  -- Each call copies a record, but not an array.
    IF (low, high) <> ('-Infinity', 'NaN') OR pgdbscan._has_non_finite(source.x) OR pgdbscan._has_non_finite(source.y) OR pgdbscan._has_non_finite(source.z) THEN
        codes := ARRAY(
            SELECT CASE WHEN pgdbscan._is_in_range(CASE WHEN is_along_x THEN x ELSE y END, low, high) THEN CASE WHEN pgdbscan._are_finite(x, y, z) THEN 2 ELSE 3 END END
            FROM (SELECT unnest(source.x) AS x, unnest(source.y) AS y, unnest(source.z) AS z) AS points);
    END IF;
    origin_row_count := pgdbscan._count_origin_rows(source.x, source.y, codes);
    base.labels := ROW(source.rank, codes, NULL, NULL, NULL)::pgdbscan._labels;  -- Without the cast, it is converted through text.
    base.checksum := source.checksum;
    RETURN NEXT;

    IF predicate.metric = 's' OR geometries IS NOT NULL THEN  -- Longitudes wrap around, and geometries have no x.
        is_along_x := false;
    END IF;
    IF band_count > 1 THEN
        SELECT chosen.* INTO is_along_x, bounds
        FROM (SELECT array_agg(source.x[i]) AS x, array_agg(source.y[i]) AS y
            FROM pgdbscan._sample_indexes(row_count, row_count / 2000 + 1) AS i) AS sample,
            pgdbscan._choose_cuts(sample.x, sample.y, is_along_x, low, high, band_count, max_offset) AS chosen;
    END IF;
    bounds := bounds || high;
    IF cardinality(bounds) = 2 THEN
        RETURN QUERY SELECT NULL::pgdbscan._run_output, NULL::bigint, only_band FROM pgdbscan._cluster_band(source, geometries, predicate, is_along_x, bounds, 1, max_offset) AS only_band;
        RETURN;
    END IF;
    -- Workers share the branches of a UNION ALL. It is static, since EXECUTE would send them the arrays as text.
    RETURN QUERY SELECT NULL::pgdbscan._run_output, NULL::bigint, ROW(bands.*)::pgdbscan._band FROM (
        SELECT * FROM pgdbscan._cluster_band(source, geometries, predicate, is_along_x, bounds, 1, max_offset)
        UNION ALL SELECT * FROM pgdbscan._cluster_band(source, geometries, predicate, is_along_x, bounds, 2, max_offset)
        UNION ALL SELECT * FROM pgdbscan._cluster_band(source, geometries, predicate, is_along_x, bounds, 3, max_offset) WHERE cardinality(bounds) > 3
        UNION ALL SELECT * FROM pgdbscan._cluster_band(source, geometries, predicate, is_along_x, bounds, 4, max_offset) WHERE cardinality(bounds) > 4
        UNION ALL SELECT * FROM pgdbscan._cluster_band(source, geometries, predicate, is_along_x, bounds, 5, max_offset) WHERE cardinality(bounds) > 5
        UNION ALL SELECT * FROM pgdbscan._cluster_band(source, geometries, predicate, is_along_x, bounds, 6, max_offset) WHERE cardinality(bounds) > 6
        UNION ALL SELECT * FROM pgdbscan._cluster_band(source, geometries, predicate, is_along_x, bounds, 7, max_offset) WHERE cardinality(bounds) > 7
        UNION ALL SELECT * FROM pgdbscan._cluster_band(source, geometries, predicate, is_along_x, bounds, 8, max_offset) WHERE cardinality(bounds) > 8) AS bands;
END;
$body$;
