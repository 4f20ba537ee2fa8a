-- Returns the "name", "parameters" and "postgis_schema" of the comparison that the option labels names, or NULL for another output.
CREATE OR REPLACE FUNCTION pgdbscan._find_comparison(plan jsonb, OUT stored_comparison jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    plan := pgdbscan._find_metadata(plan);
    IF plan @> '{"metadata": {"parameters": {"output": "compare"}}}' THEN
        plan := pgdbscan._check_trust(plan);
        stored_comparison := jsonb_build_object(
            'name', plan->'name', 'parameters', plan#>'{metadata,parameters}', 'postgis_schema', plan->'postgis_schema');
    END IF;
END;
$body$;
