"""What every command offers a scheduler."""

import json
import signal
import sys
import tomllib
from unittest import mock

import pytest
import typer
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from support.helpers import REPOSITORY_ROOT

import pgdbscan
from pgdbscan.cli import app, main

CLUSTER = ["cluster", "pts", "--eps", "1", "--minpoints", "3"]
VERSION = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]["version"]


@pytest.fixture
def run_command(monkeypatch, capsys, dsn):
    """A function that runs a command in process, and returns its exit status, stdout and stderr."""
    monkeypatch.setenv("PGDBSCAN_DSN", dsn)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["pgdbscan", *arguments])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["unknown"], "No such command"),
        (["cluster", "pts"], "Missing option"),
        ([*CLUSTER, "--eps=2"], "--eps takes one value"),
        ([*CLUSTER, "--border", "--no-border"], "--border/--no-border takes one value"),
        (["metadata", "missing"], "missing"),
        (["track", "labels", "--dry-run"], "dry"),
    ],
)
def test_invalid_input_prints_one_object(run_command, arguments, message):
    status, output, stderr = run_command(*arguments, "--json")
    failure = json.loads(output)
    assert (status, failure["exit_status"], list(failure)) == (2, 2, ["error", "hint", "exit_status"])
    assert message in failure["error"]
    assert failure["error"] in stderr
    assert run_command(*arguments)[:2] == (2, "")


@pytest.mark.parametrize(
    ("side_effect", "expected_status", "message"),
    [
        (pgdbscan.DatabaseError("connection lost"), 1, "connection lost"),
        (MemoryError, 1, "out of memory; nothing was written"),
        (KeyError("defect"), 1, "KeyError: 'defect'"),
        (KeyboardInterrupt, 130, "interrupted"),
        (lambda *_, **__: signal.getsignal(signal.SIGTERM)(signal.SIGTERM, None), 130, "interrupted"),
    ],
)
def test_other_failures_print_one_object(run_command, side_effect, expected_status, message):
    with mock.patch("pgdbscan.api.cluster.cluster", side_effect=side_effect):
        status, output, _ = run_command(*CLUSTER, "--json")
    assert json.loads(output) == {"error": message, "hint": mock.ANY, "exit_status": expected_status}
    assert status == expected_status


def test_every_command_has_the_common_options():
    commands = typer.main.get_command(app).commands
    for command in [*commands.pop("local").commands.values(), *commands.values()]:
        flags = [flag for parameter in command.params for flag in parameter.opts]
        assert flags.count("--json") == flags.count("--verbose") == 1, command.name


def test_verbose_logs_to_stderr_without_the_password(run_command, dsn, pts):
    password = conninfo_to_dict(dsn).get("password", "secret-value")
    arguments = [*CLUSTER, "--dry-run", "--json", "--dsn", make_conninfo(dsn, password=password)]
    status, output, stderr = run_command(*arguments, "--verbose")
    assert (status, json.loads(output)["dry_run"]["rows"]) == (0, 8)
    assert all(text in stderr for text in ("connected to", "step: clustering", "2 clusters in 8 rows"))
    assert "secret-value" not in stderr
    assert run_command(*arguments)[2] == ""


def test_versions(run_command, db):
    assert pgdbscan.__version__ == VERSION
    assert run_command("--version") == (0, f"pgdbscan {VERSION}\n", "")
    assert json.loads(run_command("install", "--json")[1]) == {"previous_version": None, "version": VERSION}
    db.execute("CREATE OR REPLACE FUNCTION pgdbscan.version() RETURNS text LANGUAGE sql RETURN '0.1.0'")
    assert f"Installed pgdbscan {VERSION} over 0.1.0." in run_command("install")[1]
    installation = pgdbscan.install(db)
    assert (installation.previous_version, installation) == (VERSION, pgdbscan.install(None))
