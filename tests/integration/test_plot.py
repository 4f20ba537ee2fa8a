import json
import re
import shutil
import threading
import tracemalloc
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from itertools import combinations

import numpy as np
import pytest
import shapely
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.image import imread
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from support.helpers import create_pts_table, fetch_value, format_wkt_points
from typer.testing import CliRunner

import pgdbscan
from pgdbscan.cli import app
from pgdbscan.common.memory import MIN_MEMORY_LIMIT_BYTES
from pgdbscan.plotting import reading

GRAY = "#c4c4c4"
MARKUP = "</script><img src=x onerror=alert(1)> $$x$$ @x {{ 1 }}"
MAP_MODEL_JS = "Bokeh.documents[0].get_model_by_name('map')"
VISIBLE_COUNT_JS = "window.Bokeh?.documents[0]?.get_model_by_name('shown').data.x.length"


def find_artists(axes, gid):
    return [artist for artist in axes.get_children() if artist.get_gid() == gid]


def list_labels(axes):
    return [label.get_text() for label in find_artists(axes, "cluster_label")]


def list_panel_names(picture):
    return [axes.get_title("left") for axes in picture.figure.axes]


def plot_markers(db, eps, minpoints):
    """Plot pts, and return the picture and the pixel position and color of each marker."""
    pgdbscan.cluster(db, "pts", eps, minpoints, into="labels")
    picture = pgdbscan.plot(db, "labels")
    [axes] = picture.figure.axes
    markers = [(xy, line.get_color()) for line in find_artists(axes, "rows") for xy in line.get_xydata()]
    xy, colors = map(np.array, zip(*markers, strict=True))
    return picture, axes.transData.transform(xy), colors


@pytest.fixture
def years(db):
    """Both years have a cluster at (0 0) and one at (9 9). One row is noise."""
    points = [(0, 0)] * 5 + [(9, 9)] * 3 + [(0, 0)] * 4 + [(9, 9)] * 6 + [(4, 5)]
    columns = {"year": ("integer", [9] * 8 + [10] * 11), "name": ("text", [MARKUP] * 18 + [None])}
    create_pts_table(db, format_wkt_points((x + 1, y + 1) for x, y in points), **columns)
    pgdbscan.cluster(db, "pts", 1, 3, group_by="year", into="labels")


@pytest.fixture
def tile_server():
    """Serves tiles whose red and green encode their column and row. `requests` has each path and User-Agent."""

    class TileHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append((self.path, self.headers["User-Agent"]))
            if "stalled" in self.path:
                is_finished.wait()
            elif "missing" in self.path:
                self.send_error(404)
            else:
                _, column, row = map(int, self.path[1:].split("/"))
                self.send_response(200)
                self.end_headers()
                Image.new("RGB", (8, 8), (column % 2 * 255, row % 2 * 255, 0)).save(self.wfile, "PNG")

    is_finished = threading.Event()
    with ThreadingHTTPServer(("127.0.0.1", 0), TileHandler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}/{{z}}/{{x}}/{{y}}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        is_finished.set()
        server.shutdown()


def test_noise_is_gray_and_neighbors_differ(db):
    locations = [(x, y) for x in range(12) for y in range(12)]
    create_pts_table(db, format_wkt_points([*locations, *locations, (5.5, 5.5)]))
    _, xy, colors = plot_markers(db, 0.1, 2)
    assert (len(xy), list(colors).count(GRAY)) == (145, 1)
    distances = np.linalg.norm(xy[:, None] - xy, axis=2) / (np.ptp(xy[:, 0]) / 11)
    first, second = np.nonzero((distances > 0) & (distances < 1.01))
    assert (colors[first] != colors[second]).all()


@pytest.mark.parametrize("west", [10, 179.99])
def test_aspect_ratio_is_preserved_despite_outliers(db, west):
    square = [((west + x / 500 + 180) % 360 - 180, 60 + y / 1000) for x in range(10) for y in range(10)]
    create_pts_table(db, format_wkt_points(square + [(0, 0)] * 9 + [(60, 10)]), type="geography(Point)", srid=4326)
    plot_result, xy, _ = plot_markers(db, 200, 3)
    assert (plot_result.outside, len(xy)) == (10, 100)
    assert np.ptp(xy[:, 0]) == pytest.approx(np.ptp(xy[:, 1]), rel=0.01)
    assert np.ptp(xy[:, 0]) > 500


def test_ring_about_a_pole_is_round(db):
    create_pts_table(db, format_wkt_points((lon, -85) for lon in range(-180, 180, 10)), srid=4326)
    _, xy, _ = plot_markers(db, "100km", 2)
    radii = np.linalg.norm(xy - xy.mean(axis=0), axis=1)
    assert radii == pytest.approx(radii[0], rel=0.01)


@pytest.mark.parametrize("suffix", ["png", "html"])
@pytest.mark.parametrize(
    "geometries",
    [
        ["POINT(0 0)"],
        ["POINT(1 1)", "POINT(NaN 1)", "POINT(-3.4e38 -3.4e38)", None],
        ["POLYGON((0 0, 1 0, 1 1, 0 0))", "GEOMETRYCOLLECTION(MULTIPOINT(2 2), LINESTRING(0 0, 3 1))"],
    ],
)
def test_any_geometry_can_be_plotted(db, tmp_path, geometries, suffix):
    create_pts_table(db, geometries)
    pgdbscan.cluster(db, "pts", 1, 2, column="c")
    plot_result = pgdbscan.plot(db, "pts", tmp_path / f"map.{suffix}", title=r"$\nonsense$")
    assert plot_result.rows == min(len(geometries), 2)
    assert [str(path) for path in tmp_path.iterdir()] == [plot_result.path]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("existing.png", {}, "exists"),
        ("map.jpg", {}, "ends in"),
        ("nowhere/map.png", {}, "directory"),
        ("map.png", {"basemap": "file:///{z}/{x}/{y}"}, "URL"),
        ("map.png", {"bbox": (0, 0, 1)}, "four numbers"),
        ("map.png", {"bbox": (0, 1, 1, 0)}, "is empty"),
        ("map.png", {"bbox": (900, 900, 901, 901)}, "contains no row"),
        ("map.png", {"where": "false"}, "no row"),
        ("map.png", {"where": "true); DROP TABLE pts; SELECT (1"}, "syntax|multiple commands"),
        ("map.png", {"facet": "nothing"}, "not a column"),
        ("map.png", {"facet": True}, "group_by"),
        ("map.png", {"label_top": -1}, "label_top"),
        ("map.html", {"basemap": "streets"}, "URL"),
    ],
)
def test_invalid_input_writes_nothing(db, pts, tmp_path, name, options, message):
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    (tmp_path / "existing.png").write_text("existing")
    with pytest.raises(pgdbscan.InputError, match=message):
        pgdbscan.plot(db, "labels", tmp_path / name, **options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["existing"]


@pytest.mark.parametrize("suffix", ["svg", "html"])
def test_cluster_ids_can_be_near_the_integer_limit(db, pts, tmp_path, suffix):
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    db.execute("UPDATE labels SET cluster_id = 2147483647 WHERE cluster_id = 0")
    path = tmp_path / f"map.{suffix}"
    plot_result = pgdbscan.plot(db, "labels", path)
    assert (plot_result.rows, plot_result.clusters) == (7, 2)
    if suffix == "html":
        assert re.findall(r"cluster_id: ([\d,]+)", path.read_text()) == ["1", "2,147,483,647"]


def test_large_geometries_are_read_in_values_of_bounded_size(db, tmp_path, monkeypatch):
    create_pts_table(db, format_wkt_points((10 * x, 0) for x in range(60)))
    db.execute("UPDATE pts SET geom = ST_Buffer(geom, 1, 2000)")  # 128 kB each
    pgdbscan.cluster(db, "pts", 1, 1, into="labels")
    execute, value_sizes = reading.execute, []

    def record_value_sizes(*arguments):
        chunks = execute(*arguments)
        value_sizes.extend(sum(map(len, chunk[1])) for chunk in chunks)
        return chunks

    monkeypatch.setattr(reading, "execute", record_value_sizes)
    assert pgdbscan.plot(db, "labels", tmp_path / "map.png").clusters == 60
    assert max(value_sizes) < 2.5e6 and sum(value_sizes) > 7.5e6


def test_picture_displays_inline_and_writes_nothing(db, years, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    picture = pgdbscan.plot(db, "labels", title=MARKUP, facet="name")
    assert imread(BytesIO(picture._repr_png_())).shape[1] > 1000
    assert (picture.path, picture._repr_html_(), list(tmp_path.iterdir())) == (None, None, [])
    assert [text.get_text() for text in picture.figure.texts[:2]] == [MARKUP, "DBSCAN, eps 1, minpoints 3; by name"]
    assert list_panel_names(picture)[1] == "NULL"


def test_charts_display_inline(db, years):
    xy = np.random.default_rng(0).random((30, 2)) + np.repeat([[200], [300]], 15, axis=0)
    for result in (pgdbscan.suggest(db, "pts", 3), pgdbscan.hdbscan_points(xy, 5), pgdbscan.optics_points(xy, 5)):
        chart = result.plot()
        assert chart.path is None and chart.figure.axes
    assert chart._repr_png_().startswith(b"\x89PNG")


def test_overlapping_groups_get_panels_with_one_frame(db, years):
    picture = pgdbscan.plot(db, "labels")
    first, second = picture.figure.axes
    assert list_panel_names(picture) == ["9", "10"]
    assert (list_labels(first), list_labels(second)) == (["#1 · 5", "#2 · 3"], ["#1 · 6", "#2 · 4"])
    assert first.axis() == second.axis()
    [axes] = pgdbscan.plot(db, "labels", facet=False, label_top=3).figure.axes
    assert list_labels(axes) == ["#1 · 6", "#2 · 5", "#3 · 4"]


def test_separate_groups_share_a_map_and_too_many_values_are_refused(db):
    create_pts_table(db, format_wkt_points((x, 0) for x in range(30)), zone=("integer", range(30)))
    pgdbscan.cluster(db, "pts", 1, 1, group_by="zone", into="labels")
    assert len(pgdbscan.plot(db, "labels").figure.axes) == 1
    with pytest.raises(pgdbscan.InputError, match="facet zone has 30 values, and the limit is 24"):
        pgdbscan.plot(db, "labels", facet="zone")


def test_where_and_bbox_select_rows_and_view(db, dsn, years, tmp_path):
    picture = pgdbscan.plot(db, "labels", where="year = 10 -- comment", bbox=(0, 0, 6, 7))
    [axes] = picture.figure.axes
    assert (picture.rows, picture.outside, axes.axis(), list_labels(axes)) == (11, 6, (0, 6, 0, 7), ["#1 · 4"])
    options = ["--where", "year = 10", "--bbox=-1,0,6,7", "--facet", "year", "--label-top", "0", "--json"]
    output = CliRunner().invoke(app, ["plot", "labels", str(tmp_path / "map.svg"), "--dsn", dsn, *options]).stdout
    assert json.loads(output).items() >= {"rows": 11, "outside": 6}.items()
    assert "cluster_label" not in (tmp_path / "map.svg").read_text()


def test_bbox_can_cross_the_antimeridian(db):
    create_pts_table(db, format_wkt_points([(179, 1), (-179, 1), (90, 1)]), srid=4326)
    picture = pgdbscan.plot(db, pgdbscan.cluster(db, "pts", "1km", 1), bbox=(175, -5, -175, 5))
    assert (picture.outside, np.ptp(picture.figure.axes[0].get_xlim())) == (1, pytest.approx(10))
    with pytest.raises(pgdbscan.InputError, match="not in longitude and latitude"):
        pgdbscan.plot(db, pgdbscan.cluster(db, "pts", "1km", 1), bbox=(5e5, 5e6, 6e5, 6e6))


def test_map_frames_outlines_marks_and_labels_clusters():
    ring = 30 * np.column_stack([np.cos(np.arange(600) / 90), np.sin(np.arange(600) / 90)]) + 50
    addresses = np.repeat([(90 + index % 3, 90 + index // 3) for index in range(9)], range(20, 29), axis=0)
    estimator = pgdbscan.DBSCAN(eps=0.5, min_samples=3).fit(np.vstack([ring, addresses, [(170, 50)]]))
    picture = pgdbscan.plot(estimator)
    [axes] = picture.figure.axes
    assert picture.outside == 1 and axes.get_xlim()[1] < 100

    [outline] = find_artists(axes, "outline")
    shell, hole = outline.get_path().to_polygons()
    assert shapely.contains_xy(shapely.Polygon(shell, [hole]), ring).all() and shapely.Polygon(hole).area > 2500
    [symbols] = find_artists(axes, "symbols")
    assert sorted(symbols.get_offsets().tolist()) == np.unique(addresses, axis=0).tolist()
    assert symbols.get_sizes().min() >= 7**2

    assert list_labels(axes) == [f"#{rank} · {size}" for rank, size in enumerate([600, *range(28, 19, -1)], 1)]
    FigureCanvasAgg(picture.figure).draw()
    boxes = [label.get_bbox_patch().get_window_extent() for label in find_artists(axes, "cluster_label")]
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))


@pytest.mark.parametrize(("srid", "unit", "meters"), [(4326, "km", 1000), (3857, "km", 1000), (2263, "mi", 1609.344)])
def test_scale_bar_has_its_ground_length(db, srid, unit, meters):
    create_pts_table(db, format_wkt_points([(-74.1, 40.6), (-73.8, 40.8)]))
    db.execute(f"UPDATE pts SET geom = ST_Transform(ST_SetSRID(geom, 4326), {srid})")
    [axes] = pgdbscan.plot(db, pgdbscan.cluster(db, "pts", "1km", 1)).figure.axes
    [bar], [text] = find_artists(axes, "scale_bar"), find_artists(axes, "scale_text")
    x = (bar.get_transform() - axes.transData).transform(bar.get_xydata())[:, 0]
    ends = [f"ST_Transform(ST_Point({end}, {np.mean(axes.get_ylim())}, {srid}), 4326)" for end in (x.min(), x.max())]
    length = fetch_value(db, f"SELECT ST_Distance({ends[0]}::geography, {ends[1]}::geography)")
    value, shown_unit = text.get_text().split()
    assert (float(value) * meters, shown_unit) == (pytest.approx(length, rel=0.002), unit)


@pytest.mark.parametrize("output", [{}, {"into": "other"}, {"column": "c"}])
def test_result_is_drawn_with_or_without_output(db, years, output):
    db.execute(
        "ALTER TABLE pts ADD code text, ADD mass float8; UPDATE pts SET code = md5(id::text), mass = nullif(id, 1)"
    )
    result = pgdbscan.cluster(db, "pts", 1, 3, key=["code", "year"], weight="mass", where="id < 19", **output)
    picture = pgdbscan.plot(db, result, facet="year", where="id <> 18")
    assert [sorted(label[-1] for label in list_labels(axes)) for axes in picture.figure.axes] == [
        ["3", "4"],
        ["4", "5"],
    ]
    with pytest.raises(pgdbscan.InputError, match="needs a database"):
        pgdbscan.plot(result, "map.png")
    db.execute("UPDATE pts SET code = 'changed' WHERE id = 2")
    with pytest.raises(pgdbscan.InputError):
        pgdbscan.plot(db, result)


def test_estimator_takes_a_path_and_refuses_sql(tmp_path):
    estimator = pgdbscan.HDBSCAN(min_cluster_size=3).fit(np.array([(x, 1) for x in (1, 2, 3, 21, 22, 23)]))
    assert pgdbscan.plot(estimator, tmp_path / "map.html").clusters == 2
    assert "HDBSCAN" in (tmp_path / "map.html").read_text()
    with pytest.raises(pgdbscan.InputError, match="need a database"):
        pgdbscan.plot(estimator, where="true")


def test_memory_is_linear_in_overlapping_groups(db):
    db.execute(
        """CREATE TABLE pts AS SELECT id, id / 6 AS zone, ST_Point(random(), random()) AS geom
        FROM generate_series(0, 29999) AS id"""
    )
    result = pgdbscan.cluster(db, "pts", 2, 3, group_by="zone", into="labels")
    pgdbscan.plot(db, result, where="id < 6")  # Imports and font caches are not measured.
    tracemalloc.start()
    try:
        picture = pgdbscan.plot(db, result, label_top=0)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 45e6
    assert len(picture.figure.axes) == 12 and "12 largest of 5,000 groups" in picture.warnings[0]


def test_png_base_map_is_aligned_and_credited(db, tile_server):
    create_pts_table(db, format_wkt_points([(500_000, 5_200_000), (530_000, 5_230_000)]), srid=32632)
    picture = pgdbscan.plot(db, pgdbscan.cluster(db, "pts", 1, 1), basemap=tile_server.url, attribution="© $Mock$")
    paths, user_agents = zip(*tile_server.requests, strict=True)
    assert len(paths) <= 36 and all(agent.startswith("pgdbscan/") for agent in user_agents)
    assert "© $Mock$" in [text.get_text() for text in picture.figure.texts]

    [axes], zoom = picture.figure.axes, int(paths[0].split("/")[1])
    pixels, (left, right, bottom, top) = axes.images[0].get_array(), axes.images[0].get_extent()
    expected_xy = db.execute("SELECT ST_X(g), ST_Y(g) FROM pts, ST_Transform(geom, 3857) AS g ORDER BY id").fetchall()
    drawn_xy = sorted(line.get_xydata()[0].tolist() for line in find_artists(axes, "rows"))
    np.testing.assert_allclose(drawn_xy, expected_xy)
    for x, y in expected_xy:
        column, row = ((np.array([x, -y]) / 40_075_016.686 + 0.5) * 2**zoom).astype(int)
        pixel = pixels[
            int((top - y) / (top - bottom) * len(pixels)), int((x - left) / (right - left) * pixels.shape[1])
        ]
        assert f"/{zoom}/{column}/{row}" in paths and pixel[:2].tolist() == [column % 2 * 255, row % 2 * 255]


@pytest.mark.parametrize(("failure", "message"), [("missing", "404"), ("stalled", "timed out")])
def test_tile_failure_writes_nothing(db, tmp_path, tile_server, monkeypatch, failure, message):
    monkeypatch.setattr("pgdbscan.plotting.basemap._TIMEOUT_SECONDS", 0.2 if failure == "stalled" else 10)
    create_pts_table(db, format_wkt_points([(9, 47), (10, 48)]), srid=4326)
    result = pgdbscan.cluster(db, "pts", "1km", 1)
    with pytest.raises(pgdbscan.Error, match=message) as error:
        pgdbscan.plot(db, result, tmp_path / "map.png", basemap=f"{tile_server.url}?key={failure}")
    assert "key=" not in str(error.value) and not list(tmp_path.iterdir())


@pytest.fixture
def page():
    """A browser's page. `requests` lists what it fetched, and any error or dialog fails the test."""
    chromium = shutil.which("chromium")
    assert chromium, "the browser tests need chromium on the PATH"
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 1300, "height": 800})
        page.requests, page_errors = [], []
        page.on("request", lambda request: page.requests.append(request.url))
        page.on("pageerror", lambda error: page_errors.append(error))
        page.on("dialog", lambda dialog: page_errors.append(dialog))
        yield page
    assert page_errors == []


@pytest.mark.browser
def test_page_hovers_zooms_and_pans_offline(db, tmp_path, page):
    create_pts_table(
        db, format_wkt_points([(-9, 0), (9, 0), (1, 1), (0, 0), (0, 0), (0, 0)]), name=("text", [MARKUP] * 6)
    )
    pgdbscan.cluster(db, "pts", 0.5, 3, group_by="name", into="labels")
    path = tmp_path / "map.html"
    pgdbscan.plot(db, "labels", path, title=MARKUP)
    page.goto(path.as_uri())
    page.wait_for_function(f"{VISIBLE_COUNT_JS} == 4")
    assert page.title() == page.locator("b").inner_text() == MARKUP
    assert page.locator("option").all_inner_texts() == ["All", MARKUP]

    x, y = page.evaluate(f"""() => {{
        const view = Bokeh.index.find_one({MAP_MODEL_JS}), box = view.canvas_view.el.getBoundingClientRect();
        return [box.x + view.frame.x_scale.compute(0), box.y + view.frame.y_scale.compute(0)] }}""")
    page.mouse.move(x, y, steps=3)
    expect(page.locator(".figures")).to_have_text(f"cluster_id: 0 name: {MARKUP} size: 3 core_size: 3")
    page.mouse.wheel(0, -400)
    page.wait_for_function(f"{VISIBLE_COUNT_JS} == 2")
    left = page.evaluate(f"{MAP_MODEL_JS}.x_range.start")
    page.mouse.down()
    page.mouse.move(x + 200, y, steps=5)
    page.mouse.up()
    page.wait_for_function(f"{MAP_MODEL_JS}.x_range.start < {left}")
    assert [url for url in page.requests if not url.startswith(("data:", "blob:"))] == [path.as_uri()]


@pytest.mark.browser
def test_page_filters_by_group_and_zooms_to_a_ranked_cluster(db, years, tmp_path, page):
    pgdbscan.plot(db, "labels", tmp_path / "map.html")
    page.goto((tmp_path / "map.html").as_uri())
    sizes = page.locator("#ranking td:nth-child(2)")
    outline_count_js = "Bokeh.documents[0].get_model_by_name('outlines').data.xs.length"
    for option, expected_sizes, point_count in [("9", "53", 2), ("All", "6543", 3), ("10", "64", 3)]:
        page.select_option("#group-filter", option)
        expect(sizes).to_have_text(list(expected_sizes))
        assert page.evaluate(f"[{VISIBLE_COUNT_JS}, {outline_count_js}]") == [point_count, len(expected_sizes)]
    page.get_by_role("button", name="#1").click()
    page.wait_for_function(f"{VISIBLE_COUNT_JS} == 1")
    left, right = page.evaluate(f"[{MAP_MODEL_JS}.x_range.start, {MAP_MODEL_JS}.x_range.end]")
    assert 8 < left < 10 < right < 12
    bar = page.locator("#scale-bar")
    units_per_pixel = (right - left) / page.evaluate(f"{MAP_MODEL_JS}.frame_width")
    assert bar.bounding_box()["width"] * units_per_pixel == pytest.approx(float(bar.inner_text().split()[0]), rel=0.01)


@pytest.mark.browser
def test_base_map_fetches_the_tiles_under_the_rows(db, tmp_path, page, tile_server):
    create_pts_table(db, format_wkt_points([(100, -30), (101, -31)]), srid=4326)
    pgdbscan.cluster(db, "pts", "1km", 1, into="labels")
    pgdbscan.plot(db, "labels", tmp_path / "map.html", basemap=tile_server.url, attribution=MARKUP)
    with page.expect_request("http://127.0.0.1:*/**") as request:
        page.goto((tmp_path / "map.html").as_uri())
    expect(page.get_by_text(MARKUP)).to_be_visible()
    zoom, column, row = map(int, request.value.url.split("/")[-3:])
    assert (column / 2**zoom, row / 2**zoom) == pytest.approx((0.779, 0.589), abs=0.01)


def test_rows_above_the_memory_budget_are_refused(db, tmp_path, monkeypatch):
    db.execute("CREATE TABLE many AS SELECT id, ST_Point(id / 1e3, 0, 4326) FROM generate_series(1, 3000) AS id")
    pgdbscan.cluster(db, "many", "1km", 2, into="many_labels")
    monkeypatch.setattr("pgdbscan.common.memory.BASE_MEMORY_BYTES", MIN_MEMORY_LIMIT_BYTES)
    monkeypatch.setattr("pgdbscan.common.memory.get_free_memory", lambda: 200_000)
    with pytest.raises(pgdbscan.InputError, match="drawing 3,000 rows requires over"):
        pgdbscan.plot(db, "many_labels", tmp_path / "map.png")
    assert not (tmp_path / "map.png").exists()


def test_result_is_drawn_with_its_own_labels_after_a_later_run_replaced_them(db):
    db.execute("CREATE TABLE pairs AS SELECT id, ST_Point(id / 2 * 10, 0) AS geom FROM generate_series(0, 5) AS id")
    result = pgdbscan.cluster(db, "pairs", 1, 2, into="pair_labels")
    assert pgdbscan.plot(db, result).unlabeled_rows == 0  # Only stored labels are verified.
    pgdbscan.cluster(db, "pairs", 100, 2, into="pair_labels", overwrite=True)
    assert pgdbscan.plot(db, result).clusters == 3
