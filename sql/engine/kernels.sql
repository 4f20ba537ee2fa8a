-- Runs DBSCAN through the PL/Python functions that `pgdbscan install --plpython` creates.

-- Reads and clusters the source. Returns NULL if the functions are not installed, or the source is empty or too large for one read.
CREATE OR REPLACE FUNCTION pgdbscan._label_rows_with_kernels(
    plan jsonb, arguments pgdbscan._rows, max_row_count integer DEFAULT 11000000, max_byte_count integer DEFAULT 1000000000
) RETURNS pgdbscan._run_output LANGUAGE plpgsql AS $body$
DECLARE
    requires_points boolean := plan->'requires_points';
    source pgdbscan._rows;
    labels pgdbscan._labels;
BEGIN
    IF to_regproc('pgdbscan._label_with_kernels') IS NULL OR (plan->>'expected_rows')::bigint > max_row_count THEN
        RETURN NULL;
    ELSIF plan @> '{"expects_points": false}' AND NOT requires_points THEN
        RETURN pgdbscan._label_geometries_with_kernels(plan, arguments, max_row_count, max_byte_count);
    END IF;
    -- The LIMIT bounds the read if expected_rows is missing or stale.
    source := pgdbscan._read_rows(plan || jsonb_build_object('max_read_rows', max_row_count), false, arguments);
    IF source.rank IS NULL OR cardinality(source.rank) > max_row_count THEN
        RETURN NULL;
    ELSIF source.has_non_points AND NOT requires_points THEN  -- With requires_points, any such row is skipped.
        source := NULL;
        RETURN pgdbscan._label_geometries_with_kernels(plan, arguments, max_row_count, max_byte_count);
    END IF;
    labels := pgdbscan._label_with_kernels(plan::text, array_send(source.rank), array_send(source.x), array_send(source.y),
        array_send(source.z), array_send(source.weight), array_send(source.time_value), array_send(source.group_number));
    PERFORM pgdbscan._diagnose_labels(plan, labels, source.group_number, source.x, source.y);
    RETURN pgdbscan._build_kernel_output(labels, source.rank, source.checksum);
END;
$body$;

-- Does the same for geometries of any type, which it reads as one stream of EWKB.
CREATE OR REPLACE FUNCTION pgdbscan._label_geometries_with_kernels(plan jsonb, arguments pgdbscan._rows, max_row_count integer, max_byte_count integer)
RETURNS pgdbscan._run_output LANGUAGE plpgsql AS $body$
DECLARE
    -- A skipped row is an empty collection. The result row, with up to 36 bytes of array entries per geometry, must not exceed 1 GB.
    read_query text := format($sql$
        SELECT pg_catalog.array_agg(rank) AS rank, pg_catalog.array_agg(pg_catalog.octet_length(wkb)) AS wkb_size,
            CASE WHEN pg_catalog.sum(pg_catalog.octet_length(wkb) OPERATOR(pg_catalog.+) 36) OPERATOR(pg_catalog.<=) %1$s::bigint
                THEN pg_catalog.string_agg(wkb, ''::pg_catalog.bytea) END AS wkb,
            %2$s::double precision[] AS weight, %3$s::bigint[] AS time_value, %4$s::bigint[] AS group_number,
            %5$s AS has_invalid_row, %6$s::numeric AS checksum
        FROM (
            SELECT *, coalesce(CASE WHEN %7$s THEN %8$s.st_asewkb(row_geometry, 'NDR'::pg_catalog.text) END,
                pg_catalog.decode('010700000000000000', 'hex')) AS wkb
            FROM %9$s AS numbered LIMIT %10$s) AS encoded$sql$,
        max_byte_count,
        CASE WHEN plan ? 'weight' THEN 'pg_catalog.array_agg(coalesce(weight, ''0''))' ELSE 'NULL' END,
        CASE WHEN plan ? 'time_value' THEN 'pg_catalog.array_agg(coalesce(ticks, ''0''))' ELSE 'NULL' END,
        CASE WHEN plan->>'group_order' IS NOT NULL THEN 'pg_catalog.array_agg(group_number)' ELSE 'NULL' END,
        concat_ws(' OR ', format('pg_catalog.bool_or(%s)', plan->>'is_invalid'),
            CASE WHEN plan @> '{"is_unique_key": false}' THEN 'pg_catalog.count(DISTINCT rank) < pg_catalog.count(*)' END),
        CASE WHEN plan ? 'target' THEN 'pg_catalog.sum(row_hash)' ELSE 'NULL' END,
        plan->>'has_values', plan->>'postgis_schema', plan->>'numbered', max_row_count + 1);
    pair_query text := format(
        'SELECT pg_catalog.array_send(pg_catalog.array_agg((%s) IS TRUE)) AS is_neighbor FROM (SELECT %s AS a, %s AS b) AS pairs',
        replace(replace(plan->>'is_within', '$a', 'a'), '$b', 'b'),
        replace(plan->>'operand', '$a', 'pg_catalog.unnest($1)'), replace(plan->>'operand', '$a', 'pg_catalog.unnest($2)'));
    source record;
    labels pgdbscan._labels;
BEGIN
    IF to_regproc('pgdbscan._label_geometries') IS NULL THEN  -- The PL/Python functions are from an earlier release.
        RETURN NULL;
    END IF;
    BEGIN
        PERFORM set_config('search_path', plan->>'search_path', true);
        EXECUTE read_query INTO source USING arguments;
        PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
    EXCEPTION WHEN program_limit_exceeded THEN  -- string_agg has reached 1 GB.
        RETURN NULL;
    END;
    IF source.has_invalid_row THEN
        PERFORM pgdbscan._raise_invalid_row(plan);
    ELSIF source.wkb IS NULL OR cardinality(source.rank) > max_row_count THEN
        RETURN NULL;
    END IF;
    labels := pgdbscan._label_geometries((plan || jsonb_build_object('geometry_pair_query', pair_query))::text, array_send(source.rank),
        source.wkb, array_send(source.wkb_size), array_send(source.weight), array_send(source.time_value), array_send(source.group_number));
    PERFORM pgdbscan._diagnose_labels(plan, labels, source.group_number, NULL, NULL);
    RETURN pgdbscan._build_kernel_output(labels, source.rank, source.checksum);
END;
$body$;

-- Adds what the PL/Python functions do not return to their labels.
CREATE OR REPLACE FUNCTION pgdbscan._build_kernel_output(labels pgdbscan._labels, rank bigint[], checksum numeric, OUT run_output pgdbscan._run_output)
LANGUAGE plpgsql AS $body$
BEGIN
    labels.rank := rank;
    run_output.labels := labels;
    run_output.checksum := checksum;
END;
$body$;
