"""The recipes in the docs, run unmodified on data whose result is known by construction."""

import re
import shlex
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from support.helpers import REPOSITORY_ROOT

import pgdbscan

PAGE = (REPOSITORY_ROOT / "docs" / "recipes.md").read_text()
RECIPES = dict(section.split("\n", 1) for section in PAGE.split("\n## ")[1:])
NOON = datetime(2024, 5, 1, 12, tzinfo=UTC)

# For each recipe, its table and the rows of its last query.
CASES = {
    "Hotspots per year": (
        """CREATE TABLE crimes AS SELECT row_number() OVER () AS id,
            make_timestamp(year, 6, 1, 0, 0, 0) AS seen, ST_Point(lon + n * 1e-5, 48, 4326) AS geom
        FROM (VALUES (2023, 11.0, 40), (2023, 11.1, 20), (2024, 11.0, 35), (2024, 11.1, 30))
            AS spots (year, lon, size), generate_series(1, size) AS n""",
        [(2023, 1, 40), (2024, 2, 65)],
    ),
    "Stops in a GPS track": (
        """CREATE TABLE fixes AS SELECT row_number() OVER () AS id, vehicle,
            timestamptz '2024-05-01 12:00Z' + n * interval '10s' AS at,
            ST_Point(11 + CASE WHEN n <= 30 OR n >= 120 THEN 0 ELSE n * 1e-3 END, 48, 4326) AS geom
        FROM (VALUES ('bus', 180), ('van', 100)) AS tracks (vehicle, last), generate_series(0, last) AS n""",
        [
            ("bus", NOON, timedelta(minutes=5)),
            ("bus", NOON + timedelta(minutes=20), timedelta(minutes=10)),
            ("van", NOON, timedelta(minutes=5)),
        ],
    ),
    "Earthquake sequences with depth": (
        """CREATE TABLE quakes AS SELECT row_number() OVER (ORDER BY size, n) AS id, depth_km,
            timestamptz '2024-05-01Z' + (day * 24 + n) * interval '1h' AS at,
            ST_Point(-122 + n * 1e-3, 37, 4326) AS geom
        FROM (VALUES (0, 5, 12), (0, 35, 15), (90, 5, 20), (200, 5, 9)) AS swarms (day, depth_km, size),
            generate_series(1, size) AS n""",
        [(0, 12), (1, 15), (2, 20)],
    ),
    "Settlements from buildings": (
        """CREATE TABLE buildings AS SELECT row_number() OVER (ORDER BY y, n) AS id, dwellings,
            ST_MakeEnvelope(5e5 + n * 60, 5e6 + y, 5e5 + n * 60 + 20, 5e6 + y + 10, 32632) AS geom
        FROM (VALUES (0, 2, 12), (40, 0, 3), (1000, 0, 15), (2000, 40, 1)) AS streets (y, dwellings, size),
            generate_series(1, size) AS n""",
        [(0, 15, 24)],
    ),
}


@pytest.mark.parametrize("title", RECIPES)
def test_recipe(db, dsn, title):
    create_statement, expected = CASES[title]
    db.execute(create_statement)
    pgdbscan.install(db)
    for language, code in re.findall(r"```(\w+)\n(.*?)```", RECIPES[title], re.DOTALL):
        if language == "python":
            exec(code, {"pgdbscan": pgdbscan, "db": dsn})
        elif language == "sh":
            command = shlex.split(code.replace("\\\n", ""))
            subprocess.run([sys.executable, "-m", *command, "--dsn", dsn], check=True)
        else:
            rows = db.execute(code).fetchall()
    assert rows == expected
