-- Rows with the same geometry, time and group, among those whose `coordinates` are from `low` to `high`.

-- Returns whether a sample suggests over 10 pairs of duplicates for each row, which makes merging them worth its cost.
CREATE OR REPLACE FUNCTION pgdbscan._has_many_duplicates(source pgdbscan._rows, geometries geometry[], coordinates float8[], low float8, high float8)
RETURNS boolean LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $body$
DECLARE
    sample_step integer := greatest(cardinality(coordinates) / 5000, 20);
BEGIN
    RETURN (
        SELECT sum(row_count * (row_count - 1) / 2) * sample_step > 10 * sum(row_count) FROM (
            SELECT count(*) AS row_count FROM pgdbscan._sample_indexes(cardinality(coordinates), sample_step) AS i
            WHERE coordinates[i] BETWEEN low AND high AND coordinates[i] <> 'NaN'
            GROUP BY source.x[i], source.y[i], source.z[i], source.time_value[i], source.group_number[i], geometries[i]) AS sampled);
END;
$body$;

-- Returns one row for each location, with the smallest rank and the total weight of its rows, and the location of each row.
CREATE OR REPLACE FUNCTION pgdbscan._merge_duplicates(
    INOUT source pgdbscan._rows, INOUT geometries geometry[], coordinates float8[], low float8, high float8,
    OUT row_index integer[], OUT location integer[]
) LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $body$
BEGIN
    WITH locations AS MATERIALIZED (
        SELECT row_number() OVER ()::integer AS number, min(i) AS i, min(source.rank[i]) AS rank, array_agg(i) AS members,
            (sum(pgdbscan._scale_weight(source.weight[i])) / 1e9)::float8 AS weight
        FROM (SELECT generate_series(1, cardinality(coordinates)) AS i, unnest(coordinates) AS coordinate) AS all_rows WHERE coordinate BETWEEN low AND high
        GROUP BY source.x[i], source.y[i], source.z[i], source.time_value[i], source.group_number[i], geometries[i])
    SELECT * INTO source.rank, source.x, source.y, source.z, source.weight, source.time_value, source.group_number, geometries, row_index, location FROM (
        SELECT array_agg(rank), array_agg(source.x[i]), array_agg(source.y[i]), array_agg(source.z[i]) FILTER (WHERE source.z IS NOT NULL),
            array_agg(weight), array_agg(source.time_value[i]) FILTER (WHERE source.time_value IS NOT NULL),
            array_agg(source.group_number[i]) FILTER (WHERE source.group_number IS NOT NULL),
            array_agg(geometries[i]) FILTER (WHERE geometries IS NOT NULL) FROM locations) AS originals,
        (SELECT array_agg(member), array_agg(number) FROM (SELECT unnest(members) AS member, number FROM locations) AS pairs) AS mapping;
END;
$body$;
