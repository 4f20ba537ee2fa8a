import socket
import sqlite3
import struct
import sys
import zipfile
from contextlib import closing
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyogrio
import pytest
import shapely
from support.helpers import fetch_value, snapshot_database

import pgdbscan
from pgdbscan import InputError
from pgdbscan.common.errors import MissingExtraError
from pgdbscan.io import limits

PLACEMARK = "<Placemark><name>a</name><Point><coordinates>8,47</coordinates></Point></Placemark>"
TRACK = """<trk><name>walk</name>
    <trkseg><trkpt lon="1" lat="2"><time>2024-01-31T12:00:00Z</time></trkpt><trkpt lon="3" lat="4"/></trkseg>
    <trkseg><trkpt lon="5" lat="6"/><trkpt lon="7" lat="8"><extensions><x:hr>90</x:hr></extensions></trkpt></trkseg>
</trk>"""


@pytest.fixture
def load_file(db, tmp_path):
    def load_file(name, content=None, **options):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return pgdbscan.load(db, tmp_path / name, "t", overwrite=True, **options)

    return load_file


@pytest.fixture
def listener_url():
    """Yield the URL of a loopback socket, and fail if anything connects to it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/a"
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def fetch_rows(db, columns):
    return db.execute(f"SELECT {columns} FROM t ORDER BY ctid").fetchall()


def write_layer(path, names=("Zürich",), **options):
    wkb = shapely.to_wkb(shapely.points([(500_000, 5)] * len(names) or np.empty((0, 2))))
    options = {"crs": "EPSG:32632", "geometry_type": "Point"} | options
    pyogrio.raw.write(str(path), wkb, [np.array(list(names), object)], ["name"], **options)


def write_dbf(path, values, field_type=b"C", width=20, language_driver=0, deleted_index=None):
    header = struct.pack("<B3xIHH17xB2x", 3, len(values), 65, width + 1, language_driver)
    field = struct.pack("<11sc4xBB14x", b"name", field_type, width, 0)
    records = [(b"*" if index == deleted_index else b" ") + value.ljust(width) for index, value in enumerate(values)]
    path.write_bytes(b"".join([header, field, b"\r", *records]))


def execute_sqlite(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def test_multiple_layers_require_the_layer_option(db, load_file, tmp_path):
    write_layer(tmp_path / "in.gpkg", [], layer="empty")
    write_layer(tmp_path / "in.gpkg", layer="towns")
    assert load_file("in.gpkg").rows == 1
    write_layer(tmp_path / "in.gpkg", ["Rigi", "Eiger"], layer="peaks")
    with pytest.raises(InputError, match=r"--layer\): towns, peaks"):
        load_file("in.gpkg")
    assert load_file("in.gpkg", layer="peaks").srid == 32632
    assert fetch_rows(db, "fid, name") == [(1, "Rigi"), (2, "Eiger")]


@pytest.mark.parametrize(
    ("name", "wkt"),
    [
        ("in.gpkg", "CIRCULARSTRING M (0 0 1,1 1 2,2 0 3)"),
        ("in.fgb", "CIRCULARSTRING(0 0,1 1,2 0)"),
        ("in.shp", "POINT M (1 2 3)"),
    ],
)
def test_curves_measures_and_integers_are_exact(db, load_file, tmp_path, name, wkt):
    wkb = fetch_value(db, f"SELECT ST_AsBinary('{wkt}'::geometry)")
    table = pa.table({"big": [2**53 + 1, None], "geometry": [wkb, wkb]})
    pyogrio.write_arrow(table, tmp_path / name, geometry_name="geometry", geometry_type="Unknown", crs="EPSG:3857")
    assert not load_file(name).warnings
    assert set(fetch_rows(db, "big, ST_AsText(geom)")) == {(2**53 + 1, wkt), (None, wkt)}


def test_geopackage_keeps_time_zones_and_uncheckpointed_rows(db, load_file, tmp_path):
    write_layer(tmp_path / "in.gpkg", layer="a", layer_options={"SPATIAL_INDEX": "NO"})
    with closing(sqlite3.connect(tmp_path / "in.gpkg")) as connection:
        connection.executescript("""
            PRAGMA journal_mode = WAL;
            ALTER TABLE a ADD zoned DATETIME; ALTER TABLE a ADD local DATETIME;
            UPDATE a SET zoned = '2024-01-31T12:00:00.000-05:00', local = '2024-01-31T12:00:00.000'
        """)
        load_file("in.gpkg")
    assert fetch_rows(db, "zoned, local") == [(datetime(2024, 1, 31, 17, tzinfo=UTC), datetime(2024, 1, 31, 12))]


def test_geopackage_values_of_the_wrong_type_are_reported(load_file, tmp_path):
    write_layer(path := tmp_path / "in.gpkg", "ab", layer="a", layer_options={"SPATIAL_INDEX": "NO"})
    execute_sqlite(path, "UPDATE a SET geom = x'0102' WHERE fid = 1")
    assert "cannot read 1 of the geometries" in " ".join(load_file("in.gpkg").warnings)
    execute_sqlite(path, "ALTER TABLE a ADD depth REAL; UPDATE a SET depth = 'deep' WHERE fid = 1")
    with pytest.raises(InputError, match="depth has the text 'deep'"):
        load_file("in.gpkg")


def test_geopackage_view_is_loaded_only_if_it_is_plain_sql(db, load_file, tmp_path, listener_url):
    write_layer(path := tmp_path / "in.gpkg", layer="a", layer_options={"SPATIAL_INDEX": "NO"})
    execute_sqlite(path, "ALTER TABLE a RENAME TO b; CREATE VIEW a AS SELECT * FROM b")
    assert load_file("in.gpkg").rows == 1
    for query in (
        f"SELECT *, ogr_datasource_load_layers('{listener_url}') FROM b",
        "WITH RECURSIVE r AS (SELECT * FROM b UNION ALL SELECT * FROM r) SELECT * FROM r",
    ):
        execute_sqlite(path, f"DROP VIEW a; CREATE VIEW a AS {query}")
        with pytest.raises(InputError, match="cannot read the table or view a"):
            load_file("in.gpkg")
    execute_sqlite(
        path,
        f"""DROP VIEW a; PRAGMA writable_schema = ON; INSERT INTO sqlite_master
        VALUES ('table', 'a', 'a', 0, 'CREATE VIRTUAL TABLE a USING VirtualOGR(''{listener_url}'')')""",
    )
    with pytest.raises(InputError, match="no such module"):
        load_file("in.gpkg")


def test_shapefile_text_has_the_declared_encoding(db, load_file, tmp_path):
    write_layer(tmp_path / "in.shp")
    for code_page, language_driver, encoding, name in [
        ("65001", 0, "utf-8", "Αθήνα"),
        ("ANSI 1251\r\n", 87, "cp1251", "Київ"),
        ("88592", 0, "iso8859-2", "Łódź"),
        ("", 87, "cp1252", "Cœur 5 €"),
        ("", 200, "cp1250", "Łódź"),
    ]:
        (tmp_path / "in.cpg").write_text(code_page)
        write_dbf(tmp_path / "in.dbf", [name.encode(encoding)], language_driver=language_driver)
        load_file("in.shp")
        assert fetch_rows(db, "name") == [(name,)]
    (tmp_path / "in.cpg").write_text("klingon")
    with pytest.raises(InputError, match="unknown encoding, 'klingon'"):
        load_file("in.shp")


def test_shapefile_keeps_wide_integers_and_omits_deleted_records(db, load_file, tmp_path):
    write_layer(tmp_path / "in.shp", "abcd")
    write_dbf(tmp_path / "in.dbf", [b"12345678901234567891", b"1", b"*" * 20, b"  -7"], b"N", deleted_index=1)
    content = (tmp_path / "in.dbf").read_bytes()
    assert "1 of 4 features are marked deleted" in " ".join(load_file("in.shp").warnings)
    assert fetch_rows(db, "name") == [(12345678901234567891,), (None,), (-7,)]
    assert (tmp_path / "in.dbf").read_bytes() == content


def test_shapefile_without_sidecar_files(db, load_file, tmp_path):
    write_layer(tmp_path / "in.shp", encoding="cp850")
    (tmp_path / "in.cpg").unlink()
    (tmp_path / "in.prj").unlink()
    with pytest.raises(InputError, match="not UTF-8"):
        load_file("in.shp")
    assert load_file("in.shp", encoding="cp850").srid == 0
    assert fetch_rows(db, "name") == [("Zürich",)]
    (tmp_path / "in.dbf").unlink()
    with pytest.raises(InputError, match=r"in\.dbf is missing"):
        load_file("in.shp")


def test_zipped_shapefile_is_chosen_by_layer(db, load_file, tmp_path):
    write_layer(tmp_path / "in.shp")
    for directory in ("data/towns", "../peaks"):
        with zipfile.ZipFile(tmp_path / "in.zip", "a", zipfile.ZIP_DEFLATED) as archive:
            for suffix in (".shp", ".shx", ".dbf", ".prj"):
                archive.writestr(directory + suffix.upper(), (tmp_path / f"in{suffix}").read_bytes())
            archive.writestr(f"__MACOSX/._{directory[-5:]}.shp", "")
        assert load_file("in.zip", layer="peaks" if "peaks" in directory else None).srid == 32632
        assert fetch_rows(db, "name") == [("Zürich",)]
    with pytest.raises(InputError, match=r"--layer\): towns, peaks"):
        load_file("in.zip")


def test_archive_that_exceeds_the_compression_ratio_is_rejected(load_file, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROW_BYTES", 2**20)
    with zipfile.ZipFile(tmp_path / "in.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.shp", bytes(2**22))
    with pytest.raises(InputError, match="expands to more than"):
        load_file("in.zip")


def test_truncated_or_oversized_layer_is_rejected(db, load_file, tmp_path, monkeypatch):
    for name in ("a.shp", "b.shx", "c.dbf", "d.fgb", "e.gpkg"):
        layer_name = name.replace("shx", "shp").replace("dbf", "shp")
        write_layer(tmp_path / layer_name, "ab")
        with monkeypatch.context() as patch, pytest.raises(InputError, match="larger than"):
            patch.setattr(limits, "MAX_ROW_BYTES", 10)
            load_file(layer_name)
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[: -8192 if "gpkg" in name else -8])
        with pytest.raises(InputError, match=r"truncated|cannot read"):
            load_file(layer_name)
    assert snapshot_database(db) == {}


def test_kml_keeps_folders_and_extended_data(db, load_file, listener_url):
    content = f"""<kml xmlns="http://www.opengis.net/kml/2.2"><Document>
        <NetworkLink><Link><href>{listener_url}</href></Link></NetworkLink>
        <Folder><name>north</name>{PLACEMARK}<Folder><name>east</name><Placemark><name>007</name>
            <ExtendedData><Data name="depth"><value>2.5</value></Data>
                <SchemaData schemaUrl="{listener_url}#s"><SimpleData name="name">b</SimpleData></SchemaData>
            </ExtendedData>
            <MultiGeometry><LineString><coordinates> 1, 2
                3,4 </coordinates></LineString></MultiGeometry>
        </Placemark></Folder></Folder></Document></kml>"""
    assert "NetworkLink" in " ".join(load_file("in.kml", content).warnings)
    assert fetch_rows(db, "name, folder, depth, name_2, ST_AsText(geom)") == [
        ("a", "north", None, None, "POINT(8 47)"),
        ("007", "north/east", 2.5, "b", "MULTILINESTRING((1 2,3 4))"),
    ]
    assert load_file("in.kml", layer="east").rows == 1
    with pytest.raises(InputError, match=r"--layer\): north, east"):
        load_file("in.kml", layer="west")


def test_gpx_layers(db, load_file):
    load_file("in.gpx", f"<gpx>{TRACK}</gpx>")
    assert fetch_rows(db, "track_name, segment_number, time, hr, ST_X(geom)") == [
        ("walk", 1, datetime(2024, 1, 31, 12, tzinfo=UTC), None, 1),
        ("walk", 1, None, None, 3),
        ("walk", 2, None, None, 5),
        ("walk", 2, None, 90, 7),
    ]
    with pytest.raises(InputError, match=r"--layer\): waypoints, tracks, track_points"):
        load_file("in.gpx", f'<gpx><wpt lon="8" lat="47"><ele>4.5</ele></wpt>{TRACK}</gpx>')
    load_file("in.gpx", layer="waypoints")
    assert fetch_rows(db, "ele, ST_AsEWKT(geom)") == [(4.5, "SRID=4326;POINT(8 47)")]
    load_file("in.gpx", layer="tracks")
    assert fetch_rows(db, "name, ST_AsText(geom)") == [("walk", "MULTILINESTRING((1 2,3 4),(5 6,7 8))")]


def test_error_names_the_cause_and_creates_no_table(db, load_file, listener_url):
    vrt = (
        f"<OGRVRTDataSource><OGRVRTLayer><SrcDataSource>{listener_url}</SrcDataSource></OGRVRTLayer></OGRVRTDataSource>"
    )
    for name, content, message in [
        *((f"in.{suffix}", vrt, "not in the .* format") for suffix in ("gpkg", "shp", "fgb", "kml", "gpx")),
        ("in.zip", vrt, "cannot read the zip archive"),
        ("in.kml", f'<!DOCTYPE kml [<!ENTITY a SYSTEM "{listener_url}">]><kml>&a;</kml>', "XML entities"),
        ("in.kml", f"<kml>{PLACEMARK}", "not valid XML"),
        ("in.kml", "<kml>" + "<Folder>" * 100_000, "nested more than"),
    ]:
        with pytest.raises(InputError, match=message):
            load_file(name, content)
    assert snapshot_database(db) == {}


def test_path_is_only_a_local_file(db, load_file, tmp_path):
    with pytest.raises(InputError, match="not a local file"):
        pgdbscan.load(db, (tmp_path / "in.gpkg").as_uri(), "t")
    with pytest.raises(InputError, match="No such file"):
        pgdbscan.load(db, "/vsimem/in.gpkg", "t")
    write_layer(tmp_path / "in.gpkg")
    assert load_file((tmp_path / "in.gpkg").rename(tmp_path / "a.zip!b?#;.gpkg").name).rows == 1


def test_missing_extra_is_reported(load_file, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyogrio", None)
    with pytest.raises(MissingExtraError, match='"files"'):
        load_file("in.gpkg", "")
