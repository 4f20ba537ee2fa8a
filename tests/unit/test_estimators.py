"""The estimators follow scikit-learn's protocol, and refuse unusable input with a short error."""

import pickle

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
import sklearn.cluster
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_estimator
from support import oracle
from support.helpers import REPOSITORY_ROOT, run_python

import pgdbscan

ESTIMATORS = [pgdbscan.DBSCAN, pgdbscan.HDBSCAN, pgdbscan.OPTICS]
XY = np.random.default_rng(1).uniform(0, 6, (150, 2))
FRAME = geopandas.GeoDataFrame({"name": "a", "mass": 1.0}, range(150), geometry=shapely.points(XY), crs=4326)
LINES = geopandas.GeoSeries.from_wkt(["LINESTRING(0 0, 1 1)"] * 5)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("estimator_class", ESTIMATORS)
def test_only_the_documented_estimator_checks_fail(estimator_class):
    page = (REPOSITORY_ROOT / "docs" / "estimators.md").read_text("utf-8")
    results = check_estimator(estimator_class(), on_fail=None)
    failures = {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"}
    assert {name: error for name, error in failures.items() if f"`{name}`" not in page} == {}
    assert len(results) - len(failures) > 35


def test_dbscan_equals_the_oracle_and_has_the_attributes_of_scikit_learn():
    weights = np.arange(150) % 3
    model = pgdbscan.DBSCAN(n_jobs=-1).fit(pd.DataFrame(XY, columns=["x", "y"]), sample_weight=weights)
    expected = sklearn.cluster.DBSCAN().fit(XY, sample_weight=weights)
    assert model.labels_.tolist() == oracle.label_array(XY, 0.5, 5, weights.tolist())[0]
    assert model.core_sample_indices_.tolist() == expected.core_sample_indices_.tolist()
    assert model.components_.tolist() == expected.components_.tolist()
    assert (model.n_features_in_, model.feature_names_in_.tolist()) == (2, ["x", "y"])
    with pytest.raises(ValueError, match="feature names"):
        model.predict(pd.DataFrame(XY, columns=["y", "x"]))


@pytest.mark.parametrize("model", [pgdbscan.DBSCAN("55km"), pgdbscan.HDBSCAN(), pgdbscan.OPTICS(min_samples=0.03)])
def test_pipeline_clone_and_pickle(model):
    pipeline = make_pipeline(FunctionTransformer(geopandas.GeoDataFrame.copy), clone(model))
    labels = pipeline.fit_predict(FRAME)
    assert labels.max() > 0
    assert labels.tolist() == clone(model).fit_predict(FRAME.geometry).tolist()
    is_member = labels >= 0
    assert pickle.loads(pickle.dumps(pipeline)).predict(FRAME[is_member]).tolist() == labels[is_member].tolist()


@pytest.mark.parametrize("estimator_class", ESTIMATORS)
@pytest.mark.parametrize("data", [np.empty((0, 2)), np.full((3, 2), np.nan), XY[:1]])
def test_input_without_clusters(estimator_class, data):
    assert estimator_class().fit(XY).predict(data + 100).tolist() == [-1] * len(data)
    model = estimator_class().fit(data)
    assert model.labels_.tolist() == model.predict(data).tolist() == [-1] * len(data)
    assert model.predict(XY).tolist() == [-1] * len(XY)


def test_predict_takes_the_first_of_equally_near_rows_and_ignores_later_changes_to_the_input():
    xy = np.array([[x, 0.0] for x in (13, 14, 15, 7, 6, 5)])
    models = [pgdbscan.DBSCAN(3, min_samples=2).fit(xy), pgdbscan.HDBSCAN(3, 2).fit(xy)]
    xy += 100
    assert [model.predict([[10, 0], [9, 0], [50, 0]]).tolist() for model in models] == [[0, 1, -1]] * 2


def test_predict_takes_lines_after_a_fit_on_points():
    model = pgdbscan.DBSCAN(0.1, min_samples=2).fit([[0.5, 0.5], [0.5, 0.5], [9, 9]])
    assert model.predict(LINES[:1]).tolist() == [0]
    with pytest.raises(pgdbscan.InputError, match="X has a CRS"):
        model.predict(FRAME)


def test_a_dataframe_may_have_groups_and_nullable_columns():
    frame = pd.DataFrame({"x": [1, 1, None, 1], "year": [1, 1, 1, 2], "y": 1}).convert_dtypes()
    assert pgdbscan.DBSCAN(min_samples=2, group_by="year").fit_predict(frame).tolist() == [0, 0, -1, -1]


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (pgdbscan.DBSCAN(), np.zeros((500, 10)), r"shape \(n, 2\) or \(n, 3\).*\(500, 10\)"),
        (pgdbscan.DBSCAN(), pd.DataFrame({"x": ["long text " * 500], "y": 1}), "array of numbers"),
        (pgdbscan.DBSCAN(), pd.DataFrame(FRAME), "array of numbers"),
        (pgdbscan.DBSCAN(), FRAME[["mass"]].pipe(geopandas.GeoDataFrame), "no active geometry"),
        (pgdbscan.DBSCAN("5km"), XY, "lonlat=True"),
        (pgdbscan.DBSCAN(min_samples=0), XY, "min_samples must be"),
        (pgdbscan.DBSCAN(lonlat=True), XY * 30, "row 0 is out of range"),
        (pgdbscan.DBSCAN(lonlat=True), pd.DataFrame(XY, columns=["lat", "lon"]), "longitude first"),
        (pgdbscan.DBSCAN(lonlat=True), pd.DataFrame(XY, columns=["pickup_lat", "pickup_lon"]), "longitude first"),
        (pgdbscan.DBSCAN(lonlat=True), np.column_stack([XY, XY[:, 0]]), "set use_z"),
        (pgdbscan.DBSCAN(metric="haversine", algorithm="ball_tree"), XY, "pass lonlat=True"),
        (pgdbscan.DBSCAN("1km", group_by="jobs"), FRAME, "named 'jobs'"),
        (
            pgdbscan.DBSCAN(1, use_z=True),
            geopandas.GeoSeries([shapely.Point(0, 0, 9)], crs="EPSG:2263+5703"),
            "heights",
        ),
        (pgdbscan.DBSCAN("1km", time="t", time_eps="1,5h"), FRAME.assign(t=pd.Timestamp(0)), "not a duration"),
        (pgdbscan.DBSCAN(lonlat=True), FRAME.to_crs(3857), "Omit lonlat"),
        (pgdbscan.DBSCAN(group_by="year"), XY, "name columns"),
        (pgdbscan.DBSCAN("1m", group_by="year"), FRAME, "no columns named 'year'"),
        (pgdbscan.DBSCAN("1m", time="mass"), FRAME, "together"),
        (pgdbscan.DBSCAN("1m", time="mass", time_eps="1h"), FRAME, "plain number"),
        (pgdbscan.DBSCAN("1m", time="mass", time_eps=-1), FRAME, "negative"),
        (pgdbscan.DBSCAN("1m", time="name", time_eps=1), FRAME, "holds string values"),
        (pgdbscan.DBSCAN("1m", time="seen", time_eps=1), FRAME.assign(seen=pd.Timestamp(0)), "needs a unit"),
        (pgdbscan.DBSCAN("1m", time="seen", time_eps="1 month"), FRAME.assign(seen=pd.Timestamp(0)), "not a duration"),
        (pgdbscan.DBSCAN("1m", use_z=True), FRAME, "no Z coordinate"),
        (pgdbscan.DBSCAN(use_z=True), LINES, "needs points"),
        (pgdbscan.HDBSCAN(), LINES, "needs points"),
        (pgdbscan.HDBSCAN(cluster_selection_method="best"), XY, "unknown cluster_selection_method"),
        (pgdbscan.OPTICS(eps=1), XY, "needs cluster_method"),
        (pgdbscan.OPTICS(cluster_method="dbscan"), XY, "needs eps"),
    ],
)
def test_unusable_input_gets_a_short_error(model, data, message):
    with pytest.raises(pgdbscan.InputError, match=message) as caught:
        model.fit(data)
    assert len(str(caught.value)) < 250
    assert vars(model) == model.get_params()


def test_array_functions_warn():
    with pytest.warns(pgdbscan.ClusteringWarning, match="one cluster holds 100%.*lonlat=True"):
        pgdbscan.cluster_points(XY, 5000, 10)
    with pytest.warns(pgdbscan.ClusteringWarning, match="every row is noise"):
        pgdbscan.hdbscan_points(XY, 200)
    with pytest.warns(pgdbscan.ClusteringWarning, match=r"5 rows lie at \(0 0\)"):
        pgdbscan.optics_points(np.vstack([XY, np.zeros((5, 2))]), 5)


def test_labeled_geometries_describe_the_fit():
    labeled = pgdbscan.DBSCAN("55km", group_by="name").fit(FRAME)._get_labeled_geometries()
    assert (labeled.is_lonlat, labeled.eps, labeled.geometries) == (True, 55_000, None)
    assert (labeled.xy.tolist(), labeled.groups.tolist()) == (XY.tolist(), ["a"] * 150)
    labeled = pgdbscan.DBSCAN("3ft").fit(LINES.set_crs(2222))._get_labeled_geometries()
    assert (labeled.meters_per_unit, labeled.eps, labeled.xy[0].tolist()) == (0.3048, 3, [0.5, 0.5])
    assert labeled.description == "DBSCAN, eps 3ft, min_samples 5"


def test_the_extras_are_optional():
    code = """
import sys
sys.modules.update(dict.fromkeys(["sklearn", "scipy", "geopandas", "pandas", "pyproj"]))
from pgdbscan import *
for call in DBSCAN, HDBSCAN, OPTICS, lambda: cluster_points([[1, 1]], 1, 1, lonlat=True):
    try:
        call()
    except ImportError as error:
        print(type(error).__name__, error.args[1])
"""
    assert run_python(code)[0].splitlines() == ["MissingExtraError sklearn"] * 3 + ["MissingExtraError frames"]


@pytest.mark.parametrize("changes", [{"group": "1"}, {"t": pd.Timestamp(0, tz="UTC")}])
@pytest.mark.filterwarnings("ignore::pgdbscan.ClusteringWarning")
def test_predict_refuses_a_column_of_another_type(changes):
    frame = FRAME.assign(group=1, t=pd.Timestamp(0))
    model = pgdbscan.DBSCAN("100km", group_by="group", time="t", time_eps="1 week").fit(frame)
    assert (model.predict(frame) == model.labels_).all()
    with pytest.raises(pgdbscan.InputError, match="was fitted with"):
        model.predict(frame.assign(**changes))
