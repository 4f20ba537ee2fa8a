-- Runs the algorithm of a plan that has an output, and writes it. Adds "run", with the counts, and with keep_ids "changes".
CREATE OR REPLACE FUNCTION pgdbscan._write_labels(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    -- The engine returns one integer per row. Any other columns are joined from a temporary copy.
    needs_copy boolean := plan @> '{"integer_key": false}' OR jsonb_array_length(plan->'row_columns') > 1;
    run_output pgdbscan._run_output;
    is_stage_empty boolean := true;
    row_count bigint := 0;
    noise_count bigint := 0;
    skipped_count bigint := 0;
    checksum numeric := 0;
    chunk_query text;
BEGIN
    plan := pgdbscan._number_rows(plan);
    IF needs_copy THEN
        PERFORM pgdbscan._execute_statement(plan, format('CREATE TEMPORARY TABLE %s AS SELECT * FROM %s AS numbered', plan->>'copy_table', plan->>'numbered'));
        plan := plan || jsonb_build_object('numbered', plan->'copy_table');
    END IF;
    chunk_query := pgdbscan._build_chunk_query(plan, needs_copy);
    FOR run_output IN SELECT * FROM pgdbscan._run_algorithm(plan) LOOP
        EXECUTE format(CASE WHEN is_stage_empty AND plan->'stage' = plan->'target'  -- CREATE TABLE AS writes faster than INSERT.
            THEN 'DROP TABLE %1$s; CREATE TABLE %1$s (%2$s) AS %3$s' ELSE 'INSERT INTO %s (%s) %s' END,
            plan->>'stage', plan->>'stage_columns', chunk_query)
        USING (run_output.labels).rank, (run_output.labels).code, run_output.value_1, run_output.value_2, run_output.value_3;
        is_stage_empty := false;
        row_count := row_count + coalesce(cardinality((run_output.labels).rank), 0);
        noise_count := noise_count + (run_output.labels).noise;
        skipped_count := skipped_count + (run_output.labels).skipped;
        checksum := checksum + coalesce(run_output.checksum, 0);
    END LOOP;
    plan := pgdbscan._finish_labels(plan, jsonb_build_object('rows', row_count, 'clusters', (run_output.labels).clusters,
        'noise', noise_count, 'skipped', skipped_count, 'source_rows', row_count, 'checksum', checksum::text));
    IF plan ? 'hierarchy' THEN
        PERFORM pgdbscan._write_cluster_statistics(plan, 0, run_output.min_eps, run_output.max_eps, run_output.stability);
    END IF;
    plan := pgdbscan._read_id_changes(plan);
END;
$body$;

-- Returns the query for the "stage_columns" of a chunk, whose ranks are $1, whose codes are $2, and whose values follow.
CREATE OR REPLACE FUNCTION pgdbscan._build_chunk_query(plan jsonb, joins_copy boolean) RETURNS text LANGUAGE plpgsql AS $body$
DECLARE
    value_list text;
    value_arrays text;
BEGIN
    SELECT string_agg(format(', value_%s::%s', ordinal, value->>'type'), ''), string_agg(format(', unnest($%s) AS value_%s', ordinal + 2, ordinal), '')
    INTO value_list, value_arrays FROM jsonb_array_elements(plan->'value_columns') WITH ORDINALITY AS value_columns (value, ordinal);
    RETURN format('SELECT %s, pgdbscan._decode_cluster_id(code), pgdbscan._decode_kind(code)%s'
        ' FROM (SELECT unnest($1) AS rank, unnest($2) AS code%s) AS labels %s',
        CASE WHEN joins_copy THEN (
            SELECT string_agg(row_column->>'stored_sql', ', ') FROM jsonb_array_elements(plan->'row_columns') AS row_column
            WHERE row_column @> '{"is_written": true}' AND row_column->>'role' <> 'include')
        ELSE format('rank::%s', (
            SELECT format_type(atttypid, atttypmod) FROM pg_attribute
            WHERE attrelid = (plan->>'stage')::regclass AND attnum = 1)) END,
        value_list, value_arrays, CASE WHEN joins_copy THEN format('JOIN %s USING (rank)', plan->>'copy_table') END);
END;
$body$;
