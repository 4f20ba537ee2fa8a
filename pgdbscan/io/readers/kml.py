"""The KML reader. GDAL's drivers hold the whole document in memory, and split it into one layer for each folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from pgdbscan.io.diagnostics import FileDiagnostics
from pgdbscan.io.readers.features import Feature, open_feature_spool
from pgdbscan.io.readers.layer_choice import choose_layer
from pgdbscan.io.readers.source import UNTYPED, ReadOptions, RowSource
from pgdbscan.io.readers.wkb import encode_geometry
from pgdbscan.io.readers.xml_stream import add_property, read_records

_SKIPPED_TAGS = ("NetworkLink", "GroundOverlay", "PhotoOverlay")
_RECORD_TAGS = {"Placemark", "Folder", "Style", "StyleMap", *_SKIPPED_TAGS}
_COLLECTION_TAGS = ("MultiGeometry", "MultiTrack")
_GEOMETRY_TAGS = {"Point", "LineString", "LinearRing", "Polygon", "Track", "Model", *_COLLECTION_TAGS}
_TEXT_TAGS = ("name", "description", "address", "phoneNumber")
_TIME_NAMES = {"when": "timestamp", "begin": "start_time", "end": "end_time"}


@contextmanager
def open_kml(path: Path, options: ReadOptions, diagnostics: FileDiagnostics) -> Iterator[RowSource]:
    with open_feature_spool() as spool:
        spool.write_features(_read_placemarks(path, options, diagnostics))
        fields = {
            key: field if key in (None, "folder", *_TEXT_TAGS) else field.with_metadata(UNTYPED)
            for key, field in spool.build_fields(diagnostics).items()
        }
        yield spool.build_source(fields, _encode_kml_geometry)


def _read_placemarks(path: Path, options: ReadOptions, diagnostics: FileDiagnostics) -> Iterator[Feature]:
    """Yield the placemarks of every folder, or of the folder or document that `options.layer` names."""
    layers: dict[str, None] = {}
    for element, ancestors, end_offset in read_records(path, options.encoding, "kml", _RECORD_TAGS):
        if element.tag in _SKIPPED_TAGS:
            diagnostics.warn(f"The file's {element.tag} elements are not loaded.")
        elif element.tag == "Placemark":
            folders = [ancestor.findtext("name", "") for ancestor in ancestors if ancestor.tag == "Folder"]
            names = [name for ancestor in ancestors if (name := ancestor.findtext("name"))]
            layers |= dict.fromkeys(names)
            if options.layer is None or options.layer in names:
                geometry = next(_extract_geometries(element, diagnostics), None)
                yield Feature(geometry, _read_properties(element, folders), element.get("id"), end_offset)
    if options.layer is not None:
        choose_layer(list(layers), options.layer)


def _read_properties(placemark: Element, folders: list[str]) -> dict[str, Any]:
    properties = {child.tag: child.text for child in placemark if child.tag in _TEXT_TAGS and child.text}
    for child in placemark:
        if child.tag in ("TimeStamp", "TimeSpan"):
            properties |= {_TIME_NAMES[time.tag]: time.text for time in child if time.tag in _TIME_NAMES and time.text}
    if folders:
        properties["folder"] = "/".join(folders)
    for data in placemark.iterfind("ExtendedData//*"):
        if data.tag == "Data":
            add_property(properties, data.get("name", ""), data.findtext("value"))
        elif data.text and data.tag not in ("value", "displayName"):
            add_property(properties, data.get("name", data.tag), data.text)
    return properties


def _extract_geometries(parent: Element, diagnostics: FileDiagnostics) -> Iterator[tuple[str, list[Any]]]:
    """Yield the tag of each geometry in `parent`, with its parts or its coordinate texts."""
    for element in parent:
        if element.tag in _COLLECTION_TAGS:
            yield "MultiGeometry", list(_extract_geometries(element, diagnostics))
        elif element.tag == "Track":
            diagnostics.warn("A gx:Track is loaded as a line, without the times and data of its points.")
            yield "LineString", [" ".join(",".join((coord.text or "").split()) for coord in element.iter("coord"))]
        elif element.tag == "Polygon":
            rings = [
                *element.iterfind("outerBoundaryIs//coordinates"),
                *element.iterfind("innerBoundaryIs//coordinates"),
            ]
            yield "Polygon", [ring.text for ring in rings]
        elif element.tag in _GEOMETRY_TAGS:
            yield element.tag.replace("LinearRing", "LineString"), [element.findtext("coordinates", "")]


def _encode_kml_geometry(geometry: tuple[str, list[Any]]) -> bytes:
    return encode_geometry(_convert_geometry(*geometry))


def _convert_geometry(tag: str, items: list[Any]) -> dict[str, Any]:
    """Return the GeoJSON geometry object."""
    if tag == "MultiGeometry":
        parts = [_convert_geometry(*item) for item in items]
        if (types := {part["type"] for part in parts}) in ({"Point"}, {"LineString"}, {"Polygon"}):
            return {"type": f"Multi{types.pop()}", "coordinates": [part["coordinates"] for part in parts]}
        return {"type": "GeometryCollection", "geometries": parts}
    lines = list(map(_parse_positions, items))
    if tag == "Point":
        [position] = lines[0] or [[]]
        return {"type": tag, "coordinates": position}
    return {"type": tag, "coordinates": lines if tag == "Polygon" else lines[0]}


def _parse_positions(text: str) -> list[list[float]]:
    tuples = ",".join(map(str.strip, text.split(","))).split()  # Spaces around a comma do not end a tuple.
    positions = [list(map(float, item.split(","))) for item in tuples]
    if any(len(position) > 3 for position in positions):  # as with decimal commas
        raise ValueError(text)
    return positions
