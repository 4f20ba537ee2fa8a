-- Resolves "target", the table that will be written, and waits for its advisory lock.
CREATE OR REPLACE FUNCTION pgdbscan._lock_target(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
<<step>>
DECLARE
    requested_name text := plan#>>'{options,into}';
    name_parts name[];
    schema_oid oid;
    schema_name jsonb;
BEGIN
    EXIT step WHEN NOT plan->'options' ?| ARRAY['into', 'column'];
    IF current_setting('transaction_read_only')::boolean THEN
        RAISE read_only_sql_transaction USING MESSAGE = 'nothing can be written in a read-only transaction',
            HINT = 'Connect to a server that accepts writes, or omit into and column.';
    END IF;
    IF requested_name IS NULL THEN
        IF coalesce((SELECT relkind NOT IN ('r', 'p') FROM pg_class WHERE oid = (plan->>'relation')::oid), true) THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('%s is not a table, so it cannot store a label column', plan->>'name'),
                HINT = 'Write a label table with the option into.';
        END IF;
        plan := plan || jsonb_build_object('target', plan->>'name');
    ELSE
        BEGIN
            name_parts := parse_ident(requested_name);
        EXCEPTION WHEN invalid_parameter_value THEN
            name_parts := '{}';
        END;
        IF cardinality(name_parts) NOT IN (1, 2) THEN
            RAISE invalid_parameter_value USING MESSAGE = format('%s is not a valid name for a table', requested_name),
                HINT = format('Write table or schema.table, quoted as in SQL: %I.', requested_name);
        ELSIF cardinality(name_parts) = 1 THEN
            schema_name := pgdbscan._execute_query(plan, format('SELECT pg_catalog.to_jsonb(coalesce((SELECT nspname'
                ' FROM pg_catalog.pg_class AS c JOIN pg_catalog.pg_namespace AS n ON n.oid = c.relnamespace'
                ' WHERE c.oid = pg_catalog.to_regclass(%L::pg_catalog.text)::pg_catalog.oid),'
                ' pg_catalog.current_schema()))', requested_name));
            name_parts := (schema_name #>> '{}')::name || name_parts;
        END IF;
        IF name_parts[1] = 'pg_temp' THEN
            IF pg_my_temp_schema() = 0 THEN  -- the schema is created on first use
                CREATE TEMPORARY TABLE pgdbscan_first ();
                DROP TABLE pg_temp.pgdbscan_first;
            END IF;
            name_parts[1] := pg_my_temp_schema()::regnamespace::text;
        END IF;
        schema_oid := (SELECT oid FROM pg_namespace WHERE nspname = name_parts[1]);
        IF schema_oid IS NULL THEN
            RAISE invalid_parameter_value USING MESSAGE = format('there is no schema to hold %s', requested_name),
                HINT = 'Name a schema that exists, or create it with CREATE SCHEMA.';
        END IF;
        plan := plan || jsonb_build_object(
            'target', format('%I.%I', name_parts[1], name_parts[2]), 'target_schema', schema_oid, 'target_name', name_parts[2]);
    END IF;
    PERFORM pg_advisory_xact_lock(hashtextextended('pgdbscan ' || (plan->>'target'), 0));
END;
$body$;

-- Adds what both label tables and label columns need:
--   parameters         the options, as the run metadata stores them
--   stage              the table that receives the labels: key and group columns, cluster_id, kind
--   same_key           the condition that a row "old" of the target and a row "new" of the stage have the same key
--   label_matches_row  the same for a row "new" of "rows"
--   same_row           the same for two rows of "rows", and same_label for two rows of the target
CREATE OR REPLACE FUNCTION pgdbscan._describe_output(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    plan := plan || jsonb_build_object(
        'start_epoch', extract(epoch FROM clock_timestamp()),
        'parameters', (plan->'options') - ARRAY['into', 'overwrite', 'keep_ids', 'force', 'allow_stale']
            || jsonb_strip_nulls(jsonb_build_object(
                'source', (plan->>'relation')::oid::regclass::text, 'geom', plan->'geom', 'key', plan->'key',
                'space', jsonb_build_object('srid', plan->'srid', 'measure', plan->'measure'))),
        'stage', replace(plan->>'copy_table', '_rows_', '_labels_')) || (
        SELECT jsonb_object_agg(plan_key, (
            -- A type from an extension, such as citext, has its equality operator in its own schema.
            -- Text keys are equal byte for byte. The first comparison, in the column's collation, can use its index.
            SELECT string_agg(format('old.%1$I OPERATOR(%2$s.=) new.%3$I' || CASE WHEN row_column @> '{"is_deterministic": false}'
                THEN ' COLLATE ' || (row_column->>'collation') || ' AND old.%1$I OPERATOR(%2$s.=) new.%3$I COLLATE pg_catalog."C"' ELSE '' END,
                row_column->>old_name, coalesce((
                    SELECT oprnamespace::regnamespace::text FROM pg_operator JOIN pg_type ON pg_type.oid = oprleft
                    WHERE oprname = '=' AND oprleft = (row_column->>'oid')::oid AND oprright = oprleft
                        AND oprnamespace = typnamespace AND oprowner = typowner), 'pg_catalog'),
                row_column->>new_name), ' AND ')
            FROM jsonb_array_elements(plan->'row_columns') AS row_column WHERE row_column->>'role' = 'key'))
        FROM (VALUES ('same_key', 'name', CASE WHEN plan->'options' ? 'into' THEN 'name' ELSE 'alias' END),
            ('label_matches_row', 'name', 'alias'), ('same_row', 'alias', 'alias'), ('same_label', 'name', 'name')
        ) AS conditions (plan_key, old_name, new_name));
END;
$body$;

-- A policy, a trigger or a rule can discard a write without an error. If the target has one, this appends to
-- "finish_statements" a check that `mismatch_query`, which selects the rows with incorrect labels, returns none.
CREATE OR REPLACE FUNCTION pgdbscan._plan_write_verification(INOUT plan jsonb, mismatch_query text) LANGUAGE plpgsql AS $body$
DECLARE
    table_oid oid := (plan->>'target')::regclass;
BEGIN
    IF row_security_active(table_oid) OR EXISTS (SELECT FROM pg_rewrite WHERE ev_class = table_oid) OR EXISTS (
        WITH RECURSIVE descendants (relation) AS (
            SELECT table_oid UNION SELECT inhrelid FROM pg_inherits JOIN descendants ON inhparent = relation)
        SELECT FROM pg_trigger JOIN descendants ON tgrelid = relation WHERE tgtype & 3 = 3)  -- BEFORE, FOR EACH ROW
    THEN
        plan := plan || jsonb_build_object('finish_statements', plan->'finish_statements' || to_jsonb(format('DO %L', format(
            'BEGIN IF EXISTS (%s) THEN RAISE invalid_parameter_value USING MESSAGE = %L, HINT = %L; END IF; END', mismatch_query,
            format('a row-level security policy, a trigger or a rule kept some rows of %s from being written,'
                ' so nothing was changed', plan->>'target'),
            'Run as a role that may change all those rows, or write a new table with the option into.'))));
    END IF;
END;
$body$;

-- Appends to "finish_statements" an ANALYZE of `column_list`. Statistics from a run with few clusters would make
-- joins on many clusters quadratic.
CREATE OR REPLACE FUNCTION pgdbscan._plan_analyze(INOUT plan jsonb, column_list text) LANGUAGE plpgsql AS $body$
BEGIN
    IF plan @> '{"is_owner": true}' THEN
        plan := plan || jsonb_build_object('finish_statements',
            plan->'finish_statements' || to_jsonb(format('ANALYZE (SKIP_LOCKED) %s (%s)', plan->>'target', column_list)));
    END IF;
END;
$body$;

-- Creates the temporary table "stage". `select_list` selects its columns from "rows".
CREATE OR REPLACE FUNCTION pgdbscan._create_stage(plan jsonb, select_list text) RETURNS void LANGUAGE plpgsql AS $body$
BEGIN
    IF NOT has_database_privilege(current_database(), 'TEMPORARY') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('writing to %s needs a temporary table, which role %I may not create', plan->>'target', current_user),
            HINT = format('GRANT TEMPORARY ON DATABASE %I TO %I;', current_database(), current_user);
    END IF;
    PERFORM pgdbscan._execute_statement(plan, format('CREATE TEMPORARY TABLE %s ON COMMIT DROP AS SELECT %s FROM %s AS source_rows WITH NO DATA',
        plan->>'stage', select_list, plan->>'rows'));
END;
$body$;

-- Raises an error if the run reads the output table `target_oid`, or for label columns, if it reads those columns of it.
CREATE OR REPLACE FUNCTION pgdbscan._check_target_not_read(plan jsonb, target_oid oid) RETURNS void LANGUAGE plpgsql AS $body$
DECLARE
    read_relations oid[];
    read_column text;
BEGIN
    -- A view depends on every relation and column that its text names. EXPLAIN would miss those that the planner prunes.
    PERFORM pgdbscan._execute_statement(plan, format('CREATE TEMPORARY VIEW %s AS SELECT FROM %s AS source_rows',
        plan->>'copy_table', coalesce(plan->>'all_inputs', plan->>'rows')));
    read_relations := ARRAY(
        WITH RECURSIVE dependencies (relation) AS (
            SELECT (plan->>'copy_table')::regclass::oid
            UNION  -- Labels with their own columns are read in place of their source, which must not be replaced either.
            SELECT to_regclass(source_name #>> '{}')::oid FROM jsonb_path_query(plan, 'strict $.**.label_metadata.parameters.source') AS source_name
            UNION
            SELECT dependency_oid FROM dependencies, LATERAL (
                SELECT refobjid FROM pg_rewrite JOIN pg_depend ON classid = pg_rewrite.tableoid AND objid = pg_rewrite.oid
                WHERE ev_class = relation AND ev_type = '1' AND refclassid = 'pg_class'::regclass
                UNION ALL
                SELECT inhrelid FROM pg_inherits WHERE inhparent = relation) AS direct_dependencies (dependency_oid))
        TABLE dependencies);
    IF plan->'options' ? 'into' AND target_oid = ANY (read_relations) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s is read by this run, so it cannot store the output', plan->>'target'),
            HINT = 'Name another table, or write to a column of the source with the option column.';
    END IF;
    -- A reference to the whole row reads every column, and a generated column reads those in its expression.
    WITH RECURSIVE read_columns (column_number) AS (
        SELECT attnum::integer FROM pg_rewrite JOIN pg_depend ON classid = pg_rewrite.tableoid AND objid = pg_rewrite.oid
            JOIN pg_attribute ON attrelid = refobjid AND (attnum = refobjsubid
                OR ev_action::text ~ (':varattno 0 :vartype ' || (SELECT reltype FROM pg_class WHERE oid = refobjid) || ' '))
        WHERE ev_class = ANY (read_relations) AND refclassid = 'pg_class'::regclass AND refobjid = target_oid
        UNION
        SELECT input_match[1]::integer FROM read_columns JOIN pg_attrdef ON adrelid = target_oid AND adnum = column_number,
            regexp_matches(adbin::text, ':varattno (\d+)', 'g') AS input_match)
    SELECT attname INTO read_column FROM read_columns JOIN pg_attribute ON attrelid = target_oid AND attnum = column_number
    WHERE attname IN (plan#>>'{options,column}', plan#>>'{options,kind_column}', plan#>>'{metadata,kind_column}');
    IF FOUND THEN
        RAISE invalid_parameter_value USING HINT = 'Choose another name.',
            MESSAGE = format('column "%s" cannot store labels: the filter or a derived column of this run reads it', read_column);
    END IF;
    EXECUTE 'DROP VIEW ' || (plan->>'copy_table');
END;
$body$;
