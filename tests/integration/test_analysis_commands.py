import json
import sys

import pytest
from support.helpers import fetch_labels

import pgdbscan
from pgdbscan.cli import main


@pytest.fixture
def run_cli(monkeypatch, capsys, db, dsn, pts, tmp_path):
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["pgdbscan", *arguments, "--dsn", dsn])
        with pytest.raises(SystemExit, check=lambda exit_info: exit_info.code == status):
            main()
        return "".join(capsys.readouterr())

    return run


def test_suggest(run_cli, tmp_path):
    arguments = "suggest", "pts", "--minpoints", "3"
    eps = json.loads(run_cli(*arguments, "--json"))["eps"]
    assert "2 clusters" in run_cli("cluster", "pts", "--minpoints", "3", "--eps", eps)
    assert "eps  clusters" in run_cli(*arguments, "--plot", "eps.png")
    assert (tmp_path / "eps.png").read_bytes().startswith(b"\x89PNG")
    assert "exists" in run_cli(*arguments, "--plot", "eps.png", status=2)


def test_summarize(run_cli):
    arguments = "summarize", "labels", "--aggregate", "mean=avg(id)", "--count-by", "id"
    first = json.loads(run_cli(*arguments, "--json"))["clusters"][0]
    assert (first["mean"], first["center"], first["id_counts"]) == (2, [1, 5], {"1": 1, "2": 1, "3": 1})
    assert "public.summary" in run_cli(*arguments, "--into", "summary")


def test_assign(run_cli, db):
    assert "1 assigned" in run_cli("assign", "labels", "--query", "SELECT * FROM pts WHERE id = 4", "--into", "placed")
    assert fetch_labels(db, "placed") == [(4, 1, "border")]


def test_plot(run_cli):
    assert "2 clusters in 7 rows" in run_cli("plot", "labels", "map.png")
    assert json.loads(run_cli("plot", "labels", "map.png", "--overwrite", "--json"))["path"] == "map.png"


def test_missing_extra_is_reported(run_cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "bokeh", None)
    assert '"plot" extra' in run_cli("plot", "labels", "map.html", status=1)
