"""Names without a schema in a materialized view, where the search path is restricted."""

import pytest
from psycopg import errors
from support.helpers import PTS_EXPECTED_ROWS, fetch_labels, generate_unique_name

import pgdbscan

TABLE_CALL = "cluster('pts', 1, 3, filter => 'ST_X(geom) IS DISTINCT FROM -1')"
QUERY_CALL = "cluster_query('SELECT id, ST_Translate(geom, 1, 1)::geometry AS geom FROM \"pts\"', 1, 3)"


@pytest.fixture(autouse=True)
def analyst(db, pts, role):
    """Act as a role that owns pts and may create views."""
    pgdbscan.install(db)
    db.execute(f"""CREATE SCHEMA archive AUTHORIZATION {role}; ALTER TABLE pts OWNER TO {role};
        REVOKE CREATE ON SCHEMA public FROM PUBLIC; GRANT CREATE ON SCHEMA public TO {role}; SET ROLE {role}""")


@pytest.fixture
def other_role(db):
    name = generate_unique_name()
    run_as_superuser(db, f"CREATE ROLE {name}")
    yield name
    run_as_superuser(db, f"DROP OWNED BY {name} CASCADE; DROP ROLE {name}")


def run_as_superuser(db, statements):
    role = db.execute("SHOW role").fetchone()[0]
    db.execute(f"RESET ROLE; {statements}; SET ROLE {role}")


def create_view(db, call):
    db.execute(f"""DROP MATERIALIZED VIEW IF EXISTS public.labels;
        CREATE MATERIALIZED VIEW public.labels AS SELECT * FROM pgdbscan.{call} WITH NO DATA""")


def refresh_view(db, mode=""):
    """Refresh with the empty search path of a restore, so that every PostgreSQL version restricts it."""
    db.execute(f"SET LOCAL search_path = ''; REFRESH MATERIALIZED VIEW {mode} public.labels")
    return fetch_labels(db, "public.labels")


def test_view_is_created_and_refreshed(db):
    array_call = "cluster_array(ARRAY(SELECT id FROM pts ORDER BY id), ARRAY(SELECT geom FROM pts ORDER BY id), 1, 3)"
    for call in (TABLE_CALL, QUERY_CALL, array_call):
        db.execute(
            f"CREATE MATERIALIZED VIEW labels AS SELECT * FROM pgdbscan.{call}; CREATE UNIQUE INDEX ON labels (id)"
        )
        assert fetch_labels(db) == refresh_view(db) == PTS_EXPECTED_ROWS
        with db.transaction(force_rollback=True):
            db.execute("DELETE FROM pts WHERE id > 3")
            assert refresh_view(db, "CONCURRENTLY") == PTS_EXPECTED_ROWS[:3]
        db.execute("DROP MATERIALIZED VIEW labels")


@pytest.mark.parametrize("other_table", ["TABLE archive.pts", "TEMPORARY TABLE pts"])
def test_ambiguous_name_is_refused(db, other_table):
    create_view(db, "cluster('pts'::regclass, 1, 3)")
    db.execute(f"CREATE {other_table} AS TABLE pts LIMIT 1")
    assert refresh_view(db) == PTS_EXPECTED_ROWS
    for call in (TABLE_CALL, QUERY_CALL):
        create_view(db, call)
        with pytest.raises(errors.InvalidParameterValue, match="ambiguous"):
            refresh_view(db)
    create_view(db, "cluster_query('SELECT id, ST_Centroid(geom) FROM public.pts', 1, 3)")
    assert refresh_view(db) == PTS_EXPECTED_ROWS


def test_source_must_be_on_the_owners_default_path(db, role):
    create_view(db, TABLE_CALL)
    db.execute("ALTER TABLE pts SET SCHEMA archive")
    with pytest.raises(errors.InvalidParameterValue, match=r"archive\.pts is not on the default search path"):
        refresh_view(db)
    db.execute(f"ALTER ROLE {role} SET search_path = archive")
    assert refresh_view(db) == PTS_EXPECTED_ROWS


def test_objects_of_another_role_are_not_resolved(db, role, other_role):
    function = "FUNCTION public.st_translate(geometry, integer, integer)"
    create_function = f"CREATE {function} RETURNS geometry LANGUAGE sql RETURN $1"
    for call, statements, message in [
        (TABLE_CALL, f"ALTER TABLE pts OWNER TO {other_role}", f"belongs to role {other_role}"),
        (QUERY_CALL, f"ALTER TABLE pts OWNER TO {other_role}", "with its schema"),
        (QUERY_CALL, f"GRANT CREATE ON SCHEMA public TO {other_role}", "with its schema"),
        (QUERY_CALL, f"{create_function}; ALTER {function} OWNER TO {other_role}", "with its schema"),
        (QUERY_CALL, create_function.replace("public.", "archive."), "with its schema"),
    ]:
        with db.transaction(force_rollback=True):
            create_view(db, call)
            run_as_superuser(db, f"{statements}; GRANT SELECT ON pts TO {role}")
            with pytest.raises(errors.InvalidParameterValue, match=message):
                refresh_view(db)


def test_restricted_path_of_an_ordinary_call_is_honored(db):
    db.execute("SET search_path = pg_catalog, pg_temp")
    with pytest.raises(errors.InvalidParameterValue, match="no table or view named pts"):
        db.execute(f"SELECT * FROM pgdbscan.{TABLE_CALL}")
