-- Finds outputs and their dependencies in the catalog. It waits for no run, and executes nothing that run metadata names.

-- Returns the outputs that the role may read, ordered by name, in the relations `searched_oids`, or in all if that is NULL.
-- Each is as `_describe_stored_output` returns it.
CREATE OR REPLACE FUNCTION pgdbscan._search_outputs(searched_oids oid[], OUT readable_outputs jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    candidate_oid oid;
    relation_plan jsonb;
    candidate_output jsonb;
    described_output jsonb;
BEGIN
    readable_outputs := '[]';
    FOR candidate_oid IN
        SELECT oid FROM pg_class
        WHERE relkind IN ('r', 'p') AND (searched_oids IS NULL OR oid = ANY (searched_oids)) AND oid IN (
                SELECT refobjid FROM pg_class AS marker JOIN pg_depend ON classid = marker.tableoid AND objid = marker.oid
                WHERE marker.relname ~ '^_pgdbscan_' AND marker.relkind = 'S' AND deptype = 'a'
                UNION SELECT objoid FROM pg_description
                WHERE classoid = 'pg_class'::regclass AND objoid >= 16384 AND description ~ '^[{].*"pgdbscan": 1[,}]')
            AND has_schema_privilege(relnamespace, 'USAGE') AND NOT pg_is_other_temp_schema(relnamespace)
            AND has_any_column_privilege(oid, 'SELECT')
        ORDER BY oid::regclass::text COLLATE "C"
    LOOP
        relation_plan := pgdbscan._list_outputs('{}', candidate_oid::text);
        FOR candidate_output IN
            SELECT value FROM jsonb_array_elements(relation_plan->'outputs') WHERE EXISTS (
                SELECT FROM pg_attribute WHERE attrelid = candidate_oid AND attname = coalesce(value->>'marked_column', value->>'column', 'cluster_id')
                    AND has_column_privilege(attrelid, attnum, 'SELECT'))
            ORDER BY value->>'column' COLLATE "C" NULLS FIRST
        LOOP
            BEGIN
                PERFORM set_config('lock_timeout', '1s', true);
                relation_plan := pgdbscan._load_metadata(relation_plan, coalesce(candidate_output->>'column', ''));
                described_output := pgdbscan._describe_stored_output(relation_plan->'metadata');
                RAISE SQLSTATE 'P0DBS';  -- Releases the locks on the metadata relations, and restores lock_timeout.
            EXCEPTION
                WHEN SQLSTATE 'P0DBS' THEN NULL;
                WHEN OTHERS THEN  -- One output, which may be another role's, must neither fail nor block the search.
                    described_output := pgdbscan._describe_stored_output(
                        candidate_output - ARRAY['parameters', 'run'] || jsonb_build_object('error', SQLERRM));
            END;
            readable_outputs := readable_outputs || described_output;
        END LOOP;
    END LOOP;
END;
$body$;

-- Returns the columns of list_outputs for `stored_metadata`, which is as `_load_metadata` sets it, and its "relation".
-- "labels" lists the names of the labels that a summary, an assignment or a comparison was computed from.
CREATE OR REPLACE FUNCTION pgdbscan._describe_stored_output(stored_metadata jsonb, OUT output_entry jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    PERFORM (stored_metadata#>>'{run,finished_at}')::timestamptz;
    output_entry := jsonb_build_object(
        'output', concat_ws('.', (stored_metadata->>'relation')::oid::regclass, stored_metadata->>'column'),
        'algorithm', CASE WHEN stored_metadata ? 'parameters'
            THEN coalesce(stored_metadata#>>'{parameters,output}', stored_metadata#>>'{parameters,algorithm}', 'dbscan') END,
        'source', stored_metadata#>>'{parameters,source}',
        'labels', array_remove(ARRAY[stored_metadata#>>'{parameters,labels}', stored_metadata#>>'{parameters,old_labels}',
            nullif(stored_metadata#>>'{parameters,new_labels}', stored_metadata#>>'{parameters,old_labels}')], NULL),
        'rows', coalesce(stored_metadata#>>'{run,source_rows}', stored_metadata#>>'{run,rows}')::bigint,
        'finished_at', stored_metadata#>>'{run,finished_at}',
        'error', stored_metadata->>'error', 'relation', stored_metadata->'relation', 'label_marker', stored_metadata#>>'{run,label_marker}');
END;
$body$;

-- Returns the readable summaries of the labels `summarized_name`, which are in the relation `summarized_oid`. A summary has
-- "is_own" if the role may update it, and its owner is that of the labels or has the role's privileges. Any role can write
-- a summary of labels that it may read, so no other summary is refreshed or dropped with them.
CREATE OR REPLACE FUNCTION pgdbscan._find_summaries(summarized_name text, summarized_oid oid, OUT found_summaries jsonb)
LANGUAGE plpgsql AS $body$
DECLARE
    summary_oids oid[] := ARRAY(SELECT attrelid FROM pg_attribute WHERE attname = 'outline');
BEGIN
    found_summaries := '[]';
    IF summary_oids <> '{}' THEN
        found_summaries := pgdbscan._search_outputs(summary_oids);
        found_summaries := to_jsonb(ARRAY(
            SELECT jsonb_build_object('output', value->'output', 'is_own', has_table_privilege(summary_class.oid, 'UPDATE')
                AND (summary_class.relowner = labels_class.relowner OR pg_has_role(summary_class.relowner, current_user, 'USAGE')))
            FROM jsonb_array_elements(found_summaries) JOIN pg_class AS summary_class ON summary_class.oid = (value->>'relation')::oid
                JOIN pg_class AS labels_class ON labels_class.oid = summarized_oid
            WHERE value->>'algorithm' = 'summarize' AND value->'labels' ? summarized_name AND NOT EXISTS (
                SELECT FROM pg_class AS marker JOIN pg_depend ON classid = marker.tableoid AND objid = marker.oid
                WHERE marker.relname = value->>'label_marker' AND deptype = 'a' AND refobjid <> summarized_oid)
            ORDER BY value->>'output' COLLATE "C"));
    END IF;
END;
$body$;

-- Returns "stale" and "reason" for the summary, assignment or comparison with the metadata `analysis_metadata`.
-- "stale" is null if there is no evidence either way. A run of the labels is identified by its finished_at.
CREATE OR REPLACE FUNCTION pgdbscan._compare_label_runs(analysis_metadata jsonb, OUT staleness jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    analysis_entry jsonb;
    input_name text;
    input_oids oid[];
    input_outputs jsonb;
    input_entry jsonb;
    recorded_time text;
    input_states jsonb := '[]';
BEGIN
    analysis_entry := pgdbscan._describe_stored_output(analysis_metadata);
    FOR input_name IN SELECT jsonb_array_elements_text(analysis_entry->'labels') LOOP
        input_oids := ARRAY(SELECT oid FROM pg_class WHERE relkind IN ('r', 'p') AND starts_with(input_name || '.', oid::regclass::text || '.'));
        input_outputs := pgdbscan._search_outputs(input_oids);
        input_entry := (SELECT value FROM jsonb_array_elements(input_outputs) WHERE value->>'output' = input_name LIMIT 1);
        recorded_time := analysis_metadata#>>ARRAY['run', 'label_runs', input_name];
        input_states := input_states || CASE
            WHEN input_entry IS NULL AND EXISTS (SELECT FROM pg_class WHERE oid = ANY (input_oids)
                AND NOT (has_table_privilege(oid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE')))
                THEN jsonb_build_object('reason', format('role %I may not read its labels %s', current_user, input_name))
            WHEN input_entry IS NULL
                THEN jsonb_build_object('stale', true, 'reason', format('its labels %s were dropped, renamed or replaced', input_name))
            WHEN input_entry->>'finished_at' IS NULL
                THEN jsonb_build_object('reason', format('its labels %s have no readable run time', input_name))
            WHEN input_entry->>'finished_at' = recorded_time THEN '{"stale": false}'
            -- Format 1 has no time, but the release that wrote it could not read labels that have one.
            WHEN recorded_time IS NOT NULL
                OR (input_entry->>'finished_at')::timestamptz > coalesce(analysis_entry->>'finished_at', '-infinity')::timestamptz
                THEN jsonb_build_object('stale', true, 'reason', format('its labels %s were rewritten at %s', input_name, input_entry->>'finished_at'))
            -- The labels are older, but another table may have been renamed to their name since.
            ELSE jsonb_build_object('reason', format('it does not record which run of %s it was computed from', input_name)) END;
    END LOOP;
    staleness := coalesce(
        (SELECT value FROM jsonb_array_elements(input_states) ORDER BY value @> '{"stale": true}' DESC, value ? 'stale' LIMIT 1),
        '{"reason": "it does not record its labels"}');
END;
$body$;

-- Returns the result of `_search_outputs` for all relations.
CREATE OR REPLACE FUNCTION pgdbscan._list_readable_outputs(OUT all_outputs jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    all_outputs := pgdbscan._search_outputs(NULL);
END;
$body$;
