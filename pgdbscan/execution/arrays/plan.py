"""Choosing the measure and converting the distances, by the rules of `sql/plan/measure.sql` and `distances.sql`."""

from dataclasses import dataclass, fields
from fractions import Fraction
from typing import NamedTuple

from pgdbscan.algorithms.hierarchy.settings import HdbscanSettings, OpticsSettings, parse_settings
from pgdbscan.common.errors import InputError
from pgdbscan.common.parameters import Request, RunParameters
from pgdbscan.execution.arrays.crs import CoordinateSystem

_METERS_BY_UNIT = {"m": "1", "km": "1000", "ft": "0.3048", "mi": "1609.344", "nmi": "1852"}
_DISTANCE_NAMES = ("eps", "max_eps", "selection_eps", "resolution")


@dataclass(frozen=True)
class ArrayPlan:
    system: CoordinateSystem
    semi_axes: tuple[float, float] | None  # of the spheroid; None on the plane
    options: Request  # with the distances in the metric's unit

    @property
    def algorithm(self) -> str:
        return str(self.options.get("algorithm", "dbscan"))

    def build_settings(self) -> HdbscanSettings | OpticsSettings:
        """Validate the settings of HDBSCAN or OPTICS."""
        names = [field.name for field in fields(HdbscanSettings if self.algorithm == "hdbscan" else OpticsSettings)]
        return parse_settings(self.algorithm, {name: self.options[name] for name in names if name in self.options})


class _Distance(NamedTuple):
    name: str
    number: float
    unit: str | None


def plan_array_run(parameters: RunParameters, system: CoordinateSystem) -> ArrayPlan:
    request = parameters.build_request()
    request.setdefault("minpoints", request.get("min_cluster_size"))
    _check_options(request)
    distances = [
        _Distance(name, request[name], request.get("units", {}).get(name, request.get("unit")))
        for name in _DISTANCE_NAMES
        if name in request
    ]
    for distance in distances:
        _check_distance(distance, system, request.get("measure"))
    is_spheroid = _choose_measure(distances, system, request) == "spheroid"
    converted = {distance.name: _convert_distance(distance, system, is_spheroid) for distance in distances}
    return ArrayPlan(system, system.semi_axes if is_spheroid else None, request | converted)


def _check_options(request: Request) -> None:
    if request.get("measure") not in (None, "planar", "spheroid"):
        raise InputError(f"unknown measure {request['measure']!r}", "Use planar or spheroid.")
    if ("time" in request) != ("time_eps" in request):
        raise InputError("time and time_eps must be given together", "Pass both, or neither.")
    for name in () if "algorithm" in request else ("minpoints", "min_cluster_size"):
        if not 1 <= request.get(name, 1) < 2**31:
            raise InputError(f"{name} must be from 1 to {2**31 - 1}, got {request[name]}", "It counts the row itself.")


def _check_distance(distance: _Distance, system: CoordinateSystem, measure: str | None) -> None:
    name, number, unit = distance
    if not 0 <= number <= 1e100:
        raise InputError(f"{name} must be a number from 0 to 1e100, got {number:g}", "It is a distance.")
    if unit not in (None, "deg", *_METERS_BY_UNIT):
        raise InputError(f"{name} has the unknown unit {unit!r}", "Use m, km, ft, mi, nmi or deg.")
    if unit and system.kind == "none":
        raise InputError(
            f"{name} is in {unit}, but the coordinates have no CRS",
            f"Pass {name} in the unit of the points, or lonlat=True for longitude and latitude.",
        )
    if unit == "deg" and system.kind != "lonlat":
        raise InputError(
            f"{name} in degrees needs a lon/lat CRS, without lonlat=True", f"Give {name} in m, km, ft, mi or nmi."
        )
    if not unit and system.kind == "lonlat":
        raise InputError(
            f"{name} {number:g} needs a unit, because the coordinates are longitude and latitude",
            f'Write "{number:g}m" for meters on the ground, or "{number:g}deg" for planar degrees.',
        )
    if not unit and system.kind == "world" and not measure:
        raise InputError(
            f"{name} {number:g} needs a unit, because map units in {system.crs.name} are not ground distances",
            f'Write "{number:g}m" for meters on the ground, or set measure="planar" for map units.',
        )


def _choose_measure(distances: list[_Distance], system: CoordinateSystem, request: Request) -> str:
    units = {distance.unit for distance in distances}
    if "deg" in units and len(units) > 1:
        raise InputError("only some of the distances are in degrees", "Give all of them in deg, or none.")
    default = "spheroid" if system.kind in ("geography", "lonlat", "world") and "deg" not in units else "planar"
    measure: str = request.get("measure", default)
    if system.is_geocentric and measure == "planar" and not request.get("use_z"):
        raise InputError(
            f"{system.crs.name} is geocentric, so a distance in X and Y alone is meaningless",
            'Set use_z for straight-line distances, or measure="spheroid" for distances on the ground.',
        )
    if measure == "spheroid" and not (system.is_angular or system.lonlat_crs):
        raise InputError("measure spheroid needs a CRS that has a spheroid", "Omit measure, or set the CRS.")
    if measure != default and (system.kind == "geography" or (system.kind == "lonlat" and distances)):
        raise InputError(
            f"measure {measure} is incompatible with the unit of the distances on longitude and latitude",
            "Omit measure: it is for projected data. On a lon/lat CRS, a distance in deg is planar.",
        )
    return measure


def _convert_distance(distance: _Distance, system: CoordinateSystem, is_spheroid: bool) -> float:
    """Return the distance in the metric's unit. The arithmetic is decimal, as on the server."""
    coordinate_size = Fraction(1 if system.kind == "geography" else repr(system.unit_size))
    unit_size = coordinate_size if distance.unit is None else Fraction(_METERS_BY_UNIT.get(distance.unit, 1))
    return float(Fraction(repr(distance.number)) * unit_size / (1 if is_spheroid else coordinate_size))
