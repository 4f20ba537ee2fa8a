import json
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from support.helpers import snapshot_database

import pgdbscan
from pgdbscan import InputError
from pgdbscan.io import limits
from pgdbscan.io.readers import json_stream, text

POINT = {"type": "Point", "coordinates": [8, 47]}
SQUARE = [[0, 0], [0, 9], [9, 9], [9, 0], [0, 0]]


@pytest.fixture
def load_json(db, tmp_path):
    def load_json(content, name="in.geojson", **options):
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
        return pgdbscan.load(db, tmp_path / name, "t", overwrite=True, **options)

    return load_json


def fetch_rows(db, columns):
    return db.execute(f"SELECT {columns} FROM t ORDER BY ctid").fetchall()


def build_feature(properties=None, geometry=POINT, **members):
    return {"type": "Feature", "properties": properties, "geometry": geometry} | members


def format_collection(*features, **members):
    return json.dumps({"type": "FeatureCollection", "features": features} | members)


def format_property(value_text):
    return format_collection(build_feature({"a": "VALUE"})).replace('"VALUE"', value_text)


def test_properties_keep_their_types(db, load_json):
    row = {"id": "007", "big": 2**63 - 1, "huge": 2**70, "tags": {"a": [1]}, "at": "2024-01-31T12:00:00-05:00"}
    crs = {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::3857"}}
    features = build_feature(row | {"ratio": 1}), build_feature({"id": "8", "ratio": 0.1, "open": True})
    assert load_json(format_collection(*features, crs=crs)).srid == 3857
    assert fetch_rows(db, "id, big, huge, tags, at, ratio, open") == [
        ("007", 2**63 - 1, Decimal(2**70), {"a": [1]}, datetime(2024, 1, 31, 17, tzinfo=UTC), 1.0, None),
        ("8", None, None, None, None, 0.1, True),
    ]


def test_last_feature_can_add_a_column_and_change_a_type(db, load_json, monkeypatch):
    monkeypatch.setattr(text, "BATCH_BYTES", 1001)
    monkeypatch.setattr(json_stream, "_LOOKAHEAD_LENGTH", 20)
    features = [build_feature({"code": number, "note": 'é\\"]}'}) for number in range(5000)]
    result = load_json(format_collection(*features, build_feature({"code": "x", "late": 1})))
    assert "see feature 5001" in " ".join(result.warnings)
    expected_rows = [(str(number), 'é\\"]}', None) for number in range(5000)]
    assert fetch_rows(db, "code, note, late") == [*expected_rows, ("x", None, 1)]


def test_feature_ids_are_kept(db, load_json):
    assert load_json(build_feature(id="a")).key == "id"
    assert fetch_rows(db, "id") == [("a",)]
    load_json(build_feature({"id": 5}, id=7))
    assert fetch_rows(db, "id, feature_id") == [(5, 7)]
    assert "feature_id" not in load_json(build_feature({"id": 5}, id=5)).columns


@pytest.mark.parametrize(("name", "prefix"), [("in.geojsonl", ""), ("in.geojsons", "\x1e"), ("in.json", "")])
def test_sequence_of_features_is_loaded(db, load_json, name, prefix):
    load_json("".join(f"{prefix}{json.dumps(build_feature({'n': n}))}\r\n\n" for n in (4, 5)), name)
    assert fetch_rows(db, "n, ST_AsEWKT(geom)") == [(4, "SRID=4326;POINT(8 47)"), (5, "SRID=4326;POINT(8 47)")]


@pytest.mark.parametrize(
    ("geometry", "expected_wkt"),
    [
        ({"type": "Point", "coordinates": [8, 47, 410, 1700000000]}, "POINT ZM (8 47 410 1700000000)"),
        ({"type": "Point", "coordinates": ["8.5", "47"]}, "POINT(8.5 47)"),
        ({"type": "LineString", "coordinates": [["1", 2], [3, 4, 5]]}, "LINESTRING Z (1 2 0,3 4 5)"),
        ({"type": "MultiPolygon", "coordinates": [[SQUARE[:-1]]]}, "MULTIPOLYGON(((0 0,0 9,9 9,9 0,0 0)))"),
        ({"type": "GeometryCollection", "geometries": [POINT]}, "GEOMETRYCOLLECTION(POINT(8 47))"),
    ],
)
def test_bare_geometry_is_loaded(db, load_json, geometry, expected_wkt):
    load_json(geometry)
    assert fetch_rows(db, "ST_AsText(geom)") == [(expected_wkt,)]


def test_invalid_geometry_does_not_affect_other_features(db, load_json):
    invalid_geometries = [POINT | {"coordinates": [None, None]}, {"type": "Point"}, {"type": "Circle"}, "POINT(1 2)"]
    result = load_json(format_collection(*(build_feature({}, item) for item in [POINT, *invalid_geometries, None])))
    assert fetch_rows(db, "ST_AsText(geom)") == [("POINT(8 47)",)] + [(None,)] * 5
    assert "features 2, 3, 4, 5" in " ".join(result.warnings)


def test_esri_json_keeps_dates_holes_and_measures(db, load_json):
    hole, island = [[1, 1], [2, 1], [2, 2], [1, 1]], [[20, 0], [20, 1], [21, 1], [20, 0]]
    result = load_json(
        {
            "features": [{"attributes": {"seen": 86_400_000}, "geometry": {"rings": [SQUARE, island, hole]}}],
            "fields": [{"name": "seen", "type": "esriFieldTypeDate"}],
            "spatialReference": {"wkid": 102100},
            "exceededTransferLimit": True,
        }
    )
    assert "exceededTransferLimit" in " ".join(result.warnings)
    assert fetch_rows(db, "seen, ST_AsEWKT(geom)") == [
        (
            datetime(1970, 1, 2, tzinfo=UTC),
            "SRID=3857;MULTIPOLYGON(((0 0,0 9,9 9,9 0,0 0),(1 1,2 1,2 2,1 1)),((20 0,20 1,21 1,20 0)))",
        )
    ]
    geometries = [{"paths": [[[1, 2, 3], [4, 5, 6]]]}, {"x": 1, "y": 2, "m": 3}]
    load_json({"hasM": True, "features": [{"attributes": {}, "geometry": geometry} for geometry in geometries]})
    assert fetch_rows(db, "ST_AsText(geom)") == [("MULTILINESTRING M ((1 2 3,4 5 6))",), ("POINT M (1 2 3)",)]


def test_error_names_the_cause_and_creates_no_table(db, load_json, monkeypatch):
    for module in (limits, json_stream):
        monkeypatch.setattr(module, "MAX_ROW_BYTES", 2**20)
    monkeypatch.setattr(text, "BATCH_BYTES", 2**16)
    for content, message in [
        (format_collection(build_feature())[:-5], "not valid JSON"),
        ("<OGRVRTDataSource/>", "not valid JSON"),
        ('{"a": 1}', 'no list of "features"'),
        (format_collection(build_feature(), 3), "feature 2 is not a GeoJSON Feature"),
        (format_collection(build_feature({}, POINT | {"coordinates": [5e5, 5]})), "cannot be lon/lat"),
        (format_collection(build_feature(), crs={"type": "link", "properties": {"href": "a"}}), "no EPSG"),
        (format_property('"\\u0000"'), "cannot store"),
        (format_property('"\\ud800"'), "cannot store"),
        (format_property('1, "a": 2'), "member 'a' twice"),
        (format_property("9" * 5000), "too many digits"),
        (format_property("[" * 200 + "]" * 200), "nested more than"),
        (format_property("[" * 100_000 + "]" * 100_000), "nested more than"),
        (format_property(json.dumps("a" * 2**21)), "larger than"),
        (format_collection(*(build_feature({f"p{n}": n}) for n in range(10_000))), "more than 1,000 columns"),
    ]:
        with pytest.raises(InputError, match=message):
            load_json(content)
    assert snapshot_database(db) == {}
