-- Adds "file_rows": the rows that export writes for labels, an assignment or a summary.
CREATE OR REPLACE FUNCTION pgdbscan._plan_file_rows(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    output_plan jsonb;
    added_columns jsonb := '[]';
BEGIN
    output_plan := pgdbscan._find_metadata(plan);
    IF output_plan#>'{metadata,parameters}' ? 'output' THEN
        plan := pgdbscan._plan_analysis_rows(output_plan);
    ELSE
        plan := pgdbscan._plan_stored_run(plan);
    END IF;
    IF plan ? 'labeled_rows' THEN
        -- "stored_as" is the column of the source that holds the same values.
        added_columns := jsonb_build_array(
            jsonb_build_object('name', 'cluster_id', 'type_name', 'int4', 'sql', 'pgdbscan_cluster', 'stored_as', plan->'id_column'),
            jsonb_build_object('name', 'kind', 'type_name', 'text', 'stored_as', plan->'kind_column',
                'sql', CASE WHEN plan->'id_column' = 'null' OR plan->'kind_column' <> 'null' THEN 'pgdbscan_kind' ELSE 'NULL' END)
        ) || to_jsonb(ARRAY(
            SELECT jsonb_build_object('name', value->'name', 'type_name', CASE value->>'type' WHEN 'integer' THEN 'int4' ELSE 'float8' END,
                'sql', 'pgdbscan_value_' || ordinal, 'stored_as', CASE WHEN plan ? 'reads_label_copy' THEN value->'name' END)
            FROM jsonb_array_elements(plan->'value_columns') WITH ORDINALITY AS elements (value, ordinal)));
    END IF;
    plan := plan || jsonb_build_object('file_rows', jsonb_build_object(
        'name', plan->'name', 'postgis_schema', plan->'postgis_schema', 'geometry_sql', plan->'geometry', 'is_finite', plan->'is_finite',
        'srid', plan->'srid', 'crs_type', plan->'crs', 'is_spheroid', plan @> '{"measure": "spheroid"}',
        'source_sql', format('%s WHERE %s', plan->>'from', plan->>'where'),
        'rows_sql', coalesce(plan->>'labeled_rows', plan->>'from'),
        'order_sql', (
            SELECT string_agg(quote_ident(key_name) || CASE WHEN plan->'columns'->key_name @> '{"is_collatable": true}'
                THEN ' COLLATE pg_catalog."C"' ELSE '' END, ', ')
            FROM jsonb_array_elements_text(plan->'key') AS key_name),
        'source_columns', ARRAY(
            SELECT jsonb_build_object('name', key, 'type_name', value->'type', 'sql', quote_ident(key)) FROM jsonb_each(plan->'columns')
            WHERE key <> plan->>'geom' AND NOT added_columns @> jsonb_build_array(jsonb_build_object('name', key, 'stored_as', key))
            ORDER BY value->'position'),
        'label_columns', ARRAY(SELECT value - 'stored_as' FROM jsonb_array_elements(added_columns))));
END;
$body$;

-- Plans to read the summary, comparison or assignment of "metadata". An assignment without its geometry is joined to its source.
CREATE OR REPLACE FUNCTION pgdbscan._plan_analysis_rows(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    stored_parameters jsonb := plan#>'{metadata,parameters}';
    is_summary boolean := stored_parameters->>'output' = 'summarize';
    is_comparison boolean := stored_parameters->>'output' = 'compare';
    needs_join boolean := NOT (is_summary OR is_comparison OR coalesce(stored_parameters->'include' ? (stored_parameters->>'geom'), false));
BEGIN
    plan := pgdbscan._check_trust(plan);
    IF is_summary THEN
        PERFORM pgdbscan._verify_summary(plan);
    END IF;
    plan := jsonb_build_object('search_path', plan->'search_path', 'request', plan->'request', 'labels_name', plan->'labels_name',
        'label_table', plan->'name', 'label_metadata', plan->'metadata', 'options', CASE
            WHEN is_summary THEN jsonb_build_object('source', plan->'name', 'geom', 'outline', 'key', '["cluster_id"]'::jsonb)
            WHEN is_comparison THEN jsonb_build_object('source', plan->'name', 'geom', 'center', 'key', '["old_id", "new_id"]'::jsonb,
                'derive', '{"center": "coalesce(new_center, old_center)"}'::jsonb)
            WHEN needs_join THEN (
                SELECT jsonb_object_agg(key, value) FROM jsonb_each(stored_parameters)
                WHERE key IN ('source', 'query', 'filter', 'derive', 'geom', 'key', 'on_invalid'))
            ELSE jsonb_strip_nulls(jsonb_build_object('source', plan->'name', 'geom', stored_parameters->'geom', 'key', stored_parameters->'key',
                'on_invalid', stored_parameters->'on_invalid')) END);
    plan := pgdbscan._find_source(plan);
    plan := pgdbscan._describe_columns(plan);
    plan := pgdbscan._choose_geometry(plan);
    plan := pgdbscan._choose_key(plan);
    plan := pgdbscan._describe_crs(plan);
    plan := pgdbscan._build_metric(plan);
    -- The edges of an outline are straight in its own coordinates.
    plan := plan || jsonb_build_object('measure', CASE WHEN NOT is_summary THEN stored_parameters#>'{space,measure}' END);
    IF needs_join THEN
        plan := pgdbscan._build_hashes(plan);
        plan := pgdbscan._build_rows_query(plan);
        plan := pgdbscan._describe_output(plan);
        plan := pgdbscan._plan_verified_label_join(plan);
        plan := pgdbscan._verify_labels(plan);
    ELSE
        plan := pgdbscan._build_value_rules(plan);
    END IF;
END;
$body$;
