-- DBSCAN on a list of all pairs of neighbors, which is the fastest method where points have few.

-- Returns each pair (a, b) of points that lie within `radius` along x and y, and are neighbors unless `radius` exceeds eps.
-- A point searches the rest of its column, and half of the adjacent ones.
CREATE OR REPLACE FUNCTION pgdbscan._list_point_pairs(
    items pgdbscan._items, predicate pgdbscan._predicate, radius float8, OUT a integer[], OUT b integer[]
) LANGUAGE plpgsql STABLE PARALLEL SAFE AS $body$
DECLARE
    xy point[] := items.xy;
    accepted_radius float8 := CASE WHEN radius > predicate.outer_radius THEN radius ELSE predicate.xy_radius END;
    column_offset bigint;
BEGIN
    FOREACH column_offset IN ARRAY pgdbscan._list_column_offsets(items, is_half => true) LOOP
        SELECT a || array_agg(i), b || array_agg(j) INTO a, b FROM (
            SELECT i, center, generate_series(CASE WHEN column_offset = 0 THEN i + 1 ELSE pgdbscan._find_range_start(items.key, key::bigint, column_offset) END,
                pgdbscan._find_range_end(items.key, key::bigint, column_offset)) AS j
            FROM (SELECT generate_series(1, cardinality(xy)) AS i, unnest(xy) AS center, unnest(items.key) AS key) AS queries) AS candidates
        WHERE center <-> xy[j] <= radius AND (center <-> xy[j] <= accepted_radius OR pgdbscan._are_neighbor_points(predicate, items, i, j));
    END LOOP;
END;
$body$;

-- Returns the mean number of candidates in the neighborhood of a point, from a sample.
CREATE OR REPLACE FUNCTION pgdbscan._estimate_candidate_count(items pgdbscan._items) RETURNS float8 LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (
    SELECT sum(pgdbscan._find_range_end((items).key, (items).key[i]::bigint, column_offset)
        - pgdbscan._find_range_start((items).key, (items).key[i]::bigint, column_offset) + 1)::float8 / count(DISTINCT i)
    FROM pgdbscan._sample_indexes(cardinality((items).key), cardinality((items).key) / 2000 + 1) AS i,
        unnest(pgdbscan._list_column_offsets(items, is_half => false)) AS column_offset);

-- Returns the clustered rows among `items`, and their codes, given all pairs of neighbors.
CREATE OR REPLACE FUNCTION pgdbscan._cluster_pairs(
    items pgdbscan._items, a integer[], b integer[], source_ranks bigint[], predicate pgdbscan._predicate, OUT row_index integer[], OUT code integer[]
) LANGUAGE plpgsql STABLE PARALLEL SAFE AS $body$
DECLARE
    weight bigint[] := items.weight;
    unit_weight constant bigint := pgdbscan._scale_weight(1);
    missing_weight bigint[] := array_fill(predicate.minpoints - unit_weight, ARRAY[cardinality(items.row_index)]);
    item integer;
    parent integer[];
    pairs record;
BEGIN
    IF weight IS NULL THEN
        FOREACH item IN ARRAY coalesce(a || b, '{}') LOOP
            missing_weight[item] := missing_weight[item] - unit_weight;
        END LOOP;
    ELSE
        missing_weight := ARRAY(SELECT predicate.minpoints - unnest(weight));
        FOR i IN 1..coalesce(cardinality(a), 0) LOOP
            missing_weight[a[i]] := greatest(missing_weight[a[i]] - weight[b[i]], 0);
            missing_weight[b[i]] := greatest(missing_weight[b[i]] - weight[a[i]], 0);
        END LOOP;
    END IF;
    parent := ARRAY(SELECT generate_series(1, cardinality(missing_weight)) * (unnest(missing_weight) <= 0)::integer);
    SELECT array_agg(greatest(i, j)) FILTER (WHERE core_count = 2) AS a, array_agg(least(i, j)) FILTER (WHERE core_count = 2) AS b,
        array_agg(CASE WHEN parent[i] = 0 THEN i ELSE j END) FILTER (WHERE core_count = 1) AS border,
        array_agg(parent[i] + parent[j]) FILTER (WHERE core_count = 1) AS core
    INTO pairs FROM (
        SELECT i, j, (parent[i] > 0)::integer + (parent[j] > 0)::integer AS core_count FROM (SELECT unnest(a) AS i, unnest(b) AS j) AS all_pairs OFFSET 0) AS classified;
    parent := pgdbscan._number_components(pgdbscan._union_pairs(parent, pairs.a, pairs.b));
    SELECT array_agg(i), array_agg(label_code) INTO row_index, code FROM (
        SELECT i, 4 * cluster AS label_code FROM (SELECT unnest(items.row_index) AS i, unnest(parent) AS cluster) AS labeled WHERE cluster > 0
        UNION ALL (
            SELECT DISTINCT ON (border) items.row_index[border], 4 * parent[core] + 1
            FROM (SELECT unnest(pairs.border) AS border, unnest(pairs.core) AS core) AS border_pairs WHERE predicate.has_border
            ORDER BY border, source_ranks[items.row_index[core]])) AS members;
END;
$body$;
