"""Unique column names within a destination's length limit."""

from collections.abc import Iterable, Sequence
from itertools import count

from pgdbscan.io.diagnostics import FileDiagnostics, format_excerpt


def generate_unique_name(base_name: str, reserved_names: Iterable[str], max_bytes: int = 63) -> str:
    """Truncate and number `base_name` until it is unique. Case is ignored, as in a GeoPackage or a Shapefile."""
    lowercase_names = {name.lower() for name in reserved_names}
    suffixes = (f"_{number}" if number > 1 else "" for number in count(1))
    names = (base_name.encode()[: max_bytes - len(suffix)].decode(errors="ignore") + suffix for suffix in suffixes)
    return next(name for name in names if name.lower() not in lowercase_names)


def assign_unique_names(
    names: Sequence[str], reserved: Iterable[str], diagnostics: FileDiagnostics, max_bytes: int = 63
) -> list[str]:
    """Return `names`, with a replacement for each that is blank, duplicated, reserved or too long."""
    reserved_names = set(reserved)
    unique_names: dict[int, str] = {}
    # Assign unchanged names first, so that a generated name never displaces one.
    for is_rename_allowed in (False, True):
        for index, name in enumerate(names):
            unique_name = generate_unique_name(name or f"column_{index + 1}", reserved_names, max_bytes)
            if index not in unique_names and (is_rename_allowed or unique_name == name):
                unique_names[index] = unique_name
                reserved_names.add(unique_name)
                if unique_name != name:
                    diagnostics.warn(f"Column {index + 1}, {format_excerpt(name)}, is named {unique_name}.")
    return [unique_names[index] for index in range(len(names))]
