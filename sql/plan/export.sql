-- Returns the parts of a plan that Python reads, under the field names of the classes in pgdbscan/postgres/plan.py.
-- "state" is the whole plan, which Python only passes back to later steps.
CREATE OR REPLACE FUNCTION pgdbscan._export_plan(plan jsonb, OUT exported jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    columns_by_role jsonb := '{"key_columns": [], "group_columns": [], "include_columns": []}' || coalesce((
        SELECT jsonb_object_agg(role_name || '_columns', role_columns) FROM (
            SELECT value->>'role', jsonb_agg(jsonb_build_object('name', value->'name', 'alias', value->'alias',
                'order_sql', value->'order_sql', 'type_name', value->'type', 'sql_type', value->'sql_type', 'type_oid', value->'oid',
                'category', value->'category', 'is_written', value->'is_written'))
            FROM jsonb_array_elements(plan->'row_columns') GROUP BY 1) AS roles (role_name, role_columns)), '{}');
BEGIN
    exported := jsonb_build_object(
        'state', plan::text,
        'source', columns_by_role || jsonb_build_object(
            'name', plan->'name', 'postgis_schema', plan->'postgis_schema', 'geometry_column', plan->'geom', 'geometry_sql', plan->'geometry',
            'column_types', ARRAY(SELECT ARRAY[key, value->>'type'] FROM jsonb_each(plan->'columns') ORDER BY value->'position'),
            'is_integer_key', plan->'integer_key', 'is_unique_key', plan->'is_unique_key', 'is_point_type', plan->'is_point_type',
            'has_derived_columns', plan->'options' ? 'derive', 'has_time', plan ? 'time_value', 'time_tick_query', plan->'tick_query',
            'has_row_security', row_security_active((plan->>'relation')::oid) IS TRUE,
            'is_invalid_sql', plan->'is_invalid', 'has_values_sql', plan->'has_values',
            'skips_invalid_rows', plan ? 'invalid_cases', 'invalid_row_counts', coalesce(plan->'invalid_rows', '{}'),
            'lock_table', plan->'lock_table', 'copy_table', plan->'copy_table'),
        'scan', jsonb_build_object(
            'select_sql', plan->'select', 'from_sql', plan->'from', 'where_sql', plan->'where', 'row_geometry_sql', plan->'row_geometry',
            'operand_sql', plan->'operand_sql', 'indexed_sql', plan->'indexed_sql', 'relation_oid', (plan->>'relation')::bigint,
            'is_table', plan->'is_table', 'has_children', plan @> '{"has_children": true}', 'block_count', coalesce((plan->>'block_count')::bigint, 0),
            'expected_row_count', plan->'expected_rows', 'expects_points', plan->'expects_points',
            'sorts_keys_in_client', plan->'sorts_keys_in_client', 'has_weight', plan ? 'weight'),
        'metric', jsonb_build_object(
            'measure', plan->'measure', 'srid', plan->'srid', 'crs_type', plan->'crs', 'unit_size', plan->'unit_size',
            'semi_axes', plan->'semi_axes', 'has_z', plan->'has_z',
            'requires_points', plan->'requires_points', 'is_finite', plan->'is_finite', 'operand', plan->'operand'),
        'dbscan', CASE WHEN NOT plan ? 'hierarchy' THEN jsonb_build_object(
            'eps', plan->'eps', 'minpoints', plan#>'{options,minpoints}', 'requested_eps', plan#>'{options,eps}',
            'requested_unit', plan#>'{options,unit}', 'time_tolerance', plan->'tolerance',
            'border', NOT plan @> '{"options": {"border": false}}', 'min_cluster_size', coalesce(plan#>'{options,min_cluster_size}', '1'),
            'is_within', plan->'is_within', 'search_box', plan->'search_box', 'pair_query', plan->'tie_query') END,
        'hierarchy', plan->'hierarchy', 'value_columns', plan->'value_columns',
        'output', CASE WHEN plan ? 'stage_columns' THEN jsonb_build_object('table', plan->'target', 'column', plan#>'{options,column}',
            'stage_table', plan->'stage', 'stage_columns_sql', plan->'stage_columns', 'id_changes_table', plan->'id_changes', 'has_metadata', plan ? 'metadata',
            'keeps_ids_by_location', plan @> '{"options": {"keep_ids": "location"}}') END,
        'refresh', jsonb_build_object('labels_name', plan->'labels_name', 'is_tracked', plan ? 'tracking', 'tracking_limitation', plan->'tracking_limitation',
            'needs_triggers', plan @> '{"needs_triggers": true}', 'full_run_reason', plan->'full_run_reason', 'changed_row_count', plan->'changed_row_count'),
        'labels', jsonb_build_object('name', plan->'labels_name', 'labeled_rows_sql', plan->'labeled_rows'),
        'verification', jsonb_build_object('is_enabled', plan ? 'verification', 'unlabeled_row_count', plan->'unlabeled_rows',
            'reads_label_copy', plan @> '{"reads_label_copy": "fallback"}'),
        'target_table', plan->'target', 'summary_query', plan->'summary', 'summary_column_names', plan->'summary_column_names',
        'status', plan->'status', 'comparison', plan->'comparison', 'summary_srid', plan->'srid', 'assignment_counts', plan->'assignment_counts',
        'postgis_schema', plan->'postgis_schema', 'replaces_table', plan->'replaces_table', 'file_rows', plan->'file_rows');
END;
$body$;
