"""write_files sets file modes, and preserves existing content when storage fails."""

import errno
import os
import stat
from unittest import mock

import pytest
from support.helpers import get_mode

import pgdbscan
from pgdbscan.common import paths


def test_new_file_has_the_default_mode(tmp_path):
    (tmp_path / "reference").touch()
    paths.write_files({tmp_path / "output": b"new"})
    assert get_mode(tmp_path / "output") == get_mode(tmp_path / "reference")


def test_temporary_file_is_private_from_its_creation(tmp_path):
    (tmp_path / "output").touch(0o600)
    open_file, modes = os.open, []

    def record_mode(*arguments):
        descriptor = open_file(*arguments)
        modes.append(stat.S_IMODE(os.fstat(descriptor).st_mode))
        return descriptor

    with mock.patch("os.open", record_mode):
        paths.write_files({tmp_path / "output": b"new"})
    assert modes == [0o600]


def test_full_disk_is_not_an_input_error(tmp_path):
    (tmp_path / "output").write_bytes(b"old")
    disk_full = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    with mock.patch("os.open", side_effect=disk_full), pytest.raises(pgdbscan.Error) as caught:
        paths.write_files({tmp_path / "output": b"new"})
    assert not isinstance(caught.value, pgdbscan.InputError)
    assert "free space" in caught.value.hint
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
