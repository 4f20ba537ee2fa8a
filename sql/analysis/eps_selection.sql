-- The rules of suggest, for Python and for the stored function: the sample of the k-distance curve, the candidate values
-- of eps, and the choice among their trials.
--
-- A sweep is an array of trials in ascending order of eps. A trial has "eps", in the form that cluster takes, its "number",
-- "clusters", "noise_share" and "largest_share". Each variant, a combination of minpoints and time_eps, has its own sweep.

-- Returns the rows whose k-distances form the curve, as indexes from 0 among the `row_count` usable rows in key order.
-- It takes one row at a pseudorandom offset from each of 100 to 1,000 equal ranges, fewer where a search costs more.
CREATE OR REPLACE FUNCTION pgdbscan._sample_row_indexes(plan jsonb, row_count bigint, OUT row_indexes bigint[]) LANGUAGE plpgsql AS $body$
DECLARE
    -- The expected number of distances for one row. A time range is not sorted in space, so it is searched in full.
    search_cost double precision := CASE WHEN plan ? 'time_value' THEN row_count / 2.0
        ELSE least(5 * sqrt(row_count * (plan#>>'{options,minpoints}')::double precision), row_count) END;
    sample_count bigint;
BEGIN
    IF row_count = 0 THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%s has no row that can be clustered', plan->>'name'),
            HINT = 'Check the source and the filter.';
    END IF;
    sample_count := least(greatest(floor(3e7 / search_cost), 100), 1000, row_count);
    row_indexes := ARRAY(
        SELECT range_start + (hashint8(range_start) & 2147483647) % ((range_number + 1) * row_count / sample_count - range_start)
        FROM generate_series(0, sample_count - 1) AS range_number, CAST(range_number * row_count / sample_count AS bigint) AS range_start);
END;
$body$;

-- Returns about ten round values that span the 10th to 97th percentile of the finite `k_distances`, which are in the unit
-- of the options. Each candidate has the "number", and "eps", which includes any unit.
CREATE OR REPLACE FUNCTION pgdbscan._generate_eps_candidates(plan jsonb, k_distances double precision[], has_non_points boolean, OUT candidates jsonb)
LANGUAGE plpgsql AS $body$
DECLARE
    min_range_ratio constant integer := 3;  -- of the last candidate to the first
    -- Rounding to seven digits removes the differences between the arithmetic of numpy and of the server.
    percentiles numeric[] := ARRAY(
        SELECT to_char(percentile, '9.999999EEEE')::numeric FROM unnest((
            SELECT percentile_cont('{0.1,0.5,0.97}'::double precision[]) WITHIN GROUP (ORDER BY k_distance)
            FROM unnest(k_distances) AS k_distance WHERE k_distance > 0 AND k_distance < 'Infinity')) AS percentile);
    -- Edges are closer than the vertices that were measured.
    low numeric := percentiles[1] * CASE WHEN has_non_points THEN 0.125 ELSE 1 END;
    high numeric := least(percentiles[3], 100 * percentiles[2]);
    range_factor numeric := sqrt(greatest(min_range_ratio * low / high, 1));
    round_values numeric[];
BEGIN
    IF 'Infinity' = ALL (k_distances) THEN
        RAISE invalid_parameter_value USING HINT = 'Choose a smaller minpoints, larger groups or a larger time_eps.',
            MESSAGE = format('no eps gives the sampled rows of %s %s neighbors', plan->>'name', plan#>>'{options,minpoints}');
    ELSIF low IS NULL THEN
        RAISE invalid_parameter_value USING HINT = 'Choose a minpoints above the number, or the weight, of the rows that share a location.',
            MESSAGE = format('the sampled rows of %s are core at any eps with minpoints %s, so no value can be chosen',
                plan->>'name', plan#>>'{options,minpoints}');
    END IF;
    high := high * range_factor;
    low := low * (1 / range_factor);
    -- Of the series of mantissas, take the one that covers the range with closest to ten values.
    SELECT array_agg(round_value ORDER BY round_value) INTO round_values FROM (
        SELECT series_number, round_value, lag(round_value) OVER ascending AS previous_value, lead(round_value) OVER ascending AS next_value
        FROM unnest(ARRAY['{1,2,5}', '{1,2,3,5}', '{1,1.5,2,3,5,7}', '{1,1.2,1.5,2,2.5,3,4,5,6,8}',
                '{1,1.1,1.2,1.4,1.6,1.8,2,2.2,2.5,3,3.5,4,4.5,5,5.5,6,7,8,9}']) WITH ORDINALITY AS series (mantissas, series_number),
            unnest(mantissas::text[]) AS mantissa, generate_series(floor(log(low))::integer - 1, ceil(log(high))::integer + 1) AS exponent,
            trim_scale((mantissa || 'e' || exponent)::numeric) AS round_value
        WINDOW ascending AS (PARTITION BY series_number ORDER BY round_value)) AS all_values
    WHERE next_value > low AND previous_value < high
    GROUP BY series_number ORDER BY abs(count(*) - 10.4), series_number LIMIT 1;
    SELECT jsonb_agg(jsonb_build_object('number', round_value,
        'eps', coalesce(to_jsonb(round_value || (plan#>>'{options,unit}')), to_jsonb(round_value))) ORDER BY ordinal)
    INTO candidates FROM unnest(round_values) WITH ORDINALITY AS numbered (round_value, ordinal)
    WHERE (ordinal - 1) % ceil(cardinality(round_values) / 13.0) = 0;
END;
$body$;

-- Returns whether to omit the remaining candidates. They add no information, and cost the most for lines and polygons.
CREATE OR REPLACE FUNCTION pgdbscan._is_sweep_saturated(sweep jsonb, has_non_points boolean, OUT is_saturated boolean) LANGUAGE plpgsql AS $body$
BEGIN
    is_saturated := has_non_points AND jsonb_array_length(sweep) > 2 AND (sweep#>>'{-1,largest_share}')::double precision > 0.95;
END;
$body$;

-- Returns a further candidate that brings the sweep closer to the option clustered_share, or NULL if none is needed or left.
-- The share never falls as eps grows, so this bisects on a logarithmic scale, down to three significant digits.
CREATE OR REPLACE FUNCTION pgdbscan._refine_eps(plan jsonb, sweep jsonb, OUT candidate jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    max_trial_count constant integer := 25;
BEGIN
    SELECT jsonb_build_object('number', midpoint, 'eps', coalesce(to_jsonb(midpoint || (plan#>>'{options,unit}')), to_jsonb(midpoint)))
    INTO candidate
    FROM (
        SELECT max(number) FILTER (WHERE excess < 0) AS too_small, min(number) FILTER (WHERE excess > 0) AS too_large,
            min(abs(excess)) AS min_deviation, array_agg(number) AS tried_numbers
        FROM jsonb_to_recordset(sweep) AS trial (number numeric, noise_share double precision),
            CAST(1 - noise_share - (plan#>>'{options,clustered_share}')::double precision AS double precision) AS excess) AS bracket,
        trim_scale(to_char(coalesce(sqrt(too_small * too_large), too_small * 4, too_large / 4), '9.99EEEE')::numeric) AS midpoint
    WHERE min_deviation > 0.005 AND midpoint <> ALL (tried_numbers) AND midpoint <= 1e30 AND cardinality(tried_numbers) < max_trial_count;
END;
$body$;

-- Returns the "eps" of the best trial of `sweep`, and the "reason" for the choice. Of several variants, the one whose choice
-- has the lowest "rank", a pair of numbers, is the best.
CREATE OR REPLACE FUNCTION pgdbscan._choose_eps(plan jsonb, sweep jsonb, OUT choice jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    target_share double precision := plan#>>'{options,clustered_share}';
BEGIN
    WITH trials AS (
        -- other_share, of the rows in clusters other than the largest, is low if eps is too small or too large.
        SELECT *, 1 - noise_share - largest_share AS other_share, max(1 - noise_share - largest_share) OVER () AS max_other_share,
            lead(eps) OVER ascending AS next_eps, abs(1 - noise_share - target_share) AS deviation,
            abs(lead(clusters) OVER ascending - clusters) <= greatest(3, 0.15 * clusters)
                AND lead(largest_share) OVER ascending <= 1.2 * largest_share
                AND noise_share - lead(noise_share) OVER ascending <= 0.02 AS is_stable,
            format('Noise is %s%% of the rows, and the largest cluster%s %s%%.', round(100 * noise_share),
                CASE WHEN plan->'options' ? 'group_by' THEN ' per group' END, round(100 * largest_share)) AS shares_text
        FROM ROWS FROM (jsonb_to_recordset(sweep) AS (eps jsonb, clusters bigint, noise_share double precision, largest_share double precision))
            WITH ORDINALITY AS trial (eps, clusters, noise_share, largest_share, ordinal)
        WINDOW ascending AS (ORDER BY ordinal))
    SELECT jsonb_build_object('eps', eps, 'reason', concat_ws(' ', rule_text, shares_text, warning_text), 'rank', CASE priority
        WHEN 0 THEN ARRAY[greatest(deviation, 0.005), largest_share]
        ELSE ARRAY[array_position('{2,3,1}', priority), largest_share - other_share] END) INTO choice
    FROM trials, LATERAL (VALUES
        (0, target_share IS NOT NULL, -deviation, format('It puts %s%% of the rows in clusters, %s the target of %s%%.',
            round(100 * (1 - noise_share)::numeric, 1), CASE WHEN deviation <= 0.005 THEN 'which meets' ELSE 'the closest found to' END,
            trim_scale(100 * target_share::numeric)), NULL),
        (1, max_other_share < 0.02 AND (noise_share <= 0.1 OR next_eps IS NULL), 0,
            'No eps gives several sizable clusters; another minpoints may.', NULL),
        (2, other_share >= 0.7 * max_other_share AND is_stable, 0,
            format('The clusters change little from here to %s.', next_eps #>> '{}'), NULL),
        -- Smoothly varying density has no stable range, so penalize a dominant cluster.
        (3, other_share >= max_other_share / 2, other_share - largest_share,
            'It best combines few noise rows with no dominant cluster.', (
                SELECT format('At %s the largest has %s%%.', later.eps #>> '{}', round(100 * later.largest_share)) FROM trials AS later
                WHERE later.ordinal > trials.ordinal AND later.largest_share > greatest(0.5, trials.largest_share) ORDER BY later.ordinal LIMIT 1))
    ) AS rules (priority, is_applicable, score, rule_text, warning_text)
    WHERE is_applicable ORDER BY priority, score DESC, ordinal LIMIT 1;
END;
$body$;
