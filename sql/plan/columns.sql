-- Adds "columns", the source's columns including derived ones, and "where". Raises an error if an option names another column.
CREATE OR REPLACE FUNCTION pgdbscan._describe_columns(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    -- One row of NULLs, which has the source's column names and types even when the source is empty.
    null_row_format text := 'FROM (SELECT) AS one LEFT JOIN (SELECT * FROM %s LIMIT 0) AS null_row ON true';
    uncataloged_sql text;  -- a FROM item with the columns that the catalog does not describe
    column_names text[];
    attributes jsonb := (
        SELECT coalesce(jsonb_agg(jsonb_build_object('name', attname, 'type', atttypid, 'typmod', atttypmod, 'collation', attcollation)
            ORDER BY attnum), '[]')
        FROM pg_attribute WHERE attrelid = (plan->>'relation')::oid AND attnum > 0 AND NOT attisdropped);
    invalid_column record;
    query_result jsonb;
    similar_name text;
BEGIN
    IF plan->'options' ? 'derive' THEN
        plan := plan || jsonb_build_object('from', format('%s, LATERAL (SELECT %s) AS pgdbscan_derived', plan->>'from', (
            SELECT string_agg(format(E'(%s\n) AS %I', value, key), ', ')
            FROM jsonb_each_text(plan#>'{options,derive}'))));
        uncataloged_sql := format('(SELECT pgdbscan_derived.* FROM %s) AS uncataloged', plan->>'from');
    END IF;
    IF NOT plan ? 'relation' THEN
        uncataloged_sql := plan->>'from';
    END IF;
    IF uncataloged_sql IS NOT NULL THEN
        query_result := pgdbscan._execute_query(plan, format(
            'SELECT pg_catalog.to_jsonb(ARRAY(SELECT pg_catalog.json_object_keys(pg_catalog.row_to_json(nulls.*))))'
            ' FROM (SELECT null_row.* %s) AS nulls', format(null_row_format, uncataloged_sql)));
        column_names := ARRAY(SELECT jsonb_array_elements_text(query_result));
        SELECT column_name INTO invalid_column
        FROM (SELECT unnest(column_names) UNION ALL SELECT jsonb_array_elements(attributes)->>'name') AS all_columns (column_name)
        GROUP BY column_name HAVING count(*) > 1;
        IF FOUND THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('%s has two columns named "%s"', plan->>'name', invalid_column.column_name),
                HINT = 'Give each selected or derived column a distinct name.';
        END IF;
        query_result := pgdbscan._execute_query(plan, format('SELECT pg_catalog.to_jsonb(ARRAY[%s]::pg_catalog.jsonb[]) %s',
            (SELECT string_agg(format('pg_catalog.jsonb_build_object(''type'', pg_catalog.pg_typeof(null_row.%1$I)::pg_catalog.oid,'
                ' ''collation'', pg_catalog.to_regcollation(pg_catalog.pg_collation_for(null_row.%1$I::pg_catalog.text))::pg_catalog.oid)',
                column_name), ', ') FROM unnest(column_names) AS column_name),
            format(null_row_format, uncataloged_sql)));
        attributes := attributes || (
            SELECT coalesce(jsonb_agg(query_result->(ordinal::int - 1) || jsonb_build_object('name', column_name, 'typmod', -1) ORDER BY ordinal), '[]')
            FROM unnest(column_names) WITH ORDINALITY AS elements (column_name, ordinal));
    END IF;

    -- A domain is resolved to its base type.
    plan := plan || jsonb_build_object('columns', (
        WITH RECURSIVE column_types (column_name, ordinal, type_oid, typmod) AS (
            SELECT attribute->>'name', ordinal, (attribute->>'type')::oid, (attribute->>'typmod')::int
            FROM jsonb_array_elements(attributes) WITH ORDINALITY AS elements (attribute, ordinal)
            UNION ALL
            SELECT column_name, ordinal, typbasetype, greatest(typmod, typtypmod)
            FROM column_types JOIN pg_type ON pg_type.oid = type_oid WHERE typtype = 'd')
        SELECT coalesce(jsonb_object_agg(column_name, jsonb_build_object(
            'position', ordinal, 'type', typname, 'sql_type', format_type(type_oid, -1), 'oid', type_oid::bigint,
            'typmod', typmod, 'category', typcategory, 'is_collatable', typcollation <> 0,
            'collation', pg_collation.oid::regcollation::text, 'is_deterministic', collisdeterministic IS NOT FALSE)), '{}')
        FROM column_types JOIN pg_type ON pg_type.oid = type_oid
            LEFT JOIN pg_collation ON pg_collation.oid = (attributes->(ordinal::int - 1)->>'collation')::oid AND typcollation <> 0
        WHERE typtype <> 'd'));

    SELECT option_name, column_name INTO invalid_column
    FROM unnest(ARRAY['geom', 'key', 'group_by', 'weight', 'time', 'z', 'include', 'count_by']) AS option_name,
        jsonb_array_elements_text('[]' || (plan->'options'->option_name)) AS column_name
    WHERE NOT coalesce(plan->'columns' ? column_name, false);
    IF FOUND THEN
        similar_name := pgdbscan._find_similar_name((
            SELECT jsonb_object_agg(column_name, column_name) FROM jsonb_object_keys(plan->'columns') AS column_name), invalid_column.column_name);
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s has no column "%s" (given as %s)', plan->>'name', invalid_column.column_name, invalid_column.option_name),
            HINT = coalesce('Did you mean "' || similar_name || '"?', format('Its columns are: %s.', (
                SELECT string_agg(attribute->>'name', ', ') FROM jsonb_array_elements(attributes) AS attribute)));
    END IF;
    -- Inside CASE, a filter such as `a) OR (b` is a syntax error, so it cannot escape its parentheses later.
    IF plan->'options' ? 'filter' THEN
        PERFORM pgdbscan._execute_query(plan, format(E'SELECT NULL::pg_catalog.jsonb FROM %s WHERE CASE WHEN %s\n THEN true END LIMIT 0',
            plan->>'from', plan#>>'{options,filter}'));
    END IF;
    plan := plan || jsonb_build_object('where', coalesce('(' || (plan#>>'{options,filter}') || E'\n)', 'true'));
END;
$body$;
