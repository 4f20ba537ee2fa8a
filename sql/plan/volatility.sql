-- Raises an error if "rows" depends on the clock or on a volatile compiled function, since each worker evaluates
-- it in a transaction of its own.
--
-- It inspects the query plan, in which views and policies are expanded, simple SQL functions are inlined and unused
-- columns are removed. Unlike a temporary view, EXPLAIN also works on a standby. Other user-defined functions are
-- VOLATILE by default whatever they do, so the caller checks those by comparing checksums of the rows.
CREATE OR REPLACE FUNCTION pgdbscan._check_volatility(plan jsonb) RETURNS void LANGUAGE plpgsql AS $body$
DECLARE
    volatile_expression text;
    query_plan jsonb;
BEGIN
    query_plan := pgdbscan._execute_query(plan, format('EXPLAIN (VERBOSE, FORMAT json) SELECT * FROM %s AS source_rows', plan->>'rows'));
    SELECT min(CASE
        -- The parser has replaced the literal 'now' with the start time of this transaction.
        WHEN strpos(token[1], localtime::text) > 0 THEN '''now'''
        WHEN token[2] IN ('now', 'statement_timestamp', 'transaction_timestamp') OR (
            SELECT bool_and(provolatile = 'v' AND lanname IN ('internal', 'c'))
            FROM pg_proc JOIN pg_language ON pg_language.oid = prolang WHERE proname = token[2]::name)
            THEN token[2] || '()'
        ELSE lower(token[3]) END)
    INTO volatile_expression
    FROM jsonb_path_query(query_plan, 'strict $.** ? (@.type() == "object").keyvalue()') AS property,
        jsonb_path_query(property, '$ ? (@.key like_regex "(Output|Filter|Cond|Call|Key|Order By)$").value[*]') AS expression,
        -- Tokens: a string literal, a quoted identifier, a function name, or a keyword that reads the clock.
        regexp_matches(expression #>> '{}',
            '(''[^'']*'')|"[^"]*"|([a-z0-9_]+)[(]|(CURRENT_DATE|(?:CURRENT_|LOCAL)TIME(?:STAMP)?)', 'g') AS token;
    IF volatile_expression IS NOT NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('the rows of %s depend on %s, which can have a different value on each worker',
                plan->>'name', volatile_expression),
            HINT = 'Use constants instead in the filter, derived column, query, view or policy, or run without executor.';
    END IF;
END;
$body$;
