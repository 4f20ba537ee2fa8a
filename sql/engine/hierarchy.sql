-- Runs HDBSCAN and OPTICS through the PL/Python functions that `pgdbscan install --plpython` creates.

-- Reads the source and runs the plan's algorithm.
CREATE OR REPLACE FUNCTION pgdbscan._run_hierarchy(plan jsonb, OUT run_output pgdbscan._run_output) LANGUAGE plpgsql AS $body$
DECLARE
    source pgdbscan._rows := pgdbscan._read_rows(plan, needs_geometries => false);
    labels pgdbscan._labels := ROW(NULL, NULL, 0, 0, 0);
BEGIN
    IF source.rank IS NOT NULL THEN
        run_output := pgdbscan._label_hierarchy(plan::text, array_send(source.rank), array_send(source.x), array_send(source.y),
            array_send(source.z), array_send(source.weight), array_send(source.group_number));
        labels := run_output.labels;
        labels.rank := source.rank;
        PERFORM pgdbscan._diagnose_labels(plan, labels, source.group_number, source.x, source.y);
    END IF;
    run_output.labels := labels;
    run_output.checksum := source.checksum;
END;
$body$;

-- Without the PL/Python functions, raises an error that gives the command line for `options`, or for their "command".
CREATE OR REPLACE FUNCTION pgdbscan._require_plpython(options jsonb) RETURNS void LANGUAGE plpgsql AS $body$
BEGIN
    IF to_regproc('pgdbscan._label_hierarchy') IS NULL THEN
        RAISE feature_not_supported USING
            MESSAGE = format('pgdbscan.%s needs the PL/Python functions, which are not installed', options->>'algorithm'),
            HINT = format(E'Have a superuser run: pgdbscan install --plpython. Or run this command, with your --dsn:\n%s',
                pgdbscan._format_command_line(coalesce(options->'command', options)));
    END IF;
END;
$body$;

-- Returns the shell command that runs `options`. If they name no output, it writes the table <algorithm>_labels.
CREATE OR REPLACE FUNCTION pgdbscan._format_command_line(options jsonb) RETURNS text LANGUAGE plpgsql AS $body$
BEGIN
    IF NOT options ?| '{into,column}' AND options->>'algorithm' <> 'refresh' THEN
        options := options || jsonb_build_object('into', options->>'algorithm' || '_labels');
    END IF;
    RETURN (
        SELECT string_agg(CASE WHEN word ~ '^[A-Za-z0-9_.,:/+-]+$' THEN word ELSE '''' || replace(word, '''', '''"''"''') || '''' END,
            ' ' ORDER BY key <> 'algorithm', key <> 'source', key COLLATE "C", item_number, word_number)
        FROM jsonb_each(options - 'unit' - 'units'), jsonb_array_elements_text('[]' || value) WITH ORDINALITY AS items (item, item_number),
            unnest(CASE WHEN key = 'algorithm' THEN ARRAY['pgdbscan', item] WHEN key = 'source' THEN ARRAY[item] ELSE ARRAY[
                '--' || CASE key WHEN 'filter' THEN 'where' ELSE replace(key, '_', '-') END,
                CASE WHEN key IN ('eps', 'max_eps', 'selection_eps', 'resolution') THEN concat(item, options->>'unit', options->'units'->>key)
                    WHEN value <> 'true' THEN item END] END) WITH ORDINALITY AS words (word, word_number));
END;
$body$;
