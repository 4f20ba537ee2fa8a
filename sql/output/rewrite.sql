-- Sets "finish_statements" to apply only the differences to the existing output table, or to just its "old_rows".
CREATE OR REPLACE FUNCTION pgdbscan._plan_rewrite(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    table_oid oid := (plan->>'target')::regclass;
    old_rows text := coalesce(plan->>'old_rows', 'ONLY ' || (plan->>'target'));
    column_aliases text;  -- aliases that cannot conflict with the statement's own columns
    new_values text;
    column_list text;
    old_copied_values text;  -- columns of any type, which may lack an equality operator, so their bytes are compared
    new_copied_values text;
BEGIN
    IF NOT (SELECT bool_and(has_table_privilege(table_oid, privilege))
            FROM unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) AS privilege)
        OR plan @> '{"has_changed_parameters": true, "is_owner": false}'
    THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('role %I may not rewrite %s', current_user, plan->>'target'),
            HINT = 'That requires SELECT, INSERT, UPDATE and DELETE, and ownership if the parameters differ.'
                ' Or choose another name.';
    END IF;
    SELECT string_agg('column_' || attnum, ', '), string_agg('new.' || quoted_name, ', '), string_agg(quoted_name, ', '),
        string_agg('old.' || quoted_name, ', ') FILTER (WHERE is_copied), string_agg('new.' || quoted_name, ', ') FILTER (WHERE is_copied)
    INTO column_aliases, new_values, column_list, old_copied_values, new_copied_values
    FROM (
        SELECT attnum, quote_ident(attname) AS quoted_name, attname NOT IN ('cluster_id', plan->>'not_null_column')
            AND NOT (plan @> '{"integer_key": true}' AND plan->'key' ? attname) AS is_copied
        FROM pg_attribute WHERE attrelid = table_oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum) AS table_columns;
    plan := plan || jsonb_build_object('finish_statements', ARRAY[
        -- Rows are identified by ctid, which is stable only without concurrent writes. Readers are not blocked.
        format('LOCK TABLE %s IN SHARE ROW EXCLUSIVE MODE', plan->>'target'),
        -- The casts make the planner expect few changes, so it fetches those and does not scan the table twice more.
        format($sql$
            WITH changes (row_ctid, is_deleted, %4$s) AS MATERIALIZED (
                SELECT old.ctid, new.%9$I IS NULL, %5$s
                FROM %10$s AS old FULL JOIN (%2$s) AS new ON %3$s
                WHERE new.%9$I IS NULL OR old.%9$I IS DISTINCT FROM new.%9$I
                    OR old.cluster_id IS DISTINCT FROM new.cluster_id %7$s
            ), deleted AS (
                DELETE FROM ONLY %1$s AS old USING changes WHERE changes.is_deleted::integer = 1 AND old.ctid = changes.row_ctid
            ), updated AS (
                UPDATE ONLY %1$s AS old SET (%6$s) = ROW(%8$s)
                FROM changes WHERE changes.is_deleted::integer = 0 AND old.ctid = changes.row_ctid
            )
            INSERT INTO %1$s (%6$s) SELECT %4$s FROM changes WHERE row_ctid IS NULL$sql$,
            plan->>'target', plan->>'labels', plan->>'same_key', column_aliases, new_values, column_list,
            'OR ROW(' || old_copied_values || ')::pg_catalog.record OPERATOR(pg_catalog.*<>) ROW('
                || new_copied_values || ')::pg_catalog.record',
            replace(column_aliases, 'column_', 'changes.column_'), plan->>'not_null_column', old_rows)]);
    plan := pgdbscan._plan_write_verification(plan, format('SELECT FROM %1$s AS old FULL JOIN (%2$s) AS new ON %3$s'
        ' WHERE old.%4$I IS DISTINCT FROM new.%4$I OR old.cluster_id IS DISTINCT FROM new.cluster_id',
        coalesce('(SELECT * FROM ONLY ' || (plan->>'target') || ' AS old WHERE ' || (plan->>'in_scope') || ' OR EXISTS (SELECT FROM '
            || (plan->>'stage') || ' AS new WHERE ' || (plan->>'same_key') || '))', old_rows),
        plan->>'labels', plan->>'same_key', plan->>'not_null_column'));
END;
$body$;
