"""`to_frame` and the notebook repr of results."""

import sys
from xml.etree import ElementTree

import pandas as pd
import pyproj
import pytest
from support.helpers import PTS_EXPECTED_ROWS, force_tiling

import pgdbscan
from pgdbscan.common.errors import MissingExtraError

pytestmark = pytest.mark.usefixtures("pts")

# No key has the order of id.
KEYED_ROWS = """
    SELECT -id AS number, md5(id::text) AS name, md5(id::text)::uuid AS uuid, date '2024-01-31' - id::int AS day,
        to_timestamp(-id) AS instant, id % 2 AS parity, md5(id::text)::uuid::code AS code, geom FROM pts"""


def read_frame(db, query):
    cursor = db.execute(query)
    return pd.DataFrame(cursor.fetchall(), columns=[column.name for column in cursor.description])


def list_rows(frame):
    return list(frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None))


@pytest.mark.parametrize("key", ["number", "name", "uuid", "day", "instant", "code", "parity day name"])
def test_join_on_a_shuffled_frame_equals_the_join_in_sql(db, key):
    key = key.split()
    db.execute(f"CREATE DOMAIN code AS uuid; CREATE TABLE keyed AS {KEYED_ROWS}")
    frame = read_frame(db, "SELECT * FROM keyed ORDER BY md5(name)")
    with force_tiling(3):
        tiled = pgdbscan.cluster(db, "keyed", 1, 3, key=key)
    assert tiled.tiles > 1
    clustered = pgdbscan.cluster(db, "keyed", 1, 3, key=key, into="labels")
    assigned = pgdbscan.assign(db, "labels", "keyed", into="assigned")
    for result, table in [(clustered, "labels"), (tiled, "labels"), (assigned, "assigned")]:
        query = f"SELECT cluster_id, kind FROM keyed JOIN {table} USING ({', '.join(key)}) ORDER BY md5(name)"
        expected, labels = db.execute(query).fetchall(), result.to_frame()
        assert (labels.index.names, list(map(str, labels.dtypes))) == (key, ["Int32", "category"])
        assert list_rows(frame.join(labels, on=key)[["cluster_id", "kind"]]) == expected
        indexed = frame.set_index(key).assign(cluster_id=labels["cluster_id"], kind=labels["kind"])
        assert list_rows(indexed[["cluster_id", "kind"]]) == expected


@pytest.mark.parametrize("algorithm", [pgdbscan.hdbscan, pgdbscan.optics])
def test_hierarchy_frame_equals_the_label_table(db, algorithm):
    frame = algorithm(db, "pts", 2).to_frame().reset_index()
    algorithm(db, "pts", 2, into="labels")
    assert list(frame) == list(read_frame(db, "TABLE labels"))
    assert list_rows(frame) == db.execute("SELECT * FROM labels ORDER BY id").fetchall()
    assert "skipped" in frame["kind"].tolist()


def test_frame_has_kept_ids_and_is_a_copy(db):
    pgdbscan.cluster(db, "pts", 1, 3, into="labels", where="id > 3")
    result = pgdbscan.cluster(db, "pts", 1, 3, into="labels", keep_ids=True, force=True)
    frame = result.to_frame()
    assert list_rows(frame.reset_index()) == db.execute("SELECT * FROM labels ORDER BY id").fetchall()
    assert list_rows(frame.reset_index()) != PTS_EXPECTED_ROWS
    frame.loc[1, "cluster_id"] = 99
    assert 99 not in result.labels


@pytest.mark.parametrize("key", [["id"], ["id", "parity"]])
def test_empty_results_keep_their_columns(db, key):
    result = pgdbscan.cluster(db, "pts", 1, 3, where="false", derive={"parity": "id % 2"}, key=key, into="labels")
    assert list(result.to_frame().reset_index()) == [*key, "cluster_id", "kind"]
    frame = pgdbscan.summarize(db, "labels").to_frame()
    assert (len(frame), list(frame), frame.crs) == (0, ["size", "core_size", "area", "outline", "center"], 32632)


@pytest.mark.parametrize("srid", [32632, 0, 102003, 990001], ids=["epsg", "none", "esri", "proj_string"])
def test_summary_is_a_geodataframe(db, srid):
    proj_string = "+proj=utm +zone=33 +ellps=GRS80"
    expected_crs = {32632: "EPSG:32632", 102003: "ESRI:102003", 990001: proj_string}.get(srid)
    with db.transaction(force_rollback=True):
        db.execute("INSERT INTO spatial_ref_sys (srid, proj4text) VALUES (990001, %s)", [proj_string])
        db.execute(f"CREATE TABLE projected AS SELECT id, ST_SetSRID(geom, {srid}) AS geom FROM pts")
        pgdbscan.cluster(db, "projected", 1, 3, into="labels")
        frame = pgdbscan.summarize(db, "labels", aggregates={"geometry": "min(id)"}, into="summary").to_frame()
        expected = db.execute("SELECT cluster_id, size, geometry FROM summary ORDER BY 1").fetchall()
    assert list_rows(frame.reset_index()[["cluster_id", "size", "geometry"]]) == expected
    assert frame.active_geometry_name == "outline"
    assert frame.crs == frame["center"].crs == (expected_crs and pyproj.CRS(expected_crs))
    assert frame.envelope.contains(frame["center"]).all()


def test_sweep_frame(db):
    suggestion = pgdbscan.suggest(db, "pts", 3)
    frame = suggestion.to_frame()
    assert list_rows(frame[["eps", "clusters", "noise_share", "largest_share"]]) == suggestion.sweep
    assert frame.query("is_suggested")["eps"].tolist() == [suggestion.eps]


def test_missing_extra(db, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(MissingExtraError, match='to_frame needs the "frames" extra'):
        pgdbscan.cluster(db, "pts", 1, 3).to_frame()


def test_notebook_repr_escapes_names_and_values(db):
    markup = "<script>a & b</script>"
    result = pgdbscan.cluster(db, "pts", 0, 1, into=f'"{markup}"')
    summary = pgdbscan.summarize(db, f'"{markup}"', aggregates={markup: f"min('{markup}')"})
    for displayed, markup_count in [(result, 1), (summary, 1 + result.clusters), (pgdbscan.suggest(db, "pts", 3), 0)]:
        table = ElementTree.fromstring(displayed._repr_html_())
        assert table.findtext("caption") == type(displayed).__name__
        assert "".join(table.itertext()).count(markup) == markup_count
        assert table.find(".//script") is None


def test_notebook_repr_lists_the_largest_clusters(db):
    db.execute("CREATE TABLE runs AS SELECT id, ST_Point(floor(sqrt(id)), 0) AS geom FROM generate_series(1, 675) id")
    pgdbscan.cluster(db, "runs", 0, 1, into="labels")
    cell = ElementTree.fromstring(pgdbscan.summarize(db, "labels")._repr_html_()).find("tr/td")
    assert [int(row[1].text) for row in cell.findall("table/tr")[1:]] == list(range(51, 11, -2))
    assert cell.find("table").tail == "and 5 more"
