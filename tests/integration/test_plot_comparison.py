"""The map of a comparison."""

import numpy as np
import pytest
from support.helpers import create_pts_table, format_wkt_points
from typer.testing import CliRunner

import pgdbscan
from pgdbscan.cli import app

# Each range is a cluster on a line, with one row for each x. At eps 1.5, a gap of two rows separates clusters.
OLD_RANGES = [(0, 10), (100, 105), (200, 221), (300, 310), (312, 317)]
NEW_RANGES = [(2, 12), (150, 155), (200, 214), (216, 221), (300, 317)]
EXPECTED_X = {"persisted": [6.5, 206.5, 308], "born": [152], "retired": [102], "split": [218], "merged": [314]}


def compare_years(db, srid=32632, scale=1, **options):
    rows = [(x, year) for year, ranges in enumerate([OLD_RANGES, NEW_RANGES]) for span in ranges for x in range(*span)]
    points = format_wkt_points((x * scale, 5) for x, _ in rows)
    create_pts_table(db, points, srid=srid, year=("integer", [year for _, year in rows]))
    pgdbscan.cluster(db, "pts", "1.5m" if scale == 1 else f"{1.5 * scale}deg", 2, group_by="year", into="labels")
    return pgdbscan.compare_runs(db, "labels", old_group={"year": 0}, new_group={"year": 1}, **options)


@pytest.mark.parametrize(("srid", "scale", "into"), [(32632, 1, None), (4326, 1e-5, "differences")])
def test_symbols_shifts_and_legend(db, srid, scale, into):
    comparison = compare_years(db, srid, scale, into=into)
    db.execute("DROP TABLE pts, labels CASCADE")
    picture = pgdbscan.plot(db, into or comparison, label_top=1)
    artists = {artist.get_gid(): artist for artist in picture.figure.axes[0].get_children()}
    for change, expected_x in EXPECTED_X.items():
        assert sorted(artists[change].get_offsets()[:, 0] / scale) == pytest.approx(expected_x)
    areas = artists["persisted"].get_sizes()
    assert areas / areas[0] == pytest.approx(np.array([17, 14, 10]) / 17)
    shifts = np.array(sorted(segment[:, 0].tolist() for segment in artists["shifts"].get_segments())) / scale
    assert shifts == pytest.approx(np.array([[4.5, 6.5], [210, 206.5], [210, 218], [304.5, 308], [308, 314]]))
    assert [text.get_text() for text in picture.figure.legends[0].texts] == [
        *(f"{change} ({len(x)})" for change, x in EXPECTED_X.items()),
        "shift",
    ]
    assert (artists["cluster_label"].get_text(), artists["scale_text"].get_text()) == ("10 → 17", "50 m")
    assert (picture.clusters, picture.rows, picture.outside) == (7, 61, 0)


def test_command_and_refused_options(db, dsn, tmp_path):
    compare_years(db, into="differences")
    arguments = ["plot", "differences", str(tmp_path / "map.svg"), "--bbox=0,0,160,50", "--dsn", dsn]
    assert "41 outside the view" in CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
    assert "labels (year 0) with labels (year 1)" in (tmp_path / "map.svg").read_text()
    for options in ({"path": tmp_path / "map.html"}, {"where": "shift > 0"}, {"facet": "change"}):
        with pytest.raises(pgdbscan.InputError, match="neither HTML"):
            pgdbscan.plot(db, "differences", **options)
    db.execute("DELETE FROM differences")
    with pytest.raises(pgdbscan.InputError, match="no cluster to draw"):
        pgdbscan.plot(db, "differences")
