-- Chooses the columns of "key", and adds whether an index proves them unique. A source without a key gets a rank.
CREATE OR REPLACE FUNCTION pgdbscan._choose_key(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
<<step>>
DECLARE
    unique_keys jsonb := (
        SELECT coalesce(jsonb_agg(column_names ORDER BY indisprimary DESC, is_nullable, indnkeyatts, indexrelid), '[]')
        FROM pg_index, LATERAL (
            SELECT jsonb_agg(attname ORDER BY ordinal), bool_or(NOT attnotnull)
            FROM unnest(indkey::smallint[]) WITH ORDINALITY AS key_part (attribute_number, ordinal)
                JOIN pg_attribute ON attrelid = indrelid AND attnum = attribute_number
            WHERE ordinal <= indnkeyatts) AS index_columns (column_names, is_nullable)
        WHERE indrelid = (plan->>'relation')::oid AND indisunique AND indisvalid
            AND indpred IS NULL AND indexprs IS NULL AND NOT column_names ? (plan->>'geom'));
    key_columns jsonb := coalesce(plan#>'{options,key}', unique_keys->0, (
        SELECT jsonb_build_array(column_name) FROM jsonb_object_keys(plan->'columns') AS column_name
        WHERE lower(column_name) IN ('id', 'fid', 'gid')
        ORDER BY array_position(ARRAY['id', 'fid', 'gid'], lower(column_name)), column_name <> lower(column_name) LIMIT 1));
BEGIN
    IF key_columns IS NULL OR plan->'options' ? 'keyless' THEN
        plan := pgdbscan._rank_keyless_rows(plan);
        EXIT step;
    END IF;
    plan := plan || jsonb_build_object(
        'key', (SELECT jsonb_agg(column_name ORDER BY ordinal) FROM (
            SELECT column_name, min(ordinal) AS ordinal
            FROM jsonb_array_elements_text(key_columns) WITH ORDINALITY AS key_part (column_name, ordinal) GROUP BY column_name) AS distinct_columns),
        -- An index on the parent of inherited tables does not cover their rows.
        'is_unique_key', EXISTS (SELECT FROM jsonb_array_elements(unique_keys) AS unique_key WHERE key_columns @> unique_key)
            AND (SELECT relkind = 'p' OR NOT relhassubclass FROM pg_class WHERE oid = (plan->>'relation')::oid));
END;
$body$;
