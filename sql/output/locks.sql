-- Returns the value of `call_sql`, in which $1 is `plan`, as jsonb. It runs with a short lock_timeout, and after a timeout
-- releases its locks, sleeps and retries. pgdbscan/postgres/locks.py does the same for the statements of a client.
--
-- In a deadlock the server aborts the transaction that waited last, and a pending lock request blocks all later requests
-- for that table. The waits and delays together stay within the session's lock_timeout.
CREATE OR REPLACE FUNCTION pgdbscan._retry_on_lock_timeout(call_sql text, plan jsonb, OUT call_result jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    session_timeout text := current_setting('lock_timeout');
    attempt_timeout_ms integer := (SELECT setting::integer / 2 + 1 FROM pg_settings WHERE name = 'deadlock_timeout');
    remaining_ms integer := (SELECT nullif(setting::integer, 0) FROM pg_settings WHERE name = 'lock_timeout');
    delay_ms integer;
    is_last_attempt boolean;
BEGIN
    FOREACH delay_ms IN ARRAY '{100,200,500,1000,2000,4000,8000,NULL}'::integer[] LOOP
        is_last_attempt := delay_ms IS NULL OR (attempt_timeout_ms + delay_ms >= remaining_ms) IS TRUE;
        BEGIN
            PERFORM set_config('lock_timeout', CASE WHEN is_last_attempt THEN coalesce(remaining_ms, 0) ELSE attempt_timeout_ms END::text, true);
            EXECUTE format('SELECT to_jsonb(%s)', call_sql) INTO call_result USING plan;
            EXIT;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            IF is_last_attempt THEN
                RAISE;
            END IF;
        END;
        PERFORM pg_sleep(delay_ms / 1000.0);
        remaining_ms := remaining_ms - attempt_timeout_ms - delay_ms;
    END LOOP;
    PERFORM set_config('lock_timeout', session_timeout, true);
END;
$body$;
