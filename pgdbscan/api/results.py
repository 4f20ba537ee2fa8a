"""The base classes of what the public functions return."""

from dataclasses import asdict, dataclass, field, fields
from typing import TYPE_CHECKING, Any

from pgdbscan.common.html import format_fields_html
from pgdbscan.postgres.plan import LabelVerification

if TYPE_CHECKING:
    from pgdbscan.api.dry_run import DryRun  # It imports numba, which plot does not need.


@dataclass(frozen=True, eq=False)
class BaseResult:
    def as_dict(self) -> dict[str, Any]:
        """Return every field except the arrays, ready for JSON."""
        return {field.name: getattr(self, field.name) for field in fields(self) if field.repr}

    def _repr_html_(self) -> str | None:
        if hasattr(self, "_repr_png_"):  # A notebook would display the HTML instead of the image.
            return None
        return format_fields_html(type(self).__name__, self._select_displayed_fields())

    def _select_displayed_fields(self) -> dict[str, Any]:
        return self.as_dict()


@dataclass(frozen=True, eq=False)
class IdChanges(BaseResult):
    """What happened to the clusters of an output. Each list is None if the run did not keep ids.

    Attributes
    ----------
    born
        The ids that the previous run did not have.
    merged
        Retired clusters whose core rows are now in another cluster, as `{"id": 3, "into": 1}`.
    split
        New clusters whose core rows were in another cluster, as `{"id": 7, "from": 2}`.
    retired
        The ids that no cluster has any more. Only a cluster that returns to its location gets one again.
    dry_run
        The plan of a call with `dry_run`, whose result is what would have happened. Otherwise None.
    """

    born: list[int] | None
    merged: list[dict[str, int]] | None
    split: list[dict[str, int]] | None
    retired: list[int] | None
    dry_run: "DryRun | None" = field(default=None, kw_only=True, repr=False)

    def as_dict(self) -> dict[str, Any]:
        """Return every field except the arrays, ready for JSON."""
        return super().as_dict() | ({"dry_run": asdict(self.dry_run)} if self.dry_run else {})

    def _format_id_changes(self) -> list[str]:
        counts = [f"{len(getattr(self, field.name) or ()):,} {field.name}" for field in fields(IdChanges) if field.repr]
        verb = "would be" if self.dry_run else "were"
        lines = [] if self.born is None else [f"Ids {verb} kept. Clusters: {', '.join(counts)}"]
        return [*lines, str(self.dry_run)] if self.dry_run else lines


def list_label_warnings(verification: LabelVerification) -> list[str]:
    """Describe how the source differs from its stored labels."""
    if verification.reads_label_copy:
        return ["The source has changed, so only the columns that the label table includes were used."]
    if row_count := verification.unlabeled_row_count:
        return [f"Left out {row_count:,} of the source's rows, which have no label. Refresh the labels."]
    return []


def decode_geometries(rows: list[dict[str, Any]], names: tuple[str, ...]) -> None:
    """Replace the hexadecimal WKB in the columns `names` with shapely objects."""
    import shapely

    for row in rows:
        for name in names:
            if isinstance(row[name], str):  # The caller's connection may have its own geometry adapter.
                row[name] = shapely.from_wkb(bytes.fromhex(row[name]))


def format_output_name(output: str | None) -> str:
    return f"Labels are in {output}" if output else "Nothing was written"
