-- Plans a refresh. "tracking" is the id of the labels in pgdbscan.tracking, if they are tracked. "full_run_reason" says why a
-- full run is required, and "needs_triggers" that `_create_triggers` must run first.
CREATE OR REPLACE FUNCTION pgdbscan._plan_refresh(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
<<step>>
DECLARE
    tracking_row record;
    trigger_spec jsonb;
BEGIN
    plan := pgdbscan._plan_stored_run(plan || '{"writes": true}');
    plan := pgdbscan._describe_inputs(plan);
    plan := plan || jsonb_build_object('full_run_reason', coalesce(plan->>'tracking_limitation', 'the labels are not tracked'),
        'needs_triggers', plan->>'tracking_limitation' IS NULL AND plan->'request' ? 'track');
    plan := pgdbscan._find_tracking(plan);
    EXIT step WHEN NOT plan ? 'tracking' OR plan->>'tracking_limitation' IS NOT NULL;

    SELECT * INTO tracking_row FROM pgdbscan.tracking AS tracked WHERE tracked.id = (plan->>'tracking')::uuid;
    trigger_spec := pgdbscan._describe_triggers(plan);
    plan := plan || jsonb_build_object(
        'needs_triggers', tracking_row.watch <> trigger_spec->'watch' AND (plan->'request' ? 'track' OR trigger_spec @> '{"is_owner": true}'),
        'full_run_reason', CASE
            WHEN NOT tracking_row.watch->'family' @> to_jsonb((plan->>'relation')::oid)
                THEN 'the source was dropped and recreated, or restored from a dump'
            WHEN tracking_row.labels <> (plan->>'target')::regclass THEN 'the label table was dropped and recreated'
            WHEN tracking_row.watch->'family' <> plan->'source_tables' THEN 'the source has different partitions'
            WHEN tracking_row.state->'parameters' <> plan->'parameters' THEN 'the labels were written with other parameters'
            WHEN tracking_row.watch <> trigger_spec->'watch' THEN 'a trigger was missing, disabled or out of date'
            WHEN tracking_row.state->'tables' IS NULL THEN 'the log does not cover all that changed since the labels were last written'
            WHEN tracking_row.state->'tables' <> plan#>'{state,tables}' THEN 'the source was truncated, rewritten or altered'
            WHEN tracking_row.state <> plan->'state' THEN 'the definition of the filter or a derived column has changed' END);
END;
$body$;

-- Adds "tracking" if the output, or a dropped output with the same name, is tracked.
CREATE OR REPLACE FUNCTION pgdbscan._find_tracking(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    output_table oid := to_regclass(plan->>'target');
BEGIN
    -- Any role could have created a schema named pgdbscan, so it is read only for track or if a tracking trigger exists.
    IF plan->'request' ? 'track'
        OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid IN ((plan->>'relation')::oid, output_table) AND tgname ~ '^pgdbscan_')
    THEN
        IF to_regclass('pgdbscan.tracking') IS NOT NULL THEN
            plan := plan || coalesce((
                SELECT jsonb_build_object('tracking', tracked.id) FROM pgdbscan.tracking AS tracked
                WHERE (tracked.labels = output_table OR tracked.name = concat_ws('.', plan->>'target', tracked.label_column))
                    AND tracked.label_column IS NOT DISTINCT FROM plan#>>'{options,column}'
                ORDER BY tracked.labels = output_table DESC LIMIT 1), '{}');
        END IF;
    END IF;
END;
$body$;

-- For a run that is not a refresh: empties the log of a tracked output. It precedes the read of the source, which therefore
-- includes the deleted changes. It never waits or fails: if a writer trims the log, that writer's marker forces a full refresh.
CREATE OR REPLACE FUNCTION pgdbscan._drain_change_log(plan jsonb) RETURNS void LANGUAGE plpgsql AS $body$
BEGIN
    plan := pgdbscan._find_tracking(plan);
    IF plan ? 'tracking' AND pg_try_advisory_xact_lock(hashtextextended('pgdbscan change log ' || (plan->>'tracking'), 0)) THEN
        BEGIN
            DELETE FROM pgdbscan.changes AS logged WHERE logged.tracking = (plan->>'tracking')::uuid;
        EXCEPTION WHEN serialization_failure THEN
            NULL;  -- Another transaction deleted the entries after this REPEATABLE READ snapshot.
        END;
    END IF;
END;
$body$;

-- For a run that is not a refresh: forces the next refresh to run in full, unless this run has the same inputs as the last refresh.
CREATE OR REPLACE FUNCTION pgdbscan._validate_tracking(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    plan := pgdbscan._find_tracking(plan);
    IF plan ? 'tracking' THEN
        plan := pgdbscan._describe_inputs(plan);
        UPDATE pgdbscan.tracking AS tracked SET state = tracked.state - 'tables'
        WHERE tracked.id = (plan->>'tracking')::uuid AND (plan->>'tracking_limitation' IS NOT NULL OR tracked.state <> plan->'state'
            OR current_setting('transaction_isolation') !~ '^read');  -- Its snapshot may predate that refresh.
    END IF;
END;
$body$;

-- Returns the triggers of the plan's tracking: "script" creates them, "prefix" starts their names, "is_owner" says
-- whether this role may create them, and "watch" is a fingerprint that changes if one is missing or altered.
CREATE OR REPLACE FUNCTION pgdbscan._describe_triggers(plan jsonb, OUT trigger_spec jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    prefix text := 'pgdbscan_' || left(plan->>'tracking', 8) || '_';
    source_tables oid[] := ARRAY(SELECT jsonb_array_elements_text(plan->'source_tables'));
    label_table oid := (plan->>'target')::regclass;
    label_columns text[] := array_remove(ARRAY[plan#>>'{options,column}', plan#>>'{options,kind_column}'], NULL);
    marker_arguments text := format('%L, %L, %L', plan->>'tracking', plan->>'relation', label_table);
    row_arguments text := format('%s, %L, %L, %L, %L, %L', marker_arguments,
        ARRAY(SELECT attname || ' ' || atttypid FROM pg_attribute
            WHERE attrelid = (plan->>'relation')::oid AND (plan->'watched_columns' ? attname OR attname = ANY (label_columns)) ORDER BY 1),
        (SELECT 'ARRAY[' || string_agg(format('%I::text', column_name), ', ') || ']' FROM jsonb_array_elements_text(plan->'key') AS column_name),
        -- A cast to geometry would require USAGE on its schema. The INSERT into the log casts bytea implicitly.
        quote_ident(plan->>'geom') || CASE WHEN plan @> '{"is_geography": true}' THEN '::bytea' ELSE '' END,
        (SELECT string_agg(quote_ident(column_name), ', ') FROM jsonb_array_elements_text(plan->'watched_columns') AS column_name),
        (SELECT coalesce(string_agg(quote_ident(column_name), ', '), '') FROM unnest(label_columns) AS column_name));
    -- Statement triggers are several times faster, but miss writes through a parent table and logical replication.
    has_parent boolean := EXISTS (SELECT FROM pg_inherits WHERE inhrelid = ANY (source_tables) AND inhparent <> ALL (source_tables));
    statements text[] := ARRAY(
        SELECT format('CREATE TRIGGER %1$I AFTER %3$s ON %2$s %4$s EXECUTE FUNCTION pgdbscan._log_changes(%5$s);'
            ' ALTER TABLE ONLY %2$s ENABLE %6$s TRIGGER %1$I', prefix || name_suffix, oid::regclass, events, clauses, arguments, enable_mode)
        FROM pg_class JOIN (VALUES
            (true, 'insert', 'INSERT', 'REFERENCING NEW TABLE AS new_rows', row_arguments, ''),
            (true, 'update', 'UPDATE', 'REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows', row_arguments, ''),
            (true, 'delete', 'DELETE', 'REFERENCING OLD TABLE AS old_rows', row_arguments, ''),
            (true, 'row', 'INSERT OR UPDATE OR DELETE', 'FOR EACH ROW', row_arguments, CASE WHEN has_parent THEN 'ALWAYS' ELSE 'REPLICA' END),
            (true, 'truncate', 'TRUNCATE', '', marker_arguments, 'ALWAYS'),
            (false, 'edit', 'INSERT OR UPDATE OR DELETE OR TRUNCATE',
                'WHEN (current_setting(''pgdbscan.writing'', true) IS DISTINCT FROM ''true'')', marker_arguments, 'ALWAYS')
        ) AS trigger_types (is_on_source, name_suffix, events, clauses, arguments, enable_mode) ON is_on_source = (oid = ANY (source_tables))
        WHERE oid = ANY (source_tables || label_table) AND NOT (name_suffix = 'row' AND relkind = 'p')
            AND NOT (has_parent AND clauses ~ '^REFERENCING')
        ORDER BY oid, name_suffix);
BEGIN
    trigger_spec := jsonb_build_object('script', array_to_string(statements, '; '), 'prefix', prefix,
        'is_owner', (SELECT bool_and(pg_has_role(relowner, 'USAGE')) FROM pg_class WHERE oid = ANY (source_tables)),
        'watch', jsonb_build_object('family', plan->'source_tables', 'triggers', md5(statements::text), 'versions', ARRAY(
            SELECT concat(xmin, ctid) FROM pg_trigger
            WHERE tgrelid = ANY (source_tables || label_table) AND starts_with(tgname, prefix) ORDER BY oid)));
END;
$body$;

CREATE OR REPLACE FUNCTION pgdbscan._check_trigger_privilege(plan jsonb) RETURNS void LANGUAGE plpgsql AS $body$
DECLARE
    trigger_spec jsonb;
BEGIN
    trigger_spec := pgdbscan._describe_triggers(plan || jsonb_build_object('tracking', gen_random_uuid()));
    IF trigger_spec @> '{"is_owner": false}' THEN
        RAISE insufficient_privilege USING MESSAGE = format('only the owner of %s may create triggers on it', plan->>'name'),
            HINT = 'Run track as a role with the privileges of both owners. The owner of the labels can then refresh them.';
    END IF;
END;
$body$;

-- Replaces the tracking with a new one. CREATE TRIGGER waits for the source's writers, so every later change is logged.
CREATE OR REPLACE FUNCTION pgdbscan._create_triggers(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    old_tracking_id uuid := plan->>'tracking';
    trigger_spec jsonb;
BEGIN
    plan := plan || jsonb_build_object('tracking', gen_random_uuid());
    trigger_spec := pgdbscan._describe_triggers(plan);
    PERFORM pgdbscan._check_trigger_privilege(plan);
    IF plan->'options' ? 'into' THEN  -- This index finds the members of a cluster.
        EXECUTE format('CREATE INDEX %I ON %s (cluster_id) WHERE cluster_id IS NOT NULL', trigger_spec->>'prefix' || 'clusters', plan->>'target');
    END IF;
    PERFORM pgdbscan._remove_tracking(old_tracking_id);
    EXECUTE trigger_spec->>'script';
    trigger_spec := pgdbscan._describe_triggers(plan);
    INSERT INTO pgdbscan.tracking VALUES ((plan->>'tracking')::uuid, plan->>'labels_name', (plan->>'target')::regclass,
        plan#>>'{options,column}', (plan->>'relation')::oid, trigger_spec->'watch', NULL, pg_current_xact_id());
END;
$body$;

-- Removes the triggers, index and log of the tracking `removed_id`, and every tracking whose tables were dropped.
CREATE OR REPLACE FUNCTION pgdbscan._remove_tracking(removed_id uuid) RETURNS void LANGUAGE plpgsql AS $body$
DECLARE
    old_prefix text := 'pgdbscan_' || left(removed_id::text, 8) || '_';
    drop_statement text;
    removed_ids uuid[] := ARRAY(
        SELECT tracked.id FROM pgdbscan.tracking AS tracked
        WHERE tracked.id = removed_id OR NOT EXISTS (SELECT FROM pg_class WHERE oid IN (tracked.labels, tracked.source)));
BEGIN
    FOR drop_statement IN
        SELECT format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass) FROM pg_trigger WHERE starts_with(tgname, old_prefix)
        UNION ALL
        SELECT format('DROP INDEX %s', oid::regclass) FROM pg_class WHERE relname = (old_prefix || 'clusters')::name AND relkind = 'i'
    LOOP
        EXECUTE drop_statement;
    END LOOP;
    DELETE FROM pgdbscan.changes AS logged WHERE logged.tracking = ANY (removed_ids);
    DELETE FROM pgdbscan.tracking AS tracked WHERE tracked.id = ANY (removed_ids);
END;
$body$;

-- Stops tracking the labels that the options name, and returns whether they were tracked. Their tables need not exist.
CREATE OR REPLACE FUNCTION pgdbscan._untrack(plan jsonb, OUT was_tracked boolean) LANGUAGE plpgsql AS $body$
DECLARE
    requested_labels text := plan#>>'{options,labels}';
    requested_column text := plan#>>'{options,column}';
    candidate_names text[];
    tracking_row record;
    lookup_error text;
    path_schemas jsonb;
BEGIN
    was_tracked := false;
    BEGIN
        plan := plan || '{"writes": true}' || jsonb_build_object('options', plan->'options' || '{"trust": true}');
        plan := pgdbscan._find_metadata(plan);
        candidate_names := ARRAY[plan->>'labels_name'];
    EXCEPTION WHEN invalid_parameter_value THEN
        lookup_error := SQLERRM;
        path_schemas := pgdbscan._execute_query(plan, 'SELECT pg_catalog.to_jsonb(pg_catalog.current_schemas(false))');
        candidate_names := requested_labels || ARRAY(
            SELECT concat_ws('.', quote_ident(path_schema), (
                SELECT string_agg(quote_ident(column_name), '.') FROM unnest(parse_ident(requested_labels, false)) AS column_name), requested_column)
            FROM jsonb_array_elements_text(path_schemas || '[null]') AS path_schema);
    END;
    IF to_regclass('pgdbscan.tracking') IS NOT NULL THEN
        FOR tracking_row IN
            SELECT tracked.id FROM pgdbscan.tracking AS tracked
            WHERE tracked.name = ANY (candidate_names) OR concat_ws('.', tracked.labels, tracked.label_column) = ANY (candidate_names)
        LOOP
            PERFORM pgdbscan._remove_tracking(tracking_row.id);
            was_tracked := true;
        END LOOP;
    END IF;
    IF lookup_error IS NOT NULL AND NOT was_tracked THEN
        RAISE invalid_parameter_value USING MESSAGE = lookup_error,
            HINT = 'Use a name from: SELECT name FROM pgdbscan.tracking;';
    END IF;
END;
$body$;

-- Empties the log and stores the state for a full run. It precedes the read of the source, which therefore includes the deleted changes.
CREATE OR REPLACE FUNCTION pgdbscan._reset_tracking(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    DELETE FROM pgdbscan.changes AS logged WHERE logged.tracking = (plan->>'tracking')::uuid;
    UPDATE pgdbscan.tracking AS tracked SET state = CASE
        -- A snapshot older than the triggers misses changes that are not in the log either.
        WHEN tracked.watched_since = pg_current_xact_id() AND current_setting('transaction_isolation') !~ '^read' THEN NULL
        WHEN plan->>'tracking_limitation' IS NULL THEN plan->'state' END
    WHERE tracked.id = (plan->>'tracking')::uuid;
END;
$body$;
