"""Replacing an output file preserves its permissions."""

import pytest
from support.helpers import get_mode

import pgdbscan


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o400], ids=oct)
@pytest.mark.parametrize("suffix", ["csv", "shp", "svg"])
def test_overwrite_preserves_the_mode(db, pts, tmp_path, suffix, mode):
    pgdbscan.cluster(db, "pts", 1, 3, into="labels")
    write_output = pgdbscan.plot if suffix == "svg" else pgdbscan.export
    write_output(db, "labels", tmp_path / f"output.{suffix}")
    for path in tmp_path.iterdir():
        path.chmod(mode)
    write_output(db, "labels", tmp_path / f"output.{suffix}", overwrite=True)
    assert {get_mode(path) for path in tmp_path.iterdir()} == {mode}
