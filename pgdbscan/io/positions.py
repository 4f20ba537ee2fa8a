"""Finding the columns that hold a row's position, by their names."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pgdbscan.common.errors import InputError
from pgdbscan.io.diagnostics import format_excerpt

_GEOMETRY_NAMES = ("wkt", "geom", "geometry", "the_geom", "wkb_geometry", "wkt_geom", "shape")
_LONGITUDES = ("lon", "longitude", "lng", "long", "longitud", "longitudine", "längengrad", "laenge", "länge")
_LATITUDES = ("lat", "latitude", "latitud", "latitudine", "breitengrad", "breite")
_AXIS_NAMES = (
    (_LONGITUDES, _LATITUDES),
    (("x", "xcoord", "xcoordinate"), ("y", "ycoord", "ycoordinate")),
    (("easting", "rechtswert"), ("northing", "hochwert")),
)
_DIMENSION_NAMES = {"laenge", "länge", "breite"}  # also German for length and width
_NEUTRAL_WORDS = {"wgs", "gps", "geo", "decimal", "dd", "deg", "degree", "degrees", "coord", "coordinate", "point"}
_UNRELATED_WORDS = {
    *("err", "error", "sd", "std", "sigma", "unc", "uncertainty", "accuracy", "precision"),
    *("delta", "diff", "offset", "size", "name"),
}
_HEMISPHERE_WORDS = {"dir", "direction", "hem", "hemi", "hemisphere", "ref", "ew", "ns"}
_HEMISPHERE_NAMES = ("ew", "e w", "w e", "east west", "hemisphere"), ("ns", "n s", "s n", "north south", "hemisphere")
_NEGATIVE_WORDS = {"w", "west"}, {"s", "south"}
_POSITIVE_WORDS = {"e", "east", "n", "north"}
_COMPASS_WORDS = _POSITIVE_WORDS.union(*_NEGATIVE_WORDS)


class PositionColumns(NamedTuple):
    indexes: tuple[int, ...]  # of x and y, or of the geometry column
    is_lonlat: bool = False  # by name
    is_certain: bool = True  # False if the names may mean something else, as in site_lon


class Hemisphere(NamedTuple):
    """Where an unsigned coordinate gets its sign."""

    is_negative: bool = False  # the column's name says west or south
    column_index: int | None = None  # of a column with E or W, or with N or S


def find_positions(header: Sequence[str], requested_names: Sequence[str]) -> Iterator[PositionColumns]:
    """Yield the candidates in `header`: geometry columns, then pairs, which may have further indexes."""
    names = [name.strip().lower() for name in header]
    if requested_names:
        if all(name.strip().lower() in names for name in requested_names):
            indexes = [
                header.index(name) if name in header else names.index(name.strip().lower()) for name in requested_names
            ]
            yield PositionColumns(tuple(indexes), not set(_split_words(header[indexes[0]])).isdisjoint(_LONGITUDES))
        return
    yield from (PositionColumns((names.index(name),)) for name in _GEOMETRY_NAMES if name in names)
    words = [set(_split_words(name)) for name in header]
    for axes in _AXIS_NAMES:
        xs, ys = (_find_axis(names, words, axis) for axis in axes)
        if xs and ys and not set(xs) & set(ys):
            is_certain = all(_is_axis_name(words[index], axes[0] + axes[1]) for index in xs + ys)
            yield PositionColumns((*xs, *ys), axes[0] is _LONGITUDES, is_certain)


def choose_pair(header: Sequence[str], pairs: Sequence[PositionColumns], *, is_projected: bool) -> PositionColumns:
    """Return the pair that the CRS describes: the most specific one if it is projected, otherwise lon/lat."""
    pair = pairs[-1] if is_projected else pairs[0]
    indexes = pair.indexes if pair.is_certain else sorted({index for other in pairs for index in other.indexes})
    if len(indexes) > 2:
        raise InputError(
            f"several columns could be the coordinates: {', '.join(header[index] for index in indexes)}",
            "Choose two with the options x and y.",
        )
    return pair


def find_hemisphere(header: Sequence[str], position: PositionColumns, axis: int) -> Hemisphere:
    """Return the hemisphere of `axis`, which is 0 for the longitude and 1 for the latitude."""
    if not position.is_lonlat:
        return Hemisphere()
    words, axis_names = [_split_words(name) for name in header], _AXIS_NAMES[0][axis]
    own_words = set(words[position.indexes[axis]]) - set(words[position.indexes[1 - axis]])  # not lat_s with lon_s
    is_signed = not own_words.isdisjoint({"negative", "minus", *_POSITIVE_WORDS})  # as in "Longitude (E/W)"
    column_indexes = [
        index
        for index, parts in enumerate(words)
        if " ".join(part for part in parts if part not in axis_names) in _HEMISPHERE_NAMES[axis]
        or (_HEMISPHERE_WORDS.intersection(parts) and set(axis_names).intersection(parts))
    ]
    if all(index + 1 < len(words) and _HEMISPHERE_WORDS.intersection(words[index + 1]) for index in position.indexes):
        column_indexes.insert(0, position.indexes[axis] + 1)  # as in lat,dir,lon,dir
    column_index = next((index for index in column_indexes if index not in position.indexes), None)
    return Hemisphere(not is_signed and bool(own_words & _NEGATIVE_WORDS[axis]), column_index)


def create_missing_position_error(header: Sequence[str], requested_names: Sequence[str]) -> InputError:
    subject = "geometries" if len(requested_names) == 1 else "coordinates"
    return InputError(
        f"found no {subject}{' in ' * bool(requested_names)}{' and '.join(requested_names)}"
        f" among the columns {', '.join(map(format_excerpt, header[:40]))}",
        "Name them with the options x and y, or wkt. A text file needs a header, and commas, semicolons, tabs"
        " or bars between its columns.",
    )


def _split_words(name: str) -> list[str]:
    """Split a name such as WGS84_LAT, GPSLatitude or "Latitude (deg)" into lowercase words."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name[:200]).lower())


def _is_axis_name(words: set[str], axis_names: Sequence[str]) -> bool:
    return words - _NEUTRAL_WORDS - _COMPASS_WORDS <= set(axis_names) - _DIMENSION_NAMES


def _find_axis(names: list[str], words: list[set[str]], axis_names: Sequence[str]) -> list[int]:
    for axis_name in axis_names:
        if axis_name in names:
            return [index for index, name in enumerate(names) if name == axis_name]
    return [
        index
        for index, parts in enumerate(words)
        if parts.intersection(axis_names) and parts.isdisjoint(_UNRELATED_WORDS | _HEMISPHERE_WORDS)
    ]
