"""Restore the database objects that release 0.1.0 stored."""

from pathlib import Path

import psycopg

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "upgrade" / "0.1.0"
# The labels argument, and the query for its keys and cluster ids.
OUTPUTS = {
    name: f"SELECT id, cluster_id FROM {name} ORDER BY id"
    for name in ("plain_labels", "option_labels", "mercator_labels")
} | {
    f"public.column_points.{name}": f"SELECT id, {name} FROM column_points ORDER BY id"
    for name in ("cluster_with_kind", "cluster_without_kind")
}


def read_fixture(name):
    return (FIXTURE_DIRECTORY / name).read_text()


def restore_dumps(dsn, *names):
    with psycopg.connect(dsn, autocommit=True) as connection:  # A dump changes the session's settings.
        for name in names:
            connection.execute(read_fixture(name))
