import csv
import json
import math

import psycopg
import pyarrow.parquet
import pyogrio
import pyproj
import pytest
import shapely
from support.helpers import (
    PTS_EXPECTED_ROWS,
    create_pts_table,
    fetch_columns,
    fetch_labels,
    quote_identifier,
)

import pgdbscan
from pgdbscan import InputError
from pgdbscan.common import paths
from pgdbscan.io.writers import dispatch

FORMATS = ["csv", "tsv.gz", "geojson", "geojsonl", "parquet", "fgb", "gpkg", "shp"]


@pytest.fixture
def labels(db, pts):
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def read_columns(path):
    """Read a file without pgdbscan. Return its columns, with shapely objects under the key geometry."""
    if path.suffix == ".csv":
        rows = [row | {"geometry": shapely.from_wkt(row["wkt"].split(";")[-1] or None)} for row in read_csv(path)]
    elif path.suffix in (".geojson", ".geojsonl"):
        text = path.read_text("utf-8")
        features = json.loads(text)["features"] if path.suffix == ".geojson" else map(json.loads, text.splitlines())
        rows = [
            feature["properties"] | {"geometry": feature["geometry"] and shapely.geometry.shape(feature["geometry"])}
            for feature in features
        ]
    else:
        table = pyarrow.parquet.read_table(path) if path.suffix == ".parquet" else pyogrio.read_arrow(path)[1]
        rows = [row | {"geometry": shapely.from_wkb(row[table.column_names[-1]])} for row in table.to_pylist()]
    rows.sort(key=lambda row: int(row.get("id", row["cluster_id"])))
    return {name: [row[name] for row in rows] for name in rows[0]}


def create_labels(db, geometries, eps=1, **options):
    create_pts_table(db, geometries, **options)
    pgdbscan.cluster(db, "pts", eps, 1, into="labels", overwrite=True)


def export_columns(db, path, labels="labels"):
    pgdbscan.export(db, labels, path, overwrite=True)
    return read_columns(path)


@pytest.mark.parametrize("suffix", FORMATS)
def test_exported_file_round_trips(db, labels, tmp_path, suffix):
    db.execute("""
        ALTER TABLE pts ADD big bigint, ADD code text, ADD seen timestamptz, ADD day date, ADD share float8,
            ADD open boolean, ADD fid text;
        UPDATE pts SET big = 9007199254740993, code = '007 é', seen = '2024-01-31 12:00:00.25+02',
            day = '2024-01-31', share = 0.125, open = id > 1, fid = 'same' WHERE id < 3;
        SET DateStyle = 'German'; SET TimeZone = 'Asia/Tokyo'""")
    path = tmp_path / f"a!b #1.{suffix}"
    exported = pgdbscan.export(db, "labels", path)
    assert (exported.rows, exported.clusters) == (8, 2)
    assert exported.warnings == ["The file has no spatial index, because it has NULL geometries."] * (suffix == "fgb")
    loaded = pgdbscan.load(db, path, "again")
    assert (loaded.key, loaded.srid) == ("id", 4326 if "geojson" in suffix else 32632)
    assert fetch_labels(db, "again") == PTS_EXPECTED_ROWS
    assert "cluster_id bigint" in fetch_columns(db, "again")
    query = """SELECT (big, code, seen, day, share, open, fid)::text,
        ST_AsText(ST_Translate(ST_Transform(geom, 32632), 1, 1), 5) FROM {} ORDER BY id"""
    assert db.execute(query.format("again")).fetchall() == db.execute(query.format("pts")).fetchall()


@pytest.mark.parametrize("suffix", FORMATS)
def test_geometries_and_long_numbers_round_trip(db, tmp_path, suffix):
    geometries = ["POLYGON((0 0,0 1,1 1,0 0))", "MULTIPOLYGON(((2 2,2 3,3 3,2 2)),((5 5,5 6,6 6,5 5)))"]
    numbers = {"big": ("bigint", [2**63 - 1, None]), "exact": ("numeric", ["1" * 30, None])}
    create_pts_table(db, geometries, type="geography", srid=4326, **numbers)
    pgdbscan.cluster(db, "pts", 1, 1, into="labels")
    pgdbscan.export(db, "labels", tmp_path / f"out.{suffix}")
    pgdbscan.load(db, tmp_path / f"out.{suffix}", "again")
    assert db.execute("""
        SELECT ST_Equals(new.geom, old.geom::geometry), new.big::text, new.exact::text
        FROM again AS new JOIN pts AS old USING (id) ORDER BY id""").fetchall() == [
        (True, str(2**63 - 1), "1" * 30),
        (True, None, None),
    ]


def test_geojson_is_in_lonlat_with_integer_ids(db, labels, tmp_path):
    pgdbscan.export(db, "labels", tmp_path / "out.geojson")
    features = json.loads((tmp_path / "out.geojson").read_text())["features"]
    assert features[0]["geometry"]["coordinates"] == pytest.approx([4.5113, 0], abs=1e-4)
    assert [repr(feature["properties"]["cluster_id"]) for feature in features[5:7]] == ["1", "None"]


def test_geojson_needs_a_coordinate_system(db, tmp_path):
    create_pts_table(db, ["POINT(1 1)"])
    pgdbscan.cluster(db, "pts", 1, 1, into="labels")
    with pytest.raises(InputError, match="no coordinate system"):
        pgdbscan.export(db, "labels", tmp_path / "out.geojson")
    pgdbscan.export(db, "labels", tmp_path / "out.csv")
    assert pgdbscan.load(db, tmp_path / "out.csv", "again").srid == 0


def test_text_is_never_a_formula(db, tmp_path):
    texts = ["=1+1", "+1", "-1", "@a", "\t=1", " =1", 'a,"b"\n=c']
    create_pts_table(db, ["POINT(-1 -1)"] * 7, note=("text", texts), number=("integer", [-5] * 7))
    db.execute('ALTER TABLE pts RENAME note TO "=note"')
    pgdbscan.cluster(db, "pts", 1, 1, into="labels")
    pgdbscan.export(db, "labels", tmp_path / "out.csv")
    rows = read_csv(tmp_path / "out.csv")
    assert [row["'=note"] for row in rows] == [*(f"'{text}" for text in texts[:-1]), texts[-1]]
    assert (rows[0]["number"], rows[0]["x"]) == ("-5", "-1.0")


def test_label_columns(db, pts, tmp_path):
    pgdbscan.cluster(db, "pts", 1, 3, column="cluster_id", kind_column="kind")
    pgdbscan.export(db, "pts", tmp_path / "out.csv")
    assert list(read_csv(tmp_path / "out.csv")[0].items())[:3] == [
        ("id", "1"),
        ("cluster_id", "0"),
        ("kind", "border"),
    ]
    pgdbscan.cluster(db, "pts", 100, 3, column="wide", where="id > 1")
    exported = pgdbscan.export(db, "pts", tmp_path / "wide.csv", column="wide")
    assert (exported.rows, exported.clusters) == (7, 1)
    row = read_csv(tmp_path / "wide.csv")[2]
    assert [row[name] for name in ("cluster_id", "kind", "cluster_id_2", "kind_2")] == [
        "0",
        "",
        "1",
        "border",
    ]


def test_rows_without_a_label_are_reported(db, labels, tmp_path):
    db.execute("INSERT INTO pts VALUES (10, NULL)")
    assert "Left out 1 " in pgdbscan.export(db, "labels", tmp_path / "out.csv").warnings[0]


def test_another_roles_sql_needs_trust(db, dsn, pts, role, tmp_path):
    pgdbscan.cluster(db, "pts", 1, 3, into="labels", where="id < 4")
    db.execute(f"ALTER TABLE labels OWNER TO {quote_identifier(role)}")
    with pytest.raises(InputError, match="trust"):
        pgdbscan.export(db, "labels", tmp_path / "out.csv")
    assert pgdbscan.export(db, "labels", tmp_path / "out.csv", trust=True).rows == 3


@pytest.mark.parametrize(("existing_name", "name"), [("out.csv", "out.csv"), ("out.dbf", "out.shp")])
def test_replacing_a_file_requires_overwrite(db, labels, tmp_path, existing_name, name):
    (tmp_path / existing_name).write_text("existing")
    with pytest.raises(InputError, match=f"{existing_name} exists"):
        pgdbscan.export(db, "labels", tmp_path / name)
    assert read_files(tmp_path) == {existing_name: b"existing"}
    pgdbscan.export(db, "labels", tmp_path / name, overwrite=True)
    assert read_files(tmp_path)[existing_name] != b"existing"


def test_shapefile_replacement_is_atomic(db, labels, tmp_path, monkeypatch):
    pgdbscan.export(db, "labels", tmp_path / "out.shp")
    (tmp_path / "out.qix").write_text("an index of the old geometries")
    before, copy_permissions = read_files(tmp_path), paths._copy_permissions
    db.execute("ALTER TABLE pts ADD a_long_name_1 text DEFAULT repeat('é', 128), ADD a_long_name_2 integer")
    with pytest.raises(InputError, match="254 bytes"):
        pgdbscan.export(db, "labels", tmp_path / "out.shp", overwrite=True)
    db.execute("UPDATE pts SET a_long_name_1 = 'short'")

    def write_until_disk_full(*arguments):
        copy_permissions(*arguments)
        if len(read_files(tmp_path)) > len(before) + 2:
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(pgdbscan.Error, match="No space"):
        patch.setattr(paths, "_copy_permissions", write_until_disk_full)
        pgdbscan.export(db, "labels", tmp_path / "out.shp", overwrite=True)
    assert read_files(tmp_path) == before
    exported = pgdbscan.export(db, "labels", tmp_path / "out.shp", overwrite=True)
    assert "'a_long_name_2', is named a_long_n_2" in exported.warnings[1]
    assert sorted(read_files(tmp_path)) == ["out.cpg", "out.dbf", "out.prj", "out.shp", "out.shx"]


def test_floats_keep_their_value(db, tmp_path):
    finite = [1.23e-17, 0.1 + 0.2, -1.2345678901234567e-300, 1.7976931348623157e308, 5.0, None]
    special = [math.nan, math.inf, -math.inf, 1.5, 0.0, None]
    point = shapely.Point(1.2345678901234567e-8, 0.1 + 0.2, 1 / 3)
    wkt = "POINT Z(1.2345678901234567e-8 0.30000000000000004 0.3333333333333333)"
    create_labels(db, [wkt] * 6, "1m", srid=4326, finite=("float8", finite), special=("float8", special))
    db.execute("SET extra_float_digits = -3")
    for suffix in ("csv", "geojson", "geojsonl", "parquet", "fgb", "gpkg", "shp"):
        exported = pgdbscan.export(db, "labels", tmp_path / f"out.{suffix}")
        columns = read_columns(tmp_path / f"out.{suffix}")
        parsed = {
            name: [None if value in ("", None) else float(value) for value in columns[name]]
            for name in ("finite", "special")
        }
        assert (parsed if suffix == "csv" else columns)["finite"] == finite, suffix
        assert repr(parsed["special"]) == repr(special), suffix
        assert columns["geometry"][0].wkb == point.wkb, suffix
        assert any("special is written as text" in text for text in exported.warnings) == (
            suffix not in ("csv", "parquet", "fgb")
        )


def test_times_keep_their_value(db, tmp_path):
    create_labels(
        db, ["POINT(0 0)"] * 2, srid=32632,
        old=("timestamp", ["1901-02-03 04:05:06.007", None]),
        exact=("timestamptz", ["2024-01-31 12:00:00.000001+02", None]),
        endless=("date", ["infinity", "2024-01-31"]),
    )  # fmt: skip
    for suffix in ("parquet", "fgb", "gpkg"):
        columns = export_columns(db, tmp_path / f"out.{suffix}")
        assert columns["old"][0].replace(tzinfo=None).isoformat() == "1901-02-03T04:05:06.007000"
        exact = columns["exact"][0].isoformat() if suffix == "parquet" else columns["exact"][0].replace("Z", "+00:00")
        assert (exact, columns["endless"]) == ("2024-01-31T10:00:00.000001+00:00", ["infinity", "2024-01-31"])


def test_text_keeps_its_value_under_another_client_encoding(db, tmp_path):
    texts = ["\ufeff東京", "", None, 'a,"b"\r\n\\.', " NA ", "x" * 300_000, '{"a": 1}']
    create_labels(db, ["POINT(0 0)"] * len(texts), srid=32632, note=("text", texts))
    db.execute("SET client_encoding = LATIN1")
    with db.transaction():
        for suffix in ("geojson", "parquet", "fgb", "gpkg"):
            assert export_columns(db, tmp_path / f"out.{suffix}")["note"] == texts, suffix


def test_csv_text_round_trips(db, tmp_path):
    texts = ["+41 44 123", "'+41", "'a", "", None, "007", " NA ", 'a,"b"\r\nc', "\uff1d1"]
    create_labels(db, ["POINT(0 0)"] * len(texts), note=("text", texts), code=("text", ["12"] * len(texts)))
    pgdbscan.export(db, "labels", tmp_path / "out.csv")
    lines = (tmp_path / "out.csv").read_bytes().decode().split("\r\n")
    assert lines[0] == '\ufeff"id","note","code","cluster_id","kind","x","y","wkt"'
    assert [line.split(",")[1] for line in lines[1:6]] == ['"\'+41 44 123"', "\"''+41\"", '"\'a"', '""', ""]
    pgdbscan.load(db, tmp_path / "out.csv", "again")
    assert db.execute("SELECT note, code FROM again ORDER BY id").fetchall() == [(text, "12") for text in texts]


def test_csv_omits_only_a_column_that_repeats_the_coordinate(db, tmp_path):
    create_labels(db, ["POINT(0.1 2)", None], "1m", srid=4326, lon=("numeric", [0.1, None]), lat=("float8", [2, 3]))
    pgdbscan.export(db, "labels", tmp_path / "out.csv")
    assert list(read_csv(tmp_path / "out.csv")[0]) == ["id", "lat_2", "cluster_id", "kind", "lon", "lat"]


@pytest.mark.parametrize(
    ("geometries", "suffixes", "problem"),
    [
        (["CIRCULARSTRING(0 0,1 1,2 0)"], ["gpkg"], "curves"),
        (["GEOMETRYCOLLECTION(CIRCULARSTRING(0 0,1 1,2 0))"], ["gpkg"], "curves"),
        (["POINTM(1 2 3)"], ["gpkg", "shp"], "M values"),
        (["LINESTRING ZM(1 2 3 4,5 6 7 8)"], ["gpkg", "shp"], "M values"),
        (["POINT(1 2)", "LINESTRING(1 2,3 4)"], ["gpkg", "fgb", "parquet", "geojson"], "a mix"),
        (["POINT(1 2 3)", "LINESTRING(1 2 3,3 4 5)"], ["gpkg", "parquet", "geojson"], "a mix"),
    ],
)
@pytest.mark.filterwarnings("ignore:Measured")
def test_a_geometry_is_kept_or_refused(db, tmp_path, geometries, suffixes, problem):
    create_labels(db, geometries, "1deg", srid=4326)
    pgdbscan.export(db, "labels", tmp_path / "out.csv")
    expected = [(text,) for (text,) in db.execute("SELECT ST_AsText(geom) FROM pts ORDER BY id")]
    assert [(row["wkt"],) for row in read_csv(tmp_path / "out.csv")] == expected
    for suffix in ("geojson", "parquet", "fgb", "gpkg", "shp"):
        path = tmp_path / f"out.{suffix}"
        if suffix not in suffixes:
            with pytest.raises(InputError, match=rf"(?s){problem}.*\.gpkg"):
                pgdbscan.export(db, "labels", path)
            assert not path.exists()
        elif problem == "a mix":
            assert export_columns(db, path)["geometry"] == list(shapely.from_wkt(geometries))
        else:
            pgdbscan.export(db, "labels", path)
            with pyogrio.raw.open_arrow(path, use_pyarrow=True) as (_, reader):
                wkb = reader.read_all().columns[-1].to_pylist()
            assert db.execute("SELECT ST_AsText(ST_GeomFromWKB(%s))", wkb).fetchall() == expected


def test_geojson_is_cut_at_the_antimeridian(db, tmp_path):
    expected_by_input = {
        "LINESTRING(179 0,-179 2,179 4)": "MULTILINESTRING((179 0,180 1),(-180 1,-179 2,-180 3),(180 3,179 4))",
        "LINESTRING(179 0,180 1,-179.1 2)": "MULTILINESTRING((179 0,180 1),(-180 1,-179.1 2))",
        "POLYGON((179 0,-179.1 0,-179.1 4,179 4,179 0),(179.5 1,179.5 2,-179.5 2,-179.5 1,179.5 1))": "MULTIPOLYGON("
        "((179 0,180 0,180 1,179.5 1,179.5 2,180 2,180 4,179 4,179 0)),"
        "((-180 0,-179.1 0,-179.1 4,-180 4,-180 2,-179.5 2,-179.5 1,-180 1,-180 0)))",
        "POLYGON((0 80,120 80,-120 80,0 80))": "POLYGON((-180 80,180 80,180 90,-180 90,-180 80))",
        "MULTIPOINT(179 0,-179 0)": "MULTIPOINT(179 0,-179 0)",
        "POLYGON((0 0,0 1,1 1,0 0))": "POLYGON((0 0,1 1,0 1,0 0))",
    }
    create_labels(db, list(expected_by_input), "1m", type="geography", srid=4326)
    geometries = export_columns(db, tmp_path / "out.geojson")["geometry"]
    assert shapely.equals(geometries, shapely.from_wkt(list(expected_by_input.values()))).tolist() == [True] * 6
    assert all(polygon.exterior.is_ccw for polygon in shapely.get_parts([*geometries[2:4], geometries[5]]))


@pytest.mark.parametrize(
    ("srid", "eps", "wkt", "expected_longitudes"),
    [
        (4326, "1deg", "LINESTRING(-100 0,100 0)", [-100, 100]),
        (4326, "1deg", "LINESTRING(170 0,190 0)", [170, 180, -180, -170]),
        (32660, "1m", "LINESTRING(700000 0,900000 0)", [178.8, 180, -180, -179.41]),
    ],
    ids=["straight in lon/lat", "beyond 180", "projected"],
)
def test_geojson_follows_planar_edges(db, tmp_path, srid, eps, wkt, expected_longitudes):
    create_labels(db, ["LINESTRING(0 0,1 0)"], eps, srid=srid)
    db.execute("UPDATE pts SET geom = ST_GeomFromText(%s, %s)", [wkt, srid])  # cluster refuses a longitude of 190
    pgdbscan.export(db, "labels", tmp_path / "out.geojson", allow_stale=True)
    parts = shapely.get_parts(read_columns(tmp_path / "out.geojson")["geometry"])
    assert [part.coords[index][0] for part in parts for index in (0, -1)] == pytest.approx(
        expected_longitudes, abs=0.01
    )


@pytest.mark.parametrize(
    ("srid", "wkt", "expected"),
    [(4267, "POINT(-100 40)", (-100, 40)), (7406, "POINT(-100 40 100)", (-100, 40, 30.48))],
    ids=["NAD27", "heights in feet"],
)
def test_geojson_is_in_degrees_and_meters(db, tmp_path, srid, wkt, expected):
    create_labels(db, [wkt], "1m", srid=srid)
    [point] = export_columns(db, tmp_path / "out.geojson")["geometry"]
    assert point.coords[0] == pytest.approx(expected, abs=1e-3)


def test_a_failed_transformation_names_its_causes(db, tmp_path):
    create_labels(db, ["POINT(0 0)"] * 500 + ["POINT(1e12 1e12)"], srid=32632)
    with pytest.raises(InputError, match=r"(?s)from SRID 32632 to lon/lat.*datum grid"):
        pgdbscan.export(db, "labels", tmp_path / "out.geojson")
    assert read_files(tmp_path) == {}


def test_geoparquet_metadata(db, labels, tmp_path):
    pgdbscan.export(db, "labels", tmp_path / "out.parquet")
    metadata = json.loads(pyarrow.parquet.read_metadata(tmp_path / "out.parquet").metadata[b"geo"])
    description = metadata["columns"][metadata["primary_column"]]
    assert (description["encoding"], description["geometry_types"]) == ("WKB", ["Point"])
    assert pyproj.CRS.from_json_dict(description["crs"]).to_epsg() == 32632


def test_empty_geometries_are_reported(db, tmp_path):
    create_labels(db, ["POINT EMPTY", "POINT(NaN 1)", "POINT(1 1)"])
    assert "NULL in 2 rows" in pgdbscan.export(db, "labels", tmp_path / "out.gpkg").warnings[0]
    assert read_columns(tmp_path / "out.gpkg")["geometry"] == [None, None, shapely.Point(1, 1)]


def test_labels_without_rows(db, pts, tmp_path):
    pgdbscan.cluster(db, "pts", 1, 3, into="labels", where="false")
    for suffix in FORMATS:
        assert pgdbscan.export(db, "labels", tmp_path / f"out.{suffix}").rows == 0
    assert json.loads((tmp_path / "out.geojson").read_text())["features"] == []
    assert pyogrio.read_info(tmp_path / "out.gpkg")["fields"].tolist() == ["id", "cluster_id", "kind"]


def test_a_summary_has_its_outlines(db, labels, tmp_path):
    clusters = pgdbscan.summarize(db, "labels", into="summary").clusters
    for suffix in ("csv", "parquet", "gpkg"):
        columns = export_columns(db, tmp_path / f"out.{suffix}", "summary")
        assert columns["geometry"] == [cluster["outline"] for cluster in clusters]
        assert columns["center"] == ["SRID=32632;POINT(1 5)", "SRID=32632;POINT(11 5)"]
    exported = pgdbscan.export(db, "summary", tmp_path / "out.geojson")
    assert (exported.rows, exported.clusters, exported.warnings) == (2, 2, [])


@pytest.mark.parametrize("include", [None, "geom"])
def test_an_assignment_has_the_new_rows(db, labels, tmp_path, include):
    db.execute(
        "CREATE TABLE new_rows AS SELECT id, ST_Point(id, 5, 32632) AS geom FROM unnest('{30,11,1}'::int[]) AS id"
    )
    pgdbscan.assign(db, "labels", "new_rows", where="id > 1", include=include, into="assigned")
    columns = export_columns(db, tmp_path / "out.gpkg", "assigned")
    assert (columns["id"], columns["cluster_id"], columns["kind"]) == ([11, 30], [1, None], ["border", "noise"])
    assert columns["geometry"] == [shapely.Point(11, 5), shapely.Point(30, 5)]
    db.execute("DELETE FROM new_rows WHERE id = 11")
    if include:
        assert export_columns(db, tmp_path / "out.gpkg", "assigned") == columns
    else:
        with pytest.raises(InputError, match="is stale"):
            pgdbscan.export(db, "assigned", tmp_path / "stale.csv")


def test_rows_stream_and_an_interruption_changes_nothing(db, tmp_path):
    db.execute(
        "CREATE TABLE many AS SELECT id, repeat('x', 200) AS note, ST_Point(id / 2 / 1e3, 0, 4326)"
        " FROM generate_series(0, 2999) AS id"
    )
    pgdbscan.cluster(db, "many", "1m", 2, into="labels")

    def interrupt(progress):
        if progress.done:
            raise KeyboardInterrupt

    for suffix in ("csv", "geojson", "parquet", "gpkg"):
        path, reports = tmp_path / f"out.{suffix}", []
        assert pgdbscan.export(db, "labels", path, progress=reports.append).clusters == 1500
        assert reports[-1] == ("writing", 3000, 3000) and 0 < reports[-2].done < 3000
        before = read_files(tmp_path)
        with db.transaction():
            with pytest.raises(KeyboardInterrupt):
                pgdbscan.export(db, "labels", path, overwrite=True, progress=interrupt)
            assert db.execute("SELECT count(*) FROM labels").fetchone() == (3000,)
        assert read_files(tmp_path) == before
    assert read_columns(tmp_path / "out.geojson")["id"] == list(range(3000))


def test_a_concurrent_change_of_a_type_is_refused(db, dsn, labels, tmp_path, monkeypatch):
    db.execute("ALTER TABLE pts ADD share float8 DEFAULT 1")
    build_columns = dispatch.build_columns

    def update_and_build_columns(*arguments):
        with psycopg.connect(dsn) as connection:
            connection.execute("UPDATE pts SET share = 'NaN'")
        return build_columns(*arguments)

    monkeypatch.setattr(dispatch, "build_columns", update_and_build_columns)
    with db.transaction(), pytest.raises(pgdbscan.DatabaseError, match="changed while it was exported"):
        pgdbscan.export(db, "labels", tmp_path / "out.gpkg")
    assert read_files(tmp_path) == {}
