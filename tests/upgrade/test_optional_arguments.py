"""Migration 0007 replaces the signatures of the clustering functions, and keeps dependent views working."""

import re
from dataclasses import replace

import pytest
from support.helpers import PTS_EXPECTED_ROWS, fetch_value
from support.installation import snapshot_catalog

import pgdbscan
from pgdbscan.postgres.installer import Release

# The parameters that were appended to a function of the previous release. suggest_parameters is not one of those.
APPENDED_PARAMETERS = re.compile(r",\n    (z_unit text DEFAULT NULL(?!, on_invalid)|on_invalid)[^)]*(?=\n\) RETURNS)")
ARRAYS = "ARRAY(SELECT id FROM pts ORDER BY id), ARRAY(SELECT geom FROM pts ORDER BY id)"
LABEL_CALLS = (
    "cluster('pts', 1, 3)",
    "cluster('pts'::regclass, '1m', 3, time_column => 'id', time_eps => 9)",
    "cluster_query('TABLE pts', 1, 3)",
    f"cluster_array({ARRAYS}, '1m', 3)",
    f"cluster_array({ARRAYS}, 1, 3, times => array_fill(now(), '{{8}}'), time_eps => interval '1 day')",
)


@pytest.mark.usefixtures("pts")
def test_views_on_earlier_signatures_keep_working(db):
    current = Release.load_current()
    functions = tuple(APPENDED_PARAMETERS.sub("", text) for text in current.functions)
    assert functions != current.functions
    db.execute(replace(current, migrations=current.migrations[:6], functions=functions).build_install_script())
    for number, call in enumerate(LABEL_CALLS):
        db.execute(f"CREATE VIEW view_{number} AS SELECT * FROM pgdbscan.{call}")
    db.execute("CREATE MATERIALIZED VIEW stored AS SELECT * FROM pgdbscan.cluster('pts', 1, 3) WITH NO DATA")
    db.execute("CREATE VIEW sweep AS SELECT * FROM pgdbscan.suggest('pts', 3)")
    db.execute("CREATE VIEW hierarchy AS SELECT * FROM pgdbscan.hdbscan('pts', 3)")

    pgdbscan.install(db)
    for number in range(len(LABEL_CALLS)):
        assert sorted(db.execute(f"TABLE view_{number}")) == PTS_EXPECTED_ROWS
    db.execute("REFRESH MATERIALIZED VIEW stored")
    assert sorted(db.execute("TABLE stored")) == PTS_EXPECTED_ROWS
    assert db.execute("TABLE sweep").fetchall() == db.execute("SELECT * FROM pgdbscan.suggest('pts', 3)").fetchall()
    with pytest.raises(Exception, match="pgdbscan hdbscan"):  # The call reaches the check for PL/Python.
        db.execute("TABLE hierarchy")

    upgraded = [row for row in snapshot_catalog(db) if "_pre_0007_" not in row[0]]
    db.execute("DROP MATERIALIZED VIEW stored; DROP VIEW view_0, view_1, view_2, view_3, view_4, sweep, hierarchy")
    pgdbscan.install(db, uninstall=True)
    assert fetch_value(db, "SELECT to_regnamespace('pgdbscan')") is None
    pgdbscan.install(db)
    assert snapshot_catalog(db) == upgraded
