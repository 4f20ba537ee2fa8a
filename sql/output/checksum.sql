-- Detects that a source no longer holds the rows that were clustered.
--
-- The checksum of a run is the sum of one 64-bit hash for each row, so it does not depend on the order of the rows.
-- It is computed by the statement that reads them. The sample maps the key hashes of about 1,000 rows to geometry hashes.

-- Adds SQL expressions over the source's columns: "key_hash", "geometry_hash", "group_hash" if there are groups, and
-- "row_hash", which covers the key and every value that decides a label.
-- "aliased_key_hash" is the key hash over the aliases key_1, key_2 and so on.
CREATE OR REPLACE FUNCTION pgdbscan._build_hashes(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    hash_expressions jsonb := (
        SELECT jsonb_object_agg(hash_name, hash_sql) FROM (
            SELECT hash_name, format(
                CASE WHEN count(*) = 1 AND bool_and(described_column->>'type' IN ('int2', 'int4', 'int8'))
                    THEN 'coalesce(pg_catalog.hashint8extended(%s::bigint, ''0''), ''0'')'
                    ELSE 'pg_catalog.hash_record_extended(ROW(%s), ''0'')' END,
                string_agg(format(CASE described_column->>'category' WHEN 'C' THEN 'pg_catalog.to_jsonb(%s)' ELSE '%s' END,
                    CASE WHEN hash_name = 'aliased_key_hash' THEN 'key_' || column_index ELSE quote_ident(column_name) END)
                    -- An enum hashes by oid, which a restore changes, and some types have no hash function.
                    || CASE WHEN described_column->>'category' IN ('B', 'D', 'I', 'N', 'R', 'T') AND described_column->>'type' <> 'money'
                            AND (described_column->>'oid')::bigint < 16384 OR described_column->>'type' ~ '^(uuid|_?bytea|_(date|timestamp(tz)?|interval))$'
                        THEN '' ELSE '::pg_catalog.text COLLATE pg_catalog."C"' END, ', ' ORDER BY column_index))
            FROM (VALUES ('key_hash', plan->'key'), ('aliased_key_hash', plan->'key'), ('group_hash', plan#>'{options,group_by}'), ('value_hash',
                    jsonb_build_array(plan#>'{options,weight}', plan#>'{options,time}', plan#>'{options,z}')
                        || coalesce(plan#>'{options,group_by}', '[]'))) AS hashes (hash_name, column_names),
                jsonb_array_elements_text(column_names) WITH ORDINALITY AS hashed (column_name, column_index),
                LATERAL (SELECT plan->'columns'->column_name) AS descriptions (described_column)
            WHERE column_name IS NOT NULL GROUP BY hash_name) AS expressions (hash_name, hash_sql));
    geometry_hash_sql text := format('coalesce(%s.geometry_hash(%s), ''0'')', plan->>'postgis_schema', plan->>'geometry');
BEGIN
    plan := plan || hash_expressions - 'value_hash' || jsonb_build_object('geometry_hash', geometry_hash_sql,
        'row_hash', format('pg_catalog.hashint4extended(%s, %s)', geometry_hash_sql,
            concat_ws(' OPERATOR(pg_catalog.#) ', hash_expressions->>'key_hash',
                'pg_catalog.int8shr(' || (hash_expressions->>'value_hash') || ', 1)')));
END;
$body$;

-- Sets "sample" from the keys in "stage", or after an incremental refresh from those in the output. For a label column
-- without a kind column, where noise is NULL like a row that was added later, it also sets "unclustered_keys".
CREATE OR REPLACE FUNCTION pgdbscan._sample_keys(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
<<step>>
DECLARE
    key_sample jsonb;
    is_unclustered text;
BEGIN
    EXIT step WHEN plan->'options' ? 'keyless';
    key_sample := pgdbscan._execute_query(plan, format(
        'SELECT coalesce(pg_catalog.jsonb_object_agg(new.key_hash, new.geometry_hash), ''{}'')'
        ' FROM (SELECT %s, %s AS key_hash, %s AS geometry_hash FROM %s WHERE %s) AS new'
        ' JOIN %s AS old TABLESAMPLE pg_catalog.bernoulli (%L) REPEATABLE (0) ON %s',
        plan->>'select', plan->>'key_hash', plan->>'geometry_hash', plan->>'from', plan->>'where',
        plan->>CASE WHEN plan ? 'in_scope' THEN 'target' ELSE 'stage' END,
        100000.0 / greatest((plan#>>'{run,source_rows}')::bigint, 1000),
        plan->>CASE WHEN plan ? 'in_scope' OR plan->'options' ? 'into' THEN 'label_matches_row' ELSE 'same_row' END));
    plan := plan || jsonb_build_object('sample', key_sample);
    IF plan->'options' ? 'column' AND NOT plan->'options' ? 'kind_column' THEN
        is_unclustered := pgdbscan._build_unclustered_filter(plan, plan#>>'{metadata,view}');
        plan := plan || jsonb_build_object('unclustered_keys', concat_ws(' UNION ',
            format('SELECT %s FROM %s WHERE cluster_id IS NULL', plan->>'aliased_key_hash', plan->>'stage'),
            CASE WHEN plan ? 'in_scope' THEN format('SELECT %s FROM %s WHERE %s AND %s',
                plan->>'key_hash', plan->>'from', plan->>'where', is_unclustered) END));
    END IF;
END;
$body$;

-- Returns the condition that a source row is among the unclustered keys in `metadata_view`, or NULL if that is NULL.
CREATE OR REPLACE FUNCTION pgdbscan._build_unclustered_filter(plan jsonb, metadata_view text, OUT filter_sql text) LANGUAGE plpgsql AS $body$
BEGIN
    filter_sql := (plan->>'key_hash') || ' IN (SELECT pg_catalog.unnest(pg_catalog.string_to_array('
        'entry.value OPERATOR(pg_catalog.#>>) ''{}'', '',''))::bigint FROM ' || metadata_view
        || ' AS entry WHERE pg_catalog.starts_with(entry.name, ''unclustered ''))';
END;
$body$;

-- Refuses to keep ids if the keys of the previous run no longer identify the same rows, unless the option force is set.
CREATE OR REPLACE FUNCTION pgdbscan._check_key_continuity(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
<<step>>
DECLARE
    previous_row_count bigint := plan#>>'{metadata,run,source_rows}';
    current_row_count bigint := plan#>>'{run,source_rows}';
    previous_sample jsonb := CASE WHEN plan#>'{metadata,parameters,key}' = plan->'key' THEN plan#>'{metadata,sample}' END;
    current_sample jsonb;
    sampled_count bigint;
    surviving_count bigint;
    moved_count bigint;
    missing_fraction numeric;
BEGIN
    EXIT step WHEN plan ? 'cluster_pairs' OR plan @> '{"options": {"force": true}}' OR NOT plan ? 'old_id' OR coalesce(plan->'ids_used', '0') = '0'
        OR plan#>'{metadata,run,checksum}' = plan#>'{run,checksum}' OR (plan->>'changed_row_count')::bigint * 2 <= previous_row_count;
    IF previous_row_count IS NULL THEN  -- Format 1 has no count. In a column, deleted rows took their labels with them.
        EXECUTE format('SELECT count(*) FROM %s', plan->>'target') INTO previous_row_count;
        previous_row_count := CASE WHEN plan->'options' ? 'into' THEN previous_row_count ELSE 1 END;
    END IF;
    current_sample := pgdbscan._execute_query(plan, format(
        'SELECT pg_catalog.jsonb_object_agg(%1$s, %2$s) FROM %3$s WHERE %4$s AND %1$s = ANY (%5$L::bigint[])',
        plan->>'key_hash', plan->>'geometry_hash', plan->>'from', plan->>'where', ARRAY(SELECT jsonb_object_keys(previous_sample))));
    SELECT count(*), count(current_sample->key), count(*) FILTER (WHERE current_sample->key <> value)
    INTO sampled_count, surviving_count, moved_count FROM jsonb_each(previous_sample);
    missing_fraction := 1 - least(surviving_count::numeric / nullif(sampled_count, 0), current_row_count::numeric / nullif(previous_row_count, 0));
    IF missing_fraction > 0.9 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s%% of the rows that %s labels are missing from %s, so their ids would be retired permanently',
                floor(100 * missing_fraction), plan->>'target', plan->>'name'),
            HINT = 'Check that the source was loaded completely. If this is intended, set the option force.';
    ELSIF moved_count * 2 > surviving_count THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s%% of the keys of %s have another geometry than when %s was written, so ids would move to other rows',
                100 * moved_count / surviving_count, plan->>'name', plan->>'target'),
            HINT = 'If the keys were reassigned, cluster again without keep_ids. If the rows did move, set the option force.';
    END IF;
END;
$body$;

-- Refuses labels whose rows were changed or deleted, and sets "unlabeled_rows" to the number that were only added.
-- It needs just "verification", so it can run again after later statements that had snapshots of their own.
CREATE OR REPLACE FUNCTION pgdbscan._verify_labels(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
<<step>>
DECLARE
    verification jsonb := plan->'verification';
    checksum_query text := 'SELECT pg_catalog.jsonb_build_object(''source_rows'', pg_catalog.count(*), ''checksum'','
        ' coalesce(pg_catalog.sum(%1$s), ''0'')::pg_catalog.text) FROM %2$s';
    source_totals jsonb;
    labeled_totals jsonb;
    label_count jsonb;
BEGIN
    EXIT step WHEN verification IS NULL;
    source_totals := pgdbscan._execute_query(plan, format(checksum_query, verification->>'row_hash', verification->>'source'));
    IF verification->>'label_table' IS NOT NULL THEN
        EXECUTE format('SELECT to_jsonb(count(*)) FROM %s', verification->>'label_table') INTO label_count;
    END IF;
    -- If the source is unchanged and a label table has all its rows, they need not be joined.
    labeled_totals := source_totals;
    IF (source_totals = verification->'expected' AND label_count = source_totals->'source_rows') IS NOT TRUE THEN
        labeled_totals := pgdbscan._execute_query(plan, format(checksum_query, verification->>'row_hash', verification->>'labeled'));
    END IF;
    IF NOT labeled_totals @> (verification->'expected') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s is stale: %s', verification->>'labels_name', CASE
                WHEN labeled_totals->'source_rows' < verification#>'{expected,source_rows}' THEN format(
                    '%s of the %s rows that were clustered are missing from %s, are hidden from this role, or have lost their label',
                    (verification#>>'{expected,source_rows}')::bigint - (labeled_totals->>'source_rows')::bigint,
                    verification#>>'{expected,source_rows}', verification->>'source_name')
                ELSE format('rows of %s have changed since they were clustered', verification->>'source_name') END),
            HINT = format('Run: pgdbscan refresh %s. To use the labels as they are, as when the filter or a derived column'
                ' depends on the clock, set the option allow_stale.', verification->>'labels_name');
    END IF;
    plan := plan || jsonb_build_object('unlabeled_rows',
        (source_totals->>'source_rows')::bigint - (labeled_totals->>'source_rows')::bigint);
END;
$body$;
