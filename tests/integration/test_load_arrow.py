import json
import struct
from datetime import date

import geopandas
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely
from support.helpers import fetch_columns, fetch_value

import pgdbscan
from pgdbscan import InputError

POINT = shapely.Point(8.5, 47.25)
RINGS = "((0 0,9 0,9 9,0 0),(5 1,8 1,8 4,5 1))"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "in.parquet"


def create_geo_table(geometries, **column_metadata):
    geo = {"version": "1.1.0", "primary_column": "shape", "columns": {"shape": {"encoding": "WKB"} | column_metadata}}
    return pa.table({"shape": geometries}, metadata={"geo": json.dumps(geo)})


def fetch_rows(db, columns="ST_AsEWKT(geom)"):
    return db.execute(f"SELECT {columns} FROM t ORDER BY ctid").fetchall()


@pytest.mark.parametrize(
    ("metadata", "srid", "expected_srid"),
    [
        ({}, None, 4326),
        ({"crs": None}, 2056, 2056),
        ({"crs": {"id": {"authority": "OGC", "code": "CRS84"}}}, None, 4326),
        ({"crs": {"id": {"authority": "EPSG", "code": 32632}}}, None, 32632),
        ({"crs": {"name": "Site grid"}}, 0, 0),
    ],
)
def test_geoparquet_crs_becomes_the_srid(db, path, metadata, srid, expected_srid):
    pq.write_table(create_geo_table([POINT.wkb], **metadata), path)
    pgdbscan.load(db, path, "t", srid=srid)
    assert fetch_rows(db, "ST_SRID(geom), ST_AsText(geom)") == [(expected_srid, "POINT(8.5 47.25)")]


@pytest.mark.parametrize(
    "wkt",
    [
        "POINT Z (1 2 3)",
        "LINESTRING(0 0,1 2)",
        f"POLYGON{RINGS}",
        "MULTIPOINT((0 0),(1 2))",
        "MULTILINESTRING((0 0,1 2),(3 4,5 6,7 8))",
        f"MULTIPOLYGON({RINGS},((20 0,21 0,21 1,20 0)))",
    ],
)
def test_native_encodings_are_read(db, path, wkt):
    frame = geopandas.GeoDataFrame(geometry=shapely.from_wkt([wkt, None, wkt]), crs=32632)
    frame.to_parquet(path, geometry_encoding="geoarrow", write_covering_bbox=True)
    for source in (path, frame.to_arrow(geometry_encoding="geoarrow", interleaved=True)):
        pgdbscan.load(db, source, "t", overwrite=True)
        assert fetch_rows(db, "ST_AsText(geom), ST_SRID(geom)") == [(wkt, 32632), (None, None), (wkt, 32632)]
        assert [column.split()[0] for column in fetch_columns(db, "t")] == ["id", "geom"]


@pytest.mark.parametrize(
    ("encoding", "value", "expected"),
    [("point", {"x": 1.0, "y": 2.0, "m": 3.0}, "POINTM(1 2 3)"), ("wkt", "POINT (1 2)", "POINT(1 2)")],
)
def test_geoarrow_field_metadata_is_read(db, encoding, value, expected):
    metadata = {"ARROW:extension:name": f"geoarrow.{encoding}", "ARROW:extension:metadata": '{"crs": "EPSG:2056"}'}
    schema = pa.schema([pa.field("shape", pa.array([value]).type, metadata=metadata)])
    pgdbscan.load(db, pa.table([[value]], schema=schema).to_reader(), "t")
    assert fetch_rows(db) == [(f"SRID=2056;{expected}",)]


class WkbType(pa.ExtensionType):
    def __init__(self):
        super().__init__(pa.binary(), "geoarrow.wkb")

    def __arrow_ext_serialize__(self):
        return b'{"crs": "EPSG:32632"}'

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type, serialized):
        return cls()


@pytest.mark.skipif(int(pa.__version__.split(".")[0]) < 21, reason="pyarrow 21 added the type")
def test_parquet_geometry_type_is_read(db, path):
    pq.write_table(pa.table({"shape": WkbType().wrap_array(pa.array([POINT.wkb]))}), path, store_schema=False)
    pgdbscan.load(db, path, "t")
    assert fetch_rows(db) == [("SRID=32632;POINT(8.5 47.25)",)]


def test_plain_parquet_is_read_across_row_groups(db, path):
    numbers = np.arange(300)
    table = pa.table({"id": numbers, "lon": numbers / 4, "lat": numbers / 8, "note": ["a" * 30_000] * 300})
    pq.write_table(table, path, row_group_size=70)
    pgdbscan.load(db, path, "t")
    assert fetch_rows(db, "id, ST_X(geom), ST_Y(geom)") == [(number, number / 4, number / 8) for number in range(300)]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (create_geo_table([POINT.wkb], crs={"name": "Site grid"}), "no EPSG code: 'Site grid'"),
        (create_geo_table([POINT.wkb], encoding="twkb"), "encoding 'twkb' is not supported"),
        (create_geo_table([POINT.wkb], encoding="polygon"), "cannot read"),
        (create_geo_table([POINT.wkb]).replace_schema_metadata({"geo": "{"}), "cannot read"),
    ],
)
def test_invalid_geo_metadata_is_refused(db, path, table, message):
    pq.write_table(table, path)
    with pytest.raises(InputError, match=message):
        pgdbscan.load(db, path, "t")


def test_corrupt_parquet_is_refused(db, path):
    pq.write_table(create_geo_table([POINT.wkb] * 40), path, row_group_size=20)
    content, offset = path.read_bytes(), pq.read_metadata(path).row_group(1).column(0).data_page_offset
    for corrupt_content in (b"", content[:-20], content[:offset] + b"\xff" * 8 + content[offset + 8 :]):
        path.write_bytes(corrupt_content)
        with pytest.raises(InputError, match="cannot read"):
            pgdbscan.load(db, path, "t")
    assert fetch_value(db, "SELECT to_regclass('t')") is None


def test_active_geometry_is_loaded_and_others_are_text(db):
    entrance = geopandas.GeoSeries([shapely.Point(0.1 + 0.2, 1.23e-17)], crs=2056)
    frame = geopandas.GeoDataFrame({"entrance": entrance, "site": [POINT]}, geometry="site", crs=4326)
    pgdbscan.load(db, frame, "t")
    assert fetch_rows(db, "ST_AsEWKT(geom), entrance") == [
        ("SRID=4326;POINT(8.5 47.25)", "POINT (0.30000000000000004 1.23e-17)")
    ]


@pytest.mark.parametrize(
    ("index", "expected_names"),
    [
        (pd.Index([7, 3]), []),
        (pd.Index([7, 3], name="site"), ["site"]),
        (pd.Index(["a", "b"]), ["index"]),
        (pd.Index([8.5, 7.5], name="lon"), []),
        (pd.MultiIndex.from_tuples([("a", 1), ("a", 2)], names=["site", "visit"]), ["site", "visit"]),
    ],
)
def test_meaningful_index_becomes_columns(db, index, expected_names):
    pgdbscan.load(db, pd.DataFrame({"lon": [8.5, 7.5], "lat": [47.25, 46.75]}, index), "t")
    assert [column.split()[0] for column in fetch_columns(db, "t")] == ["id", *expected_names, "lon", "lat", "geom"]


def test_dataframe_values_are_kept(db):
    frame = pd.DataFrame(
        {
            "shape": [POINT, np.nan],
            "code": ["12", None],
            "visits": pd.array([2**60 + 1, None], "Int64"),
            "day": [date(2024, 2, 1), None],
            "quarter": pd.PeriodIndex(["2024Q1", None], freq="Q"),
            "category": pd.Categorical(["a", None]),
        }
    )
    pgdbscan.load(db, frame, "t", srid=4326)
    assert fetch_rows(db, "ST_X(geom), code, visits, day, quarter, category") == [
        (8.5, "12", 2**60 + 1, date(2024, 2, 1), "2024Q1", "a"),
        (None,) * 6,
    ]


@pytest.mark.parametrize(
    ("values", "message"), [([1, "a"], "mixes the types number and str"), ([1j, 2j], "has no Arrow type")]
)
def test_column_without_one_type_is_refused(db, values, message):
    with pytest.raises(InputError, match=f"column 'value' {message}"):
        pgdbscan.load(db, pd.DataFrame({"lon": [8, 7], "lat": [47, 46], "value": values}), "t")


def test_nesting_of_a_further_geometry_is_limited(db):
    fields = [pa.field(name, pa.binary(), metadata={"ARROW:extension:name": "geoarrow.wkb"}) for name in ("a", "b")]
    collection = shapely.force_3d(shapely.GeometryCollection([POINT, POINT.buffer(1), POINT.buffer(2).boundary]))
    pgdbscan.load(db, pa.table([[POINT.wkb], [collection.wkb]], schema=pa.schema(fields)), "t", srid=4326)
    assert shapely.from_wkt(fetch_value(db, "SELECT b FROM t")).equals_exact(collection, 0)
    nested = (struct.pack("<BII", 1, 7, 2) + POINT.wkb) * 100_000 + POINT.wkb
    with pytest.raises(InputError, match="nested more than 100 levels"):
        pgdbscan.load(db, pa.table([[POINT.wkb], [nested]], schema=pa.schema(fields)), "other")
