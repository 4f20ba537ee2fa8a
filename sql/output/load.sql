-- Resolves and locks the table that a file is loaded into, and adds "replaces_table". Raises an error if the table
-- exists and may not be replaced.
CREATE OR REPLACE FUNCTION pgdbscan._plan_load(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    existing_oid oid;
BEGIN
    -- There is no source, so this only finds PostGIS.
    plan := pgdbscan._find_source(plan);
    plan := pgdbscan._lock_target(plan);
    existing_oid := to_regclass(plan->>'target');
    IF existing_oid IS NOT NULL THEN
        IF NOT plan @> '{"options": {"overwrite": true}}' THEN
            RAISE invalid_parameter_value USING MESSAGE = format('%s exists', plan->>'target'),
                HINT = 'Choose another name, or set overwrite to drop that table and all its data.';
        END IF;
        plan := plan || '{"parameters": {"output": "load"}}';
        plan := pgdbscan._check_existing_table(plan, existing_oid);
    END IF;
    plan := plan || jsonb_build_object('replaces_table', existing_oid IS NOT NULL);
END;
$body$;

-- Parses each of texts, a JSON array of WKT or hexadecimal WKB. Returns the 0-based "invalid_indexes", and "kinds":
-- [index, type, has Z, has M, SRID] for the first geometry of each kind that is not empty.
CREATE OR REPLACE FUNCTION pgdbscan._inspect_geometries(plan jsonb, texts jsonb, OUT report jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    remaining_texts text[] := ARRAY(SELECT jsonb_array_elements_text(texts));
    kinds_query text := format($query$
        SELECT jsonb_agg(jsonb_build_array(index, substr(type_name, 4), zm_flag >= 2, zm_flag %% 2 = 1, srid) ORDER BY index)
        FROM (
            SELECT min(number) - 1, %1$s.st_geometrytype(geom), %1$s.st_zmflag(geom), %1$s.st_srid(geom)
            FROM (SELECT %1$s.geometry(value), number FROM unnest($1) WITH ORDINALITY AS input (value, number) OFFSET 0)
                AS parsed (geom, number)
            WHERE NOT %1$s.st_isempty(geom) GROUP BY 2, 3, 4) AS kinds (index, type_name, zm_flag, srid)$query$,
        plan->>'postgis_schema');
    invalid_indexes integer[] := '{}';
    kinds jsonb;
BEGIN
    BEGIN
        EXECUTE kinds_query INTO kinds USING remaining_texts;
    EXCEPTION WHEN internal_error OR data_exception THEN
        FOR text_number IN 1 .. cardinality(remaining_texts) LOOP
            BEGIN
                EXECUTE format('SELECT %s.geometry($1)', plan->>'postgis_schema') USING remaining_texts[text_number];
            EXCEPTION WHEN internal_error OR data_exception THEN
                invalid_indexes := invalid_indexes || text_number - 1;
                remaining_texts[text_number] := NULL;
            END;
        END LOOP;
        EXECUTE kinds_query INTO kinds USING remaining_texts;
    END;
    report := jsonb_build_object('invalid_indexes', invalid_indexes, 'kinds', coalesce(kinds, '[]'));
END;
$body$;
