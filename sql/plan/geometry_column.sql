-- Chooses the spatial column "geom", and adds its SQL expression "geometry", its SRID and whether it contains points.
CREATE OR REPLACE FUNCTION pgdbscan._choose_geometry(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    spatial_columns text[] := ARRAY(
        SELECT key FROM jsonb_each(plan->'columns') WHERE value->>'type' IN ('geometry', 'geography')
        ORDER BY value->'position');
    geometry_column text := coalesce(plan#>>'{options,geom}', spatial_columns[1]);
    geometry_sql text;
    declared_srid integer;
    declared_type text;
    first_row jsonb;
BEGIN
    IF geometry_column IS NULL OR geometry_column <> ALL (spatial_columns) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = CASE WHEN geometry_column IS NULL THEN format('%s has no geometry or geography column', plan->>'name')
                ELSE format('column "%s" is %s, not geometry or geography',
                    geometry_column, plan#>>ARRAY['columns', geometry_column, 'sql_type']) END,
            HINT = 'Name a spatial column, or create one with derive or a query: ST_Point(lon, lat, 4326) AS geom.';
    ELSIF cardinality(spatial_columns) > 1 AND NOT plan->'options' ? 'geom' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s has several spatial columns: %s', plan->>'name', array_to_string(spatial_columns, ', ')),
            HINT = format('Choose one with the option geom, such as "%s".', geometry_column);
    END IF;
    -- An unnecessary cast would prevent an expression index from matching.
    geometry_sql := format(CASE plan#>>ARRAY['columns', geometry_column, 'type'] WHEN 'geometry' THEN '%I' ELSE '%I::%s.geometry' END,
        geometry_column, plan->>'postgis_schema');
    EXECUTE format('SELECT %1$s.postgis_typmod_srid($1), %1$s.postgis_typmod_type($1)', plan->>'postgis_schema')
        INTO declared_srid, declared_type USING (plan#>>ARRAY['columns', geometry_column, 'typmod'])::integer;
    plan := plan || jsonb_build_object('geom', geometry_column, 'geometry', geometry_sql,
        'is_geography', plan#>>ARRAY['columns', geometry_column, 'type'] = 'geography',
        'srid', nullif(declared_srid, 0), 'has_declared_srid', declared_srid <> 0,
        'is_point_type', declared_type LIKE 'Point%', 'expects_points', declared_type LIKE 'Point%');

    IF declared_srid = 0 OR declared_type ~ '^Geometry[ZM]*$' THEN
        -- Assume that all rows are like the first; the readers verify that. With no rows, the SRID stays unknown.
        -- If rows that differ are skipped, the choice must not depend on their order: "preferred_srid", else the most frequent.
        first_row := pgdbscan._execute_query(plan, format(
            'SELECT pg_catalog.jsonb_build_object(''srid'', %1$s.st_srid(%2$s), ''expects_points'', '
            || CASE WHEN plan @> '{"options": {"on_invalid": "skip"}}'
                THEN 'pg_catalog.bool_or(%1$s.st_geometrytype(%2$s) = ''ST_Point'')) FROM %3$s WHERE %4$s AND NOT %1$s.st_isempty(%2$s)'
                    ' GROUP BY %1$s.st_srid(%2$s) ORDER BY %1$s.st_srid(%2$s) = %5$L DESC, pg_catalog.count(*) DESC, %1$s.st_srid(%2$s) DESC'
                ELSE '%1$s.st_geometrytype(%2$s) = ''ST_Point'') FROM %3$s WHERE %4$s AND NOT %1$s.st_isempty(%2$s)' END || ' LIMIT 1',
            plan->>'postgis_schema', geometry_sql, plan->>'from', plan->>'where', plan->>'preferred_srid'));
        plan := plan || coalesce(first_row, '{"expects_points": true}');
    END IF;
END;
$body$;
