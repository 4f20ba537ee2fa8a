-- Applies the option eps to the metric, and adds:
--   eps         its value in the metric's unit
--   search_box  a box that contains every neighbor of the operand $a
--   is_within   the distance predicate on the operands $a and $b
CREATE OR REPLACE FUNCTION pgdbscan._build_threshold(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    postgis_schema text := plan->>'postgis_schema';
    has_z boolean := plan->>'has_z';
    uses_geography boolean := plan ? 'semi_axes' AND NOT has_z;
    converted_distances jsonb;
    eps double precision;
    search_radius double precision;
BEGIN
    converted_distances := pgdbscan._convert_distances(plan);
    eps := converted_distances->>'eps';
    -- Geography boxes assume the Earth's size, and a box of exactly eps can miss a neighbor by rounding.
    search_radius := CASE WHEN uses_geography
        THEN (eps + 1e-3) * 6378137 * (plan#>>'{semi_axes,0}')::float8 / (plan#>>'{semi_axes,1}')::float8 ^ 2
        ELSE eps * (1 + 1e-9) END;
    plan := plan || jsonb_build_object('eps', eps,
        'search_box', format('%s.%sst_expand($a, %L::double precision)',
            postgis_schema, CASE WHEN uses_geography THEN '_' END, search_radius),
        -- These are ST_DWithin without its index hint, and on geography without its cache, whose result
        -- depends on earlier calls.
        'is_within', format(CASE WHEN has_z THEN '%s._st_3ddwithin($a, $b, %L::double precision)'
            WHEN uses_geography THEN '%s._st_dwithinuncached($a, $b, %L::double precision, true)'
            ELSE '%s._st_dwithin($a, $b, %L::double precision)' END, postgis_schema, eps));
    -- ST_3DDWithin is undefined where a vertex lies within 1e-12 of the mean of a face's vertices. Translating one
    -- geometry by less than `margin` avoids that, and decides every pair whose distance is not within `margin` of eps.
    IF plan @> '{"has_z": true, "requires_points": false}' THEN
        plan := plan || jsonb_build_object('is_within', format($sql$CASE
            WHEN %1$s.st_dimension($a) < 2 AND %1$s.st_dimension($b) < 2 THEN %3$s
            ELSE (
                SELECT CASE WHEN NOT %1$s._st_3ddwithin(pgdbscan_translated, $b, %2$L + pgdbscan_margin) THEN false
                    ELSE %1$s._st_3ddwithin(pgdbscan_translated, $b, greatest(%2$L - pgdbscan_margin, pgdbscan_margin)) OR %3$s END
                FROM (SELECT '2e-11' + '1e-14' * greatest(-%1$s.st_xmin($a), %1$s.st_xmax($a), -%1$s.st_ymin($a), %1$s.st_ymax($a),
                        -%1$s.st_zmin($a), %1$s.st_zmax($a)) OFFSET 0) AS pgdbscan_margins (pgdbscan_margin),
                    %1$s.st_translate($a, pgdbscan_margin * '0.31', pgdbscan_margin * '0.43', pgdbscan_margin * '0.53')
                        AS pgdbscan_translated)
            END$sql$, postgis_schema, eps, plan->>'is_within'));
    END IF;
END;
$body$;

-- Adds "tie_query", which evaluates the distance predicate on pairs of points, given as one array per coordinate.
-- pgdbscan.plpython reads its column by name, also from the functions that an earlier version installed.
CREATE OR REPLACE FUNCTION pgdbscan._build_pair_query(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    dimension_count integer := CASE WHEN plan @> '{"has_z": true}' THEN 3 ELSE 2 END;
    point_expressions text[] := ARRAY(
        SELECT format('%1$s.st_setsrid(%1$s.st_makepoint(%2$s), %3$L::integer)', plan->>'postgis_schema',
            string_agg(format('pg_catalog.unnest($%s)', parameter_number), ', ' ORDER BY parameter_number), plan->>'row_srid')
        FROM generate_series(1, 2 * dimension_count) AS parameter_number GROUP BY parameter_number > dimension_count ORDER BY parameter_number > dimension_count);
BEGIN
    plan := plan || jsonb_build_object('tie_query', format(
        'SELECT pg_catalog.array_send(pg_catalog.array_agg(%s)) AS verdicts FROM (SELECT %s AS a, %s AS b) AS pairs',
        replace(replace(plan->>'is_within', '$a', replace(plan->>'operand', '$a', 'a')),
            '$b', replace(plan->>'operand', '$a', 'b')),
        point_expressions[1], point_expressions[2]));
END;
$body$;
