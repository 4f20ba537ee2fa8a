-- The private functions of 0.1.0 are renamed or have other parameters. Triggers and PL/Python call none of these.
-- The three public functions gain the argument force or allow_stale.
DO $body$
BEGIN
    EXECUTE coalesce((
        SELECT 'DROP FUNCTION ' || string_agg(oid::regprocedure::text, ', ') FROM pg_proc
        WHERE pronamespace = 'pgdbscan'::regnamespace AND proname = ANY ('{
            _add_grid_ranges, _add_index_ranges, _analyse, _anchor_borders, _assign, _bucket, _change_eps,
            _check_existing_table, _check_index, _check_new_rows, _check_not_read, _check_options, _check_record,
            _choose_drawing, _choose_geometry, _choose_key, _choose_measure, _claim_table, _cluster, _cluster_id,
            _cluster_into, _collapse_places, _column_shift, _copy_reached_rows, _create_stage, _crowds_touch,
            _describe_columns, _describe_crs, _describe_hops, _describe_index, _describe_inputs, _describe_neighbours,
            _describe_output, _describe_shape, _describe_ties, _describe_time, _describe_watch, _describe_weight,
            _drop_temporary_tables, _find_cores, _find_near_miss, _find_record, _find_source, _find_tracking, _finish,
            _finish_run, _fit_grid, _gather_changes, _keep_ids, _kind, _label_rows, _link_cells, _list_row_rules,
            _lock_target, _look_up_cores, _make_rule, _make_triggers, _measure_ellipsoid, _mind_tracking, _near,
            _near_box, _number_clusters, _number_rows, _plan, _plan_figures, _plan_geometries, _plan_load,
            _plan_members, _plan_new_rows, _plan_outlines, _plan_pieces, _plan_refresh, _plan_rewrite, _plan_search,
            _plan_statistics, _plan_updates, _prepare_column, _prepare_columns, _prepare_ids, _prepare_table, _qualify,
            _read_record, _read_rows, _recall, _report_bad_row, _request, _run, _select_figures, _select_rows,
            _select_summary, _shape, _sort_into_cells, _start, _start_over, _step, _stop_tracking, _summarize,
            _to_earth_centred, _unpack, _untrack, _verify_write, _write_table, assign, cluster_into, summarize}')), '');
END;
$body$;

-- The engine's types get new names. No table stores them.
DROP TYPE pgdbscan._rows, pgdbscan._rule, pgdbscan._grid;

-- The source, with one array entry per row. An array that a run does not need is NULL.
CREATE TYPE pgdbscan._rows AS (
    rank bigint[],  -- The key if it is one integer, otherwise its index in key order.
    x double precision[],  -- NaN for a skipped row. For lines and polygons, a number that only duplicates share.
    y double precision[],
    z double precision[],
    weight double precision[],
    time_value bigint[],
    group_number bigint[],
    geometries geometry[],  -- NULL if the coordinates are sufficient.
    has_non_points boolean,
    has_invalid_row boolean,
    checksum numeric
);

-- The parameters of the neighbor test.
CREATE TYPE pgdbscan._predicate AS (
    eps double precision,
    metric "char",  -- p for planar, s for spheroid, z for 3-D.
    inner_radius double precision,  -- Points within this Cartesian distance are within eps.
    outer_radius double precision,  -- Points beyond this Cartesian distance are not within eps.
    is_xy_only boolean,  -- Whether x and y alone decide.
    time_tolerance bigint,
    minpoints bigint  -- In the unit of the grid's weights.
);

-- Duplicate rows form a location, and the locations in a cell are all neighbors of each other.
-- An array first_* holds offsets: item i has the entries from first[i] to first[i + 1] - 1.
CREATE TYPE pgdbscan._grid AS (
    row_index integer[],  -- The usable rows, sorted by location.
    first_row integer[],  -- Per location, into row_index.
    first_location integer[],  -- Per cell.
    first_range integer[],  -- Per cell. Its ranges of cells contain every neighbor of its locations.
    range_start integer[],
    range_stop integer[],  -- Inclusive.
    cell_key double precision[],
    -- One entry per location:
    rank bigint[],  -- The smallest of its rows.
    weight bigint[],
    xy point[],
    z double precision[],
    time_value bigint[],
    group_number bigint[]
);
