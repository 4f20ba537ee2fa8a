"""After random edits, an incremental refresh matches the oracle, whether Python or SQL runs it."""

import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import psycopg
import pytest
from support import oracle, strategies
from support.helpers import fetch_labels, fetch_value
from support.interfaces import refresh_in_sql

import pgdbscan

ROUND_COUNT = int(os.environ.get("PGDBSCAN_TEST_EXAMPLES", "20")) // 4
SPAN = 9
SMALL_TEMPLATES = [strategies.LINEAR_TEMPLATES[index] for index in (0, 1, 4, 4, 4, 10)]
SPHEROID_OPTIONS = {"predicate": oracle.SPHEROID}


@dataclass
class Scenario:
    options: dict = field(default_factory=dict)
    column_type: str = "geometry(Point)"
    to_coordinates: object = strategies.make_planar_lattice(0.2, -0.3, 1)
    templates: list = field(default_factory=lambda: strategies.LINEAR_TEMPLATES[:1])
    eps: float = 1.5
    oracle_options: dict = field(default_factory=dict)
    key: str = "id"
    span: int = SPAN
    is_partitioned: bool = False


SCENARIOS = {
    "points": Scenario(),
    "ties": Scenario(eps=1, span=6),
    "column": Scenario({"column": "cluster_id", "kind_column": "kind", "where": "w > 0"}),
    "every option": Scenario(
        {
            "where": "w < 3",
            "group_by": ["g"],
            "weight": "w",
            "time": "t",
            "time_eps": "1h",
            "include": "geom",
        },
        span=6,
    ),
    "minimum size": Scenario({"min_cluster_size": 6}, span=11),
    "dbscan*": Scenario({"border": False, "min_cluster_size": 2}),
    "composite key, partitioned": Scenario(key="id, name", is_partitioned=True),
    "geometries": Scenario({"min_cluster_size": 4}, "geometry", templates=SMALL_TEMPLATES, eps=0.9, span=18),
    "antimeridian": Scenario(
        {},
        "geometry(Point, 4326)",
        strategies.make_lonlat_lattice(180, 0, 0.01),
        eps=1700,
        oracle_options=SPHEROID_OPTIONS,
    ),
    "pole": Scenario(
        {},
        "geometry(Point, 4326)",
        strategies.make_lonlat_lattice(0, 90, 0.01),
        eps=1200,
        oracle_options=SPHEROID_OPTIONS,
        span=12,
    ),
    "geography": Scenario(
        {}, "geography(Point)", strategies.make_lonlat_lattice(-180, 5, 0.01), eps=1700, oracle_options=SPHEROID_OPTIONS
    ),
    "geography geometries": Scenario(
        {}, "geography", strategies.make_lonlat_lattice(180, 5, 0.01), SMALL_TEMPLATES, 900, SPHEROID_OPTIONS, span=18
    ),
}


class RandomEditor:
    """Creates the table pts, and applies random edits to it."""

    def __init__(self, scenario, seed):
        self.scenario, self.rng = scenario, random.Random(seed)

    def create_table(self, db):
        partitioning = "PARTITION BY HASH (id)" if self.scenario.is_partitioned else ""
        db.execute(f"""CREATE TABLE pts (id integer, name text DEFAULT 'a,"b',
            geom {self.scenario.column_type},
            w real, g text, t timestamptz, note text, PRIMARY KEY ({self.scenario.key})) {partitioning}""")
        for part in range(2 * self.scenario.is_partitioned):
            db.execute(f"CREATE TABLE part{part} PARTITION OF pts FOR VALUES WITH (MODULUS 2, REMAINDER {part})")
        db.execute("CREATE INDEX ON pts USING gist (geom)")
        for _ in range(130):
            self.insert_row(db)

    def generate_row(self):
        rng, span = self.rng, self.scenario.span
        template, offsets = rng.choice(self.scenario.templates)
        i, j = rng.randint(-span, span), rng.randint(-span, span)
        geometry = template.format(
            *("{!r} {!r}".format(*self.scenario.to_coordinates(i + di, j + dj)) for di, dj in offsets)
        )
        return {
            "id": rng.randrange(10**6),
            "geom": geometry if rng.random() < 0.95 else rng.choice(strategies.EMPTY_POINTS),
            "w": rng.choice([0, 0.7, 1, 1, 2, 2, 3, None]),
            "g": rng.choice(["a", "a", None]),
            "t": f"2024-01-01 0{rng.randrange(3)}:00Z",
            "note": str(rng.random()),
        }

    def insert_row(self, db):
        values = self.generate_row()
        placeholders = ", ".join(f"%({name})s" for name in values)
        db.execute(f"INSERT INTO pts ({', '.join(values)}) VALUES ({placeholders}) ON CONFLICT DO NOTHING", values)

    def apply_edit(self, db):
        table = self.rng.choice(["pts", "part0", "part1"]) if self.scenario.is_partitioned else "pts"
        selected_id = f"(SELECT min(id) FROM {table} WHERE id >= {self.rng.randrange(10**6)})"
        action = self.rng.choice(["insert", "insert", "delete", "delete", "geom", "geom", *self.generate_row()])
        if action == "insert":
            self.insert_row(db)
        elif action == "delete":
            db.execute(f"DELETE FROM {table} WHERE id = {selected_id}")
        else:
            table = "pts" if action == "id" else table  # the row may move to another partition
            db.execute(f"UPDATE {table} SET {action} = %s WHERE id = {selected_id}", [self.generate_row()[action]])


def cluster_and_track(db, scenario):
    eps = f"{scenario.eps}m" if scenario.oracle_options else scenario.eps
    output = {} if "column" in scenario.options else {"into": "labels"}
    result = pgdbscan.cluster(db, "pts", eps, 3, **output, **scenario.options)
    assert pgdbscan.track(db, result.output).tracked
    return result


def compute_expected_labels(db, scenario):
    ignored = ("column", "kind_column", "include")
    options = {name: value for name, value in scenario.options.items() if name not in ignored}
    return oracle.label_table(db, "pts", scenario.eps, 3, **scenario.oracle_options, **options)


def fetch_current_labels(db, scenario):
    if "column" in scenario.options:
        return fetch_labels(db, "(SELECT * FROM pts WHERE cluster_id IS NOT NULL OR kind IS NOT NULL) AS labeled")
    return fetch_labels(db)


@pytest.mark.parametrize("name", SCENARIOS)
def test_each_refresh_equals_a_full_run(db, name):
    scenario, editor = SCENARIOS[name], RandomEditor(SCENARIOS[name], name)
    editor.create_table(db)
    initial_result = cluster_and_track(db, scenario)
    ids_used, partial_refresh_count = initial_result.clusters, 0
    for round_index in range(max(ROUND_COUNT, 2)):
        for _ in range(editor.rng.choice([1, 2, 4, 12])):
            editor.apply_edit(db)
        before = fetch_current_labels(db, scenario)
        expected, ids_used = oracle.keep_ids(before, compute_expected_labels(db, scenario), ids_used)
        if round_index % 2:
            result = refresh_in_sql(db, initial_result.output)
        else:
            result = pgdbscan.refresh(db, initial_result.output, engine=editor.rng.choice(["auto", "index"]))
        assert result.incremental, result.reason
        assert fetch_current_labels(db, scenario) == expected
        old_ids, new_ids = ({cluster for _, cluster, _ in rows} for rows in (before, expected))
        assert (result.born, result.retired) == (
            sorted(new_ids - old_ids),
            sorted(old_ids - new_ids - {None}),
        )
        partial_refresh_count += result.reclustered < len(expected) * 0.9
    assert partial_refresh_count
    if "column" not in scenario.options:  # Each refresh derived these counts from those of the one before.
        status, kinds = pgdbscan.get_status(db, "labels"), [kind for _, _, kind in expected]
        assert (status.rows, status.clusters) == (len(kinds), len(new_ids - {None}))
        assert (status.noise, status.skipped) == (kinds.count("noise"), kinds.count("skipped"))
    if "include" in scenario.options:
        assert not fetch_value(db, "SELECT bool_or(a.geom::text <> b.geom::text) FROM pts a JOIN labels b USING (id)")


@pytest.mark.parametrize("name", ["points", "column"])
def test_no_change_is_lost_among_writers_and_other_refreshes(db, dsn, name):
    scenario, stop = SCENARIOS[name], threading.Event()
    RandomEditor(scenario, name).create_table(db)
    output = cluster_and_track(db, scenario).output

    def write_until_stopped(seed):
        editor = RandomEditor(scenario, seed)
        with psycopg.connect(dsn) as connection:
            while not stop.wait(0.01):
                editor.apply_edit(connection)
                stop.wait(editor.rng.choice([0, 0, 0.2]))  # so that commit order differs from write order
                connection.commit()

    def refresh_repeatedly(refresh):
        with psycopg.connect(dsn, autocommit=True) as connection:
            return [refresh(connection, output).incremental for _ in range(ROUND_COUNT)]

    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(write_until_stopped, seed) for seed in range(2)]
        try:
            refreshers = [pool.submit(refresh_repeatedly, refresh) for refresh in (pgdbscan.refresh, refresh_in_sql)]
            assert all(all(refresher.result()) for refresher in refreshers)
        finally:
            stop.set()
        for writer in writers:
            writer.result()
    assert pgdbscan.refresh(dsn, output).incremental
    actual = fetch_current_labels(db, scenario)
    assert oracle.keep_ids(actual, compute_expected_labels(db, scenario), 10**6)[0] == actual
