-- Determines what the labels depend on, and adds these keys:
--   inputs_view          a temporary view of "rows", with "index_expression" as indexed_geometry
--   source_tables        the oids of the source and its partitions or children
--   watched_columns      the source columns that the run reads
--   state                everything else that can change the labels without a write to a row
--   tracking_limitation  why a change log is insufficient, or null
CREATE OR REPLACE FUNCTION pgdbscan._describe_inputs(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
<<step>>
DECLARE
    inputs_view text := replace(plan->>'copy_table', '_rows_', '_inputs_');
    source_oid oid := plan->>'relation';
    source_tables oid[] := ARRAY(
        WITH RECURSIVE descendants (relation) AS (
            SELECT source_oid UNION SELECT inhrelid FROM pg_inherits JOIN descendants ON inhparent = relation)
        SELECT relation FROM descendants ORDER BY 1);
    view_rule pg_rewrite;
    watched_columns name[];
    called_functions oid[];
    has_index boolean;
BEGIN
    plan := plan || jsonb_build_object('source_tables', source_tables, 'tracking_limitation', CASE
        WHEN plan ? 'hierarchy'
            THEN format('%s cannot be tracked, because one changed row can affect every cluster', plan#>>'{options,algorithm}')
        WHEN plan @> '{"options": {"keep_ids": "location"}}' THEN 'ids are kept by location, which compares the footprints of all clusters'
        WHEN plan->'options' ? 'keyless' THEN 'the source has no key'
        WHEN plan->'options' ? 'query' THEN 'the source is a query'
        WHEN EXISTS (SELECT FROM pg_class WHERE oid = ANY (source_tables) AND relkind NOT IN ('r', 'p'))
            THEN 'the source is a view or a foreign table, whose changes fire no trigger'
        WHEN EXISTS (SELECT FROM pg_class WHERE oid = ANY (source_tables) AND relpersistence <> 'p')
            THEN 'the source is unlogged or temporary, so its rows can be lost without firing a trigger'
        WHEN row_security_active(source_oid) THEN 'row-level security can change which rows this role sees'
        WHEN plan#>'{options,derive}' ?| ARRAY(SELECT jsonb_array_elements_text(plan->'key' || jsonb_build_array(plan->'geom')))
            THEN 'the key or the geometry is derived'
        WHEN NOT plan @> '{"is_unique_key": true}' THEN 'no unique index covers the key'
        WHEN plan ? 'semi_axes' AND plan @> '{"has_z": true}' THEN 'no index finds neighbors in 3-D on the spheroid'
        WHEN (plan#>>'{options,min_cluster_size}')::numeric > 100
            THEN 'with min_cluster_size above 100, a change can affect too large an area' END);
    EXIT step WHEN plan->>'tracking_limitation' IS NOT NULL;

    plan := pgdbscan._build_index_lookup(plan);
    PERFORM pgdbscan._execute_statement(plan, format('CREATE TEMPORARY VIEW %s AS SELECT %s, %s AS indexed_geometry FROM %s WHERE %s',
        inputs_view, plan->>'select', plan->>'index_expression', plan->>'from', plan->>'where'));
    SELECT * INTO view_rule FROM pg_rewrite WHERE ev_class = inputs_view::regclass;
    watched_columns := ARRAY(
        SELECT attname FROM pg_depend JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
        WHERE classid = 'pg_rewrite'::regclass AND objid = view_rule.oid AND refclassid = 'pg_class'::regclass
            AND refobjid = source_oid
        ORDER BY 1);
    -- pg_depend omits built-in functions, so the called functions are read from the parse tree.
    called_functions := ARRAY(
        SELECT function_match[1]::oid FROM regexp_matches(view_rule.ev_action::text, ':(?:op)?funcid (\d+)', 'g') AS function_match
        UNION
        SELECT typinput FROM regexp_matches(view_rule.ev_action::text, ':resulttype (\d+) :resultcollid \d+ :coerceformat', 'g') AS cast_match
            JOIN pg_type ON oid = cast_match[1]::oid);
    plan := plan || jsonb_build_object('inputs_view', inputs_view, 'watched_columns', watched_columns,
        -- Every change to a catalog row changes its xmin or ctid, and a table rewrite changes relfilenode.
        'state', jsonb_build_object(
            'parameters', plan->'parameters',
            'query', ARRAY[pg_get_viewdef(view_rule.ev_class), CASE WHEN plan->'options' ?| ARRAY['filter', 'derive']
                    THEN current_setting('TimeZone') || current_setting('DateStyle') END]
                -- An interpreted function may call any other. Oids from 16384 are not built in.
                || (SELECT md5(string_agg(concat(xmin, ctid), '' ORDER BY oid)) FROM pg_proc WHERE oid >= 16384 AND EXISTS (
                    SELECT FROM pg_proc AS called_function WHERE called_function.oid = ANY (called_functions) AND called_function.oid >= 16384 AND called_function.probin IS NULL))
                || ARRAY(SELECT enumlabel::text FROM pg_enum JOIN pg_attribute ON enumtypid = atttypid
                    WHERE attrelid = source_oid AND attname = ANY (watched_columns) ORDER BY pg_enum.oid),
            'tables', ARRAY(SELECT relfilenode::text FROM pg_class WHERE oid = ANY (source_tables) ORDER BY oid)
                || ARRAY(SELECT concat(xmin, ctid) FROM pg_attribute WHERE attrelid = ANY (source_tables)
                    AND attname::text = ANY (watched_columns::text[] || ARRAY[plan#>>'{options,column}', plan#>>'{options,kind_column}'])
                    ORDER BY attrelid, attnum)),
        'tracking_limitation', coalesce(
            (SELECT format('the filter or a derived column calls %s(), whose result can change with no write', min(proname::text))
            FROM pg_proc WHERE oid = ANY (called_functions) AND provolatile <> 'i'
                -- These depend only on the time zone, which is part of the state.
                AND NOT (pronamespace = 'pg_catalog'::regnamespace AND proname ~ '^(extract$|date|timestamp)' AND proname !~ '_in$')
            HAVING count(*) > 0),
            CASE WHEN view_rule.ev_action::text ~ '\{SQLVALUEFUNCTION'
                    THEN 'the filter or a derived column reads the current time or a session value'
                WHEN view_rule.ev_action::text ~ '\{SUBLINK|:varattno (0|-\d+) '
                    THEN 'the filter or a derived column has a subquery, or reads a whole row or a system column'
                WHEN EXISTS (SELECT FROM pg_attribute WHERE attrelid = source_oid AND attname = ANY (watched_columns) AND attgenerated = 'v')
                    THEN 'triggers cannot read a virtual column' END));
    IF plan->>'tracking_limitation' IS NULL THEN
        has_index := pgdbscan._has_spatial_index(plan, plan->>'name', plan->>'index_expression', plan->>'index_type');
        IF NOT has_index THEN
            plan := plan || jsonb_build_object('tracking_limitation', format('no index finds the rows near a change; create one with:'
                ' CREATE INDEX ON %s USING gist ((%s))', plan->>'name', plan->>'index_expression'));
        END IF;
    END IF;
END;
$body$;

