-- Sorts the points of a band into cells.

-- Returns the radius of curvature in the prime vertical, at a latitude in radians.
CREATE OR REPLACE FUNCTION pgdbscan._compute_normal_radius(latitude float8, predicate pgdbscan._predicate) RETURNS float8 LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (predicate).semi_major / sqrt(1 - (1 - ((predicate).semi_minor / (predicate).semi_major) ^ 2) * sin(latitude) * sin(latitude));

-- Returns the finite points whose coordinate along the band's axis is from `low` to `high`, sorted by cell. On the spheroid
-- they are converted to geocentric coordinates. A custom plan omits the expressions that the run does not need.
CREATE OR REPLACE FUNCTION pgdbscan._sort_points(
    source pgdbscan._rows, grid pgdbscan._grid, predicate pgdbscan._predicate, is_along_x boolean, low float8, high float8, OUT items pgdbscan._items
) LANGUAGE plpgsql STABLE PARALLEL SAFE SET plan_cache_mode = force_custom_plan AS $body$
DECLARE
    is_geodesic boolean := predicate.metric = 's';
    has_z boolean := predicate.metric <> 'p';
    has_time boolean := source.time_value IS NOT NULL;
    has_groups boolean := source.group_number IS NOT NULL;
BEGIN
    SELECT array_agg(i), array_agg(key), array_agg(xy), CASE WHEN has_z THEN array_agg(z) END,
        CASE WHEN is_geodesic THEN array_agg(point(source.x[i], source.y[i])) END,
        CASE WHEN source.weight IS NOT NULL THEN array_agg(pgdbscan._scale_weight(source.weight[i])) END,
        CASE WHEN has_time THEN array_agg(source.time_value[i]) END, CASE WHEN has_groups THEN array_agg(source.group_number[i]) END
    INTO items.row_index, items.key, items.xy, items.z, items.lonlat, items.weight, items.time_value, items.group_number FROM (
        SELECT (pgdbscan._compute_column(y_index >> 1, z_index >> 1,
                    CASE WHEN has_time THEN pgdbscan._compute_time_bucket(source.time_value[i], predicate.time_tolerance) END,
                    CASE WHEN has_groups THEN source.group_number[i] END)
                + (x_index << 2) + (y_index & 1) + CASE WHEN has_z THEN (z_index & 1) << 1 ELSE 0 END)::float8 AS key, i, xy, z
        FROM (
            SELECT i, point(x, y) AS xy, z, pgdbscan._compute_cell_index(x, grid.min_x, grid.cell_size) AS x_index,
                pgdbscan._compute_cell_index(y, grid.min_y, grid.cell_size) AS y_index,
                CASE WHEN has_z THEN pgdbscan._compute_cell_index(z, grid.min_z, grid.cell_size) END AS z_index
            FROM (
                SELECT i, CASE WHEN is_geodesic THEN pgdbscan._compute_normal_radius(lat, predicate) * cos(lat) * cos(lon) ELSE x END AS x,
                    CASE WHEN is_geodesic THEN pgdbscan._compute_normal_radius(lat, predicate) * cos(lat) * sin(lon) ELSE y END AS y,
                    CASE WHEN is_geodesic THEN pgdbscan._compute_normal_radius(lat, predicate) * (predicate.semi_minor / predicate.semi_major) ^ 2 * sin(lat)
                        WHEN has_z THEN source.z[i] END AS z
                FROM (SELECT generate_series(1, cardinality(source.x)) AS i, unnest(source.x) AS x, unnest(source.y) AS y) AS all_rows,
                    LATERAL (SELECT radians(x + 1 - 1) AS lon, radians(y + 1 - 1) AS lat) AS angles  -- + 1 - 1 prevents an underflow.
                WHERE CASE WHEN is_along_x THEN x ELSE y END BETWEEN low AND high AND pgdbscan._are_finite(x, y, CASE WHEN has_z THEN source.z[i] END)
                OFFSET CASE WHEN is_geodesic THEN 0 END) AS points
            OFFSET 0) AS indexed
        ORDER BY key) AS sorted;
    IF pgdbscan._has_huge_coordinates(items) THEN
        items := pgdbscan._replace_huge_coordinates(items);
    END IF;
END;
$body$;

-- Returns the index of the last point of each clique: a run of points that are all neighbors, which is normally a whole cell.
-- Two neighbors with the same key are in the same cell, because no adjacent columns collide.
CREATE OR REPLACE FUNCTION pgdbscan._find_clique_ends(items pgdbscan._items, grid pgdbscan._grid, predicate pgdbscan._predicate)
RETURNS integer[] LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $body$
DECLARE
    xy point[] := items.xy;
    xy_radius float8 := predicate.xy_radius;
    center point := point(grid.min_x + grid.cell_size * 2.5e8, grid.min_y + grid.cell_size * 2.5e8);
    center_z float8 := grid.min_z + grid.cell_size * 2.5e8;
    unclamped_radius float8 := CASE WHEN grid.has_cliques THEN grid.cell_size * 2.4e8 ELSE -1 END;
BEGIN
    RETURN ARRAY(
        SELECT i FROM (SELECT generate_series(1, cardinality(xy)) AS i, unnest(items.key) AS key, unnest(items.key[2:]) AS next_key) AS points
        WHERE CASE WHEN key = next_key THEN NOT (xy[i] <-> center <= unclamped_radius AND (xy[i] <-> xy[i + 1] <= xy_radius
            OR (abs(items.z[i] - center_z) > unclamped_radius) IS NOT TRUE AND pgdbscan._are_neighbor_points(predicate, items, i, i + 1))) ELSE true END);
END;
$body$;

-- Returns the points at `indexes`, with those as their row_index. Unlike a PL/pgSQL function, this does not copy all `items`.
CREATE OR REPLACE FUNCTION pgdbscan._select_points(items pgdbscan._items, indexes integer[]) RETURNS pgdbscan._items LANGUAGE sql IMMUTABLE PARALLEL SAFE
BEGIN ATOMIC
    SELECT indexes, array_agg((items).key[i]), NULL::bigint[], array_agg((items).xy[i]), array_agg((items).z[i]) FILTER (WHERE (items).z IS NOT NULL),
        array_agg((items).lonlat[i]) FILTER (WHERE (items).lonlat IS NOT NULL), array_agg((items).time_value[i]) FILTER (WHERE (items).time_value IS NOT NULL),
        array_agg((items).group_number[i]) FILTER (WHERE (items).group_number IS NOT NULL)
    FROM (SELECT unnest(indexes) AS i) AS selection;
END;
