import inspect
import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict
from support.helpers import PTS_EXPECTED_ROWS, fetch_columns, fetch_labels, snapshot_database

import pgdbscan
from pgdbscan.cli import main

REQUIRED_FLAGS = ["--eps", "1m", "--minpoints", "3"]


@pytest.fixture
def run_cli(monkeypatch, capsys, dsn, pts):
    """A function that runs `pgdbscan cluster` in process, and returns its exit status, stdout and stderr."""
    monkeypatch.setenv("PGDBSCAN_DSN", dsn)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["pgdbscan", "cluster", *arguments])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capsys.readouterr()

    return run


def test_run_prints_a_summary(db, run_cli):
    status, output, stderr = run_cli("pts", *REQUIRED_FLAGS, "--into", "labels")
    assert (status, stderr) == (0, "")
    assert "2 clusters in 8 rows" in output
    assert "public.labels" in output
    assert fetch_labels(db) == PTS_EXPECTED_ROWS


def test_json_is_one_object_without_the_arrays(run_cli):
    status, output, _ = run_cli("--query", "SELECT * FROM pts WHERE id % 8 > 0", *REQUIRED_FLAGS, "--json")
    result = json.loads(output)
    assert status == 0
    assert result.pop("seconds") > 0
    assert result.pop("lookups") >= 0
    assert result == {
        "tiles": 1,
        **dict.fromkeys(["born", "merged", "split", "retired"]),
        "rows": 7, "clusters": 2, "noise": 1, "skipped": 0, "engine": "grid", "measure": "planar",
        "warnings": [], "output": None, "invalid_rows": {},
    }  # fmt: skip


def test_every_option_has_a_flag(run_cli):
    _, output, _ = run_cli("--help")
    for name in inspect.signature(pgdbscan.cluster).parameters.keys() - {
        "db",
        "source",
        "progress",
        "executor",
    }:
        assert f"--{name.replace('_', '-')} " in output


def test_flags_are_passed_as_parameters(db, run_cli):
    flags = """--into labels --include geom --geom geom --key id --key one --where id<>9 --derive one=1
        --derive same=1=1 --group-by same --weight one --time one --time-eps 0 --z one --no-border
        --min-cluster-size 1 --measure planar --engine index --jobs 1 --overwrite --json"""
    status, output, _ = run_cli("pts", *REQUIRED_FLAGS, *flags.split())
    assert (status, json.loads(output)["engine"], json.loads(output)["noise"]) == (0, "index", 5)
    assert pgdbscan.read_metadata(db, "labels")["parameters"] == {
        "space": {"srid": 32632, "measure": "planar"},
        "source": "public.pts", "eps": 1, "unit": "m", "minpoints": 3, "include": ["geom"],
        "geom": "geom", "key": ["id", "one"], "filter": "id<>9", "derive": {"one": "1", "same": "1=1"},
        "group_by": ["same"], "weight": "one", "time": "one", "time_eps": "0", "z": "one", "border": False,
        "min_cluster_size": 1, "measure": "planar",
    }  # fmt: skip


def test_columns_can_be_written(db, run_cli):
    assert run_cli("pts", *REQUIRED_FLAGS, "--column", "c", "--kind-column", "k")[0] == 0
    assert fetch_columns(db, "pts")[2:] == ["c integer", "k text"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent", *REQUIRED_FLAGS], "no table or view named absent"),
        (REQUIRED_FLAGS, "either a table or --query"),
        (["pts", "--query", "TABLE pts", *REQUIRED_FLAGS], "either a table or --query"),
        (["pts", "--eps=-1", "--minpoints=3"], "eps must be"),
        (["pts", "--eps=nan", "--minpoints=3"], "eps must be"),
        (["pts", "--eps=1", "--minpoints=0"], "minpoints must be"),
        (["pts", "--eps=1", "--minpoints=few"], "--minpoints"),
        (["pts", "--minpoints=3"], "--eps"),
        (["pts", *REQUIRED_FLAGS, "--use-z"], "has no Z"),
        (["pts", *REQUIRED_FLAGS, "--derive", "id + 1"], "has no name"),
        (["pts", *REQUIRED_FLAGS, "--derive", "a=1", "--derive", "a=2"], "twice"),
        (["pts", *REQUIRED_FLAGS, "--where", "id > '\udcff'"], "where"),
        (["--query", "TABLE p\udcffs", *REQUIRED_FLAGS], "source"),
        (["p\udcffs", *REQUIRED_FLAGS], "source"),
        (["pts", *REQUIRED_FLAGS, "--dsn", "", "--local"], "Choose one"),
    ],
    ids=ascii,
)
def test_invalid_input_exits_with_2(db, run_cli, arguments, message):
    status, output, stderr = run_cli(*arguments, "--into", "labels", "--json")
    assert status == json.loads(output)["exit_status"] == 2
    assert stderr.count("Error: ") == 1
    assert message in stderr
    assert snapshot_database(db).keys() == {"pts"}


def test_dsn_flag_overrides_the_environment_and_a_failure_exits_with_1(run_cli, tmp_path):
    status, output, stderr = run_cli("pts", *REQUIRED_FLAGS, "--dsn", f"host={tmp_path} password=hunter2")
    assert (status, output) == (1, "")
    assert "--local" in stderr
    assert "hunter2" not in stderr


def test_libpq_variables_are_the_fallback(run_cli, dsn, monkeypatch):
    monkeypatch.delenv("PGDBSCAN_DSN")
    variables = {option.keyword.decode(): option.envvar for option in pq.Conninfo.get_defaults()}
    for name, value in conninfo_to_dict(dsn).items():
        monkeypatch.setenv(variables[name].decode(), value)
    assert run_cli("pts", *REQUIRED_FLAGS)[0] == 0


def test_terminal_gets_a_progress_bar_on_stderr(dsn, pts):
    controller_fd, terminal_fd = pty.openpty()
    program = [sys.executable, "-m", "pgdbscan", "cluster", "pts", *REQUIRED_FLAGS, "--json", "--dsn", dsn]
    with subprocess.Popen(
        program, stdout=subprocess.PIPE, stderr=terminal_fd, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(terminal_fd)
        terminal_output = b""
        with suppress(OSError):  # raised on Linux when the terminal closes
            while chunk := os.read(controller_fd, 4096):
                terminal_output += chunk
        os.close(controller_fd)
        assert json.load(process.stdout)["clusters"] == 2
    assert b"clustering" in terminal_output
