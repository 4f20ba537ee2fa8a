"""DBSCAN by brute force, straight from the definition. It shares no code with pgdbscan."""

from collections import Counter
from fractions import Fraction

import numpy as np

PLANAR = "ST_DWithin(a.measured, b.measured, {eps})"
# ST_3DDWithin misses a vertex at the center of a polygon, so geometries at one height are also tested in 2-D.
PLANAR_3D = """(ST_3DDWithin(a.measured, b.measured, {eps}) OR ST_Distance(a.measured, b.measured) = 0
    AND ST_ZMin(a.measured) = ST_ZMax(b.measured) AND ST_ZMax(a.measured) = ST_ZMin(b.measured))"""
# For lines and polygons, the cache in ST_DWithin makes its result depend on earlier calls.
SPHEROID = "_ST_DWithinUnCached(a.measured::geography, b.measured::geography, {eps}, true)"


def label_table(
    db, table, eps, minpoints, *, predicate=PLANAR, geometry="geom", transform="geometry_value", where="true",
    group_by=(), weight=None, time=None, time_eps=None, border=True, min_cluster_size=1,
):  # fmt: skip
    """Return (id, cluster_id, kind) for each row, ordered by id.

    `transform` is an SQL expression over geometry_value, the result of `geometry`. `eps` is in its unit.
    """
    checked_geometry = "geometry_value::geometry" if predicate == PLANAR_3D else "ST_Force2D(geometry_value::geometry)"
    usable_condition = f"NOT ST_IsEmpty(geometry_value::geometry) AND ST_AsText({checked_geometry}) !~* 'nan|inf'"
    usable_condition += "".join(f" AND {column} IS NOT NULL" for column in (weight, time) if column)
    conditions = [predicate.format(eps=f"'{eps!r}'::float8")]
    conditions += [f"a.{column} IS NOT DISTINCT FROM b.{column}" for column in group_by]
    if time:
        conditions.append(f"greatest(a.{time}, b.{time}) - least(a.{time}, b.{time}) <= '{time_eps}'")
    # A materialized WITH has no index, so every pair is tested.
    rows = db.execute(f"""
        WITH filtered AS MATERIALIZED (SELECT *, {geometry} AS geometry_value FROM {table} WHERE {where}),
            usable AS MATERIALIZED (SELECT * FROM filtered WHERE {usable_condition}),
            transformed AS MATERIALIZED (SELECT *, {transform} AS measured FROM usable)
        SELECT id, {f"a.{weight}::text" if weight else "'1'"}, CASE WHEN a.id IS NOT NULL THEN
            ARRAY(SELECT b.id FROM transformed AS b WHERE a.id = b.id OR ({" AND ".join(conditions)})) END
        FROM filtered LEFT JOIN transformed AS a USING (id) ORDER BY id""").fetchall()
    neighbors = {key: neighbor_keys for key, _, neighbor_keys in rows if neighbor_keys}
    weights = {key: round(Fraction(value), 9) for key, value, neighbor_keys in rows if neighbor_keys}
    labels = _compute_labels(neighbors, weights, minpoints, border, min_cluster_size)
    return [(key, *labels.get(key, (None, "skipped"))) for key, _, _ in rows]


def label_array(points, eps, minpoints, weights=None):
    """Return the labels and core flags of an array of finite points, with the arithmetic of ST_DWithin."""
    axes = np.array(points, float).T.copy()
    neighbors = {}
    with np.errstate(over="ignore"):
        for row in range(len(points)):
            distances = np.sqrt(sum((axis - axis[row]) ** 2 for axis in axes))
            neighbors[row] = np.flatnonzero(distances <= eps).tolist()
    exact_weights = [1] * len(points) if weights is None else [round(Fraction(str(value)), 9) for value in weights]
    labels = _compute_labels(neighbors, exact_weights, minpoints, True, 1).values()
    return [-1 if cluster is None else cluster for cluster, _ in labels], [kind == "core" for _, kind in labels]


def _compute_labels(neighbors, weights, minpoints, border, min_cluster_size):
    core = {
        row for row, neighbor_keys in neighbors.items() if sum(weights[other] for other in neighbor_keys) >= minpoints
    }
    min_core_key = {}  # the smallest core key in each row's cluster
    for seed in sorted(core):
        stack = [] if seed in min_core_key else [seed]
        while stack:
            row = stack.pop()
            if row not in min_core_key:
                min_core_key[row] = seed
                stack += [other for other in neighbors[row] if other in core and other not in min_core_key]
    for row in neighbors.keys() - core if border else ():
        if core_neighbors := core.intersection(neighbors[row]):
            min_core_key[row] = min_core_key[min(core_neighbors)]
    retained_seeds = sorted(seed for seed, size in Counter(min_core_key.values()).items() if size >= min_cluster_size)
    cluster_ids = {seed: cluster_id for cluster_id, seed in enumerate(retained_seeds)}
    return {
        row: (cluster_ids[min_core_key[row]], "core" if row in core else "border")
        if min_core_key.get(row) in cluster_ids
        else (None, "noise")
        for row in neighbors
    }


def keep_ids(old, new, ids_used):
    """Return `new` with the cluster ids that it inherits from `old`, and the updated count of used ids."""
    old_id_by_key = {key: cluster for key, cluster, _ in old}
    overlap_counts = Counter((old_id_by_key.get(key), cluster) for key, cluster, _ in new)
    id_mapping = {None: None}
    for _, old_id, cluster in sorted(
        (-overlap_count, *pair) for pair, overlap_count in overlap_counts.items() if None not in pair
    ):
        if cluster not in id_mapping and old_id not in id_mapping.values():
            id_mapping[cluster] = old_id
    for cluster in sorted({cluster for _, cluster, _ in new} - id_mapping.keys()):
        id_mapping[cluster], ids_used = ids_used, ids_used + 1
    return [(key, id_mapping[cluster], kind) for key, cluster, kind in new], ids_used
