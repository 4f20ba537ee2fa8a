-- Assigns each new row to a cluster, and adds "assignment_counts". With DBSCAN, its core neighbor with the smallest key
-- determines the cluster. With HDBSCAN and OPTICS, its nearest row does.
-- The temporary table "copy_table" then has the new rows with cluster_id and kind. The caller reads and drops it.
CREATE OR REPLACE FUNCTION pgdbscan._assign(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    new_row_count bigint;
    assignment_counts jsonb;
BEGIN
    IF current_setting('transaction_read_only')::boolean OR NOT has_database_privilege(current_database(), 'TEMPORARY') THEN
        RAISE insufficient_privilege USING
            MESSAGE = 'assign needs temporary tables, which this role or read-only transaction may not create',
            HINT = format('Connect to a server that accepts writes, after: GRANT TEMPORARY ON DATABASE %I TO %I;',
                current_database(), current_user);
    END IF;
    plan := pgdbscan._plan_stored_run(plan);
    IF plan @> '{"has_kinds": false}' AND NOT plan ? 'hierarchy' THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%s does not say which rows are core', plan->>'labels_name'),
            HINT = 'Cluster again with kind_column, or into a label table.';
    END IF;
    IF NOT plan ? 'hierarchy' THEN
        plan := pgdbscan._build_index_lookup(plan);
    END IF;
    plan := pgdbscan._plan_new_rows(plan);
    IF plan->'options' ? 'into' THEN
        plan := pgdbscan._prepare_table(plan);
    END IF;
    new_row_count := pgdbscan._validate_new_rows(plan);
    plan := pgdbscan._count_invalid_rows(plan);
    IF plan->'clustered_plan' ? 'hierarchy' THEN
        PERFORM pgdbscan._find_nearest_rows(plan);
    ELSE
        PERFORM pgdbscan._find_core_neighbors(plan, new_row_count);
    END IF;
    IF plan->'options' ? 'into' THEN
        plan := plan || '{"keeps_copy": true}';
        plan := pgdbscan._write_table(plan, format('(%s) SELECT %s, cluster_id, kind FROM %s',
            plan->>'stage_columns', plan->>'staged_aliases', plan->>'copy_table'));
    END IF;
    EXECUTE format($$SELECT jsonb_build_object('rows', count(*), 'assigned', count(cluster_id),
        'noise', count(*) FILTER (WHERE kind = 'noise'), 'skipped', count(*) FILTER (WHERE kind = 'skipped')) FROM %s$$,
        plan->>'copy_table') INTO assignment_counts;
    plan := plan || jsonb_build_object('assignment_counts', assignment_counts);
END;
$body$;

-- Plans to read the new rows with the options of the clustered rows, whose plan moves to "clustered_plan".
CREATE OR REPLACE FUNCTION pgdbscan._plan_new_rows(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    clustered_plan jsonb := plan;
    inherited_options jsonb := (plan->'options') - ARRAY['source', 'query', 'filter', 'derive', 'key', 'geom', 'weight', 'on_invalid'];
    assign_options jsonb := (plan->'request') - ARRAY['labels', 'column', 'trust', 'allow_stale'];
    inherited_derivations jsonb;
    underived_from jsonb;
BEGIN
    plan := jsonb_build_object('options', inherited_options || assign_options) || (
        SELECT jsonb_object_agg(key, value) FROM jsonb_each(clustered_plan)
        WHERE key IN ('search_path', 'version', 'verification', 'unlabeled_rows', 'reads_label_copy'));
    PERFORM pgdbscan._check_options(plan);
    plan := pgdbscan._find_source(plan);
    plan := pgdbscan._lock_target(plan);

    -- The stored key and geometry apply if the new rows have those columns. Stored derived columns supply missing ones.
    underived_from := plan->'from';
    plan := plan || jsonb_build_object('options', assign_options - ARRAY['geom', 'key', 'include']);
    plan := pgdbscan._describe_columns(plan);
    SELECT coalesce(jsonb_object_agg(key, value), '{}') INTO inherited_derivations FROM jsonb_each(clustered_plan#>'{label_metadata,parameters,derive}')
    WHERE NOT plan->'columns' ? key AND (coalesce(inherited_options->'group_by', '[]') || jsonb_build_array(inherited_options->'time',
        inherited_options->'z', CASE WHEN NOT assign_options ? 'geom' AND NOT plan @? '$.columns.*.type ? (@ like_regex "^geo(metr|graph)y$")'
            THEN clustered_plan->'geom' END)) ? key;
    plan := plan || jsonb_build_object('from', underived_from, 'options', inherited_options || jsonb_strip_nulls(jsonb_build_object(
        'geom', CASE WHEN plan->'columns' ? (clustered_plan->>'geom') THEN clustered_plan->'geom' END,
        'key', CASE WHEN plan->'columns' ?& ARRAY(SELECT jsonb_array_elements_text(clustered_plan->'key'))
            AND NOT assign_options ? 'keyless' THEN clustered_plan->'key' END)
        || assign_options || jsonb_build_object('output', 'assign', 'labels', clustered_plan->'labels_name',
            'derive', nullif(inherited_derivations || coalesce(assign_options->'derive', '{}'), '{}'))));
    plan := pgdbscan._describe_columns(plan);
    plan := plan || jsonb_build_object('preferred_srid', clustered_plan->'srid');
    plan := pgdbscan._choose_geometry(plan);
    plan := pgdbscan._choose_key(plan);

    IF plan->>'srid' <> clustered_plan->>'srid' THEN
        IF '0' IN (plan->>'srid', clustered_plan->>'srid') THEN
            RAISE invalid_parameter_value USING HINT = 'Give the new rows that SRID with ST_SetSRID, in derive or a query.',
                MESSAGE = format('%s has SRID %s, but the clustered rows have SRID %s', plan->>'name', plan->>'srid', clustered_plan->>'srid');
        END IF;
        plan := pgdbscan._transform_valid_geometries(plan, clustered_plan->>'srid');
    END IF;
    plan := plan || (SELECT jsonb_object_agg(key, value) FROM jsonb_each(clustered_plan)
        WHERE key IN ('srid', 'crs', 'unit_size', 'lonlat_srid', 'measure', 'semi_axes') AND value <> 'null');
    plan := pgdbscan._build_metric(plan);
    IF clustered_plan ? 'hierarchy' THEN
        plan := pgdbscan._require_points(plan);
    ELSE
        plan := pgdbscan._build_threshold(plan);
    END IF;
    plan := pgdbscan._build_time_sql(plan);
    IF plan->'tolerance' <> clustered_plan->'tolerance' OR (plan->>'time_value' LIKE 'CASE%') <> (clustered_plan->>'time_value' LIKE 'CASE%') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('time column "%s" has a different type than in the clustered rows', inherited_options->>'time'),
            HINT = format('Cast it to %s in a query.', clustered_plan#>>ARRAY['columns', inherited_options->>'time', 'sql_type']);
    END IF;
    plan := pgdbscan._build_rows_query(plan);
    plan := plan || jsonb_build_object('clustered_plan', clustered_plan,
        'all_inputs', format('(SELECT FROM %s AS new_rows, (SELECT FROM %s) AS old_rows)', plan->>'rows', clustered_plan->>'labeled_rows'));
END;
$body$;

-- Returns the number of new rows. Raises an error if one violates a row rule.
CREATE OR REPLACE FUNCTION pgdbscan._validate_new_rows(plan jsonb, OUT new_row_count bigint) LANGUAGE plpgsql AS $body$
DECLARE
    count_if_valid jsonb;
BEGIN
    count_if_valid := pgdbscan._execute_query(plan, format(
        'SELECT pg_catalog.to_jsonb(CASE WHEN pg_catalog.bool_or(%s OR key_count > 1) THEN NULL ELSE pg_catalog.count(*) END) FROM ('
        'SELECT *, pg_catalog.count(*) OVER (PARTITION BY %s) AS key_count FROM %s AS new_rows) AS counted',
        plan->>'is_invalid', plan->>'key_aliases', plan->>'rows'));
    IF count_if_valid IS NULL THEN
        PERFORM pgdbscan._raise_invalid_row(plan);
    END IF;
    new_row_count := count_if_valid::bigint;
END;
$body$;
