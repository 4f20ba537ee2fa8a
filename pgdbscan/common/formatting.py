"""Plain-text formatting of counts, values and tables."""

import json
from collections.abc import Mapping, Sequence


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_label_counts(fields: Mapping[str, object]) -> str:
    """Format the counts among the `fields` of a result, except those that are None."""
    names = "rows", "clusters", "noise", "skipped"
    return ", ".join(f"{name} {fields[name]:,}" for name in names if fields[name] is not None) or "unknown"


def format_table(rows: Sequence[Mapping[str, object]]) -> str:
    columns = [[name, *(format_value(row[name]) for row in rows)] for name in (rows[0] if rows else ())]
    aligned = [[cell.rjust(max(map(len, column))) for cell in column] for column in columns]
    return "\n".join("  ".join(line).rstrip() for line in zip(*aligned, strict=True))


def format_value(value: object) -> str:
    """Format `value` on one line. Control characters become spaces, so data cannot emit terminal escapes."""
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.5g}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}" if abs(value) >= 10_000 else str(value)  # a year has no comma
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else str(value)
    return "".join(character if character.isprintable() else " " for character in text)


def append_warnings(text: str, warnings: Sequence[str]) -> str:
    return "\n".join([text, *(f"Warning: {warning}" for warning in warnings)])


def list_invalid_row_warnings(counts_by_reason: dict[str, int]) -> list[str]:
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in sorted(counts_by_reason.items()))
    return [f"skipped {format_count(sum(counts_by_reason.values()), 'invalid row')}: {reasons}"] if reasons else []
