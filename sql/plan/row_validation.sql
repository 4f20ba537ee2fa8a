-- Adds "row_rules", the validation rules for a row: those on its key, which may refer to key_count, and "value_rules".
CREATE OR REPLACE FUNCTION pgdbscan._build_row_rules(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    plan := plan - 'value_rules' || jsonb_build_object('row_rules', (
        SELECT jsonb_agg(to_jsonb(rules)) FROM (VALUES
        (format('NOT (ROW(%s) IS NOT NULL)', plan->>'key_aliases'), 'NULL',
            'has NULL in its key', 'Set a value, filter the row out, or choose another key.'),
        ('key_count > 1', 'key_count', 'is one of %s with that key',
            'A key must be unique. Name more columns with the option key, or remove the duplicates.'
                || CASE WHEN plan ? 'has_array_source' THEN '' ELSE ' If the rows have no key, set the option keyless.' END)
        ) AS rules (violation_sql, detail_sql, message_format, hint)) || (plan->'value_rules'));
    -- Every reader evaluates these two conditions: a row is invalid if it violates a rule, and is skipped without values.
    plan := plan || jsonb_build_object(
        'is_invalid', (SELECT string_agg('(' || (value->>'violation_sql') || ')', ' OR ') FROM jsonb_array_elements(plan->'row_rules')
            WHERE value->>'detail_sql' <> 'key_count'),  -- a single row cannot show a duplicate key
        'has_values', concat_ws(' AND ', 'true', CASE WHEN plan ? 'weight' THEN 'weight IS NOT NULL' END, CASE
            WHEN plan @> '{"time_is_timestamp": true}' THEN 'pg_catalog.isfinite(time_value)'
            WHEN plan ? 'time_value' THEN 'time_value IS NOT NULL' END));
END;
$body$;

-- Raises an error that identifies the first row that violates a rule. Readers call it only after they have detected one.
CREATE OR REPLACE FUNCTION pgdbscan._raise_invalid_row(plan jsonb) RETURNS void LANGUAGE plpgsql AS $body$
DECLARE
    key_names text := (SELECT string_agg(column_name, ', ') FROM jsonb_array_elements_text(plan->'key') AS column_name);
    rule jsonb;
    invalid_row jsonb;
BEGIN
    IF plan ? 'reads_arguments' THEN  -- Only pgdbscan._label_arrays has the rows. It handles this error.
        RAISE SQLSTATE 'DB001' USING MESSAGE = 'an array element is invalid';
    END IF;
    FOR rule IN SELECT jsonb_array_elements(plan->'row_rules') LOOP
        invalid_row := pgdbscan._execute_query(plan, format(
            'SELECT pg_catalog.jsonb_build_array(ROW(%1$s)::pg_catalog.text, %2$s) FROM ('
            'SELECT *, pg_catalog.count(*) OVER (PARTITION BY %1$s) AS key_count'
            ' FROM (SELECT %3$s, %4$s AS source_geometry FROM %5$s WHERE %6$s) AS source_rows) AS counted WHERE %7$s LIMIT 1',
            plan->>'key_aliases', rule->>'detail_sql', plan->>'select', plan->>'geometry', plan->>'from', plan->>'where',
            rule->>'violation_sql'));
        IF invalid_row IS NOT NULL THEN
            RAISE invalid_parameter_value USING
                HINT = concat_ws(' ', rule->>'hint', CASE WHEN rule ? 'reason_name' AND NOT plan ? 'has_array_source'
                    THEN 'To skip such rows, set the option on_invalid to skip.' END),
                MESSAGE = format('the row of %s with (%s) = %s %s', plan->>'name', key_names,
                    replace(invalid_row->>0, '()', '(NULL)'), format(rule->>'message_format', invalid_row->>1));
        END IF;
    END LOOP;
    RAISE invalid_parameter_value USING MESSAGE = format('%s returned different rows when it was read again', plan->>'name'),
        HINT = 'Run again. If a filter, view or query calls now() or random(), replace the call with a constant.';
END;
$body$;
