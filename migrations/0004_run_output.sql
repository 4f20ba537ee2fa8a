-- The output of any algorithm. An array that the algorithm does not produce is NULL.
CREATE TYPE pgdbscan._run_output AS (
    labels pgdbscan._labels,
    checksum numeric,
    -- One entry per row, for each of the plan's value_columns:
    value_1 double precision[],
    value_2 double precision[],
    value_3 double precision[],
    -- One entry per cluster:
    min_eps double precision[],
    max_eps double precision[],
    stability double precision[]
);

-- It now returns that type.
DROP FUNCTION IF EXISTS pgdbscan._cluster_rows(jsonb, text);
