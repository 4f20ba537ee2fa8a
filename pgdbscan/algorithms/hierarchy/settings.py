"""The validated parameters of HDBSCAN and OPTICS. Distances are in the metric's unit, and sizes are total weights."""

import math
from dataclasses import dataclass
from typing import Any

from pgdbscan.common.errors import InputError
from pgdbscan.common.parameters import parse_integer

DEFAULT_XI = 0.05

_MAX_COUNT = 2**31 - 1
_MIN_RESOLUTION, _MAX_DISTANCE = 1e-150, 1e150


@dataclass(frozen=True)
class HdbscanSettings:
    min_cluster_size: int
    minpoints: int
    selection: str = "eom"
    selection_eps: float | None = None
    max_cluster_size: int | None = None
    allow_single_cluster: bool = False
    resolution: float | None = None  # None for half of the smallest positive level in each group

    def __post_init__(self) -> None:
        _check_count("min_cluster_size", self.min_cluster_size, 2, "A cluster has at least two rows.")
        _check_count("minpoints", self.minpoints, 1, "It counts the row itself.")
        _check_count("max_cluster_size", self.max_cluster_size, self.min_cluster_size, "Omit it for no limit.")
        _check_distance("selection_eps", self.selection_eps, 0)
        _check_distance("resolution", self.resolution, _MIN_RESOLUTION)
        if self.selection not in ("eom", "leaf"):
            raise InputError(f"unknown selection {self.selection!r}", "Use eom or leaf.")
        if self.selection == "leaf" and self.max_cluster_size is not None:
            raise InputError(
                "max_cluster_size needs selection eom, because a leaf has no smaller clusters to select",
                "Omit max_cluster_size or selection.",
            )


@dataclass(frozen=True)
class OpticsSettings:
    minpoints: int
    max_eps: float | None = None
    min_cluster_size: int | None = None  # None for minpoints with xi, and for no limit with eps
    xi: float | None = None  # None for DEFAULT_XI, unless eps is set
    eps: float | None = None

    def __post_init__(self) -> None:
        _check_count("minpoints", self.minpoints, 1, "It counts the row itself.")
        _check_count("min_cluster_size", self.min_cluster_size, 1, "Omit it for the default.")
        _check_distance("max_eps", None if self.max_eps == math.inf else self.max_eps, 0)
        _check_distance("eps", self.eps, 0)
        if self.xi is not None and self.eps is not None:
            raise InputError("xi and eps are both given", "Extract clusters by steepness (xi) or at a distance (eps).")
        if self.xi is not None and not 0 < self.xi < 1:
            raise InputError(
                f"xi must be above 0 and below 1, got {self.xi}",
                f"It is the relative change in reachability that bounds a cluster, such as {DEFAULT_XI}.",
            )
        if self.eps is not None and self.max_eps is not None and self.eps > self.max_eps:
            raise InputError("eps is larger than max_eps", "Lower eps, or raise or omit max_eps.")


def parse_settings(algorithm: str, json_values: dict[str, Any]) -> HdbscanSettings | OpticsSettings:
    """Build the settings from a plan's JSON, in which NaN and infinity are text."""
    values = dict(json_values)
    for name, value in json_values.items():
        if name in ("minpoints", "min_cluster_size", "max_cluster_size"):
            values[name] = parse_integer(name, value)
        elif name not in ("selection", "allow_single_cluster"):
            values[name] = float(value)
    return HdbscanSettings(**values) if algorithm == "hdbscan" else OpticsSettings(**values)


def _check_count(name: str, value: int | None, minimum: int, hint: str) -> None:
    if value is not None and not minimum <= value <= _MAX_COUNT:
        raise InputError(f"{name} must be from {minimum} to {_MAX_COUNT}, got {value}", hint)


def _check_distance(name: str, value: float | None, minimum: float) -> None:
    if value is not None and not minimum <= value <= _MAX_DISTANCE:
        raise InputError(
            f"{name} must be a distance from {minimum:g} to {_MAX_DISTANCE:g}, got {value:g}",
            "Omit it for the default.",
        )
