-- Resolves names without a schema while a materialized view is populated. PostgreSQL 17 and later then restrict the search
-- path, as a restore does in every version, and nothing records the path of the session that created the view.
--
-- So a name is resolved as in a new session of the view's owner, and only if no other path could give another result.

-- Returns `plan` with a qualified source, and a search path for its query and filter. Elsewhere it changes nothing.
CREATE OR REPLACE FUNCTION pgdbscan._resolve_view_names(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    user_sql text := concat_ws(' ', plan#>>'{options,query}', plan#>>'{options,filter}');
    name_parts text[];
BEGIN
    IF plan->>'search_path' NOT IN ('pg_catalog, pg_temp', '', '""') OR NOT pgdbscan._is_restricted_operation() THEN
        RETURN;
    END IF;
    BEGIN
        name_parts := parse_ident(plan#>>'{options,source}');
    EXCEPTION WHEN invalid_parameter_value THEN
        NULL;  -- The step that resolves the name reports this.
    END;
    IF cardinality(name_parts) = 1 THEN
        plan := jsonb_set(plan, '{options,source}', to_jsonb(pgdbscan._qualify_view_source(name_parts[1])));
    END IF;
    IF user_sql <> '' THEN
        plan := plan || jsonb_build_object('search_path', pgdbscan._build_view_path(user_sql));
    END IF;
END;
$body$;

-- Distinguishes a materialized view from a caller that restricted its own search path. No function reports that, but
-- DEALLOCATE is refused in a security-restricted operation before its argument is looked up.
CREATE OR REPLACE FUNCTION pgdbscan._is_restricted_operation() RETURNS boolean LANGUAGE plpgsql AS $body$
BEGIN
    DEALLOCATE pgdbscan_undefined_statement;
    RETURN false;
EXCEPTION WHEN insufficient_privilege OR invalid_sql_statement_name THEN
    RETURN SQLSTATE = '42501';
END;
$body$;

-- Whether `role_oid` is the database's owner or can act as the current role, as a superuser can. 0 is PUBLIC.
CREATE OR REPLACE FUNCTION pgdbscan._is_trusted_role(role_oid oid) RETURNS boolean LANGUAGE sql STABLE
RETURN role_oid <> 0 AND (pg_has_role(role_oid, current_user, 'MEMBER') OR pg_has_role(role_oid, 'pg_database_owner', 'MEMBER'));

-- Returns the schemas on the search path of a new session of the current role, in order. The refreshing session's own
-- settings are ignored, since it may belong to another role.
CREATE OR REPLACE FUNCTION pgdbscan._list_default_schemas() RETURNS oid[] LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $body$
DECLARE
    schema_names name[];
BEGIN
    PERFORM set_config('search_path', coalesce((
        SELECT substr(setting, length('search_path=') + 1) FROM pg_db_role_setting, unnest(setconfig) AS setting
        WHERE starts_with(setting, 'search_path=') AND setrole IN (0, (SELECT oid FROM pg_roles WHERE rolname = current_user))
            AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
        ORDER BY setrole DESC, setdatabase DESC LIMIT 1), '"$user", public'), true);
    schema_names := pg_catalog.current_schemas(false);
    PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
    RETURN ARRAY(
        SELECT oid FROM pg_namespace WHERE nspname = ANY (schema_names) AND nspname !~ '^pg_' ORDER BY array_position(schema_names, nspname));
END;
$body$;

-- Returns the tables and views named `relation_name` in all schemas, except the temporary ones of other sessions.
CREATE OR REPLACE FUNCTION pgdbscan._find_relations(relation_name text) RETURNS SETOF pg_class LANGUAGE sql STABLE AS $body$
    SELECT * FROM pg_class
    WHERE relname = relation_name::name AND relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT pg_is_other_temp_schema(relnamespace)
$body$;

-- Returns the qualified name of the only relation named `relation_name`, or if there is none, that name.
CREATE OR REPLACE FUNCTION pgdbscan._qualify_view_source(relation_name text) RETURNS text LANGUAGE plpgsql AS $body$
DECLARE
    candidate record;
    violation text;
BEGIN
    SELECT count(*) AS relation_count, min(relowner) AS owner_oid, min(relnamespace) AS schema_oid,
        array_agg(format('%s.%I', relnamespace::regnamespace, relname) ORDER BY relpersistence = 't', oid) AS qualified_names
    INTO candidate FROM pgdbscan._find_relations(relation_name);
    violation := CASE
        WHEN candidate.relation_count = 0 THEN NULL
        WHEN candidate.relation_count > 1 THEN 'it is ambiguous between ' || array_to_string(candidate.qualified_names, ' and ')
        WHEN candidate.schema_oid <> ALL (pgdbscan._list_default_schemas())
            THEN format('%s is not on the default search path of role %I', candidate.qualified_names[1], current_user)
        WHEN NOT pgdbscan._is_trusted_role(candidate.owner_oid)
            THEN format('%s belongs to role %s', candidate.qualified_names[1], candidate.owner_oid::regrole) END;
    IF violation IS NOT NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('source %I needs a schema in a materialized view, because %s', relation_name, violation),
            HINT = format('Write it with its schema, or as %L::regclass, which is resolved when the view is created.', quote_ident(relation_name));
    END IF;
    RETURN coalesce(candidate.qualified_names[1], quote_ident(relation_name));
END;
$body$;

-- Returns a search path for `user_sql`: the default schemas and that of PostGIS, except those in which an untrusted role
-- has or can create a function, an operator or a type. If a name in `user_sql` is ambiguous or an untrusted role's,
-- the path has no schema, so that only qualified names are resolved. Any word counts as a name.
CREATE OR REPLACE FUNCTION pgdbscan._build_view_path(user_sql text) RETURNS text LANGUAGE plpgsql AS $body$
DECLARE
    listed_schemas oid[] := pgdbscan._list_default_schemas() || (SELECT extnamespace FROM pg_extension WHERE extname = 'postgis');
    -- Any quote may start a quoted name, since a literal or a comment can contain an unpaired one.
    unqualified_names text[] := ARRAY(
        SELECT lower(word[1] COLLATE "C") FROM regexp_matches(user_sql, '(?<![.\w$"])(?:[\w$]|[^\x01-\x7f])+', 'g') AS word
        UNION
        SELECT replace(substring(substr(user_sql, character_index::integer) FROM '^"((?:[^"]|"")+)"'), '""', '"')
        FROM string_to_table(user_sql, NULL) WITH ORDINALITY AS characters (sql_character, character_index)
        WHERE sql_character = '"' AND substr(user_sql, character_index::integer - 1, 1) <> '.');
    trusted_schemas oid[] := ARRAY(
        SELECT oid FROM pg_namespace AS listed
        WHERE oid = ANY (listed_schemas) AND NOT EXISTS (
            SELECT FROM (
                SELECT nspowner
                UNION SELECT grantee FROM aclexplode(nspacl) WHERE privilege_type = 'CREATE'
                UNION SELECT proowner FROM pg_proc WHERE pronamespace = listed.oid
                UNION SELECT oprowner FROM pg_operator WHERE oprnamespace = listed.oid
                UNION SELECT typowner FROM pg_type WHERE typnamespace = listed.oid AND typtype <> 'c' AND typcategory <> 'A'
            ) AS writers (role_oid) WHERE NOT pgdbscan._is_trusted_role(role_oid))
        ORDER BY array_position(listed_schemas, oid));
    temporary_name text := (
        SELECT min(relname) FROM pg_class WHERE relnamespace = pg_my_temp_schema() AND relname = ANY (unqualified_names::name[]));
BEGIN
    IF temporary_name IS NOT NULL THEN  -- No search path excludes temporary tables.
        RAISE invalid_parameter_value USING
            MESSAGE = format('%I is ambiguous in a materialized view, because a temporary table has that name', temporary_name),
            HINT = 'Write the name with its schema, or drop the temporary table.';
    END IF;
    IF EXISTS (
        SELECT FROM unnest(unqualified_names) AS unqualified_name, pgdbscan._find_relations(unqualified_name)
        GROUP BY relname HAVING bool_or(relnamespace = ANY (trusted_schemas)) AND (count(*) > 1 OR NOT bool_and(pgdbscan._is_trusted_role(relowner)))
        UNION ALL
        -- Extensions overload each other's functions for their own types.
        SELECT FROM pg_proc WHERE proname = ANY (unqualified_names::name[])
        GROUP BY proname HAVING bool_or(pronamespace = ANY (trusted_schemas)) AND count(DISTINCT pronamespace) > 1 AND bool_or(
            pronamespace <> 'pg_catalog'::regnamespace AND NOT EXISTS (
                SELECT FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = pg_proc.oid AND deptype = 'e')))
    THEN
        trusted_schemas := '{}';
    END IF;
    RETURN concat_ws(', ', nullif(array_to_string(trusted_schemas::regnamespace[], ', '), ''), 'pg_temp');
END;
$body$;
