-- Written by hand. A restore leaves old oids in the trigger arguments. This does what `track` of release 0.1.0 does,
-- with the functions in functions.sql, and so gives the state of a database that is upgraded in place.
SELECT pgdbscan.cluster_into('tracked_points', 'tracked_labels', 15, 3, keep_ids => true);
SET search_path = pg_catalog, pg_temp;
SELECT pgdbscan._make_triggers(pgdbscan._plan_refresh(
    '{"search_path": "public", "options": {"labels": "tracked_labels", "track": true}}'));
SELECT pgdbscan._drop_temporary_tables(pgdbscan._start_over(pgdbscan._plan_refresh(
    '{"search_path": "public", "options": {"labels": "tracked_labels"}}')));
RESET search_path;
