-- The PL/pgSQL engine is replaced. No table stores its types.
DO $body$
BEGIN
    EXECUTE coalesce((
        SELECT 'DROP FUNCTION ' || string_agg(oid::regprocedure::text, ', ') FROM pg_proc
        WHERE pronamespace = 'pgdbscan'::regnamespace AND proname = ANY ('{
            _add_grid_ranges, _add_index_ranges, _are_dense_cells_connected, _assign_border_points, _build_predicate,
            _choose_cell_size, _cluster_rows, _collapse_duplicates, _compute_cell_index, _compute_column_shift,
            _convert_to_geocentric, _filter_by_box, _find_cores, _get_location_geometry, _is_neighbor, _label_rows,
            _merge_cells, _number_clusters, _read_rows, _run_algorithm, _sort_into_cells}')), '');
END;
$body$;

DROP TYPE pgdbscan._grid, pgdbscan._predicate;

-- The parameters of the neighbor test.
CREATE TYPE pgdbscan._predicate AS (
    eps double precision,
    metric "char",  -- p for planar, s for spheroid, z for 3-D.
    inner_radius double precision,  -- Points within this Cartesian distance are within eps.
    outer_radius double precision,  -- Points beyond this Cartesian distance are not within eps.
    max_offset double precision,  -- Between neighbors along y, in the unit of the source's rows.
    xy_radius double precision,  -- inner_radius if x and y alone decide, otherwise -1.
    time_tolerance bigint,
    minpoints bigint,  -- Scaled like a weight.
    has_border boolean,  -- Whether border rows join clusters.
    srid integer,
    semi_major double precision,
    semi_minor double precision
);

-- The points or geometries of a band, with one array entry for each. An array that a run does not need is NULL.
CREATE TYPE pgdbscan._items AS (
    row_index integer[],  -- Into the arrays of a _rows value.
    key double precision[],  -- Of a point's cell, ascending.
    weight bigint[],
    xy point[],  -- Cartesian. For a geometry, one vertex.
    z double precision[],
    lonlat point[],
    time_value bigint[],
    group_number bigint[]
);

-- A grid of cells. Its origin is the low end of each axis.
CREATE TYPE pgdbscan._grid AS (
    cell_size double precision,
    min_x double precision,
    min_y double precision,
    min_z double precision,
    has_cliques boolean  -- Whether all points of a cell are neighbors, unless they were clamped to the grid.
);

-- The clusters of a band, which are numbered from 1.
CREATE TYPE pgdbscan._band AS (
    -- The clustered rows that the band owns:
    row_index integer[],
    code integer[],  -- 4 * cluster + kind.
    -- One entry per cluster, over those rows:
    min_core_rank bigint[],
    size integer[],
    group_number bigint[],
    -- The core rows that another band may have too:
    shared_rank bigint[],
    shared_cluster integer[]
);
