-- The options that are distances. They share the option unit, or if their units differ, the option units has them by name.

-- Adds "distances", with the "name", "number" and "unit" of each that is given.
CREATE OR REPLACE FUNCTION pgdbscan._list_distances(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    plan := plan || jsonb_build_object('distances', ARRAY(
        SELECT jsonb_build_object('name', distance_option, 'number', plan->'options'->distance_option,
            'unit', coalesce(plan#>ARRAY['options', 'units', distance_option], plan#>'{options,unit}'))
        FROM unnest('{eps,max_eps,selection_eps,resolution}'::text[]) AS distance_option WHERE plan->'options' ? distance_option));
END;
$body$;

-- Returns the distances in the metric's unit, by name.
CREATE OR REPLACE FUNCTION pgdbscan._convert_distances(plan jsonb, OUT metric_distances jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    plan := pgdbscan._list_distances(plan);
    SELECT coalesce(jsonb_object_agg(value->>'name', CASE
        WHEN coordinate_size IS NULL THEN coalesce(meters, given_number)  -- The coordinate system is unknown, or there are no rows.
        WHEN plan->>'measure' = 'spheroid' THEN coalesce(meters, given_number * coordinate_size)
        WHEN value->>'unit' IS NULL THEN given_number
        ELSE round(coalesce(meters, given_number), 200) / coordinate_size END::double precision), '{}')
    INTO metric_distances
    FROM jsonb_array_elements(plan->'distances'), CAST(value->>'number' AS numeric) AS given_number,
        CAST(plan->>'unit_size' AS numeric) AS coordinate_size,
        CAST(given_number * CASE value->>'unit' WHEN 'm' THEN 1 WHEN 'km' THEN 1000 WHEN 'ft' THEN 0.3048
            WHEN 'mi' THEN 1609.344 WHEN 'nmi' THEN 1852 END AS numeric) AS meters;
END;
$body$;
