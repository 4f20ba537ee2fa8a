-- The plan steps of HDBSCAN and OPTICS, which the option algorithm selects. They take the place of the threshold.

-- Adds "hierarchy", and "value_columns" unless the output is a label column. The "settings" of "hierarchy" are the fields of
-- a class in pgdbscan/algorithms/hierarchy/settings.py, which validates them. Their distances are in the metric's unit.
CREATE OR REPLACE FUNCTION pgdbscan._build_hierarchy(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    requested_settings jsonb := (
        SELECT jsonb_object_agg(key, value) FROM jsonb_each(plan->'options')
        WHERE key IN ('minpoints', 'min_cluster_size', 'max_cluster_size', 'selection', 'allow_single_cluster', 'xi'));
    converted_distances jsonb;
BEGIN
    converted_distances := pgdbscan._convert_distances(plan);
    plan := plan || jsonb_build_object('hierarchy', jsonb_build_object(
        'algorithm', plan#>'{options,algorithm}',
        'settings', jsonb_build_object('minpoints', requested_settings->'min_cluster_size') || requested_settings || converted_distances,
        'requested_distances', (
            SELECT coalesce(jsonb_object_agg(value->>'name', trim_scale((value->>'number')::numeric) || coalesce(value->>'unit', '')), '{}')
            FROM jsonb_array_elements(plan->'distances')),
        'distance_unit', CASE WHEN plan->>'measure' = 'spheroid' THEN 'm'
            WHEN plan->>'crs' = 'lonlat' AND plan->'unit_size' = '1' THEN 'deg'
            WHEN plan->>'crs' = 'regional' THEN CASE round((plan->>'unit_size')::numeric, 5) WHEN 1 THEN 'm' WHEN 1000 THEN 'km' WHEN 0.3048 THEN 'ft' END END));
    IF NOT (plan->'options' ? 'column' OR coalesce(plan->'label_metadata' ? 'column', false)) THEN
        plan := plan || jsonb_build_object('value_columns', CASE plan#>>'{options,algorithm}'
            WHEN 'hdbscan' THEN '[{"name": "probability", "type": "double precision"}, {"name": "outlier_score", "type": "double precision"}]'
            ELSE '[{"name": "ordering", "type": "integer"}, {"name": "reachability", "type": "double precision"},
                {"name": "core_distance", "type": "double precision"}]' END::jsonb);
    END IF;
    plan := pgdbscan._require_points(plan);
END;
$body$;

-- Refuses a source whose type or first row is not a point, and adds the text of the rule that refuses any later row.
CREATE OR REPLACE FUNCTION pgdbscan._require_points(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    point_sql text := format('ST_PointOnSurface(%I%s)', plan->>'geom', CASE WHEN plan @> '{"is_geography": true}' THEN '::geometry' END);
BEGIN
    plan := plan || jsonb_build_object('requires_points', true,
        'points_reason', format('%s is for points only', plan#>>'{options,algorithm}'),
        'points_hint', format('Take a point on each geometry, with derive={"point": %s} and geom="point", or with a query that selects'
            ' the key and %s AS geom.', to_jsonb(point_sql), point_sql));
    IF plan @> '{"expects_points": false}' THEN
        RAISE invalid_parameter_value USING HINT = plan->>'points_hint',
            MESSAGE = format('%s, and "%s" holds other geometries', plan->>'points_reason', plan->>'geom');
    END IF;
END;
$body$;

-- Returns the catalog's estimate of the row count if the source has more than `max_row_count` rows, and otherwise 0.
-- The estimate can be stale, so it is confirmed by a scan that stops at that limit.
CREATE OR REPLACE FUNCTION pgdbscan._estimate_oversized_source(plan jsonb, max_row_count bigint, OUT estimated_count bigint)
LANGUAGE plpgsql AS $body$
DECLARE
    confirmed_estimate jsonb;
BEGIN
    IF (plan->>'expected_rows')::bigint > max_row_count THEN
        confirmed_estimate := pgdbscan._execute_query(plan, format('SELECT %L::pg_catalog.jsonb FROM %s WHERE %s OFFSET %s LIMIT 1',
            plan->>'expected_rows', plan->>'from', plan->>'where', max_row_count));
    END IF;
    estimated_count := coalesce(confirmed_estimate::bigint, 0);
END;
$body$;
