"""What all figures share: matplotlib without pyplot's global state, the colors, and labels that stay text."""

from __future__ import annotations

import io
import warnings
from typing import TYPE_CHECKING, Any

from ..analysis.table import printable
from ..exceptions import require

if TYPE_CHECKING:
    from matplotlib.figure import Figure
else:
    Figure = require("matplotlib.figure", "plot", "Plotting").Figure

# Okabe and Ito's palette, which color-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED = "#0072B2", "#E69F00", "#009E73", "#D55E00"
SERIES = (BLUE, ORANGE, GREEN, RED, "#56B4E9", "#CC79A7", "#8C6D31", "#7F7F7F")


class Picture(Figure):
    """A figure that shows in a notebook although pyplot does not know it, and so is freed like any other object."""

    def png(self, dpi: int = 110) -> bytes:
        """Return the figure as the bytes of a PNG file."""
        file = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            self.savefig(file, format="png", dpi=dpi)
        return file.getvalue()

    _repr_png_ = png


def new_axes(title: str, x: str = "", y: str = "", size: tuple[float, float] = (7, 4.4)) -> tuple[Picture, Any]:
    """Return a new figure of ``size`` inches, and its one pair of styled axes."""
    figure = Picture(figsize=size, layout="constrained")
    return figure, styled(figure.subplots(), title, x, y)


def styled(axes: Any, title: str, x: str = "", y: str = "") -> Any:
    """Give the axes a title, labels and the shared style, and return them."""
    axes.set_title(title, loc="left", fontsize=11)
    axes.set(xlabel=x, ylabel=y, axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="0.92")
    return axes


def label(text: object, longest: int = 28) -> str:
    """Return a user's name shortened in the middle, with nothing that matplotlib would read as mathematics."""
    name = printable(text)
    if len(name) > longest:
        name = f"{name[: longest - longest // 3 - 1]}…{name[-(longest // 3) :]}"
    return name.replace("$", r"\$")
