-- Compares the clusters of two stored runs, or of two groups. They are matched as for keep_ids by location.

-- Adds "comparison", whose "changes_query" selects one row for each match or unmatched cluster. With the option into, it
-- writes that table. Otherwise the rows are in the temporary table "copy_table", which the caller drops.
CREATE OR REPLACE FUNCTION pgdbscan._compare_runs(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    run_name text;
    run_plan jsonb;
    run_plans jsonb := '{}';
    agreement jsonb;
    comparison_query text;
BEGIN
    IF NOT plan->'options' ? 'new_labels' AND NOT plan->'options' ?& '{old_group,new_group}' AND NOT plan->'options' ? 'new_column' THEN
        RAISE invalid_parameter_value USING MESSAGE = format('there is nothing to compare %s with', plan#>>'{options,old_labels}'),
            HINT = 'Name a second output, or two groups with the options old_group and new_group.';
    END IF;
    FOREACH run_name IN ARRAY '{old,new}'::text[] LOOP
        run_plan := pgdbscan._plan_compared_run(plan, run_name);
        run_plans := run_plans || jsonb_build_object(run_name, run_plan);
    END LOOP;
    IF run_plans#>>'{old,srid}' <> run_plans#>>'{new,srid}' THEN
        RAISE invalid_parameter_value USING HINT = 'Cluster both in one SRID, with ST_Transform in derive or a query.',
            MESSAGE = format('%s has SRID %s, but %s has SRID %s',
                run_plans#>>'{old,labels_name}', run_plans#>>'{old,srid}', run_plans#>>'{new,labels_name}', run_plans#>>'{new,srid}');
    END IF;
    PERFORM pgdbscan._check_common_group(run_plans->'old', run_plans->'new');
    agreement := pgdbscan._measure_agreement(run_plans->'old', run_plans->'new');
    -- The new run's coordinate system applies to both, unless that run has no rows.
    plan := plan || (
        SELECT jsonb_object_agg(key, value) FROM jsonb_each(run_plans->CASE WHEN run_plans#>>'{new,srid}' IS NULL THEN 'old' ELSE 'new' END)
        WHERE key IN ('search_path', 'postgis_schema', 'copy_table', 'srid', 'crs', 'unit_size', 'lonlat_srid', 'semi_axes', 'measure', 'eps'));
    PERFORM pgdbscan._create_change_table(plan, run_plans);
    IF current_setting('transaction_isolation') ~ '^read' THEN
        FOR run_plan IN SELECT value FROM jsonb_each(run_plans) LOOP
            run_plan := pgdbscan._verify_labels(run_plan);
        END LOOP;
    END IF;
    IF plan->'options' ? 'into' THEN
        plan := pgdbscan._write_comparison(plan, run_plans);
    END IF;
    comparison_query := format('SELECT * FROM %s ORDER BY old_id, new_id', coalesce(plan->>'target', plan->>'copy_table'));
    plan := plan || jsonb_build_object('comparison', agreement || jsonb_build_object(
        'changes_query', comparison_query, 'temporary_table', CASE WHEN NOT plan ? 'target' THEN plan->'copy_table' END,
        'verifications', ARRAY(
            SELECT jsonb_build_object('is_enabled', value ? 'verification', 'unlabeled_row_count', value->'unlabeled_rows',
                'reads_label_copy', value @> '{"reads_label_copy": "fallback"}') FROM jsonb_each(run_plans))));
END;
$body$;

-- Raises an error if clusters are matched within groups, and the runs have none in common, as with two years.
CREATE OR REPLACE FUNCTION pgdbscan._check_common_group(old_run jsonb, new_run jsonb) RETURNS void LANGUAGE plpgsql AS $body$
<<step>>
DECLARE
    is_disjoint jsonb;
BEGIN
    EXIT step WHEN old_run->'group_by' <> new_run->'group_by' OR old_run->'group_by' = '[]';
    is_disjoint := pgdbscan._execute_query(new_run, format('SELECT pg_catalog.to_jsonb(EXISTS (SELECT FROM %2$s) AND EXISTS (SELECT FROM %4$s)'
        ' AND NOT EXISTS (SELECT %1$s FROM %2$s INTERSECT SELECT %3$s FROM %4$s))',
        old_run->>'group_hash', old_run->>'labeled_rows', new_run->>'group_hash', new_run->>'labeled_rows'));
    IF is_disjoint = 'true' THEN
        RAISE invalid_parameter_value USING HINT = 'Name the groups to compare with the options old_group and new_group.',
            MESSAGE = format('%s and %s have no value of %s in common, so no cluster could match',
                old_run->>'labels_name', new_run->>'labels_name', old_run->'group_by');
    END IF;
END;
$body$;

-- Returns the plan of the stored run `side`, which is old or new. Its "labeled_rows" are limited to the requested group,
-- and its "group_hash" covers the remaining "group_by" columns.
CREATE OR REPLACE FUNCTION pgdbscan._plan_compared_run(plan jsonb, side text, OUT side_plan jsonb) LANGUAGE plpgsql AS $body$
<<step>>
DECLARE
    group_values jsonb := plan->'options'->(side || '_group');
    group_names text[];
    remaining_plan jsonb;
    has_rows jsonb;
BEGIN
    side_plan := pgdbscan._plan_stored_run(jsonb_build_object('search_path', plan->'search_path', 'options', jsonb_strip_nulls(jsonb_build_object(
        'labels', coalesce(plan->'options'->(side || '_labels'), plan#>'{options,old_labels}'),
        'column', coalesce(plan->'options'->(side || '_column'), CASE WHEN NOT plan->'options' ? 'new_labels' THEN plan#>'{options,old_column}' END),
        'trust', plan#>'{options,trust}', 'allow_stale', plan#>'{options,allow_stale}', 'can_restart', plan#>'{options,can_restart}'))));
    side_plan := side_plan || jsonb_build_object('group_by', coalesce(side_plan#>'{options,group_by}', '[]'));
    EXIT step WHEN group_values IS NULL;
    group_names := ARRAY(SELECT jsonb_object_keys(group_values) WHERE jsonb_typeof(group_values) = 'object');
    IF group_names = '{}' OR NOT side_plan->'group_by' ?& group_names THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s_group must map group_by columns of %s to values, got %s', side, side_plan->>'labels_name', group_values),
            HINT = format('Its group_by columns are %s.', side_plan->'group_by');
    END IF;
    remaining_plan := pgdbscan._build_hashes(jsonb_set(side_plan - 'group_hash', '{options,group_by}', (side_plan->'group_by') - group_names));
    side_plan := side_plan || jsonb_build_object('is_one_group', true,
        'group_by', remaining_plan#>'{options,group_by}', 'group_hash', remaining_plan->'group_hash',
        'labeled_rows', (side_plan->>'labeled_rows') || (
            SELECT string_agg(format(' AND %I IS NOT DISTINCT FROM %L', key, value), '') FROM jsonb_each_text(group_values)));
    has_rows := pgdbscan._execute_query(side_plan, format('SELECT pg_catalog.to_jsonb(true) FROM %s LIMIT 1', side_plan->>'labeled_rows'));
    IF has_rows IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%s has no rows in the group %s', side_plan->>'labels_name', group_values),
            HINT = format('Check the values of %s_group.', side);
    END IF;
END;
$body$;

-- Returns "adjusted_rand_index" and "changed_kind", which are null unless both runs label the same keys with the same
-- geometries. All rows without a cluster count as one class.
CREATE OR REPLACE FUNCTION pgdbscan._measure_agreement(old_run jsonb, new_run jsonb, OUT agreement_measures jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    labels_queries text[] := ARRAY(
        SELECT format('SELECT ROW(%s)::pg_catalog.text COLLATE pg_catalog."C" AS row_key, %s AS geometry_hash,'
            ' coalesce(pgdbscan_cluster, -1) AS label, pgdbscan_kind AS kind FROM %s',
            (SELECT string_agg(quote_ident(key_name), ', ') FROM jsonb_array_elements_text(compared_run->'key') AS key_name),
            compared_run->>'geometry_hash', compared_run->>'labeled_rows')
        FROM unnest(ARRAY[old_run, new_run]) AS compared_run);
    sql_format text;
BEGIN
    -- Without a key, a rank denotes the same row in both runs only if the same columns ordered the rows.
    IF (old_run ? 'is_one_group' OR new_run ? 'is_one_group'
            OR (old_run#>'{label_metadata,run,source_rows}' <> new_run#>'{label_metadata,run,source_rows}') IS NOT TRUE)
        AND NOT (old_run#>'{label_metadata,parameters}' ? 'keyless' AND EXISTS (
            SELECT FROM unnest('{weight,time,z,group_by,include}'::text[]) AS option_name
            WHERE old_run#>ARRAY['label_metadata', 'parameters', option_name] IS DISTINCT FROM new_run#>ARRAY['label_metadata', 'parameters', option_name]))
    THEN
        -- Each sum counts the ordered pairs of rows that are in one class: of both runs, the old, the new, and in total.
        sql_format := pgdbscan._qualify_names(new_run, $sql$
            WITH contingency AS (
                SELECT old.label AS old_label, new.label AS new_label, count(*)::numeric AS n, count(*) FILTER (WHERE old.kind <> new.kind) AS changed
                FROM (%s) AS old FULL JOIN (%s) AS new USING (row_key, geometry_hash) GROUP BY 1, 2)
            SELECT jsonb_build_object('changed_kind', CASE WHEN %L THEN changed END, 'adjusted_rand_index',
                coalesce(('2' * (in_both * total - in_old * in_new))::float8 / nullif((in_old + in_new) * total - '2' * in_old * in_new, '0')::float8, '1'))
            FROM (SELECT sum(n * n - n), sum(n) * sum(n) - sum(n), sum(changed), every(old_label + new_label IS NOT NULL) FROM contingency)
                    AS totals (in_both, total, changed, has_same_rows),
                (SELECT sum(n * n - n) AS in_old FROM (SELECT sum(n) AS n FROM contingency GROUP BY old_label) AS sizes) AS old_pairs,
                (SELECT sum(n * n - n) AS in_new FROM (SELECT sum(n) AS n FROM contingency GROUP BY new_label) AS sizes) AS new_pairs
            WHERE has_same_rows$sql$);
        agreement_measures := pgdbscan._execute_query(new_run, format(sql_format, labels_queries[1], labels_queries[2],
            old_run @> '{"has_kinds": true}' AND new_run @> '{"has_kinds": true}'));
    END IF;
    agreement_measures := coalesce(agreement_measures, '{"adjusted_rand_index": null, "changed_kind": null}');
END;
$body$;

-- Creates `cluster_table`, with the cluster_id, size and center of each cluster of a stored run, and its number from 0.
CREATE OR REPLACE FUNCTION pgdbscan._create_cluster_table(plan jsonb, cluster_table text) RETURNS void LANGUAGE plpgsql AS $body$
DECLARE
    sql_format text;
BEGIN
    plan := pgdbscan._plan_members(plan);
    sql_format := pgdbscan._qualify_names(plan, format($sql$CREATE TEMPORARY TABLE %%s AS WITH %%s
        SELECT cluster_id, (row_number() OVER (ORDER BY cluster_id))::integer - 1 AS number, size,
            %s(st_setsrid(st_makepoint(x, y), %%s), %%s) AS center
        FROM (SELECT cluster_id, count(*) AS size FROM clustered GROUP BY 1) AS sizes LEFT JOIN centers USING (cluster_id)$sql$,
        CASE WHEN plan#>'{outline_plane,srid}' = '0' THEN 'st_setsrid' ELSE 'st_transform' END));
    PERFORM pgdbscan._execute_statement(plan, format(sql_format, cluster_table, plan->>'summary_ctes',
        plan#>>'{outline_plane,srid}', plan#>>'{outline_plane,source_srid}'));
    EXECUTE format('ANALYZE %s (cluster_id, number)', cluster_table);
END;
$body$;

-- Matches the clusters of the runs "old" and "new" in `compared_runs`, and creates "copy_table" with the rows of the comparison.
CREATE OR REPLACE FUNCTION pgdbscan._create_change_table(plan jsonb, compared_runs jsonb) RETURNS void LANGUAGE plpgsql AS $body$
DECLARE
    name_format text := replace(plan->>'copy_table', '_rows_', '_%s_');
    compared record;
    stored_members text;
    cluster_count integer;
    changes_sql text;
BEGIN
    FOR compared IN SELECT key AS side, value AS run FROM jsonb_each(compared_runs) LOOP
        PERFORM pgdbscan._create_cluster_table(compared.run, format(name_format, compared.side));
        stored_members := pgdbscan._build_stored_members_query(compared.run);
        PERFORM pgdbscan._create_footprint_table(compared.run, format(name_format, compared.side || '_cells'));
        PERFORM pgdbscan._insert_footprints(CASE WHEN compared.run->'measure' = plan->'measure' THEN compared.run
            ELSE compared.run - ARRAY['semi_axes', 'eps'] || plan END, format(name_format, compared.side || '_cells'), stored_members);
    END LOOP;
    PERFORM pgdbscan._pair_footprints(plan, format(name_format, 'old_cells'), format(name_format, 'new_cells'),
        compared_runs#>'{old,group_by}' = compared_runs#>'{new,group_by}', format(name_format, 'pairs'));
    EXECUTE format('SELECT count(*) FROM %s', format(name_format, 'new')) INTO cluster_count;
    plan := pgdbscan._match_clusters(plan || jsonb_build_object('run', jsonb_build_object('clusters', cluster_count)), format(
        'SELECT number, old_id, is_part, false, priority FROM %s JOIN %s ON cluster_id = new_id UNION ALL SELECT NULL, cluster_id, false, false, NULL FROM %s',
        format(name_format, 'pairs'), format(name_format, 'new'), format(name_format, 'old')));
    changes_sql := pgdbscan._build_changes_query(plan, format(name_format, 'old'), format(name_format, 'new'));
    EXECUTE format('CREATE TEMPORARY TABLE %s AS %s', plan->>'copy_table', changes_sql);
    EXECUTE 'DROP TABLE ' || (
        SELECT string_agg(format(name_format, table_purpose), ', ') FROM unnest('{old,new,old_cells,new_cells,pairs,ids}'::text[]) AS table_purpose);
END;
$body$;

-- Returns the query for the rows of a comparison, from the tables of `_create_cluster_table` and from "id_changes".
CREATE OR REPLACE FUNCTION pgdbscan._build_changes_query(plan jsonb, old_clusters text, new_clusters text, OUT change_rows text)
LANGUAGE plpgsql AS $body$
BEGIN
    change_rows := pgdbscan._qualify_names(plan, format($sql$
        WITH assigned AS (
            SELECT cluster_id AS new_id, kept_id FROM %%2$s
            JOIN (SELECT generate_subscripts(kept, 1) - 1, unnest(kept) FROM %%3$s) AS kept_ids (number, kept_id) USING (number)
        ), changes (old_id, new_id, change) AS (
            SELECT coalesce(split_from, cluster_id), new_id,
                CASE WHEN cluster_id IS NOT NULL THEN 'persisted' WHEN split_from IS NULL THEN 'born' ELSE 'split' END
            FROM assigned LEFT JOIN %%1$s ON cluster_id = kept_id
                LEFT JOIN (SELECT unnest(split_id), unnest(split_from) FROM %%3$s) AS splits (kept_id, split_from) USING (kept_id)
            UNION ALL
            SELECT old_id, new_id, CASE WHEN new_id IS NULL THEN 'retired' ELSE 'merged' END
            FROM (SELECT unnest(retired) FROM %%3$s) AS retirements (old_id)
                LEFT JOIN (SELECT unnest(merged_id), unnest(merged_into) FROM %%3$s) AS merges (old_id, kept_id) USING (old_id)
                LEFT JOIN assigned USING (kept_id))
        SELECT old_id, new_id, old.size AS old_size, new.size AS new_size, %1$s AS shift, change,
            old.center::geometry(Point, %2$s) AS old_center, new.center::geometry(Point, %2$s) AS new_center
        FROM changes LEFT JOIN %%1$s AS old ON old.cluster_id = old_id LEFT JOIN %%2$s AS new ON new.cluster_id = new_id ORDER BY 1, 2$sql$,
        CASE WHEN plan->>'crs' IN ('lonlat', 'world') OR plan ? 'semi_axes'
            THEN format('st_distance(st_transform(old.center, %1$s)::geography, st_transform(new.center, %1$s)::geography)', plan->>'lonlat_srid')
            ELSE format('st_distance(old.center, new.center) * %L::float8', coalesce(plan->>'unit_size', '1')) END,
        coalesce(plan->>'srid', '0')));
    change_rows := format(change_rows, old_clusters, new_clusters, plan->>'id_changes');
END;
$body$;

-- Writes "copy_table" to the table into. Either id can be NULL, so it has no primary key, and all its rows are replaced.
CREATE OR REPLACE FUNCTION pgdbscan._write_comparison(INOUT plan jsonb, compared_runs jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    change_table text := plan->>'copy_table';
BEGIN
    plan := plan || jsonb_build_object(
        'options', (plan->'options') - ARRAY['trust', 'can_restart', 'old_column', 'new_column'] || jsonb_build_object('output', 'compare',
            'old_labels', compared_runs#>'{old,labels_name}', 'new_labels', compared_runs#>'{new,labels_name}'),
        'label_runs', (SELECT jsonb_object_agg(value->>'labels_name', value#>'{label_metadata,run,finished_at}') FROM jsonb_each(compared_runs)),
        'all_inputs', format('(SELECT FROM %s UNION ALL SELECT FROM %s)', compared_runs#>>'{old,labeled_rows}', compared_runs#>>'{new,labeled_rows}'),
        'input_runs', ARRAY(SELECT jsonb_build_object('label_metadata', value->'label_metadata') FROM jsonb_each(compared_runs)),
        'rows', change_table, 'copy_table', 'pg_temp.pgdbscan_rows_' || replace(gen_random_uuid()::text, '-', ''),
        'row_columns', '[]'::jsonb, 'not_null_column', 'change');
    PERFORM pgdbscan._check_identifier_lengths(plan);
    plan := pgdbscan._lock_target(plan);
    plan := pgdbscan._describe_output(plan);
    plan := plan || jsonb_build_object('labels', 'TABLE ' || (plan->>'stage'));
    plan := pgdbscan._prepare_output_table(plan, '*');
    plan := plan || jsonb_build_object('finish_statements', CASE WHEN plan @> '{"rewrite": true}'
        THEN jsonb_build_array('DELETE FROM ' || (plan->>'target'), format('INSERT INTO %s %s', plan->>'target', plan->>'labels'))
        -- This replaces the statement that adds the primary key. Without either, a published table would refuse the DELETE.
        ELSE jsonb_set(plan->'finish_statements', '{-1}', to_jsonb(format('ALTER TABLE %s REPLICA IDENTITY FULL', plan->>'target'))) END);
    plan := pgdbscan._write_table(plan, 'TABLE ' || change_table);
    EXECUTE 'DROP TABLE ' || change_table;
END;
$body$;
