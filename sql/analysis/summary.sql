-- Adds "summary", a query with one row per cluster. With the option into, it writes that table, and the query reads it.
CREATE OR REPLACE FUNCTION pgdbscan._summarize(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
<<step>>
BEGIN
    IF plan#>>'{options,outline}' NOT IN ('close', 'convex') THEN
        RAISE invalid_parameter_value USING HINT = 'Use close or convex.',
            MESSAGE = format('unknown outline "%s"', plan#>>'{options,outline}');
    ELSIF jsonb_typeof(plan#>'{options,aggregates}') <> 'object' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'aggregates must map names to SQL',
            HINT = 'Write {"strongest": "max(mag)"}.';
    END IF;
    plan := pgdbscan._plan_stored_run(plan);
    plan := pgdbscan._plan_members(plan);
    plan := pgdbscan._plan_outline_radii(plan);
    plan := pgdbscan._plan_outline_parts(plan);
    plan := pgdbscan._plan_outlines(plan);
    plan := pgdbscan._plan_statistic_columns(plan);
    plan := pgdbscan._plan_geometry_columns(plan);
    plan := pgdbscan._select_summary(plan);
    EXIT step WHEN NOT plan->'request' ? 'into';

    plan := plan - ARRAY['relation', 'geom'] || jsonb_build_object(
        'options', (plan->'request') - ARRAY['trust', 'column']
            || jsonb_build_object('output', 'summarize', 'labels', plan->'labels_name'),
        'rows', '(' || (plan->>'summary') || ')', 'key', '["cluster_id"]'::jsonb, 'integer_key', true,
        'row_columns', '[{"name": "cluster_id", "alias": "cluster_id", "role": "key"}]'::jsonb, 'key_list', 'cluster_id', 'not_null_column', 'size');
    plan := pgdbscan._lock_target(plan);
    plan := pgdbscan._describe_output(plan);
    plan := plan || jsonb_build_object('labels', 'TABLE ' || (plan->>'stage'));
    plan := pgdbscan._prepare_output_table(plan, '*');
    IF plan @> '{"rewrite": false}' THEN
        plan := plan || jsonb_build_object('finish_statements', plan->'finish_statements' || jsonb_build_array(
            format('CREATE INDEX ON %s USING gist (center)', plan->>'target'),
            format('CREATE INDEX ON %s USING gist (outline)', plan->>'target')));
    END IF;
    plan := pgdbscan._write_table(plan, plan->>'summary');
    plan := plan || jsonb_build_object('summary', format('SELECT * FROM %s ORDER BY cluster_id', plan->>'target'));
END;
$body$;

-- Adds a "summary" without geometry columns, for the tooltips of a map.
CREATE OR REPLACE FUNCTION pgdbscan._plan_cluster_statistics(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
BEGIN
    plan := pgdbscan._plan_members(plan);
    plan := pgdbscan._plan_statistic_columns(plan);
    plan := pgdbscan._select_summary(plan);
END;
$body$;

-- Replaces "summary_ctes", "summary_columns" and "summary_from" with "summary" and "summary_column_names".
-- As one statement, it reads one snapshot.
CREATE OR REPLACE FUNCTION pgdbscan._select_summary(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    duplicate_name text;
    select_sql text;
    selected_names text[];
BEGIN
    SELECT summary_column->>'name' INTO duplicate_name FROM jsonb_array_elements(plan->'summary_columns') AS summary_column
    GROUP BY 1 HAVING count(*) > 1;
    IF FOUND THEN
        RAISE invalid_parameter_value USING MESSAGE = format('the summary would have two columns named "%s"', duplicate_name),
            HINT = 'Rename the aggregate.';
    END IF;
    SELECT string_agg(format('%s AS %I', summary_column->>'value', summary_column->>'name'), ', ' ORDER BY summary_column->'position', ordinal),
        array_agg(summary_column->>'name' ORDER BY summary_column->'position', ordinal)
    INTO select_sql, selected_names FROM jsonb_array_elements(plan->'summary_columns') WITH ORDINALITY AS elements (summary_column, ordinal);
    -- The caller's SQL comes first, so that the other CTE names cannot shadow the caller's tables.
    plan := plan - ARRAY['aggregates_cte', 'summary_ctes', 'summary_columns', 'summary_from', 'outline_plane'] || jsonb_build_object('summary', format(
        'WITH %s SELECT %s FROM %s ORDER BY 1',
        concat_ws(', ', plan->>'aggregates_cte', plan->>'summary_ctes'), select_sql, plan->>'summary_from'),
        'summary_column_names', selected_names);
    BEGIN
        PERFORM pgdbscan._execute_query(plan, format('SELECT NULL::pg_catalog.jsonb FROM (%s) AS summary LIMIT 0', plan->>'summary'));
    EXCEPTION WHEN invalid_parameter_value THEN
        RAISE invalid_parameter_value USING MESSAGE = SQLERRM,
            HINT = 'Each of the aggregates must be one SQL aggregate over the source''s columns, such as max(mag).';
    END;
END;
$body$;

-- Starts "summary_ctes" with the CTEs clustered (the rows that have a cluster), members (those with a finite geometry,
-- in the outline plane) and centers (the mean location of each cluster). HDBSCAN and OPTICS add cluster_statistics.
CREATE OR REPLACE FUNCTION pgdbscan._plan_members(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    is_point_type boolean := plan @> '{"is_point_type": true}';
    is_geographic boolean;
    member_geometry_sql text;
    sql_format text;
BEGIN
    plan := pgdbscan._choose_outline_plane(plan);
    is_geographic := plan#>'{outline_plane,is_geographic}';
    sql_format := pgdbscan._qualify_names(plan, format('CASE WHEN %%2$s THEN %s END', format(
        CASE WHEN plan#>'{outline_plane,srid}' <> plan#>'{outline_plane,source_srid}' THEN 'st_transform(%s, %%3$s)' ELSE '%s' END,
        CASE WHEN is_point_type THEN '%1$s' ELSE
            -- Chords deviate from arcs by a twentieth of the radius in _plan_outlines, which its margin covers.
            $$st_force2d(st_forcesfs(CASE WHEN st_hasarc(%1$s) THEN st_curvetoline(%1$s, greatest(%4$L::float8,
                '1e-8' * greatest(-st_xmin(%1$s), st_xmax(%1$s), -st_ymin(%1$s), st_ymax(%1$s))) / '20', 1, 1) ELSE %1$s END))$$ END)));
    member_geometry_sql := format(sql_format, plan->>'geometry', replace(plan->>'is_finite', '$a', plan->>'geometry'),
        plan#>>'{outline_plane,srid}', plan#>>'{outline_plane,radius}');
    sql_format := pgdbscan._qualify_names(plan, format($sql$
        clustered AS MATERIALIZED (
            SELECT pgdbscan_cluster AS cluster_id, pgdbscan_kind = 'core' AS is_core, %%1$s
            FROM %%2$s AND pgdbscan_cluster IS NOT NULL
        ), members AS NOT MATERIALIZED (
            SELECT cluster_id, row_geometry, st_x(centroid) AS x, st_y(centroid) AS y, %2$s AS is_large
            FROM clustered, LATERAL (SELECT %1$s) AS centroids (centroid) WHERE row_geometry IS NOT NULL
        ), centers AS (SELECT cluster_id, %3$s FROM members GROUP BY 1)$sql$,
        CASE WHEN is_point_type THEN 'row_geometry'
            WHEN is_geographic THEN $$CASE WHEN st_xmax(row_geometry) - st_xmin(row_geometry) > '180'
                THEN st_centroid(st_points(row_geometry)::geography)::geometry ELSE st_centroid(row_geometry) END OFFSET 0$$
            ELSE 'st_centroid(row_geometry) OFFSET 0' END,
        CASE WHEN is_point_type THEN 'false'
            ELSE $$greatest(st_xmax(row_geometry) - st_xmin(row_geometry), st_ymax(row_geometry) - st_ymin(row_geometry)) > least(%3$L::float8, %4$L)$$ END,
        -- Rounding must not move the center of a cluster whose members are duplicates.
        CASE WHEN NOT is_geographic THEN 'least(greatest(avg(x), min(x)), max(x)) AS x, least(greatest(avg(y), min(y)), max(y)) AS y'
            ELSE $$CASE WHEN min(x) = max(x) THEN min(x) ELSE atan2d(sum(cosd(y) * sind(x)), sum(cosd(y) * cosd(x))) END AS x,
                CASE WHEN min(x) = max(x) AND min(y) = max(y) THEN min(y) ELSE
                    atan2d(sum(sind(y)), sqrt(sum(cosd(y) * sind(x)) ^ '2' + sum(cosd(y) * cosd(x)) ^ '2')) END AS y$$ END));
    plan := plan || jsonb_build_object('summary_ctes', format(sql_format,
        concat_ws(', ', member_geometry_sql || ' AS row_geometry', plan->>'weight' || ' AS weight', quote_ident(plan#>>'{options,time}') || ' AS time_value',
            (SELECT string_agg(format('%I AS %s', row_column->>'name', row_column->>'alias'), ', ')
            FROM jsonb_array_elements(plan->'row_columns') AS row_column WHERE row_column->>'role' = 'group'),
            (SELECT string_agg(format('%I::pg_catalog.text AS counted_%s', counted_column, ordinal), ', ')
            FROM jsonb_array_elements_text(plan#>'{request,count_by}') WITH ORDINALITY AS elements (counted_column, ordinal))),
        -- On the spheroid, an edge longer than one degree cannot be treated as straight.
        plan->>'labeled_rows', plan#>>'{outline_plane,radius}', CASE WHEN is_geographic THEN 1 END)
        || coalesce(', cluster_statistics AS MATERIALIZED ' || (plan->>'cluster_statistics'), ''));
END;
$body$;

-- Adds "summary_columns" with the non-geometry columns, and their FROM clause "summary_from".
CREATE OR REPLACE FUNCTION pgdbscan._plan_statistic_columns(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    group_aliases text := plan->>'group_aliases';
    aggregates text := (
        SELECT string_agg(format(E'(%s\n) AS aggregate_%s', value, ordinal), ', ')
        FROM jsonb_each_text(plan#>'{request,aggregates}') WITH ORDINALITY AS elements (key, value, ordinal));
    statistic_names text[] := CASE plan#>>'{options,algorithm}'
        WHEN 'hdbscan' THEN '{stability,min_eps,max_eps}' WHEN 'optics' THEN '{min_eps,max_eps}' ELSE '{}' END;
    from_sql text;
BEGIN
    from_sql := pgdbscan._qualify_names(plan, concat_ws(' ',
        '(SELECT cluster_id, count(*) AS size, count(*) FILTER (WHERE is_core) AS core_size',
        CASE WHEN plan ? 'weight' THEN ', sum(weight::numeric)::float8 AS weight' END,
        CASE WHEN plan ? 'time_value' THEN ', min(time_value) AS first_time, max(time_value) AS last_time' END,
        'FROM clustered GROUP BY 1) AS totals',
        -- A cluster has one group, unless the source has changed since.
        'JOIN (SELECT DISTINCT ON (1) cluster_id, ' || group_aliases || ' FROM clustered GROUP BY 1, ' || group_aliases
            || ' ORDER BY 1, count(*) DESC) AS groups USING (cluster_id)',
        (SELECT string_agg(format($sql$JOIN (
            SELECT cluster_id, jsonb_object_agg(value, size) AS counts_%1$s FROM (
                SELECT cluster_id, coalesce(counted_%1$s, 'NULL') AS value, count(*) AS size FROM clustered GROUP BY 1, 2
            ) AS value_counts GROUP BY 1) AS counted_%1$s USING (cluster_id)$sql$, ordinal), ' ')
        FROM generate_series(1, jsonb_array_length(plan#>'{request,count_by}')) AS ordinal),
        CASE WHEN plan ? 'cluster_statistics' THEN 'LEFT JOIN cluster_statistics USING (cluster_id)' END,
        CASE WHEN aggregates IS NOT NULL THEN 'JOIN pgdbscan_aggregated USING (cluster_id)' END));
    plan := plan || jsonb_build_object(
        'summary_from', from_sql,
        'aggregates_cte', 'pgdbscan_aggregated AS (SELECT pgdbscan_cluster AS cluster_id, ' || aggregates
            || ' FROM ' || (plan->>'labeled_rows') || ' AND pgdbscan_cluster IS NOT NULL GROUP BY 1)',
        'summary_columns', (SELECT jsonb_agg(summary_columns) FROM (
            SELECT 1, 'cluster_id', 'cluster_id'
            UNION ALL SELECT 2, row_column->>'name' || CASE WHEN row_column->>'name' = ANY (statistic_names
                    || '{cluster_id,size,core_size,total_weight,first_time,last_time,center,outline,area}') THEN '_group' ELSE '' END,
                row_column->>'alias' FROM jsonb_array_elements(plan->'row_columns') AS row_column  -- A repeated group column appears once.
                WHERE row_column->>'alias' = 'group_' || array_position(
                    ARRAY(SELECT jsonb_array_elements_text(plan#>'{options,group_by}')), row_column->>'name')
            UNION ALL SELECT 3, 'size', 'size'
            UNION ALL SELECT 4, 'core_size', CASE WHEN plan @> '{"has_kinds": true}' THEN 'core_size' ELSE 'NULL::bigint' END
            UNION ALL SELECT 5, 'total_weight', 'weight' WHERE plan ? 'weight'
            UNION ALL SELECT 6, time_value, time_value FROM unnest(ARRAY['first_time', 'last_time']) AS time_value WHERE plan ? 'time_value'
            UNION ALL SELECT 6, statistic_name, statistic_name FROM unnest(statistic_names) AS statistic_name
            UNION ALL SELECT 8, (counted_column || '_counts')::name, 'counts_' || ordinal
                FROM jsonb_array_elements_text(plan#>'{request,count_by}') WITH ORDINALITY AS elements (counted_column, ordinal)
            UNION ALL SELECT 9, key::name, 'aggregate_' || ordinal
                FROM jsonb_each_text(plan#>'{request,aggregates}') WITH ORDINALITY AS elements (key, value, ordinal)
        ) AS summary_columns (position, name, value)));
END;
$body$;

-- Adds center, outline and area to the "summary_columns".
CREATE OR REPLACE FUNCTION pgdbscan._plan_geometry_columns(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    to_source_format text := CASE WHEN plan#>'{outline_plane,srid}' <> plan#>'{outline_plane,source_srid}' THEN 'st_transform(%s, %%2$s)' ELSE '%s' END;
    -- Edges that are straight in the outline plane are curved in another projection.
    densified_sql text := CASE WHEN plan @> '{"outline_plane": {"is_geographic": true}}' THEN $$st_segmentize(outline_geometry, greatest(radius, '0.01'))$$
        ELSE $$st_segmentize(outline_geometry, st_perimeter(outline_geometry) / '256')$$ END;
    -- The longitude that is shifted to 0 before an area is measured, so that no edge crosses the antimeridian.
    central_longitude_sql text := CASE WHEN plan @> '{"outline_plane": {"is_geographic": true}}' OR plan->>'crs' = 'lonlat' THEN '%5$L::float8'
        ELSE $$CASE WHEN (st_xmax(outline_geometry) - st_xmin(outline_geometry)) * %3$L > '2.35' * %6$L::float8 THEN %5$L
            ELSE st_x(st_transform(st_pointonsurface(outline_geometry), %4$s)) END$$ END;
    geometry_column record;
    spheroid_plan jsonb;
    semi_major double precision;
    semi_minor double precision;
    equal_area_format text;
    sql_format text;
BEGIN
    IF plan->>'crs' IN ('lonlat', 'world') THEN
        spheroid_plan := pgdbscan._compute_semi_axes(plan);
        semi_major := spheroid_plan#>>'{semi_axes,0}';
        semi_minor := spheroid_plan#>>'{semi_axes,1}';
    END IF;
    -- PostGIS caches a transformation between SRIDs, but not one between PROJ strings. SRID 6933 is on WGS 84.
    equal_area_format := CASE WHEN abs(semi_major - 6378137) + abs(semi_minor - 6356752.314) < 0.01
        THEN 'st_transform(st_setsrid(%s, 4326), 6933)'
        ELSE format($$st_transform(%%s, '+proj=longlat %1$s'::text, '+proj=cea %1$s'::text)$$,
            format('+a=%s +b=%s', round(semi_major::numeric, 4), round(least(semi_minor, semi_major)::numeric, 4))) END;
    FOR geometry_column IN SELECT * FROM (VALUES
        ('center', format(to_source_format, 'st_setsrid(st_makepoint(x, y), %1$s)') || '::geometry(Point, %2$s)'),
        ('outline', format('st_multi(st_collectionextract(st_makevalid(%s), 3))::geometry(MultiPolygon, %%2$s)',
            format(to_source_format, CASE WHEN to_source_format = '%s' THEN 'outline_geometry' ELSE densified_sql END))),
        ('area', CASE
            WHEN plan->>'crs' = 'none' THEN 'st_area(outline_geometry)'
            WHEN plan @> '{"is_geocentric": true}' THEN 'NULL::float8'  -- The XY plane is not the Earth's surface.
            WHEN plan->>'crs' = 'regional' THEN $$st_area(outline_geometry) * %3$L::float8 ^ '2'$$
            -- Unlike geography, an equal-area projection can measure a polar cap or more than a hemisphere.
            ELSE format('st_area(%s)', format(equal_area_format,
                format($$st_translate(st_transform(%s, %%4$s), -(%s), '0')$$, densified_sql, central_longitude_sql))) END)
    ) AS geometries (name, value) LOOP
        sql_format := pgdbscan._qualify_names(plan, geometry_column.value);
        plan := plan || jsonb_build_object('summary_columns', plan->'summary_columns' || jsonb_build_object('position', 7, 'name', geometry_column.name,
            'value', format(sql_format, plan#>>'{outline_plane,srid}', plan#>>'{outline_plane,source_srid}',
                plan->>'unit_size', plan->>'lonlat_srid', plan#>>'{outline_plane,meridian}', semi_major)));
    END LOOP;
    plan := plan || jsonb_build_object('summary_from',
        plan->>'summary_from' || ' LEFT JOIN centers USING (cluster_id) LEFT JOIN outlines USING (cluster_id)');
END;
$body$;
