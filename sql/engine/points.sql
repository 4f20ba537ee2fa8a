-- DBSCAN on the points of a band. Only the count of neighbors visits single pairs of points in dense areas, and it stops at
-- minpoints. Core points are connected as cliques, by a statement that lists the pairs of nearby cliques.

-- Returns the clustered rows among those that `_sort_points` selects, and their codes, with clusters numbered from 1.
CREATE OR REPLACE FUNCTION pgdbscan._cluster_points(
    source pgdbscan._rows, predicate pgdbscan._predicate, is_along_x boolean, low float8, high float8, OUT row_index integer[], OUT code integer[]
) LANGUAGE plpgsql STABLE PARALLEL SAFE AS $body$
DECLARE
    grid pgdbscan._grid := pgdbscan._fit_grid(source, predicate);
    items pgdbscan._items := pgdbscan._sort_points(source, grid, predicate, is_along_x, low, high);
    pairs record;
    kinds integer[];
    cores pgdbscan._items;  -- Their row_index refers to `items`.
    clique_ends integer[];
    borders record;
BEGIN
    IF items.key IS NULL THEN
        RETURN;
    ELSIF pgdbscan._estimate_candidate_count(items) < 25 THEN
        pairs := pgdbscan._list_point_pairs(items, predicate, predicate.outer_radius);
        SELECT * INTO row_index, code FROM pgdbscan._cluster_pairs(items, pairs.a, pairs.b, source.rank, predicate);
        RETURN;
    END IF;
    kinds := pgdbscan._classify_points(items, pgdbscan._find_clique_ends(items, grid, predicate), predicate);
    cores := pgdbscan._select_points(items, array_positions(kinds, 0));
    IF cores.key IS NULL THEN
        RETURN;
    END IF;
    clique_ends := pgdbscan._find_clique_ends(cores, grid, predicate);
    code := ARRAY(
        SELECT cluster_code FROM (
            SELECT 4 * cluster AS cluster_code, generate_series(previous_end + 1, clique_end) FROM (
                SELECT unnest(pgdbscan._connect_cliques(cores, clique_ends, predicate)) AS cluster,
                    unnest(0 || clique_ends) AS previous_end, unnest(clique_ends) AS clique_end) AS cliques) AS members);
    row_index := ARRAY(SELECT items.row_index[unnest(cores.row_index)]);
    IF predicate.has_border THEN
        borders := pgdbscan._assign_border_points(items, array_positions(kinds, 1), cores, ARRAY(SELECT source.rank[unnest(row_index)]), code, predicate);
        row_index := row_index || borders.row_index;
        code := code || borders.code;
    END IF;
END;
$body$;

-- Returns 0 for each core point, 2 for a point without neighbors, and otherwise 1.
CREATE OR REPLACE FUNCTION pgdbscan._classify_points(items pgdbscan._items, clique_ends integer[], predicate pgdbscan._predicate, OUT kinds integer[])
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $body$
DECLARE
    xy point[] := items.xy;
    weight bigint[] := items.weight;
    unit_weight constant bigint := pgdbscan._scale_weight(1);
    has_zero_weight boolean := coalesce(0 = ANY (weight), false);  -- Such a neighbor does not change missing_weight.
    minpoints bigint := predicate.minpoints;
    outer_radius float8 := predicate.outer_radius;
    xy_radius float8 := predicate.xy_radius;
    column_offsets bigint[] := pgdbscan._list_column_offsets(items, is_half => false);
    column_offset bigint;
    clique_start integer := 1;
    clique_end integer;
    clique_weight bigint;
    key bigint;
    center point;
    missing_weight bigint;
BEGIN
    kinds := array_fill(0, ARRAY[cardinality(xy)]);
    FOREACH clique_end IN ARRAY clique_ends LOOP
        clique_weight := coalesce(weight[clique_start], (clique_end - clique_start + 1) * unit_weight);
        IF weight IS NOT NULL THEN
            FOR a IN clique_start + 1..clique_end LOOP
                clique_weight := least(clique_weight + weight[a], minpoints);
            END LOOP;
        END IF;
        <<clique_points>>
        FOR a IN clique_start..CASE WHEN clique_weight < minpoints THEN clique_end ELSE 0 END LOOP
            key := items.key[a]::bigint;
            center := xy[a];
            missing_weight := minpoints - clique_weight;
            FOREACH column_offset IN ARRAY column_offsets LOOP
                FOR b IN pgdbscan._find_range_start(items.key, key, column_offset)..pgdbscan._find_range_end(items.key, key, column_offset) LOOP
                    IF (b < clique_start OR b > clique_end) AND center <-> xy[b] <= outer_radius
                        AND (center <-> xy[b] <= xy_radius OR pgdbscan._are_neighbor_points(predicate, items, a, b))
                    THEN
                        missing_weight := missing_weight - coalesce(weight[b], unit_weight);
                        CONTINUE clique_points WHEN missing_weight <= 0;
                    END IF;
                END LOOP;
            END LOOP;
            kinds[a] := CASE WHEN missing_weight < minpoints - clique_weight OR clique_start < clique_end OR has_zero_weight THEN 1 ELSE 2 END;
        END LOOP;
        clique_start := clique_end + 1;
    END LOOP;
END;
$body$;

-- Returns the number of each clique's component, from 1. The last points of two cliques decide most pairs, which leaves few that are in
-- different components and need a search.
CREATE OR REPLACE FUNCTION pgdbscan._connect_cliques(cores pgdbscan._items, clique_ends integer[], predicate pgdbscan._predicate, OUT components integer[])
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $body$
DECLARE
    sizes integer[] := ARRAY(SELECT unnest(clique_ends) - unnest(0 || trim_array(clique_ends, 1)));
    last_points pgdbscan._items := pgdbscan._select_points(cores, clique_ends);
    xy point[] := last_points.xy;
    xy_radius float8 := predicate.xy_radius;
    outer_radius float8 := predicate.outer_radius;
    -- Each point is at most the diagonal of a cell from its clique's last point.
    pairs record := pgdbscan._list_point_pairs(last_points, predicate, 2.5 * outer_radius);
    a integer[];
    b integer[];
    merged integer[];
BEGIN
    SELECT array_agg(greatest(i, j)), array_agg(least(i, j)) INTO a, b FROM (SELECT unnest(pairs.a) AS i, unnest(pairs.b) AS j) AS nearby
    WHERE xy[i] <-> xy[j] <= xy_radius OR xy[i] <-> xy[j] <= outer_radius AND pgdbscan._are_neighbor_points(predicate, last_points, i, j);
    components := pgdbscan._number_components(pgdbscan._union_pairs(ARRAY(SELECT generate_series(1, cardinality(clique_ends))), a, b));
    SELECT array_agg(greatest(components[i], components[j])), array_agg(least(components[i], components[j])) INTO a, b
    FROM (SELECT unnest(pairs.a) AS i, unnest(pairs.b) AS j) AS nearby
    WHERE CASE WHEN components[i] = components[j] OR sizes[i] + sizes[j] = 2 OR last_points.group_number[i] <> last_points.group_number[j] THEN false
        WHEN sizes[i]::bigint * sizes[j] <= 200 THEN EXISTS (
            SELECT FROM (SELECT point_a, generate_series(clique_ends[j] - sizes[j] + 1, clique_ends[j]) AS point_b
                FROM (SELECT generate_series(clique_ends[i] - sizes[i] + 1, clique_ends[i]) AS point_a) AS members) AS point_pairs
            WHERE cores.xy[point_a] <-> cores.xy[point_b] <= outer_radius AND pgdbscan._are_neighbor_points(predicate, cores, point_a, point_b))
        ELSE pgdbscan._have_neighbor_pair(pgdbscan._select_points(cores, ARRAY(SELECT generate_series(clique_ends[i] - sizes[i] + 1, clique_ends[i]))
            || ARRAY(SELECT generate_series(clique_ends[j] - sizes[j] + 1, clique_ends[j]))), sizes[i], predicate) END;
    merged := pgdbscan._number_components(pgdbscan._union_pairs(ARRAY(SELECT generate_series(1, (SELECT max(component) FROM unnest(components) AS component))), a, b));
    components := ARRAY(SELECT merged[unnest(components)]);
END;
$body$;

-- Returns the rows of the `candidates` that have a core neighbor, and as their code that of the one with the smallest rank plus 1.
CREATE OR REPLACE FUNCTION pgdbscan._assign_border_points(
    items pgdbscan._items, candidates integer[], cores pgdbscan._items, core_ranks bigint[], core_codes integer[], predicate pgdbscan._predicate,
    OUT row_index integer[], OUT code integer[]
) LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $body$
DECLARE
    outer_radius float8 := predicate.outer_radius;
    xy_radius float8 := predicate.xy_radius;
    column_offsets bigint[] := pgdbscan._list_column_offsets(items, is_half => false);
    column_offset bigint;
    a integer;
    key bigint;
    assigned_core integer;
BEGIN
    FOREACH a IN ARRAY candidates LOOP
        key := items.key[a]::bigint;
        FOREACH column_offset IN ARRAY column_offsets LOOP
            FOR b IN pgdbscan._find_range_start(cores.key, key, column_offset)..pgdbscan._find_range_end(cores.key, key, column_offset) LOOP
                IF (assigned_core IS NULL OR core_ranks[b] < core_ranks[assigned_core]) AND items.xy[a] <-> cores.xy[b] <= outer_radius
                    AND (items.xy[a] <-> cores.xy[b] <= xy_radius OR pgdbscan._are_neighbor_points(predicate, items, a, cores.row_index[b]))
                THEN
                    assigned_core := b;
                END IF;
            END LOOP;
        END LOOP;
        IF assigned_core IS NOT NULL THEN
            row_index := array_append(row_index, items.row_index[a]);
            code := array_append(code, core_codes[assigned_core] + 1);
            assigned_core := NULL;
        END IF;
    END LOOP;
END;
$body$;
