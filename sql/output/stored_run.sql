-- Rebuilds the plan of the run that wrote the output that the options name. With "writes", the plan writes it again.
-- The options of the current call move to "request".
--
-- Without "writes", labels that no longer match their source are refused. If the label table includes the geometry,
-- it is read in place of such a source, and "reads_label_copy" is 'fallback'. The output of a source without a key has 'always'.
-- For HDBSCAN and OPTICS, "cluster_statistics" is a subquery with the columns cluster_id, min_eps, max_eps and stability.
CREATE OR REPLACE FUNCTION pgdbscan._plan_stored_run(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    initial_plan jsonb;
    stored_parameters jsonb;
    is_write boolean := plan ? 'writes';
    is_keyless boolean;
    reads_label_copy boolean;
    source_error text;
    source_hint text;
    statistics_sql text;
BEGIN
    plan := pgdbscan._find_metadata(plan);
    stored_parameters := plan#>'{metadata,parameters}';
    IF stored_parameters ? 'output' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s holds the result of %s, not of cluster', plan->>'labels_name', stored_parameters->>'output'),
            HINT = 'Name the table that cluster wrote with the option into, or the table to which it wrote a column.';
    END IF;
    plan := pgdbscan._check_trust(plan);
    initial_plan := jsonb_strip_nulls(jsonb_build_object('recorded_measure', stored_parameters#>'{space,measure}')) || jsonb_build_object(
        'search_path', plan->'search_path', 'version', plan->'version', 'request', plan->'request', 'labels_name', plan->'labels_name',
        'label_table', plan->'name', 'label_metadata', (plan->'metadata') - 'sample',
        'options', stored_parameters - 'space' - CASE WHEN is_write THEN '{}' ELSE ARRAY['include', 'column', 'kind_column'] END
            || jsonb_strip_nulls(jsonb_build_object('count_by', plan#>'{request,count_by}',
                'keep_ids', CASE WHEN NOT is_write THEN NULL WHEN plan#>'{metadata,run}' ? 'footprints' THEN '"location"' ELSE 'true' END::jsonb,
                'force', plan#>'{request,force}', 'into', CASE WHEN is_write AND NOT stored_parameters ? 'column' THEN plan->'name' END)));
    IF stored_parameters ? 'algorithm' THEN
        statistics_sql := pgdbscan._build_statistics_query(plan#>>'{metadata,view}');
        initial_plan := initial_plan || jsonb_build_object('cluster_statistics', statistics_sql);
    END IF;

    is_keyless := stored_parameters ? 'keyless';
    IF is_keyless AND is_write THEN  -- The recorded key is a column of the output only, and does not match rows across runs.
        initial_plan := jsonb_set(initial_plan #- '{options,key}', '{options,keep_ids}', '"location"');
    END IF;

    FOREACH reads_label_copy IN ARRAY ARRAY[is_keyless AND NOT is_write, true] LOOP
        BEGIN
            plan := initial_plan;
            IF reads_label_copy THEN
                plan := pgdbscan._use_label_copy(plan);
            END IF;
            plan := pgdbscan._plan_recorded_run(plan);
            IF NOT is_write THEN
                plan := pgdbscan._plan_verified_label_join(plan);
                plan := pgdbscan._verify_labels(plan);
            END IF;
            EXIT;
        EXCEPTION WHEN invalid_parameter_value THEN
            IF source_error IS NOT NULL THEN
                RAISE invalid_parameter_value USING MESSAGE = source_error, HINT = source_hint;
            ELSIF is_write OR is_keyless OR NOT coalesce(stored_parameters->'include' ? (stored_parameters->>'geom'), false) THEN
                RAISE;
            END IF;
            GET STACKED DIAGNOSTICS source_error = MESSAGE_TEXT, source_hint = PG_EXCEPTION_HINT;
        END;
    END LOOP;
END;
$body$;

-- Plans the recorded run again, and refuses a source that no longer exists or is now measured differently.
CREATE OR REPLACE FUNCTION pgdbscan._plan_recorded_run(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    recorded_space jsonb := plan#>'{label_metadata,parameters,space}';
    planning_hint text;
BEGIN
    IF plan->'options' ? 'source' AND to_regclass(plan#>>'{options,source}') IS NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s labels the rows of %s, which no longer exists', plan->>'label_table', plan#>>'{options,source}'),
            HINT = 'If it has a new name, cluster it again under that name, with overwrite and keep_ids.';
    END IF;
    BEGIN
        plan := pgdbscan._plan_run(plan);
    EXCEPTION WHEN invalid_parameter_value THEN
        GET STACKED DIAGNOSTICS planning_hint = PG_EXCEPTION_HINT;
        RAISE invalid_parameter_value USING
            MESSAGE = format('cannot %s %s: %s', CASE WHEN plan->'options' ? 'keep_ids' THEN 'refresh' ELSE 'read the source of' END,
                plan->>'labels_name', SQLERRM),
            HINT = CASE WHEN planning_hint ~ 'overwrite' THEN format('Run %s itself, with overwrite and keep_ids.', coalesce(plan#>>'{options,algorithm}', 'cluster'))
                ELSE planning_hint || ' If the source has changed, cluster it again.' END;
    END;
    IF NOT plan ? 'parameters' THEN
        plan := pgdbscan._describe_output(plan);
    END IF;
    IF recorded_space ? 'srid' AND plan->>'srid' IS NOT NULL AND recorded_space <> plan#>'{parameters,space}' THEN
        RAISE invalid_parameter_value USING HINT = CASE WHEN plan ? 'hierarchy' THEN 'The recorded distances would now have another meaning.'
                ELSE 'The recorded eps would now mean another distance.' END || ' Cluster again.',
            MESSAGE = format('%s was measured in %s, but its source is now in %s',
                plan->>'labels_name', recorded_space, plan#>'{parameters,space}');
    END IF;
END;
$body$;

-- Makes the label table its own source. Weights, times and heights that it lacks are left out, but assign needs the last two.
CREATE OR REPLACE FUNCTION pgdbscan._use_label_copy(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    missing_options text[] := ARRAY(
        SELECT option_name FROM unnest('{weight,time,z}'::text[]) AS option_name
        WHERE plan->'options' ? option_name AND NOT EXISTS (
            SELECT FROM pg_attribute WHERE attrelid = (plan->>'label_table')::regclass AND attname = plan->'options'->>option_name));
BEGIN
    IF plan->'request' ?| '{source,query}' AND missing_options && '{time,z}' THEN
        RAISE invalid_parameter_value;
    END IF;
    plan := plan || jsonb_build_object('reads_label_copy', CASE WHEN plan->'options' ? 'keyless' THEN 'always' ELSE 'fallback' END, 'options',
        (plan->'options') - ARRAY['query', 'filter', 'derive', 'keyless'] - missing_options
            - CASE WHEN 'time' = ANY (missing_options) THEN 'time_eps' ELSE '' END
            - CASE WHEN 'z' = ANY (missing_options) THEN 'z_unit' ELSE '' END || jsonb_build_object('source', plan->'label_table'));
END;
$body$;

-- Joins the source to its labels:
--   labeled_rows  FROM and WHERE over the source's columns, with pgdbscan_cluster and pgdbscan_kind, for the rows of the run.
--                 pgdbscan_value_1, pgdbscan_value_2 and so on are the "value_columns"
--   label_query   the query for the cluster_id and kind of one row "new", which has "select" and then "label_columns_sql"
--   has_kinds     whether core rows can be distinguished from border rows
--   verification  the input of `_verify_labels`, unless there is nothing to verify
CREATE OR REPLACE FUNCTION pgdbscan._plan_verified_label_join(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    label_metadata jsonb := plan->'label_metadata';
    id_column text := CASE WHEN plan ? 'reads_label_copy' THEN 'cluster_id' ELSE label_metadata->>'column' END;
    kind_column text := CASE WHEN plan ? 'reads_label_copy' THEN 'kind' ELSE label_metadata->>'kind_column' END;
    kind_sql text := coalesce(quote_ident(kind_column), CASE WHEN label_metadata @> '{"parameters": {"border": false}}' THEN quote_literal('core') END);
    expected_totals jsonb := (
        SELECT jsonb_object_agg(key, value) FROM jsonb_each(label_metadata->'run') WHERE key IN ('source_rows', 'checksum'));
    value_list text := (
        SELECT string_agg(format(', %s%I AS pgdbscan_value_%s', CASE WHEN id_column IS NULL THEN 'old.' END, value->>'name', ordinal), '')
        FROM jsonb_array_elements(plan->'value_columns') WITH ORDINALITY AS elements (value, ordinal));
    is_unclustered text;
BEGIN
    is_unclustered := pgdbscan._build_unclustered_filter(plan, label_metadata->>'view');
    plan := plan || jsonb_build_object('id_column', id_column, 'kind_column', kind_column,
        'has_kinds', id_column IS NULL OR kind_sql IS NOT NULL,
        'labeled_rows', format('%s, LATERAL (SELECT %s) AS pgdbscan_labels WHERE %s', plan->>'from',
            CASE WHEN id_column IS NULL
                THEN format('old.cluster_id AS pgdbscan_cluster, old.kind AS pgdbscan_kind%s FROM (SELECT %s) AS new, %s AS old WHERE %s',
                    value_list, plan->>'select', plan->>'label_table', plan->>'label_matches_row')
                ELSE format('%I::integer AS pgdbscan_cluster, %s::pg_catalog.text AS pgdbscan_kind%s', id_column, coalesce(kind_sql, 'NULL'), value_list)
            END,
            concat_ws(' AND ', plan->>'where', CASE WHEN kind_column IS NOT NULL THEN 'pgdbscan_kind IS NOT NULL'
                WHEN label_metadata @> '{"lists_unclustered": true}' THEN format('(pgdbscan_cluster IS NOT NULL OR %s)', is_unclustered) END)),
        'label_columns_sql', CASE WHEN id_column IS NOT NULL
            THEN format(', %I::integer AS cluster_id, %s::pg_catalog.text AS kind', id_column, coalesce(kind_sql, 'NULL')) END,
        'label_query', CASE WHEN id_column IS NOT NULL THEN 'SELECT new.cluster_id, new.kind'
            ELSE format('SELECT old.cluster_id, old.kind FROM %s AS old WHERE %s', plan->>'label_table', plan->>'label_matches_row') END);
    BEGIN
        PERFORM pgdbscan._execute_query(plan, format('SELECT NULL::pg_catalog.jsonb FROM %s LIMIT 0', plan->>'labeled_rows'));
        IF plan->>'reads_label_copy' = 'fallback' THEN  -- The copy must have every column that an aggregate reads.
            PERFORM pgdbscan._execute_query(plan, format('SELECT NULL::pg_catalog.jsonb FROM (SELECT %s FROM %s GROUP BY pgdbscan_cluster) AS probe LIMIT 0',
                (SELECT string_agg(format(E'(%s\n)', value), ', ') FROM jsonb_each_text(plan#>'{request,aggregates}')), plan->>'labeled_rows'));
        END IF;
    EXCEPTION WHEN invalid_parameter_value THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s no longer matches its source: %s', plan->>'labels_name', SQLERRM),
            HINT = 'A column of one of them has changed. Cluster again, with overwrite.';
    END;
    IF NOT (plan ? 'reads_label_copy' OR plan @> '{"request": {"allow_stale": true}}') THEN
        IF expected_totals IS NULL AND id_column IS NULL THEN  -- Format 1 has no checksum, but a label table shows deleted rows.
            EXECUTE format('SELECT jsonb_build_object(''source_rows'', count(*)) FROM %s', plan->>'label_table') INTO expected_totals;
        END IF;
        plan := plan || jsonb_build_object('verification', jsonb_build_object(
            'labels_name', plan->'labels_name', 'source_name', plan->'name',
            'label_table', CASE WHEN id_column IS NULL THEN plan->'label_table' END, 'expected', coalesce(expected_totals, '{}'),
            'row_hash', plan->'row_hash', 'source', format('%s WHERE %s', plan->>'from', plan->>'where'), 'labeled', plan->'labeled_rows'));
    END IF;
END;
$body$;
