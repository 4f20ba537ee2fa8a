-- A union-find forest, as an array `parent` in which no parent follows its child. 0 marks an item outside the forest.

-- Merges the components of the roots a[i] and b[i], of which b[i] must not be the larger.
--
-- Each round hooks every root to the smallest root that it is paired with, and drops the pairs within one component. Two rounds
-- at least halve the roots that still have pairs. That takes fewer statements than a search for each pair.
CREATE OR REPLACE FUNCTION pgdbscan._union_pairs(INOUT parent integer[], a integer[], b integer[])
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $body$
DECLARE
    hooked_roots integer[];
    low_roots integer[];
BEGIN
    WHILE a IS NOT NULL LOOP
        SELECT array_agg(high_root), array_agg(low_root) INTO hooked_roots, low_roots FROM (
            SELECT high_root, min(low_root) AS low_root FROM (SELECT unnest(a) AS high_root, unnest(b) AS low_root) AS pairs GROUP BY 1 ORDER BY 1) AS hooks;
        FOR i IN 1..cardinality(hooked_roots) LOOP
            parent[hooked_roots[i]] := parent[low_roots[i]];
        END LOOP;
        SELECT array_agg(greatest(parent[i], parent[j])), array_agg(least(parent[i], parent[j])) INTO a, b
        FROM (SELECT unnest(a) AS i, unnest(b) AS j) AS pairs WHERE parent[i] <> parent[j];
    END LOOP;
END;
$body$;

-- Returns the number of each item's component, from 1, or 0 where `parent` is 0.
CREATE OR REPLACE FUNCTION pgdbscan._number_components(INOUT parent integer[]) LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $body$
DECLARE
    component_count integer := 0;
BEGIN
    FOR item IN 1..cardinality(parent) LOOP
        IF parent[item] = item THEN
            component_count := component_count + 1;
            parent[item] := component_count;
        ELSE
            parent[item] := coalesce(parent[parent[item]], 0);
        END IF;
    END LOOP;
END;
$body$;
