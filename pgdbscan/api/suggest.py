"""`suggest`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import product
from time import perf_counter
from typing import TYPE_CHECKING, Any

from pgdbscan.api.frames import import_frame_package
from pgdbscan.api.results import BaseResult
from pgdbscan.common.arrays import Floats
from pgdbscan.common.errors import InputError
from pgdbscan.common.formatting import append_warnings, format_table, list_invalid_row_warnings
from pgdbscan.common.memory import MemoryLimitError
from pgdbscan.common.parameters import (
    ClusterParameters,
    Columns,
    OnInvalid,
    Request,
    parse_duration,
    parse_integer,
    parse_number,
)
from pgdbscan.common.paths import FilePath
from pgdbscan.common.progress import ProgressCallback
from pgdbscan.common.resources import Engine, parse_resources
from pgdbscan.execution.eps_sweep import sweep_variants
from pgdbscan.plotting.chart import Chart, build_chart
from pgdbscan.plotting.files import IMAGE_SUFFIXES, check_plot_path
from pgdbscan.postgres.eps_selection import Sweep, Trial, VariantTrial, select_best_sweep
from pgdbscan.postgres.plan import RunPlan
from pgdbscan.postgres.planning import Source, open_planned_session
from pgdbscan.postgres.reading.rows import identify_invalid_row
from pgdbscan.postgres.session import Database
from pgdbscan.postgres.snapshots import export_snapshot

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, eq=False)
class Suggestion(BaseResult):
    """A suggested eps, and the runs that it was chosen from.

    Attributes
    ----------
    eps
        The suggestion, in the form that `cluster` takes.
    unit
        The unit of `curve`, or None for coordinate units.
    minpoints
        The value that goes with `eps`.
    time_eps
        The value that goes with `eps`, as text, or None without a time column.
    sweep
        The `eps`, `clusters`, `noise_share` and `largest_share` of each run. If `minpoints` or `time_eps` was a list,
        each run also has those two.
    invalid_rows
        With `on_invalid="skip"`, the number of invalid rows by reason.
    curve
        The k-distances of a sample of rows, ascending, for `minpoints` and `time_eps`.
    """

    eps: float | str
    reason: str
    minpoints: int
    time_eps: str | None
    unit: str | None
    sweep: list[Trial] | list[VariantTrial]
    seconds: float
    curve: Floats = field(repr=False)
    invalid_rows: dict[str, int] = field(kw_only=True)
    _sweeps: list[Sweep] = field(repr=False)

    def as_dict(self) -> dict[str, Any]:
        return super().as_dict() | {"sweep": [trial._asdict() for trial in self.sweep]}

    def to_frame(self) -> "DataFrame":
        """Return the sweep, with one row for each run and a column `is_suggested`. Needs the `frames` extra."""
        frame = import_frame_package("pandas").DataFrame(self.sweep)
        return frame.assign(is_suggested=list(map(self._is_suggested, self.sweep)))

    def plot(self, path: FilePath | None = None, *, overwrite: bool = False) -> Chart:
        """Draw the curve and the sweep, and write them to `path`, a PNG or SVG file, if given."""
        output_path = check_plot_path(path, IMAGE_SUFFIXES, overwrite=overwrite)
        from pgdbscan.plotting.sweep import draw_suggestion

        return build_chart(draw_suggestion(self._format_title(), self.unit, self._sweeps), output_path)

    def _is_suggested(self, trial: Trial | VariantTrial) -> bool:
        if isinstance(trial, Trial):
            return trial.eps == self.eps
        return (trial.minpoints, trial.time_eps, trial.eps) == (self.minpoints, self.time_eps, self.eps)

    def _format_title(self) -> str:
        variant = select_best_sweep(self._sweeps).name if len(self._sweeps) > 1 else f"minpoints {self.minpoints}"
        return f"Suggested eps for {variant}: {self.eps}"

    def __str__(self) -> str:
        rows = [
            {name: value for name, value in trial._asdict().items() if value is not None and "share" not in name}
            | {
                "noise": f"{trial.noise_share:.1%}",
                "largest": f"{trial.largest_share:.1%}",
                "": "<-" if self._is_suggested(trial) else "",
            }
            for trial in self.sweep
        ]
        text = f"{format_table(rows)}\n{self._format_title()}\n{self.reason}"
        return append_warnings(text, list_invalid_row_warnings(self.invalid_rows))


def suggest(
    db: Database,
    source: Source,
    minpoints: int | Iterable[int],
    *,
    clustered_share: float | None = None,
    unit: str | None = None,
    geom: str | None = None,
    key: Columns | None = None,
    keyless: bool = False,
    on_invalid: OnInvalid = "error",
    where: str | None = None,
    derive: Mapping[str, str] | None = None,
    group_by: Columns | None = None,
    weight: str | None = None,
    time: str | None = None,
    time_eps: str | float | timedelta | Iterable[str | float | timedelta] | None = None,
    use_z: bool = False,
    z: str | None = None,
    z_unit: str | None = None,
    border: bool = True,
    min_cluster_size: int | None = None,
    measure: str | None = None,
    engine: Engine = "auto",
    jobs: int | None = None,
    progress: ProgressCallback | None = None,
) -> Suggestion:
    """Cluster with about ten round values of eps, and choose one. Nothing is written.

    Parameters
    ----------
    db
        A connection string, a psycopg 3 connection, or a SQLAlchemy URL, engine, connection or session.
    source
        A relation name, a `psycopg.sql` query, or a SQLAlchemy select, table or mapped class.
    minpoints
        The number of neighbors, including the row itself, that makes a row core. With a list, eps is swept for each.
    clustered_share
        Search for the eps that puts this fraction of the rows in clusters, such as 0.25.
    unit
        The unit of the values. Default: meters, if the coordinate reference system is known.
    geom
        The geometry or geography column. Default: the only one.
    key
        The columns that identify a row. Default: the primary key, a unique index, or id, fid or gid.
    keyless
        Read the rows without a key, even if the source has a column id. Default: only if no key is found.
    on_invalid
        "error", or "skip" to skip and count rows with an invalid geometry, weight or time, such as POINT(181 91).
    where
        A SQL filter.
    derive
        Computed columns, as SQL expressions by name.
    group_by
        Columns whose values must be equal for rows to be neighbors.
    weight
        A numeric column. A row is core if the weights of its neighbors reach `minpoints`.
    time
        A date, timestamp or numeric column in which neighbors must also be close.
    time_eps
        The maximum difference in `time` between neighbors, such as "10min". With a list, each is combined with
        each `minpoints`.
    use_z
        Measure in 3-D, with the Z coordinate of the geometry.
    z
        Measure in 3-D, with heights from this column.
    z_unit
        The unit of `z`: "m", "km", "ft", "mi" or "nmi". Default: meters on the spheroid, otherwise coordinate units.
    border
        If false, border rows are noise (DBSCAN*).
    min_cluster_size
        Clusters with fewer rows become noise.
    measure
        "planar" or "spheroid", to override the default for projected data.
    engine
        "auto", "index" or "grid". All give the same labels.
    jobs
        The number of threads and reading connections. Default: one per processor.
    progress
        A function that is called with each `Progress`.

    Returns
    -------
    Suggestion
        The chosen eps, the reason, and every run.

    Raises
    ------
    InputError
        If an argument, a privilege or the data is wrong.
    DatabaseError
        If the connection or the server fails.

    Examples
    --------
    >>> pgdbscan.cluster(db, "crimes", pgdbscan.suggest(db, "crimes", minpoints=30).eps, 30)
    """
    variants = _list_variants(minpoints, time_eps)
    parameters = ClusterParameters(
        eps=1, **variants[0], unit=unit, geom=geom, key=key, where=where, derive=derive,
        keyless=keyless, on_invalid=on_invalid,
        group_by=group_by, weight=weight, time=time, use_z=use_z, z=z, z_unit=z_unit, border=border,
        min_cluster_size=min_cluster_size, measure=measure,
    )  # fmt: skip
    request, resources = parameters.build_request(), parse_resources(engine, jobs, progress)
    if clustered_share is not None:
        request["clustered_share"] = parse_number("clustered_share", clustered_share)
    start_time = perf_counter()
    with open_planned_session(db, RunPlan, "_plan_suggestion", request, source=source) as (session, plan):
        try:
            with identify_invalid_row(session.connection, plan):
                sweeps = sweep_variants(export_snapshot(session), plan, variants, resources)
        except MemoryLimitError:
            raise InputError(
                f"suggest holds all rows in memory, and those of {plan.source.name} do not fit",
                "Select a representative region with where.",
            ) from None
    best = select_best_sweep(sweeps)
    trials: list[Trial] | list[VariantTrial] = best.trials
    if _is_list(minpoints) or _is_list(time_eps):
        trials = [VariantTrial(sweep.minpoints, sweep.time_eps, *trial) for sweep in sweeps for trial in sweep.trials]
    return Suggestion(
        best.choice.eps, best.choice.reason, best.minpoints, best.time_eps, plan.threshold.requested_unit, trials,
        perf_counter() - start_time, best.curve, sweeps, invalid_rows=plan.source.invalid_row_counts,
    )  # fmt: skip


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _list_variants(minpoints: Any, time_eps: Any) -> list[Request]:
    """Return each distinct combination of the values of `minpoints` and `time_eps`, as options."""
    counts, durations = (list(value) if _is_list(value) else [value] for value in (minpoints, time_eps))
    if not (counts and durations):
        raise InputError(f"{'time_eps' if counts else 'minpoints'} has no value", "Pass a list of at least one value.")
    counts = [parse_integer("minpoints", count) for count in counts]
    durations = [None if duration is None else parse_duration("time_eps", duration) for duration in durations]
    return [
        {"minpoints": count} | ({} if duration is None else {"time_eps": duration})
        for duration, count in dict.fromkeys(product(durations, counts))
    ]
