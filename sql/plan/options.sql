-- Raises an error for options that are invalid regardless of the source. The ranges of the settings of HDBSCAN and
-- OPTICS are in pgdbscan/algorithms/hierarchy/settings.py.
CREATE OR REPLACE FUNCTION pgdbscan._check_options(plan jsonb) RETURNS void LANGUAGE plpgsql AS $body$
DECLARE
    options jsonb := plan->'options';
    is_dbscan boolean := NOT options ? 'algorithm';
    given_units text[] := array_remove(ARRAY(SELECT value FROM jsonb_each_text(options->'units')) || (options->>'unit'), NULL);
    unknown_unit text := (SELECT min(given_unit) FROM unnest(given_units) AS given_unit WHERE given_unit NOT IN ('m', 'km', 'ft', 'mi', 'nmi', 'deg'));
    required_count text := CASE options->>'algorithm' WHEN 'hdbscan' THEN 'min_cluster_size' WHEN 'optics' THEN 'minpoints' END;
    violated_rule record;
BEGIN
    FOR violated_rule IN SELECT * FROM (VALUES
        (options ? 'source' = options ? 'query',
            'give either a table or a query', 'Pass exactly one of source and query.'),
        -- PostGIS caps distances at 3.4e38, so with such an eps ST_DWithin holds for every pair.
        (CASE WHEN jsonb_typeof(options->'eps') = 'number'
            THEN (options->>'eps')::numeric NOT BETWEEN 0 AND 1e30 ELSE true END AND is_dbscan,
            format('eps must be a distance from 0 to 1e30, got %s', coalesce(options->>'eps', 'NULL')),
            'It is the radius of a neighborhood, such as 150 with the unit m.'),
        (unknown_unit IS NOT NULL, format('unknown unit "%s"', unknown_unit), 'Use m, km, ft, mi, nmi or deg.'),
        ('deg' = ANY (given_units) AND 'deg' <> ANY (given_units),
            format('degrees cannot be combined with a unit of length, got %s',
                (SELECT string_agg(key || ' in ' || value, ' and ') FROM jsonb_each_text(options->'units'))),
            'Give all distances in deg, or all in m, km, ft, mi or nmi.'),
        (options ? 'unit' AND NOT options ?| '{eps,max_eps,selection_eps,resolution}',
            'unit needs a distance', 'Omit it. Without a distance, longitude and latitude are measured in meters.'),
        (NOT options ? required_count, format('%s must not be NULL', required_count), 'Pass a number of rows, such as 10.'),
        (is_dbscan AND coalesce((options->>'minpoints')::numeric NOT BETWEEN 1 AND 2147483647, true),
            format('minpoints must be from 1 to 2147483647, got %s', coalesce(options->>'minpoints', 'NULL')),
            'It counts the row itself, so 1 makes every row core.'),
        (is_dbscan AND (options->>'min_cluster_size')::numeric < 1,
            format('min_cluster_size must be at least 1, got %s', options->>'min_cluster_size'),
            'Omit it to keep every cluster.'),
        (options->>'measure' NOT IN ('planar', 'spheroid'),
            format('unknown measure "%s"', options->>'measure'), 'Use planar or spheroid, or omit it.'),
        (options ? 'time' AND NOT options ? 'time_eps',
            'a time column needs time_eps', 'Give the maximum time difference between neighbors, such as 10min.'),
        (options ? 'time_eps' AND NOT options ? 'time',
            'time_eps needs a time column', 'Name the column that holds the times.'),
        (options ? 'z' AND options @> '{"use_z": true}',
            'z and use_z are both given', 'Take heights either from a column (z) or from the geometry (use_z).'),
        (options->>'z_unit' NOT IN ('m', 'km', 'ft', 'mi', 'nmi'),
            format('unknown z_unit "%s"', options->>'z_unit'), 'Use m, km, ft, mi or nmi.'),
        (options ? 'z_unit' AND NOT options ? 'z',
            'z_unit needs z', 'Name the column of heights. For the Z of points, select ST_Z in derive or a query.'),
        (options ? 'into' AND options ? 'column',
            'into and column are both given', 'Write either a label table (into) or a column of the source.'),
        (options ? 'include' AND NOT options ? 'into',
            'include needs into', 'Name the label table that the columns are copied to.'),
        (options ? 'keep_ids' AND NOT options ?| ARRAY['into', 'column'],
            'keep_ids needs into or column', 'Name the output whose ids are to be kept.'),
        (options->'keep_ids' NOT IN ('true', '"location"'),
            format('ids cannot be kept by %s', options->'keep_ids'), 'Keep them by rows or by location.'),
        (options ? 'kind_column' AND NOT options ? 'column',
            'kind_column needs column', 'Name the column for the cluster id too. A label table always has a kind.'),
        (options->>'kind_column' = options->>'column',
            format('column and kind_column are both "%s"', options->>'column'), 'Give them different names.'),
        (options ? 'force' AND NOT options ? 'keep_ids', 'force needs keep_ids', 'It overrides only the checks that protect kept ids.'),
        (options->>'on_invalid' <> 'skip', format('unknown on_invalid "%s"', options->>'on_invalid'), 'Use error or skip.'),
        (options ?& '{key,keyless}', 'key and keyless are both given', 'Omit keyless if the key identifies the rows, and otherwise omit key.'),
        (options->'key' = '[]', 'key names no column', 'Name at least one, or omit key.')
    ) AS rules (is_violated, message, hint) WHERE is_violated LOOP
        RAISE invalid_parameter_value USING MESSAGE = violated_rule.message, HINT = violated_rule.hint;
    END LOOP;
END;
$body$;

-- Raises an error for an identifier in the options that the server would truncate, and so confuse with another one.
CREATE OR REPLACE FUNCTION pgdbscan._check_identifier_lengths(plan jsonb) RETURNS void LANGUAGE plpgsql AS $body$
DECLARE
    all_options jsonb := coalesce(plan->'request', '{}') || (plan->'options');
    identifiers text[] := ARRAY[all_options->>'column', all_options->>'kind_column']
        || ARRAY(SELECT jsonb_object_keys(all_options->'derive'))
        || ARRAY(SELECT jsonb_object_keys(all_options->'aggregates'))
        || ARRAY(SELECT jsonb_array_elements_text(all_options->'count_by') || '_counts');
    identifier text;
BEGIN
    FOREACH identifier IN ARRAY ARRAY[plan#>>'{request,source}', all_options->>'source', all_options->>'into'] LOOP
        BEGIN
            identifiers := identifiers || parse_ident(identifier);
        EXCEPTION WHEN invalid_parameter_value THEN
            NULL;  -- The step that resolves the name reports this.
        END;
    END LOOP;
    FOREACH identifier IN ARRAY identifiers LOOP
        IF identifier::name::text <> identifier THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('the identifier "%s" is too long: it has %s bytes', identifier, octet_length(identifier)),
                HINT = format('Use at most %s bytes.', current_setting('max_identifier_length'));
        END IF;
    END LOOP;
END;
$body$;
