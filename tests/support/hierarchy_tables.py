"""A table of points with varying density, and the rows that HDBSCAN and OPTICS should write for it."""

import numpy as np

import pgdbscan
from support.helpers import create_pts_table, format_wkt_points, get_metadata_table

VALUE_COLUMNS = {"hdbscan": "probability, outlier_score", "optics": "ordering, reachability, core_distance"}


def generate_points():
    """Three blobs, background noise and duplicates, in random order. Row 5 has no position."""
    random = np.random.default_rng(7)
    blobs = [random.normal(center, scale, (40, 2)) for center, scale in ((100, 3), (300, 10), (700, 40))]
    xy = random.permutation(np.vstack([*blobs, random.uniform(0, 1000, (20, 2)), blobs[0][:4]]))
    xy[5] = np.nan
    return xy


XY = generate_points()
HEIGHTS, WEIGHTS = np.arange(len(XY)) % 7 * 2.5, np.arange(len(XY)) % 4 * 0.75


def create_points_table(db, xy=XY, srid=32632, type="geometry"):
    """Create the table pts, whose key id is the row index plus 1."""
    geometries = [None if "nan" in text else text for text in format_wkt_points(xy)]
    create_pts_table(
        db, geometries, srid=srid, type=type, index=True, height=("float8", HEIGHTS), mass=("float8", WEIGHTS),
        parity=("text", [("even", "odd")[index % 2] for index in range(len(xy))]),
    )  # fmt: skip
    db.execute("ALTER TABLE pts ADD PRIMARY KEY (id)")


def run_on_array(algorithm, count, xy=XY, **options):
    return getattr(pgdbscan, f"{algorithm}_points")(xy, count, **options)


def list_expected_rows(result, xy=XY):
    """Return the rows of the label table that equals `result`, whose input was `xy`."""
    if hasattr(result, "probabilities"):
        values = zip(result.probabilities.tolist(), result.outlier_scores.tolist(), strict=True)
    else:
        positions = {row: position for position, row in enumerate(result.ordering.tolist())}
        values = zip(map(positions.get, range(len(xy))), result.reachability, result.core_distances, strict=True)
    rows = []
    for index, (label, is_core, row_values) in enumerate(zip(result.labels, result.is_core, values, strict=True)):
        if np.isnan(xy[index]).any():
            rows.append((index + 1, None, "skipped", *[None] * len(row_values)))
        elif label < 0:
            rows.append((index + 1, None, "noise", *row_values))
        else:
            rows.append((index + 1, label, "core" if is_core else "border", *row_values))
    return rows


def fetch_label_rows(db, algorithm, table="labels"):
    return db.execute(f"SELECT id, cluster_id, kind, {VALUE_COLUMNS[algorithm]} FROM {table} ORDER BY id").fetchall()


def list_expected_statistics(result):
    stabilities = getattr(result, "stabilities", [None] * result.clusters)
    return sorted(zip(result.cluster_ids, result.min_eps, result.max_eps, stabilities, strict=True))


def fetch_statistics(db, output="labels"):
    query = f"""SELECT clusters.* FROM {get_metadata_table(db, output)}, unnest((value->>'cluster_id')::int[],
        (value->>'min_eps')::float8[], (value->>'max_eps')::float8[], (value->>'stability')::float8[]) AS clusters
        WHERE name ~ '^statistics ' ORDER BY 1"""
    return db.execute(query).fetchall()
