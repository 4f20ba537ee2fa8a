-- Adds "rows", the one query that reads the source, and "row_columns", its key, group and include columns.
-- Its columns have fixed aliases: key_1.., group_1.., include_1.., row_geometry, row_hash, and if set weight and time_value.
-- "key_aliases" and "group_aliases" list those of one role, and "staged_aliases" those of both, each column once.
CREATE OR REPLACE FUNCTION pgdbscan._build_rows_query(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
<<step>>
DECLARE
    row_columns jsonb := (
        SELECT jsonb_agg(plan->'columns'->column_name || jsonb_build_object(
            'name', column_name, 'role', role_name, 'alias', role_name || '_' || ordinal,
            'order_sql', role_name || '_' || ordinal
                || CASE WHEN plan#>>ARRAY['columns', column_name, 'is_collatable'] = 'true' THEN ' COLLATE pg_catalog."C"' ELSE '' END,
            -- The primary key of an output must distinguish keys that a case-insensitive collation treats as equal.
            'stored_sql', role_name || '_' || ordinal || CASE WHEN role_name = 'key'
                AND plan->'columns'->column_name @> '{"is_deterministic": false}' THEN ' COLLATE pg_catalog."C"' ELSE '' END,
            -- A column that has two roles is written once.
            'is_written', row_number = 1) ORDER BY role_ordinal, ordinal)
        FROM (
            SELECT *, row_number() OVER (PARTITION BY column_name ORDER BY role_ordinal, ordinal)
            FROM (VALUES (1, 'key', plan->'key'), (2, 'group', plan#>'{options,group_by}'),
                    (3, 'include', plan#>'{options,include}')) AS roles (role_ordinal, role_name, column_names),
                jsonb_array_elements_text(column_names) WITH ORDINALITY AS names (column_name, ordinal)) AS role_columns);
BEGIN
    plan := pgdbscan._build_value_rules(plan);
    plan := plan || (
        SELECT jsonb_build_object(
            'select', concat_ws(', ', string_agg(format('%I AS %s', name, alias), ', '),
                plan->>'row_geometry' || ' AS row_geometry', plan->>'weight' || ' AS weight', plan->>'time_value' || ' AS time_value',
                plan->>'row_hash' || ' AS row_hash'),
            'key_order', string_agg(order_sql, ', ') FILTER (WHERE role = 'key'),
            'key_aliases', string_agg(alias, ', ') FILTER (WHERE role = 'key'),
            'group_order', string_agg(order_sql, ', ') FILTER (WHERE role = 'group'),
            'group_aliases', string_agg(alias, ', ') FILTER (WHERE role = 'group'),
            'staged_aliases', string_agg(alias, ', ') FILTER (WHERE is_written AND role <> 'include'))
        FROM jsonb_to_recordset(row_columns) AS row_column (name text, role text, alias text, order_sql text, is_written boolean));
    plan := plan || jsonb_build_object('row_columns', row_columns,
        'integer_key', jsonb_array_length(plan->'key') = 1 AND row_columns#>>'{0,type}' IN ('int2', 'int4', 'int8'),
        -- Whether the bytes that a client receives determine the order of the keys, which avoids a sort on the server.
        'sorts_keys_in_client', current_setting('client_encoding') = current_setting('server_encoding') AND NOT EXISTS (
            SELECT FROM jsonb_array_elements(row_columns) AS row_column WHERE row_column->>'role' = 'key' AND (row_column->>'oid')::oid::regtype
                <> ALL ('{int2,int4,int8,date,timestamp,timestamptz,uuid,text,varchar}'::regtype[])),
        'rows', format('(SELECT %s FROM %s WHERE %s)', plan->>'select', plan->>'from', plan->>'where'),
        'block_count', pg_relation_size((plan->>'relation')::oid) / current_setting('block_size')::integer,
        'expected_rows', (
            SELECT reltuples::bigint FROM pg_class
            WHERE oid = (plan->>'relation')::oid AND reltuples > 0 AND NOT plan->'options' ? 'filter'),
        'copy_table', 'pg_temp.pgdbscan_rows_' || replace(gen_random_uuid()::text, '-', ''));
    plan := pgdbscan._build_row_rules(plan);
    EXIT step WHEN plan ? 'reads_arguments';
    -- These read nothing, but fail now on an invalid filter, a missing privilege or a type that cannot be sorted.
    PERFORM pgdbscan._execute_query(plan, format('SELECT NULL::pg_catalog.jsonb FROM %s AS source_rows LIMIT 0', plan->>'rows'));
    BEGIN
        PERFORM pgdbscan._execute_query(plan, format('SELECT NULL::pg_catalog.jsonb FROM %s AS source_rows ORDER BY %s LIMIT 0',
            plan->>'rows', concat_ws(', ', plan->>'key_order', plan->>'group_order')));
    EXCEPTION WHEN invalid_parameter_value THEN
        RAISE invalid_parameter_value USING MESSAGE = SQLERRM,
            HINT = 'The columns of key and group_by must be sortable. Cast this one with derive or a query.';
    END;
END;
$body$;
