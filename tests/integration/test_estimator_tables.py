"""The estimators give the labels of a table whose key is the row index, and predict gives those of assign."""

import datetime
from decimal import Decimal

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
from support import oracle
from support.helpers import create_pts_table

import pgdbscan


def generate_points(seed, count=120, center=(11, 48), extent=0.02, dimension_count=2):
    """Return lon/lat points, of which one is missing and one is empty."""
    coordinates = np.random.default_rng(seed).uniform(-1, 1, (count, 3)) * [extent, extent, 400] + [*center, 0]
    coordinates[:, 0] = (coordinates[:, 0] + 180) % 360 - 180
    points = shapely.points(coordinates[:, :dimension_count])
    points[[3, 7]] = None, shapely.Point()
    return geopandas.GeoDataFrame(geometry=points, crs=4326).set_axis(np.arange(count)[::-1])


def generate_geometries(seed, extent, center=(11, 48)):
    """Return lines, polygons with holes, collections and points, each up to a fifth of `extent` in size."""
    frame, rng = generate_points(seed, 70, center, extent), np.random.default_rng(seed)

    def create_geometry(index, point):
        radius, origin = rng.uniform(0.02, 0.2) * extent, np.array(point.coords)
        line = shapely.LineString(origin + rng.uniform(-radius, radius, (3, 2)))
        ring = point.buffer(radius, quad_segs=12).difference(point.buffer(0.8 * radius, quad_segs=1))
        collection = shapely.GeometryCollection([line, shapely.MultiPoint(origin + radius)])
        geometry = [point, line, ring, point.buffer(radius, quad_segs=1), collection][index % 5]
        return shapely.transform(geometry, lambda xy: np.column_stack([(xy[:, 0] + 180) % 360 - 180, xy[:, 1]]))

    geometries = [create_geometry(index, point) if point else point for index, point in enumerate(frame.geometry)]
    return frame.set_geometry(geometries, crs=4326)


def create_table(db, frame, name="fitted", **column_types):
    columns = {
        column: (sql_type, [None if pd.isna(value) else value for value in frame[column]])
        for column, sql_type in column_types.items()
    }
    create_pts_table(db, shapely.to_wkb(frame.geometry.to_numpy(), hex=True), srid=frame.crs.to_epsg(), **columns)
    db.execute(f"ALTER TABLE pts RENAME TO {name}")


def assert_equals_table(db, model, frame, new_frame, run, column_types=None):
    """Compare `labels_` with the result of `run`, and `predict` with assign."""
    create_table(db, frame, **column_types or {})
    create_table(db, new_frame, "new_rows", **column_types or {})
    result = run(into="labels")
    expected_ids = pgdbscan.assign(db, "labels", "new_rows").labels
    assert result.clusters > 1 and result.noise and expected_ids.max() > 0
    assert model.labels_.tolist() == result.labels.tolist()
    assert model.predict(new_frame).tolist() == expected_ids.tolist()
    return result


@pytest.mark.parametrize(
    ("srid", "eps", "options"),
    [
        (4326, "0.3km", {}),
        (4326, "0.003deg", {"border": False, "min_cluster_size": 4}),
        (4326, "370m", {"use_z": True}),
        (4807, "300m", {}),  # in grads
        (32632, 300, {"measure": "spheroid"}),
        (2263, "0.3km", {}),  # in US feet
        (3857, "300m", {}),
        (3857, 450, {"measure": "planar"}),
        (4978, "300m", {"measure": "spheroid"}),
    ],
)
def test_units_follow_the_crs(db, srid, eps, options):
    dimension_count = 3 if "use_z" in options or srid == 4978 else 2
    frame, new_frame = (generate_points(seed, dimension_count=dimension_count) for seed in (1, 2))
    frame = frame.to_crs(srid)
    model = pgdbscan.DBSCAN(eps, min_samples=4, **options).fit(frame)
    result = assert_equals_table(
        db, model, frame, new_frame, lambda into: pgdbscan.cluster(db, "fitted", eps, 4, into=into, **options)
    )
    assert model.core_sample_indices_.tolist() == np.flatnonzero(result.is_core).tolist()


@pytest.mark.parametrize(
    ("srid", "eps", "options", "message"),
    [
        (4326, 5, {}, "needs a unit"),
        (3857, 5, {}, "needs a unit"),
        (32632, "1deg", {}, "degrees"),
        (4326, "5m", {"measure": "planar"}, "incompatible"),
        (4978, "5m", {}, "geocentric"),
        (4326, "5yd", {}, "unit"),
    ],
)
def test_refuses_the_units_that_a_table_refuses(db, srid, eps, options, message):
    frame = generate_points(1, 10, dimension_count=3).to_crs(srid)
    create_table(db, frame)
    with pytest.raises(pgdbscan.InputError, match=message):
        pgdbscan.cluster(db, "fitted", eps, 4, **options)
    with pytest.raises(pgdbscan.InputError, match=message):
        pgdbscan.DBSCAN(eps, **options).fit(frame)


@pytest.mark.parametrize(
    ("srid", "center", "extent", "eps"),
    [(32632, (11, 48), 0.02, 120), (4326, (11, 48), 0.02, 120), (4326, (180, 30), 25, 150_000)],
)
def test_lines_and_polygons(db, srid, center, extent, eps):
    frame, new_frame = generate_geometries(1, extent, center).to_crs(srid), generate_geometries(2, extent, center)
    model = pgdbscan.DBSCAN(f"{eps}m", min_samples=3).fit(frame)
    assert_equals_table(
        db, model, frame, new_frame, lambda into: pgdbscan.cluster(db, "fitted", f"{eps}m", 3, into=into)
    )
    expected = oracle.label_table(db, "fitted", eps, 3, predicate=oracle.SPHEROID if srid == 4326 else oracle.PLANAR)
    assert model.labels_.tolist() == [-1 if cluster_id is None else cluster_id for _, cluster_id, _ in expected]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("POINT(179.5 10)", "POINT(-170 -30)"),
        ("POINT(11.0004 48.0007)", "LINESTRING(11 48, 11.001 48.0002)"),
        ("LINESTRING(-60 50, 60 50)", "POINT(0 60)"),
        ("LINESTRING(-100 0, 0 0, 100 0)", "LINESTRING(110 0, 120 0)"),
        ("LINESTRING(-100 0, 0 0, 100 0)", "LINESTRING(95 -1, 96 1)"),
        ("POLYGON((0 0, 9 0, 9 9, 0 9, 0 0), (2 2, 8 2, 8 8, 2 8, 2 2))", "POINT(3 5)"),
        ("POLYGON((-60 -20, 60 -20, 60 20, -60 20, -60 -20))", "POINT(40 5)"),
        ("MULTIPOLYGON(((0 0, 1 0, 1 1, 0 0)), ((170 0, 179 0, 179 9, 170 0)))", "LINESTRING(177 2, 178 2)"),
    ],
)
def test_threshold_is_the_distance_in_postgis(db, first, second):
    [(distance,)] = db.execute("SELECT ST_Distance(%s::geography, %s::geography)", [first, second])
    series = geopandas.GeoSeries.from_wkt([first, second], crs=4326)
    assert pgdbscan.DBSCAN(f"{distance + 1e-3}m", min_samples=2).fit_predict(series).tolist() == [0, 0]
    if distance:
        assert pgdbscan.DBSCAN(f"{distance - 1e-3}m", min_samples=2).fit_predict(series).tolist() == [-1, -1]


@pytest.mark.parametrize(
    ("sql_type", "convert", "time_eps"),
    [
        ("timestamptz", lambda step: pd.Timestamp("2024-03-31", tz="Europe/Berlin") + pd.Timedelta(hours=step), "3h"),
        ("date", lambda step: datetime.date(2024, 1, 1 + step), datetime.timedelta(days=3)),
        ("date", lambda step: datetime.date(2024, 1, 1 + step), "3d"),
        ("float8", lambda step: step / 10, 0.3),
        ("numeric", lambda step: Decimal(step - 5) / 10, 0.3),
        ("bigint", lambda step: 2**60 + step, 3.5),
    ],
)
def test_groups_time_and_weights(db, sql_type, convert, time_eps):
    frame, new_frame, rng = generate_points(1), generate_points(2), np.random.default_rng(3)
    for rows, groups in ((frame, ["a", "b", None]), (new_frame, [None, "c", "a"])):
        rows["kind_name"], rows["mass"] = rng.choice(groups, len(rows)), rng.integers(0, 9, len(rows)) / 4
        rows["seen"] = pd.array([None, *map(convert, rng.integers(0, 12, len(rows) - 1).tolist())])
    options = {"group_by": "kind_name", "time": "seen", "time_eps": time_eps}
    model = pgdbscan.DBSCAN("700m", min_samples=4, **options).fit(frame, sample_weight=frame["mass"])
    assert_equals_table(
        db, model, frame, new_frame,
        lambda into: pgdbscan.cluster(db, "fitted", "700m", 4, weight="mass", into=into, **options),
        {"kind_name": "text", "mass": "float8", "seen": sql_type},
    )  # fmt: skip


@pytest.mark.parametrize(
    ("estimator_name", "parameters", "options"),
    [
        ("HDBSCAN", {"min_samples": 3}, {"minpoints": 3}),
        ("HDBSCAN", {"cluster_selection_epsilon": "450m"}, {"selection_eps": "450m"}),
        ("OPTICS", {"min_samples": 3}, {"minpoints": 3}),
        ("OPTICS", {"min_samples": 3, "cluster_method": "dbscan", "eps": "450m"}, {"minpoints": 3, "eps": "450m"}),
    ],
)
def test_hierarchies(db, estimator_name, parameters, options):
    frame, new_frame = generate_points(1), generate_points(2)
    frame["year"], new_frame["year"] = 1 - np.arange(120) % 2, np.arange(120) % 3
    shared = {"min_cluster_size": 4, "group_by": "year"}
    model = getattr(pgdbscan, estimator_name)(**parameters, **shared).fit(frame)
    run = getattr(pgdbscan, estimator_name.lower())
    result = assert_equals_table(
        db, model, frame, new_frame, lambda into: run(db, "fitted", into=into, **options, **shared), {"year": "int"}
    )
    names = ["probabilities"] if estimator_name == "HDBSCAN" else ["reachability", "core_distances", "ordering"]
    for name in names:
        np.testing.assert_allclose(getattr(model, f"{name}_"), getattr(result, name), rtol=1e-9)


def test_lonlat_arrays_equal_a_geography_table(db):
    frame = generate_points(1, center=(180, 70), extent=5)
    lonlat = np.column_stack([frame.geometry.x, frame.geometry.y])
    create_table(db, frame)
    for labels, expected in [
        (pgdbscan.cluster_points(lonlat, 50_000, 4, lonlat=True)[0], pgdbscan.cluster(db, "fitted", "50km", 4)),
        (pgdbscan.DBSCAN("50km", lonlat=True).fit_predict(lonlat), pgdbscan.cluster(db, "fitted", "50km", 5)),
        (pgdbscan.hdbscan_points(lonlat, 5, lonlat=True).labels, pgdbscan.hdbscan(db, "fitted", 5)),
        (
            pgdbscan.optics_points(lonlat, 4, eps="50km", lonlat=True).labels,
            pgdbscan.optics(db, "fitted", 4, eps="50km"),
        ),
    ]:
        assert expected.clusters > 1
        assert labels.tolist() == expected.labels.tolist()


@pytest.mark.parametrize(("eps", "group_by"), [("1m", None), ("9km", None), ("9km", "year")])
def test_warnings_equal_those_of_a_table(db, eps, group_by):
    frame = generate_points(1).assign(year=np.arange(120) % 2)
    create_table(db, frame, year="int")
    [expected] = pgdbscan.cluster(db, "fitted", eps, 5, group_by=group_by).warnings
    with pytest.warns(pgdbscan.ClusteringWarning) as caught:
        pgdbscan.DBSCAN(eps, group_by=group_by).fit_predict(frame)
    assert [str(warning.message) for warning in caught] == [expected.replace("minpoints", "min_samples")]
    assert caught[0].filename == __file__
