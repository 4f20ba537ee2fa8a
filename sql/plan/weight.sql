-- Adds "weight", the SQL expression for a row's weight, if the option weight is set.
CREATE OR REPLACE FUNCTION pgdbscan._build_weight_sql(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    weight_column text := plan#>>'{options,weight}';
    type_name text := plan#>>ARRAY['columns', weight_column, 'type'];
BEGIN
    IF type_name NOT IN ('int2', 'int4', 'int8', 'float4', 'float8', 'numeric') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('weight column "%s" is %s, not a number', weight_column, type_name),
            HINT = format('Cast it with derive or a query: %I::float8.', weight_column);
    ELSIF weight_column IS NOT NULL THEN
        -- Cast through text, a real 0.7 stays 0.7 and does not become 0.699999988.
        plan := plan || jsonb_build_object('weight', format('%I%s::double precision',
            weight_column, CASE type_name WHEN 'float4' THEN '::pg_catalog.text' END));
    END IF;
END;
$body$;
