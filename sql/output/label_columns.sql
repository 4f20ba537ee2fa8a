-- Validates the label columns of the source, and adds "stage", "stage_columns" and "finish_statements", as for a table.
CREATE OR REPLACE FUNCTION pgdbscan._prepare_columns(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    target text := plan->>'target';
    staged_aliases text := plan->>'staged_aliases';
    key_list text := (SELECT string_agg(quote_ident(key_column_name), ', ') FROM jsonb_array_elements_text(plan->'key') AS key_column_name);
    duplicate_key jsonb;
    excluded_count jsonb;
BEGIN
    IF plan#>'{options,derive}' ?| ARRAY(SELECT jsonb_array_elements_text(plan->'key')) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('the key (%s) is derived, so labels cannot be matched to the rows of %s', key_list, target),
            HINT = 'Name stored columns as key, or write a label table with the option into.';
    END IF;
    plan := pgdbscan._describe_output(plan);
    plan := plan || jsonb_build_object('stage_columns', staged_aliases || ', cluster_id, kind', 'alter_statements', '[]'::jsonb,
        'is_owner', pg_has_role((SELECT relowner FROM pg_class WHERE oid = (plan->>'relation')::oid), 'USAGE'));
    plan := pgdbscan._list_outputs(plan, plan->>'relation');
    plan := pgdbscan._load_metadata(plan, plan#>>'{options,column}');
    plan := plan || jsonb_build_object('has_changed_parameters', plan#>'{metadata,parameters}' IS DISTINCT FROM plan->'parameters');
    plan := pgdbscan._prepare_column(plan, 'column');
    IF plan->'options' ? 'kind_column' THEN
        plan := pgdbscan._prepare_column(plan, 'kind_column');
    END IF;
    IF plan @> '{"has_changed_parameters": true, "is_owner": false}' THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('only the owner of %s may add a column to it, or record other parameters', target),
            HINT = 'Run as its owner, or write a label table with the option into.';
    END IF;
    plan := pgdbscan._check_metadata_privilege(plan);
    -- Labels are written by key, so they must not update a row outside the filter that has the same key.
    IF plan->'options' ? 'filter' AND NOT plan @> '{"is_unique_key": true}' THEN
        duplicate_key := pgdbscan._execute_query(plan, format('SELECT pg_catalog.to_jsonb(ROW(%1$s)::pg_catalog.text) FROM %2$s'
            ' WHERE ROW(%1$s) IS NOT NULL GROUP BY %1$s HAVING pg_catalog.count(*) > 1 LIMIT 1', key_list, target));
        IF duplicate_key IS NOT NULL THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('several rows of %s have (%s) = %s', target, key_list, duplicate_key #>> '{}'),
                HINT = 'To write a column, the key must be unique outside the filter too. Name more columns as key.';
        END IF;
    END IF;
    PERFORM pgdbscan._create_stage(plan, staged_aliases || ', NULL::integer AS cluster_id, NULL::pg_catalog.text AS kind');
    IF plan->'options' ?| ARRAY['filter', 'derive'] THEN
        PERFORM pgdbscan._check_target_not_read(plan, (plan->>'relation')::oid);
    END IF;
    IF plan->'options' ? 'filter' AND plan ? 'metadata' AND NOT plan @> '{"options": {"overwrite": true}}'
        AND plan#>'{options,filter}' IS DISTINCT FROM plan#>'{metadata,parameters,filter}'
    THEN
        excluded_count := pgdbscan._execute_query(plan, format(
            'SELECT pg_catalog.to_jsonb(pg_catalog.count(*)) FROM %s WHERE pg_catalog.num_nonnulls(%s) > 0 AND %s IS NOT TRUE',
            plan->>'from', concat_ws(', ', quote_ident(plan#>>'{metadata,column}'), quote_ident(plan#>>'{metadata,kind_column}')),
            plan->>'where'));
        IF excluded_count > '0' THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('column "%s" of %s has labels for %s rows outside this filter, which would be set to NULL',
                    plan#>>'{options,column}', target, excluded_count),
                HINT = 'Choose another column, cluster all rows in one run with group_by, or set overwrite.';
        END IF;
    END IF;
    plan := pgdbscan._prepare_ids(plan, (
        SELECT quote_ident(attname) FROM pg_attribute
        WHERE attrelid = (plan->>'relation')::oid AND attname = plan#>>'{options,column}'));
    plan := pgdbscan._plan_updates(plan);
    plan := pgdbscan._plan_analyze(plan, concat_ws(', ', quote_ident(plan#>>'{options,column}'), quote_ident(plan#>>'{options,kind_column}')));
END;
$body$;

-- Sets "finish_statements" to update only the rows whose labels differ, among all rows or those that match "in_scope".
CREATE OR REPLACE FUNCTION pgdbscan._plan_updates(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    target text := plan->>'target';
    id_column text := quote_ident(plan#>>'{options,column}');
    kind_column text := quote_ident(plan#>>'{options,kind_column}');
    in_scope text := ' AND ' || (plan->>'in_scope');
BEGIN
    plan := plan || jsonb_build_object('finish_statements', plan->'alter_statements' || jsonb_build_array(
        format('UPDATE %s AS old SET %s = new.cluster_id %s FROM %s AS new WHERE %s'
            ' AND (old.%2$s IS DISTINCT FROM new.cluster_id %6$s)',
            target, id_column, ', ' || kind_column || ' = new.kind', plan->>'stage', plan->>'same_key',
            'OR old.' || kind_column || '::pg_catalog.text IS DISTINCT FROM new.kind'),
        -- With IS NOT NULL, statistics from a run of only noise would have the stage scanned once for each row.
        format('UPDATE %s AS old SET %s = NULL %s WHERE pg_catalog.num_nonnulls(old.%2$s %6$s) > 0'
            ' AND NOT EXISTS (SELECT FROM %4$s AS new WHERE %5$s)%7$s',
            target, id_column, ', ' || kind_column || ' = NULL', plan->>'stage', plan->>'same_key',
            ', old.' || kind_column, in_scope)));
    plan := pgdbscan._plan_write_verification(plan, format(
        'SELECT FROM %s AS old LEFT JOIN %s AS new ON %s WHERE (old.%s IS DISTINCT FROM new.cluster_id %s)%s',
        target, plan->>'stage', plan->>'same_key', id_column,
        'OR old.' || kind_column || '::pg_catalog.text IS DISTINCT FROM new.kind', in_scope));
END;
$body$;

-- Validates the column that the option `option_name` (column or kind_column) names, and appends to "alter_statements"
-- the statements that add it or drop an obsolete kind column.
CREATE OR REPLACE FUNCTION pgdbscan._prepare_column(INOUT plan jsonb, option_name text) LANGUAGE plpgsql AS $body$
DECLARE
    column_name name := plan->'options'->>option_name;
    table_oid oid := plan->>'relation';
    old_column pg_attribute := (
        SELECT pg_attribute FROM pg_attribute WHERE attrelid = table_oid AND attname = column_name AND NOT attisdropped);
    allowed_types regtype[] := CASE option_name WHEN 'column' THEN '{integer,bigint}' ELSE '{text,varchar}' END;
    -- The output that the column belongs to now.
    old_output jsonb := (
        SELECT value FROM jsonb_array_elements(plan->'outputs') WHERE value->>option_name = column_name AND plan#>'{metadata,error}' IS NULL);
    -- A kind column that this run omits would keep the previous run's values.
    obsolete_kind_column text := CASE option_name WHEN 'column' THEN nullif(old_output->>'kind_column', plan#>>'{options,kind_column}') END;
    add_statement text;
BEGIN
    IF column_name = '' OR old_column.attnum < 0 OR old_column.attgenerated <> '' OR old_column.attidentity <> ''
        OR (plan->'key' || jsonb_build_array(plan->'geom', plan#>'{options,weight}', plan#>'{options,time}',
            plan#>'{options,z}') || coalesce(plan#>'{options,group_by}', '[]')) ? column_name
        OR plan#>'{options,derive}' ? column_name
        OR EXISTS (SELECT FROM pg_index WHERE indrelid = table_oid AND indisprimary AND old_column.attnum = ANY (indkey))
    THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('column "%s" cannot store labels: it is a key, an input of this run, or generated', column_name),
            HINT = 'Choose another name.';
    ELSIF old_column.attnum IS NULL THEN
        add_statement := format('ALTER TABLE %s ADD COLUMN %I %s', plan->>'target', column_name,
            CASE option_name WHEN 'column' THEN 'integer' ELSE 'pg_catalog.text' END);
    ELSIF old_column.atttypid <> ALL (allowed_types) OR old_column.attnotnull OR old_column.atttypmod BETWEEN 0 AND 10 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('column "%s" of %s cannot hold labels, which are %s or NULL', column_name, plan->>'target', allowed_types[1]),
            HINT = format('Choose another name, or first run: ALTER TABLE %s DROP COLUMN %I;', plan->>'target', column_name);
    ELSIF NOT plan @> '{"options": {"overwrite": true}}' AND (old_output IS NULL OR obsolete_kind_column IS NOT NULL) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('column "%s" of %s %s', column_name, plan->>'target', coalesce(
                'was written with kind_column "' || obsolete_kind_column || '"', 'was not written by this version of pgdbscan')),
            HINT = CASE WHEN obsolete_kind_column IS NULL THEN 'Choose another name, or set overwrite to replace its values.'
                ELSE 'Give that kind_column again, or set overwrite to drop it.' END;
    ELSIF row_security_active(table_oid) AND NOT plan @> '{"options": {"overwrite": true}}' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('row-level security may hide rows of %s, whose old labels in "%s" would mix with the new ones',
                plan->>'target', column_name),
            HINT = 'Write a label table with the option into, or set overwrite to relabel just the rows that this role sees.';
    ELSIF NOT has_column_privilege(table_oid, column_name, 'UPDATE') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('role %I may not update column "%s" of %s', current_user, column_name, plan->>'target'),
            HINT = format('GRANT UPDATE (%I) ON %s TO %I;', column_name, plan->>'target', current_user);
    ELSIF option_name = 'kind_column' AND old_output->>'column' <> plan#>>'{options,column}'
        AND NOT plan @> '{"options": {"overwrite": true}}'
    THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('column "%s" holds the kinds for column "%s"', column_name, old_output->>'column'),
            HINT = 'Choose another name, or set overwrite to replace its values.';
    END IF;
    plan := plan || jsonb_build_object('alter_statements', plan->'alter_statements' || to_jsonb(array_remove(ARRAY[
        add_statement, 'ALTER TABLE ' || (plan->>'target') || ' DROP COLUMN ' || quote_ident(obsolete_kind_column)], NULL)));
END;
$body$;
