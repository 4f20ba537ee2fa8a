"""Describing a table as SQLAlchemy columns.

SQLAlchemy's own reflection needs an Engine, which would end the transaction of a borrowed psycopg connection.
"""

from typing import Any

import geoalchemy2
import sqlalchemy
from psycopg import sql
from sqlalchemy.dialects import postgresql
from sqlalchemy.types import NullType, TypeEngine

from pgdbscan.postgres.statements import Connection, execute

_TABLE_QUERY = """
    SELECT nspname::text, relname::text FROM pg_catalog.pg_class
    JOIN pg_catalog.pg_namespace ON pg_namespace.oid = relnamespace WHERE pg_class.oid = pg_catalog.to_regclass($1)
"""
# Resolves domains and arrays to the underlying type. A spatial type's modifier is text such as (Point,4326).
_COLUMNS_QUERY = """
    WITH RECURSIVE columns AS (
        SELECT attrelid, attnum, attname, attnotnull, atttypid AS type_oid, atttypmod AS modifier, false AS is_array
        FROM pg_catalog.pg_attribute WHERE attrelid = pg_catalog.to_regclass($1) AND attnum > 0 AND NOT attisdropped
        UNION ALL
        SELECT attrelid, attnum, attname, attnotnull, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
            greatest(modifier, typtypmod), is_array OR typtype <> 'd'
        FROM columns JOIN pg_catalog.pg_type ON oid = type_oid WHERE typtype = 'd' OR typcategory = 'A'
    )
    SELECT attname::text, attnotnull, is_array,
        attnum IN (SELECT unnest(conkey) FROM pg_catalog.pg_constraint WHERE conrelid = attrelid AND contype = 'p'),
        nspname::text, typname::text, pg_catalog.format_type(type_oid, NULL),
        substring(pg_catalog.format_type(type_oid, modifier) FROM '[(](.*)[)]$'),
        ARRAY(SELECT enumlabel::text FROM pg_catalog.pg_enum WHERE enumtypid = type_oid ORDER BY enumsortorder)
    FROM columns JOIN pg_catalog.pg_type ON pg_type.oid = type_oid
    JOIN pg_catalog.pg_namespace ON pg_namespace.oid = typnamespace
    WHERE typtype <> 'd' AND typcategory <> 'A' ORDER BY attnum
"""
_SPATIAL_TYPES: dict[str, Any] = {"geometry": geoalchemy2.Geometry, "geography": geoalchemy2.Geography}


def describe_table(connection: Connection, name: str) -> sqlalchemy.Table:
    """Return the table `name` with its columns and primary key, in a new MetaData."""
    [(schema, table_name)] = execute(connection, _TABLE_QUERY, name)
    table = sqlalchemy.Table(table_name, sqlalchemy.MetaData(), schema=schema)
    for column_name, is_required, is_array, is_key, *type_fields in execute(connection, _COLUMNS_QUERY, name):
        element_type = _build_type(*type_fields)
        column_type = postgresql.ARRAY(element_type) if is_array else element_type
        table.append_column(
            sqlalchemy.Column(
                column_name, column_type, primary_key=is_key, nullable=not is_required, autoincrement=False
            )
        )
    return table


def find_table(connection: Connection, metadata: sqlalchemy.MetaData, name: str) -> sqlalchemy.Table | None:
    """Return the table of `metadata` that resolves to the same relation as `name`."""
    for schema, table_name in execute(connection, _TABLE_QUERY, name):
        visible = execute(connection, _TABLE_QUERY, sql.Identifier(table_name).as_string(connection))
        schemas = (schema, None) if visible == [(schema, table_name)] else (schema,)
        for table in metadata.tables.values():
            if table.name == table_name and table.schema in schemas:
                return table
    return None


def _build_type(schema: str, name: str, sql_name: str, modifier: str | None, enum_labels: list[str]) -> TypeEngine[Any]:
    if enum_labels:
        return postgresql.ENUM(*enum_labels, name=name, schema=schema, create_type=False)
    if name in _SPATIAL_TYPES:
        geometry_type, _, srid = (modifier or "Geometry").partition(",")
        spatial_type: TypeEngine[Any] = _SPATIAL_TYPES[name](geometry_type, int(srid or -1), spatial_index=False)
        return spatial_type
    classes: dict[str, Any] = postgresql.base.ischema_names
    type_class = classes.get(sql_name) or classes.get(name, NullType)
    column_type: TypeEngine[Any] = type_class(timezone=True) if sql_name.endswith(" with time zone") else type_class()
    return column_type
