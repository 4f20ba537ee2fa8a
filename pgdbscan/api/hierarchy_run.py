"""What `hdbscan` and `optics` share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from numpy.typing import NDArray

from pgdbscan.algorithms.hierarchy.outputs import HdbscanOutput, OpticsOutput
from pgdbscan.api.cluster_result import RunResult
from pgdbscan.common.parameters import refuse_dbscan_options
from pgdbscan.execution.hierarchy_algorithms import list_column_values
from pgdbscan.postgres.clustering_output import ClusteringOutput
from pgdbscan.postgres.plan import RunPlan

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


@dataclass(frozen=True, eq=False, kw_only=True)
class HierarchyResult(RunResult):
    algorithm: str
    _distance_unit: str | None = field(repr=False)
    _output: HdbscanOutput | OpticsOutput = field(repr=False)

    @staticmethod
    def _select_own_fields(plan: RunPlan, output: ClusteringOutput) -> dict[str, Any]:
        assert plan.hierarchy is not None
        algorithm, unit = plan.hierarchy.algorithm, plan.hierarchy.distance_unit
        return {"algorithm": algorithm, "_distance_unit": unit, "_output": output.hierarchy}

    def _list_column_values(self) -> dict[str, NDArray[Any]]:
        return list_column_values(self._output)

    def _format_method(self) -> str:
        return f"{self.algorithm.upper()}, {self.measure} distances"


def explain_dbscan_options(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Raise an InputError with a hint, instead of a TypeError, for a keyword argument that only `cluster` takes."""

    @wraps(function)
    def call_function(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        refuse_dbscan_options(function.__name__, kwargs)
        return function(*args, **kwargs)

    return call_function
