-- Footprints: the grid cells that a cluster occupies, with the number of its sample points in each.
--
-- A cell's side is 2 ^ level, and each cluster has its own level. Grids of all levels are aligned, so two footprints are
-- compared at the coarser one, whatever eps they were built with. On the spheroid the cells are cubes in geocentric
-- coordinates on a sphere of the Earth's size, so the antimeridian and the poles are not special. On the plane z is 0.

-- The planner cannot estimate the joins of a stage or of unnested arrays, and a nested loop over them would be quadratic.
CREATE OR REPLACE FUNCTION pgdbscan._execute_with_hash_joins(caller_plan jsonb, join_statement text) RETURNS void LANGUAGE plpgsql AS $body$
DECLARE
    join_settings text[] := ARRAY[current_setting('enable_nestloop'), current_setting('enable_mergejoin')];
BEGIN
    PERFORM set_config('enable_nestloop', 'off', true), set_config('enable_mergejoin', 'off', true);
    PERFORM pgdbscan._execute_statement(caller_plan, join_statement);
    PERFORM set_config('enable_nestloop', join_settings[1], true), set_config('enable_mergejoin', join_settings[2], true);
END;
$body$;

-- Creates an empty temporary table of footprints. `digest` is the sum of the members' row hashes, and `size` that of `counts`.
CREATE OR REPLACE FUNCTION pgdbscan._create_footprint_table(plan jsonb, footprint_table text) RETURNS void LANGUAGE plpgsql AS $body$
BEGIN
    PERFORM pgdbscan._execute_statement(plan, format('CREATE TEMPORARY TABLE %s (cluster_id integer, group_hash bigint, digest numeric,'
        ' level integer, size bigint, xs bigint[], ys bigint[], zs bigint[], counts bigint[],'
        ' absent_runs integer DEFAULT 0, source_rows bigint) ON COMMIT DROP', footprint_table));
END;
$body$;

-- Inserts into `footprint_table` the footprints of `members_query`, which selects cluster_id, group_hash, row_hash and
-- member_geometry, in the plan's SRID.
CREATE OR REPLACE FUNCTION pgdbscan._insert_footprints(plan jsonb, footprint_table text, members_query text)
RETURNS void LANGUAGE plpgsql AS $body$
DECLARE
    member_table text := replace(plan->>'copy_table', '_rows_', '_members_');
    has_only_points boolean := plan @> '{"is_point_type": true}';
    footprint_query text;
BEGIN
    PERFORM pgdbscan._execute_with_hash_joins(plan, format(
        'CREATE TEMPORARY TABLE %s AS SELECT cluster_id, group_hash, row_hash, %s AS member_geometry FROM (%s) AS members WHERE %s',
        member_table, CASE WHEN plan ? 'semi_axes' AND plan->'srid' <> plan->'lonlat_srid'
            THEN format('%s.st_transform(member_geometry, %s)', plan->>'postgis_schema', plan->>'lonlat_srid') ELSE 'member_geometry' END,
        members_query, replace(plan->>'is_finite', '$a', 'member_geometry')));
    EXECUTE format('ANALYZE %s (cluster_id, group_hash)', member_table);
    IF NOT has_only_points THEN
        EXECUTE format('SELECT NOT EXISTS (SELECT FROM %s WHERE %s.st_geometrytype(member_geometry) <> ''ST_Point'')',
            member_table, plan->>'postgis_schema') INTO has_only_points;
    END IF;
    footprint_query := pgdbscan._build_footprint_query(plan, member_table, has_only_points);
    EXECUTE format('INSERT INTO %1$s %2$s; DROP TABLE %3$s', footprint_table, footprint_query, member_table);
END;
$body$;

-- Returns the query for the footprints of `member_table`.
--
-- A cell's side is at least half of eps, or without eps the mean spacing of the rows. To bound the number of cells, it is
-- also at least 1/128 of the cluster's extent, and 1/8 of that of a typical member. The last bound keeps indexes in a bigint.
CREATE OR REPLACE FUNCTION pgdbscan._build_footprint_query(plan jsonb, member_table text, has_only_points boolean, OUT cells_query text)
LANGUAGE plpgsql AS $body$
DECLARE
    sphere_radius constant double precision := 6371008.8;
    coordinates_sql text := CASE WHEN plan ? 'semi_axes' THEN format(
        '%1$s * cosd(st_y(geom)) * cosd(st_x(geom)) AS x, %1$s * cosd(st_y(geom)) * sind(st_x(geom)) AS y, %1$s * sind(st_y(geom)) AS z',
        sphere_radius) ELSE 'st_x(geom) AS x, st_y(geom) AS y, 0::float8 AS z' END;
    boxes_query text := format('SELECT cluster_id, group_hash, row_hash, %s, 0::float8 AS radius FROM %%1$s AS members (cluster_id, group_hash, row_hash, geom)',
        coordinates_sql);
    samples_query text := 'SELECT cluster_id, side, x, y, z FROM boxes JOIN grids USING (cluster_id)';
    sample_points_query text;
BEGIN
    IF NOT has_only_points THEN
        boxes_query := format($sql$
            SELECT cluster_id, group_hash, row_hash, linear_geometry, box.*
            FROM %%1$s, st_forcesfs(st_force2d(member_geometry)) AS linear_geometry, LATERAL (
                SELECT (min(x) + max(x)) / 2 AS x, (min(y) + max(y)) / 2 AS y, (min(z) + max(z)) / 2 AS z,
                    greatest(max(x) - min(x), max(y) - min(y), max(z) - min(z)) / 2 AS radius
                FROM (SELECT %s FROM st_dumppoints(linear_geometry)) AS vertices) AS box$sql$, coordinates_sql);
        sample_points_query := pgdbscan._build_sample_points_query(plan, sphere_radius);
        samples_query := format('SELECT cluster_id, side, %s FROM boxes JOIN grids USING (cluster_id), LATERAL (%s) AS sample_points',
            coordinates_sql, sample_points_query);
    END IF;
    cells_query := pgdbscan._qualify_names(plan, format($sql$
        WITH boxes AS MATERIALIZED (%s), extents AS (
            SELECT cluster_id, min(group_hash) AS group_hash, sum(row_hash) AS digest, count(*) AS member_count,
                greatest(max(x) - min(x), max(y) - min(y), max(z) - min(z), 2 * max(radius)) AS extent,
                2 * sqrt(avg((radius * radius)::numeric) FILTER (WHERE radius > 0))::float8 AS member_extent,
                greatest(-min(x), max(x), -min(y), max(y), -min(z), max(z), 1e-30) AS magnitude
            FROM boxes GROUP BY 1
        ), grids AS MATERIALIZED (
            SELECT cluster_id, group_hash, digest, level, 2::float8 ^ level AS side FROM extents, CAST(ceil(ln(greatest(
                coalesce(%%2$L::float8 / 2, extent / sqrt(member_count)), extent / 128, member_extent / 8, magnitude / 1e12)) / ln(2::float8))
                AS integer) AS level
        ), cells AS (
            SELECT cluster_id, floor(x / side)::bigint AS x, floor(y / side)::bigint AS y, floor(z / side)::bigint AS z, count(*) AS sample_count
            FROM (%s) AS samples GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3, 4)
        SELECT cluster_id, group_hash, digest, level, size, xs, ys, zs, counts FROM grids JOIN (
            SELECT cluster_id, sum(sample_count) AS size, array_agg(x) AS xs, array_agg(y) AS ys, array_agg(z) AS zs, array_agg(sample_count) AS counts
            FROM cells GROUP BY 1) AS cell_arrays USING (cluster_id)$sql$, boxes_query, samples_query));
    cells_query := format(cells_query, member_table,
        (plan->>'eps')::float8 * coalesce(sphere_radius / (plan#>>'{semi_axes,0}')::float8, 1));
END;
$body$;

-- Returns a lateral query for points `geom` along linear_geometry and inside its polygons, at most `side` apart.
-- On the spheroid, a polygon that spans over 180 degrees of longitude is sampled only along its rings.
CREATE OR REPLACE FUNCTION pgdbscan._build_sample_points_query(plan jsonb, sphere_radius double precision, OUT points_query text)
LANGUAGE plpgsql AS $body$
BEGIN
    points_query := format($sql$
        WITH densified AS (SELECT %s AS outline)
        SELECT geom FROM densified, st_dumppoints(outline)
        UNION ALL
        SELECT geom FROM densified, st_collectionextract(outline, 3) AS polygons, LATERAL (SELECT %s OFFSET 0) AS lattice (area, x_step, y_step),
            generate_series(1, floor((st_xmax(area) - st_xmin(area)) / x_step)::integer) AS x_index,
            generate_series(1, floor((st_ymax(area) - st_ymin(area)) / y_step)::integer) AS y_index,
            st_setsrid(st_makepoint(st_xmin(area) + x_index * x_step, st_ymin(area) + y_index * y_step), st_srid(area)) AS geom
        WHERE %s AND st_intersects(area, geom)$sql$, VARIADIC CASE WHEN plan ? 'semi_axes' THEN ARRAY[
            'st_segmentize(st_setsrid(linear_geometry, 4326)::geography, side)::geometry',
            format('CASE WHEN st_xmax(polygons) - st_xmin(polygons) > 180 THEN st_shiftlongitude(polygons) ELSE polygons END,'
                ' degrees(side / %1$s) / greatest(cosd(greatest(st_ymin(polygons), -st_ymax(polygons), 0)), 1e-9), degrees(side / %1$s)', sphere_radius),
            'st_xmax(area) - st_xmin(area) <= 180']
        ELSE ARRAY['st_segmentize(linear_geometry, side)', 'polygons, side, side', 'true'] END);
END;
$body$;

-- Creates the temporary table `pair_table` of overlapping footprints, with the columns new_id, old_id, priority, is_absent and
-- is_part: whether their common cells hold at least half of either cluster.
--
-- The overlap is the sum, over the common cells, of the smaller count. Footprints without any common cell are paired if
-- they touch, because a small cluster may just have crossed the edge of a cell. An unchanged cluster precedes all others,
-- which distinguishes clusters that differ only in time or height.
CREATE OR REPLACE FUNCTION pgdbscan._pair_footprints(plan jsonb, old_footprints text, new_footprints text, matches_groups boolean, pair_table text)
RETURNS void LANGUAGE plpgsql AS $body$
DECLARE
    -- The cells of the footprints %1$s, at their own level and at each coarser level of the footprints %2$s.
    cells_format constant text := $sql$
        SELECT cluster_id, group_hash, level, true AS is_own_level, unnest(xs) AS x, unnest(ys) AS y, unnest(zs) AS z, unnest(counts) AS sample_count
        FROM %1$s
        UNION ALL
        SELECT cluster_id, group_hash, level, false, x >> shift, y >> shift, z >> shift, sum(sample_count)::bigint FROM (
            SELECT cluster_id, group_hash, coarser.level, least(coarser.level - own.level, 63) AS shift,
                unnest(xs) AS x, unnest(ys) AS y, unnest(zs) AS z, unnest(counts) AS sample_count
            FROM %1$s AS own JOIN (SELECT DISTINCT level FROM %2$s) AS coarser ON coarser.level > own.level) AS fine_cells
        GROUP BY 1, 2, 3, 5, 6, 7$sql$;
    -- The pairs of the cells %1$s and %2$s. Two coarsened cells are never joined, which would be quadratic.
    pairs_format text := format($sql$
        SELECT new_id, old_id, sum(least(new_count, old_count)) AS overlap, sum(new_count) AS new_count, sum(old_count) AS old_count FROM (
            SELECT new.cluster_id, old.cluster_id, new.sample_count, old.sample_count
            FROM %%1$s AS old JOIN %%2$s AS new USING (%1$s) WHERE old.is_own_level
            UNION ALL
            SELECT new.cluster_id, old.cluster_id, new.sample_count, old.sample_count
            FROM %%1$s AS old JOIN %%2$s AS new USING (%1$s) WHERE NOT old.is_own_level AND new.is_own_level
        ) AS common_cells (new_id, old_id, new_count, old_count) GROUP BY 1, 2$sql$,
        concat('level, x, y, z', CASE WHEN matches_groups THEN ', group_hash' END));
BEGIN
    EXECUTE format('ANALYZE %s (cluster_id, level, absent_runs), %s (cluster_id, level)', old_footprints, new_footprints);
    PERFORM pgdbscan._execute_with_hash_joins('{"search_path": "pg_catalog"}', format($sql$
        CREATE TEMPORARY TABLE %8$s AS
        WITH old_cells AS MATERIALIZED (%3$s), new_cells AS MATERIALIZED (%4$s), overlapping AS MATERIALIZED (%5$s),
        unpaired_cells AS MATERIALIZED (SELECT * FROM old_cells WHERE NOT EXISTS (SELECT FROM overlapping WHERE old_id = cluster_id)),
        adjacent_cells AS MATERIALIZED (
            SELECT cluster_id, group_hash, level, is_own_level, x + dx AS x, y + dy AS y, z + dz AS z, sample_count
            FROM (SELECT * FROM new_cells WHERE NOT EXISTS (SELECT FROM overlapping WHERE new_id = cluster_id) OFFSET 0) AS unpaired,
                generate_series(-1, 1) AS dx, generate_series(-1, 1) AS dy, generate_series(-%7$s, %7$s) AS dz)
        SELECT new_id, old_id, old.absent_runs > 0 AS is_absent, has_common_cell AND (2 * new_count >= new.size OR 2 * old_count >= old.size) AS is_part,
            row_number() OVER (ORDER BY old.digest <> new.digest, NOT has_common_cell, overlap DESC, old.absent_runs,
                abs(new.size - old.size), old_id, new.xs[1], new.ys[1], new.zs[1], new_id) AS priority
        FROM (SELECT *, true AS has_common_cell FROM overlapping UNION ALL SELECT *, false FROM (%6$s) AS touching) AS pairs
            JOIN %1$s AS old ON old.cluster_id = old_id JOIN %2$s AS new ON new.cluster_id = new_id$sql$,
        old_footprints, new_footprints, format(cells_format, old_footprints, new_footprints), format(cells_format, new_footprints, old_footprints),
        format(pairs_format, 'old_cells', 'new_cells'), format(pairs_format, 'unpaired_cells', 'adjacent_cells'), (plan ? 'semi_axes')::integer,
        pair_table));
END;
$body$;
