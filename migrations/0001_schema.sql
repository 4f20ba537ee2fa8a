-- The values that the stored functions pass to each other. An array that a run does not need is NULL.

-- The source, read in one statement. One entry per row.
CREATE TYPE pgdbscan._rows AS (
    rank bigint[],  -- the key if it is one integer, else its place in key order
    x double precision[],  -- NaN for a skipped row. For shapes, a number that only identical ones share.
    y double precision[],
    z double precision[],
    weight double precision[],
    moment bigint[],
    group_number bigint[],
    shape geometry[],  -- NULL if the coordinates say it all
    has_shapes boolean,  -- whether any row is not a point
    has_bad_row boolean
);

-- What makes two places neighbours.
CREATE TYPE pgdbscan._rule AS (
    eps double precision,
    predicate "char",  -- p for planar, s for spheroid, z for 3-D
    sure double precision,  -- Cartesian points this close are within eps for certain
    reach double precision,  -- and points farther apart are not
    plain boolean,  -- x and y alone decide
    tolerance bigint,  -- in time
    minpoints bigint  -- in the unit of the weights
);

-- Identical rows make a place, and places that are surely all neighbours make a cell.
-- An array named first_* has one more entry than it has owners, so that owner i has first[i] to first[i + 1] - 1.
CREATE TYPE pgdbscan._grid AS (
    member integer[],  -- the usable rows, by place
    first_member integer[],
    first_place integer[],
    first_range integer[],  -- ranges of cells that hold every neighbour of a cell's places
    range_start integer[],
    range_stop integer[],
    cell_key double precision[],
    -- One entry per place:
    rank bigint[],  -- the smallest
    weight bigint[],
    xy point[],
    z double precision[],
    moment bigint[],
    group_number bigint[]
);

-- The answer. One entry per row.
CREATE TYPE pgdbscan._labels AS (
    rank bigint[],
    code integer[],  -- 4 * (cluster_id + 1, or 0 for none) + (0 core, 1 border, 2 noise, 3 skipped)
    clusters bigint,
    noise bigint,
    skipped bigint
);

-- One row for each output that is tracked.
CREATE TABLE pgdbscan._tracking (
    id uuid PRIMARY KEY,
    name text NOT NULL,  -- of the labels, which outlasts their table
    labels regclass NOT NULL,  -- the label table, or the source if they are a column
    label_column name,
    source regclass NOT NULL,
    watch jsonb NOT NULL,  -- the triggers as they were made
    state jsonb,  -- what else the last refresh relied on; NULL if the next must run in full
    watched_since xid8 NOT NULL
);

-- What changed since the last refresh. It has no index, which would slow every writer.
CREATE TABLE pgdbscan._changes (
    tracking uuid NOT NULL,
    source regclass NOT NULL,
    key text[],  -- NULL if anything may have changed
    old_shape geometry
);
ALTER TABLE pgdbscan._changes REPLICA IDENTITY FULL;  -- or a publication of all tables would forbid deletes

-- Triggers run with the writer's rights, so every role may add to the log: a false entry costs only work.
GRANT INSERT ON pgdbscan._changes TO PUBLIC;

-- All else goes through views. Row-level security would do the same, but makes pg_dump refuse to run.
-- A row belongs to the owner of the labels; when those are gone, to that of the source; and then to anyone.
CREATE VIEW pgdbscan.tracking WITH (security_barrier) AS
SELECT * FROM pgdbscan._tracking
WHERE coalesce((SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = labels),
    (SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = source), true)
WITH CHECK OPTION;

-- Entries show where rows were, so reading them takes the right to read the whole source.
CREATE VIEW pgdbscan.changes WITH (security_barrier) AS
SELECT tracking,
    CASE WHEN has_table_privilege(source, 'SELECT') AND NOT row_security_active(source) THEN key END AS key,
    CASE WHEN has_table_privilege(source, 'SELECT') AND NOT row_security_active(source) THEN old_shape END AS old_shape
FROM pgdbscan._changes WHERE tracking IN (SELECT id FROM pgdbscan.tracking);

GRANT SELECT, INSERT, UPDATE, DELETE ON pgdbscan.tracking TO PUBLIC;
GRANT SELECT, DELETE ON pgdbscan.changes TO PUBLIC;
