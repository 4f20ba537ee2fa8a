"""Choosing one of the layers of a file."""

from pgdbscan.common.errors import InputError


def choose_layer(layers: list[str], requested_layer: str | None) -> str:
    if requested_layer in layers or (requested_layer is None and len(layers) == 1):
        return requested_layer or layers[0]
    if not layers:
        raise InputError("the file has no layer with geometries", "Check how it was saved.")
    raise InputError(
        f"the file has no layer {requested_layer}" if requested_layer else "the file has several layers",
        f"Choose one with the option layer (--layer): {', '.join(layers)}.",
    )
