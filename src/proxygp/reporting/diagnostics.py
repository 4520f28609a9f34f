"""`diagnostics.png`: calibration, predicted against actual, and input relevance."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.stats import norm

from proxygp.estimators.base import Array
from proxygp.estimators.metrics import Z_95
from proxygp.reporting.style import BLUE, GREY, RED, literal, panels

MAX_TARGETS = 12
_MAX_POINTS = 400
_MAX_INPUTS = 15
_STYLES = {"ensemble": ("ensemble", RED, "-"), "proxy_gp": ("proxy GP", BLUE, "--")}


def draw_diagnostics(
    actual: pd.DataFrame, predictions: Mapping[str, tuple[Array, Array]], relevance: pd.DataFrame
) -> Figure:
    """A row of panels for each target, from held-out rows."""
    targets = list(actual.columns[:MAX_TARGETS])
    figure, axes = panels(len(targets), 3, (12.5, 3.9 * len(targets)))
    for i, (target, row) in enumerate(zip(targets, axes, strict=True)):
        y = actual[target].to_numpy()
        own = {model: (mean[:, i], std[:, i]) for model, (mean, std) in predictions.items()}
        _calibration(row[0], y, own)
        _agreement(row[1], y, *own["ensemble"])
        _relevance(row[2], relevance.iloc[:, i])
        row[1].set_title(_shortened(target, 45))
    return figure


def _calibration(axis: Axes, y: Array, predictions: Mapping[str, tuple[Array, Array]]) -> None:
    levels = np.linspace(0, 1, 41)
    axis.plot([0, 1], [0, 1], color=GREY, linewidth=0.8)
    for model, (mean, std) in predictions.items():
        name, colour, dashes = _STYLES[model]
        needed = 2 * norm.cdf(np.abs(y - mean) / std) - 1
        axis.plot(levels, (needed <= levels[:, None]).mean(1), dashes, color=colour, label=name)
    axis.set(xlabel="interval's probability", ylabel="held-out rows inside", title="Calibration")
    axis.legend(frameon=False)


def _agreement(axis: Axes, y: Array, mean: Array, std: Array) -> None:
    y, mean, std = (values[:_MAX_POINTS] for values in (y, mean, std))
    axis.plot([y.min(), y.max()], [y.min(), y.max()], color=GREY, linewidth=0.8)
    axis.errorbar(y, mean, Z_95 * std, fmt="none", color=RED, alpha=0.2, linewidth=0.8)
    axis.plot(y, mean, ".", color=RED, markersize=4)
    axis.set(xlabel="actual", ylabel="predicted, with 95% interval")


def _relevance(axis: Axes, changes: pd.Series) -> None:
    top = changes.nlargest(_MAX_INPUTS)[::-1]
    axis.barh(range(len(top)), top, color=GREY, tick_label=[_shortened(n, 28) for n in top.index])
    shown = f" (top {len(top)} of {len(changes)})" if len(top) < len(changes) else ""
    axis.set(xlabel="RMS change when shuffled", title=f"Input relevance{shown}")


def _shortened(name: str, length: int) -> str:
    name = " ".join(name.split())
    return literal(name if len(name) <= length else f"{name[: length - 1]}…")
