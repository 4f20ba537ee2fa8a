-- Describes the public functions that run an algorithm. Files are installed in name order, so those exist by now.
DO $body$
BEGIN
    EXECUTE (
        SELECT string_agg(format('COMMENT ON FUNCTION %s IS %L', pg_proc.oid::regprocedure, description), '; ')
        FROM pg_proc JOIN (VALUES
            ('cluster', 'Exact DBSCAN on a table or view with an integer key: one (id, cluster_id, kind) for each row.'),
            ('cluster_query', 'Exact DBSCAN on the rows of a query with an integer key: one (id, cluster_id, kind) for each.'),
            ('cluster_array', 'Exact DBSCAN on arrays of keys and geometries: one (id, cluster_id, kind) for each element.'),
            ('cluster_into', 'Exact DBSCAN with any key. Writes a label table or a column, and returns the counts.'),
            ('suggest', 'Exact DBSCAN with about ten round values of eps: one row for each, and which of them is suggested.'),
            ('suggest_parameters', 'As suggest, for every combination of several values of minpoints and time_eps.'),
            ('hdbscan', 'Exact HDBSCAN on points with an integer key: one (id, cluster_id, kind, probability, outlier_score) for each row.'),
            ('hdbscan_into', 'Exact HDBSCAN on points with any key. Writes a label table or a column, and returns the counts.'),
            ('optics', 'Exact OPTICS on points with an integer key: one (id, cluster_id, kind, ordering, reachability, core_distance) for each row.'),
            ('optics_into', 'Exact OPTICS on points with any key. Writes a label table or a column, and returns the counts.')
        ) AS descriptions (name, description) ON proname = name
        WHERE pronamespace = 'pgdbscan'::regnamespace);
END;
$body$;
