    -- Resets the privileges of every installed object, so that ALTER DEFAULT PRIVILEGES has no effect on them.
    DECLARE
        installed_object record;
    BEGIN
        FOR installed_object IN
            SELECT 'FUNCTION ' || oid::regprocedure AS identity, proowner AS owner, proacl AS acl, 'EXECUTE' AS public_privileges
            FROM pg_proc WHERE pronamespace = 'pgdbscan'::regnamespace AND proname = ANY (object_names)
            UNION ALL
            SELECT 'TABLE ' || oid::regclass, relowner, relacl, CASE relname
                WHEN '_changes' THEN 'INSERT' WHEN 'changes' THEN 'SELECT, DELETE' WHEN 'tracking' THEN 'SELECT, INSERT, UPDATE, DELETE' END
            FROM pg_class WHERE relnamespace = 'pgdbscan'::regnamespace AND relname = ANY (object_names) AND relkind IN ('r', 'v')
            UNION ALL
            SELECT 'TYPE ' || oid::regtype, typowner, typacl, 'USAGE'
            FROM pg_type WHERE typnamespace = 'pgdbscan'::regnamespace AND typname = ANY (object_names)
            UNION ALL
            -- Only a schema that this transaction created. An older one may hold users' tables and grants.
            SELECT 'SCHEMA pgdbscan', nspowner, nspacl, NULL FROM pg_namespace
            WHERE nspname = 'pgdbscan' AND applied = 0 AND age(xmin) <= 0
        LOOP
            EXECUTE format('REVOKE ALL ON %s FROM %s CASCADE', installed_object.identity, concat_ws(', ', 'PUBLIC', (
                SELECT string_agg(DISTINCT grantee::regrole::text, ', ') FROM aclexplode(installed_object.acl)
                WHERE grantee NOT IN (0, installed_object.owner))));
            EXECUTE format('GRANT ALL ON %s TO %s', installed_object.identity, installed_object.owner::regrole);
            IF installed_object.public_privileges IS NOT NULL THEN
                EXECUTE format('GRANT %s ON %s TO PUBLIC', installed_object.public_privileges, installed_object.identity);
            END IF;
        END LOOP;
        GRANT USAGE ON SCHEMA pgdbscan TO PUBLIC;
        GRANT SELECT ON pgdbscan._tracking, pgdbscan._changes TO pg_database_owner;  -- Required by the owner's pg_dump.
    END;