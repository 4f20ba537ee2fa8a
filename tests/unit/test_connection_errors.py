"""Errors for a db argument that yields no connection."""

from urllib.parse import quote

import pytest

import pgdbscan


def test_db_of_an_invalid_type_is_rejected():
    with pytest.raises(pgdbscan.InputError, match="connection string"):
        pgdbscan.cluster(None, "pts", 1, 3)


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://me:hunter2@/db?host={}",
        "postgresql://me:hunter2%zz@/db?host={}",
        "postgresql://me:hunter2/hunter2@/db?host={}",
        "postgresql://me:hunter2/a%40b@?host={}",
        "postgresql://me:hunter2/db?host={}",
        "postgresql+psycopg://me:hunter2@/db?host={}&absent=1",
        "mysql://me:hunter2@/db?host={}",
        "host={} password=hunter2",
        "host={} password=my hunter2",
        "host={} password='hunter2",
    ],
)
def test_failed_connection_does_not_show_the_password(tmp_path, template):
    with pytest.raises(pgdbscan.Error) as exc_info:
        pgdbscan.cluster(template.format(quote(str(tmp_path), safe="") if "://" in template else tmp_path), "pts", 1, 3)
    assert "hunter2" not in f"{exc_info.value!r} {exc_info.value.__cause__!r}"
    assert exc_info.value.hint
