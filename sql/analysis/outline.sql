-- Cluster outlines.
--
-- A close outline is a morphological closing with a margin of radius / 5: the members are dilated by the cluster's radius
-- and eroded by 0.8 * radius, which keeps neighbors connected. For DBSCAN the radius is eps. Dilating a million points
-- would take minutes, so each run of occupied cells is first replaced with its convex hull.
--
-- On the spheroid the plane is longitude and latitude, which works for clusters of any size. Longitudes are scaled by
-- the cosine of the latitude, parts near the antimeridian are repeated on its other side, and parts near a pole cover it.

-- Adds "outline_plane", the plane in which outlines are computed: the source's CRS, or longitude and latitude.
-- Its "unit_length" is the length of one of its units in the metric's unit, and "radius" is DBSCAN's eps in the plane.
CREATE OR REPLACE FUNCTION pgdbscan._choose_outline_plane(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    is_geographic boolean := plan ? 'semi_axes' AND plan->>'crs' <> 'regional';
    source_srid integer := coalesce((plan->>'srid')::integer, 0);
    plane_srid integer := CASE WHEN is_geographic THEN (plan->>'lonlat_srid')::integer ELSE source_srid END;
    unit_size double precision := plan->>'unit_size';
    unit_length double precision := CASE WHEN is_geographic THEN radians((plan#>>'{semi_axes,0}')::float8)
        WHEN plan ? 'semi_axes' THEN unit_size ELSE 1 END;
    max_radius double precision := CASE WHEN is_geographic THEN 30 END;
    meridian double precision;
BEGIN
    EXECUTE format('SELECT substring(proj4text FROM ''[+]lon_0=([-.0-9]+)'') FROM %s.spatial_ref_sys WHERE srid = $1',
        plan->>'postgis_schema') INTO meridian USING source_srid;
    plan := plan || jsonb_build_object('outline_plane', jsonb_build_object(
        'is_geographic', is_geographic, 'srid', plane_srid, 'source_srid', source_srid,
        'meridian', coalesce(meridian, 0), 'unit_length', unit_length, 'max_radius', max_radius,
        'radius', coalesce(nullif(least((plan->>'eps')::float8 / unit_length, max_radius), 0), 1e-9),
        'half_width', CASE WHEN is_geographic THEN 180 WHEN plan->>'crs' = 'lonlat' THEN 180 / unit_size END));
END;
$body$;

-- Adds "radius_from" to "outline_plane": a lateral FROM item that gives the cluster_radius of the current cluster_id.
--
-- With HDBSCAN and OPTICS the radius is the cluster's max_eps. That can be the distance to a remote cluster, so it is
-- limited to a quarter of the diagonal of the members' bounding box, or to min_eps if they have one location.
CREATE OR REPLACE FUNCTION pgdbscan._plan_outline_radii(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    radius_sql text := format('%L::float8', plan#>>'{outline_plane,radius}');
    sql_format text;
BEGIN
    IF plan ? 'cluster_statistics' THEN
        sql_format := pgdbscan._qualify_names(plan, format($sql$
            extents AS (
                SELECT cluster_id, point(%s, max(y) - min(y)) <-> point('0'::float8, '0') AS diagonal FROM members GROUP BY 1
            ), radii AS MATERIALIZED (
                SELECT jsonb_object_agg(cluster_id, coalesce(nullif(least(max_eps / %%1$L, %%2$L,
                    coalesce(nullif(diagonal / '4', '0'), min_eps / %%1$L)), '0'), '1e-9')) AS radius_by_id
                FROM extents LEFT JOIN cluster_statistics USING (cluster_id))$sql$,
            -- A cluster that crosses the antimeridian is narrower with longitudes from 0 to 360.
            CASE WHEN plan @> '{"outline_plane": {"is_geographic": true}}' THEN $sql$cosd(greatest(min(y), -max(y), '0')) * least(
                max(x) - min(x), max(x) FILTER (WHERE x < '0') + '360' - min(x) FILTER (WHERE x >= '0'))$sql$
                ELSE 'max(x) - min(x)' END));
        plan := plan || jsonb_build_object('summary_ctes', plan->>'summary_ctes' || ','
            || format(sql_format, plan#>>'{outline_plane,unit_length}', plan#>>'{outline_plane,max_radius}'));
        -- A join would be a nested loop over all rows and all clusters whenever the planner underestimates the rows.
        radius_sql := '((SELECT radius_by_id FROM radii) -> cluster_id::pg_catalog.text)::float8 OFFSET 0';
    END IF;
    plan := jsonb_set(plan, '{outline_plane,radius_from}', to_jsonb(format('LATERAL (SELECT %s) AS cluster_radii (cluster_radius)', radius_sql)));
END;
$body$;

-- Appends to "summary_ctes" the CTE parts (cluster_id, part, is_large): a few geometries that cover the members.
CREATE OR REPLACE FUNCTION pgdbscan._plan_outline_parts(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    is_geographic boolean := plan#>'{outline_plane,is_geographic}';
    is_point_type boolean := plan @> '{"is_point_type": true}';
    sql_format text;
BEGIN
    sql_format := pgdbscan._qualify_names(plan, format($sql$
        cells AS (
            SELECT cluster_id, strip, floor(x * %1$s / cluster_radius) AS cell, st_makeline(%2$s) AS vertices
            FROM members, %%1$s, LATERAL (SELECT floor(y / cluster_radius)) AS strips (strip)
            WHERE %3$s GROUP BY 1, 2, 3
        ), runs AS (
            SELECT *, cell - row_number() OVER (PARTITION BY cluster_id, strip ORDER BY cell)::float8 AS run FROM cells
        ), close_parts AS (
            SELECT cluster_id, st_convexhull(st_collect(st_addpoint(vertices, st_startpoint(vertices)))) AS part, false AS is_large
            FROM runs GROUP BY cluster_id, strip, run
            %4$s
        ), parts AS (%5$s)$sql$,
        CASE WHEN is_geographic THEN $$greatest(cosd((strip + '0.5') * cluster_radius), cluster_radius / '60')$$ ELSE $$'1'$$ END,
        CASE WHEN is_point_type THEN 'row_geometry' ELSE 'st_linefrommultipoint(st_points(row_geometry))' END,
        CASE WHEN is_point_type THEN 'true' ELSE 'NOT is_large' END,
        CASE WHEN is_point_type THEN '' WHEN NOT is_geographic
            THEN 'UNION ALL SELECT cluster_id, st_makevalid(row_geometry), true FROM members WHERE is_large'
            -- Edges are geodesics. A geometry wider than 180 degrees in both longitude ranges covers its latitude band.
            ELSE $sql$UNION ALL
            SELECT cluster_id, CASE
                WHEN st_xmax(densified) - st_xmin(densified) <= '180' THEN st_collect(st_makevalid(row_geometry), st_makevalid(densified))
                WHEN st_xmax(shifted) - st_xmin(shifted) <= '180' THEN st_makevalid(shifted)
                ELSE st_makeenvelope(
                    '-180', CASE WHEN st_dimension(row_geometry) = 2 AND st_ymax(densified) < '0' THEN '-90' ELSE st_ymin(densified) END,
                    '180', CASE WHEN st_dimension(row_geometry) = 2 AND st_ymin(densified) > '0' THEN '90' ELSE st_ymax(densified) END,
                    st_srid(row_geometry)) END, true
            FROM (SELECT *, st_segmentize(row_geometry::geography, '20000')::geometry AS densified FROM members WHERE is_large OFFSET 0)
                AS large_members, LATERAL (SELECT st_shiftlongitude(densified)) AS shifted_members (shifted)$sql$ END,
        -- A line that crosses itself or a geometry with many components is as slow to buffer as many rows at once.
        CASE WHEN plan#>>'{request,outline}' IS DISTINCT FROM 'convex' THEN CASE WHEN is_point_type THEN 'TABLE close_parts' ELSE $sql$
            SELECT * FROM close_parts WHERE st_npoints(part) <= 128
            UNION ALL
            SELECT cluster_id, piece, true FROM close_parts, st_dump(part) AS components, LATERAL (
                SELECT components.geom WHERE st_dimension(components.geom) <> 1
                UNION ALL
                SELECT st_makeline(segments.geom ORDER BY segments.path) FROM st_dumpsegments(components.geom) AS segments
                WHERE st_dimension(components.geom) = 1 GROUP BY segments.path[1] / 32) AS pieces (piece)
            WHERE st_npoints(part) > 128$sql$ END
            WHEN NOT is_geographic THEN 'SELECT cluster_id, st_convexhull(st_collect(part)) AS part, false AS is_large FROM close_parts GROUP BY 1'
            ELSE $sql$
            SELECT cluster_id, CASE
                WHEN st_xmax(hull) - st_xmin(hull) <= '180' OR st_ymin(hull) * st_ymax(hull) <= '0' THEN hull
                WHEN st_ymin(hull) > '0' THEN st_makeenvelope('-180', st_ymin(hull), '180', '90', st_srid(hull))
                ELSE st_makeenvelope('-180', '-90', '180', st_ymax(hull), st_srid(hull)) END AS part, false AS is_large
            FROM (
                SELECT cluster_id, st_convexhull(st_collect(st_translate(
                    part, round((x - (st_xmin(part) + st_xmax(part)) / '2') / '360') * '360', '0'))) AS hull
                FROM close_parts JOIN centers USING (cluster_id) GROUP BY 1) AS hulls$sql$ END));
    plan := plan || jsonb_build_object('summary_ctes', plan->>'summary_ctes' || ',' || format(sql_format, plan#>>'{outline_plane,radius_from}'));
END;
$body$;

-- Appends to "summary_ctes" the CTE outlines (cluster_id, radius, outline_geometry), computed from parts.
--
-- The time of a GEOS buffer operation is quadratic in the number of rings, and it cannot be interrupted, unlike an overlay.
-- So small parts are dilated in square batches and large ones separately, and an area with many rings is eroded ring by ring.
CREATE OR REPLACE FUNCTION pgdbscan._plan_outlines(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    is_geographic boolean := plan#>'{outline_plane,is_geographic}';
    central_meridian double precision := CASE WHEN is_geographic THEN (plan#>>'{outline_plane,meridian}')::float8 ELSE 0 END;
    half_width double precision := plan#>>'{outline_plane,half_width}';
    inset double precision := CASE WHEN central_meridian = 0 THEN 0 ELSE 1e-9 END;  -- Otherwise PROJ may round to the opposite edge.
    sql_format text;
BEGIN
    -- A radius below the precision of the coordinates would give an empty outline.
    sql_format := pgdbscan._qualify_names(plan, format($sql$
        scaled_parts AS (
            SELECT *, %1$s AS x_scale, greatest(cluster_radius, '1e-8' * max(
                greatest(-st_xmin(part), st_xmax(part), -st_ymin(part), st_ymax(part))) OVER by_cluster) AS radius,
                CASE WHEN is_large THEN ARRAY[row_number() OVER ()::float8] ELSE ARRAY[
                    floor((st_xmin(part) - min(st_xmin(part)) OVER by_cluster) / cluster_radius / '64'),
                    floor((st_ymin(part) - min(st_ymin(part)) OVER by_cluster) / cluster_radius / '64')] END AS batch
            FROM parts, %%1$s WINDOW by_cluster AS (PARTITION BY cluster_id)
        ), dilated AS (
            SELECT cluster_id, radius, x_scale, st_scale(
                st_buffer(st_scale(st_collect(part), x_scale, '1'), radius, 4), '1' / x_scale, '1'::float8) AS area
            FROM (%2$s) AS wrapped_parts GROUP BY cluster_id, radius, x_scale, batch
        ), eroded AS (
            SELECT cluster_id, radius, st_scale(CASE WHEN st_nrings(area) <= 64 THEN st_buffer(area, radius * '-0.8', 4) ELSE (
                SELECT st_union(coalesce(st_difference(shell, holes), shell)) FROM st_dump(area) AS polygons, LATERAL (
                    SELECT st_union(st_buffer(geom, radius * '-0.8', 4)) FILTER (WHERE path[1] = 0),
                        st_union(st_buffer(geom, radius * '0.8', 4)) FILTER (WHERE path[1] > 0)
                    FROM st_dumprings(polygons.geom)) AS rings (shell, holes)) END, '1' / x_scale, '1'::float8) AS area
            FROM (
                SELECT cluster_id, radius, max(x_scale) AS x_scale, st_scale(st_union(area), max(x_scale), '1') AS area
                FROM dilated GROUP BY cluster_id, radius OFFSET 0) AS merged OFFSET 0
        ), outlines AS MATERIALIZED (SELECT cluster_id, radius, %3$s AS outline_geometry FROM eroded)$sql$,
        -- The scale is rounded to a power of 1.1, so that most clusters need one buffer operation.
        CASE WHEN is_geographic THEN $$'1.1' ^ round(ln(greatest(
            cosd(greatest(st_ymin(part), -st_ymax(part), '0')), cluster_radius / '180')) / ln('1.1'::float8))$$
            ELSE $$'1'::float8$$ END,
        CASE WHEN NOT is_geographic THEN 'TABLE scaled_parts' ELSE $sql$
            SELECT cluster_id, radius, x_scale, batch, st_translate(part, longitude_shift, '0') AS part
            FROM scaled_parts, unnest('{-360,0,360}'::float8[]) AS longitude_shift
            WHERE st_xmax(part) + longitude_shift + '2' * radius / x_scale > %2$L AND st_xmin(part) + longitude_shift - '2' * radius / x_scale < %3$L
            UNION ALL
            SELECT cluster_id, radius, x_scale, batch, st_makeenvelope(%2$L, pole_sign * max_latitude, %3$L, pole_sign * '90.000001', st_srid(part))
            FROM scaled_parts, LATERAL (VALUES ('1'::float8, st_ymax(part)), ('-1', -st_ymin(part))) AS poles (pole_sign, max_latitude)
            WHERE max_latitude + radius > '90'$sql$ END,
        CASE WHEN half_width IS NULL THEN 'area' ELSE $sql$
            CASE WHEN st_xmin(area) >= %2$L AND st_xmax(area) <= %3$L AND st_ymin(area) >= %4$L AND st_ymax(area) <= %5$L THEN area
            ELSE st_intersection(st_makevalid(area), st_makeenvelope(%2$L, %4$L, %3$L, %5$L, st_srid(area))) END$sql$ END));
    plan := plan || jsonb_build_object('summary_ctes', plan->>'summary_ctes' || ',' || format(sql_format, plan#>>'{outline_plane,radius_from}',
        central_meridian - half_width + inset, central_meridian + half_width - inset, -half_width / 2, half_width / 2));
END;
$body$;
