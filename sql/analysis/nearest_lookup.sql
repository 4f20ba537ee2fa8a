-- Assignment for HDBSCAN and OPTICS: a new row gets the cluster of the nearest row of the run in its group, if their
-- distance is at most that cluster's max_eps. Ties go to the smaller key.
--
-- The clustered and the new rows are merged into one temporary table of distinct locations, so duplicates cost one index
-- entry and one search. A location's "label" is the array [key rank, cluster_id] of its first clustered row.

-- Creates "copy_table" with the new rows and their cluster_id and kind.
CREATE OR REPLACE FUNCTION pgdbscan._find_nearest_rows(plan jsonb) RETURNS void LANGUAGE plpgsql AS $body$
DECLARE
    clustered_plan jsonb := plan->'clustered_plan';
    new_row_table text := replace(plan->>'copy_table', '_rows_', '_new_');
    location_table text := replace(plan->>'copy_table', '_rows_', '_locations_');
    nearest_table text := replace(plan->>'copy_table', '_rows_', '_nearest_');
    location_columns text := concat_ws(', ', plan->>'group_aliases', 'x, y, z');
    coordinates_from text;
BEGIN
    coordinates_from := pgdbscan._build_cartesian_coordinates(plan);
    PERFORM pgdbscan._execute_statement(plan, format(
        'CREATE TEMPORARY TABLE %s AS SELECT new_row.*, x, y, z, pg_catalog.row_number() OVER () AS new_row_number'
        ' FROM (SELECT * FROM %s AS source_rows OFFSET 0) AS new_row, %s', new_row_table, plan->>'rows', coordinates_from));
    coordinates_from := pgdbscan._build_cartesian_coordinates(clustered_plan);
    -- A 3-D index that is built from sorted rows is searched about ten times faster.
    PERFORM pgdbscan._execute_statement(plan, format($sql$
        CREATE TEMPORARY TABLE %1$s AS
        SELECT pg_catalog.dense_rank() OVER (%2$s) AS group_number, x, y, z,
            pg_catalog.min(label) AS label, pg_catalog.array_agg(new_row_number) FILTER (WHERE label IS NULL) AS new_row_numbers
        FROM (
            SELECT %3$s, ARRAY[pg_catalog.row_number() OVER (ORDER BY %4$s), pgdbscan_cluster]::float8[] AS label, NULL::bigint AS new_row_number
            FROM (SELECT %5$s, pgdbscan_cluster FROM %6$s AND pgdbscan_kind IS DISTINCT FROM 'skipped' OFFSET 0) AS old_row, %7$s
            UNION ALL SELECT %3$s, NULL, new_row_number FROM %8$s) AS all_rows
        WHERE x IS NOT NULL GROUP BY %9$s ORDER BY %9$s$sql$,
        location_table, 'ORDER BY ' || (clustered_plan->>'group_order'), location_columns, clustered_plan->>'key_order',
        clustered_plan->>'select', clustered_plan->>'labeled_rows', coordinates_from, new_row_table,
        concat_ws(', ', clustered_plan->>'group_order', 'x, y, z')));
    PERFORM pgdbscan._search_locations(plan, location_table, nearest_table);
    -- A full join is never a nested loop, however few rows the planner expects.
    PERFORM pgdbscan._execute_statement(plan, format($sql$
        CREATE TEMPORARY TABLE %s AS
        SELECT new_row.*, cluster_id, CASE WHEN cluster_id IS NOT NULL THEN 'border' WHEN x IS NOT NULL THEN 'noise' ELSE 'skipped' END AS kind
        FROM %s AS new_row FULL JOIN (
            SELECT pg_catalog.unnest(new_row_numbers) AS new_row_number, cluster_id
            FROM %s JOIN %s AS statistics USING (cluster_id) WHERE distance <= max_eps) AS assigned USING (new_row_number)$sql$,
        plan->>'copy_table', new_row_table, nearest_table, clustered_plan->>'cluster_statistics'));
    EXECUTE format('DROP TABLE %s, %s, %s', new_row_table, location_table, nearest_table);
END;
$body$;

-- Creates `nearest_table` (new_row_numbers, distance, cluster_id), for each location in `location_table` that has new rows.
--
-- An index returns the clustered locations by ascending distance, which it rounds differently than the algorithms do.
-- A running minimum keeps the best by the exact distance, until the next location is too far away to replace it.
CREATE OR REPLACE FUNCTION pgdbscan._search_locations(plan jsonb, location_table text, nearest_table text) RETURNS void
LANGUAGE plpgsql AS $body$
DECLARE
    is_3d boolean := plan ? 'semi_axes' OR plan @> '{"has_z": true}';
    has_groups boolean := plan->>'group_aliases' IS NOT NULL;
    -- PostGIS caps distances at 3.4e38. Clamping only shortens them, so they remain lower bounds.
    point_format text := CASE WHEN is_3d THEN '%2$s.st_makepoint(least(greatest(%1$s.x, -1e37), 1e37),'
        ' least(greatest(%1$s.y, -1e37), 1e37), least(greatest(%1$s.z, -1e37), 1e37))' ELSE 'point(%1$s.x, %1$s.y)' END;
    enable_sort text := current_setting('enable_sort');
    largest_eps jsonb;
BEGIN
    largest_eps := pgdbscan._execute_query(plan, format('SELECT pg_catalog.to_jsonb(pg_catalog.max(max_eps)) FROM %s AS statistics',
        plan#>>'{clustered_plan,cluster_statistics}'));
    -- Without an extension, GiST cannot index an integer. Points on a diagonal give its boxes an area to minimize.
    EXECUTE format('CREATE INDEX ON %s USING gist (%s (%s) %s) WHERE label IS NOT NULL', location_table,
        CASE WHEN has_groups THEN 'point(group_number, group_number),' END, format(point_format, substr(location_table, 9), plan->>'postgis_schema'),
        CASE WHEN is_3d THEN plan->>'postgis_schema' || '.gist_geometry_ops_nd' END);
    PERFORM set_config('enable_sort', 'off', true);  -- The planner does not know that a search reads only a few rows.
    EXECUTE format($sql$
        CREATE TEMPORARY TABLE %1$s AS
        SELECT new_row_numbers, nearest[1] AS distance, nearest[3]::integer AS cluster_id FROM (
            SELECT new_row_numbers, CASE WHEN label IS NOT NULL THEN 0::float8 || label ELSE (
                SELECT best FROM (
                    SELECT min(sqrt(dx * dx + dy * dy + dz * dz) || label) OVER by_distance AS best,
                        lead(index_distance) OVER by_distance AS next_distance
                    FROM (
                        SELECT x - probe.x AS dx, y - probe.y AS dy, z - probe.z AS dz, label, %3$s %4$s %5$s AS index_distance
                        FROM %2$s AS candidate WHERE label IS NOT NULL %6$s ORDER BY index_distance) AS candidates
                    WINDOW by_distance AS (ROWS UNBOUNDED PRECEDING)) AS running_minimums
                WHERE (next_distance <= least(best[1], %7$L) * (1 + 1e-12)) IS NOT TRUE LIMIT 1) END AS nearest
            FROM %2$s AS probe WHERE new_row_numbers IS NOT NULL OFFSET 0) AS searched$sql$,
        nearest_table, location_table, format(point_format, 'candidate', plan->>'postgis_schema'),
        CASE WHEN is_3d THEN format('OPERATOR(%s.<<->>)', plan->>'postgis_schema') ELSE '<->' END,
        format(point_format, 'probe', plan->>'postgis_schema'),
        CASE WHEN has_groups THEN 'AND point(group_number, group_number) ~= point(probe.group_number, probe.group_number)' END, coalesce(largest_eps#>>'{}', '0'));
    PERFORM set_config('enable_sort', enable_sort, true);
END;
$body$;

-- Returns lateral FROM items that give the Cartesian coordinates x, y and z of row_geometry, or NULL for a skipped row.
-- On the spheroid they repeat the operations of pgdbscan/kernels/ellipsoid.py in the same order, to round identically.
CREATE OR REPLACE FUNCTION pgdbscan._build_cartesian_coordinates(plan jsonb, OUT from_sql text) LANGUAGE plpgsql AS $body$
DECLARE
    axis_ratio double precision := (plan#>>'{semi_axes,1}')::float8 / (plan#>>'{semi_axes,0}')::float8;
    -- The server raises an error if a square underflows or overflows. No cluster reaches as far as the upper limit.
    limited_format text := $$CASE WHEN abs(%1$s) < '1e-100' THEN '0' WHEN abs(%1$s) > '1e152' THEN '1e152' ELSE %1$s END$$;
BEGIN
    from_sql := pgdbscan._qualify_names(plan, format($sql$
        LATERAL (SELECT st_x(point), st_y(point), %s FROM (
            SELECT CASE WHEN st_geometrytype(row_geometry) = 'ST_Point' AND %%1$s THEN row_geometry END OFFSET 0) AS points (point)
            OFFSET 0) AS raw_coordinates (raw_x, raw_y, raw_z),
        LATERAL (SELECT %s, %s, %s OFFSET 0) AS %s$sql$,
        CASE WHEN plan @> '{"has_z": true}' THEN $$coalesce(st_z(point), '0')$$ ELSE $$'0'::float8$$ END,
        format(limited_format, 'raw_x'), format(limited_format, 'raw_y'), format(limited_format, 'raw_z'),
        CASE WHEN NOT plan ? 'semi_axes' THEN 'coordinates (x, y, z)' ELSE $sql$geodetic (longitude, latitude, height),
            LATERAL (SELECT radians(CASE WHEN abs(latitude) = '90' THEN '0' WHEN longitude = '-180' THEN '180' ELSE longitude END),
                sin(radians(latitude)), cos(radians(latitude)) OFFSET 0) AS angles (lon, sin_lat, cos_lat),
            LATERAL (SELECT %2$L / sqrt('1' - ('1' - %3$L::float8) * (sin_lat * sin_lat)) OFFSET 0) AS radii (normal_radius),
            LATERAL (SELECT (normal_radius + height) * cos_lat * cos(lon), (normal_radius + height) * cos_lat * sin(lon),
                (normal_radius * %3$L + height) * sin_lat) AS coordinates (x, y, z)$sql$ END));
    from_sql := format(from_sql, replace(plan->>'is_finite', '$a', 'row_geometry') || ' AND ' || (plan->>'has_values'),
        plan#>>'{semi_axes,0}', axis_ratio * axis_ratio);
END;
$body$;
