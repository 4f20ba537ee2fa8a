-- ST_3DDWithin, corrected for a vertex at the center of a face. The plan key "is_within" is the same test for queries.
CREATE OR REPLACE FUNCTION pgdbscan._is_within_3d(a geometry, b geometry, eps double precision)
RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE
    WHEN a = b THEN true  -- PostGIS 3.3 can miss this.
    WHEN st_dimension(a) < 2 AND st_dimension(b) < 2 THEN _st_3ddwithin(a, b, eps)
    ELSE (
        SELECT CASE WHEN NOT _st_3ddwithin(translated, b, eps + error_bound) THEN false
            ELSE _st_3ddwithin(translated, b, greatest(eps - error_bound, error_bound)) OR _st_3ddwithin(a, b, eps) END
        FROM (SELECT '2e-11' + '1e-14' * greatest(-st_xmin(a), st_xmax(a), -st_ymin(a), st_ymax(a), -st_zmin(a), st_zmax(a))
                OFFSET 0) AS error_bounds (error_bound),
            st_translate(a, error_bound * '0.31', error_bound * '0.43', error_bound * '0.53') AS translated)
END;

-- The server's predicate on two geometries.
--
-- The bodies of this and the other SQL functions are single expressions, so the planner inlines them. Their names are
-- bound at installation, so no search path can change them.
CREATE OR REPLACE FUNCTION pgdbscan._is_within_eps(predicate pgdbscan._predicate, a geometry, b geometry)
RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE (predicate).metric
    WHEN 'p' THEN _st_dwithin(a, b, (predicate).eps)
    WHEN 'z' THEN pgdbscan._is_within_3d(a, b, (predicate).eps)
    ELSE _st_dwithinuncached(a::geography, b::geography, (predicate).eps, true)
END;

CREATE OR REPLACE FUNCTION pgdbscan._make_point(predicate pgdbscan._predicate, xy point, z float8, lonlat point)
RETURNS geometry LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN coalesce(st_setsrid(lonlat::geometry, (predicate).srid), st_makepoint(xy[0], xy[1], z), xy::geometry);

-- The server's predicate on two points. It is not inlined, so a worker loads PostGIS only if a pair needs it.
CREATE OR REPLACE FUNCTION pgdbscan._are_points_within_eps(
    predicate pgdbscan._predicate, a_xy point, a_z float8, a_lonlat point, b_xy point, b_z float8, b_lonlat point
) RETURNS boolean LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $body$
BEGIN
    RETURN pgdbscan._is_within_eps(predicate, pgdbscan._make_point(predicate, a_xy, a_z, a_lonlat), pgdbscan._make_point(predicate, b_xy, b_z, b_lonlat));
END;
$body$;

-- Returns whether the groups and times of items a and b allow them to be neighbors.
CREATE OR REPLACE FUNCTION pgdbscan._have_matching_attributes(predicate pgdbscan._predicate, items pgdbscan._items, a integer, b integer)
RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN ((items).group_number[a] <> (items).group_number[b]
    OR abs((items).time_value[a] - (items).time_value[b]) > (predicate).time_tolerance) IS NOT TRUE;

-- Returns whether the points a and b are neighbors. The radii decide most pairs, and the server's predicate the rest.
-- Lengths are computed with <->, because squaring a tiny number raises an underflow error.
CREATE OR REPLACE FUNCTION pgdbscan._are_neighbor_points(predicate pgdbscan._predicate, items pgdbscan._items, a integer, b integer)
RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE
    WHEN NOT pgdbscan._have_matching_attributes(predicate, items, a, b) THEN false
    WHEN point((items).xy[a] <-> (items).xy[b], coalesce((items).z[a] - (items).z[b], '0')) <-> point '(0,0)'
        <= (predicate).inner_radius THEN true
    WHEN point((items).xy[a] <-> (items).xy[b], coalesce((items).z[a] - (items).z[b], '0')) <-> point '(0,0)'
        > (predicate).outer_radius THEN false
    ELSE pgdbscan._are_points_within_eps(predicate, (items).xy[a], (items).z[a], (items).lonlat[a], (items).xy[b], (items).z[b], (items).lonlat[b])
END;

-- Returns whether the geometries a and b, whose attributes match, are neighbors. On the plane, two close vertices prove it,
-- with a margin for the rounding error of a distance to an edge.
CREATE OR REPLACE FUNCTION pgdbscan._are_neighbor_geometries(
    predicate pgdbscan._predicate, items pgdbscan._items, geometries geometry[], a integer, b integer
) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE
    WHEN ((items).xy[a] <-> (items).xy[b]) + '1e-12' * (((items).xy[a] <-> point '(0,0)') + '1') <= (predicate).inner_radius * '0.999' THEN true
    ELSE pgdbscan._is_within_eps(predicate, geometries[(items).row_index[a]], geometries[(items).row_index[b]])
END;

-- Returns whether a coordinate exceeds 1e290, as the sentinel -DBL_MAX does. A distance to such a point can overflow.
CREATE OR REPLACE FUNCTION pgdbscan._has_huge_coordinates(items pgdbscan._items) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN NOT box '(1e290,1e290),(-1e290,-1e290)' @> ALL ((items).xy) OR '1e290' < ANY ((items).z) OR '-1e290' > ANY ((items).z);

-- Replaces each distinct huge coordinate with its own multiple of 1e290. That keeps all neighbors, since only equal ones are within eps.
CREATE OR REPLACE FUNCTION pgdbscan._replace_huge_coordinates(INOUT items pgdbscan._items) LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $body$
DECLARE
    x float8[] := ARRAY(SELECT (unnest(items.xy))[0]);
    coordinates float8[] := x || ARRAY(SELECT (unnest(items.xy))[1]) || items.z;
BEGIN
    coordinates := ARRAY(
        SELECT CASE WHEN abs(coordinate) > 1e290 THEN (dense_rank() OVER (ORDER BY coordinate) + 1) * float8 '1e290' ELSE coordinate END
        FROM unnest(coordinates) WITH ORDINALITY AS numbered (coordinate, i) ORDER BY i);
    items.xy := ARRAY(SELECT point(coordinates[i], coordinates[cardinality(x) + i]) FROM generate_series(1, cardinality(x)) AS i);
    items.z := nullif(coordinates[2 * cardinality(x) + 1:], '{}');
END;
$body$;

-- Returns the predicate of a plan. On the spheroid the radii bound the chord of a geodesic of length eps, whose radius of
-- curvature lies between that of a meridian at the equator and that at a pole.
CREATE OR REPLACE FUNCTION pgdbscan._build_predicate(plan jsonb, OUT predicate pgdbscan._predicate)
LANGUAGE plpgsql AS $body$
DECLARE
    semi_major double precision := plan#>>'{semi_axes,0}';
    semi_minor double precision := plan#>>'{semi_axes,1}';
    min_curvature_radius double precision := semi_minor ^ 2 / semi_major;
    max_curvature_radius double precision := semi_major ^ 2 / semi_minor;
    rounding_error constant double precision := 1e-6;  -- In meters.
BEGIN
    predicate.eps := plan->>'eps';
    predicate.metric := CASE WHEN plan @> '{"has_z": true}' THEN 'z' WHEN plan ? 'semi_axes' THEN 's' ELSE 'p' END;
    predicate.time_tolerance := plan->>'tolerance';
    predicate.minpoints := pgdbscan._scale_weight((plan#>>'{options,minpoints}')::float8);
    predicate.has_border := NOT plan @> '{"options": {"border": false}}';
    IF predicate.metric = 's' THEN
        predicate.srid := plan->>'row_srid';
        predicate.semi_major := semi_major;
        predicate.semi_minor := semi_minor;
        predicate.inner_radius := 2 * min_curvature_radius * sin(least((predicate.eps + 1e-9) / min_curvature_radius, pi()) / 2) - rounding_error;
        predicate.outer_radius := 2 * max_curvature_radius * sin(least((predicate.eps + 1e-9) / max_curvature_radius, pi()) / 2) + rounding_error;
        predicate.max_offset := degrees((predicate.eps + 0.01) / min_curvature_radius);  -- Distances to edges are less precise.
    ELSE
        predicate.inner_radius := predicate.eps * (1 - 1e-14);
        predicate.outer_radius := greatest(predicate.eps * (1 + 1e-14), 1e-150);
        predicate.max_offset := predicate.outer_radius;
    END IF;
    predicate.xy_radius := CASE WHEN predicate.metric = 'p' AND plan->>'group_order' IS NULL AND NOT plan ? 'time_value'
        THEN predicate.inner_radius ELSE -1 END;
END;
$body$;

-- Converts a weight to billionths, so that sums are exact. NULL is 1. The cap exceeds every minpoints and prevents overflow.
CREATE OR REPLACE FUNCTION pgdbscan._scale_weight(weight float8) RETURNS bigint LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (least(coalesce(weight, '1'), '3e9') * '1e9')::bigint;
