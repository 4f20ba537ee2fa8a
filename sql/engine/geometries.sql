-- DBSCAN on the lines and polygons of a band, in two passes over batches of candidate pairs, which are arrays of item indexes.

CREATE OR REPLACE FUNCTION pgdbscan._get_vertex(row_geometry geometry) RETURNS point LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN st_geometryn(st_points(row_geometry), 1)::point;

-- Returns the clustered rows among those whose y is from `low` to `high`, and their codes, with clusters numbered from 1.
CREATE OR REPLACE FUNCTION pgdbscan._cluster_geometries(
    source pgdbscan._rows, geometries geometry[], predicate pgdbscan._predicate, low float8, high float8, OUT row_index integer[], OUT code integer[]
) LANGUAGE plpgsql STABLE PARALLEL SAFE AS $body$
DECLARE
    items pgdbscan._items;
    boxes box[];
    batches refcursor;
    forest record;
    clusters integer[];
BEGIN
    SELECT array_agg(pgdbscan._compute_search_box(geometries[i], predicate.max_offset, predicate.metric = 's')),
        array_agg(i), array_agg(pgdbscan._scale_weight(source.weight[i])),
        array_agg(pgdbscan._get_vertex(geometries[i])) FILTER (WHERE predicate.metric = 'p'),
        array_agg(source.time_value[i]) FILTER (WHERE source.time_value IS NOT NULL),
        array_agg(source.group_number[i]) FILTER (WHERE source.group_number IS NOT NULL)
    INTO boxes, items.row_index, items.weight, items.xy, items.time_value, items.group_number
    FROM (SELECT generate_series(1, cardinality(source.y)) AS i, unnest(source.y) AS y) AS all_rows WHERE y BETWEEN low AND high AND y <> 'NaN';
    IF boxes IS NULL THEN
        RETURN;
    ELSIF pgdbscan._has_huge_coordinates(items) THEN
        items := pgdbscan._replace_huge_coordinates(items);
    END IF;
    OPEN batches SCROLL FOR SELECT * FROM pgdbscan._list_box_pairs(items, boxes, predicate);
    forest := pgdbscan._connect_geometries(batches, items, ARRAY(SELECT source.rank[unnest(items.row_index)]), predicate, geometries,
        pgdbscan._find_core_geometries(batches, items, predicate, geometries));
    CLOSE batches;
    clusters := pgdbscan._number_components(forest.parent);
    SELECT array_agg(i), array_agg(CASE WHEN cluster > 0 THEN 4 * cluster ELSE 4 * clusters[core] + 1 END) INTO row_index, code
    FROM (SELECT unnest(items.row_index) AS i, unnest(clusters) AS cluster, unnest(forest.assigned_core) AS core) AS labeled
    WHERE cluster > 0 OR core > 0;
END;
$body$;

-- Returns a forest with one tree for each core item, and 0 for the others. A pair is tested only while it could change that.
CREATE OR REPLACE FUNCTION pgdbscan._find_core_geometries(
    batches refcursor, items pgdbscan._items, predicate pgdbscan._predicate, geometries geometry[]
) RETURNS integer[] LANGUAGE plpgsql STABLE PARALLEL SAFE AS $body$
DECLARE
    weight bigint[] := items.weight;
    missing_weight bigint[] := ARRAY(SELECT predicate.minpoints - unnest(weight));
    a integer[];
    b integer[];
BEGIN
    LOOP
        FETCH batches INTO a, b;
        EXIT WHEN NOT FOUND;
        FOR i IN 1..cardinality(a) LOOP
            IF (missing_weight[a[i]] > 0 OR missing_weight[b[i]] > 0) AND pgdbscan._are_neighbor_geometries(predicate, items, geometries, a[i], b[i]) THEN
                missing_weight[a[i]] := greatest(missing_weight[a[i]] - weight[b[i]], 0);
                missing_weight[b[i]] := greatest(missing_weight[b[i]] - weight[a[i]], 0);
            END IF;
        END LOOP;
    END LOOP;
    MOVE ABSOLUTE 0 FROM batches;
    RETURN ARRAY(SELECT CASE WHEN missing <= 0 THEN item ELSE 0 END
        FROM (SELECT generate_series(1, cardinality(weight)) AS item, unnest(missing_weight) AS missing) AS counted);
END;
$body$;

-- Merges the trees of core neighbors, and returns for each other item its core neighbor with the smallest rank, or 0.
-- A pair is tested only if it could change either, so the union-find is inline.
CREATE OR REPLACE FUNCTION pgdbscan._connect_geometries(
    batches refcursor, items pgdbscan._items, rank bigint[], predicate pgdbscan._predicate, geometries geometry[],
    INOUT parent integer[], OUT assigned_core integer[]
) LANGUAGE plpgsql STABLE PARALLEL SAFE AS $body$
DECLARE
    a integer[];
    b integer[];
    core integer;
    root integer;
    other_root integer;
BEGIN
    assigned_core := array_fill(0, ARRAY[cardinality(parent)]);
    LOOP
        FETCH batches INTO a, b;
        EXIT WHEN NOT FOUND;
        FOR i IN 1..cardinality(a) LOOP
            CONTINUE WHEN parent[a[i]] = parent[b[i]];
            root := parent[a[i]];
            other_root := parent[b[i]];
            IF root = 0 OR other_root = 0 THEN
                core := CASE WHEN root = 0 THEN b[i] ELSE a[i] END;
                IF predicate.has_border AND (rank[core] < rank[assigned_core[a[i] + b[i] - core]]) IS NOT FALSE
                    AND pgdbscan._are_neighbor_geometries(predicate, items, geometries, a[i], b[i])
                THEN
                    assigned_core[a[i] + b[i] - core] := core;
                END IF;
                CONTINUE;
            END IF;
            WHILE parent[root] <> root OR parent[other_root] <> other_root LOOP
                parent[root] := parent[parent[root]];
                parent[other_root] := parent[parent[other_root]];
                root := parent[root];
                other_root := parent[other_root];
            END LOOP;
            IF root = other_root OR pgdbscan._are_neighbor_geometries(predicate, items, geometries, a[i], b[i]) THEN
                parent[greatest(root, other_root)] := least(root, other_root);
                parent[a[i]] := least(root, other_root);
                parent[b[i]] := least(root, other_root);
            END IF;
        END LOOP;
    END LOOP;
END;
$body$;
