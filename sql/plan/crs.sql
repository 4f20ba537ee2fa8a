-- Classifies "srid" as none, lonlat, regional or world in "crs". Adds "unit_size", "is_geocentric" and "lonlat_srid",
-- the geographic system that it is based on.
CREATE OR REPLACE FUNCTION pgdbscan._describe_crs(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
<<step>>
DECLARE
    wkt text;
    proj_string text;
    crs_type text;
    unit_size numeric;  -- in meters, or for lon/lat in degrees
    base_srid integer;
    is_geocentric boolean;
BEGIN
    IF coalesce((plan->>'srid')::integer, 0) = 0 THEN
        plan := plan || '{"crs": "none"}';
        EXIT step;
    END IF;
    EXECUTE format('SELECT coalesce(srtext, ''''), coalesce(proj4text, '''') FROM %s.spatial_ref_sys WHERE srid = $1',
        plan->>'postgis_schema') INTO wkt, proj_string USING (plan->>'srid')::integer;
    IF wkt = '' AND proj_string ~* '\+init=epsg:\d' THEN  -- proj4text refers to another SRID, and may override its parameters
        EXECUTE format('SELECT $2 || '' '' || coalesce((SELECT proj4text FROM %s.spatial_ref_sys WHERE srid = $1), '''')',
            plan->>'postgis_schema') INTO proj_string USING substring(lower(proj_string) FROM '\+init=epsg:(\d{1,9})')::integer, proj_string;
    END IF;
    is_geocentric := wkt ~ 'GEOCCS\[|^GEOD(ETIC)?CRS\[.*CS\[Cartesian' OR proj_string ~ '\+proj=(geocent|cart)\M';
    wkt := regexp_replace(wkt, ',\s*(VERT_?CS|VERTCRS)\[.*', '');  -- heights have a unit of their own
    crs_type := CASE
        WHEN wkt IS NULL THEN 'none'
        WHEN wkt !~ 'PROJ(CS|CRS)\[' AND (wkt ~ 'GEOG(CS|CRS)\[' OR proj_string ~ '\+proj=(longlat|latlong|lonlat|latlon)') THEN 'lonlat'
        -- Esri's world maps, some of which share a method, or its name, with regional projections.
        WHEN wkt ~ '^PROJ(CS|CRS)\["(World|Sphere)_' THEN 'world'
        WHEN concat(substring(wkt FROM '(?:PROJECTION|METHOD)\["([^"]*)"'), ' ', substring(proj_string FROM '\+proj=\w+')) ~*
            ('transverse.mercator|gauss|oblique|conic|albers|azimuthal|stereographic|cassini|krovak|zealand|tunisia'
            '|bonne|urban|=(utm|e?tmerc|s?omerc|lcc|aea|eqdc|laea|aeqd|sterea?|ups|cass|poly|nzmg|labrd)$')
            THEN 'regional'
        WHEN is_geocentric OR wkt ~ 'LOCAL_CS\[|^ENG(INEERING)?CRS\[' THEN 'regional'  -- already Cartesian
        ELSE 'world' END;
    unit_size := substring(wkt FROM '.*UNIT\["[^"]*",\s*([-+.0-9eE]+)');
    IF crs_type = 'lonlat' THEN
        unit_size := CASE WHEN wkt ~ '"grad"' THEN 0.9 ELSE 1 END;
    ELSIF unit_size IS NULL THEN
        unit_size := pgdbscan._parse_proj_unit((plan->>'srid')::integer, proj_string);
    END IF;
    -- Transforming to the projection's base lon/lat system needs no datum shift, which could fail or move the rows.
    -- Geography rejects a compound system of lon/lat and heights, so its horizontal part is used.
    -- In WHERE, the patterns would cost the planner a millisecond for their selectivity.
    EXECUTE format('SELECT CASE WHEN srtext ~ ''^GEOG'' AND srtext !~ ''"grad"'' THEN srid END FROM %s.spatial_ref_sys WHERE srid = $1',
        plan->>'postgis_schema') INTO base_srid USING substring(
            regexp_replace(wkt, ',UNIT\["metre",1,AUTHORITY\["EPSG","9001"\]\](?=,PROJECTION)', '')  -- as in 900913
            FROM 'AUTHORITY\["EPSG","(\d+)"\]\](?:,PROJECTION|$)')::integer;
    -- PROJ cannot transform from another celestial body to SRID 4326, so look for lon/lat on the same ellipsoid.
    IF base_srid IS NULL AND crs_type <> 'lonlat' AND substring(proj_string FROM '\+(?:a|R)=([.0-9]+)')::numeric NOT BETWEEN 6.3e6 AND 6.5e6 THEN
        EXECUTE format($sql$
            WITH ellipsoids AS (
                SELECT srid, semi_major, coalesce(substring(proj4text FROM '\+b=([.0-9]+)')::numeric, semi_major * (1 - coalesce(
                    substring(proj4text FROM '\+f=([.0-9]+)')::numeric,
                    1 / nullif(substring(proj4text FROM '\+rf=([.0-9]+)')::numeric, 0), 0))) AS semi_minor
                FROM %s.spatial_ref_sys, CAST(substring(proj4text FROM '\+(?:a|R)=([.0-9]+)') AS numeric) AS semi_major
                WHERE srid = $1 OR proj4text ~ '\+proj=longlat')
            SELECT min(lonlat.srid) FROM ellipsoids AS projected JOIN ellipsoids AS lonlat USING (semi_major)
            WHERE projected.srid = $1 AND lonlat.srid <> $1 AND abs(projected.semi_minor - lonlat.semi_minor) < 1e-3$sql$,
            plan->>'postgis_schema') INTO base_srid USING (plan->>'srid')::integer;
    END IF;
    plan := plan || jsonb_build_object('crs', crs_type, 'unit_size', unit_size, 'is_geocentric', is_geocentric, 'lonlat_srid',
        CASE WHEN crs_type = 'lonlat' AND unit_size = 1 AND wkt !~ '^COMP' THEN (plan->>'srid')::integer
            ELSE coalesce(base_srid, 4326) END);
END;
$body$;

-- Returns the length in meters of the linear unit of `proj_string`, the proj4text of `source_srid`.
CREATE OR REPLACE FUNCTION pgdbscan._parse_proj_unit(source_srid integer, proj_string text, OUT unit_meters numeric)
LANGUAGE plpgsql AS $body$
DECLARE
    us_foot constant numeric := 1200::numeric(40, 30) / 3937;
    meters_by_unit constant jsonb := jsonb_build_object(
        'mm', 0.001, 'cm', 0.01, 'dm', 0.1, 'm', 1, 'km', 1000, 'kmi', 1852,
        'in', 0.0254, 'link', 0.201168, 'ft', 0.3048, 'yd', 0.9144, 'fath', 1.8288, 'ch', 20.1168, 'mi', 1609.344,
        'us-in', us_foot / 12, 'us-ft', us_foot, 'us-yd', us_foot * 3, 'us-ch', us_foot * 66, 'us-mi', us_foot * 5280,
        'ind-ft', 0.30479841, 'ind-yd', 0.91439523, 'ind-ch', 20.11669506);
    unit_parameter text := coalesce(substring(proj_string FROM '\+to_meter=\S*'), substring(proj_string FROM '\+units=\S*'), '+units=m');
    fraction text[] := regexp_match(unit_parameter, '^\+to_meter=(\d*\.?\d+\.?(?:[eE][-+]?\d{1,2})?)(?:/(\d*\.?\d+))?$');
BEGIN
    unit_meters := coalesce((meters_by_unit->>substring(unit_parameter FROM '^\+units=(.*)'))::numeric,
        fraction[1]::numeric / nullif(coalesce(fraction[2], '1')::numeric, 0));
    IF (unit_meters > 0) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('SRID %s has an unknown linear unit: %s', source_srid, unit_parameter),
            HINT = 'In its proj4text in spatial_ref_sys, give +units a PROJ unit name, or +to_meter a positive number.';
    END IF;
END;
$body$;

-- Returns the type of the coordinate reference system `source_srid`: none, lonlat, regional or world.
CREATE OR REPLACE FUNCTION pgdbscan._classify_srid(plan jsonb, source_srid integer, OUT crs_type text) LANGUAGE plpgsql AS $body$
BEGIN
    plan := pgdbscan._describe_crs(plan || jsonb_build_object('srid', source_srid));
    crs_type := plan->>'crs';
END;
$body$;
