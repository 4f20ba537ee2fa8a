-- Adds "distances", "measure", which is planar or spheroid, and for the spheroid "semi_axes". The measure depends only on the
-- units of the distances. Without any distance, longitude and latitude and world projections are measured on the spheroid.
-- The plan of a stored output has "recorded_measure", which applies where the options leave the measure ambiguous.
CREATE OR REPLACE FUNCTION pgdbscan._choose_measure(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
<<step>>
DECLARE
    crs_type text := CASE WHEN plan @> '{"is_geography": true}' THEN 'geography' ELSE plan->>'crs' END;
    reads_stored_output boolean := plan ? 'recorded_measure' AND NOT plan->'options' ?| ARRAY['into', 'column'];
    unitless_name text;  -- the first distance without a unit
    unitless_number numeric;
    distance_name text;  -- the first distance with a unit. Either all units are deg, or none is.
    unit text;
    requested_measure text;
    measure text;
    violated_rule record;
BEGIN
    plan := pgdbscan._list_distances(plan);
    SELECT value->>'name', trim_scale((value->>'number')::numeric) INTO unitless_name, unitless_number
    FROM jsonb_array_elements(plan->'distances') WHERE value->>'unit' IS NULL;
    SELECT value->>'name', value->>'unit' INTO distance_name, unit FROM jsonb_array_elements(plan->'distances') WHERE value->>'unit' IS NOT NULL;
    requested_measure := coalesce(plan#>>'{options,measure}', CASE WHEN crs_type = 'world' AND unit IS NULL THEN plan->>'recorded_measure' END);
    measure := CASE WHEN crs_type = 'geography' OR crs_type IN ('lonlat', 'world')
        AND (unit <> 'deg' OR plan->'distances' = '[]' AND requested_measure IS DISTINCT FROM 'planar') THEN 'spheroid' ELSE 'planar' END;
    IF plan->>'srid' IS NULL THEN  -- there are no rows to measure
        plan := plan || jsonb_build_object('measure', coalesce(requested_measure, measure));
        EXIT step;
    END IF;
    FOR violated_rule IN SELECT * FROM (VALUES
        (crs_type = 'lonlat' AND unitless_name IS NOT NULL,
            format('%s %s needs a unit, because "%s" holds longitude and latitude', unitless_name, unitless_number, plan->>'geom'),
            format('Write %1$sm for meters on the ground, or %1$sdeg for planar degrees'
                ' (in SQL: unit => ''m'' or ''deg'').', unitless_number)),
        (crs_type = 'world' AND unitless_name IS NOT NULL AND requested_measure IS NULL,
            format('%s %s needs a unit, because map units in SRID %s of "%s" are not ground distances',
                unitless_name, unitless_number, plan->>'srid', plan->>'geom'),
            format('Write %sm for meters on the ground, or set measure="planar" for map units'
                ' (in SQL: unit => ''m'' or measure => ''planar'').', unitless_number)),
        (plan @> '{"is_geocentric": true}' AND coalesce(requested_measure, measure) = 'planar' AND NOT reads_stored_output
                AND NOT (plan->'options' ? 'z' OR plan @> '{"options": {"use_z": true}}'),
            format('"%s" is geocentric (SRID %s), so a distance in X and Y alone is meaningless', plan->>'geom', plan->>'srid'),
            'Set use_z for straight-line distances, or measure="spheroid" for distances on the ground.'),
        (crs_type = 'none' AND (unit IS NOT NULL OR requested_measure = 'spheroid'),
            format('"%s" has no known coordinate system (SRID %s), so it has no %s',
                plan->>'geom', plan->>'srid', CASE WHEN unit IS NULL THEN 'spheroid' ELSE 'unit' END),
            format('%s, or set the SRID, for lon/lat with: %s',
                coalesce('Give ' || coalesce(distance_name, unitless_name) || ' in coordinate units', 'Omit measure'),
                CASE WHEN plan @> '{"is_table": true}' THEN format(
                    'ALTER TABLE %1$s ALTER %2$I TYPE geometry(Geometry, 4326) USING ST_SetSRID(%2$I, 4326);',
                    plan->>'name', plan->>'geom') ELSE format('ST_SetSRID(%I, 4326)', plan->>'geom') END)),
        (crs_type <> 'lonlat' AND unit = 'deg',
            format('%s is in degrees, but "%s" is %s', distance_name, plan->>'geom',
                CASE crs_type WHEN 'geography' THEN 'geography' ELSE format('projected (SRID %s)', plan->>'srid') END),
            format('Give %s in m, km, ft, mi or nmi.', distance_name)),
        (crs_type = 'geography' AND requested_measure = 'planar' AND plan->'distances' = '[]',
            format('measure planar is incompatible with "%s", which is geography', plan->>'geom'),
            'Omit measure, or for planar degrees cast the column to geometry with derive or a query.'),
        (crs_type IN ('geography', 'lonlat') AND requested_measure <> measure,
            format('measure %s is incompatible with the unit of %s on "%s", which holds longitude and latitude',
                requested_measure, coalesce(distance_name, unitless_name), plan->>'geom'),
            format('Omit measure: it is for projected data. On lon/lat geometry, %s in deg is planar.', coalesce(distance_name, unitless_name)))
    ) AS rules (is_violated, message, hint) WHERE is_violated LOOP
        RAISE invalid_parameter_value USING MESSAGE = violated_rule.message, HINT = violated_rule.hint;
    END LOOP;

    measure := coalesce(requested_measure, measure);
    plan := plan || jsonb_build_object('measure', measure);
    IF measure = 'spheroid' THEN
        plan := pgdbscan._compute_semi_axes(plan);
    END IF;
END;
$body$;

-- Adds "semi_axes", derived from measured distances so that they match the ones that this server's ST_DWithin uses.
CREATE OR REPLACE FUNCTION pgdbscan._compute_semi_axes(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    quarter_equator double precision;
    quarter_meridian double precision;
    third_flattening double precision := 0;
BEGIN
    EXECUTE format('SELECT %1$s.st_distance(%2$s, %3$s), %1$s.st_distance(%2$s, %4$s)', VARIADIC
            (plan->>'postgis_schema') || ARRAY(
                SELECT format('''SRID=%s;POINT(%s)''::%s.geography', plan->>'lonlat_srid', coordinates, plan->>'postgis_schema')
                FROM unnest(ARRAY['0 0', '90 0', '0 90']) AS coordinates))
        INTO quarter_equator, quarter_meridian;
    FOR iteration IN 1..12 LOOP  -- Bessel's series for the meridian, solved for its parameter
        third_flattening := quarter_equator / quarter_meridian
            * (1 + third_flattening ^ 2 / 4 + third_flattening ^ 4 / 64 + third_flattening ^ 6 / 256) - 1;
    END LOOP;
    plan := plan || jsonb_build_object('semi_axes', ARRAY[2 * quarter_equator / pi(),
        2 * quarter_equator / pi() * (1 - third_flattening) / (1 + third_flattening)]);
END;
$body$;
