-- Converts the arguments of a public function to the options that Python sends, so that both write the same run metadata.

-- Returns `request` without its defaults, and with each distance split into a number and a unit: "unit" if all
-- distances have the same, and otherwise "units" by name.
CREATE OR REPLACE FUNCTION pgdbscan._parse_request(request jsonb, OUT options jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    default_unit text := request->>'unit';
    distance_name text;
    distance record;
    units jsonb := '{}';
    common_unit text;
    has_common_unit boolean := true;
BEGIN
    SELECT coalesce(jsonb_object_agg(key, value), '{}') INTO options FROM jsonb_each(request)
    WHERE value NOT IN ('null', '[]')
        AND NOT '{"use_z": false, "border": true, "overwrite": false, "keep_ids": false, "force": false,
            "on_invalid": "error", "keyless": false, "selection": "eom", "allow_single_cluster": false}' @> jsonb_build_object(key, value);
    IF options ? 'keep_ids_by' THEN
        options := options - 'keep_ids_by' || jsonb_build_object('keep_ids', coalesce(nullif(options->'keep_ids_by', '"rows"'), 'true'));
    END IF;
    IF options->>'max_eps' ~* '^\s*[+]?inf(inity)?\s*$' THEN
        options := options - 'max_eps';
    END IF;
    FOREACH distance_name IN ARRAY '{eps,max_eps,selection_eps,resolution}'::text[] LOOP
        CONTINUE WHEN NOT options ? distance_name;
        distance := pgdbscan._parse_distance(distance_name, options->>distance_name, default_unit);
        has_common_unit := has_common_unit AND (units = '{}' OR distance.unit IS NOT DISTINCT FROM common_unit);
        common_unit := distance.unit;
        units := units || jsonb_build_object(distance_name, distance.unit);
        options := options || jsonb_build_object(distance_name, distance.number);
    END LOOP;
    IF NOT has_common_unit THEN
        options := options - 'unit' || jsonb_build_object('units', jsonb_strip_nulls(units));
    ELSIF common_unit IS NOT NULL THEN
        options := options || jsonb_build_object('unit', common_unit);
    END IF;
END;
$body$;

-- Parses a distance such as 150 or 1.5km, which has `default_unit` if it has no unit. The plan validates the range and the unit.
CREATE OR REPLACE FUNCTION pgdbscan._parse_distance(
    distance_name text, distance text, default_unit text, OUT number double precision, OUT unit text
) LANGUAGE plpgsql AS $body$
BEGIN
    unit := lower(substring(distance FROM '[0-9.]\s*([A-Za-z]+)\s*$') COLLATE "C");
    IF unit <> default_unit THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s %s conflicts with unit "%s"', distance_name, distance, default_unit),
            HINT = format('Give the unit either in %s or in unit.', distance_name);
    END IF;
    BEGIN
        number := CASE WHEN unit IS NULL THEN distance ELSE regexp_replace(distance, '[A-Za-z]+\s*$', '') END;
    EXCEPTION WHEN data_exception THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%s must be a finite distance, got %L', distance_name, distance),
            HINT = 'Write a number with a decimal point and an optional unit: 150, ''150m'', ''1.5km'' or ''0.01deg''.';
    END;
    unit := coalesce(unit, default_unit);
END;
$body$;
