-- Returns the number of log entries above which a full run is faster than an incremental refresh.
CREATE OR REPLACE FUNCTION pgdbscan._get_change_log_limit(source oid) RETURNS bigint LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $body$
BEGIN
    RETURN (
        WITH RECURSIVE source_tables (relation) AS (
            SELECT source UNION SELECT inhrelid FROM pg_inherits JOIN source_tables ON inhparent = relation)
        -- pg_relation_size would wait for a lock on each partition.
        SELECT greatest(sum(greatest(reltuples, 0)) / 250, 500) FROM pg_class JOIN source_tables ON oid = relation WHERE relkind = 'r');
END;
$body$;

-- Replaces the entries of a tracking with one marker if there are more than entry_limit. It never waits for a lock.
-- It runs as the owner of the log, which writers cannot read. That grants nothing: every role may insert a marker.
CREATE OR REPLACE FUNCTION pgdbscan._trim_change_log(tracking_id uuid, entry_limit bigint) RETURNS void LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $body$
BEGIN
    -- Reading the log would make SERIALIZABLE writers conflict with each other.
    IF current_setting('transaction_isolation') = 'serializable' THEN
        RETURN;
    ELSIF NOT EXISTS (SELECT FROM pgdbscan._changes WHERE tracking = tracking_id OFFSET entry_limit) THEN
        RETURN;
    ELSIF pg_try_advisory_xact_lock(hashtextextended('pgdbscan change log ' || tracking_id, 0)) THEN
        BEGIN
            WITH deleted AS (
                DELETE FROM pgdbscan._changes WHERE ctid = ANY (ARRAY(
                    SELECT ctid FROM pgdbscan._changes WHERE tracking = tracking_id FOR UPDATE SKIP LOCKED))
                RETURNING source)
            INSERT INTO pgdbscan._changes SELECT tracking_id, source FROM deleted LIMIT 1;
        EXCEPTION WHEN serialization_failure THEN
            NULL;  -- Another transaction deleted the entries after this REPEATABLE READ snapshot.
        END;
    END IF;
END;
$body$;

-- The trigger function that logs the changed rows of a tracked source. `_describe_triggers` builds its arguments.
--
-- It must never fail a write. If the labels or a column that it reads were dropped, it logs nothing, and refresh
-- detects that separately. The settings make the text of a key independent of the session.
CREATE OR REPLACE FUNCTION pgdbscan._log_changes() RETURNS trigger LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET DateStyle = ISO SET IntervalStyle = postgres SET extra_float_digits = 1
SET jit = off
AS $body$
DECLARE
    tracking uuid := TG_ARGV[0];
    source oid := TG_ARGV[1];
    typed_columns text[] := TG_ARGV[3];
    key_sql text := TG_ARGV[4];
    geometry_sql text := TG_ARGV[5];
    -- An edit of the labels by anything but pgdbscan is also a change.
    watched_columns_sql text := concat_ws(', ', TG_ARGV[6], CASE WHEN current_setting('pgdbscan.writing', true) IS DISTINCT FROM 'true'
        THEN nullif(TG_ARGV[7], '') END);
    old_rows_sql text := CASE TG_LEVEL WHEN 'ROW' THEN '(SELECT ($3).*) AS old_rows' ELSE 'old_rows' END;
    new_rows_sql text := CASE TG_LEVEL WHEN 'ROW' THEN '(SELECT ($4).*) AS new_rows' ELSE 'new_rows' END;
    entry_count bigint := 1;  -- An upper bound until the entries are inserted.
    entry_limit bigint;
    -- Uniform in [0, 1). Calling random() would advance the writer's seeded sequence.
    random_fraction double precision := (uuid_hash(gen_random_uuid()) & 1073741823) / 1073741824::double precision;
BEGIN
    IF NOT EXISTS (SELECT FROM pg_class WHERE oid = TG_ARGV[2]::oid) THEN
        RETURN NULL;
    ELSIF TG_NARGS > 3 AND TG_LEVEL = 'STATEMENT' THEN
        IF TG_OP = 'INSERT' THEN
            entry_count := (SELECT count(*) FROM new_rows);
        ELSE
            entry_count := (SELECT count(*) FROM old_rows) * CASE TG_OP WHEN 'UPDATE' THEN 2 ELSE 1 END;
        END IF;
    END IF;
    -- The size of the log is checked at random, about four times per entry_limit entries, so the cost per entry is
    -- constant. The limit is at least 500, so most small statements need not compute it.
    IF random_fraction * 500 < 4 * entry_count THEN
        entry_limit := pgdbscan._get_change_log_limit(source);
    END IF;

    IF TG_NARGS = 3 THEN
        INSERT INTO pgdbscan._changes VALUES (tracking, source);
    ELSIF typed_columns <@ ARRAY(SELECT attname || ' ' || atttypid FROM pg_attribute WHERE attrelid = TG_RELID) THEN
        EXECUTE 'INSERT INTO pgdbscan._changes SELECT $1, $2, ' || CASE TG_OP
            WHEN 'INSERT' THEN format('%s, NULL FROM %s', key_sql, new_rows_sql)
            WHEN 'DELETE' THEN format('%s, %s FROM %s', key_sql, geometry_sql, old_rows_sql)
            ELSE format('coalesce(old.key, new.key), old.row_geometry'
                ' FROM (SELECT %1$s, %2$s, ROW(%3$s)::text FROM %4$s) AS old (key, row_geometry, row_text)'
                ' FULL JOIN (SELECT %1$s, ROW(%3$s)::text FROM %5$s) AS new (key, row_text) USING (row_text)'
                ' WHERE old.key IS NULL OR new.key IS NULL', key_sql, geometry_sql, watched_columns_sql, old_rows_sql, new_rows_sql) END
            || coalesce(' LIMIT ' || entry_limit + 1, '')
        USING tracking, source, OLD, NEW;
        GET DIAGNOSTICS entry_count = ROW_COUNT;
        IF entry_count > entry_limit THEN  -- LIMIT may have omitted entries.
            INSERT INTO pgdbscan._changes VALUES (tracking, source);
        END IF;
    END IF;
    IF random_fraction * entry_limit < 4 * entry_count THEN
        PERFORM pgdbscan._trim_change_log(tracking, entry_limit);
    END IF;
    RETURN NULL;
END;
$body$;
