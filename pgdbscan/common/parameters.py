"""The parameters of a call, as frozen values.

Only their Python types are checked here. The rules on their values are in `sql/plan`, where the stored
functions share them, and for HDBSCAN and OPTICS in `pgdbscan/algorithms/hierarchy/settings.py`.
"""

import math
import numbers
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import timedelta
from decimal import Decimal
from typing import Any, Literal

from pgdbscan.common.errors import InputError

Columns = str | Sequence[str]
OnInvalid = Literal["error", "skip"]
KeepIds = bool | Literal["rows", "location"]
Request = dict[str, Any]  # The options of a plan, as JSON values.

_DISTANCE = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*([a-z]*)\s*", re.IGNORECASE | re.ASCII)
_DISTANCE_NAMES = ("eps", "max_eps", "selection_eps", "resolution")

# The options of `cluster` that HDBSCAN and OPTICS cannot honor.
_HINTS_BY_DBSCAN_OPTION = {
    **dict.fromkeys(("time", "time_eps"), "Use cluster, or cluster each period separately with derive and group_by."),
    **dict.fromkeys(("executor", "send_password"), "Omit it: all rows are clustered in this process, without tiles."),
    "engine": "Omit it: the engines are implementations of DBSCAN.",
    "border": "Omit it. To exclude border rows, filter the result by is_core or kind.",
}


@dataclass(frozen=True, kw_only=True)
class Parameters:
    """The parameters that select the columns and rows of a source, and name an output."""

    geom: str | None = None
    key: Columns | None = None
    keyless: bool = False
    on_invalid: OnInvalid = "error"
    where: str | None = None
    derive: Mapping[str, str] | None = None
    into: str | None = None
    include: Columns | None = None
    column: str | None = None
    overwrite: bool = False
    force: bool = False

    def build_request(self) -> Request:
        """Check the type of each parameter, and return those that differ from their default."""
        request = {}
        for field in fields(self):
            if (value := getattr(self, field.name)) is not field.default:
                parsed = _PARSERS.get(field.name, parse_text)(field.name, value)
                if parsed not in (None, field.default):
                    request["filter" if field.name == "where" else field.name] = parsed
        return request


@dataclass(frozen=True, kw_only=True)
class RunParameters(Parameters):
    """The parameters that the runs of all algorithms share."""

    group_by: Columns | None = None
    weight: str | None = None
    use_z: bool = False
    z: str | None = None
    z_unit: str | None = None
    measure: str | None = None
    kind_column: str | None = None
    keep_ids: KeepIds = False

    def build_request(self) -> Request:
        """Split each distance into its number and its unit: `unit` if all have the same, otherwise `units` by name."""
        request, units = super().build_request(), {}
        for name in _DISTANCE_NAMES:
            if name in request:
                request[name], units[name] = request[name]
        if len(set(units.values())) > 1:
            return request | {"units": {name: unit for name, unit in units.items() if unit}}
        unit = next(iter(units.values()), None)
        return request | ({"unit": unit} if unit else {})


@dataclass(frozen=True, kw_only=True)
class ClusterParameters(RunParameters):
    eps: float | str
    minpoints: int
    unit: str | None = None  # Applies if eps has no unit of its own.
    time: str | None = None
    time_eps: str | float | timedelta | None = None
    border: bool = True
    min_cluster_size: int | None = None


@dataclass(frozen=True, kw_only=True)
class HdbscanParameters(RunParameters):
    min_cluster_size: int
    minpoints: int | None = None
    selection: str = "eom"
    selection_eps: float | str | None = None
    max_cluster_size: int | None = None
    allow_single_cluster: bool = False
    resolution: float | str | None = None

    def build_request(self) -> Request:
        return super().build_request() | {"algorithm": "hdbscan"}


@dataclass(frozen=True, kw_only=True)
class OpticsParameters(RunParameters):
    minpoints: int
    max_eps: float | str | None = None
    min_cluster_size: int | None = None
    xi: float | None = None
    eps: float | str | None = None

    def build_request(self) -> Request:
        return super().build_request() | {"algorithm": "optics"}


@dataclass(frozen=True, kw_only=True)
class LabelParameters(Parameters):
    """The parameters of a call that reads or refreshes stored labels."""

    labels: str
    trust: bool = False
    allow_stale: bool = False
    track: bool = False
    summaries: bool = False
    count_by: Columns | None = None
    aggregates: Mapping[str, str] | None = None
    outline: str = "close"


@dataclass(frozen=True, kw_only=True)
class ComparisonParameters(Parameters):
    old_labels: str
    new_labels: str | None = None
    old_group: Mapping[str, object] | None = None
    new_group: Mapping[str, object] | None = None
    old_column: str | None = None
    new_column: str | None = None
    trust: bool = False
    allow_stale: bool = False


def refuse_dbscan_options(algorithm: str, option_names: Iterable[str]) -> None:
    for name in option_names:
        if hint := _HINTS_BY_DBSCAN_OPTION.get(name):
            raise InputError(f"{algorithm} does not support the option {name}", hint)


def parse_integer(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value % 1 != 0:
        raise InputError(f"{name} must be an integer, got {value!r}", f"Pass an int, such as {name}=5.")
    return int(value)  # type: ignore[call-overload, no-any-return]


def parse_number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real | Decimal) or not math.isfinite(value):
        raise InputError(f"{name} must be a finite number, got {value!r}", "Pass a float.")
    return float(value)


def parse_distance(name: str, value: object) -> tuple[float, str | None]:
    """Return the number in `value`, and its unit if it has one."""
    is_number = isinstance(value, numbers.Real | Decimal) and not isinstance(value, bool)
    match = _DISTANCE.fullmatch(str(value)) if is_number or isinstance(value, str) else None
    if not match or not math.isfinite(float(match[1])):
        raise InputError(
            f"{name} must be a finite distance, got {value!r}",
            "Write a number with a decimal point and an optional unit: 150, 150m, 1.5km or 0.01deg.",
        )
    return (float(value) if is_number else float(match[1])), match[2].lower() or None  # type: ignore[arg-type]


def is_storable(text: str) -> bool:
    """Return whether `text` has neither a NUL nor a surrogate, which stands for an undecodable byte."""
    return not re.search("[\0\ud800-\udfff]", text)


def parse_text(name: str, value: object) -> str:
    if not isinstance(value, str) or not is_storable(value) or not value.strip():
        raise InputError(f"{name} must be valid text that is not blank, got {value!r}", "Pass a str.")
    return value


def parse_boolean(name: str, value: object) -> bool:
    if value not in (True, False):
        raise InputError(f"{name} must be True or False, got {value!r}", "Pass a bool.")
    return bool(value)


def is_unlimited(max_eps: object) -> bool:
    """Infinity, which is scikit-learn's default, means no limit. The command line passes it as text."""
    return isinstance(max_eps, numbers.Real | Decimal | str) and str(max_eps).lower() in ("inf", "infinity")


def _parse_max_eps(name: str, value: object) -> tuple[float, str | None] | None:
    return None if is_unlimited(value) else parse_distance(name, value)


def _parse_keep_ids(name: str, value: object) -> bool | str:
    if not isinstance(value, str):
        return parse_boolean(name, value)
    return value == "rows" or parse_text(name, value)


def _parse_columns(name: str, value: object) -> list[str] | None:
    names = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return [parse_text(name, column) for column in names] or None


def _parse_group(name: str, value: object) -> dict[str, str | None] | None:
    if not isinstance(value, Mapping) or not all(is_storable(str(item)) for item in value.values()):
        raise InputError(f"{name} must map group_by columns to values, got {value!r}", 'Write {"year": 2013}.')
    return {parse_text(name, column): None if item is None else str(item) for column, item in value.items()} or None


def _parse_expressions(name: str, value: object) -> dict[str, str] | None:
    if not isinstance(value, Mapping):
        raise InputError(f"{name} must map names to SQL, got {value!r}", 'Write {"year": "extract(year FROM seen)"}.')
    return {parse_text(name, column): parse_text(name, sql) for column, sql in value.items()} or None


def parse_duration(name: str, value: object) -> str:
    if isinstance(value, timedelta):
        return f"{value.days} days {value.seconds}.{value.microseconds:06} seconds"
    return parse_text(name, str(value) if isinstance(value, numbers.Real | Decimal) else value)


_PARSERS: dict[str, Callable[[str, Any], object]] = {
    **dict.fromkeys(_DISTANCE_NAMES, parse_distance),
    "max_eps": _parse_max_eps,
    "xi": parse_number,
    **dict.fromkeys(("old_group", "new_group"), _parse_group),
    "keep_ids": _parse_keep_ids,
    "z_unit": lambda name, value: parse_text(name, value).lower(),
    "time_eps": parse_duration,
    **dict.fromkeys(("minpoints", "min_cluster_size", "max_cluster_size"), parse_integer),
    **dict.fromkeys(("derive", "aggregates"), _parse_expressions),
    **dict.fromkeys(("key", "group_by", "include", "count_by"), _parse_columns),
    **dict.fromkeys(("use_z", "border", "overwrite", "force"), parse_boolean),
    **dict.fromkeys(("keyless", "trust", "allow_stale", "track", "summaries", "allow_single_cluster"), parse_boolean),
}
