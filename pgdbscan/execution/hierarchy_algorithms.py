"""One interface to HDBSCAN and OPTICS, for runs in the client and in PL/Python."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgdbscan.algorithms.dbscan.neighborhood import PointSet
from pgdbscan.algorithms.hdbscan.run import run_hdbscan
from pgdbscan.algorithms.hierarchy.context import RunContext
from pgdbscan.algorithms.hierarchy.outputs import HdbscanOutput, OpticsOutput
from pgdbscan.algorithms.hierarchy.settings import HdbscanSettings, OpticsSettings
from pgdbscan.algorithms.optics.run import run_optics
from pgdbscan.common.arrays import Flags


def run_algorithm(
    points: PointSet, is_usable: Flags, settings: HdbscanSettings | OpticsSettings, context: RunContext
) -> HdbscanOutput | OpticsOutput:
    if isinstance(settings, HdbscanSettings):
        return run_hdbscan(points, is_usable, settings, context)
    return run_optics(points, is_usable, settings, context)


def list_column_values(output: HdbscanOutput | OpticsOutput) -> dict[str, NDArray[Any]]:
    """Return the value columns of the label table by name, in key order. The values of skipped rows are undefined."""
    if isinstance(output, HdbscanOutput):
        return {"probability": output.probabilities, "outlier_score": output.outlier_scores}
    positions = np.zeros(len(output.reachability), np.int32)
    positions[output.ordering] = np.arange(len(output.ordering), dtype=np.int32)
    return {"ordering": positions, "reachability": output.reachability, "core_distance": output.core_distances}
