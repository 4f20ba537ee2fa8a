    IF EXISTS (SELECT FROM pg_extension WHERE extname = 'pgdbscan') THEN
        RAISE invalid_parameter_value USING MESSAGE = 'pgdbscan is installed here as an extension',
            HINT = 'Write the new files with --extension-dir, then run: ALTER EXTENSION pgdbscan UPDATE;';
    ELSIF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'pgdbscan') THEN
        CREATE SCHEMA pgdbscan;
    END IF;
