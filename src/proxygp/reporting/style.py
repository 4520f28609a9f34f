"""The look shared by all pictures. Figures are built without pyplot, so they need no display."""

import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from proxygp.storage import write_atomically

# Distinct in lightness as well as hue, so that they survive printing in grey.
RED, BLUE, GREY = "#c1272d", "#2b83ba", "#555555"
PALETTE = (RED, BLUE, "#e69f00", "#00694b", "#7b3294", "#8c6d31", "#e377c2", "#17becf", "#84b000")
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


def panel_grid(count: int, size: tuple[float, float], **options: Any) -> tuple[Figure, list[Axes]]:
    """`count` panels of `size` inches each, in a grid that is nearly square."""
    columns = count if count <= 3 else math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    figure, axes = panels(rows, columns, (max(7, size[0] * columns), size[1] * rows), **options)
    for axis in axes.flat[count:]:
        axis.remove()
    return figure, list(axes.flat[:count])


def band(axis: Axes, x: Any, centre: Any, low: Any, high: Any, color: str, **line: Any) -> None:
    """A line, with an interval shaded around it."""
    axis.plot(x, centre, color=color, **line)
    axis.fill_between(x, low, high, color=color, alpha=0.17, linewidth=0)


def legend_below(figure: Figure, columns: int, order: Sequence[str] = ()) -> None:
    """One legend for all panels, with each label once. The figure grows to hold it."""
    found = {
        label: handle
        for axis in figure.axes
        for handle, label in zip(*axis.get_legend_handles_labels(), strict=True)
    }
    labels, columns = [own for own in order or found if own in found], max(1, columns)
    figure.set_figheight(figure.get_figheight() + 0.22 * math.ceil(len(labels) / columns))
    handles = [found[label] for label in labels]
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False)


def literal(text: str) -> str:
    """Users' text as a label: matplotlib would read what lies between dollar signs as maths."""
    return text.replace("$", r"\$")


def save_figure(figure: Figure, *paths: Path) -> None:
    for path in paths:
        buffer = io.BytesIO()
        with rc_context({"pdf.fonttype": 42}):  # many publishers refuse the default, Type 3
            figure.savefig(buffer, format=path.suffix[1:], dpi=150)
        write_atomically(path, buffer.getvalue())
