-- Adds "status" for the output that the options name. It is the result of get_status.
CREATE OR REPLACE FUNCTION pgdbscan._plan_status(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    request_plan jsonb := plan;
    output_status jsonb;
    freshness jsonb;
    output_counts jsonb;
    tracking_status jsonb := '{"tracked": false}';
    listed_summaries jsonb := '[]';
BEGIN
    plan := pgdbscan._find_metadata(plan);
    output_status := pgdbscan._describe_stored_output(plan->'metadata');
    output_counts := pgdbscan._count_output(plan);
    IF plan#>'{metadata,parameters}' ? 'output' THEN
        freshness := pgdbscan._compare_label_runs(plan->'metadata');
    ELSE
        freshness := pgdbscan._compare_with_source(request_plan);
        tracking_status := pgdbscan._describe_backlog(plan);
        listed_summaries := pgdbscan._find_summaries(plan->>'labels_name', (plan->>'relation')::oid);
    END IF;
    plan := plan || jsonb_build_object('status',
        '{"stale": null, "reason": null, "tracked": null, "backlog": null, "backlog_is_complete": null}'::jsonb
        || (output_status - ARRAY['relation', 'error', 'label_marker']) || output_counts || freshness || tracking_status || jsonb_build_object(
            'parameters', plan#>'{metadata,parameters}', 'seconds', (plan#>>'{metadata,run,seconds}')::float8,
            'summaries', jsonb_path_query_array(listed_summaries, '$[*].output')));
END;
$body$;

-- Returns "clusters", "noise" and "skipped" of the whole labels from their entry `run_entry`, or nulls if it has only those of a part.
CREATE OR REPLACE FUNCTION pgdbscan._sum_recorded_counts(run_entry jsonb, OUT summed_counts jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    summed_counts := (
        SELECT jsonb_object_agg(count_name, (run_entry->>count_name)::bigint
            + CASE WHEN run_entry->'rows' = run_entry->'source_rows' THEN 0 ELSE (run_entry->'unaffected'->>count_name)::bigint END)
        FROM unnest('{clusters,noise,skipped}'::text[]) AS count_name);
END;
$body$;

-- For an incremental refresh of a label table, adds to "run" the counts "unaffected" of the rows outside "old_rows".
CREATE OR REPLACE FUNCTION pgdbscan._count_unaffected_rows(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    unaffected_counts jsonb;
BEGIN
    unaffected_counts := pgdbscan._sum_recorded_counts(plan#>'{metadata,run}');
    EXECUTE format($sql$SELECT jsonb_build_object('clusters', ($1->>'clusters')::bigint - count(DISTINCT cluster_id),
        'noise', ($1->>'noise')::bigint - count(*) FILTER (WHERE kind = 'noise'),
        'skipped', ($1->>'skipped')::bigint - count(*) FILTER (WHERE kind = 'skipped')) FROM %s AS replaced$sql$, plan->>'old_rows')
    INTO unaffected_counts USING unaffected_counts;
    plan := jsonb_set(plan, '{run,unaffected}', unaffected_counts);
END;
$body$;

-- Returns "rows", "clusters", "noise" and "skipped" of the whole output of "metadata". A count that is unknown is null.
-- The output is scanned only if its metadata lacks them, and the role may follow its metadata.
CREATE OR REPLACE FUNCTION pgdbscan._count_output(plan jsonb, OUT whole_counts jsonb) LANGUAGE plpgsql AS $body$
<<step>>
DECLARE
    recorded_run jsonb := plan#>'{metadata,run}';
    analysis_name text := plan#>>'{metadata,parameters,output}';
    counted_id text := coalesce(plan#>>'{metadata,column}', 'cluster_id');
    counted_kind text := CASE WHEN plan->'metadata' ? 'column' THEN plan#>>'{metadata,kind_column}'
        WHEN coalesce(analysis_name, 'assign') = 'assign' THEN 'kind' END;
    recorded_counts jsonb;
    scanned_counts jsonb;
BEGIN
    recorded_counts := pgdbscan._sum_recorded_counts(recorded_run);
    whole_counts := jsonb_build_object('rows', coalesce(recorded_run->>'source_rows', recorded_run->>'rows')::bigint) || recorded_counts;
    EXIT step WHEN whole_counts->>'clusters' IS NOT NULL OR analysis_name NOT IN ('summarize', 'assign')
        OR row_security_active((plan->>'relation')::oid);
    BEGIN
        plan := pgdbscan._check_trust(plan);
        EXECUTE format($sql$
            SELECT jsonb_build_object('clusters', count(DISTINCT cluster_id)) || CASE WHEN %4$L THEN jsonb_build_object(
                'rows', coalesce(sum(row_count) FILTER (WHERE kind IS NOT NULL), 0), 'noise', coalesce(sum(row_count) FILTER (WHERE kind = 'noise'), 0),
                'skipped', coalesce(sum(row_count) FILTER (WHERE kind = 'skipped'), 0)) ELSE '{}' END
            FROM (SELECT %1$I, %2$s::text, count(*) FROM %3$s GROUP BY 1, 2) AS totals (cluster_id, kind, row_count)$sql$,
            counted_id, coalesce(quote_ident(counted_kind), 'NULL'), plan->>'name', counted_kind IS NOT NULL) INTO scanned_counts;
        whole_counts := whole_counts || scanned_counts
            || CASE analysis_name WHEN 'summarize' THEN jsonb_build_object('rows', scanned_counts->'clusters') ELSE '{}' END;
    EXCEPTION WHEN insufficient_privilege OR undefined_column THEN
        NULL;
    END;
END;
$body$;

-- Returns the counts of `_count_output` for the output that the options name.
CREATE OR REPLACE FUNCTION pgdbscan._count_named_output(plan jsonb, OUT named_counts jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    plan := pgdbscan._find_metadata(plan);
    named_counts := pgdbscan._count_output(plan);
END;
$body$;

-- Returns "stale" and "reason" for the labels that the options name. "stale" is absent if their source cannot be checked.
CREATE OR REPLACE FUNCTION pgdbscan._compare_with_source(plan jsonb, OUT source_state jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    privilege_hint text;
BEGIN
    plan := pgdbscan._plan_stored_run(plan);
    IF plan->>'reads_label_copy' = 'always' THEN
        plan := pgdbscan._verify_keyless_source(plan);
    END IF;
    source_state := CASE
        WHEN plan ? 'reads_label_copy' THEN '{"stale": true, "reason": "its source has changed or was dropped"}'
        WHEN plan->'unlabeled_rows' > '0' THEN jsonb_build_object('stale', true,
            'reason', format('rows were added to %s; unlabeled rows: %s', plan->>'name', plan->'unlabeled_rows'))
        WHEN plan#>'{label_metadata,run}' ? 'checksum' THEN '{"stale": false}'
        ELSE '{"reason": "release 0.1.0 stored no checksum of its source"}' END;
EXCEPTION
    WHEN invalid_parameter_value THEN
        source_state := jsonb_build_object('stale', true, 'reason', regexp_replace(SQLERRM, '^.*? is stale: ', ''));
    WHEN insufficient_privilege THEN
        GET STACKED DIAGNOSTICS privilege_hint = PG_EXCEPTION_HINT;
        source_state := jsonb_build_object('reason', concat_ws('. ', SQLERRM, nullif(privilege_hint, '')));
END;
$body$;

-- Refuses a source without a key whose rows differ from those of the stored run `plan`, which read only the output.
CREATE OR REPLACE FUNCTION pgdbscan._verify_keyless_source(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    copied_names jsonb := plan#>'{label_metadata,parameters,include}';
    totals_sql text := format('SELECT pg_catalog.count(*), pg_catalog.sum(pg_catalog.hashtextextended(ROW(%s)::pg_catalog.text, ''0''))',
        (SELECT string_agg(quote_ident(copied_name), ', ') FROM jsonb_array_elements_text(copied_names) AS copied_name));
    has_other_values jsonb;
BEGIN
    plan := pgdbscan._plan_recorded_run(jsonb_build_object('returns_no_labels', true, 'copied_names', copied_names,
        'options', (plan#>'{label_metadata,parameters}') - ARRAY['space', 'key', 'include'], 'recorded_measure', plan->'measure') || (
        SELECT jsonb_object_agg(key, value) FROM jsonb_each(plan)
        WHERE key IN ('search_path', 'request', 'labels_name', 'label_table', 'label_metadata')));
    plan := pgdbscan._verify_labels(plan || jsonb_build_object('verification', jsonb_build_object(
        'labels_name', plan->'labels_name', 'source_name', plan->'name', 'row_hash', plan->'row_hash',
        'source', plan->'from', 'labeled', plan->'from', 'expected',
        jsonb_build_object('source_rows', plan#>'{label_metadata,run,source_rows}', 'checksum', plan#>'{label_metadata,run,checksum}'))));
    -- The checksum covers neither the other copied columns nor the rows of the output.
    has_other_values := pgdbscan._execute_query(plan, format('SELECT pg_catalog.to_jsonb(EXISTS (%1$s FROM %2$s EXCEPT %1$s FROM %3$s))',
        totals_sql, plan->>'from', plan->>'label_table'));
    IF has_other_values = 'true' THEN
        RAISE invalid_parameter_value USING MESSAGE = format('its rows differ from those of %s', plan->>'name');
    END IF;
END;
$body$;

-- Returns "tracked", and for tracked labels "backlog" and "backlog_is_complete". Only an owner of the labels sees their
-- tracking, so for another role the result is empty if the output's table has a tracking trigger.
CREATE OR REPLACE FUNCTION pgdbscan._describe_backlog(plan jsonb, OUT backlog_state jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    backlog_state := '{"tracked": false}';
    IF (SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = (plan->>'relation')::oid) THEN
        plan := pgdbscan._find_tracking(plan || jsonb_build_object('target', plan->'name', 'options', jsonb_build_object('column', plan#>'{metadata,column}')));
    ELSIF EXISTS (SELECT FROM pg_trigger WHERE tgrelid = (plan->>'relation')::oid AND tgname ~ '^pgdbscan_') THEN
        backlog_state := '{}';
    END IF;
    IF plan ? 'tracking' THEN  -- An entry without a key stands for any number of changes.
        SELECT jsonb_build_object('tracked', true, 'backlog', count(*), 'backlog_is_complete', count(logged.key) = count(*))
        INTO backlog_state FROM pgdbscan.changes AS logged WHERE logged.tracking = (plan->>'tracking')::uuid;
    END IF;
END;
$body$;
