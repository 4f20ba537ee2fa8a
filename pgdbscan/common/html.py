"""HTML formatting of results, for notebooks. Every name and value is escaped."""

from collections.abc import Mapping
from html import escape
from typing import Any

from pgdbscan.common.formatting import format_value

MAX_DISPLAYED_ITEMS = 20


def format_fields_html(title: str, fields: Mapping[str, Any]) -> str:
    """Return a table with one row for each field that is neither None nor an empty list."""
    rows = "".join(
        f'<tr><th>{escape(name)}</th><td style="text-align: left">{_format_field(value)}</td></tr>'
        for name, value in fields.items()
        if value not in (None, [])
    )
    # The classes keep Jupyter from typesetting the text between two dollar signs.
    return f'<table class="tex2jax_ignore mathjax_ignore"><caption>{escape(title)}</caption>{rows}</table>'


def _format_field(value: Any) -> str:
    if not isinstance(value, list):
        return _format_cell(value)
    items = value[:MAX_DISPLAYED_ITEMS]
    remainder = f"and {len(value) - len(items):,} more" if len(value) > len(items) else ""
    if not isinstance(items[0], Mapping):
        return "<br/>".join([*map(_format_cell, items), remainder])
    header = "".join(f"<th>{_format_cell(name)}</th>" for name in items[0])
    rows = ("".join(f"<td>{_format_cell(cell)}</td>" for cell in item.values()) for item in items)
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in (header, *rows))}</table>{remainder}"


def _format_cell(value: object) -> str:
    return escape(format_value(value))
