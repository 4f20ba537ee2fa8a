-- The public function compare_runs. Python runs the same steps.

-- Writes the comparison that `request` describes, and returns its measures and the count of each change.
CREATE OR REPLACE FUNCTION pgdbscan._run_comparison(request jsonb, caller_path text) RETURNS jsonb LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET jit = off SET work_mem = '256MB' SET extra_float_digits = 1
AS $body$
DECLARE
    plan jsonb := pgdbscan._build_label_plan(request, caller_path);
    counts jsonb;
BEGIN
    IF NOT plan->'options' ? 'into' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'no output table is given', HINT = 'Name a table as "into".';
    END IF;
    plan := pgdbscan._compare_runs(plan);
    IF plan @? '$.comparison.verifications[*] ? (@.reads_label_copy == true || @.unlabeled_row_count > 0)' THEN
        RAISE NOTICE 'a source has changed since it was clustered, so only its labeled rows were compared';
    END IF;
    EXECUTE format('SELECT jsonb_object_agg(change, count) FROM (SELECT change, count(*) FROM %s GROUP BY 1) AS totals', plan->>'target') INTO counts;
    RETURN '{"persisted": 0, "born": 0, "retired": 0, "split": 0, "merged": 0}' || coalesce(counts, '{}') || (plan->'comparison');
END;
$body$;

CREATE OR REPLACE FUNCTION pgdbscan.compare_runs(
    old_labels text, new_labels text DEFAULT NULL, "into" text DEFAULT NULL, old_group jsonb DEFAULT NULL, new_group jsonb DEFAULT NULL,
    old_column text DEFAULT NULL, new_column text DEFAULT NULL, overwrite boolean DEFAULT false, trust boolean DEFAULT false,
    allow_stale boolean DEFAULT false
) RETURNS TABLE (
    persisted bigint, born bigint, retired bigint, split bigint, merged bigint, adjusted_rand_index double precision, changed_kind bigint
) LANGUAGE plpgsql AS $body$
BEGIN
    RETURN QUERY SELECT * FROM pg_catalog.jsonb_to_record(pgdbscan._run_comparison(pg_catalog.jsonb_build_object(
        'old_labels', old_labels, 'new_labels', new_labels, 'into', "into", 'old_group', old_group, 'new_group', new_group,
        'old_column', old_column, 'new_column', new_column, 'overwrite', overwrite, 'trust', trust, 'allow_stale', allow_stale),
        pg_catalog.current_setting('search_path')))
        AS counts (persisted bigint, born bigint, retired bigint, split bigint, merged bigint, adjusted_rand_index double precision, changed_kind bigint);
END;
$body$;

COMMENT ON FUNCTION pgdbscan.compare_runs IS 'Writes one row for each match or unmatched cluster of two runs or groups. Returns the counts.';
