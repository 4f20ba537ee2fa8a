-- Resolves the PostGIS schema and the source. It takes no lock on the source, so a run that waits for its target
-- blocks no other run.
CREATE OR REPLACE FUNCTION pgdbscan._find_source(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
<<step>>
DECLARE
    source_name text := plan#>>'{options,source}';
    postgis_schema text := (SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'postgis');
    relation pg_class;
    relation_oid jsonb;
    similar_name text;
BEGIN
    IF postgis_schema IS NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('PostGIS is not installed in database "%s"', current_database()),
            HINT = 'Check that this is the right database, or run: CREATE EXTENSION postgis;';
    END IF;
    PERFORM pgdbscan._check_identifier_lengths(plan);
    -- Unless the path names pg_catalog, that comes first, and so nothing can shadow a built-in operator.
    plan := plan || jsonb_build_object('postgis_schema', postgis_schema, 'search_path', (
        SELECT coalesce(string_agg(path_entry[1], ', '), '')
        FROM regexp_matches(plan->>'search_path', '(?:"[^"]*")+|[^,\s]+', 'g') AS path_entry
        WHERE lower(path_entry[1]) NOT IN ('pg_catalog', '"pg_catalog"')));
    IF source_name IS NULL THEN
        -- The line break ends a trailing comment.
        plan := plan || jsonb_build_object('name', 'the query', 'is_table', false,
            'from', format(E'(%s\n) AS source', rtrim(plan#>>'{options,query}', E'; \t\r\n')));
        EXIT step;
    END IF;

    BEGIN
        relation_oid := pgdbscan._execute_query(plan, format(
            'SELECT pg_catalog.to_jsonb(pg_catalog.to_regclass(%L::pg_catalog.text)::pg_catalog.oid)', source_name));
        SELECT * INTO relation FROM pg_class WHERE oid = (relation_oid #>> '{}')::oid;
        IF NOT FOUND AND relation_oid IS NOT NULL THEN
            RAISE serialization_failure USING HINT = 'Run it again in a new transaction.',
                MESSAGE = format('%s was created after this snapshot was taken', source_name);
        END IF;
    EXCEPTION WHEN invalid_parameter_value OR feature_not_supported THEN
        relation := NULL;  -- a malformed name
    END;
    IF relation.oid IS NULL OR relation.relkind NOT IN ('r', 'p', 'v', 'm', 'f') THEN
        similar_name := pgdbscan._find_similar_name((
            SELECT jsonb_object_agg(oid::regclass::text, relname) FROM pg_class
            WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND has_schema_privilege(relnamespace, 'USAGE')
                AND relnamespace NOT IN ('pg_catalog'::regnamespace, 'information_schema'::regnamespace)),
            regexp_replace(source_name, '^[^".]*\.|"', '', 'g'));
        RAISE invalid_parameter_value USING
            MESSAGE = format('there is no table or view named %s', source_name),
            HINT = CASE
                WHEN source_name ~* '^\W*(select|with)\s'
                    THEN 'A string is always a name. Pass a query with --query, psycopg.sql.SQL or cluster_query.'
                WHEN similar_name IS NOT NULL THEN format('Did you mean %s?', similar_name)
                ELSE format('Check the name and its schema. This is database "%s".', current_database()) END;
    END IF;
    plan := plan || jsonb_build_object(
        'name', relation.oid::regclass::text,
        'from', relation.oid::regclass::text,
        'relation', relation.oid,
        'has_children', relation.relhassubclass OR relation.relkind = 'p',
        -- Whether its rows can be read by ctid.
        'is_table', relation.relkind IN ('r', 'p', 'm') AND has_table_privilege(relation.oid, 'SELECT')
            AND NOT EXISTS (
                WITH RECURSIVE descendants (member_oid) AS (
                    SELECT relation.oid UNION SELECT inhrelid FROM pg_inherits JOIN descendants ON inhparent = member_oid)
                SELECT FROM descendants JOIN pg_foreign_table ON ftrelid = member_oid),
        'lock_table', CASE WHEN relation.relkind IN ('r', 'p') AND has_table_privilege(relation.oid, 'SELECT')
            THEN relation.oid::regclass::text END);
END;
$body$;
