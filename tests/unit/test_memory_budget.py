"""Parsing memory_limit, and detecting the available memory."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pgdbscan
from pgdbscan.common import memory


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("2GB", 2 * 10**9),
        ("400 mb", 4 * 10**8),
        ("1.5GiB", 3 * 2**29),
        ("1t", 10**12),
        (3e8, 3 * 10**8),
        ("12", 12),
    ],
)
def test_size_strings_are_parsed(text, size):
    assert memory.parse_size(text) == size


@given(st.text("0123456789.,-e kKMGTPiBb\n٣", max_size=8) | st.floats() | st.integers() | st.booleans())
def test_any_memory_limit_is_parsed_or_rejected(limit):
    try:
        assert memory.compute_memory_budget(limit) >= 30e6
    except pgdbscan.InputError as error:
        assert "memory_limit" in error.message


def test_default_budget_is_half_of_the_free_container_memory(tmp_path, monkeypatch):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text("0::/outer/inner\n")
    (tmp_path / "sys/fs/cgroup/outer/inner").mkdir(parents=True)
    (tmp_path / "sys/fs/cgroup/outer/inner/memory.max").write_text("max\n")
    resident_bytes = max(memory.psutil.Process().memory_info().rss, memory.BASE_MEMORY_BYTES)
    (tmp_path / "sys/fs/cgroup/outer/memory.max").write_text(f"{resident_bytes + 400 * 10**6}\n")
    monkeypatch.setattr(memory, "_ROOT", tmp_path)
    assert memory.compute_memory_budget(None) == pytest.approx(200e6, rel=0.05)


@pytest.mark.parametrize(
    ("controller", "limit_file", "usage_file", "prefix"),
    [
        ("", "memory.max", "memory.current", ""),
        ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    ],
)
def test_other_processes_in_a_container_reduce_free_memory(
    tmp_path, monkeypatch, controller, limit_file, usage_file, prefix
):
    cgroup_directory = tmp_path / "sys/fs/cgroup" / controller
    cgroup_directory.mkdir(parents=True)
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(f"0:{controller}:/\n")
    (cgroup_directory / limit_file).write_text("16000000000\n")
    (cgroup_directory / usage_file).write_text("15900000000\n")
    (cgroup_directory / "memory.stat").write_text(f"{prefix}active_file 100000000\n{prefix}inactive_file 200000000\n")
    monkeypatch.setattr(memory, "_ROOT", tmp_path)
    assert memory.compute_memory_budget(None) == 200 * 10**6
