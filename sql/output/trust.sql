-- Refuses the "metadata" of another role's output if following it would use the caller's privileges for that role,
-- unless the option trust is set. A role that has the caller's privileges anyway is always trusted.
CREATE OR REPLACE FUNCTION pgdbscan._check_trust(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
<<step>>
DECLARE
    recorded jsonb := plan#>'{metadata,parameters}';
    untrusted_role oid := (
        SELECT editor FROM pg_class, unnest(ARRAY[relowner, (plan#>>'{metadata,view_owner}')::oid]) AS editor
        WHERE oid = (plan->>'relation')::oid AND NOT pg_has_role(editor, current_user, 'USAGE') LIMIT 1);
    source_oid oid;
    source_tree oid[];
    risk text;
BEGIN
    EXIT step WHEN untrusted_role IS NULL OR plan @> '{"request": {"trust": true}}';
    source_oid := to_regclass(recorded->>'source');
    source_tree := ARRAY(
        WITH RECURSIVE tree (member_oid) AS (
            SELECT unnest(ARRAY[source_oid, (plan->>'relation')::oid])
            UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = member_oid)
        TABLE tree);
    risk := coalesce(
        CASE WHEN plan ? 'writes' AND recorded ? 'output' THEN 'names labels and aggregates that would be read with your privileges' END,
        'holds SQL that would run with your privileges: ' || nullif(jsonb_strip_nulls(jsonb_build_object(
            'query', recorded->'query', 'filter', recorded->'filter', 'derive', recorded->'derive'))::text, '{}'),
        (SELECT format('names %s, whose definition or policy would run with your privileges', oid::regclass) FROM pg_class
        WHERE oid = ANY (source_tree) AND NOT pg_has_role(relowner, current_user, 'USAGE') AND (relkind IN ('v', 'f')
            OR row_security_active(oid) OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = pg_class.oid AND attgenerated = 'v'))
        LIMIT 1),
        -- The planner evaluates parts of indexes, constraints and statistics, and keys use their type's casts and operators.
        (SELECT format('names a table that would call %s with your privileges', pg_proc.oid::regprocedure)
        FROM pg_depend AS on_table JOIN pg_depend AS on_function USING (classid, objid)
            JOIN pg_proc ON pg_proc.tableoid = on_function.refclassid AND pg_proc.oid = on_function.refobjid
        WHERE on_table.classid = ANY ('{pg_class,pg_constraint,pg_statistic_ext,pg_cast,pg_operator}'::regclass[])
            AND (on_table.refclassid, on_table.refobjid) IN (
                SELECT 'pg_class'::regclass::oid, unnest(source_tree)
                UNION SELECT 'pg_type'::regclass::oid, atttypid FROM pg_attribute WHERE attrelid = ANY (source_tree) AND atttypid >= 16384)
            AND NOT pg_has_role(proowner, current_user, 'USAGE')
        LIMIT 1),
        -- A refresh copies keys and included columns into a table that the role can read.
        CASE WHEN plan ? 'writes' AND source_oid <> (plan->>'relation')::oid AND (NOT has_table_privilege(untrusted_role, source_oid, 'SELECT')
            OR EXISTS (SELECT FROM pg_class WHERE oid = source_oid AND (relrowsecurity OR relkind = 'v')
                AND NOT pg_has_role(untrusted_role, relowner, 'USAGE')))
            THEN format('names %s, of which you may read rows that the role may not', source_oid::regclass) END);
    IF risk IS NOT NULL THEN
        RAISE insufficient_privilege USING HINT = 'If you trust that role, set the option trust.',
            MESSAGE = format('%s belongs to role %s, and its run metadata %s', plan->>'labels_name', untrusted_role::regrole, risk);
    END IF;
END;
$body$;
