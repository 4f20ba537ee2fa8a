"""The input of `plot` for a comparison, from the result of `compare_runs` or from its table."""

from typing import TYPE_CHECKING, Any, NamedTuple, cast

import shapely

from pgdbscan.api.results import decode_geometries
from pgdbscan.common.parameters import LabelParameters
from pgdbscan.plotting.map_data import MapSource
from pgdbscan.plotting.reading import parse_crs
from pgdbscan.postgres.crs import read_crs
from pgdbscan.postgres.planning import create_plan_state
from pgdbscan.postgres.session import Database, open_session
from pgdbscan.postgres.statements import fetch_dicts
from pgdbscan.postgres.steps import call_step

if TYPE_CHECKING:
    from pgdbscan.api.compare import Comparison

_CENTER_COLUMNS = ("old_center", "new_center")


class ComparisonInput(NamedTuple):
    source: MapSource
    changes: list[dict[str, Any]]


def read_comparison(db: Database, parameters: LabelParameters) -> ComparisonInput | None:
    """Return the comparison that `parameters.labels` is or names, or None for anything else."""
    labels: object = parameters.labels
    if hasattr(labels, "changes"):  # An isinstance test would import numba.
        result = cast("Comparison", labels)
        return ComparisonInput(_build_source(result.output or "Comparison", "two runs", result._crs), result.changes)
    if not isinstance(labels, str):
        return None
    with open_session(db, writes=True) as session:  # At READ COMMITTED, it sees a run that it waited for.
        connection = session.connection
        stored = call_step(connection, "_find_comparison", create_plan_state(session, parameters.build_request()))
        if stored is None:
            return None
        columns = ", ".join(("old_size", "new_size", "change", *_CENTER_COLUMNS))
        changes = fetch_dicts(connection, f"SELECT {columns} FROM {stored['name']} ORDER BY old_id, new_id")
        decode_geometries(changes, _CENTER_COLUMNS)
        srid = shapely.get_srid([change[name] for change in changes for name in _CENTER_COLUMNS] or [None]).max()
        crs = read_crs(connection, stored["postgis_schema"], int(srid))
    runs = _format_runs(stored["parameters"])
    return ComparisonInput(_build_source(stored["name"], runs, crs.definition or crs.proj_string), changes)


def _format_runs(parameters: dict[str, Any]) -> str:
    runs = []
    for side in ("old", "new"):
        group = ", ".join(f"{name} {value}" for name, value in parameters.get(f"{side}_group", {}).items())
        runs.append(parameters[f"{side}_labels"].removeprefix("public.") + (f" ({group})" if group else ""))
    return " with ".join(runs)


def _build_source(name: str, runs: str, crs_text: str | None) -> MapSource:
    crs = parse_crs(crs_text)
    is_lonlat = crs is not None and crs.is_geographic and crs.axis_info[0].unit_name.lower().startswith("degree")
    return MapSource(name, f"Comparison of {runs}", crs, is_lonlat, None, "", [])
