"""`world.png`, and the numbers behind it."""

import textwrap
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from proxygp.control.diagnosis import Diagnosis
from proxygp.reporting.style import BLUE, GREY, RED, literal, panels, save_figure

_MOST_NAMES = 24


def draw_world(diagnosis: Diagnosis, path: Path) -> None:
    figure, ((error, coverage), (returns, relevance)) = panels(
        2, 2, (11, 8.5), height_ratios=(2, 3)
    )
    horizons, dots = diagnosis.horizons, {"marker": "o", "markersize": 3}
    error.plot(horizons.no_change, "--", color=GREY, label="expecting no change")
    error.plot(horizons.error, color=RED, label="the world", **dots)
    error.set(title="Error of forecasts", ylabel="RMS, in the state's deviations", ylim=(0, None))
    coverage.axhline(0.95, linestyle="--", color=GREY)
    coverage.plot(horizons.coverage, color=RED, **dots)
    coverage.set(title="Real steps inside the 95% intervals", ylim=(0, 1.02))
    coverage.yaxis.set_major_formatter(PercentFormatter(1))
    for axis in (error, coverage):
        axis.set_xlabel("decisions ahead")
        axis.xaxis.set_major_locator(MaxNLocator(integer=True))
    for kind, colour in (("imagined", RED), ("real", BLUE)):
        for i, rewards in enumerate(diagnosis.rewards[kind]):
            label = None if i else f"{kind}: {diagnosis.returns(kind).mean():,.1f}"
            so_far = np.cumsum([0, *rewards.tolist()])
            returns.plot(so_far, ".-", c=colour, alpha=0.7, lw=1, markevery=[-1], label=label)
    returns.set(title="Imagined and real episodes", xlabel="decisions", ylabel="reward so far")
    for axis in (error, returns):
        axis.legend(frameon=False)
    _draw_relevance(relevance, diagnosis.relevance)
    figure.suptitle(textwrap.fill(diagnosis.verdict()[1], 110))
    save_figure(figure, path)


def world_metrics(diagnosis: Diagnosis) -> dict[str, Any]:
    """For `metrics.json`."""
    horizons = diagnosis.horizons.astype(object).where(diagnosis.horizons.notna(), None)
    metrics: dict[str, Any] = dict(zip(("at_fault", "verdict"), diagnosis.verdict(), strict=True))
    for kind in diagnosis.rewards:
        returns = diagnosis.returns(kind)
        metrics |= {f"{kind}_return": returns.mean(), f"{kind}_returns": returns.tolist()}
    metrics |= {"horizon": horizons.index.tolist()} | horizons.to_dict("list")
    return metrics | {"relevance": diagnosis.relevance.to_dict("index")}


def _draw_relevance(axis: Axes, shares: pd.DataFrame) -> None:
    axis.set_title("Inputs that the twin found to matter")
    if shares.empty:
        axis.text(0.5, 0.5, "No input has a tuned variance of its own.", ha="center", color=GREY)
        axis.set_axis_off()
        return
    main = shares.columns.isin(shares.mean().nlargest(_MOST_NAMES).index)
    shown, every = shares.loc[:, main], -(-len(shares) // _MOST_NAMES)
    image = axis.imshow(shown, cmap="Reds", vmin=0, aspect="auto")
    axis.figure.colorbar(image, label="share of the first weights' variance")
    axis.set_xticks(range(main.sum()), map(literal, shown.columns), rotation=90, size=8)
    axis.set_yticks(range(0, len(shown), every), map(literal, shown.index[::every]), size=8)
    cut = f" (the main {main.sum()} of {len(main)})" * (not main.all())
    axis.set(xlabel=f"input{cut}", ylabel="output")
