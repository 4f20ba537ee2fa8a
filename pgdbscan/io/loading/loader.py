"""Creating an indexed table from a scanned source."""

from contextlib import suppress
from typing import NamedTuple

import psycopg

from pgdbscan.common.errors import InputError
from pgdbscan.common.progress import ProgressCallback
from pgdbscan.io.diagnostics import FileDiagnostics
from pgdbscan.io.formats import LONLAT_SRID
from pgdbscan.io.loading.columns import build_table_columns
from pgdbscan.io.loading.crs import Crs, resolve_crs
from pgdbscan.io.loading.extent import can_shift_longitudes, choose_srid, measure_extent, report_rows_out_of_range
from pgdbscan.io.loading.geometries import GeometryColumn, GeometryKind
from pgdbscan.io.loading.scan import ScannedSource
from pgdbscan.io.loading.table import convert_geometries, format_geometry_type, unify_kinds
from pgdbscan.io.loading.writer import TableWriter, WrittenTable
from pgdbscan.io.readers.source import ReadOptions
from pgdbscan.postgres.plan import LoadPlan
from pgdbscan.postgres.session import Session
from pgdbscan.postgres.statements import execute

_SAMPLE_ROW_COUNT = 100


class LoadedTable(NamedTuple):
    key: str
    sql_types: dict[str, str]
    geometry_kind: GeometryKind
    geometry_count: int


class Loader:
    def __init__(
        self, session: Session, plan: LoadPlan, source: ScannedSource, options: ReadOptions,
        diagnostics: FileDiagnostics, progress: ProgressCallback,
    ) -> None:  # fmt: skip
        self.connection, self.plan, self.source = session.connection, plan, source
        self.options, self.diagnostics = options, diagnostics
        self.writer = TableWriter(session, plan, source, diagnostics, progress)

    def load_table(self, crs: Crs) -> LoadedTable:
        if self.plan.replaces_table:
            execute(self.connection, f"DROP TABLE {self.plan.target_table}")
        try:
            written, column_kind = self._write_rows(crs)
        except psycopg.DataError as error:  # Its context names the column and the value.
            location = (error.diag.context or "").strip().rpartition("\n")[2]
            problem = f"{error.diag.message_primary} ({location})"
            raise InputError(problem, "Correct that value, or change column_types.") from None
        if not (extent := measure_extent(self.connection, self.plan)).geometry_count:
            problem = written.position_problem or "the source has no row with a position"
            raise InputError(problem, "Write numbers such as 47.36, or WKT, or name other columns.")
        if written.position_problem:
            self.diagnostics.warn(f"Some rows are loaded without a position: {written.position_problem}.")

        position, declared_crs = self.source.position, self._add_embedded_srid(crs)
        kind = unify_kinds(position.kinds, choose_srid(extent, declared_crs, position, self.diagnostics))
        self._report_added_ordinates(kind)
        is_lonlat = declared_crs.is_lonlat or kind.srid == LONLAT_SRID
        shifts_longitudes = is_lonlat and can_shift_longitudes(self.connection, self.plan, extent)
        if shifts_longitudes:
            self.diagnostics.warn("The longitudes are from 0 to 360, and are stored from -180 to 180.")
        elif is_lonlat and not extent.is_lonlat:
            report_rows_out_of_range(
                self.connection, self.plan, extent, declared_crs, self.source.spool, self.diagnostics
            )
        has_other_srid = any(other.srid not in (0, kind.srid) for other in position.kinds)
        if kind != column_kind or shifts_longitudes or has_other_srid or extent.geometry_count < extent.value_count:
            convert_geometries(self.connection, self.plan, kind, shifts_longitudes=shifts_longitudes)
        execute(self.connection, f"CREATE INDEX ON {self.plan.target_table} USING gist (geom)")
        execute(self.connection, f"ANALYZE {self.plan.target_table}")
        return LoadedTable(written.key, written.sql_types, kind, extent.geometry_count)

    def _write_rows(self, crs: Crs) -> tuple[WrittenTable, GeometryKind | None]:
        """Write with the geometry type of the first rows. If the server rejects a geometry, inspect every row."""
        position, spool = self.source.position, self.source.spool
        if not isinstance(position, GeometryColumn):
            return self._write_as(next(iter(position.kinds)), crs)
        position.inspect(self.connection, self.plan, [next(iter(spool)).take_first(_SAMPLE_ROW_COUNT)])
        if len(position.kinds) == 1:
            with suppress(psycopg.DataError, psycopg.InternalError):
                return self._write_as(next(iter(position.kinds)), crs)
        position.inspect(self.connection, self.plan, spool)
        return self._write_as(None, crs)

    def _write_as(self, kind: GeometryKind | None, crs: Crs) -> tuple[WrittenTable, GeometryKind | None]:
        position, srid = self.source.position, self._add_embedded_srid(crs).srid
        kind = kind and kind._replace(srid=LONLAT_SRID * position.is_lonlat if srid is None else srid)
        is_redundant = isinstance(position, GeometryColumn) and not position.has_invalid_values
        source_columns = {
            i: column for i, column in self.source.columns.items() if not (is_redundant and i in position.indexes)
        }
        columns = build_table_columns(
            source_columns, self.options.column_types, self.source.decimal_mark, self.diagnostics
        )
        return self.writer.write_table(columns, format_geometry_type(self.plan, kind)), kind

    def _add_embedded_srid(self, crs: Crs) -> Crs:
        """Return `crs`, or that of the SRID in EWKT or EWKB."""
        embedded_srid = max((kind.srid for kind in self.source.position.kinds), default=0)
        return resolve_crs(self.connection, self.plan, embedded_srid, crs.srid) if embedded_srid else crs

    def _report_added_ordinates(self, kind: GeometryKind) -> None:
        for other, row_number in self.source.position.kinds.items():
            if (other.has_z, other.has_m) != (kind.has_z, kind.has_m):
                row = self.diagnostics.format_row_numbers([row_number])
                self.diagnostics.warn(f"Other geometries have a Z or M coordinate, so it is 0 in rows such as {row}.")
                return
