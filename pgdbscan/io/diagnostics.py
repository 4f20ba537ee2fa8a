"""Warnings about a file, and references to its rows and values."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pgdbscan.common.formatting import format_value

_MAX_LISTED_ROWS = 20
_MAX_EXCERPT_LENGTH = 60


@dataclass
class FileDiagnostics:
    """Collects the warnings about a file. `unit` is what its row numbers count: lines, rows or features."""

    unit: str = "feature"
    warnings: list[str] = field(default_factory=list)
    omitted_lines: list[int] = field(default_factory=list)

    def warn(self, text: str) -> None:
        if (warning := format_value(text)) not in self.warnings:
            self.warnings.append(warning)

    def format_row_numbers(self, row_numbers: Sequence[int]) -> str:
        suffix = f" and {len(row_numbers) - _MAX_LISTED_ROWS:,} more" if len(row_numbers) > _MAX_LISTED_ROWS else ""
        numbers = ", ".join(map(str, row_numbers[:_MAX_LISTED_ROWS]))
        return f"{self.unit}{'s' * (len(row_numbers) > 1)} {numbers}{suffix}"


def format_excerpt(text: str | None) -> str:
    text = text or ""
    return repr(text if len(text) <= _MAX_EXCERPT_LENGTH else text[:_MAX_EXCERPT_LENGTH] + "...")
