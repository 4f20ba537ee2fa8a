"""The GPX reader. GDAL is not used: it selects a driver by content, and a comment can make XML pass for a VRT."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from pgdbscan.io.diagnostics import FileDiagnostics
from pgdbscan.io.limits import check_row_size
from pgdbscan.io.readers.features import Feature, open_feature_spool
from pgdbscan.io.readers.layer_choice import choose_layer
from pgdbscan.io.readers.source import UNTYPED, ReadOptions, RowSource
from pgdbscan.io.readers.wkb import encode_geometry
from pgdbscan.io.readers.xml_stream import Record, add_property, read_records

_LAYERS = {"wpt": "waypoints", "rte": "routes", "trk": "tracks", "rtept": "route_points", "trkpt": "track_points"}
_POINT_TAGS = {"routes": "rtept", "tracks": "trkpt"}
_TEXT_TAGS = (None, "name", "cmt", "desc", "src", "sym", "type", "track_name", "route_name")
_PARENT_PREFIXES = {"rte": "route", "trk": "track", "trkseg": "segment"}
_POSITION_BYTES = 64  # approximately, in the file


@contextmanager
def open_gpx(path: Path, options: ReadOptions, diagnostics: FileDiagnostics) -> Iterator[RowSource]:
    def read_gpx_records() -> Iterator[Record]:
        return read_records(path, options.encoding, "gpx", {*_LAYERS, "trkseg"})

    tags = {record.element.tag for record in read_gpx_records()}
    layers = [layer for tag, layer in _LAYERS.items() if tag in tags]
    # A file with only tracks or only routes defaults to their points, which keep the times and elevations.
    default_layer = layers[1] if layers in (["routes", "route_points"], ["tracks", "track_points"]) else None
    layer = choose_layer(layers, options.layer or default_layer)
    read_features = _read_lines if layer in _POINT_TAGS else _read_points
    with open_feature_spool() as spool:
        spool.write_features(read_features(read_gpx_records(), layer))
        fields = {
            key: field if key in _TEXT_TAGS else field.with_metadata(UNTYPED)
            for key, field in spool.build_fields(diagnostics).items()
        }
        yield spool.build_source(fields, _encode_gpx_geometry)


def _read_points(records: Iterator[Record], layer: str) -> Iterator[Feature]:
    end_counts: Counter[str] = Counter()
    for element, ancestors, end_offset in records:
        end_counts[element.tag] += 1
        if _LAYERS.get(element.tag) == layer:
            properties: dict[str, Any] = {}
            for ancestor in ancestors:
                if prefix := _PARENT_PREFIXES.get(ancestor.tag):
                    properties[f"{prefix}_number"] = str(end_counts[ancestor.tag] + 1)
                    if name := ancestor.findtext("name"):
                        properties[f"{prefix}_name"] = name
            yield Feature(("Point", _get_position(element)), _add_children(properties, element), None, end_offset)


def _read_lines(records: Iterator[Record], layer: str) -> Iterator[Feature]:
    segments: list[list[Any]] = [[]]
    position_count = 0
    for element, _, end_offset in records:
        if element.tag == _POINT_TAGS[layer]:
            segments[-1].append(_get_position(element))
            check_row_size((position_count := position_count + 1) * _POSITION_BYTES, f"one of the {layer}")
        elif element.tag == "trkseg" and segments[-1]:
            segments.append([])
        elif _LAYERS.get(element.tag) == layer:
            yield Feature(
                ("MultiLineString", list(filter(None, segments))), _add_children({}, element), None, end_offset
            )
            segments, position_count = [[]], 0


def _get_position(point: Element) -> tuple[str | None, str | None]:
    return point.get("lon"), point.get("lat")


def _add_children(properties: dict[str, Any], element: Element) -> dict[str, Any]:
    """Add the values of the descendants of `element`, including its extensions, to `properties`."""
    for child in element.iterfind(".//*"):
        if value := child.get("href") or child.text:
            add_property(properties, child.tag, value)
    return properties


def _encode_gpx_geometry(geometry: tuple[str, Any]) -> bytes:
    type_name, texts = geometry
    if type_name == "Point":
        return encode_geometry({"type": type_name, "coordinates": list(map(float, texts))})
    lines = [[list(map(float, position)) for position in segment] for segment in texts]
    return encode_geometry({"type": type_name, "coordinates": lines})
