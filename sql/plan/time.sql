-- If the option time is set, adds "time_value", the SQL expression for a row's time, and "tolerance".
-- "time_value" is a timestamp or a bigint, and "tolerance" is time_eps in ticks: microseconds, or 1 for integers.
-- For a float or numeric column, "time_value" is a numeric, which is compared with "decimal_time_eps" or converted to ticks.
CREATE OR REPLACE FUNCTION pgdbscan._build_time_sql(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
<<step>>
DECLARE
    time_column text := plan#>>'{options,time}';
    type_name text := plan#>>ARRAY['columns', time_column, 'type'];
    time_eps text := plan#>>'{options,time_eps}';
    is_number boolean := time_eps ~ '^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?\s*$';
    is_timestamp boolean := type_name IN ('date', 'timestamp', 'timestamptz');
    is_integer boolean := type_name IN ('int2', 'int4', 'int8');
    duration interval;
    tolerance_ticks numeric;
BEGIN
    EXIT step WHEN time_column IS NULL;
    IF NOT (is_timestamp OR is_integer OR type_name IN ('float4', 'float8', 'numeric')) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('time column "%s" is %s, not a date, a timestamp or a number', time_column, type_name),
            HINT = format('Cast it with derive or a query: %I::timestamptz.', time_column);
    ELSIF is_timestamp = is_number THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('time_eps %s %s, because "%s" is %s', time_eps,
                CASE WHEN is_timestamp THEN 'needs a unit' ELSE 'must be a plain number' END, time_column, type_name),
            HINT = CASE WHEN is_timestamp THEN format('Write %1$ss, %1$smin, %1$sh or %1$sd.', trim(time_eps))
                ELSE 'Give it in the unit of that column.' END;
    END IF;
    IF is_timestamp THEN
        BEGIN
            duration := time_eps;
        EXCEPTION WHEN data_exception THEN
            duration := NULL;
        END;
        -- The server reads 1,5h as 29 hours. An output that was stored with such a value must still open.
        IF duration IS NULL OR NOT isfinite(duration) OR (time_eps ~ '\d,\d' AND NOT plan ? 'labels_name') THEN
            RAISE invalid_parameter_value USING MESSAGE = format('time_eps "%s" is not a duration', time_eps),
                HINT = 'Write it like 30s, 10min, 2h, 7d or any SQL interval.';
        ELSIF date_trunc('month', duration) <> '0' OR time_eps ~* '[\d\s.](mon|y)' THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('time_eps "%s" counts months or years, which vary in length', time_eps),
                HINT = 'Give it in days, such as 30d.';
        END IF;
    END IF;
    tolerance_ticks := CASE WHEN is_timestamp THEN extract(epoch FROM duration) * 1e6
        WHEN is_integer THEN floor(time_eps::numeric) ELSE time_eps::numeric END;
    IF tolerance_ticks < 0 THEN
        RAISE invalid_parameter_value USING MESSAGE = format('time_eps must not be negative, got %s', time_eps),
            HINT = 'It is the maximum time difference between neighbors.';
    END IF;
    IF is_timestamp OR is_integer THEN
        plan := plan || jsonb_build_object('tolerance', least(tolerance_ticks, 2::numeric ^ 62)::bigint, 'time_is_timestamp', is_timestamp,
            'time_value', format(CASE WHEN type_name = 'date' THEN '%I::timestamp' WHEN is_timestamp THEN '%I' ELSE '%I::bigint' END, time_column));
    ELSE
        -- Cast through text, a float becomes the shortest decimal that identifies it, so 0.4 - 0.1 is 0.3.
        plan := plan || jsonb_build_object('decimal_time_eps', tolerance_ticks::text, 'time_is_timestamp', false,
            'time_value', format('CASE WHEN %1$I * ''0'' = ''0'' THEN %1$I%2$s::numeric END',
                time_column, CASE WHEN type_name <> 'numeric' THEN '::pg_catalog.text' END));
        plan := pgdbscan._build_tick_query(plan);
    END IF;
END;
$body$;

-- Adds "tick_query", which selects the rows of subquery $a with the bigint column time_ticks. Two rows' ticks differ
-- by at most "tolerance" exactly if their numeric times differ by at most time_eps, at any precision and magnitude.
--
-- Time is divided into periods of length time_eps. Two times are within time_eps if they are in one period, or in
-- consecutive periods and the later time's offset in its period is not the larger. So the high bits number the periods,
-- with every gap shortened to one period, and the low 30 bits rank the offsets. Only ticks of one query are comparable.
CREATE OR REPLACE FUNCTION pgdbscan._build_tick_query(INOUT plan jsonb) LANGUAGE plpgsql AS $body$
DECLARE
    ticks_per_period constant bigint := 1 << 30;
BEGIN
    plan := plan || jsonb_build_object('tolerance', ticks_per_period, 'tick_query', format($sql$
        SELECT *, CASE WHEN time_value IS NOT NULL THEN pg_catalog.sum(period_step) OVER (ORDER BY period_start) * %2$L::bigint
            + offset_rank END AS time_ticks
        FROM (
            SELECT *, CASE period_start - pg_catalog.lag(period_start, 1, period_start) OVER (ORDER BY period_start)
                WHEN '0' THEN 0 WHEN %1$L THEN 1 ELSE 2 END AS period_step
            FROM (
                SELECT *, time_value - period_offset AS period_start, pg_catalog.dense_rank() OVER (ORDER BY period_offset) AS offset_rank
                FROM (SELECT *, %3$s AS period_offset FROM (SELECT * FROM ($a) AS source_rows OFFSET 0) AS timed_rows) AS offsets) AS periods) AS steps$sql$,
        plan->>'decimal_time_eps', ticks_per_period, CASE WHEN (plan->>'decimal_time_eps')::numeric = 0 THEN '0::numeric'
            ELSE format('(time_value %% %1$L + %1$L) %% %1$L', plan->>'decimal_time_eps') END));
END;
$body$;
