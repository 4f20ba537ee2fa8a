-- The eps range and the stability of each cluster of HDBSCAN or OPTICS. They are in the run metadata, in entries named
-- "statistics <n>". Each has cluster_id, min_eps, max_eps and stability for up to 10,000 clusters, as the text of four
-- arrays, which is several times faster to write than JSON numbers.

-- Returns the statement that stores statistics under the kept ids, after `_finish_run`. $1 is the staged number of the first
-- cluster, and $2 to $4 are min_eps, max_eps and stability (NULL for OPTICS). Floats are exact if extra_float_digits is positive.
CREATE OR REPLACE FUNCTION pgdbscan._build_statistics_insert(plan jsonb, OUT insert_statement text) LANGUAGE plpgsql AS $body$
BEGIN
    insert_statement := format($sql$
        INSERT INTO %s SELECT pg_catalog.concat('statistics ', $1::integer + low - 1), pg_catalog.jsonb_build_object(
            'cluster_id', (%s)::pg_catalog.text, 'min_eps', ($2::pg_catalog.float8[])[low:high]::pg_catalog.text,
            'max_eps', ($3::pg_catalog.float8[])[low:high]::pg_catalog.text, 'stability', ($4::pg_catalog.float8[])[low:high]::pg_catalog.text)
        FROM pg_catalog.generate_series(1, pg_catalog.cardinality($2), 10000) AS low,
            least(low + 9999, pg_catalog.cardinality($2)) AS high$sql$,
        plan#>>'{metadata,view}', coalesce('SELECT kept[$1 + low:$1 + high] FROM ' || (plan->>'id_changes'),
            'ARRAY(SELECT pg_catalog.generate_series($1 + low - 1, $1 + high - 1))'));
END;
$body$;

CREATE OR REPLACE FUNCTION pgdbscan._write_cluster_statistics(
    plan jsonb, first_number integer, min_distances double precision[], max_distances double precision[], stabilities double precision[]
) RETURNS void LANGUAGE plpgsql AS $body$
DECLARE
    insert_statement text;
BEGIN
    insert_statement := pgdbscan._build_statistics_insert(plan);
    EXECUTE insert_statement USING first_number, min_distances, max_distances, stabilities;
END;
$body$;

-- Returns a subquery of the statistics in `metadata_view`, with the columns cluster_id, min_eps, max_eps and stability.
CREATE OR REPLACE FUNCTION pgdbscan._build_statistics_query(metadata_view text, OUT statistics_query text) LANGUAGE plpgsql AS $body$
BEGIN
    statistics_query := format($sql$(SELECT clusters.* FROM %2$s AS entry, ROWS FROM (
            %1$s'cluster_id')::integer[]), %1$s'min_eps')::double precision[]),
            %1$s'max_eps')::double precision[]), %1$s'stability')::double precision[])
        ) AS clusters (cluster_id, min_eps, max_eps, stability) WHERE pg_catalog.starts_with(entry.name, 'statistics '))$sql$,
        'pg_catalog.unnest(pg_catalog.jsonb_object_field_text(entry.value, ', metadata_view);
END;
$body$;

-- Returns whether the view of `metadata` has one valid row of statistics for each cluster of the run.
CREATE OR REPLACE FUNCTION pgdbscan._has_valid_statistics(metadata jsonb, OUT is_valid boolean) LANGUAGE plpgsql AS $body$
DECLARE
    stored_statistics text;
BEGIN
    stored_statistics := pgdbscan._build_statistics_query(metadata->>'view');
    EXECUTE format($sql$
        SELECT to_jsonb(count(*)) = $1 AND count(*) = count(DISTINCT cluster_id) FILTER (
            WHERE cluster_id >= 0 AND min_eps BETWEEN 0 AND max_eps AND max_eps < 'Infinity'
                AND CASE WHEN $2 THEN abs(stability) < 'Infinity' ELSE stability IS NULL END)
        FROM %s AS stored$sql$, stored_statistics)
    INTO is_valid USING metadata#>'{run,clusters}', metadata#>>'{parameters,algorithm}' = 'hdbscan';
EXCEPTION WHEN data_exception THEN
    is_valid := false;
END;
$body$;
