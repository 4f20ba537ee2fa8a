-- Adds the SQL expressions that read a row's geometry for the measure. None depends on eps. $a is a placeholder.
--   row_geometry  the geometry in the measure's coordinates: planar, or lon/lat and height
--   is_finite     whether the geometry $a has finite coordinates
--   operand       the argument of the distance predicate, given the row_geometry $a
--   operand_sql   the operand of a row of the source
--   indexed_sql   what an index on the source would contain: the same, or on the plane the geometry without added heights
CREATE OR REPLACE FUNCTION pgdbscan._build_metric(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    postgis_schema text := plan->>'postgis_schema';
    is_spheroid boolean := plan ? 'semi_axes';
    semi_major_axis double precision := plan#>>'{semi_axes,0}';
    semi_minor_axis double precision := plan#>>'{semi_axes,1}';
    has_z boolean := plan->'options' ? 'z' OR plan @> '{"options": {"use_z": true}}';
    needs_transform boolean := is_spheroid AND plan->'srid' <> plan->'lonlat_srid';
    -- Zero times a coordinate is zero, unless it is NaN or infinite. A box can hide a NaN, but no length can.
    is_finite_sql text := format(CASE WHEN plan @> '{"is_point_type": true}' THEN '%2$s' ELSE
        'CASE WHEN %1$s.st_geometrytype($a) = ''ST_Point'' THEN %2$s ELSE %1$s.st_xmin($a::%1$s.box3d) * ''0'''
        ' + %1$s.st_%3$slength(%1$s.st_linefrommultipoint(%1$s.st_points($a))) * ''0'' = ''0'' END' END,
        postgis_schema, format('%1$s.st_x($a) * ''0'' + %1$s.st_y($a) * ''0''%2$s = ''0''', postgis_schema,
            CASE WHEN has_z THEN format(' + coalesce(%s.st_z($a), ''0'') * ''0''', postgis_schema) END),
        CASE WHEN has_z THEN '3d' END);
    row_geometry text := plan->>'geometry';
    unchecked_geometry text := row_geometry;  -- without the checks of the SRID and the coordinates
    operand text := '$a';
    operand_sql text;
    height_sql text;
BEGIN
    IF needs_transform THEN
        -- A row with another SRID is not transformed, so that validation reports it.
        unchecked_geometry := format('%s.st_transform(%s, %s)', postgis_schema, row_geometry, plan->>'lonlat_srid');
        row_geometry := format('CASE WHEN %1$s.st_srid(%2$s) <> %3$s THEN %1$s.st_setsrid(%2$s, 0) WHEN %4$s THEN %5$s END',
            postgis_schema, row_geometry, plan->>'srid', replace(is_finite_sql, '$a', row_geometry), unchecked_geometry);
    END IF;
    IF plan->'options' ? 'z' THEN
        height_sql := pgdbscan._build_height_sql(plan);
        row_geometry := format('%1$s.st_force3dz(%1$s.st_force2d(%2$s), %3$s)', postgis_schema, row_geometry, height_sql);
        unchecked_geometry := row_geometry;
    END IF;

    IF is_spheroid AND has_z THEN
        -- Geocentric coordinates. %2$s is the radius of curvature in the prime vertical.
        operand := format('%1$s.st_makepoint((%2$s + %3$s) * pg_catalog.cosd(%5$s) * pg_catalog.cosd(%4$s),'
            ' (%2$s + %3$s) * pg_catalog.cosd(%5$s) * pg_catalog.sind(%4$s),'
            ' (%2$s * %6$L + %3$s) * pg_catalog.sind(%5$s))', postgis_schema,
            format('%L / pg_catalog.sqrt(''1'' - %L * pg_catalog.sind(%s.st_y($a)) ^ ''2'')',
                semi_major_axis, 1 - (semi_minor_axis / semi_major_axis) ^ 2, postgis_schema),
            postgis_schema || '.st_z($a)', postgis_schema || '.st_x($a)', postgis_schema || '.st_y($a)', (semi_minor_axis / semi_major_axis) ^ 2);
    ELSIF is_spheroid THEN
        operand := format('$a::%s.geography', postgis_schema);
    END IF;
    operand_sql := CASE WHEN plan @> '{"is_geography": true}' AND is_spheroid AND NOT has_z AND NOT needs_transform
        THEN quote_ident(plan->>'geom') ELSE replace(operand, '$a', unchecked_geometry) END;
    plan := plan || jsonb_build_object(
        'has_z', has_z,
        'requires_points', has_z AND (is_spheroid OR plan->'options' ? 'z'),
        'row_geometry', row_geometry,
        'row_srid', CASE WHEN needs_transform THEN plan->'lonlat_srid' ELSE plan->'srid' END,
        -- World maps often exceed 180 by rounding.
        'lonlat_limit', CASE WHEN is_spheroid THEN 180 + 1e-10 WHEN plan->>'crs' = 'lonlat'
            THEN (180 + 1e-10) / (plan->>'unit_size')::numeric END,
        'is_finite', is_finite_sql,
        'operand', operand,
        'operand_sql', operand_sql,
        -- Lookups omit the filter, and a derived height might fail on the rows that it excludes.
        'indexed_sql', CASE WHEN is_spheroid OR plan->'options' ?& ARRAY['filter', 'derive'] THEN operand_sql ELSE plan->>'geometry' END);
END;
$body$;

-- Returns the SQL expression for the column z in the metric's unit. Without z_unit, the column is already in that unit.
CREATE OR REPLACE FUNCTION pgdbscan._build_height_sql(plan jsonb, OUT converted_sql text) LANGUAGE plpgsql AS $body$
DECLARE
    z_column text := plan#>>'{options,z}';
    z_unit text := plan#>>'{options,z_unit}';
    unit_length jsonb;  -- has one z_unit in the metric's unit, as "eps"
BEGIN
    IF plan#>>ARRAY['columns', z_column, 'category'] <> 'N' THEN
        RAISE invalid_parameter_value USING MESSAGE = format('z column "%s" does not hold numbers', z_column),
            HINT = format('Cast it with derive or a query: %I::float8.', z_column);
    END IF;
    IF z_unit IS NOT NULL THEN
        IF plan->>'crs' = 'none' AND plan->>'srid' IS NOT NULL THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('z_unit %s cannot be converted, because "%s" has no known coordinate system (SRID %s)',
                    z_unit, plan->>'geom', plan->>'srid'),
                HINT = 'Set the SRID, or omit z_unit and give z in coordinate units.';
        ELSIF plan @> '{"crs": "lonlat", "measure": "planar"}' THEN
            RAISE invalid_parameter_value USING MESSAGE = format('z_unit %s cannot be converted to planar degrees', z_unit),
                HINT = 'Measure on the spheroid, with distances in m, km, ft, mi or nmi.';
        END IF;
        unit_length := pgdbscan._convert_distances(plan || jsonb_build_object('options', jsonb_build_object('eps', 1, 'unit', z_unit)));
    END IF;
    converted_sql := concat(quote_ident(z_column), '::double precision', ' * ' || quote_literal(unit_length->>'eps') || '::double precision');
END;
$body$;
