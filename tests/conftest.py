"""Fixtures for a PostGIS server, and for scratch databases and roles on it."""

import contextlib
import functools
import os
import signal
import tempfile
from pathlib import Path

import docker
import psycopg
import pytest
import sqlalchemy as sa
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict
from support.databases import InstalledDatabase, create_postgis_database, create_scratch_database, drop_test_objects
from support.helpers import PTS_X, TERMINATE_OTHER_CONNECTIONS, fetch_value, generate_unique_name
from support.installation import run_server_command
from support.interfaces import ALL_INTERFACES, INTERFACES, SERVER_PYTHON_PATH, mark_interfaces

import pgdbscan.local

# A shell starts a background job with SIGINT ignored, which the commands that tests interrupt would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "pgdbscan",
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("pgdbscan")
# Hypothesis also draws numbers that it finds in imported modules, which depend on the order of tests.
providers._get_local_constants = providers.Constants


def pytest_runtest_setup(item):
    marker = item.get_closest_marker("installed")
    if marker and marker.args == ("plpython",) and not SERVER_PYTHON_PATH:
        pytest.skip("needs PGDBSCAN_TEST_PYTHON_PATH")


@pytest.fixture(scope="session", autouse=True)
def local_home():
    """Point the embedded server away from the user's own data, and stop it if a test started it."""
    # Not under tmp_path: pytest makes it private, and under root the server runs as another account.
    with (
        tempfile.TemporaryDirectory(prefix="pgdbscan-", dir="/tmp") as home,
        pytest.MonkeyPatch.context() as patch,
    ):
        Path(home).chmod(0o711)
        patch.setenv("PGDBSCAN_HOME", home)
        patch.delenv("PGDBSCAN_DSN", raising=False)
        yield Path(home)
        pgdbscan.local.stop()


@pytest.fixture(scope="session")
def server_dsn(local_home):
    """A superuser's DSN. Without PGDBSCAN_TEST_DSN, each xdist worker starts its own server."""
    if configured_dsn := os.environ.get("PGDBSCAN_TEST_DSN"):
        yield configured_dsn
    elif is_docker_available():
        from testcontainers.community.postgres import PostgresContainer

        with PostgresContainer("postgis/postgis:18-3.6", driver=None) as container:
            yield container.get_connection_url()
    else:
        embedded_dsn = pgdbscan.local.start()
        with psycopg.connect(embedded_dsn, autocommit=True) as connection:
            connection.execute("ALTER SYSTEM SET fsync = off")  # The data directory is temporary.
            connection.execute("SELECT pg_reload_conf()")
        yield embedded_dsn


@pytest.fixture(scope="session")
def default_dsn(server_dsn):
    with create_postgis_database(server_dsn) as scratch_dsn:
        yield scratch_dsn


@pytest.fixture(scope="session")
def get_installed_database(server_dsn):
    """A function that returns the InstalledDatabase of a language, which its first call creates."""
    with contextlib.ExitStack() as stack:

        def create_installed_database(language):
            scratch_dsn = stack.enter_context(create_postgis_database(server_dsn))
            return stack.enter_context(contextlib.closing(InstalledDatabase(scratch_dsn, language)))

        yield functools.cache(create_installed_database)


@pytest.fixture
def installed_database(request, get_installed_database):
    """The InstalledDatabase of a test with the marker `installed`, otherwise None."""
    marker = request.node.get_closest_marker("installed")
    return marker and get_installed_database(*marker.args)


@pytest.fixture
def dsn(request, installed_database):
    """A scratch database with PostGIS."""
    return installed_database.dsn if installed_database else request.getfixturevalue("default_dsn")


@pytest.fixture
def db(dsn, installed_database):
    """An autocommit connection to `dsn`. Objects that the test creates are dropped afterwards."""
    if installed_database:
        yield installed_database.connection
        installed_database.reset()
        return
    with contextlib.closing(psycopg.connect(dsn, autocommit=True)) as connection:
        yield connection
    # On a new connection: the test may have left its own closed, in a transaction or in another role.
    with psycopg.connect(dsn, autocommit=True) as connection:
        drop_test_objects(connection)


@pytest.fixture
def sqlalchemy_engine(db, dsn):
    engine = sa.create_engine("postgresql+psycopg://", connect_args=conninfo_to_dict(dsn))
    yield engine
    engine.dispose()


@pytest.fixture
def create_database(server_dsn):
    """A function that returns the DSN of an additional database, without PostGIS."""
    with contextlib.ExitStack() as databases:
        yield lambda: databases.enter_context(create_scratch_database(server_dsn))


@pytest.fixture
def role(db, dsn):
    """The name of a new role without privileges, for `SET ROLE` or `options="-c role=..."`."""
    name = generate_unique_name()
    db.execute(sql.SQL("CREATE ROLE {}").format(sql.Identifier(name)))
    yield name
    with psycopg.connect(dsn, autocommit=True) as connection:
        connection.execute(TERMINATE_OTHER_CONNECTIONS)
        connection.execute(sql.SQL("DROP OWNED BY {0} CASCADE; DROP ROLE {0}").format(sql.Identifier(name)))


@pytest.fixture
def pts(db):
    """The table pts, with a primary key and a GiST index. PTS_EXPECTED_ROWS has its labels."""
    db.execute("CREATE TABLE pts (id integer PRIMARY KEY, geom geometry(Point, 32632))")
    db.execute(
        "INSERT INTO pts SELECT id, ST_Point(x, 5, 32632) FROM unnest(%s) WITH ORDINALITY AS given (x, id)",
        [PTS_X],
    )
    db.execute("CREATE INDEX pts_gist ON pts USING gist (geom)")


@pytest.fixture(params=["index", "grid"])
def engine(request):
    return request.param


@pytest.fixture(params=mark_interfaces(INTERFACES))
def interface(request):
    return ALL_INTERFACES[request.param]


def is_docker_available():
    try:
        with contextlib.closing(docker.from_env(timeout=5)) as client:
            return client.ping()
    except (docker.errors.DockerException, OSError):
        return False


@pytest.fixture
def deploy_extension(db):
    """A function that copies a directory of extension files into this connection's extension search path."""
    root = Path("/tmp") / generate_unique_name()
    if db.info.server_version >= 180000:
        directory = root / "extension"
        db.execute(f"SET extension_control_path = '$system:{root}'")
    else:  # a setting of Debian's builds
        share_directory = fetch_value(db, "SELECT setting FROM pg_config WHERE name = 'SHAREDIR'")
        directory = Path(f"{root}{share_directory}/extension")
        db.execute(f"SET extension_destdir = '{root}'")
    run_server_command(db, f"mkdir -p {directory}")

    def deploy(local_directory):
        for path in local_directory.iterdir():
            with db.transaction(force_rollback=True):
                large_object_id = fetch_value(db, "SELECT lo_from_bytea(0, %s)::bigint", path.read_bytes())
                db.execute("SELECT lo_export(%s::oid, %s)", [large_object_id, str(directory / path.name)])

    yield deploy
    run_server_command(db, f"rm -r {root}")
