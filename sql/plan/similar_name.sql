-- Returns the key of `candidates` whose value is most similar to `given_name` by shared bigrams, or NULL if none is close.
CREATE OR REPLACE FUNCTION pgdbscan._find_similar_name(candidates jsonb, given_name text, OUT similar_name text)
LANGUAGE plpgsql AS $body$
BEGIN
    SELECT display_name INTO similar_name
    FROM jsonb_each_text(candidates) AS candidate (display_name, unqualified_name),
        LATERAL (SELECT ' ' || lower(unqualified_name) || ' ', ' ' || lower(given_name) || ' ') AS padded (padded_candidate, padded_name),
        LATERAL (
            SELECT 2.0 * count(*) / (length(padded_candidate) + length(padded_name) - 2)
            FROM generate_series(1, length(padded_candidate) - 1) AS bigram_index
            WHERE strpos(padded_name, substr(padded_candidate, bigram_index, 2)) > 0
        ) AS similarity (score)
    WHERE score >= 0.4
    ORDER BY score DESC, length(display_name), display_name
    LIMIT 1;
END;
$body$;
