"""HDBSCAN and OPTICS inside the server."""

import json
from typing import Any

import numpy as np

from pgdbscan.algorithms.dbscan.neighborhood import MAX_ROW_COUNT
from pgdbscan.algorithms.hierarchy.context import RunContext
from pgdbscan.algorithms.hierarchy.memory import ROW_BYTES, check_memory
from pgdbscan.algorithms.hierarchy.settings import parse_settings
from pgdbscan.common.memory import compute_memory_budget
from pgdbscan.execution.hierarchy_algorithms import list_column_values, run_algorithm
from pgdbscan.kernels.threads import ThreadPool
from pgdbscan.plpython.arguments import are_valid_points, decode_points, encode_labels, parse_semi_axes
from pgdbscan.plpython.backend import check_interrupts, translate_input_errors


def check_hierarchy(plpy: Any, plan_text: str) -> None:
    """Before any row is read, refuse invalid settings, and a source that is known to exceed the memory budget."""
    plan = json.loads(plan_text)
    with translate_input_errors(plpy):
        parse_settings(plan["hierarchy"]["algorithm"], plan["hierarchy"]["settings"])
        budget_bytes = compute_memory_budget(plan["memory_limit"])
        query = plpy.prepare("SELECT pgdbscan._estimate_oversized_source($1, $2) AS row_count", ["jsonb", "int8"])
        row_count = query.execute([plan_text, min(budget_bytes // ROW_BYTES, MAX_ROW_COUNT)])[0]["row_count"]
        check_memory(plan["hierarchy"]["algorithm"], row_count, row_count * ROW_BYTES, budget_bytes)


def label_hierarchy(
    plpy: Any, plan_text: str, rank: bytes, x: bytes, y: bytes, z: bytes | None, weight: bytes | None,
    group: bytes | None,
) -> dict[str, Any]:  # fmt: skip
    """Return the `pgdbscan._run_output` value of HDBSCAN or OPTICS. The arrays are as for `label_rows`."""
    plan = json.loads(plan_text)
    algorithm, semi_axes = plan["hierarchy"]["algorithm"], parse_semi_axes(plan)
    points, is_usable, order = decode_points(rank, x, y, z, weight, None, group)
    has_valid_groups = ((points.attributes >= 0) & (points.attributes <= len(is_usable))).all()
    if not (are_valid_points(points, semi_axes) and has_valid_groups):
        plpy.error(
            "pgdbscan._label_hierarchy is internal", hint="Call pgdbscan.hdbscan or pgdbscan.optics.", sqlstate="22023"
        )

    with translate_input_errors(plpy), ThreadPool(1) as threads:
        settings = parse_settings(algorithm, plan["hierarchy"]["settings"])
        budget_bytes = compute_memory_budget(plan["memory_limit"])
        check_memory(algorithm, len(is_usable), len(is_usable) * ROW_BYTES, budget_bytes)
        output = run_algorithm(
            points, is_usable, settings, RunContext(threads, lambda _: check_interrupts(plpy), budget_bytes, semi_axes)
        )

    result: dict[str, Any] = dict.fromkeys(("checksum", "value_1", "value_2", "value_3"))
    column_values = list_column_values(output)
    for number, column in enumerate(plan["value_columns"], start=1):
        values = np.empty(len(is_usable), object)
        values[order] = np.where(is_usable, column_values[column["name"]].astype(object), np.array(None))
        result[f"value_{number}"] = values.tolist()
    statistics = {
        name: None if array is None else array.tolist() for name, array in output.statistics._asdict().items()
    }
    return result | statistics | {"labels": encode_labels(output.labels, order)}
