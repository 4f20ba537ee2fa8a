import gzip
import json
import sys
from datetime import UTC, date, datetime

import numpy as np
import pyogrio
import pytest
import shapely
from support.helpers import fetch_columns, fetch_value, snapshot_database

import pgdbscan
from pgdbscan import InputError
from pgdbscan.cli import main
from pgdbscan.common.errors import MissingExtraError

VALID_CSV = "name,lon,lat\nZürich,8.5,47.25\nBern,7.5,46.75\n"
EXPECTED_ROWS = [(1, "Zürich", 8.5, 47.25, "POINT(8.5 47.25)"), (2, "Bern", 7.5, 46.75, "POINT(7.5 46.75)")]


@pytest.fixture
def load_content(db, tmp_path):
    def load_content(content, name="in.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return pgdbscan.load(db, tmp_path / name, "t", **options)

    return load_content


def fetch_rows(db, columns="*"):
    return db.execute(f"SELECT {columns} FROM t ORDER BY ctid").fetchall()


def write_layer(path, names=("Zürich",), **options):
    wkb = shapely.to_wkb([shapely.Point(500_000, 5)] * len(names))
    options = {"crs": "EPSG:32632", "geometry_type": "Point"} | options
    pyogrio.raw.write(str(path), wkb, [np.array(names, object)], ["name"], **options)


def test_loaded_table_has_a_key_a_typed_geom_and_an_index(db, load_content):
    loaded = load_content(VALID_CSV)
    assert (loaded.table, loaded.rows, loaded.key, loaded.warnings) == ("public.t", 2, "id", [])
    assert fetch_columns(db, "t")[-1] == "geom geometry(Point,4326)"
    indexes = fetch_value(db, "SELECT string_agg(indexdef, ' ') FROM pg_indexes WHERE tablename = 't'")
    assert "t_pkey ON public.t USING btree (id)" in indexes
    assert "gist (geom)" in indexes


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("\ufeff" + VALID_CSV.replace("\n", "\r\n"), {}),
        (VALID_CSV.replace("\n", "\r"), {}),
        (VALID_CSV.replace(",", "\t"), {"name": "in.tsv"}),
        (VALID_CSV.replace(",", " | "), {}),
        (VALID_CSV.replace(",", ";").replace(".", ","), {}),
        ('NAME,Lon,LAT\n\nZürich,"8,5","47,25"\n,,\n  \nBern,"7,5","46,75"', {}),
        ("Towns by lat, lon\n,,\n" + VALID_CSV, {}),
        (VALID_CSV.replace("5\n", "5,\n"), {}),
        (VALID_CSV.replace("lat\n", "lat\n,degrees_east,degrees_north\n"), {"name": "in.tab"}),
        (VALID_CSV.replace("\n", ",,\n"), {}),
        (gzip.compress(VALID_CSV.encode(), mtime=0), {"name": "in.CSV.gz"}),
        (VALID_CSV.encode("cp850"), {"encoding": "cp850"}),
        (VALID_CSV.encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_csv_dialects_load_the_same_rows(db, load_content, content, options):
    load_content(content, **options)
    assert fetch_rows(db, "id, name, lon, lat, ST_AsText(geom)") == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("content", "options", "geometry"),
    [
        ("GPS_Latitude,GPS_Longitude\n47,8", {}, "SRID=4326;POINT(8 47)"),
        ("decimalLatitude,decimalLongitude\n47,8", {}, "SRID=4326;POINT(8 47)"),
        ("BREITE,LAENGE\n47,8", {}, "SRID=4326;POINT(8 47)"),
        ("x,y,WGS84_LAT,WGS84_LON\n900,900,47,8", {}, "SRID=4326;POINT(8 47)"),
        ("lon,lat,easting,northing\n-1,52,468000,233000", {"srid": 27700}, "SRID=27700;POINT(468000 233000)"),
        ("lon,lat\n468000,233000", {"srid": 27700}, "SRID=27700;POINT(468000 233000)"),
        ("x,y,lon_err,lat_err\n8,47,0.1,0.2", {"srid": 4326}, "SRID=4326;POINT(8 47)"),
        ("x,y,laenge,breite\n8,47,3,2", {"srid": 2056}, "SRID=2056;POINT(8 47)"),
        ("Longitude (°W),Latitude (°S)\n70.5,33.25", {}, "SRID=4326;POINT(-70.5 -33.25)"),
        ("Latitude (N/S),Longitude (E/W)\n47.25,8.5", {}, "SRID=4326;POINT(8.5 47.25)"),
        ("lat,dir,lon,dir\n33.25,Sur,70.5,W.", {}, "SRID=4326;POINT(-70.5 -33.25)"),
        ("lat,lon,dir,sn\n33.25,70.5,W,S", {}, "SRID=4326;POINT(70.5 33.25)"),
        ("easting,northing,N/S\n500000,6200000,S", {"srid": 32734}, "SRID=32734;POINT(500000 6200000)"),
        ("x,y,easting,northing\n-1,52,468000,233000", {"srid": 27700}, "SRID=27700;POINT(468000 233000)"),
        ("Coordinates: lat, lon in WGS84,\nlon,lat,2020\n8,47,1", {}, "SRID=4326;POINT(8 47)"),
        pytest.param("# a comment\n" * 120 + "lon,lat\n8,47", {}, "SRID=4326;POINT(8 47)", id="comments"),
        ('wkt,note\nPOINT(8 47),"Main St, 5\nphone (555) 123, home"', {"srid": 0}, "POINT(8 47)"),
        ("lon_s,lat_s\n70.5,33.25", {}, "SRID=4326;POINT(70.5 33.25)"),
        ("lat,N/S,lon,E/W\n33.25,N,70.5,W", {}, "SRID=4326;POINT(-70.5 33.25)"),
        ("GPSLatitude,GPSLatitudeRef,GPSLongitude,GPSLongitudeRef\n3,South,7,East", {}, "SRID=4326;POINT(7 -3)"),
        ("lon,lat\n\u22128.5°,47.25 °", {}, "SRID=4326;POINT(-8.5 47.25)"),
        ("lon,lat\n8°30'W,0°15'54\"S", {}, "SRID=4326;POINT(-8.5 -0.265)"),
        ("lon;lat\nE 8 07,5;-0:30:00", {}, "SRID=4326;POINT(8.125 -0.5)"),
        ("lon,lat\n203.25,20", {}, "SRID=4326;POINT(-156.75 20)"),
        ("lon;lat\n8.125;47,125", {}, "SRID=4326;POINT(8.125 47.125)"),
        ("x;y\n155.000;463.000,5", {"srid": 28992}, "SRID=28992;POINT(155000 463000.5)"),
        ("x;y\n155.000;463.000", {"srid": 28992, "decimal_mark": ","}, "SRID=28992;POINT(155000 463000)"),
        ("x;y;depth\n155,125;463,500;1,5", {"srid": 0}, "POINT(155.125 463.5)"),
        ("x,y\n155.125,463.500", {"srid": 0}, "POINT(155.125 463.5)"),
        ("x,y\n2'600'000,\"1,200,000.5\"", {"srid": 2056}, "SRID=2056;POINT(2600000 1200000.5)"),
        ('wkt\n"CIRCULARSTRING(0 0,1 1,2 0)"', {"srid": 0}, "CIRCULARSTRING(0 0,1 1,2 0)"),
        ("wkt\nPOINT M (1 2 3)", {"srid": 2056}, "SRID=2056;POINTM(1 2 3)"),
        ("wkt\nSRID=3857;POINT(1 2)", {"srid": 0}, "POINT(1 2)"),
        ("X,Y\n8,47", {"srid": 0}, "POINT(8 47)"),
        ("X,Y\n397344,6787093", {}, "POINT(397344 6787093)"),
        ("n,e\n6787093,397344", {"x": "E", "y": "n", "srid": 3067}, "SRID=3067;POINT(397344 6787093)"),
        ("a;WKT\n1;LINESTRING(0 0, 1 1, 2 2)", {}, "SRID=4326;LINESTRING(0 0,1 1,2 2)"),
        ("at\nSRID=3857;POINT Z(1 2 3)", {"wkt": "at"}, "SRID=3857;POINT(1 2 3)"),
        ("geom\n0101000020110F0000000000000000F03F0000000000000040", {}, "SRID=3857;POINT(1 2)"),
        ("shape,lon,lat\nround,8,47", {}, "SRID=4326;POINT(8 47)"),
    ],
)
def test_coordinate_columns_are_detected(db, load_content, content, options, geometry):
    load_content(content, **options)
    assert fetch_rows(db, "ST_AsEWKT(geom)") == [(geometry,)]


def test_unparsable_geometry_does_not_affect_other_rows(db, load_content):
    curve = "CIRCULARSTRING(0 0,1 1,2 0)"
    as_hex = fetch_value(db, "SELECT %s::geometry::text", curve), shapely.Point(3, 4).wkb_hex
    cells = ["POINT(1 2)", curve, "POLYGON((0 0,1 1))", *as_hex, "POINT(5", "POINT(5 6)"]
    loaded = load_content("wkt\n" + "\n".join(f'"{cell}"' for cell in cells))
    geometries = ["POINT(1 2)", curve, None, curve, "POINT(3 4)", None, "POINT(5 6)"]
    assert fetch_rows(db, "ST_AsText(geom)") == [(geometry,) for geometry in geometries]
    assert any("lines 4, 7" in warning for warning in loaded.warnings)


def test_single_and_multi_geometries_share_a_type(load_content):
    loaded = load_content('wkt\n"POLYGON((0 0,1 0,1 1,0 0))"\n"MULTIPOLYGON(((0 0,1 0,1 1,0 0)))"\nPOINT EMPTY')
    assert (loaded.geometry_type, loaded.without_position) == ("MultiPolygon", 1)


@pytest.mark.parametrize(
    ("cells", "column_type", "first_value", "warning"),
    [
        (["007", "12"], "text", "007", ""),
        (["NA", "CH"], "text", "NA", ""),
        (["+4112", "+4113"], "text", "+4112", ""),
        (["9223372036854775807", ""], "bigint", 2**63 - 1, ""),
        (["9223372036854775808", "1"], "text", "9223372036854775808", ""),
        (["1,5", "2"], "double precision", 1.5, ""),
        (["1,234", "2"], "text", "1,234", "thousands"),
        (["1.5", "2", "<5"], "text", "1.5", "'<5' in line 4"),
        (["NA", "1.5", "NULL"], "double precision", None, ""),
        (["NA", "2024-01-31"], "date", None, ""),
        (["\u22121.5", "1e5"], "double precision", -1.5, ""),
        (["1,234.5", "1,500", "2 000"], "double precision", 1234.5, ""),
        (["1.234,5", "1.500"], "double precision", 1234.5, ""),
        (["192.168.100.200"], "text", "192.168.100.200", "decimal_mark"),
        (["1,5", "1.5"], "text", "1,5", "decimal_mark"),
        (["2.10", "2.1", "2.05"], "double precision", 2.1, ""),
        (["2.50", "2.5"], "double precision", 2.5, ""),
        (['" 8.5"', "2"], "double precision", 8.5, ""),
        (["1E3", "2E5"], "text", "1E3", "code"),
        (["12345678901234567.89", "1.5"], "text", "12345678901234567.89", "12345678901234567.89"),
        (["12E3", "7E2"], "text", "12E3", "code"),
        (["2.10", "2.9", "2.1"], "text", "2.10", "code"),
        (["2.10", "2.95"], "double precision", 2.1, ""),
        (["1234567890123456789", "1.5"], "text", "1234567890123456789", "digits"),
        (['" a "', " b "], "text", " a ", ""),
        (["8/21/22", "7/1/98"], "date", date(2022, 8, 21), "1969 to 2068"),
        (["24-01-31"], "text", "24-01-31", "date_order"),
        (["True", "false"], "boolean", True, ""),
        (["2024-01-31"], "date", date(2024, 1, 31), ""),
        (["01.02.2024 9:30"], "timestamp", datetime(2024, 2, 1, 9, 30), ""),
        (["1/2/2024 01:00:00 PM", "1/31/2024"], "timestamp", datetime(2024, 1, 2, 13), ""),
        (["31 Jan 2024", "Feb 1, 2024"], "date", date(2024, 1, 31), ""),
        (["2024-01-31T12:00:00+02:00"], "timestamptz", datetime(2024, 1, 31, 10, tzinfo=UTC), ""),
        (["01/02/2024"], "text", "01/02/2024", "date_order"),
        (["2024-02-30", "2024-02-01"], "text", "2024-02-30", "not a date"),
        (["2024-01-31 12:00Z", "2024-01-31 12:00"], "text", "2024-01-31 12:00Z", "no time zone"),
    ],
)
def test_column_types_are_inferred(db, load_content, cells, column_type, first_value, warning):
    loaded = load_content("lon;lat;v\n" + "".join(f"8.5;47;{cell}\n" for cell in cells))
    assert (loaded.columns["v"], fetch_rows(db, "v")[0][0]) == (column_type, first_value)
    assert warning in loaded.warnings[0] if warning else not loaded.warnings


@pytest.mark.parametrize("text", ["01/02/2024", "01.02.2024", "1/2/24", "01-02-24"])
def test_date_order_resolves_ambiguous_dates(db, load_content, text):
    load_content(f"lon,lat,day\n8,47,{text}", date_order="mdy")
    assert fetch_rows(db, "day") == [(date(2024, 1, 2),)]


def test_column_types_replace_the_inferred_types(db, load_content):
    column_types = {"Plot": "text", "zip": "integer", "price": "numeric"}
    load_content("lon,lat,plot,zip,price\n8,47,7E2,007,0.10\n8,47,2.10,NA,1", column_types=column_types)
    assert fetch_rows(db, "plot, zip, price::text") == [("7E2", 7, "0.10"), ("2.10", None, "1")]


def test_decimal_mark_resolves_thousands(db, load_content):
    loaded = load_content("lon;lat;count\n8;47;1.500\n8;47;2.000.000", decimal_mark=",")
    assert (loaded.columns["count"], fetch_rows(db, "count")) == ("bigint", [(1500,), (2_000_000,)])


@pytest.mark.parametrize("line", ["Total,7.25,46.5", "Total Wine,,", "St John Street,,"])
def test_last_row_that_resembles_a_footer_is_loaded(load_content, line):
    assert load_content(VALID_CSV + line).rows == 3


def test_exported_csv_keeps_its_text_and_its_position(db, load_content):
    header = '"wkt","ns","code","cluster_id","lon","lat"\n'
    load_content(header + '"POINT(1 1)","S",,0,8,47\n' * 120 + '"","S","1.10",0,8,47\n')
    assert fetch_rows(db, "wkt, code, ST_AsText(geom)")[-2:] == [
        ("POINT(1 1)", None, "POINT(8 47)"),
        ("", "1.10", "POINT(8 47)"),
    ]


def test_values_in_a_late_batch_decide_the_types_the_key_and_the_geometry_type(db, load_content, monkeypatch):
    monkeypatch.setattr("pgdbscan.io.readers.text.BATCH_BYTES", 1000)
    lines = [f'{index},{index},01/02/2024,"a\r\nb",POINT(1 2)\r\n' for index in range(300)]
    steps = []
    content = "id,code,day,note,wkt\r\n" + "".join(lines) + '0,007,01/31/2024,c,"MULTIPOINT Z(1 2 3)"'
    loaded = load_content(content, srid=0, progress=steps.append)
    assert (loaded.key, loaded.geometry_type) == ("row_id", "MultiPointZ")
    assert fetch_rows(db, "code, day, note") == [
        *((str(index), date(2024, 1, 2), "a\r\nb") for index in range(300)),
        ("007", date(2024, 1, 31), "c"),
    ]
    assert {step.step for step in steps} == {"read", "write", "index"}
    assert 0 < next(step.done for step in steps if step.done) < 300


def test_conflicting_column_names_are_deduplicated(db, load_content):
    long_name = "é" * 40
    loaded = load_content(
        f'id,geom,a,A,a_2,,xmin,{long_name},{long_name},"%s"";--",lon,lat\n' + "1,2,3,4,5,6,7,8,9,10,8,47\n" * 2
    )
    assert list(loaded.columns) == [
        *("row_id", "id", "geom_2", "a", "a_3", "a_2", "column_6", "xmin_2"),
        *("é" * 31, "é" * 30 + "_2", '%s";--', "lon", "lat"),
    ]
    assert fetch_rows(db)[1][:11] == (2, *range(1, 11))


def test_files_own_id_is_the_key(db, load_content):
    assert load_content("ID,lon,lat\n007,8,47\n7,8,47").key == "id"
    assert fetch_rows(db, "id") == [("007",), ("7",)]


def test_misaligned_rows_and_unparsable_coordinates_are_reported(db, load_content):
    loaded = load_content('name,lon,lat,\n"two\nlines",8,47,\nb, c,8,47,\nd,n/a,47,\ne,,,\n', on_invalid="skip")
    assert (loaded.rows, loaded.without_position, loaded.left_out) == (3, 2, [4])
    assert "line 4" in loaded.warnings[0]
    assert "line 5, such as 'n/a'" in loaded.warnings[1]
    assert fetch_rows(db, "name, lon") == [("two\nlines", 8), ("d", None), ("e", None)]


def test_skipping_a_stray_quote_keeps_the_rows_after_it(db, load_content):
    loaded = load_content('name,lon,lat\na,1,1\n"b,2,2\nc,3,3\nd",4,4\ne,5,5\n', on_invalid="skip")
    assert (loaded.left_out, fetch_rows(db, "name")) == ([3], [("a",), ("c",), ('d"',), ("e",)])


@pytest.mark.parametrize(
    "footer", ["Total,,\n", "Total,16,\n", "Total,2\n\nSource: the census\n", "(2 rows)", "name,lon,lat\n"]
)
def test_totals_notes_and_repeated_headers_are_omitted(db, load_content, footer):
    assert load_content(VALID_CSV + footer).left_out[0] == 4
    assert fetch_rows(db, "id, name, lon, lat, ST_AsText(geom)") == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (VALID_CSV.encode("cp850"), {}, "line 2 .* not UTF-8"),
        (VALID_CSV, {"encoding": "klingon"}, "unknown encoding"),
        (VALID_CSV, {"x": "lon"}, "both x and y"),
        (VALID_CSV, {"x": "east", "y": "lat"}, "no coordinates in east and lat"),
        (VALID_CSV, {"srid": 123}, "SRID 123"),
        (VALID_CSV, {"name": "in.vrt"}, "cannot detect the format"),
        (VALID_CSV, {"name": "in.csv.gz"}, "gzip"),
        ("", {}, "empty"),
        ("lon,lat\n", {}, "no rows"),
        ("a;b\n1;2", {}, "among the columns 'a', 'b'"),
        ("lon,lat\n8,5,47,2", {}, "line 2: '8,5,47,2' does not have the header's 2 fields"),
        (VALID_CSV + '"two\nlines",8,47\n\nBasel,7.5\nChur', {}, "lines 7, 8: .*\n.*on_invalid"),
        ('lon,lat,a\n8,47,"open\n9,47,b', {}, "line 2: .* unpaired quote"),
        ('a,lon,lat\nx,7,46\n",8,47\n",9,48\ny,7,46', {}, "lines 3, 4: .* unpaired quote"),
        ('id,name,lon,lat,a\n1,"A, B",8°,47°,"big\n2,C,,,5"\n3,D,8,47,x', {}, "line 2: .* unpaired quote"),
        ("wkt,easting,northing\nPOINT(-1 52),468000,233000", {"srid": 27700}, "in wkt are degrees"),
        ("lon,lat,tile_x,tile_y\n-1,52,5,3", {"srid": 3857}, "several columns"),
        ('wkt\n"POLYGON((0 0,360 0,360 10,0 0))"', {"srid": 4326}, "cannot be lon/lat"),
        ("wkt\nPOINT(NaN NaN)", {}, "cannot read wkt"),
        (VALID_CSV, {"column_types": {"name": "jsonb"}}, "column name"),
        ("X,Y\n8,47", {}, "may be degrees or not\n.*srid"),
        ("x,y,laenge,breite\n8,47,3,2", {"srid": 4326}, "several columns"),
        ("lon,lat\n-1,52", {"srid": 27700}, "projected, but the coordinates in lon and lat are degrees"),
        ("x;y;depth\n155.000;463.000;1,5", {"srid": 28992}, "'155.000' in line 2 .*\n.*decimal_mark"),
        ("lon (W),lat\n70,33\n-3,33", {}, "negative in line 3"),
        ("lon,lat\n8°N,47°E", {}, "cannot read lon and lat in line 2"),
        (VALID_CSV, {"column_types": {"town": "text"}}, "names no column: town"),
        (VALID_CSV, {"column_types": {"name": "text; DROP"}}, "unknown type"),
        (VALID_CSV, {"column_types": {"name": "bigint"}}, "Zürich"),
        ("lon,lat,day\n8,47,01/02/2024", {"column_types": {"day": "date"}}, "date_order"),
        (VALID_CSV, {"on_invalid": "ignore"}, "unknown on_invalid"),
        ("lon,lat\n8,47\n397344,6787093", {}, "line 3 cannot be lon/lat"),
        ("x,y\n397344,6787093", {"srid": 4326}, "cannot be lon/lat"),
        ("from_lon,from_lat,to_lon,to_lat\n1,2,3,4", {}, "several columns"),
        ("wkt\nSRID=3857;POINT(1 2)\nPOINT(1 2)", {}, "different SRIDs"),
        ("wkt\nSRID=3857;POINT(1 2)", {"srid": 4326}, "has SRID 3857"),
    ],
)
def test_load_error_names_the_cause_and_creates_no_table(db, load_content, content, options, message):
    with pytest.raises(InputError, match=message):
        load_content(content, **options)
    assert snapshot_database(db) == {}


@pytest.mark.parametrize(
    ("build_content", "name", "message"),
    [
        (lambda: "wkt\n" + "GEOMETRYCOLLECTION(" * 100_000 + "POINT(1 2)" + ")" * 100_000, "in.csv", "nested"),
        (lambda: "wkt\n" + "010700000001000000" * 100_000 + shapely.Point(1, 2).wkb_hex, "in.csv", "cannot read wkt"),
        (lambda: "lon,lat\n" + "1" * 20_000 + "x,47", "in.csv", "cannot read lon and lat"),
        (lambda: "lon,lat" + ",c" * 1500 + "\n1,2" + ",1" * 1500, "in.csv", "more than 1,000 columns"),
        (
            lambda: gzip.compress(b"lon,lat\n" + b"8" * 2**20) + gzip.compress(b"8" * 2**20) * 400,
            "in.csv.gz",
            "expands",
        ),
    ],
)
def test_input_past_a_limit_is_refused(load_content, build_content, name, message):
    with pytest.raises(InputError, match=message):
        load_content(build_content(), name)


def test_path_is_only_a_local_file(db, tmp_path):
    with pytest.raises(InputError, match="not a local file"):
        pgdbscan.load(db, (tmp_path / "in.gpkg").as_uri(), "t")
    with pytest.raises(InputError, match="No such file"):
        pgdbscan.load(db, "/vsimem/in.gpkg", "t")
    write_layer(tmp_path / "in.gpkg")
    assert pgdbscan.load(db, (tmp_path / "in.gpkg").rename(tmp_path / "a.zip!b?#;.gpkg"), "t").rows == 1


def test_replacing_a_table_requires_overwrite_and_is_atomic(db, load_content):
    load_content(VALID_CSV)
    before = snapshot_database(db)
    with pytest.raises(InputError, match=r"public\.t exists"):
        load_content("lon,lat\n1,2")
    with pytest.raises(InputError, match="cannot be lon/lat"):
        load_content("lon,lat\n1,2\n1,200", overwrite=True)
    assert snapshot_database(db) == before
    assert load_content("lon,lat\n1,2", overwrite=True).rows == len(fetch_rows(db)) == 1
    db.execute("CREATE VIEW v AS TABLE t")
    with pytest.raises(InputError, match="cannot be replaced"):
        load_content(VALID_CSV, overwrite=True)


def test_missing_extra_is_reported(load_content, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyogrio", None)
    with pytest.raises(MissingExtraError, match='"files"'):
        load_content("", "in.gpkg")


def test_cli_loads_clusters_and_exports(db, dsn, tmp_path, monkeypatch, capsys):
    def run_cli(command):
        monkeypatch.setattr(sys, "argv", ["pgdbscan", *command.split(), "--dsn", dsn])
        with pytest.raises(SystemExit, check=lambda exit_info: exit_info.code == 0):
            main()
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.csv").write_text(VALID_CSV, "utf-8")
    assert "Loaded 2 rows into public.t" in run_cli("load in.csv t")
    run_cli("cluster t --eps 100km --minpoints 2 --into labels")
    assert json.loads(run_cli("export labels out.csv --json"))["clusters"] == 1
    assert (tmp_path / "out.csv").read_text("utf-8-sig").splitlines()[:2] == [
        '"id","name","cluster_id","kind","lon","lat"',
        '1,"Zürich",0,"core",8.5,47.25',
    ]
