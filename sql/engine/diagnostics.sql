-- Notices about a result that is correct but probably unintended, for a plan that has "reports_diagnostics".
-- pgdbscan/execution/diagnostics.py has the same rules for Python's results.

-- `sizes` and `group_numbers` have one entry for each cluster. They may be empty if no cluster can be dominant.
CREATE OR REPLACE FUNCTION pgdbscan._raise_diagnostics(
    plan jsonb, row_count bigint, skipped_count bigint, cluster_count bigint, sizes bigint[], group_numbers bigint[], origin_row_count bigint
) RETURNS void LANGUAGE plpgsql AS $body$
DECLARE
    usable_count bigint := row_count - skipped_count;
    has_eps boolean := plan->'options' ? 'eps';
    largest record;
BEGIN
    IF NOT plan ? 'reports_diagnostics' THEN
        RETURN;
    END IF;
    SELECT sum(size) AS row_count, count(*) AS group_count INTO largest
    FROM (SELECT max(size) AS size FROM unnest(sizes, group_numbers) AS clusters (size, group_number) GROUP BY group_number) AS largest_clusters;
    IF row_count > 0 AND usable_count = 0 THEN
        RAISE NOTICE 'every row was skipped' USING HINT = 'Its geometry, weight, time or z is NULL, empty or not finite.';
    ELSIF usable_count > 0 AND cluster_count = 0 THEN
        RAISE NOTICE 'every row is noise' USING HINT = CASE WHEN has_eps
            THEN 'Check the unit of eps, then try a larger eps or a smaller minpoints.' ELSE 'Try a smaller min_cluster_size or minpoints.' END;
    ELSIF usable_count >= 20 * largest.group_count AND largest.row_count >= 0.9 * usable_count THEN
        RAISE NOTICE 'one cluster% holds % of the rows', CASE WHEN largest.group_count > 1 THEN ' per group' ELSE '' END,
            round(100 * largest.row_count / usable_count) || '%'
            USING HINT = CASE WHEN has_eps THEN 'Check the unit of eps, or try a smaller one.' ELSE 'Try a smaller min_cluster_size, or another selection.' END;
    END IF;
    IF origin_row_count >= least(greatest(coalesce(plan#>>'{options,minpoints}', plan#>>'{options,min_cluster_size}')::bigint, 2), 5) THEN
        RAISE NOTICE '% rows lie at (0 0), which often means a missing position', origin_row_count USING HINT = 'Exclude them with filter.';
    END IF;
END;
$body$;

-- Does the same for the `labels` of all rows of a source, whose coordinates x and y may be NULL.
CREATE OR REPLACE FUNCTION pgdbscan._diagnose_labels(plan jsonb, labels pgdbscan._labels, group_numbers bigint[], x float8[], y float8[])
RETURNS void LANGUAGE plpgsql AS $body$
DECLARE
    row_count bigint := cardinality(labels.code);
BEGIN
    PERFORM pgdbscan._raise_diagnostics(plan, row_count, labels.skipped, labels.clusters, array_agg(size), array_agg(group_number),
        pgdbscan._count_origin_rows(x, y, labels.code))
    FROM (
        SELECT count(*) AS size, min(group_number) AS group_number FROM (SELECT unnest(labels.code) AS code, unnest(group_numbers) AS group_number) AS labeled
        WHERE code > 3 AND labels.noise <= 0.1 * row_count AND plan ? 'reports_diagnostics' GROUP BY code >> 2) AS clusters;
END;
$body$;

-- Returns the number of points at (0 0) whose code is neither NULL nor that of a skipped row.
CREATE OR REPLACE FUNCTION pgdbscan._count_origin_rows(x float8[], y float8[], codes integer[]) RETURNS bigint LANGUAGE plpgsql AS $body$
BEGIN
    RETURN (SELECT count(*) FROM unnest(array_positions(x, 0)) AS i WHERE y[i] = 0 AND codes[i] <> 3);
END;
$body$;
