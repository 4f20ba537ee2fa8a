-- Runs DBSCAN in PL/pgSQL, and returns one chunk of labels for each partition. The results of the bands wait in a tuplestore,
-- which spills to disk, while their clusters are merged and numbered.
CREATE OR REPLACE FUNCTION pgdbscan._label_rows(plan jsonb, arguments pgdbscan._rows)
RETURNS SETOF pgdbscan._run_output LANGUAGE plpgsql AS $body$
DECLARE
    results refcursor;
    result record;
    clusters pgdbscan._band := ROW(NULL, NULL, '{}', '{}', '{}', '{}', '{}');  -- Those of all bands.
    origin_row_count bigint := 0;
    numbering record;
    cluster_offset integer := 0;
    labels pgdbscan._labels := ROW(NULL, NULL, 0, 0, 0);
    run_output pgdbscan._run_output;
    row_count bigint := 0;
    skipped_count bigint := 0;
BEGIN
    OPEN results SCROLL FOR SELECT * FROM pgdbscan._cluster_partitions(plan, arguments);
    LOOP
        FETCH results INTO result;
        EXIT WHEN NOT FOUND;
        clusters.shared_rank := clusters.shared_rank || (result.band).shared_rank;
        clusters.shared_cluster := clusters.shared_cluster || ARRAY(SELECT unnest((result.band).shared_cluster) + cardinality(clusters.size));
        clusters.min_core_rank := clusters.min_core_rank || (result.band).min_core_rank;
        clusters.size := clusters.size || (result.band).size;
        clusters.group_number := clusters.group_number || (result.band).group_number;
        origin_row_count := origin_row_count + coalesce(result.origin_row_count, 0);
    END LOOP;
    numbering := pgdbscan._number_clusters(clusters, coalesce((plan#>>'{options,min_cluster_size}')::numeric, 1));

    FETCH FIRST FROM results INTO result;
    LOOP  -- Even an empty source has one chunk.
        run_output := result.base;
        labels := run_output.labels;
        LOOP
            FETCH results INTO result;
            EXIT WHEN (result.band).size IS NULL;
            labels.code := pgdbscan._apply_band_codes(labels.code, result.band,
                numbering.cluster_codes[cluster_offset + 1:cluster_offset + cardinality((result.band).size)]);
            cluster_offset := cluster_offset + cardinality((result.band).size);
        END LOOP;
        IF array_position(labels.code, NULL) > 0 THEN
            SELECT array_agg(rank), array_agg(code) INTO labels.rank, labels.code
            FROM (SELECT unnest(labels.rank) AS rank, unnest(labels.code) AS code) AS partition_rows WHERE code IS NOT NULL;
        END IF;
        labels.clusters := coalesce(cardinality(numbering.sizes), 0);
        labels.noise := coalesce(cardinality(labels.code) - cardinality(array_remove(labels.code, 2)), 0);
        labels.skipped := coalesce(cardinality(array_positions(labels.code, 3)), 0);
        run_output.labels := labels;
        RETURN NEXT run_output;
        row_count := row_count + coalesce(cardinality(labels.rank), 0);
        skipped_count := skipped_count + labels.skipped;
        EXIT WHEN ((result.base).labels).code IS NULL;
    END LOOP;
    CLOSE results;
    PERFORM pgdbscan._raise_diagnostics(plan, row_count, skipped_count, labels.clusters, numbering.sizes, numbering.group_numbers, origin_row_count);
END;
$body$;

-- Sets the codes of a band's clustered rows, given the final code of a core row for each of its clusters, or NULL for noise.
CREATE OR REPLACE FUNCTION pgdbscan._apply_band_codes(INOUT codes integer[], band pgdbscan._band, cluster_codes integer[])
LANGUAGE plpgsql AS $body$
DECLARE
    row_index integer[] := band.row_index;
    band_codes integer[] := band.code;
BEGIN
    FOR i IN 1..coalesce(cardinality(row_index), 0) LOOP
        codes[row_index[i]] := coalesce(cluster_codes[band_codes[i] >> 2] + (band_codes[i] & 3), 2);
    END LOOP;
END;
$body$;

-- Merges the clusters of all bands that share a core row, and numbers those of `min_cluster_size` by their smallest core rank.
-- Returns the label code of a core row for each of `clusters`, or NULL if it is noise, and the sizes and groups by final id.
CREATE OR REPLACE FUNCTION pgdbscan._number_clusters(
    clusters pgdbscan._band, min_cluster_size numeric, OUT cluster_codes integer[], OUT sizes bigint[], OUT group_numbers bigint[]
) LANGUAGE plpgsql AS $body$
DECLARE
    components integer[] := ARRAY(SELECT generate_series(1, cardinality(clusters.size)));
    numbered_components integer[];
    a integer[];
    b integer[];
BEGIN
    SELECT array_agg(cluster), array_agg(other_cluster) INTO a, b FROM (
        SELECT DISTINCT cluster, min(cluster) OVER (PARTITION BY rank) AS other_cluster
        FROM unnest(clusters.shared_rank, clusters.shared_cluster) AS shared_rows (rank, cluster)) AS pairs;
    components := pgdbscan._number_components(pgdbscan._union_pairs(components, a, b));
    SELECT array_agg(component), array_agg(size), array_agg(group_number) INTO numbered_components, sizes, group_numbers FROM (
        SELECT component, sum(size) AS size, min(group_number) AS group_number
        FROM (SELECT unnest(components) AS component, unnest(clusters.min_core_rank) AS rank, unnest(clusters.size) AS size, unnest(clusters.group_number) AS group_number) AS parts
        GROUP BY component HAVING sum(size) >= min_cluster_size ORDER BY min(rank)) AS merged;
    cluster_codes := array_fill(NULL::integer, ARRAY[cardinality(components)]);
    FOR cluster_number IN 1..coalesce(cardinality(numbered_components), 0) LOOP
        cluster_codes[numbered_components[cluster_number]] := 4 * cluster_number;
    END LOOP;
    cluster_codes := ARRAY(SELECT cluster_codes[unnest(components)]);
END;
$body$;
