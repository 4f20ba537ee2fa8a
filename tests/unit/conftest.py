"""Unit tests run without a database server."""

import pytest


@pytest.fixture(scope="session")
def server_dsn():
    pytest.fail("A test that needs a server belongs in tests/integration.")
