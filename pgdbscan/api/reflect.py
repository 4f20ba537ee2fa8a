"""`reflect_table`."""

import sqlalchemy

from pgdbscan.common.errors import InputError
from pgdbscan.common.parameters import LabelParameters
from pgdbscan.postgres.planning import create_plan_state
from pgdbscan.postgres.reflection import describe_table, find_table
from pgdbscan.postgres.session import Database, open_session
from pgdbscan.postgres.steps import call_step


def reflect_table(db: Database, output: str, metadata: sqlalchemy.MetaData | None = None) -> sqlalchemy.Table:
    """Describe an output as a SQLAlchemy table, with GeoAlchemy2 types for its spatial columns.

    Parameters
    ----------
    db
        A connection string, a psycopg 3 connection, or a SQLAlchemy URL, engine, connection or session.
    output
        A label table, summary or assignment.
    metadata
        The `MetaData` of your models. If it has the output's source, the key is a foreign key to that table, so a
        join needs no ON clause. It is never modified, so its `create_all` and `drop_all` ignore the output.

    Returns
    -------
    sqlalchemy.Table
        The table, in a `MetaData` of its own.

    Raises
    ------
    InputError
        If an argument or a privilege is wrong, or `output` is not a table that pgdbscan created.
    DatabaseError
        If the connection or the server fails.

    Examples
    --------
    >>> labels = pgdbscan.reflect_table(engine, "crime_labels", Base.metadata)
    >>> session.execute(select(Crime, labels.c.cluster_id).join(labels))
    """
    if not isinstance(metadata, sqlalchemy.MetaData | None):
        raise InputError(f"metadata must be a sqlalchemy.MetaData, got {metadata!r}", "Pass Base.metadata, or omit it.")
    request = LabelParameters(labels=output).build_request()
    with open_session(db, writes=True) as session:  # At READ COMMITTED, it sees a run that it waited for.
        parameters = call_step(session.connection, "_select_metadata", create_plan_state(session, request))[
            "parameters"
        ]
        if "column" in parameters:
            raise InputError(
                f'the labels of {output} are in the column "{parameters["column"]}", not in a label table',
                "Add that column to the model of its table.",
            )
        table = describe_table(session.connection, output)
        if metadata is not None and "source" in parameters:
            source_table = find_table(session.connection, metadata, parameters["source"])
            if source_table is not None:
                _add_foreign_key(table, source_table, parameters["key"])
    return table


def _add_foreign_key(table: sqlalchemy.Table, source_table: sqlalchemy.Table, key_names: list[str]) -> None:
    """Reference the key in `source_table`, unless it lacks a key column, such as a derived one."""
    source_columns = {column.name: column for column in source_table.columns}
    if source_columns.keys() >= set(key_names):
        table.append_constraint(
            sqlalchemy.ForeignKeyConstraint(key_names, [source_columns[name] for name in key_names])
        )
