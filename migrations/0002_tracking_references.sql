-- A regclass is dumped as a name, so a dump that excluded a tracked table could not be restored. Each table is now
-- stored as an oid, which follows a rename, and as a name, which follows a restore. The names keep the old column
-- names, so that the rows in a dump of the 0.1.0 extension still load.

-- The views are replaced rather than dropped, because users' views may depend on them.
CREATE OR REPLACE VIEW pgdbscan.tracking AS
SELECT id, name, NULL::regclass AS labels, label_column, NULL::regclass AS source, watch, state, watched_since
FROM pgdbscan._tracking;
CREATE OR REPLACE VIEW pgdbscan.changes AS SELECT tracking, key, old_shape FROM pgdbscan._changes;

ALTER TABLE pgdbscan._tracking ADD labels_oid oid, ADD source_oid oid;
UPDATE pgdbscan._tracking SET labels_oid = labels, source_oid = source;
ALTER TABLE pgdbscan._tracking
    ALTER labels TYPE text USING coalesce((pg_identify_object('pg_class'::regclass, labels, 0)).identity, ''),
    ALTER source TYPE text USING coalesce((pg_identify_object('pg_class'::regclass, source, 0)).identity, '');
ALTER TABLE pgdbscan._changes ALTER source TYPE oid;

-- Returns NULL if the table was dropped. After a restore table_oid may identify an unrelated table, so it is used only
-- if that table has a trigger of this tracking. Unlike to_regclass, the name lookup needs no privilege on the schema.
CREATE FUNCTION pgdbscan._resolve_tracked_table(tracking_id uuid, table_oid oid, table_name text) RETURNS regclass
LANGUAGE sql STABLE
RETURN coalesce(
    (SELECT tgrelid FROM pg_trigger
    WHERE tgrelid = table_oid AND starts_with(tgname, 'pgdbscan_' || left(tracking_id::text, 8) || '_') LIMIT 1),
    (SELECT oid FROM pg_class WHERE relkind IN ('r', 'p') AND format('%s.%I', relnamespace::regnamespace, relname) = table_name));

-- A row belongs to the owner of the labels; if those were dropped, to the owner of the source; otherwise to every role.
CREATE FUNCTION pgdbscan._owns_tracking(labels regclass, source regclass) RETURNS boolean LANGUAGE sql STABLE
RETURN coalesce((SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = labels),
    (SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = source), true);

CREATE OR REPLACE VIEW pgdbscan.tracking WITH (security_barrier) AS
SELECT id, name, pgdbscan._resolve_tracked_table(id, labels_oid, labels) AS labels, label_column,
    pgdbscan._resolve_tracked_table(id, source_oid, source) AS source, watch, state, watched_since
FROM pgdbscan._tracking
WHERE pgdbscan._owns_tracking(
    pgdbscan._resolve_tracked_table(id, labels_oid, labels), pgdbscan._resolve_tracked_table(id, source_oid, source))
WITH CHECK OPTION;

CREATE RULE insert_tracking AS ON INSERT TO pgdbscan.tracking DO INSTEAD
INSERT INTO pgdbscan._tracking
SELECT new.id, new.name, (pg_identify_object('pg_class'::regclass, new.labels, 0)).identity, new.label_column,
    (pg_identify_object('pg_class'::regclass, new.source, 0)).identity, new.watch, new.state, new.watched_since,
    new.labels, new.source
WHERE pgdbscan._owns_tracking(new.labels, new.source);

-- Entries contain keys and geometries, so reading them requires SELECT on the whole source. A restored entry
-- has an outdated source oid, and reads as a marker.
CREATE VIEW pgdbscan._readable_sources AS
SELECT id, source::oid FROM pgdbscan.tracking WHERE has_table_privilege(source, 'SELECT') AND NOT row_security_active(source);

CREATE OR REPLACE VIEW pgdbscan.changes WITH (security_barrier) AS
SELECT tracking, CASE WHEN (tracking, source) IN (TABLE pgdbscan._readable_sources) THEN key END AS key,
    CASE WHEN (tracking, source) IN (TABLE pgdbscan._readable_sources) THEN old_shape END AS old_shape
FROM pgdbscan._changes WHERE tracking IN (SELECT id FROM pgdbscan.tracking);
