"""Learning curves: the return against timesteps."""

import itertools
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from proxygp.reporting import style
from proxygp.reporting.comparison import Comparison
from proxygp.reporting.grouping import ONE_GROUP
from proxygp.reporting.study import ALL, Study
from proxygp.reporting.style import BLUE, GREY, LINE_STYLES, PALETTE, RED, literal, panels

_PRIOR_COLOURS = {"tuned": RED, "default": BLUE}
_FEW_GROUPS = 4  # more need dashes, and leave no room for their worst seeds
_MARKERS = "sD^vP<>Xp*"

Style = dict[str, Any]


def draw_run(episodes: pd.DataFrame, evaluations: pd.DataFrame, title: str) -> Figure:
    figure, ((axis,),) = panels(1, 1, (6, 3.8))
    whole = episodes[episodes.finished]
    axis.plot(whole.timesteps, whole.reward, color=GREY, linewidth=1)
    for policy, rows in whole.groupby("policy", sort=False):
        marker, colour = ("o", RED) if policy == "planner" else ("s", GREY)
        axis.plot(rows.timesteps, rows.reward, marker, color=colour, label=policy)
    if len(cut := episodes.drop(whole.index)):
        axis.plot(cut.timesteps, cut.reward, "x", color=GREY, label="unfinished")
    if len(evaluations):
        axis.plot(evaluations.groupby("timesteps").reward.mean(), "^-", c=BLUE, label="evaluation")
    axis.set(xlabel="timesteps", ylabel="reward per episode", title=literal(title), xlim=(0, None))
    style.legend_below(figure, 4)
    return figure


def draw_means(comparison: Comparison, names: Mapping[str, str]) -> Figure:
    """Means ± 2 standard errors for each episode, as the thesis draws them."""
    figure, ((axis,),) = panels(1, 1, (7, 4.2))
    curves = comparison.curves()
    mean, error = curves.reward_mean, 2 * curves.reward_se
    partial = curves.runs < curves.groupby("group").runs.transform("max")
    curves = curves.assign(centre=mean, low=mean - error, high=mean + error, partial=partial)
    _draw_groups(axis, curves, comparison, _styles([comparison], names))
    title = "Mean ± 2 standard errors over seeds" + _hollow(curves)
    axis.set(xlabel="timesteps", ylabel="reward per episode", title=title, xlim=(0, None))
    style.legend_below(figure, 1)
    return figure


def draw_study(study: Study, published: pd.DataFrame | None = None) -> Figure:
    """A panel for each task, and one for their aggregate."""
    summary = study.summary.rename(columns={"iqm": "centre"})
    names = {label: "proxygp" if label == ONE_GROUP else label for label in study.groups}
    styles, tasks = _styles([*study.drawn.values()], names), summary.task.unique()
    methods = {} if published is None else _method_styles(published, len(styles))
    figure, axes = style.panel_grid(len(tasks), (4.2, 3.1) if len(tasks) > 1 else (7, 4.2))
    for axis, task in zip(axes, tasks, strict=True):
        curves, comparison = summary[summary.task == task], study.drawn.get(task)
        _draw_groups(axis, curves, comparison, styles)
        for label, curve in curves.groupby("group") if len(styles) <= _FEW_GROUPS else ():
            if curve.seeds.max() > 1 and label not in _ceilings(comparison):
                axis.plot(curve.timesteps, curve.worst, ":", color=styles[label]["color"], lw=1)
        name = task.removeprefix("dm_control/") if task != ALL else f"All {len(tasks) - 1} tasks"
        seeds = _seeds(curves.groupby("group").seeds.max()) if comparison else "normalised"
        axis.set_title(literal(textwrap.fill(f"{name} ({seeds})", 45)), fontsize=11)
        axis.set_ylabel(
            f"{comparison.metric} return" if comparison else "0: start, 1: best run here"
        )
        axis.set(xlabel="timesteps", xlim=(0, None))
        if published is not None and len(own := published[published.task == task]):
            _draw_published(axis, own, methods, curves.timesteps)
        if axis.get_xlim()[1] > 5000:
            axis.xaxis.set_major_formatter(EngFormatter(sep=""))
    title = "Interquartile mean over seeds"
    if summary.low.notna().any():
        title += " and its 95% interval" + "; the worst is dotted" * (len(styles) <= _FEW_GROUPS)
    figure.suptitle(textwrap.fill(title + _hollow(summary), 11 * int(figure.get_figwidth())))
    order = [own["label"] for own in (styles | methods).values()]
    style.legend_below(figure, int(13 * figure.get_figwidth() / (8 + max(map(len, order)))), order)
    return figure


def _draw_groups(
    axis: Axes, curves: pd.DataFrame, comparison: Comparison | None, styles: Mapping[str, Style]
) -> None:
    """Planning on the true dynamics is drawn as a level ceiling."""
    ceilings, dashes = _ceilings(comparison), itertools.cycle(LINE_STYLES[1:])
    for label, curve in curves.groupby("group", sort=False):
        own = styles[label]
        if label in ceilings:
            level, error = ceilings[label].mean(), 2 * ceilings[label].sem()
            axis.axhline(level, color=GREY, linestyle=next(dashes), label=own["label"])
            if len(ceilings[label]) > 1:
                axis.axhspan(level - error, level + error, color=GREY, alpha=0.12, linewidth=0)
            continue
        x, fewer = curve.timesteps, curve[curve.partial]
        style.band(axis, x, curve.centre, curve.low, curve.high, marker="o", ms=3, zorder=4, **own)
        if len(curve) == 1:  # a band needs two points
            axis.vlines(x, curve.low, curve.high, color=own["color"])
        axis.plot(fewer.timesteps, fewer.centre, "o", c=own["color"], mfc="white", ms=5, zorder=5)


def _ceilings(comparison: Comparison | None) -> dict[str, pd.Series]:
    """Each seed's mean return on the true dynamics, where other groups learn theirs."""
    if comparison is None:
        return {}
    known = [g for g in comparison.groups if comparison.config(g)["planner"]["dynamics"] == "true"]
    if len(known) == len(comparison.groups) or comparison.metric != "training":
        return {}
    planned = comparison.rewards[comparison.rewards.group.isin(known)].query("policy == 'planner'")
    return {label: own.groupby("seed").reward.mean() for label, own in planned.groupby("group")}


def _styles(comparisons: Sequence[Comparison], names: Mapping[str, str]) -> dict[str, Style]:
    """Red for tuned and blue for default where that tells the groups apart."""
    groups = {g: [c.groups[g] for c in comparisons if g in c.groups] for g in names}
    configs = {g: c.config(g) for c in comparisons for g in c.groups if g in names}
    learners = [g for g in names if configs[g]["planner"]["dynamics"] != "true"] or list(names)
    priors = [configs[label]["prior"]["name"] for label in learners]
    colours = [_PRIOR_COLOURS.get(prior, PALETTE[2]) for prior in priors]
    cycle = itertools.cycle(colours if len(set(colours)) == len(colours) else PALETTE)
    dashes = itertools.cycle(LINE_STYLES[: 1 if len(learners) <= _FEW_GROUPS else None])
    styles = {}
    for label, own in groups.items():
        incomplete = sum(run.problem() is not None for runs in own for run in runs.values())
        count = _seeds([*map(len, own)]) + f", {incomplete} incomplete" * bool(incomplete)
        styles[label] = {
            "label": literal(textwrap.fill(f"{names[label]} ({count})", 85)),
            "color": next(cycle) if label in learners else GREY,
            "linestyle": next(dashes) if label in learners else "--",
        }
    return styles


def _method_styles(published: pd.DataFrame, groups: int) -> dict[str, Style]:
    """The method with most points is black. `Name, variant` takes the colour of `Name`."""
    families = published.method.str.split(",").str[0]
    colours = itertools.chain(["black"], itertools.cycle(PALETTE[max(2, groups) :] or [GREY]))
    markers = itertools.cycle(_MARKERS)
    styles: dict[str, Style] = {}
    for family, colour in zip(families.value_counts().index, colours, strict=False):
        for number, method in enumerate(sorted(published.method[families == family].unique())):
            bold = not styles
            styles[method] = {"label": literal(method), "color": colour, "marker": next(markers)}
            styles[method] |= {"lw": 1.5, "ms": 5, "zorder": 3} if bold else {"lw": 0.6, "ms": 4}
            styles[method] |= {"ls": "--", "mfc": "white"} if number else {}
    return styles


def _draw_published(
    axis: Axes, rows: pd.DataFrame, styles: Mapping[str, Style], timesteps: pd.Series
) -> None:
    """Points far beyond the runs call for a logarithmic axis."""
    for method, own in rows.groupby("method"):
        axis.plot(own.env_steps, own["return"], **styles[method])
    steps = pd.concat([rows.env_steps, timesteps])
    axis.set(xlim=(0, 1.05 * steps.max()))
    axis.autoscale(axis="y")
    if rows.env_steps.max() > 2 * timesteps.max() > 0:
        axis.set(xlim=(steps[steps > 0].min() / 1.15, 1.15 * steps.max()))
        axis.set(xscale="log", xlabel="timesteps, on a log scale")
        axis.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5), numticks=12))
        axis.xaxis.set(major_formatter=EngFormatter(sep=""), minor_formatter=NullFormatter())


def _seeds(counts: Sequence[int]) -> str:
    least, most = min(counts), max(counts)
    return f"{f'{least}–' * (least < most)}{most} seed{'s' * (most > 1)}"


def _hollow(curves: pd.DataFrame) -> str:
    return "; some runs ended before hollow points" * bool(curves.partial.any())
