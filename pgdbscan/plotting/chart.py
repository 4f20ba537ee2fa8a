"""A matplotlib figure that displays inline in a notebook, and can be written to a file."""

from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

from pgdbscan.common.paths import write_files

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DOTS_PER_INCH = 150


@dataclass(frozen=True)
class Chart:
    """A chart that displays inline in a notebook.

    Attributes
    ----------
    path
        The file that was written, or None.
    figure
        The matplotlib figure.
    """

    path: str | None
    figure: "Figure" = field(repr=False)

    def _repr_png_(self) -> bytes:
        return render_figure(self.figure, "png")


def build_chart(figure: "Figure", path: Path | None) -> Chart:
    """Wrap `figure`, and write it to `path` if there is one."""
    if path is None:
        return Chart(None, figure)
    write_files({path: render_figure(figure, path.suffix[1:].lower())})
    return Chart(str(path), figure)


def render_figure(figure: "Figure", image_format: str) -> bytes:
    content = BytesIO()
    figure.savefig(content, format=image_format, dpi=DOTS_PER_INCH)
    return content.getvalue()
