import asyncio
import contextlib
import os
import signal
import stat
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import psycopg
import pytest

import pgdbscan
from pgdbscan import local
from pgdbscan.local.layout import get_layout

CLI_PATH = str(Path(sys.executable).with_name("pgdbscan"))
START_COMMAND = [sys.executable, "-c", "import pgdbscan.local; print(pgdbscan.local.start())"]


@contextlib.contextmanager
def create_temporary_home(name="home"):
    with tempfile.TemporaryDirectory(dir="/tmp") as parent, pytest.MonkeyPatch.context() as patch:
        Path(parent).chmod(0o711)
        patch.setenv("PGDBSCAN_HOME", f"{parent}/{name}")
        try:
            yield get_layout()
        finally:
            local.stop()


@pytest.fixture
def empty_layout():
    with create_temporary_home() as layout:
        yield layout


def execute_query(query):
    with psycopg.connect(local.url()) as connection:
        cursor = connection.execute(query)
        return cursor.fetchone()[0] if cursor.description else None


def get_postmaster(layout):
    return psutil.Process(int(layout.pid_file.read_text().split()[0]))


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def kill_server(layout):
    processes = [get_postmaster(layout), *get_postmaster(layout).children()]
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    wait_until(lambda: all(map(has_exited, processes)))


class TestInstalled:
    """These tests share one installation, separate from the server of the other tests."""

    @pytest.fixture(scope="class")
    @staticmethod
    def layout():
        with create_temporary_home() as layout:
            yield layout

    @pytest.fixture(autouse=True)
    def start_server(self, layout):
        local.start()

    def test_postgis_finds_its_projections(self):
        assert execute_query("SELECT ST_X(ST_Transform(ST_Point(15, 50, 4326), 32633))") == pytest.approx(500_000)

    def test_text_is_unicode_and_commits_are_durable(self):
        assert execute_query("SELECT upper('zürich')") == "ZÜRICH"
        assert execute_query("SHOW fsync") == "on"

    def test_only_a_private_socket_listens(self, layout):
        directory = Path(execute_query("SHOW unix_socket_directories")).stat()
        assert execute_query("SHOW listen_addresses") == ""
        assert stat.S_IMODE(directory.st_mode) == 0o700
        assert directory.st_uid == get_postmaster(layout).uids().real
        assert get_postmaster(layout).username() not in ("root", "nobody")

    def test_world_accessible_socket_directory_is_rejected(self, layout):
        local.stop()
        layout.socket_directory.mkdir()
        layout.socket_directory.chmod(0o777)
        with pytest.raises(pgdbscan.Error, match="accessible to other users"):
            local.start()
        layout.socket_directory.rmdir()

    def test_data_persists_after_a_stop(self):
        execute_query("CREATE TABLE kept AS SELECT 7")
        assert local.stop()
        assert not local.is_running()
        assert not local.stop()
        local.start()
        assert execute_query("TABLE kept") == 7

    def test_data_persists_after_a_crash(self, layout):
        execute_query("CREATE TABLE survivor AS SELECT 7")
        kill_server(layout)
        assert not local.is_running()
        local.start()
        assert execute_query("TABLE survivor") == 7

    def test_stale_pid_file_does_not_affect_an_unrelated_process(self, layout):
        kill_server(layout)
        owner = layout.data_directory.stat().st_uid
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE, user=owner) as unrelated_process:
            _, *other_lines = layout.pid_file.read_text().splitlines(keepends=True)
            layout.pid_file.write_text("".join([f"{unrelated_process.pid}\n", *other_lines]))
            assert not local.stop()
            local.start()
            assert execute_query("SELECT 1") == 1
            assert unrelated_process.poll() is None

    def test_server_that_lost_its_socket_is_restarted(self, layout):
        layout.socket.unlink()
        local.start()
        assert execute_query("SELECT 1") == 1

    def test_failed_start_quotes_the_log(self, layout):
        local.stop()
        settings = layout.data_directory / "postgresql.auto.conf"
        settings.write_text("no_such_setting = 1\n")
        with pytest.raises(pgdbscan.Error, match="no_such_setting"):
            local.start()
        settings.write_text("")

    def test_finding_a_running_server_imports_no_heavy_dependencies(self):
        code = "import sys, pgdbscan.local; pgdbscan.local.start(); print(*sys.modules)"
        modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
        assert not {"asyncio", "numpy", "psutil", "psycopg", "rattler"} & set(modules)

    def test_command_line_prints_only_the_url_on_stdout(self):
        for command, stdout, is_running in [
            ("stop", "", False),
            ("url", f"{local.url()}\n", False),
            ("start", f"{local.url()}\n", True),
            ("url", f"{local.url()}\n", True),
        ]:
            assert subprocess.check_output([CLI_PATH, "local", command], text=True) == stdout
            assert local.is_running() == is_running


def test_concurrent_first_starts_share_one_server(empty_layout):
    starts = [subprocess.Popen(START_COMMAND, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    assert [start.communicate()[0].strip() for start in starts] == [local.url()] * 3
    assert empty_layout.log_file.read_text().count("ready to accept connections") == 1


def test_start_recovers_from_a_killed_install_and_a_killed_initdb(empty_layout):
    for partial_path_pattern in ("postgis-*/lib", "unfinished-*/base/1"):
        with subprocess.Popen(START_COMMAND, start_new_session=True) as start:
            wait_until(lambda: any(empty_layout.directory.glob(partial_path_pattern)))  # noqa: B023
            os.killpg(start.pid, signal.SIGKILL)
        assert not empty_layout.data_directory.exists()
    local.start()
    assert execute_query("SELECT postgis_lib_version()").startswith("3.6.")
    assert not any(empty_layout.directory.glob("unfinished-*"))


def test_home_with_special_characters_and_a_strict_umask():
    with create_temporary_home("Zoë's data, 100% " + "long " * 25 + "name"):
        subprocess.run(START_COMMAND, umask=0o077, check=True)
        assert execute_query("SELECT ST_X(ST_Transform(ST_Point(15, 50, 4326), 32633))") == pytest.approx(500_000)


def test_first_start_in_a_notebook_reports_progress_and_prints_nothing(empty_layout, capfd):
    reports = []

    async def run_notebook_cell():
        local.start(lambda *report: reports.append(report))

    asyncio.run(run_notebook_cell())
    installed = [(done, total) for step, done, total in reports if step.startswith("Installing")]
    assert len(installed) > 10
    assert max(installed)[0] == max(installed)[1]
    assert capfd.readouterr() == ("", "")


def test_unusable_home_names_the_variable_to_change(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    for name in ("file/home", "$money", "long/" * 50):
        monkeypatch.setenv("PGDBSCAN_HOME", str(tmp_path / name))
        with pytest.raises(pgdbscan.Error, match="PGDBSCAN_HOME"):
            local.start()
