"""The plan of a call: its source, metric, algorithm and output, resolved against the database's catalog.

The steps in `sql/` build the plan, and `sql/plan/export.sql` serializes it for these classes. In the SQL
fields, a row has the aliases key_1.., group_1.., include_1.., row_geometry, weight, time_value and row_hash.
"""

from dataclasses import MISSING, dataclass, fields, is_dataclass
from types import UnionType
from typing import Any, Literal, Self, get_args, get_origin

from pgdbscan.algorithms.hierarchy.settings import HdbscanSettings, OpticsSettings, parse_settings
from pgdbscan.postgres.statements import Connection
from pgdbscan.postgres.steps import call_step


class SqlTemplate(str):
    """SQL text with the placeholders $a and $b."""

    def render(self, a: str, b: str = "") -> str:
        return a.join(part.replace("$b", b) for part in self.split("$a"))


@dataclass(frozen=True)
class SourceColumn:
    """A key, group or include column."""

    name: str
    alias: str
    order_sql: str
    type_name: str
    sql_type: str
    type_oid: int
    category: str  # pg_type.typcategory
    is_written: bool  # false for the second use of a column that has two roles


@dataclass(frozen=True)
class SourcePlan:
    """The table, view or query, and the columns that a run reads."""

    name: str
    postgis_schema: str
    geometry_column: str
    geometry_sql: str
    column_types: tuple[tuple[str, ...], ...]  # the name and the type name of every column, in order
    key_columns: tuple[SourceColumn, ...]
    group_columns: tuple[SourceColumn, ...]
    include_columns: tuple[SourceColumn, ...]
    is_integer_key: bool
    is_unique_key: bool  # whether an index proves it
    is_point_type: bool  # whether the column's type admits only points
    has_derived_columns: bool
    has_time: bool
    time_tick_query: SqlTemplate | None  # adds the column time_ticks to the query $a, for fractional times
    has_row_security: bool
    is_invalid_sql: str  # true for a row that breaks a validation rule
    has_values_sql: str  # not true for a row that is skipped because of its weight or time
    skips_invalid_rows: bool  # whether the expressions of the plan return NULL for an invalid value
    invalid_row_counts: dict[str, int]  # by reason
    lock_table: str | None
    copy_table: str  # the name for a temporary copy

    @property
    def key_names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.key_columns)

    @property
    def key_order_sql(self) -> str:
        return ", ".join(column.order_sql for column in self.key_columns)

    @property
    def group_order_sql(self) -> str:
        return ", ".join(column.order_sql for column in self.group_columns)


@dataclass(frozen=True)
class ScanSpec:
    """What varies within a run: which rows are read, and whether from the source or from a copy."""

    select_sql: str
    from_sql: str
    where_sql: str
    row_geometry_sql: str  # the geometry in the metric's coordinates
    operand_sql: str  # the argument of the distance predicate
    indexed_sql: str  # the expression that a spatial index must have
    relation_oid: int | None
    is_table: bool  # whether rows can be read by ctid
    has_children: bool
    block_count: int
    expected_row_count: int | None
    expects_points: bool  # assumed from the first row, until a reader finds another geometry
    sorts_keys_in_client: bool  # whether the bytes of the keys give their order
    has_weight: bool
    is_copy: bool = False
    is_ranked: bool = False  # whether the rows have a column rank
    is_indexed: bool = False
    is_selective: bool = False  # whether an index scan should be preferred to block ranges
    has_known_cores: bool = False  # whether the rows have a column known_core
    tile_filter_sql: str | None = None
    duplicates: Literal["keep", "collapse", "list"] = "keep"  # see `build_rows_query`


@dataclass(frozen=True)
class MetricPlan:
    """How distances are measured. Nothing here depends on eps."""

    measure: str  # planar or spheroid
    srid: int | None  # None if the source has no rows
    crs_type: str
    unit_size: float | None  # of a coordinate, in meters or degrees
    semi_axes: tuple[float, ...] | None  # of the spheroid; None for the planar measure
    has_z: bool
    requires_points: bool
    is_finite: SqlTemplate  # whether the geometry $a has finite coordinates
    operand: SqlTemplate  # from the row geometry $a to the argument of the distance predicate

    @property
    def axis_pair(self) -> tuple[float, float] | None:
        return (self.semi_axes[0], self.semi_axes[1]) if self.semi_axes else None


@dataclass(frozen=True)
class ThresholdPlan:
    """The DBSCAN parameters, and the SQL that applies them."""

    eps: float  # in the metric's unit
    minpoints: int
    requested_eps: float  # in requested_unit
    requested_unit: str | None
    time_tolerance: int | None  # in ticks
    border: bool
    min_cluster_size: int
    is_within: SqlTemplate  # the distance predicate on the operands $a and $b
    search_box: SqlTemplate  # contains every neighbor of the operand $a
    pair_query: str  # evaluates the predicate on arrays of coordinates


@dataclass(frozen=True)
class HierarchyPlan:
    """The parameters of HDBSCAN or OPTICS."""

    algorithm: str  # hdbscan or optics
    settings: dict[str, Any]  # minpoints and those that were given, with distances in the metric's unit
    requested_distances: dict[str, str]  # as they were given, such as "0.5km"
    distance_unit: str | None  # the name of the metric's unit, if it has one

    def build_settings(self) -> HdbscanSettings | OpticsSettings:
        """Validate the settings. Raise InputError for a value that is out of range."""
        return parse_settings(self.algorithm, self.settings)


@dataclass(frozen=True)
class ValueColumn:
    """A column that an algorithm adds to the label table."""

    name: str
    type: str  # integer or double precision


@dataclass(frozen=True)
class OutputPlan:
    """Where labels are staged and written."""

    table: str
    column: str | None  # None for a label table
    stage_table: str
    stage_columns_sql: str
    id_changes_table: str | None  # set once a run with keep_ids is finished
    has_metadata: bool  # before the write: whether an earlier run wrote this output
    keeps_ids_by_location: bool

    @property
    def name(self) -> str:
        return ".".join(filter(None, (self.table, self.column)))


@dataclass(frozen=True)
class RefreshPlan:
    """Whether a refresh can use the change log."""

    labels_name: str
    is_tracked: bool
    tracking_limitation: str | None
    needs_triggers: bool
    full_run_reason: str | None
    changed_row_count: int | None


@dataclass(frozen=True)
class LabelsPlan:
    """Stored labels, joined to their source."""

    name: str
    labeled_rows_sql: str  # FROM and WHERE clauses, with the columns pgdbscan_cluster and pgdbscan_kind


@dataclass(frozen=True)
class LabelVerification:
    """The comparison of stored labels with their source."""

    is_enabled: bool
    unlabeled_row_count: int | None
    reads_label_copy: bool


@dataclass(frozen=True)
class Plan:
    """The base of what a plan step returns. Each subclass selects the sections that its call reads."""

    state: str  # the server's whole plan, which is only passed back to later steps
    verification: LabelVerification

    @classmethod
    def build(cls, connection: Connection, step: str, state: str, *arguments: str) -> Self:
        """Run the plan step `step` on `state`, and parse the plan that it returns."""
        exported = call_step(connection, step, state, *arguments, conversion_step="_export_plan")
        plan: Self = parse_plan_value(cls, {field.name: exported[field.name] for field in fields(cls)})
        return plan

    def run_step(self, connection: Connection, step: str, *arguments: str) -> Self:
        """Return the plan that the plan step `step` derives from this one."""
        return self.build(connection, step, self.state, *arguments)


@dataclass(frozen=True)
class RunPlan(Plan):
    """The plan of any algorithm. Exactly one of `dbscan` and `hierarchy` is set."""

    source: SourcePlan
    scan: ScanSpec  # of the whole source
    metric: MetricPlan
    dbscan: ThresholdPlan | None
    hierarchy: HierarchyPlan | None
    value_columns: tuple[ValueColumn, ...]  # empty for a label column
    output: OutputPlan | None

    @property
    def threshold(self) -> ThresholdPlan:
        """`dbscan`, for the code that only DBSCAN runs."""
        assert self.dbscan is not None
        return self.dbscan


@dataclass(frozen=True)
class RefreshRunPlan(RunPlan):
    refresh: RefreshPlan


@dataclass(frozen=True)
class StoredRunPlan(RunPlan):
    labels: LabelsPlan


@dataclass(frozen=True)
class SummaryPlan(Plan):
    postgis_schema: str
    summary_query: str
    summary_column_names: tuple[str, ...]
    summary_srid: int | None  # None if the source has no rows
    target_table: str | None


@dataclass(frozen=True)
class StatusPlan(Plan):
    status: dict[str, Any]  # the fields of `Status`


@dataclass(frozen=True)
class ComparedRuns:
    changes_query: str
    temporary_table: str | None  # that the query reads, if there is no target
    adjusted_rand_index: float | None
    changed_kind: int | None
    verifications: tuple[LabelVerification, ...]  # of both runs


@dataclass(frozen=True)
class ComparisonPlan(Plan):
    postgis_schema: str
    comparison: ComparedRuns
    summary_srid: int | None
    target_table: str | None


@dataclass(frozen=True)
class AssignmentCounts:
    rows: int
    assigned: int
    noise: int
    skipped: int


@dataclass(frozen=True)
class AssignmentPlan(Plan):
    source: SourcePlan  # the new rows, whose copy_table holds their labels
    assignment_counts: AssignmentCounts
    target_table: str | None


@dataclass(frozen=True)
class LoadPlan(Plan):
    postgis_schema: str
    target_table: str
    replaces_table: bool


@dataclass(frozen=True)
class FileColumn:
    name: str
    type_name: str
    sql: str


@dataclass(frozen=True)
class FileRows:
    """The rows that `export` writes."""

    name: str
    postgis_schema: str
    geometry_sql: str
    is_finite: SqlTemplate
    srid: int | None  # None if there are no rows
    crs_type: str
    is_spheroid: bool
    source_sql: str  # FROM and WHERE clauses, including the rows without a label
    rows_sql: str  # the same, for the rows that are written
    order_sql: str
    source_columns: tuple[FileColumn, ...]  # without the geometry
    label_columns: tuple[FileColumn, ...]  # empty if cluster_id is among source_columns


@dataclass(frozen=True)
class FilePlan(Plan):
    file_rows: FileRows


def parse_plan_value(annotation: Any, value: Any) -> Any:
    """Convert a JSON value to the type `annotation`. Raise TypeError for a missing, unknown or null key."""
    if isinstance(annotation, UnionType):
        return None if value is None else parse_plan_value(get_args(annotation)[0], value)
    if get_origin(annotation) is tuple:
        return tuple(parse_plan_value(get_args(annotation)[0], item) for item in value)
    if isinstance(annotation, type) and is_dataclass(annotation):
        types = {field.name: field.type for field in fields(annotation) if field.default is MISSING}
        if mismatched_keys := types.keys() ^ value.keys():
            raise TypeError(f"missing or unknown keys for {annotation.__name__}: {sorted(mismatched_keys)}")
        return annotation(**{name: parse_plan_value(types[name], value[name]) for name in types})
    if value is None:
        raise TypeError(f"expected {annotation.__name__} in the plan, got null")
    return annotation(value)
