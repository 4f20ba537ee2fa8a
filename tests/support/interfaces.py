"""The interfaces that cluster a table. The conformance tests run on each.

An interface takes (db, eps, minpoints, **options) with Python's option names, clusters the table pts,
and returns (id, cluster_id, kind) for each row, ordered by id.
"""

import os
import re
from functools import partial

import pytest

import pgdbscan
from support.helpers import fetch_labels, fetch_value, force_tiling, quote_identifier

# The directory from which the server's PL/Python imports this package. Unset without PL/Python.
SERVER_PYTHON_PATH = os.environ.get("PGDBSCAN_TEST_PYTHON_PATH")
LANGUAGES = ["plpgsql", "plpython"] if SERVER_PYTHON_PATH else ["plpgsql"]
HAS_ONLY_POINTS_QUERY = "SELECT coalesce(bool_and(ST_GeometryType(geom::geometry) = 'ST_Point'), true) FROM pts"


def cluster_in_python(engine, db, eps, minpoints, **options):
    if engine == "grid" and not fetch_value(db, HAS_ONLY_POINTS_QUERY):
        engine = "auto"  # which starts on the grid if the first row is a point
    with db.transaction(force_rollback=True):
        db.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")  # allows use of the table's index
        result = pgdbscan.cluster(db, "pts", eps, minpoints, into="labels", engine=engine, **options)
        rows = fetch_labels(db)
    assert engine in ("auto", result.engine)
    assert result.keys.tolist() == [key for key, _, _ in rows]
    assert result.labels.tolist() == [-1 if cluster is None else cluster for _, cluster, _ in rows]
    assert result.is_core.tolist() == [kind == "core" for _, _, kind in rows]
    return rows


def cluster_in_tiles(db, eps, minpoints, **options):
    """Cluster with tiles so small that most neighbor pairs cross a tile boundary. The engine varies."""
    row_count = fetch_value(db, "SELECT count(*) FROM pts")
    with force_tiling(max(row_count // 7, 2) if row_count < 100 else row_count // 3):
        return cluster_in_python("index" if row_count % 3 == 0 else "auto", db, eps, minpoints, **options)


def call_sql_function(db, function, *arguments, **options):
    """Call a stored function with Python's option names, and return its rows."""
    sql_names = {"where": "filter", "time": "time_column"}
    named_arguments = {sql_names.get(name, name): value for name, value in options.items() if value is not None}
    for name in {"key", "group_by", "include"} & named_arguments.keys():
        named_arguments[name] = (
            [named_arguments[name]] if isinstance(named_arguments[name], str) else named_arguments[name]
        )
    placeholders = ["%s"] * len(arguments) + [f'"{name}" => %s' for name in named_arguments]
    call = f"SELECT * FROM pgdbscan.{function}({', '.join(placeholders)})"
    return db.execute(call, [*arguments, *named_arguments.values()]).fetchall()


def cluster_in_sql(db, eps, minpoints, *, jobs=None, derive=None, **options):
    number, unit = re.fullmatch(r"(.*\d)([a-z]*)", str(eps)).groups()
    function, source = "cluster", "pts"
    if derive:
        derived_columns = ", ".join(f"{expression} AS {quote_identifier(name)}" for name, expression in derive.items())
        function, source = "cluster_query", f"SELECT *, {derived_columns} FROM pts"
    row_count = fetch_value(db, "SELECT count(*) FROM pts")
    with db.transaction():
        if row_count % 2:  # Three partitions of two bands each, without the time to start workers.
            db.execute(f"SET LOCAL pgdbscan.partition_rows = {row_count // 3 + 1}; SET LOCAL max_parallel_workers = 0")
        return sorted(call_sql_function(db, function, source, float(number), minpoints, unit=unit or None, **options))


def refresh_in_sql(db, labels, function="refresh", **options):
    """Call the stored function refresh or track, and return its row as Python's result."""
    [(*values, changes)] = call_sql_function(db, function, labels, **options)
    names = "output", "tracked", "incremental", "reason", "changed", "reclustered", "seconds"
    return pgdbscan.Refresh(**changes, **dict(zip(names, values, strict=True)))


def cluster_in_arrays(db, eps, minpoints, *, derive=None, where="true", group_by=(), **options):
    """Call cluster_array once for each group, with text keys, and number the clusters across the groups."""
    columns = "".join(f", {expression} AS {quote_identifier(name)}" for name, expression in (derive or {}).items())
    aggregates = {"keys": "lpad(id::text, 9, '0')", "geometries": "geom"}
    for name, option, cast in [("weights", "weight", "::text::float8"), ("times", "time", ""), ("heights", "z", "")]:
        if option in options:
            aggregates[name] = quote_identifier(options.pop(option)) + cast
    values = {"eps": eps, "minpoints": minpoints, **options}
    arguments = [f"{name} => {name}" for name in aggregates] + [f"{name} => %({name})s" for name in values]
    query = f"""
        WITH arrays AS (
            SELECT min(id) AS group_id, {", ".join(f"array_agg({sql}) AS {name}" for name, sql in aggregates.items())}
            FROM (SELECT * {columns} FROM pts) AS pts WHERE {where.replace("%", "%%")}
            GROUP BY ({", ".join(map(quote_identifier, group_by))})),
        labels AS (
            SELECT *, min(id) FILTER (WHERE kind = 'core') OVER (PARTITION BY group_id, cluster_id) AS first_core
            FROM arrays, pgdbscan.cluster_array({", ".join(arguments)}))
        SELECT id::integer, CASE WHEN cluster_id IS NOT NULL THEN dense_rank() OVER (ORDER BY first_core) - 1 END, kind
        FROM labels ORDER BY 1"""
    return db.execute(query, values).fetchall()


def install_functions(db, *, plpython=False):
    pgdbscan.install(db, plpython=plpython, python_path=SERVER_PYTHON_PATH if plpython else ())


def mark_interfaces(names):
    """Return test parameters, with the marker that installs the stored functions for an interface that calls them."""
    languages = {"sql": "plpgsql", "array": "plpgsql", "plpython": "plpython"}
    markers = {name: pytest.mark.installed(language) for name, language in languages.items()}
    return [pytest.param(name, marks=markers.get(name, ())) for name in names]


INTERFACES = {
    "sql": cluster_in_sql,
    "index": partial(cluster_in_python, "index"),
    "grid": partial(cluster_in_python, "grid"),
    "tiles": cluster_in_tiles,
}
if SERVER_PYTHON_PATH:
    INTERFACES["plpython"] = cluster_in_sql
# cluster_array shares the SQL engine, so only the tests that ask for it run on it.
ALL_INTERFACES = INTERFACES | {"array": cluster_in_arrays}
