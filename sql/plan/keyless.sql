-- A source without a key. Its output is self-contained: it has the source's columns, and later calls read only the output.

-- Replaces "from" with a subquery that adds the key pgdbscan_rank, and completes the options so that the run metadata
-- records "keyless" and every copied column.
--
-- The rank is a row's position in a total order of its values, so it does not depend on the physical order. The values that
-- determine the labels come first, so the other columns cannot change a label. The operator *< compares the stored bytes of
-- any type, whatever the session's settings. A rank identifies a row within one run only.
CREATE OR REPLACE FUNCTION pgdbscan._rank_keyless_rows(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    input_names text[] := array_remove(ARRAY[plan->>'geom', plan#>>'{options,weight}', plan#>>'{options,time}', plan#>>'{options,z}'], NULL)
        || ARRAY(SELECT jsonb_array_elements_text(plan#>'{options,group_by}'));
    copied_names text[] := ARRAY(
        SELECT key FROM jsonb_each(plan->'columns')
        WHERE key = ANY (input_names) OR coalesce(plan#>'{options,include}' ? key, plan->'copied_names' ? key, plan->'options' ? 'into') ORDER BY value->'position');
    missing_key_reason text := CASE WHEN plan->'options' ? 'keyless' THEN 'is read without a key'
        ELSE 'has no primary key, no unique index and no column id, fid or gid' END;
    violated_rule record;
BEGIN
    FOR violated_rule IN SELECT * FROM (VALUES
        (plan->'options' ? 'column', 'a label column needs a key', 'Write a self-contained table with the option into.'),
        (NOT (plan->'options' ? 'into' OR plan ? 'returns_no_labels'), 'its labels need the option into',
            'The table into gets the columns of the source with the labels.'),
        (plan->'request' ? 'track', 'track needs a key', 'Use refresh, which runs in full.'),
        (plan @> '{"options": {"keep_ids": true}}', 'keep_ids cannot match its rows', 'Set keep_ids to location.')
    ) AS rules (is_violated, message, hint) WHERE is_violated LOOP
        RAISE invalid_parameter_value USING MESSAGE = format('%s %s, so %s', plan->>'name', missing_key_reason, violated_rule.message),
            HINT = violated_rule.hint || ' If some columns identify a row permanently, name them with the option key' || CASE
                WHEN (SELECT relkind FROM pg_class WHERE oid = (plan->>'relation')::oid) = 'r' AND NOT plan->'columns' ? 'id' THEN format(
                    ', or add one: ALTER TABLE %s ADD COLUMN id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY;', plan->>'name')
                ELSE '.' END;
    END LOOP;
    IF 'pgdbscan_rank' = ANY (copied_names) THEN
        RAISE invalid_parameter_value USING HINT = 'List the other columns with the option include.',
            MESSAGE = 'column "pgdbscan_rank" cannot be copied, because the output of a source without a key has a column of that name';
    END IF;
    plan := plan || jsonb_build_object(
        'from', format('(SELECT pg_catalog.row_number() OVER (ORDER BY %1$s.st_xmin(%2$s::%1$s.box3d), %1$s.st_ymin(%2$s::%1$s.box3d),'
                ' ROW(%3$s) USING OPERATOR(pg_catalog.*<)) AS pgdbscan_rank, %4$s FROM %5$s WHERE %6$s) AS ranked_source',
            plan->>'postgis_schema', plan->>'geometry',
            (SELECT string_agg(quote_ident(copied_name), ', ' ORDER BY array_position(input_names, copied_name), array_position(copied_names, copied_name))
            FROM unnest(copied_names) AS copied_name),
            (SELECT string_agg(quote_ident(copied_name), ', ') FROM unnest(copied_names) AS copied_name), plan->>'from', plan->>'where'),
        'where', 'true', 'is_table', false, 'key', '["pgdbscan_rank"]'::jsonb, 'is_unique_key', true,
        'columns', plan->'columns' || jsonb_build_object('pgdbscan_rank', jsonb_build_object('position', 0, 'type', 'int8', 'sql_type', 'bigint',
            'oid', 'bigint'::regtype::oid::bigint, 'typmod', -1, 'category', 'N', 'is_collatable', false, 'is_deterministic', true)),
        'options', plan->'options' || '{"keyless": true}'
            || CASE WHEN plan->'options' ? 'into' THEN jsonb_build_object('include', copied_names) ELSE '{}' END);
END;
$body$;

-- Points "from" to the copy that was clustered. A second read of the source could rank the rows differently.
CREATE OR REPLACE FUNCTION pgdbscan._use_ranked_copy(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    plan := plan || jsonb_build_object('from', format('(SELECT %s FROM %s) AS ranked_source', (
        SELECT string_agg(format('%s AS %I', row_column->>'alias', row_column->>'name'), ', ')
        FROM jsonb_array_elements(plan->'row_columns') AS row_column WHERE row_column @> '{"is_written": true}'), plan->>'copy_table'));
END;
$body$;
