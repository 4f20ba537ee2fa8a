-- The rules on a row's geometry, weight and time, and the option on_invalid.

-- Adds "value_rules". Their SQL refers to the columns of "rows", and to source_geometry, the untransformed geometry.
--
-- With on_invalid skip, no rule remains. Instead, each expression of the plan that reads an invalid value returns NULL,
-- so every reader skips the row as it does one with a NULL value. Hashes and index expressions keep the stored value.
-- "invalid_cases" then has the WHEN clauses, over the source's columns, that give the reason for an invalid row.
CREATE OR REPLACE FUNCTION pgdbscan._build_value_rules(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
<<step>>
DECLARE
    postgis_schema text := plan->>'postgis_schema';
    skips_rows boolean := plan @> '{"options": {"on_invalid": "skip"}}';
    checked_geometry text := CASE WHEN skips_rows THEN plan->>'row_geometry' ELSE 'row_geometry' END;
    is_finite_sql text := replace(plan->>'is_finite', '$a', checked_geometry);
    exceeds_limit_format text := CASE WHEN plan @> '{"is_point_type": true}' THEN 'pg_catalog.abs(%1$s.st_%2$s(%4$s)) > %3$L'
        ELSE 'greatest(-%1$s.st_%2$smin(%4$s::%1$s.box3d), %1$s.st_%2$smax(%4$s::%1$s.box3d)) > %3$L' END;
    value_rules jsonb := (
        SELECT coalesce(jsonb_agg(to_jsonb(rules)), '[]') FROM (VALUES
        (plan @> '{"has_declared_srid": false}', 'other_srid', 'geometry',
            format('(%1$s.st_srid(%3$s) = %2$L) IS NOT TRUE AND NOT %1$s.st_isempty(%3$s)', postgis_schema, plan->>'row_srid', checked_geometry),
            postgis_schema || '.st_srid(source_geometry)', 'has SRID %s, but an earlier row has SRID ' || coalesce(plan->>'srid', 'unknown'),
            'Convert all rows to one SRID with ST_Transform or ST_SetSRID.'),
        (plan->>'lonlat_limit' IS NOT NULL, 'out_of_range', 'geometry',
            format('(%s OR %s) AND %s', format(exceeds_limit_format, postgis_schema, 'x', plan->>'lonlat_limit', checked_geometry),
                format(exceeds_limit_format, postgis_schema, 'y', (plan->>'lonlat_limit')::numeric / 2, checked_geometry), is_finite_sql),
            format('pg_catalog.left(%s.st_astext(row_geometry), 60)', postgis_schema), 'is out of range for longitude and latitude: %s',
            'If x and y are swapped, use ST_FlipCoordinates. If they are projected, set their actual SRID.'),
        (plan @> '{"requires_points": true, "is_point_type": false}', 'not_a_point', 'geometry',
            format('%s.st_geometrytype(%s) <> ''ST_Point'' AND %s', postgis_schema, checked_geometry, is_finite_sql),
            postgis_schema || '.geometrytype(source_geometry)',
            'is a %s, but ' || coalesce(plan->>'points_reason', 'heights from a column or on the spheroid are for points only'),
            coalesce(plan->>'points_hint', 'Use ST_Centroid, or give projected geometries their own Z and set use_z.')),
        (plan @> '{"has_z": true}', 'missing_z', 'geometry',
            format('%s.st_zmflag(%s)::integer < 2 AND %s', postgis_schema, checked_geometry, is_finite_sql), 'NULL',
            'has no Z', 'Omit use_z, name a column of heights with z, or filter the row out.'),
        (plan ? 'weight', 'invalid_weight', 'weight',
            format('%1$s < ''0'' OR %1$s >= ''Infinity''', CASE WHEN skips_rows THEN plan->>'weight' ELSE 'weight' END), 'weight',
            'has weight %s', 'A weight must be finite and at least 0. A row whose weight is NULL is skipped.'),
        (plan ? 'time_value' AND NOT plan ? 'tick_query', 'time_too_large', 'time_value',
            format(CASE WHEN plan @> '{"time_is_timestamp": true}' THEN 'pg_catalog.isfinite(%1$s) AND %1$s > ''75000-01-01'''
                ELSE '%s NOT BETWEEN ''-2305843009213693952'' AND ''2305843009213693952''' END,
                CASE WHEN skips_rows THEN plan->>'time_value' ELSE 'time_value' END), 'NULL',
            'has a time too large to compare', 'Filter the row out, or count time in a coarser unit.')
        ) AS rules (is_applicable, reason_name, input_name, violation_sql, detail_sql, message_format, hint) WHERE is_applicable);
BEGIN
    plan := plan || jsonb_build_object('value_rules', CASE WHEN skips_rows THEN '[]' ELSE value_rules END);
    EXIT step WHEN NOT skips_rows OR value_rules = '[]';
    plan := plan || jsonb_build_object('unmasked_geometry', plan->'geometry', 'invalid_cases', concat(plan->>'invalid_cases', (
        SELECT string_agg(format(' WHEN %s THEN %L', value->>'violation_sql', value->>'reason_name'), '') FROM jsonb_array_elements(value_rules)))) || (
        SELECT jsonb_object_agg(masked_key, format('CASE WHEN %s THEN NULL ELSE %s END', any_violation_sql, plan->>masked_key))
        FROM (SELECT value->>'input_name', string_agg(value->>'violation_sql', ' OR ') FROM jsonb_array_elements(value_rules) GROUP BY 1)
                AS violations (input_name, any_violation_sql),
            unnest(CASE input_name WHEN 'geometry' THEN '{geometry,row_geometry,operand_sql}' ELSE ARRAY[input_name] END) AS masked_key);
END;
$body$;

-- With on_invalid skip, adds "invalid_rows": the number of invalid rows by reason. A row counts for its first reason.
CREATE OR REPLACE FUNCTION pgdbscan._count_invalid_rows(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
<<step>>
DECLARE
    counts_by_reason jsonb;
BEGIN
    EXIT step WHEN NOT plan ? 'invalid_cases';
    counts_by_reason := pgdbscan._execute_query(plan, format(
        'SELECT pg_catalog.jsonb_object_agg(reason, row_count) FROM (SELECT reason, pg_catalog.count(*) AS row_count'
        ' FROM (SELECT CASE %s END AS reason FROM %s WHERE %s) AS source_rows WHERE reason IS NOT NULL GROUP BY reason) AS counts',
        plan->>'invalid_cases', plan->>'from', plan->>'where'));
    plan := plan || jsonb_build_object('invalid_rows', coalesce(counts_by_reason, '{}'));
    IF counts_by_reason IS NOT NULL THEN
        RAISE NOTICE 'invalid rows are skipped: %', (
            SELECT string_agg(value || ' ' || key, ', ' ORDER BY key) FROM jsonb_each_text(counts_by_reason));
    END IF;
END;
$body$;

-- Transforms "geometry" to `target_srid`. A geometry that on_invalid skips in its own CRS is not transformed, which could fail.
CREATE OR REPLACE FUNCTION pgdbscan._transform_valid_geometries(INOUT plan jsonb, target_srid text) LANGUAGE plpgsql AS $body$
DECLARE
    untransformed_plan jsonb := plan || '{"options": {"on_invalid": "skip"}}';
BEGIN
    IF plan @> '{"options": {"on_invalid": "skip"}}' THEN
        untransformed_plan := pgdbscan._describe_crs(untransformed_plan);
        untransformed_plan := pgdbscan._build_metric(untransformed_plan);
        untransformed_plan := pgdbscan._build_value_rules(untransformed_plan);
        plan := plan || jsonb_strip_nulls(jsonb_build_object('invalid_cases', untransformed_plan->'invalid_cases'));
    END IF;
    plan := plan || jsonb_build_object('geometry',
        format('%s.st_transform(%s, %s)', plan->>'postgis_schema', untransformed_plan->>'geometry', target_srid));
END;
$body$;
