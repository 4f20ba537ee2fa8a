-- Prepares a label table, and raises any error that would prevent the write before clustering starts.
-- Afterwards the table "stage" accepts the columns "stage_columns", and "finish_statements" complete the output.
-- "value_columns" lists the "name" and "type" of any columns that the algorithm adds after cluster_id and kind.
CREATE OR REPLACE FUNCTION pgdbscan._prepare_table(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    value_names text[] := ARRAY(SELECT value->>'name' FROM jsonb_array_elements(plan->'value_columns'));
    conflicting_column text := (
        SELECT row_column->>'name' FROM jsonb_array_elements(plan->'row_columns') AS row_column
        WHERE row_column->>'name' = ANY ('{cluster_id,kind}' || value_names) LIMIT 1);
    select_list text;  -- the output's columns, from the source's rows
    stage_columns text;
    include_list text;
    key_list text;
    labels_query text;  -- the output's rows
BEGIN
    IF conflicting_column IS NOT NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('column "%s" cannot be copied, because a label table has a column of that name', conflicting_column),
            HINT = 'Give it another name with derive or a query.'
                || CASE WHEN plan->'options' ? 'keyless' THEN ' List the columns to copy, without this one, with the option include.' ELSE '' END;
    END IF;
    plan := '{"value_columns": []}' || plan;
    plan := pgdbscan._describe_output(plan);
    SELECT concat_ws(', ', string_agg(select_item, ', ') FILTER (WHERE role_name <> 'include'),
            'NULL::integer AS cluster_id, NULL::pg_catalog.text AS kind',
            (SELECT string_agg(format('NULL::%s AS %I', value->>'type', value->>'name'), ', ') FROM jsonb_array_elements(plan->'value_columns')),
            string_agg(select_item, ', ') FILTER (WHERE role_name = 'include')),
        concat_ws(', ', string_agg(quoted_name, ', ') FILTER (WHERE role_name <> 'include'), array_to_string('{cluster_id,kind}' || value_names, ', ')),
        string_agg('old.' || quoted_name, ', ') FILTER (WHERE role_name = 'include'),
        string_agg(quoted_name, ', ') FILTER (WHERE role_name = 'key')
    INTO select_list, stage_columns, include_list, key_list
    FROM jsonb_array_elements(plan->'row_columns') AS row_column, LATERAL (
        SELECT row_column->>'role', quote_ident(row_column->>'name'), format('%s AS %I', row_column->>'stored_sql', row_column->>'name')
    ) AS column_sql (role_name, quoted_name, select_item)
    WHERE row_column @> '{"is_written": true}';
    -- Included columns come from the copy that was clustered, so they are consistent with the labels.
    labels_query := CASE WHEN include_list IS NULL THEN 'TABLE ' || (plan->>'stage') ELSE format(
        'SELECT new.*, %s FROM (SELECT %s FROM %s) AS new JOIN (SELECT %s FROM %s) AS old ON %s',
        include_list, stage_columns, plan->>'stage', select_list, plan->>'copy_table', plan->>'same_key') END;
    plan := plan || jsonb_build_object('stage_columns', stage_columns, 'labels', labels_query, 'key_list', key_list, 'not_null_column', 'kind');
    plan := pgdbscan._prepare_output_table(plan, select_list);
    IF plan @> '{"rewrite": true}' THEN
        plan := pgdbscan._plan_analyze(plan, 'cluster_id, kind');
    END IF;
    IF plan->'stage' = plan->'target' THEN  -- otherwise adding the primary key would scan the table for NULLs
        PERFORM pgdbscan._execute_statement(plan, format('ALTER TABLE %s %s', plan->>'target', (
            SELECT string_agg(format('ALTER %I SET NOT NULL', key_column_name), ', ')
            FROM jsonb_array_elements_text(plan->'key') AS key_column_name)));
    END IF;
END;
$body$;
