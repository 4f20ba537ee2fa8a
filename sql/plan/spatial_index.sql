-- Returns whether an index finds the rows of `from_sql` whose `indexed_sql`, of the type `indexed_type`, overlaps a box.
-- It inspects the query plan, which accounts for expression indexes, partitions and row-level security.
CREATE OR REPLACE FUNCTION pgdbscan._has_spatial_index(plan jsonb, from_sql text, indexed_sql text, indexed_type text, OUT has_index boolean)
LANGUAGE plpgsql AS $body$
DECLARE
    enable_seqscan text := current_setting('enable_seqscan');
    enable_bitmapscan text := current_setting('enable_bitmapscan');
    enable_indexscan text := current_setting('enable_indexscan');
    query_plan jsonb;
BEGIN
    PERFORM set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true), set_config('enable_indexscan', 'on', true);
    query_plan := pgdbscan._execute_query(plan, format('EXPLAIN (FORMAT json) SELECT FROM %1$s WHERE %2$s OPERATOR(%3$s.&&) (SELECT NULL::%3$s.%4$s)',
        from_sql, indexed_sql, plan->>'postgis_schema', indexed_type));
    PERFORM set_config('enable_seqscan', enable_seqscan, true), set_config('enable_bitmapscan', enable_bitmapscan, true),
        set_config('enable_indexscan', enable_indexscan, true);
    has_index := NOT query_plan @? '$.** ? (exists(@."Relation Name") && !exists(@."Index Cond" ? (@ like_regex "&&")))';
END;
$body$;

-- Adds the SQL for a lookup in the spatial index that the source is likely to have:
--   index_expression  what that index contains, which has the type "index_type"
--   index_search      a box that contains every neighbor of anything in the box $a
--   index_extent      an aggregate that returns the bounding box of all $a
CREATE OR REPLACE FUNCTION pgdbscan._build_index_lookup(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    -- Points in longitude and latitude usually have just a planar index, and a box in degrees can use that.
    uses_degree_boxes boolean := plan @> '{"is_point_type": true, "is_geography": false, "has_z": false}'
        AND plan ? 'semi_axes' AND plan->'srid' = plan->'lonlat_srid' AND NOT EXISTS (
            SELECT FROM pg_index WHERE indrelid = (plan->>'relation')::oid AND pg_get_expr(indexprs, indrelid) ~ 'geography');
    uses_geography boolean := plan ? 'semi_axes' AND plan @> '{"has_z": false}' AND NOT uses_degree_boxes;
    box_format text;
BEGIN
    plan := plan || jsonb_build_object('uses_degree_boxes', uses_degree_boxes, 'index_search', plan->'search_box',
        'index_expression', CASE WHEN uses_degree_boxes THEN coalesce(plan->'unmasked_geometry', plan->'geometry') ELSE plan->'indexed_sql' END,
        'index_type', CASE WHEN uses_geography THEN 'geography' ELSE 'geometry' END,
        'index_extent', format(CASE WHEN uses_geography THEN '%1$s.st_collect(%1$s.st_force2d($a::%1$s.geometry))::%1$s.geography'
            ELSE '%1$s.st_extent($a)::%1$s.geometry' END, plan->>'postgis_schema'));
    IF uses_degree_boxes THEN
        box_format := pgdbscan._qualify_names(plan, $sql$st_expand($a, coalesce((
            SELECT width FROM (SELECT %1$L / greatest(cosd(least(greatest(-st_ymin($a), st_ymax($a)) + %1$L, '90')), '1e-9')) AS widths (width)
            WHERE greatest(-st_xmin($a), st_xmax($a)) + width < '180'), '360'), %1$L)$sql$);
        plan := plan || jsonb_build_object('index_search', format(box_format, degrees(((plan->>'eps')::float8 + 1e-3)
            * (plan#>>'{semi_axes,0}')::float8 / (plan#>>'{semi_axes,1}')::float8 ^ 2)));
    END IF;
END;
$body$;
