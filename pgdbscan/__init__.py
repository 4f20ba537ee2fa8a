"""Exact DBSCAN, HDBSCAN and OPTICS for the rows of a PostGIS table."""

from importlib import import_module
from typing import TYPE_CHECKING

from pgdbscan.common.errors import ClusteringWarning, DatabaseError, Error, InputError

if TYPE_CHECKING:
    from pgdbscan.api.assign import Assignment, assign
    from pgdbscan.api.cluster import cluster
    from pgdbscan.api.cluster_points import cluster_points
    from pgdbscan.api.cluster_result import Result
    from pgdbscan.api.compare import Comparison, compare_runs
    from pgdbscan.api.dry_run import DryRun
    from pgdbscan.api.estimators.dbscan import DBSCAN
    from pgdbscan.api.estimators.hierarchy import HDBSCAN, OPTICS
    from pgdbscan.api.export import Exported, export
    from pgdbscan.api.hdbscan import HdbscanResult, hdbscan
    from pgdbscan.api.hierarchy_points import HdbscanPoints, OpticsPoints, hdbscan_points, optics_points
    from pgdbscan.api.install import Installation, install
    from pgdbscan.api.load import Loaded, load
    from pgdbscan.api.metadata import read_metadata
    from pgdbscan.api.operations import Output, Status, drop_output, get_status, list_outputs
    from pgdbscan.api.optics import OpticsResult, optics
    from pgdbscan.api.plot import Picture, plot
    from pgdbscan.api.reflect import reflect_table
    from pgdbscan.api.refresh import Refresh, refresh, track, untrack
    from pgdbscan.api.suggest import Suggestion, suggest
    from pgdbscan.api.summarize import Summary, summarize
    from pgdbscan.common.progress import Progress
    from pgdbscan.plotting.chart import Chart

    __version__: str

__all__ = [
    "DBSCAN",
    "HDBSCAN",
    "OPTICS",
    "Assignment",
    "Chart",
    "ClusteringWarning",
    "Comparison",
    "DatabaseError",
    "DryRun",
    "Error",
    "Exported",
    "HdbscanPoints",
    "HdbscanResult",
    "InputError",
    "Installation",
    "Loaded",
    "OpticsPoints",
    "OpticsResult",
    "Output",
    "Picture",
    "Progress",
    "Refresh",
    "Result",
    "Status",
    "Suggestion",
    "Summary",
    "assign",
    "cluster",
    "cluster_points",
    "compare_runs",
    "drop_output",
    "export",
    "get_status",
    "hdbscan",
    "hdbscan_points",
    "install",
    "list_outputs",
    "load",
    "optics",
    "optics_points",
    "plot",
    "read_metadata",
    "reflect_table",
    "refresh",
    "suggest",
    "summarize",
    "track",
    "untrack",
]

# Imported on first use: numba takes most of a second to import, which would slow down `pgdbscan --help`.
_MODULE_BY_NAME = {
    "DBSCAN": "api.estimators.dbscan",
    **dict.fromkeys(("HDBSCAN", "OPTICS"), "api.estimators.hierarchy"),
    "Chart": "plotting.chart",
    "DryRun": "api.dry_run",
    "Progress": "common.progress",
    "Result": "api.cluster_result",
    "cluster": "api.cluster",
    "cluster_points": "api.cluster_points",
    **dict.fromkeys(("Installation", "install"), "api.install"),
    "read_metadata": "api.metadata",
    "reflect_table": "api.reflect",
    **dict.fromkeys(("HdbscanPoints", "OpticsPoints", "hdbscan_points", "optics_points"), "api.hierarchy_points"),
    **dict.fromkeys(("HdbscanResult", "hdbscan"), "api.hdbscan"),
    **dict.fromkeys(("OpticsResult", "optics"), "api.optics"),
    **dict.fromkeys(("Refresh", "refresh", "track", "untrack"), "api.refresh"),
    **dict.fromkeys(("Output", "Status", "drop_output", "get_status", "list_outputs"), "api.operations"),
    **dict.fromkeys(("Assignment", "assign"), "api.assign"),
    **dict.fromkeys(("Suggestion", "suggest"), "api.suggest"),
    **dict.fromkeys(("Comparison", "compare_runs"), "api.compare"),
    **dict.fromkeys(("Summary", "summarize"), "api.summarize"),
    **dict.fromkeys(("Picture", "plot"), "api.plot"),
    **dict.fromkeys(("Loaded", "load"), "api.load"),
    **dict.fromkeys(("Exported", "export"), "api.export"),
}


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
