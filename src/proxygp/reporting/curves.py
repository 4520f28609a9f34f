"""Learning curves: reward against timesteps, and error against labels."""

import itertools
import textwrap
from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from proxygp.reporting.comparison import Comparison
from proxygp.reporting.style import BLUE, GREY, LINE_STYLES, PALETTE, RED, literal, panels

_PRIOR_COLOURS = {"tuned": RED, "default": BLUE}


def draw_run(episodes: pd.DataFrame, evaluations: pd.DataFrame, title: str) -> Figure:
    figure, ((axis,),) = panels(1, 1, (6, 3.8))
    axis.plot(episodes.timesteps, episodes.reward, color=GREY, linewidth=1)
    for policy, colour, marker in (("random", GREY, "s"), ("planner", RED, "o")):
        if len(rows := episodes[episodes.policy == policy]):
            axis.plot(rows.timesteps, rows.reward, marker, color=colour, label=policy)
    if len(evaluations):
        axis.plot(evaluations.groupby("timesteps").reward.mean(), "^-", c=BLUE, label="evaluation")
    _label_rewards(axis, literal(title))
    axis.legend(frameon=False)
    return figure


def draw_comparison(comparison: Comparison, names: Mapping[str, str] | None = None) -> Figure:
    """Means ± 2 standard errors. Planning on the true dynamics is drawn as a level ceiling."""
    groups = list(comparison.groups)
    figure, ((axis,),) = panels(1, 1, (7, 4.2 + 0.22 * len(groups)))
    curves, planned = comparison.curves(), comparison.rewards.query("policy == 'planner'")
    ceilings = [g for g in groups if comparison.config(g)["planner"]["dynamics"] == "true"]
    ceilings = [g for g in ceilings if (planned.group == g).any() and len(ceilings) < len(groups)]
    learners = [label for label in groups if label not in ceilings]
    for label, style in zip(learners, _styles(comparison, learners), strict=False):
        curve = curves[curves.group == label]
        mean, error = curve.reward_mean, 2 * curve.reward_se
        legend = _legend(comparison, label, names)
        axis.plot(curve.timesteps, mean, marker="o", markersize=3, label=legend, **style)
        fewer = curve[curve.runs < curve.runs.max()]
        axis.plot(fewer.timesteps, fewer.reward_mean, "o", color=style["color"], mfc="white", ms=5)
        axis.fill_between(
            curve.timesteps,
            mean - error,
            mean + error,
            color=style["color"],
            alpha=0.15,
            linewidth=0,
        )
    for label, dashes in zip(ceilings, itertools.cycle(LINE_STYLES[1:]), strict=False):
        means = planned[planned.group == label].groupby("seed").reward.mean()
        level, error = means.mean(), 2 * means.sem()
        axis.axhline(level, color=GREY, linestyle=dashes, label=_legend(comparison, label, names))
        if len(means) > 1:
            axis.axhspan(level - error, level + error, color=GREY, alpha=0.12, linewidth=0)
    ragged = (curves.groupby("group").runs.nunique() > 1).any()
    title = "Mean ± 2 standard errors over seeds" + "; hollow points lack some runs" * bool(ragged)
    _label_rewards(axis, title)
    figure.legend(loc="outside lower center", frameon=False)
    return figure


def draw_active_learning(rounds: pd.DataFrame) -> Figure:
    targets = list(rounds.target.unique())
    figure, axes = panels(len(targets), 2, (9, 3.4 * len(targets)))
    for row, target in zip(axes, targets, strict=True):
        for axis, (column, name) in zip(row, (("rmse", "RMSE"), ("nll", "NLL")), strict=True):
            for strategy, colour, dashes in (("active", RED, "-"), ("random", BLUE, "--")):
                curve = rounds[(rounds.target == target) & (rounds.strategy == strategy)]
                axis.plot(
                    curve.labels, curve[column], f"o{dashes}", color=colour, ms=3, label=strategy
                )
            axis.set(xlabel="labelled rows", ylabel=f"held-out {name}", title=literal(target))
    axes[0, 0].legend(title="acquisition", frameon=False)
    return figure


def _styles(comparison: Comparison, labels: list[str]) -> list[dict[str, Any]]:
    """Red for tuned and blue for default where that tells the groups apart."""
    priors = [comparison.config(label)["prior"]["name"] for label in labels]
    if len(set(priors)) == len(priors):
        return [
            {"color": _PRIOR_COLOURS.get(prior, PALETTE[2]), "linestyle": "-"} for prior in priors
        ]
    pairs = zip(itertools.cycle(PALETTE), itertools.cycle(LINE_STYLES), labels, strict=False)
    return [{"color": colour, "linestyle": dashes} for colour, dashes, _ in pairs]


def _legend(comparison: Comparison, label: str, names: Mapping[str, str] | None) -> str:
    runs = comparison.groups[label].values()
    incomplete = sum(run.problem() is not None for run in runs)
    count = f"{len(runs)} seed{'s' * (len(runs) > 1)}" + f", {incomplete} incomplete" * bool(
        incomplete
    )
    return literal(textwrap.fill(f"{(names or {}).get(label, label)} ({count})", 85))


def _label_rewards(axis: Axes, title: str) -> None:
    axis.set(xlabel="timesteps", ylabel="reward per episode", title=title)
    axis.set_xlim(left=0)
