-- Executing statements that contain the caller's SQL, on the caller's search path.

-- Executes `sql_text`. If `has_result`, it returns the statement's single jsonb value, or NULL if there is no row.
CREATE OR REPLACE FUNCTION pgdbscan._run_on_caller_path(caller_path text, sql_text text, has_result boolean, OUT query_result jsonb)
LANGUAGE plpgsql AS $body$
DECLARE
    error_hint text;
BEGIN
    PERFORM set_config('search_path', caller_path, true);
    IF has_result THEN
        EXECUTE sql_text INTO query_result;
    ELSE
        EXECUTE sql_text;
    END IF;
    PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
EXCEPTION
    WHEN insufficient_privilege THEN
        RAISE insufficient_privilege USING MESSAGE = SQLERRM,
            HINT = format('Have that privilege granted to role %I, or run as another role.', current_user);
    WHEN syntax_error_or_access_rule_violation OR data_exception THEN
        GET STACKED DIAGNOSTICS error_hint = PG_EXCEPTION_HINT;
        IF caller_path ~ '(^|, )pg_temp$' AND SQLSTATE IN ('42P01', '42883', '42704') THEN  -- an undefined table, function or type
            error_hint := format('Write each table, function and type with its schema. The search path is "%s". In a materialized view,'
                ' it omits schemas that other roles can write to, and all schemas if a name is ambiguous or another role''s.', caller_path);
        END IF;
        RAISE invalid_parameter_value USING MESSAGE = SQLERRM,
            HINT = coalesce(nullif(error_hint, ''), 'Check the SQL in the filter, the query and any derived column.');
END;
$body$;

-- Returns the single jsonb value of the query `sql_text`, or NULL if it has no row.
CREATE OR REPLACE FUNCTION pgdbscan._execute_query(plan jsonb, sql_text text, OUT query_result jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    query_result := pgdbscan._run_on_caller_path(plan->>'search_path', sql_text, true);
END;
$body$;

-- Executes the statement `sql_text`, which has no result.
CREATE OR REPLACE FUNCTION pgdbscan._execute_statement(plan jsonb, sql_text text) RETURNS void LANGUAGE plpgsql AS $body$
BEGIN
    -- The client sets this. Even a temporary object that was rolled back makes PREPARE TRANSACTION fail.
    IF sql_text ~ '^CREATE TEMPORARY ' AND current_setting('pgdbscan.two_phase', true) = 'on' THEN
        RAISE feature_not_supported USING HINT = 'Run it in an ordinary transaction.',
            MESSAGE = 'this call needs a temporary table, which a two-phase transaction cannot use';
    END IF;
    PERFORM pgdbscan._run_on_caller_path(plan->>'search_path', sql_text, false);
END;
$body$;

-- Returns the format string `sql_format` with a schema on every function and PostGIS type.
CREATE OR REPLACE FUNCTION pgdbscan._qualify_names(plan jsonb, sql_format text, OUT qualified_format text) LANGUAGE plpgsql AS $body$
BEGIN
    qualified_format := regexp_replace(
        regexp_replace(sql_format, '\m(?!st_|geometry|coalesce|greatest|least|nullif)[a-z_][a-z_0-9]*\(', 'pg_catalog.\&', 'g'),
        '\mst_\w+\(|(?<=::)(geometry|geography|box3d)\M', replace(replace(plan->>'postgis_schema', '\', '\\'), '%', '%%') || '.\&', 'g');
END;
$body$;
