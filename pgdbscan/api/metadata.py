"""`read_metadata`."""

from typing import Any

from pgdbscan.common.parameters import LabelParameters
from pgdbscan.postgres.planning import create_plan_state
from pgdbscan.postgres.session import Database, open_session
from pgdbscan.postgres.steps import call_step


def read_metadata(db: Database, output: str, *, column: str | None = None) -> dict[str, Any]:
    """Read the metadata of the run that wrote an output.

    Parameters
    ----------
    db
        A connection string, a psycopg 3 connection, or a SQLAlchemy URL, engine, connection or session.
    output
        A label table, summary or assignment, or a source table with a label column.
    column
        The label column, if the table has several.

    Returns
    -------
    dict
        The entries `format`, `parameters` and `run`, and the `view` that holds them.

    Raises
    ------
    InputError
        If an argument, a privilege or the data is wrong.
    DatabaseError
        If the connection or the server fails.

    Examples
    --------
    >>> pgdbscan.read_metadata(db, "crime_labels")["run"]["finished_at"]
    """
    request = LabelParameters(labels=output, column=column).build_request()
    with open_session(db, writes=True) as session:  # At READ COMMITTED, it sees a run that it waited for.
        return dict(call_step(session.connection, "_select_metadata", create_plan_state(session, request)))
