"""Pictures of chosen experiments: a search for the best setting, and active learning."""

import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from proxygp.decisions.optimizer import Optimizer
from proxygp.decisions.space import Array, Choice, Point, Range, Space
from proxygp.reporting.style import BLUE, GREY, RED, band, legend_below, literal, panel_grid, panels

_MOST_SLICES = 11
_MOST_LEVELS = 12


class _Slice(NamedTuple):
    name: str
    values: list[Any]
    mean: Array
    std: Array


def draw_search(search: Optimizer, space: Space, suggested: Sequence[Point], target: str) -> Figure:
    """Progress, then the model along each input through the best trial, if there is one."""
    best = search.best if search.trials.allowed.any() else None
    slices = _slices(search, space, best[0]) if best else []
    figure, (first, *others) = panel_grid(len(slices) + 1, (3.9, 3.2), sharey=True)
    _draw_progress(first, search, search.predict(suggested))
    for axis, own in zip(others, slices, strict=False):
        assert best is not None
        _draw_slice(axis, own, space.inputs[own.name], best, suggested)
    figure.supylabel(_label(target), fontsize="medium")
    if slices:
        figure.suptitle("Progress, and the model around the best experiment, one input at a time")
    legend_below(figure, 4)
    return figure


def draw_active_learning(rounds: pd.DataFrame) -> Figure:
    targets = rounds.groupby("target", sort=False)
    figure, axes = panels(len(targets), 2, (9, 3.4 * len(targets)))
    for row, (target, own) in zip(axes, targets, strict=True):
        labels = {"rmse": "held-out RMSE", "nll": "held-out NLL"}
        _draw_rounds(row, own, labels, "active", "random")
        for axis in row:
            axis.set(xlabel="labelled rows", title=literal(target))
    legend_below(figure, 2)
    return figure


def draw_replay(rounds: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(1, 2, (9, 3.5))
    labels = {"best": f"best {rounds.target.iloc[0]} so far", "top_found": "best 5% of rows found"}
    _draw_rounds(axes, rounds, labels, "search", "random picks, on average")
    axes[1].yaxis.set_major_formatter(PercentFormatter(1))
    legend_below(figure, 2)
    return figure


def _draw_rounds(axes: Any, rounds: pd.DataFrame, labels: dict[str, str], *names: str) -> None:
    """A panel for each of the columns in `labels`. `names` are those of the two strategies."""
    styles = {"active": (RED, "o-", names[0]), "random": (BLUE, "--", names[1])}
    for axis, (column, label) in zip(axes, labels.items(), strict=True):
        for strategy, (colour, dashes, name) in styles.items():
            curve = rounds[rounds.strategy == strategy]
            axis.plot(curve.labels, curve[column], dashes, color=colour, ms=3, label=name)
        axis.set(xlabel="experiments", ylabel=_label(label))
        axis.xaxis.set_major_locator(MaxNLocator(integer=True))


def _slices(search: Optimizer, space: Space, centre: Point) -> list[_Slice]:
    """Of many inputs, those along which the prediction changes most."""
    slices = []
    for name, own in space.inputs.items():
        if isinstance(own, Range):
            values = list(dict.fromkeys(own.values(np.linspace(0, 1, 80))))
        else:
            values = own.levels[:_MOST_LEVELS] * own.modelled
        if len(values) > 1:
            mean, std = search.predict([centre | {name: value} for value in values])
            slices += [_Slice(name, values, mean, std)] * bool(np.isfinite(mean).all())
    kept = np.argsort([-np.ptp(own.mean) for own in slices])[:_MOST_SLICES]
    return [slices[i] for i in sorted(kept)]


def _draw_progress(axis: Axes, search: Optimizer, ahead: tuple[Array, Array]) -> None:
    trials = search.trials
    values, allowed = trials.value.to_numpy(float), trials.allowed.to_numpy(bool)
    numbers, failed = np.arange(1, len(values) + 1), np.isnan(values)
    better = np.fmin if search.goal == "min" else np.fmax
    record = better.accumulate(np.where(allowed, values, np.nan))
    axis.step(numbers, record, where="post", color=GREY, linewidth=1, label="best so far")
    for rows, face, label in (
        (allowed, GREY, "measured"),
        (~allowed & ~failed, "white", "out of bounds"),
    ):
        if rows.any():
            axis.plot(numbers[rows], values[rows], "o", color=GREY, mfc=face, ms=4, label=label)
    if failed.any():
        _mark(axis, numbers[failed], "x", GREY, "failed")
    mean, std = ahead
    later = len(values) + 1 + np.arange(len(mean))
    axis.errorbar(later, mean, 2 * std, fmt="^", color=RED, ms=4, elinewidth=0.8)
    axis.set_xlabel("experiment")
    axis.xaxis.set_major_locator(MaxNLocator(integer=True))


def _draw_slice(
    axis: Axes, own: _Slice, kind: Range | Choice, best: tuple[Point, float], later: Sequence[Point]
) -> None:
    label, (name, values, mean, std) = "predicted ± 2 sd", own
    at, tried = [best[0][name]], [point[name] for point in later]
    if isinstance(kind, Range):
        band(axis, values, mean, mean - 2 * std, mean + 2 * std, BLUE, label=label)
        axis.set_xscale("log" if kind.log else "linear")
        if kind.log:
            axis.xaxis.set_major_formatter("{x:g}")
        if isinstance(kind.step, int) and not kind.log:
            axis.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    else:
        at, tried = ([values.index(v) for v in part if v in values] for part in (at, tried))
        axis.errorbar(range(len(values)), mean, 2 * std, fmt="o", color=BLUE, ms=4, label=label)
        names = [literal(str(value))[:16] for value in values]
        axis.set_xticks(range(len(values)), names, rotation=45 * (len("".join(names)) > 32))
        axis.set_xlim(-0.5, len(values) - 0.5)
    axis.plot(at, [best[1]] * len(at), "*", color="black", ms=11, label="best experiment")
    _mark(axis, tried, "^", RED, "suggested")
    axis.set_xlabel(_label(name))


def _mark(axis: Axes, positions: Any, marker: str, colour: str, label: str) -> None:
    """Along the foot of the panel."""
    foot, heights = axis.get_xaxis_transform(), [0.03] * len(positions)
    axis.plot(positions, heights, marker, color=colour, ms=5, transform=foot, label=label)


def _label(name: str) -> str:
    return literal(textwrap.fill(name, 36, max_lines=2))
