-- The public functions summarize, assign and read_metadata. Python runs the same steps.

-- Runs `operation` (summarize or assign) with the options in `request`, and returns its counts.
CREATE OR REPLACE FUNCTION pgdbscan._run_analysis(operation text, request jsonb, caller_path text) RETURNS jsonb LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET jit = off SET work_mem = '256MB' SET extra_float_digits = 1
AS $body$
DECLARE
    plan jsonb := pgdbscan._build_label_plan(request, caller_path);
    counts jsonb;
BEGIN
    IF NOT plan->'options' ? 'into' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'no output table is given', HINT = 'Name a table as "into".';
    ELSIF operation = 'summarize' THEN
        plan := pgdbscan._summarize(plan);
        counts := pgdbscan._execute_query(plan, format('SELECT pg_catalog.to_jsonb(pg_catalog.count(*)) FROM %s', plan->>'target'));
    ELSE
        plan := pgdbscan._assign(plan);
        EXECUTE 'DROP TABLE ' || (plan->>'copy_table');
        counts := plan->'assignment_counts';
    END IF;
    IF current_setting('transaction_isolation') ~ '^read' THEN
        plan := pgdbscan._verify_labels(plan);
    END IF;
    IF plan->>'reads_label_copy' = 'fallback' THEN
        RAISE NOTICE 'the source has changed, so the geometries that the label table includes were used';
    ELSIF plan->'unlabeled_rows' > '0' THEN
        RAISE NOTICE '% rows were added to the source after it was clustered, and are omitted', plan->'unlabeled_rows';
    END IF;
    RETURN counts;
END;
$body$;

CREATE OR REPLACE FUNCTION pgdbscan.summarize(
    labels text, "into" text, count_by text[] DEFAULT NULL, aggregates jsonb DEFAULT NULL, outline text DEFAULT 'close',
    "column" text DEFAULT NULL, overwrite boolean DEFAULT false, trust boolean DEFAULT false,
    allow_stale boolean DEFAULT false
) RETURNS bigint LANGUAGE plpgsql AS $body$
BEGIN
    RETURN pgdbscan._run_analysis('summarize', pg_catalog.jsonb_build_object(
        'labels', labels, 'into', "into", 'count_by', count_by, 'aggregates', aggregates, 'outline', outline,
        'column', "column", 'overwrite', overwrite, 'trust', trust, 'allow_stale', allow_stale),
        pg_catalog.current_setting('search_path'))::bigint;
END;
$body$;

CREATE OR REPLACE FUNCTION pgdbscan.assign(
    labels text, source text, "into" text, geom text DEFAULT NULL, key text[] DEFAULT NULL, filter text DEFAULT NULL,
    include text[] DEFAULT NULL, query text DEFAULT NULL, "column" text DEFAULT NULL, overwrite boolean DEFAULT false,
    trust boolean DEFAULT false,
    allow_stale boolean DEFAULT false,
    on_invalid text DEFAULT 'error', keyless boolean DEFAULT false
) RETURNS TABLE ("rows" bigint, assigned bigint, noise bigint, skipped bigint) LANGUAGE plpgsql AS $body$
BEGIN
    RETURN QUERY SELECT * FROM pg_catalog.jsonb_to_record(pgdbscan._run_analysis('assign', pg_catalog.jsonb_build_object(
        'labels', labels, 'source', source, 'into', "into", 'geom', geom, 'key', key, 'filter', filter, 'include', include,
        'query', query, 'column', "column", 'overwrite', overwrite, 'trust', trust, 'allow_stale', allow_stale,
        'on_invalid', on_invalid, 'keyless', keyless),
        pg_catalog.current_setting('search_path')))
        AS counts ("rows" bigint, assigned bigint, noise bigint, skipped bigint);
END;
$body$;

-- Returns the run metadata of the output that `request` names.
CREATE OR REPLACE FUNCTION pgdbscan._read_metadata(request jsonb, caller_path text) RETURNS jsonb LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
AS $body$
BEGIN
    RETURN pgdbscan._select_metadata(jsonb_build_object('search_path', caller_path, 'options', jsonb_strip_nulls(request)));
END;
$body$;

CREATE OR REPLACE FUNCTION pgdbscan.read_metadata(output text, "column" text DEFAULT NULL) RETURNS jsonb LANGUAGE plpgsql AS $body$
BEGIN
    RETURN pgdbscan._read_metadata(
        pg_catalog.jsonb_build_object('labels', output, 'column', "column"), pg_catalog.current_setting('search_path'));
END;
$body$;

COMMENT ON FUNCTION pgdbscan.read_metadata IS 'The parameters, counts and checksum of the run that wrote an output.';
COMMENT ON FUNCTION pgdbscan.summarize IS 'Writes one row for each cluster, with its center and outline. Returns the row count.';
COMMENT ON FUNCTION pgdbscan.assign IS 'Writes for each new row the cluster of its first core neighbor, or with HDBSCAN and OPTICS of its nearest row. Returns the counts.';
