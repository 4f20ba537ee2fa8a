"""Fuzzed input yields a value or an error with a hint."""

import json
import os
import pickle
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.helpers import PTS_EXPECTED_ROWS, REPOSITORY_ROOT, fetch_labels, get_metadata_table
from support.strategies import concatenations

import pgdbscan

DURATION_FRAGMENTS = [*"0159.-+e :\0٣", "999999999999", "e999", "infinity", "min", "d", "mon", "ago", "P", "T", "@"]
MISSING = object()


def test_decoders_stay_in_bounds_on_mutated_bytes(db, tmp_path):
    geometries = [
        "POINT(1 2)",
        "POINT EMPTY",
        "LINESTRING ZM(0 0 0 0, 1 1 1 1)",
        "MULTIPOLYGON(((0 0, 9 0, 9 9, 0 0), (5 1, 8 1, 8 4, 5 1)))",
        "MULTISURFACE(CURVEPOLYGON(COMPOUNDCURVE(CIRCULARSTRING(0 0, 1 1, 2 0), (2 0, 0 0))))",
        "GEOMETRYCOLLECTION(MULTIPOINT(1 1), MULTILINESTRING((0 0, 1 1)), POLYGON EMPTY)",
        "MULTICURVE((0 0, 1 1))",
        "TIN(((0 0 0, 1 0 0, 1 1 0, 0 0 0)))",
        "POLYHEDRALSURFACE(((0 0 0, 1 0 0, 1 1 0, 0 0 0)))",
    ]
    query = """
        SELECT array_send(array_agg(id::bigint)), array_send(array_agg(id::float8)),
            string_agg(record_send(ROW(id, 'key' || id)), ''),
            string_agg(ST_AsEWKB(geom, 'NDR'), ''),
            string_agg(
                '\\x02'::bytea || ST_AsEWKB(ST_Envelope(geom), 'NDR') || ST_AsEWKB(ST_Point(0, 0), 'NDR'), '')
        FROM generate_series(1, 2) AS id, ST_SetSRID(%s::geometry, 4326) AS geom"""
    chunks = []
    for geometry in geometries:
        order, weight, key, *streams = db.execute(query, [geometry]).fetchone()
        chunks += [{"rank": order, "weight": weight, "key": key, "wkb": wkb} for wkb in streams]
    process = subprocess.run(
        [sys.executable, REPOSITORY_ROOT / "tests/support/decoder_fuzzer.py"],
        input=pickle.dumps(chunks),
        env=os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)},
        capture_output=True,
    )
    assert process.returncode == 0, process.stderr.decode()
    assert json.loads(process.stdout).keys() == {"decoded", "InputError", "DatabaseError"}


@pytest.mark.parametrize("column", ["now()", "id", "id / 2.0"])
def test_any_duration_is_parsed_or_rejected(db, pts, column):
    @settings(max_examples=15)
    @given(concatenations(DURATION_FRAGMENTS) | st.floats() | st.timedeltas())
    def check_duration(duration):
        try:
            pgdbscan.cluster(db, "pts", 1, 3, derive={"t": column}, time="t", time_eps=duration)
        except pgdbscan.InputError as error:
            assert "time_eps" in error.message and error.hint

    check_duration()


@pytest.mark.parametrize(
    ("entry", "value"),
    [
        ("min_cluster_size", None),
        ("minpoints", 1.5),
        ("minpoints", "x"),
        ("border", "no"),
        ("unit", None),
        ("key", [1]),
        ("key", MISSING),
        ("derive", ["x"]),
        ("space", 1),
        ("ids_used", -1),
        ("source", "a b"),
        ("filtre", "id > 3"),
    ],
    ids=lambda value: "missing" if value is MISSING else str(value),
)
def test_corrupted_run_metadata_is_rejected_until_a_run_replaces_it(db, pts, tmp_path, entry, value):
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    section = "run" if entry == "ids_used" else "parameters"
    run_metadata = pgdbscan.read_metadata(db, "labels")[section] | {entry: value}
    corrupted_json = json.dumps(
        {name: stored_value for name, stored_value in run_metadata.items() if stored_value is not MISSING}
    )
    db.execute(f"UPDATE {get_metadata_table(db)} SET value = %s WHERE name = %s", [corrupted_json, section])
    for command, *arguments in (
        [pgdbscan.refresh],
        [pgdbscan.summarize],
        [pgdbscan.export, tmp_path / "labels.csv"],
    ):
        with pytest.raises(pgdbscan.InputError, match=f'damaged: "(run.)?{entry}"'):
            command(db, "labels", *arguments)
    pgdbscan.cluster(db, "pts", 1, 3, into="labels", overwrite=True)
    pgdbscan.refresh(db, "labels")
    assert fetch_labels(db) == PTS_EXPECTED_ROWS
