"""DBSCAN inside the server, which evaluates the pairs that the kernels cannot decide."""

import json
from typing import Any

import numpy as np

from pgdbscan.algorithms.dbscan.coordinate_predicate import build_coordinate_predicate
from pgdbscan.algorithms.dbscan.grid import run_grid_engine
from pgdbscan.algorithms.dbscan.neighborhood import DistancePredicate, Neighborhood, PointSet
from pgdbscan.algorithms.numbering import number_clusters
from pgdbscan.common.arrays import Flags, Floats
from pgdbscan.plpython.arguments import (
    SortedRows,
    are_valid_points,
    decode_geometries,
    decode_points,
    encode_labels,
    parse_semi_axes,
)
from pgdbscan.plpython.backend import InterruptiblePool, check_interrupts, translate_input_errors
from pgdbscan.plpython.geometry_predicate import GeometryStore, build_geometry_predicate
from pgdbscan.postgres.binary_format import decode_array


def label_rows(plpy: Any, plan_text: str, rank: bytes, *arrays: bytes | None) -> dict[str, Any]:
    """Return a `pgdbscan._labels` value for the arrays of a `pgdbscan._rows` value, in `array_send` format."""
    plan = json.loads(plan_text)
    neighborhood, rows = _parse_neighborhood(plan), decode_points(rank, *arrays)
    if not _is_valid_input(rows.points, neighborhood):
        plpy.error("pgdbscan._label_with_kernels is internal", hint="Call pgdbscan.cluster.", sqlstate="22023")

    def query_pairs(pairs: Floats) -> Flags:
        statement = plpy.prepare(plan["tie_query"], ["float8[]"] * pairs.shape[1])
        return decode_array(statement.execute(pairs.T.tolist())[0]["verdicts"], np.bool_)

    is_planar = neighborhood.semi_axes is None
    predicate = build_coordinate_predicate(rows.points.coordinates, query_pairs, is_planar=is_planar)
    return _run_dbscan(plpy, plan, rows, neighborhood, predicate)


def label_geometries(
    plpy: Any, plan_text: str, rank: bytes, wkb: bytes, wkb_size: bytes, weight: bytes | None,
    time_value: bytes | None, group_number: bytes | None,
) -> dict[str, Any]:  # fmt: skip
    """Return a `pgdbscan._labels` value. `wkb` is the concatenated EWKB of the rows, and the others are arrays."""
    plan = json.loads(plan_text)
    neighborhood, sizes = _parse_neighborhood(plan), decode_array(wkb_size, np.int32)
    values = {"rank": rank, "wkb": wkb, "weight": weight, "time_value": time_value, "group_number": group_number}
    with translate_input_errors(plpy):
        rows = decode_geometries(plan, values)
    has_valid_sizes = len(sizes) == len(rows.is_usable) and (sizes > 0).all() and sizes.sum() == len(wkb)
    coordinates = rows.points.coordinates
    fits_metric = neighborhood.semi_axes is None or (coordinates.shape[1] == 2 and (np.abs(coordinates) < 181).all())
    if not (_is_valid_input(rows.points, neighborhood) and has_valid_sizes and fits_metric):
        plpy.error("pgdbscan._label_geometries is internal", hint="Call pgdbscan.cluster.", sqlstate="22023")

    starts, sizes = (array[rows.order][rows.is_usable] for array in (np.cumsum(sizes) - sizes, sizes))
    store = GeometryStore(plpy, plan["geometry_pair_query"], wkb, starts, sizes)
    return _run_dbscan(plpy, plan, rows, neighborhood, build_geometry_predicate(store, rows.points, neighborhood))


def _run_dbscan(
    plpy: Any, plan: dict[str, Any], rows: SortedRows, neighborhood: Neighborhood, predicate: DistancePredicate
) -> dict[str, Any]:
    with InterruptiblePool(plpy) as threads:
        components = run_grid_engine(rows.points, neighborhood, predicate, threads)
    options = plan["options"]
    border, min_cluster_size = options.get("border", True), options.get("min_cluster_size", 1)
    labels = number_clusters(components, rows.is_usable, border=border, min_cluster_size=min_cluster_size)
    check_interrupts(plpy)
    return encode_labels(labels, rows.order)


def _parse_neighborhood(plan: dict[str, Any]) -> Neighborhood:
    """Read the plan keys that every release of the stored functions passes."""
    return Neighborhood(
        float(plan["eps"]),
        int(plan["options"]["minpoints"]),
        parse_semi_axes(plan),
        (0,) * bool(plan["group_order"]) + ((int(plan["tolerance"]),) if "tolerance" in plan else ()),
    )


def _is_valid_input(points: PointSet, neighborhood: Neighborhood) -> bool:
    return bool(
        are_valid_points(points, neighborhood.semi_axes)
        and points.attributes.shape[1] == len(neighborhood.tolerance)
        and (np.abs(points.attributes.astype(np.float64)) <= 2**61).all()
        and all(0 <= tolerance <= 2**62 for tolerance in neighborhood.tolerance)
        and 0 <= neighborhood.eps <= 1e110
        and 1 <= neighborhood.minpoints < 2**31
    )
