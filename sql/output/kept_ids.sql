-- Adds "ids_used" and "old_id", which keep_ids needs from the existing output. `id_column_sql` is its quoted cluster id
-- column, or NULL if it has none.
CREATE OR REPLACE FUNCTION pgdbscan._prepare_ids(INOUT plan jsonb, id_column_sql text) LANGUAGE plpgsql AS $body$
<<step>>
BEGIN
    plan := plan || jsonb_strip_nulls(jsonb_build_object('ids_used', plan#>'{metadata,run,ids_used}'));
    EXIT step WHEN id_column_sql IS NULL OR NOT plan->'options' ? 'keep_ids';
    IF plan @> '{"is_owner": false}' THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('only the owner of %s may keep its ids', plan->>'target'),
            HINT = 'Run as its owner, or write a label table of your own.';
    END IF;
    PERFORM pgdbscan._execute_query(plan, format('SELECT NULL::pg_catalog.jsonb FROM %s AS old, %s AS new WHERE %s AND old.%s >= 0 LIMIT 0',
        plan->>'target', plan->>'stage', plan->>'same_key', id_column_sql));
    plan := plan || jsonb_build_object('old_id', 'old.' || id_column_sql);
EXCEPTION WHEN invalid_parameter_value THEN
    NULL;  -- the table will be overwritten, and has no ids for these keys
END;
$body$;

-- Matches the new clusters, which are numbered from 0, with old ids, greedily by priority. Unmatched clusters get new ids.
-- `pairs_query` selects a new number, an old id, whether the pair shows a merge or a split, whether the old id was absent
-- from the previous run, and the priority. An old id without a pair has a NULL number.
--
-- The single row of the temporary table "id_changes" lists the ids by number, and the born, retired, merged and split ids,
-- as arrays, which can be larger than a jsonb value. The caller reads and drops it.
CREATE OR REPLACE FUNCTION pgdbscan._match_clusters(INOUT plan jsonb, pairs_query text) LANGUAGE plpgsql AS $body$
DECLARE
    id_table text := replace(plan->>'copy_table', '_rows_', '_ids_');
    kept_ids integer[] := array_fill(NULL::integer, ARRAY[(plan#>>'{run,clusters}')::integer], ARRAY[0]);
    next_id bigint := coalesce((plan->>'ids_used')::bigint, 0);
    first_new_id bigint;
    -- One entry for each pair, by priority.
    staged_numbers integer[];
    old_ids integer[];
    old_id_ranks integer[];  -- the dense ranks of old_ids
    shows_change boolean[];
    was_absent boolean[];
    is_inherited boolean[];
BEGIN
    IF pairs_query IS NOT NULL THEN
        EXECUTE format($sql$
            SELECT array_agg(staged_number), array_agg(id), array_agg(id_rank), array_agg(is_part), array_agg(is_absent) FROM (
                SELECT *, dense_rank() OVER (ORDER BY id)::integer AS id_rank
                FROM (%s) AS pairs (staged_number, id, is_part, is_absent, priority) ORDER BY priority, id, staged_number) AS ordered$sql$,
            pairs_query) INTO staged_numbers, old_ids, old_id_ranks, shows_change, was_absent;
    END IF;
    is_inherited := array_fill(false, ARRAY[coalesce(cardinality(old_ids), 0)]);
    FOR pair_index IN 1..cardinality(is_inherited) LOOP
        next_id := greatest(next_id, old_ids[pair_index] + 1::bigint);
        IF staged_numbers[pair_index] IS NOT NULL AND kept_ids[staged_numbers[pair_index]] IS NULL AND NOT is_inherited[old_id_ranks[pair_index]] THEN
            kept_ids[staged_numbers[pair_index]] := old_ids[pair_index];
            is_inherited[old_id_ranks[pair_index]] := true;
        END IF;
    END LOOP;
    first_new_id := next_id;
    FOR staged_number IN 0..cardinality(kept_ids) - 1 LOOP
        CONTINUE WHEN kept_ids[staged_number] IS NOT NULL;
        IF next_id > 2147483647 THEN
            RAISE invalid_parameter_value USING MESSAGE = format('%s has no unused cluster ids left', plan->>'target'),
                HINT = 'Drop it, and cluster again.';
        END IF;
        kept_ids[staged_number] := next_id;
        next_id := next_id + 1;
    END LOOP;

    plan := plan || jsonb_build_object('ids_used', next_id, 'id_changes', id_table);
    EXECUTE format($sql$
        CREATE TEMPORARY TABLE %s ON COMMIT DROP AS
        WITH cluster_pairs AS (
            SELECT *, is_absent AND new_id = old_id AS has_returned
            FROM unnest($1, $2, $3, $4, $9) WITH ORDINALITY AS pairs (staged_number, old_id, old_id_rank, is_part, is_absent, priority)
            LEFT JOIN (SELECT generate_subscripts($5, 1), unnest($5)) AS assigned_ids (staged_number, new_id) USING (staged_number)
            JOIN (SELECT generate_subscripts($6, 1), unnest($6)) AS inheritance (old_id_rank, is_inherited) USING (old_id_rank)
        ), present_pairs AS (SELECT * FROM cluster_pairs WHERE NOT is_absent),
        births (new_id) AS (SELECT new_id FROM cluster_pairs WHERE has_returned UNION ALL SELECT generate_series($7, $8 - 1)::integer)
        SELECT ARRAY(SELECT unnest($5)) AS kept, ARRAY(TABLE births ORDER BY 1) AS born,
            ARRAY(SELECT DISTINCT old_id FROM present_pairs WHERE NOT is_inherited ORDER BY old_id) AS retired, merges.*, splits.*
        FROM (SELECT array_agg(old_id) AS merged_id, array_agg(new_id) AS merged_into FROM (
                SELECT DISTINCT ON (old_id) * FROM present_pairs WHERE is_part AND NOT is_inherited ORDER BY old_id, priority) AS pairs) AS merges,
            (SELECT array_agg(new_id) AS split_id, array_agg(old_id) AS split_from FROM (
                SELECT DISTINCT ON (new_id) * FROM (
                    SELECT new_id, old_id, priority FROM present_pairs WHERE is_part AND new_id >= $7
                    UNION ALL
                    SELECT new_id, old_id, priority FROM present_pairs WHERE is_part AND new_id IN (SELECT new_id FROM cluster_pairs WHERE has_returned)
                ) AS parts ORDER BY new_id, priority) AS pairs) AS splits$sql$,
        id_table) USING staged_numbers, old_ids, old_id_ranks, shows_change, kept_ids, is_inherited, first_new_id, next_id, was_absent;
END;
$body$;

-- Gives each staged cluster the id of the old cluster with which it shares the most rows, or that "cluster_pairs" selects.
-- Afterwards "stage" has those ids.
CREATE OR REPLACE FUNCTION pgdbscan._keep_ids(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    numbered_table text := replace(plan->>'copy_table', '_rows_', '_numbered_');
    -- A border row can move between two clusters that stay separate, so only a core row shows a merge or a split.
    row_pairs text := CASE WHEN plan ? 'old_id' THEN format($sql$
        SELECT new.cluster_id, %1$s::integer, bool_or(new.kind = 'core'), false, -count(*)
        FROM %2$s AS old LEFT JOIN %3$s AS new ON %4$s AND new.cluster_id IS NOT NULL WHERE %1$s >= 0 GROUP BY 1, 2$sql$,
        plan->>'old_id', coalesce(plan->>'old_rows', plan->>'target'), plan->>'stage', plan->>'same_key') END;
BEGIN
    plan := pgdbscan._match_clusters(plan, coalesce(plan->>'cluster_pairs', row_pairs));
    IF plan->'stage' <> plan->'target' THEN  -- a view takes the stage's name, which avoids rewriting its rows
        EXECUTE format('ALTER TABLE %s RENAME TO %s', plan->>'stage', split_part(numbered_table, '.', 2));
        EXECUTE format('CREATE TEMPORARY VIEW %s AS SELECT %s FROM %s AS new',
            plan->>'stage', (
                SELECT string_agg(CASE attname
                    WHEN 'cluster_id' THEN format('(ARRAY(SELECT unnest(kept) FROM %s))[new.cluster_id + 1] AS cluster_id', plan->>'id_changes')
                    ELSE format('new.%I', attname) END, ', ' ORDER BY attnum)
                FROM pg_attribute WHERE attrelid = numbered_table::regclass AND attnum > 0),
            numbered_table);
    END IF;
END;
$body$;
