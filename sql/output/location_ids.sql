-- keep_ids by location. The footprints of an output are in its run metadata, in entries named "footprints <n>" that only
-- its owner can read. They are valid if "run" has "footprints", with their coordinate "space" and their "group_by".

-- Precedes `_finish_run`. Fills the temporary tables "old_footprints" and "new_footprints", and adds the query "cluster_pairs".
CREATE OR REPLACE FUNCTION pgdbscan._pair_by_location(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    old_table text := replace(plan->>'copy_table', '_rows_', '_old_cells_');
    new_table text := replace(plan->>'copy_table', '_rows_', '_new_cells_');
    pair_table text := replace(plan->>'copy_table', '_rows_', '_pairs_');
    old_ids_query text := format('SELECT cluster_id FROM %s WHERE absent_runs = 0', old_table);
    old_grid jsonb := plan#>'{metadata,run,footprints}';
    new_grid jsonb;
    staged_members text;
BEGIN
    PERFORM pgdbscan._create_footprint_table(plan, old_table);
    PERFORM pgdbscan._create_footprint_table(plan, new_table);
    IF old_grid IS NOT NULL THEN
        EXECUTE format('INSERT INTO %1$s SELECT stored.* FROM %2$s AS entry, jsonb_populate_recordset(NULL::%1$s, entry.value) AS stored'
            ' WHERE starts_with(entry.name, ''footprints '')', old_table, plan#>>'{metadata,view}');
    ELSIF plan ? 'old_id' OR plan->'metadata' ? 'parameters' THEN
        old_grid := pgdbscan._derive_footprints(plan, old_table);
        old_ids_query := format('SELECT DISTINCT %1$s::integer FROM %2$s AS old WHERE %1$s >= 0',
            coalesce(plan->>'old_id', 'cluster_id'), plan->>'target');
    END IF;
    new_grid := pgdbscan._describe_grid(plan);
    IF old_grid->>'space' <> new_grid->>'space' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('the footprints of %s are on %s, but this run measures on %s', plan->>'target', old_grid->>'space', new_grid->>'space'),
            HINT = 'Use the previous SRID and measure, or cluster once with ids kept by rows.';
    END IF;
    IF plan->'options' ? 'keyless' THEN
        plan := pgdbscan._use_ranked_copy(plan);
    END IF;
    staged_members := pgdbscan._build_members_query(plan, plan->>'stage', 'old.cluster_id',
        plan->>CASE WHEN plan->'options' ? 'into' THEN 'label_matches_row' ELSE 'same_row' END);
    PERFORM pgdbscan._insert_footprints(plan, new_table, staged_members);
    PERFORM pgdbscan._pair_footprints(plan, old_table, new_table, old_grid->'group_by' = new_grid->'group_by', pair_table);
    plan := plan || jsonb_build_object('old_footprints', old_table, 'new_footprints', new_table,
        'run', jsonb_build_object('footprints', coalesce(old_grid, '{}') || new_grid),
        'cluster_pairs', format('SELECT new_id, old_id, is_part, is_absent, priority FROM %s'
            ' UNION ALL SELECT NULL, *, false, false, NULL FROM (%s) AS old_ids', pair_table, old_ids_query));
END;
$body$;

-- Returns the "space" and the "group_by" of the plan's footprints. A source without rows may have no space.
CREATE OR REPLACE FUNCTION pgdbscan._describe_grid(plan jsonb, OUT grid_description jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    grid_description := jsonb_strip_nulls(jsonb_build_object('group_by', coalesce(plan#>'{options,group_by}', '[]'),
        'space', CASE WHEN plan ? 'semi_axes' THEN 'the spheroid' ELSE 'the plane of SRID ' || (plan->>'srid') END));
END;
$body$;

-- Returns the members for `_insert_footprints`: the source's rows "new" that have an id in the rows "old" of `labels_table`.
CREATE OR REPLACE FUNCTION pgdbscan._build_members_query(plan jsonb, labels_table text, id_sql text, join_sql text, OUT joined_members text)
LANGUAGE plpgsql AS $body$
BEGIN
    joined_members := format('SELECT %1$s::integer AS cluster_id, new.group_hash, new.row_hash, new.member_geometry'
        ' FROM (SELECT %2$s, %3$s AS group_hash, %4$s AS member_geometry FROM %5$s WHERE %6$s) AS new JOIN %7$s AS old ON %8$s WHERE %1$s >= 0',
        id_sql, plan->>'select', coalesce(plan->>'group_hash', '0::bigint'), plan->>'geometry', plan->>'from', plan->>'where', labels_table, join_sql);
END;
$body$;

-- Returns the members for `_insert_footprints` from the plan of a stored run.
CREATE OR REPLACE FUNCTION pgdbscan._build_stored_members_query(plan jsonb, OUT labeled_members text) LANGUAGE plpgsql AS $body$
BEGIN
    labeled_members := format('SELECT pgdbscan_cluster AS cluster_id, %s AS group_hash, %s AS row_hash, %s AS member_geometry'
        ' FROM %s AND pgdbscan_cluster IS NOT NULL',
        coalesce(plan->>'group_hash', '0::bigint'), plan->>'row_hash', plan->>'geometry', plan->>'labeled_rows');
END;
$body$;

-- Fills `derived_table` from the rows of an output that has no footprints, and returns their grid. Stale labels are used
-- if they pass the guard of keep_ids. Otherwise all ids would be retired, which needs the option force.
CREATE OR REPLACE FUNCTION pgdbscan._derive_footprints(plan jsonb, derived_table text, OUT derived_grid jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    old_plan jsonb := plan;
    old_members text;
    allows_stale boolean;
BEGIN
    FOREACH allows_stale IN ARRAY '{false,true}'::boolean[] LOOP
        BEGIN
            IF plan->'metadata' ? 'parameters' THEN
                old_plan := pgdbscan._plan_stored_run(jsonb_build_object('search_path', plan->'search_path', 'options', jsonb_strip_nulls(
                    jsonb_build_object('labels', plan->'target', 'column', plan#>'{options,column}', 'allow_stale', allows_stale))));
                old_members := pgdbscan._build_stored_members_query(old_plan);
            ELSE  -- Another tool wrote the ids.
                old_members := pgdbscan._build_members_query(plan, plan->>'target', plan->>'old_id', plan->>'label_matches_row');
            END IF;
            IF allows_stale THEN
                old_plan := pgdbscan._check_key_continuity(old_plan || jsonb_build_object('metadata', plan->'metadata',
                    'target', plan->'target', 'old_id', plan->'old_id', 'ids_used', plan->'ids_used'));
            END IF;
            PERFORM pgdbscan._insert_footprints(old_plan, derived_table, old_members);
            EXECUTE format('UPDATE %s SET source_rows = $1', derived_table) USING (plan#>>'{metadata,run,source_rows}')::bigint;
            derived_grid := pgdbscan._describe_grid(old_plan);
            EXIT;
        EXCEPTION WHEN invalid_parameter_value OR insufficient_privilege THEN
            IF allows_stale AND plan->'ids_used' IS DISTINCT FROM '0' AND NOT plan @> '{"options": {"force": true}}' THEN
                RAISE invalid_parameter_value USING
                    MESSAGE = format('%s has no footprints yet, and they cannot be derived from its rows: %s', plan->>'target', SQLERRM),
                    HINT = 'Keep ids by location once while the source has the old rows. To start with new ids, set the option force.';
            END IF;
        END;
    END LOOP;
END;
$body$;

-- Follows `_finish_output`. Stores the new footprints under the kept ids, and the unmatched old ones until they have been
-- absent for more than max_absent_runs. A run counts as an absence only if the source changed, it found a cluster, and it
-- read at least half as many rows as the footprint's run, so neither a retry nor a failed load expires an id.
CREATE OR REPLACE FUNCTION pgdbscan._write_footprints(plan jsonb, previous_run jsonb) RETURNS void LANGUAGE plpgsql AS $body$
DECLARE
    max_absent_runs constant integer := 3;
BEGIN
    -- absent_runs is 0 for a present cluster, and otherwise 1 plus the number of absences.
    EXECUTE format($sql$
        WITH kept_ids AS (SELECT generate_subscripts(kept, 1) - 1 AS cluster_id, unnest(kept) AS kept_id FROM %4$s), footprints AS (
            SELECT kept_id AS cluster_id, group_hash, digest, level, size, xs::text, ys::text, zs::text, counts::text, 0 AS absent_runs, $1 AS source_rows
            FROM %3$s JOIN kept_ids USING (cluster_id)
            UNION ALL
            SELECT cluster_id, group_hash, digest, level, size, xs::text, ys::text, zs::text, counts::text,
                greatest(absent_runs, 1) + ($2 AND 2 * $1 >= coalesce(source_rows, 0))::integer, source_rows
            FROM %2$s AS old WHERE NOT EXISTS (SELECT FROM kept_ids WHERE kept_id = old.cluster_id))
        INSERT INTO %1$s SELECT 'footprints ' || batch_number, jsonb_agg(footprint) FROM (
            SELECT footprints AS footprint, sum(length(xs) + 50) OVER (ORDER BY cluster_id) / 1000000 AS batch_number
            FROM footprints WHERE absent_runs <= $3 + 1) AS batches
        GROUP BY batch_number$sql$, plan#>>'{metadata,view}', plan->>'old_footprints', plan->>'new_footprints', plan->>'id_changes')
    USING (plan#>>'{run,source_rows}')::bigint,
        plan#>'{run,clusters}' > '0' AND plan#>'{run,checksum}' IS DISTINCT FROM previous_run->'checksum', max_absent_runs;
    EXECUTE format('DROP TABLE %s, %s', plan->>'old_footprints', plan->>'new_footprints');
END;
$body$;
