"""`diagnostics.png`: how held-out rows were predicted, and what each main input does."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from proxygp.estimators.base import Array
from proxygp.estimators.evaluation import LEVELS, Effect, Forecast, Guess
from proxygp.reporting.style import BLUE, GREY, PALETTE, RED, band, literal, panels
from proxygp.tables import Encoding
from proxygp.tables.columns import CategoryColumn, Column, DateColumn

MAX_TARGETS = 12
_COLUMNS = 4
_MAX_POINTS = 400
_MAX_NAMES = 15
_BINS = 8
_STYLES = {
    "ensemble": ("model", RED, "-"),
    "proxy_gp": ("proxy GP", BLUE, "--"),
    "linear": ("linear", GREY, ":"),
    "logistic": ("logistic", GREY, ":"),
}


def draw_diagnostics(
    results: Mapping[str, Mapping[str, Any]],
    relevance: pd.DataFrame,
    inputs: Encoding,
    effect_of: Callable[[tuple[str, ...]], Effect],
) -> Figure:
    """Two rows for each target: its held-out forecasts or guesses, and then the effects."""
    targets = list(results)[:MAX_TARGETS]
    parts = dict(zip(inputs.columns, inputs.parts, strict=True))
    figure, axes = panels(2 * len(targets), _COLUMNS, (15, 7.2 * len(targets)))
    for i, target in enumerate(targets):
        top, bottom, own = axes[2 * i], axes[2 * i + 1], results[target]
        model = own["ensemble"]
        (_guesses if isinstance(model, Guess) else _forecasts)(top, own, _shortened(target, 24))
        _relevance(top[3], relevance.iloc[:, i])
        main = relevance.iloc[:, i].nlargest(_COLUMNS).index
        for axis, name in zip(bottom, main, strict=False):
            axis.sharey(bottom[0])
            effect = effect_of(tuple(parts[name].names))
            if effect.band is None:
                _class_effects(axis, parts[name], effect, model.classes)
            else:
                _effect(axis, parts[name], effect.values, effect.mean[:, i], effect.band[..., i])
            axis.set(xlabel=_shortened(name, 40), title=f"Effect of {_shortened(name, 25)}")
        if isinstance(model, Guess):
            bottom[0].set_ylabel("mean probability")
            bottom[0].legend(frameon=False, fontsize="small")
        else:
            bottom[0].set_ylabel(f"mean {_shortened(target, 18)}, with 95% band")
        for axis in bottom[len(main) :]:
            axis.remove()
    return figure


def _forecasts(axes: Sequence[Axes], forecasts: Mapping[str, Forecast], target: str) -> None:
    (calibration, agreement, residuals), lines = axes[:3], []
    for model, forecast in forecasts.items():
        name, colour, dashes = _STYLES[model]
        calibration.plot(LEVELS, forecast.coverage(), dashes, color=colour, label=name)
        if (r2 := forecast.scores()["r2"]) is not None:
            lines.append(f"{name}: R² {r2:.3f}")
    agreement.text(0.03, 0.98, "\n".join(lines), va="top", transform=agreement.transAxes)
    _calibration(calibration, "interval's probability", "held-out rows inside")

    own, line = forecasts["ensemble"], forecasts["linear"]
    shown = slice(None, None, -(-len(own.actual) // _MAX_POINTS))
    y, mean, (lower, upper) = own.actual[shown], own.mean[shown], own.interval()[:, shown]
    agreement.plot([y.min(), y.max()], [y.min(), y.max()], color=GREY, linewidth=0.8)
    agreement.vlines(y, lower, upper, color=RED, alpha=0.2, linewidth=0.8)
    agreement.plot(y, mean, ".", color=RED, markersize=4)
    agreement.set(
        xlabel="actual", ylabel="predicted, with 95% interval", title=f"{target}, held out"
    )

    residuals.axhline(0, color=GREY, linewidth=0.8)
    linear = line.mean[shown]
    residuals.plot(linear, y - linear, "x", color=GREY, alpha=0.4, markersize=4, label="linear")
    residuals.plot(mean, y - mean, ".", color=RED, markersize=4, label="model")
    residuals.set(xlabel="predicted", ylabel="actual − predicted", title="Residuals")
    residuals.legend(fontsize="small")


def _guesses(axes: Sequence[Axes], guesses: Mapping[str, Guess], target: str) -> None:
    calibration, confusion, confidence = axes[:3]
    for model, (actual, probabilities, classes) in guesses.items():
        name, colour, dashes = _STYLES[model]
        happened = (actual[:, None] == np.arange(len(classes))).ravel()
        bins = (probabilities.ravel() * _BINS).astype(int).clip(max=_BINS - 1)
        binned = pd.DataFrame({"said": probabilities.ravel(), "seen": happened}).groupby(bins)
        means, areas = binned.mean(), 150 * np.sqrt(binned.size() / len(bins))
        calibration.scatter(means.said, means.seen, areas, colour, alpha=0.6, label=name)
        label = f"{name}: log loss {guesses[model].scores()['log_loss']:.3f}"
        given = np.sort(probabilities[np.arange(len(actual)), actual])
        confidence.plot(np.linspace(0, 1, len(given)), given, dashes, color=colour, label=label)
    _calibration(
        calibration, "probability of a class (larger: more rows)", "how often it was the label"
    )
    confidence.set(xlabel="share of held-out rows", ylabel="probability", ylim=(-0.03, 1.03))
    confidence.set_title("The true label, worst rows first")
    confidence.legend(frameon=False)

    actual, probabilities, classes = guesses["ensemble"]
    counts = np.zeros((len(classes),) * 2, int)
    np.add.at(counts, (actual, probabilities.argmax(1)), 1)
    confusion.imshow(counts, cmap="Reds", vmin=0, vmax=1.6 * counts.max(), aspect="auto")
    confusion.set(xlabel="predicted", ylabel="actual", title=f"{target}, held out")
    if len(classes) <= _MAX_NAMES:
        names = [_shortened(str(label), 12) for label in classes]
        confusion.set_xticks(range(len(names)), names, rotation=_rotation(names))
        confusion.set_yticks(range(len(names)), names)
        for row, column in zip(*counts.nonzero(), strict=True):
            confusion.text(column, row, counts[row, column], ha="center", va="center")


def _calibration(axis: Axes, xlabel: str, ylabel: str) -> None:
    axis.plot([0, 1], [0, 1], color=GREY, linewidth=0.8)
    axis.set(xlabel=xlabel, ylabel=ylabel, title="Calibration")
    axis.legend(fontsize="small")


def _relevance(axis: Axes, changes: pd.Series) -> None:
    top = changes.nlargest(_MAX_NAMES)[::-1]
    axis.barh(range(len(top)), top, color=GREY, tick_label=[_shortened(n, 20) for n in top.index])
    axis.set_ylim(len(top) - max(len(top), 5) - 0.6, len(top) - 0.4)
    shown = f" (top {len(top)} of {len(changes)})" if len(top) < len(changes) else ""
    axis.set(xlabel="RMS change when shuffled", title=f"Input relevance{shown}")


def _effect(axis: Axes, part: Column, values: Array, mean: Array, ends: Array) -> None:
    places = _places(axis, part, values)
    if len(values) <= _MAX_NAMES or isinstance(part, CategoryColumn):
        axis.vlines(places, *ends, color=RED, alpha=0.3, linewidth=5)
        axis.plot(places, mean, "o", color=RED, markersize=4)
    else:
        band(axis, places, mean, ends[0], ends[1], RED)


def _class_effects(axis: Axes, part: Column, effect: Effect, classes: Sequence[Any]) -> None:
    places = _places(axis, part, effect.values)
    style = "o" if isinstance(part, CategoryColumn) else "-"
    commonest = np.sort(np.argsort(-effect.mean.mean(0))[: len(PALETTE)])
    for i, colour in zip(commonest, PALETTE, strict=False):
        label = _shortened(str(classes[i]), 20)
        axis.plot(places, effect.mean[:, i], style, color=colour, label=label)


def _places(axis: Axes, part: Column, values: Array) -> Any:
    """Where the values lie along the axis, which is labelled in the column's own terms."""
    if isinstance(part, CategoryColumn):
        step = -(-len(part.levels) // _MAX_NAMES)
        names = [_shortened(level, 14) for level in part.levels[::step]]
        axis.set_xticks(range(0, len(part.levels), step), names, rotation=_rotation(names))
        axis.set_xlim(-0.5, len(part.levels) - 0.5)
        return values.argmax(1)
    if isinstance(part, DateColumn):
        axis.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
        axis.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        return part.moments(values[:, 0])
    return values[:, 0]


def _rotation(names: Sequence[str]) -> int:
    return 90 if len(names) * max(map(len, names)) > 36 else 0


def _shortened(name: str, length: int) -> str:
    name = " ".join(name.split())
    return literal(name if len(name) <= length else f"{name[: length - 1]}…")
