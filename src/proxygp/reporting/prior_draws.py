"""Functions from a network's prior, before and after tuning."""

from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from proxygp.errors import InputError
from proxygp.reporting.style import BLUE, RED, literal, panels, save_figure


def draw_before_and_after(
    places: NDArray[Any],
    draws: NDArray[Any],
    seen: NDArray[Any],
    y: NDArray[Any],
    *,
    label: str,
    names: list[str],
    path: Path,
    joined: bool,
) -> None:
    """`draws` is `[2, draws, places, outputs]`, and `y` holds the targets at `seen`."""
    figure, axes = panels(len(names), 2, (9, 1 + 2.4 * len(names)), sharex=True, sharey="row")
    if path.suffix[1:] not in (formats := figure.canvas.get_supported_filetypes()):
        raise InputError(f"Cannot draw {path}. End its name in one of {', '.join(formats)}.")
    style = "-" if joined else "."
    sides = ("Fan-in prior", BLUE), ("Tuned prior", RED)
    for side, (title, colour) in enumerate(sides):
        for output, name in enumerate(names):
            axis = axes[output, side]
            lines = axis.plot(
                places, draws[side, ..., output].T, style, color=colour, alpha=0.6, lw=1.1, ms=2
            )
            dots = axis.scatter(seen, y[:, output], s=7, color="black", zorder=3)
            axis.set_ylabel(name if side == 0 else "")
        axes[0, side].set_title(title)
        axes[-1, side].set_xlabel(literal(label))
        if side == 0:
            axes[0, 0].legend([lines[0], dots], ["Draws", "Data"], frameon=False)
    save_figure(figure, path)
