-- Raises an error if the snapshot is older than a table that this transaction reads. To such a snapshot, a table that
-- was truncated or recreated appears empty.
CREATE OR REPLACE FUNCTION pgdbscan._check_snapshot(plan jsonb) RETURNS void LANGUAGE plpgsql AS $body$
DECLARE
    replaced_table text;
BEGIN
    IF current_setting('transaction_isolation') !~ '^read' THEN
        SELECT identity INTO replaced_table FROM pg_locks, pg_identify_object('pg_class'::regclass, relation, 0)
        WHERE pid = pg_backend_pid() AND relation >= 16384 AND type IN ('table', 'materialized view') AND NOT EXISTS (
            SELECT FROM pg_class WHERE oid = relation AND relfilenode = coalesce(pg_relation_filenode(relation), 0));
    END IF;
    IF replaced_table IS NOT NULL THEN
        RAISE serialization_failure USING HINT = 'Run it again in a new transaction.',
            MESSAGE = format('%s was truncated, rewritten or recreated after this snapshot was taken', replaced_table);
    END IF;
END;
$body$;
