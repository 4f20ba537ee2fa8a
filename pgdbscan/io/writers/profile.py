"""One aggregate query over the rows, for what a writer must know before the first batch."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pgdbscan.io.writers.stream import render_sql
from pgdbscan.postgres.plan import FileRows
from pgdbscan.postgres.statements import Connection, execute

# A collection with a curve or a surface has the type name ST_NonlinearCollection, which is not one of PostGIS.
_TYPE_NAME = """CASE st_geometrytype($a) WHEN 'ST_GeometryCollection' THEN
    CASE WHEN st_astext($a, 0) ~ 'CURVE|CIRCULAR|SURFACE|TIN|TRIANGLE' THEN 'ST_NonlinearCollection'
    ELSE 'ST_GeometryCollection' END ELSE st_geometrytype($a) END"""


@dataclass(frozen=True)
class Profile:
    """Two profiles are equal if they lead to the same columns and types."""

    geometry_types: frozenset[str]  # such as Point
    dimensions: frozenset[str]  # "", "Z", "M" or "ZM"
    has_null_geometry: bool  # counting the unusable ones
    failed_conditions: frozenset[str]  # those that are false for some row
    geometry_sql: str  # NULL for an unusable geometry
    row_count: int = field(compare=False)
    unusable_count: int = field(compare=False)  # of geometries that are empty or not finite

    @property
    def has_z(self) -> bool:
        return any("Z" in dimension for dimension in self.dimensions)

    @property
    def has_m(self) -> bool:
        return any("M" in dimension for dimension in self.dimensions)


def read_profile(connection: Connection, rows: FileRows, from_sql: str, conditions: Sequence[str]) -> Profile:
    """Describe the geometries of `rows`, and evaluate the SQL `conditions` on every row of `from_sql`."""
    is_usable = f"{render_sql(rows, 'NOT st_isempty($a)')} AND {rows.is_finite.render(rows.geometry_sql)}"
    results = ", ".join(f"pg_catalog.bool_and({condition})" for condition in conditions)
    groups = execute(
        connection,
        f"""SELECT {is_usable}, {render_sql(rows, f"{_TYPE_NAME}, st_zmflag($a)")}, pg_catalog.count(*),
            ARRAY[{results}]::boolean[]
        FROM {from_sql} GROUP BY 1, 2, 3""",
    )
    usable_groups = [group for group in groups if group[0]]
    unusable_count = sum(row_count for is_usable, _, _, row_count, _ in groups if is_usable is False)
    return Profile(
        geometry_types=frozenset(type_name.removeprefix("ST_") for _, type_name, *_ in usable_groups),
        dimensions=frozenset(("", "M", "Z", "ZM")[flag] for _, _, flag, *_ in usable_groups),
        has_null_geometry=len(usable_groups) < len(groups),
        failed_conditions=frozenset(
            condition
            for *_, results in groups
            for condition, result in zip(conditions, results, strict=True)
            if result is False
        ),
        geometry_sql=f"CASE WHEN {is_usable} THEN {rows.geometry_sql} END" if unusable_count else rows.geometry_sql,
        row_count=sum(row_count for *_, row_count, _ in groups),
        unusable_count=unusable_count,
    )
