"""The look shared by all pictures. Figures are built without pyplot, so they need no display."""

import io
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from proxygp.storage import write_atomically

# Distinct in lightness as well as hue, so that they survive printing in grey.
RED, BLUE, GREY = "#c1272d", "#2b83ba", "#555555"
PALETTE = (
    RED,
    BLUE,
    "#e69f00",
    "#00694b",
    "#7b3294",
    "#8c6d31",
    "#e377c2",
    "#17becf",
    GREY,
    "#84b000",
)
LINE_STYLES = ("-", "--", "-.", ":")


def panels(
    rows: int, columns: int, size: tuple[float, float], **options: Any
) -> tuple[Figure, Any]:
    """A figure of `size` inches, and its axes as a `[rows, columns]` array."""
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **options)
    for axis in axes.flat:
        axis.spines[["top", "right"]].set_visible(False)
    return figure, axes


def literal(text: str) -> str:
    """Users' text as a label: matplotlib would read what lies between dollar signs as maths."""
    return text.replace("$", r"\$")


def save_figure(figure: Figure, *paths: Path) -> None:
    for path in paths:
        buffer = io.BytesIO()
        figure.savefig(buffer, format=path.suffix[1:], dpi=150)
        write_atomically(path, buffer.getvalue())
