-- The parts of a refresh that only the stored functions run. They use the SQL engine, and have one transaction.

-- Relabels the rows that the logged changes can affect. If it sets "full_run_reason" instead, it has changed nothing.
CREATE OR REPLACE FUNCTION pgdbscan._refresh_incrementally(plan jsonb) RETURNS jsonb LANGUAGE plpgsql AS $body$
DECLARE
    incremental_plan jsonb;
    run_totals jsonb;
    random_page_cost text := current_setting('random_page_cost');
BEGIN
    BEGIN
        incremental_plan := pgdbscan._collect_changes(plan || '{"counts_all_neighbors": true}');
        IF incremental_plan->>'full_run_reason' IS NOT NULL THEN
            RAISE SQLSTATE 'P0DBS';  -- Restores the log, and releases its lock.
        END IF;
        run_totals := pgdbscan._stage_affected_rows(incremental_plan);
    EXCEPTION
        WHEN SQLSTATE 'P0DBS' THEN
            RETURN plan || jsonb_build_object('full_run_reason', incremental_plan->'full_run_reason');
        WHEN invalid_parameter_value OR internal_error THEN  -- If the row still exists, the full run names it.
            RETURN plan || '{"full_run_reason": "a row in the log could not be measured"}';
    END;
    -- The rows to write were just read, so fetching them again is faster than any scan.
    PERFORM set_config('random_page_cost', '0.1', true);
    incremental_plan := pgdbscan._read_id_changes(pgdbscan._finish_labels(incremental_plan, run_totals));
    PERFORM set_config('random_page_cost', random_page_cost, true);
    RETURN incremental_plan;
END;
$body$;

-- Clusters the rows that `_collect_changes` copied, stages the labels of those with `is_relabeled`, and returns their counts.
-- The other rows only complete neighborhoods. They must not count toward min_cluster_size, so it is applied here.
CREATE OR REPLACE FUNCTION pgdbscan._stage_affected_rows(plan jsonb, OUT run_totals jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    copy_plan jsonb := pgdbscan._number_rows(plan #- '{options,min_cluster_size}' || jsonb_build_object(
        'select', '*', 'from', plan->'copy_table', 'where', 'true', 'expected_rows', NULL));
    ranks bigint[];
    codes integer[];
BEGIN
    SELECT array_agg(rank), array_agg(code) INTO ranks, codes FROM (
        SELECT unnest((labels).rank) AS rank, unnest((labels).code) AS code FROM pgdbscan._run_algorithm(copy_plan)) AS chunk_rows;
    EXECUTE format($sql$
        WITH relabeled AS (
            SELECT numbered.*, pgdbscan._decode_cluster_id(code) AS component, pgdbscan._decode_kind(code) AS component_kind
            FROM %s AS numbered JOIN unnest($1, $2) AS labels (rank, code) USING (rank) WHERE is_relabeled
        ), clusters AS (
            SELECT component, row_number() OVER (ORDER BY component)::integer - 1 AS cluster_id
            FROM relabeled WHERE component IS NOT NULL GROUP BY component HAVING count(*) >= $3
        ), staged AS (
            INSERT INTO %s (%s)
            SELECT %s, cluster_id, CASE WHEN cluster_id IS NULL AND component IS NOT NULL THEN 'noise' ELSE component_kind END
            FROM relabeled LEFT JOIN clusters USING (component) RETURNING kind
        )
        SELECT jsonb_build_object('rows', count(*), 'clusters', (SELECT count(*) FROM clusters),
            'noise', count(*) FILTER (WHERE kind = 'noise'), 'skipped', count(*) FILTER (WHERE kind = 'skipped'))
        FROM staged$sql$, copy_plan->>'numbered', plan->>'stage', plan->>'stage_columns', plan->>'staged_aliases')
    INTO run_totals USING ranks, codes, coalesce((plan#>>'{options,min_cluster_size}')::integer, 1);
END;
$body$;

-- Creates the triggers for a full run that has staged its labels, with the counts and checksum `run_totals`.
--
-- The triggers' lock blocks the source's writers until commit, so it is taken after clustering. A change committed since
-- the read is then in neither the labels nor the log. If there is one, the tracking gets no state, so the next refresh
-- runs in full.
CREATE OR REPLACE FUNCTION pgdbscan._start_tracking(INOUT plan jsonb, run_totals jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    -- The checksum does not cover included columns. "copy_table" has the values that were read.
    include_hash_sql text := (
        SELECT format('pg_catalog.sum(pg_catalog.hashtextextended(ROW(%s)::pg_catalog.text COLLATE pg_catalog."C", ''0''))',
            string_agg(row_column->>'alias', ', '))
        FROM jsonb_array_elements(plan->'row_columns') AS row_column WHERE plan->'options' ? 'include' HAVING count(*) > 0);
BEGIN
    plan := pgdbscan._retry_on_lock_timeout('pgdbscan._create_triggers($1)', plan);
    IF pgdbscan._execute_query(plan, format(
        'SELECT pg_catalog.to_jsonb(pg_catalog.count(*) = %L AND coalesce(pg_catalog.sum(row_hash), ''0'') = %L %s) FROM %s AS source_rows',
        run_totals->>'source_rows', run_totals->>'checksum',
        'AND ' || include_hash_sql || ' IS NOT DISTINCT FROM (SELECT ' || include_hash_sql || ' FROM ' || (plan->>'copy_table') || ')',
        plan->>'rows'))::boolean
    THEN
        plan := pgdbscan._reset_tracking(plan);
    END IF;
END;
$body$;
