"""What a dry run adds to a result."""

from dataclasses import dataclass
from typing import Self

from pgdbscan.common.memory import BASE_MEMORY_BYTES, format_size
from pgdbscan.common.resources import Resources
from pgdbscan.postgres.clustering_output import ClusteringOutput
from pgdbscan.postgres.plan import RunPlan
from pgdbscan.postgres.reading.memory_estimates import estimate_row_bytes


@dataclass(frozen=True, kw_only=True)
class DryRun:
    """The plan of a call with `dry_run`, and what it needs.

    Attributes
    ----------
    eps
        The parameter eps in `unit`, or None if the run has none.
    unit
        The metric's unit: "m" on the spheroid, otherwise "coordinate units".
    engine
        The DBSCAN engine, or None for HDBSCAN and OPTICS.
    target
        The table or column that the call would write, or None.
    rows
        The number of rows that were clustered. For an incremental refresh, those that the changes affect.
    memory_bytes
        An estimate of the client's peak memory.
    """

    source: str
    key: list[str]
    algorithm: str
    measure: str
    eps: float | None
    unit: str
    engine: str | None
    tiles: int
    target: str | None
    rows: int
    memory_bytes: int

    @classmethod
    def build(cls, plan: RunPlan, output: ClusteringOutput, resources: Resources) -> Self:
        hierarchy = plan.hierarchy
        record_bytes = sum(
            array.nbytes for chunk in output.chunks for array in (*chunk.rows.keys, *chunk.rows.groups)
        ) / max(output.row_count, 1)
        row_bytes = estimate_row_bytes(plan, plan.scan, record_bytes, uses_index=output.engine == "index")
        return cls(
            source=plan.source.name, key=list(plan.source.key_names),
            algorithm=hierarchy.algorithm if hierarchy else "dbscan", measure=plan.metric.measure,
            eps=hierarchy.settings.get("eps") if hierarchy else plan.threshold.eps,
            unit="m" if plan.metric.semi_axes else "coordinate units",
            engine=None if hierarchy else output.engine, tiles=output.tile_count,
            target=plan.output.name if plan.output else None, rows=output.row_count,
            memory_bytes=BASE_MEMORY_BYTES + min(round(output.row_count * row_bytes), resources.memory_budget_bytes),
        )  # fmt: skip

    def __str__(self) -> str:
        values = {
            "source": self.source,
            "key": ", ".join(self.key),
            "algorithm": self.algorithm,
            "measure": self.measure,
            "eps": None if self.eps is None else f"{self.eps:.12g} {self.unit}",
            "engine": self.engine,
            "tiles": f"{self.tiles:,}",
            "target": self.target,
            "rows": f"{self.rows:,}",
            "memory": f"about {format_size(self.memory_bytes)}",
        }
        return "\n".join(["Dry run:", *(f"  {name:<10}{value}" for name, value in values.items() if value)])
