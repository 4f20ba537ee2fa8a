-- Adds "numbered", a subquery of the source's rows with their rank, group number and time in integer ticks.
CREATE OR REPLACE FUNCTION pgdbscan._number_rows(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    plan := plan || jsonb_build_object('numbered', format(
        '(SELECT *, %s AS rank, %s AS group_number, %s AS ticks'
        ' FROM (%s) AS source_rows)',
        CASE WHEN plan @> '{"integer_key": true}' THEN 'key_1::bigint'
            ELSE format('pg_catalog.rank() OVER (ORDER BY %s)', plan->>'key_order') END,
        coalesce('pg_catalog.dense_rank() OVER (ORDER BY ' || (plan->>'group_order') || ')', 'NULL::bigint'),
        CASE WHEN NOT plan ? 'time_value' THEN 'NULL::bigint' WHEN plan ? 'tick_query' THEN 'time_ticks'
            WHEN plan @> '{"time_is_timestamp": false}' THEN 'time_value' ELSE
            'CASE WHEN pg_catalog.isfinite(time_value) THEN (extract(epoch FROM time_value) * ''1000000'')::bigint END' END,
        replace(coalesce(plan->>'tick_query', '$a'), '$a', format('SELECT %s FROM %s WHERE %s %s',
            plan->>'select', plan->>'from', plan->>'where',
            CASE WHEN plan->'row_geometry' <> plan->'geometry' THEN 'OFFSET 0' END))));  -- OFFSET 0 computes row_geometry once per row.
END;
$body$;

-- Returns the parts of a query for a _rows value: `row_query` has one row for each source row, and `array_list` and
-- `total_list` aggregate its columns. The plan may have "point_sql" in place of row_geometry. With `needs_geometries`, x and y
-- are the top and the bottom of a geometry's search box.
CREATE OR REPLACE FUNCTION pgdbscan._build_read_query(
    plan jsonb, needs_geometries boolean, OUT row_query text, OUT array_list text, OUT total_list text
) LANGUAGE plpgsql AS $body$
DECLARE
    postgis_schema text := plan->>'postgis_schema';
    is_point_sql text := CASE WHEN plan @> '{"is_point_type": true}' THEN 'true'
        ELSE format('%s.st_geometrytype(row_geometry) = ''ST_Point''', postgis_schema) END;
    is_finite_sql text := replace(plan->>'is_finite', '$a', 'row_geometry');
    coordinate_format text := CASE WHEN needs_geometries THEN 'coalesce((search_box[%2$s])[1], ''NaN'')' ELSE format(
        'coalesce(CASE WHEN %s THEN %s.st_%%s(%s) END, ''NaN'')', VARIADIC ARRAY(SELECT replace(unnest(ARRAY[
            concat_ws(' AND ', plan->>'has_values', is_point_sql, CASE WHEN plan ? 'point_sql' THEN is_finite_sql END),
            postgis_schema, coalesce(plan->>'point_sql', 'row_geometry')]), '%', '%%'))) END;
BEGIN
    SELECT string_agg(column_sql || ' AS ' || column_name, ', '),
        string_agg(CASE WHEN column_sql IS NULL THEN 'NULL' ELSE format('pg_catalog.array_agg(%s)', column_name) END, ', ')
    INTO row_query, array_list FROM (VALUES
        ('rank', 'rank'), ('x', format(coordinate_format, 'x', 0)), ('y', format(coordinate_format, 'y', 1)),
        ('z', CASE WHEN plan @> '{"has_z": true}' AND NOT needs_geometries THEN format(coordinate_format, 'z') END),
        ('weight', CASE WHEN plan ? 'weight' THEN 'coalesce(weight, ''0'')' END),
        ('ticks', CASE WHEN plan ? 'time_value' THEN 'coalesce(ticks, ''0'')' END),
        ('group_number', CASE WHEN plan->>'group_order' IS NOT NULL THEN 'group_number' END),
        ('row_geometry', CASE WHEN needs_geometries THEN 'row_geometry' END)) AS array_columns (column_name, column_sql);
    row_query := format('SELECT %s, %s AS is_non_point, %s AS is_invalid, %s AS row_hash FROM %s AS numbered', row_query,
        CASE WHEN needs_geometries THEN 'false' ELSE format('NOT %s AND NOT %s.st_isempty(row_geometry)', is_point_sql, postgis_schema) END,
        plan->>'is_invalid', CASE WHEN plan ? 'target' THEN 'row_hash' ELSE 'NULL::bigint' END,
        CASE WHEN NOT needs_geometries THEN plan->>'numbered' ELSE format(
            '(SELECT *, CASE WHEN %s AND %s AND (%s) IS NOT TRUE THEN pgdbscan._compute_search_box(row_geometry, %L, %L) END AS search_box'
            ' FROM %s AS numbered OFFSET 0)', plan->>'has_values', is_finite_sql, plan->>'is_invalid',
            (pgdbscan._build_predicate(plan)).max_offset, plan ? 'semi_axes', plan->>'numbered') END);
    total_list := concat('pg_catalog.bool_or(is_non_point), pg_catalog.bool_or(is_invalid)',
        CASE WHEN plan @> '{"is_unique_key": false}' THEN ' OR pg_catalog.count(DISTINCT rank) < pg_catalog.count(*)' END,
        ', pg_catalog.sum(row_hash)');
END;
$body$;

-- Returns the source's rows as arrays, read in one statement and so from one snapshot. Raises an error for an invalid row.
-- If the plan has "max_read_rows", it stops after one row more than that.
CREATE OR REPLACE FUNCTION pgdbscan._read_rows(plan jsonb, needs_geometries boolean, arguments pgdbscan._rows DEFAULT NULL, OUT source pgdbscan._rows)
LANGUAGE plpgsql AS $body$
DECLARE
    query_parts record := pgdbscan._build_read_query(plan, needs_geometries);
    read_query text := format('SELECT %s, %s FROM (%s %s) AS source_rows', query_parts.array_list, query_parts.total_list,
        query_parts.row_query, 'LIMIT ' || (plan->>'max_read_rows')::bigint + 1);
BEGIN
    PERFORM set_config('search_path', plan->>'search_path', true);
    EXECUTE read_query INTO source USING arguments;
    PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
    IF source.has_invalid_row THEN
        PERFORM pgdbscan._raise_invalid_row(plan);
    END IF;
END;
$body$;
