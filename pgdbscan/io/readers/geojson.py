"""The reader of GeoJSON and Esri JSON. GDAL's is not used, because it downloads a CRS that the file links to."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pgdbscan.common.errors import InputError
from pgdbscan.io.diagnostics import FileDiagnostics, format_excerpt
from pgdbscan.io.formats import LONLAT_SRID
from pgdbscan.io.limits import check_column_count, check_row_size
from pgdbscan.io.readers.esri_json import build_esri_source
from pgdbscan.io.readers.features import Feature, open_feature_spool
from pgdbscan.io.readers.json_stream import JsonStream, build_object
from pgdbscan.io.readers.source import ReadOptions, RowSource
from pgdbscan.io.readers.wkb import encode_geometry


@contextmanager
def open_geojson(
    path: Path, options: ReadOptions, diagnostics: FileDiagnostics, *, is_sequence: bool = False
) -> Iterator[RowSource]:
    parser = _FeatureParser(path, options.encoding)
    with open_feature_spool() as spool:
        spool.write_features(parser.read_features(is_sequence=is_sequence))
        if parser.is_esri:
            yield build_esri_source(spool, parser.members, diagnostics)
        else:
            yield replace(spool.build_source(spool.build_fields(diagnostics), encode_geometry), crs=parser.crs)


open_geojson_lines = partial(open_geojson, is_sequence=True)


class _FeatureParser:
    """Finds the features of a file. The attributes are final once `read_features` is exhausted."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self._path, self._stream = path, JsonStream(path, encoding)
        self._feature_count = 0
        self.members: dict[str, Any] = {}  # of the last top-level object, without its features
        self.crs: int | str | None = None
        self.is_esri = False

    def read_features(self, *, is_sequence: bool) -> Iterator[Feature]:
        """Yield the features of every top-level object. The first is streamed, unless `is_sequence`."""
        if not is_sequence:
            yield from self._read_document()
        while self._stream.peek_character():
            document = self._stream.read_value()
            if isinstance(document, dict) and isinstance(features := document.get("features"), list):
                self._set_members(document)
                yield from map(self._parse_feature, features)
            else:
                yield self._parse_feature(_wrap_geometry(document))

    def _read_document(self) -> Iterator[Feature]:
        stream, pairs, member_length, has_features = self._stream, [], 0, False
        if stream.peek_character() == "[":
            yield from self._read_array()
            return
        for _ in stream.iterate_container("{}"):
            start, name = stream.offset, str(stream.read_value())
            stream.consume_character(":")
            if name == "features" and stream.peek_character() == "[":
                yield from self._read_array()
                pairs.append((name, None))
                has_features = True
            else:
                pairs.append((name, stream.read_value()))
                member_length += stream.offset - start
                check_row_size(member_length, f"the top-level object of {self._path}")
                check_column_count(len(pairs))
        self._set_members(build_object(pairs))
        if not has_features:
            if "geometry" not in (feature := _wrap_geometry(self.members)):
                raise InputError(
                    f'{self._path} is JSON, but has no list of "features"', "Save it as a GeoJSON FeatureCollection."
                )
            yield self._parse_feature(feature)

    def _read_array(self) -> Iterator[Feature]:
        for _ in self._stream.iterate_container("[]"):
            yield self._parse_feature(self._stream.read_value())

    def _parse_feature(self, feature: Any) -> Feature:
        self._feature_count += 1
        if isinstance(feature, dict):
            is_esri = "attributes" in feature and "type" not in feature
            properties = feature.get("attributes" if is_esri else "properties") or {}
            if isinstance(properties, dict) and (is_esri or "geometry" in feature or feature.get("type") == "Feature"):
                self.is_esri |= is_esri
                geometry = feature.get("geometry")
                if "crs" in feature or (type(geometry) is dict and "crs" in geometry):
                    self._set_crs(feature.get("crs") or (type(geometry) is dict and geometry.get("crs")))
                return Feature(geometry, properties, feature.get("id"), self._stream.offset)
        raise InputError(
            f"feature {self._feature_count} is not a GeoJSON Feature: {format_excerpt(json.dumps(feature))}",
            'Give it a "geometry", which may be null, and an object of "properties".',
        )

    def _set_members(self, members: dict[str, Any]) -> None:
        self.members = members
        self.is_esri |= "geometryType" in members and "type" not in members
        self._set_crs(members.get("crs"))

    def _set_crs(self, member: object) -> None:
        if member:
            if self.crs not in (None, crs := _parse_crs(member)):
                raise InputError(f"the features have different CRSs, {self.crs} and {crs}", "Save them in one CRS.")
            self.crs = crs


def _wrap_geometry(document: Any) -> Any:
    is_geometry = isinstance(document, dict) and ("coordinates" in document or "geometries" in document)
    return {"geometry": document} if is_geometry and "geometry" not in document else document


def _parse_crs(member: object) -> int | str:
    """Parse the crs member, which GeoJSON had before RFC 7946."""
    text = json.dumps(member)
    if "CRS84" in text:
        return LONLAT_SRID
    code = re.search(r'EPSG(?:[:/][\d.]*)?[:/](\d{4,6})"|"code": (\d{4,6})\b', text, re.IGNORECASE)
    return int(code[1] or code[2]) if code else text
