-- Drops the output that the options name, and returns the names of all dropped outputs. Labels that have own summaries
-- need the option summaries, which drops those too, or force, which keeps them.
CREATE OR REPLACE FUNCTION pgdbscan._drop_outputs(plan jsonb, OUT dropped_names text[]) LANGUAGE plpgsql AS $body$
DECLARE
    located_plan jsonb;
    dependent_summaries jsonb;
    summary_names text[];
    summary_name text;
BEGIN
    located_plan := pgdbscan._find_metadata(plan || '{"writes": true}');
    -- Other calls accept the source's name for its only label column. Here a mistaken name would destroy data.
    IF located_plan->'metadata' ? 'column' AND NOT plan->'options' ? 'column' AND plan#>>'{options,labels}' !~ '^(("[^"]*"|[^".])+[.]){2}' THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%s is not an output of pgdbscan, but has a label column', located_plan->>'name'),
            HINT = format('To drop that column, name %s.', located_plan->>'labels_name');
    ELSIF (SELECT NOT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = (located_plan->>'relation')::oid) THEN
        RAISE insufficient_privilege USING MESSAGE = format('only the owner of %s may drop it', located_plan->>'labels_name'),
            HINT = 'Run as its owner.';
    END IF;
    dependent_summaries := pgdbscan._find_summaries(located_plan->>'labels_name', (located_plan->>'relation')::oid);
    summary_names := ARRAY(SELECT value->>'output' FROM jsonb_array_elements(dependent_summaries) WHERE value @> '{"is_own": true}');
    IF summary_names <> '{}' AND NOT plan->'options' ?| '{summaries,force}' THEN
        RAISE dependent_objects_still_exist USING HINT = 'Set the option summaries to drop them too, or force to keep them.',
            MESSAGE = format('%s has summaries: %s', located_plan->>'labels_name', array_to_string(summary_names, ', '));
    END IF;
    PERFORM pgdbscan._drop_output(plan);
    dropped_names := ARRAY[located_plan->>'labels_name'];
    IF plan->'options' ? 'summaries' THEN
        FOREACH summary_name IN ARRAY summary_names LOOP
            PERFORM pgdbscan._drop_output(plan || jsonb_build_object('options', jsonb_build_object('labels', summary_name)));
        END LOOP;
        dropped_names := dropped_names || summary_names;
    END IF;
    PERFORM pgdbscan._drop_orphaned_metadata();
END;
$body$;

-- Drops the tracking, and the table or the label columns, of the output that the options name.
CREATE OR REPLACE FUNCTION pgdbscan._drop_output(plan jsonb) RETURNS void LANGUAGE plpgsql AS $body$
DECLARE
    blocking_objects text;
BEGIN
    PERFORM pgdbscan._untrack(plan);
    plan := pgdbscan._find_metadata(plan || '{"writes": true}');
    IF NOT plan->'metadata' ? 'column' AND jsonb_array_length(plan->'outputs') > 1 THEN
        RAISE dependent_objects_still_exist USING HINT = 'Drop those columns first, with the option column.',
            MESSAGE = format('%s has label columns of other runs: %s', plan->>'name', jsonb_path_query_array(plan, '$.outputs[*].column'));
    END IF;
    BEGIN
        EXECUTE CASE WHEN plan->'metadata' ? 'column'
            THEN format('ALTER TABLE %s DROP COLUMN %I%s', plan->>'name', plan#>>'{metadata,column}',
                ', DROP COLUMN ' || quote_ident(plan#>>'{metadata,kind_column}'))
            ELSE 'DROP TABLE ' || (plan->>'name') END;
    EXCEPTION WHEN dependent_objects_still_exist THEN
        GET STACKED DIAGNOSTICS blocking_objects = PG_EXCEPTION_DETAIL;
        RAISE dependent_objects_still_exist USING HINT = 'Drop or change those objects first.',
            MESSAGE = format('%s cannot be dropped: %s', plan->>'labels_name', blocking_objects);
    END;
END;
$body$;
