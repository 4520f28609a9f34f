"""Runs over several tasks, summarised as Agarwal et al. (2021) advise."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from proxygp.errors import InputError
from proxygp.reporting.comparison import Comparison
from proxygp.reporting.grouping import group_labels, task_names
from proxygp.reporting.runs import Run

ALL = "all"
_RESAMPLES = 2000


class Study:
    """`tasks` holds a comparison for each task. A group's label means the same in all of them."""

    def __init__(
        self, runs: Sequence[Run], notes: Sequence[str] = (), metric: str = "auto"
    ) -> None:
        self.notes = [*notes, *filter(None, (run.problem() for run in runs))]
        self.notes += [
            f"Left out: {run.directory} finished no episode."
            for run in runs
            if run.episodes.empty and run.evaluations.empty and not run.problem()
        ]
        runs = [run for run in runs if len(run.episodes) or len(run.evaluations)]
        origins, by_task = [run.record["origin"] for run in runs], defaultdict(list)
        for task, label, run in zip(task_names(origins), group_labels(origins), runs, strict=True):
            by_task[task].append((label, run))
        self.tasks = {task: Comparison(own, metric) for task, own in by_task.items()}
        self.drawn = {task: own for task, own in self.tasks.items() if own.scores}
        if not self.drawn:
            lack = "finished an episode."
            if runs and metric == "evaluation":
                lack = "an evaluation. Train with evaluate_every=STEPS, or use metric=training."
            raise InputError("\n".join([f"No training run there has {lack}", *self.notes]))
        self.groups = list(dict.fromkeys(g for own in self.drawn.values() for g in own.scores))
        self.notes += [
            f"Not in the aggregate: {label} lacks {', '.join(lacking)}."
            for label in self.groups
            if (lacking := [task for task, own in self.drawn.items() if label not in own.scores])
        ]

    @cached_property
    def summary(self) -> pd.DataFrame:
        """`summary.csv`, and whether each row is `partial`: some of its runs ended sooner."""
        rows = [
            {"task": task, "group": label, "timesteps": timesteps, "seeds": scores.count()}
            | statistics([scores.dropna().to_numpy()])
            | {"partial": scores.hasnans}
            for task, comparison in self.drawn.items()
            for label, table in comparison.scores.items()
            for timesteps, scores in table.iterrows()
        ]
        return pd.DataFrame([*rows, *(self._aggregate() if len(self.drawn) > 1 else ())])

    def tables(self) -> dict[str, pd.DataFrame]:
        """By the name of their file. With several tasks, each has the column `task`."""
        tables = {"summary": self.summary.drop(columns="partial")}
        parts = {
            task: {"comparison": c.curves(), "differences": c.differences(), "rewards": c.rewards}
            for task, c in self.tasks.items()
        }
        for name in ("comparison", "differences", "rewards"):
            table = pd.concat(own[name].assign(task=task) for task, own in parts.items())
            tables[name] = table if len(parts) > 1 else table.drop(columns="task")
        return tables

    def report(self) -> str:
        reports = {task: own.report() for task, own in self.tasks.items()}
        lines = [line for task, own in reports.items() if own for line in (task, *own, "")]
        last = self.summary.groupby(["task", "group"], sort=False).tail(1).drop(columns="partial")
        table = last.to_string(index=False, na_rep="", float_format="{:.5g}".format)
        return "\n".join([*lines, table, *self.notes])

    def _aggregate(self) -> Iterator[dict[str, Any]]:
        """A run that has ended keeps its last score, or the mix of tasks would move the curve."""
        normalised = [_normalised(comparison) for comparison in self.drawn.values()]
        for label in self.groups:
            if all(label in own for own in normalised):
                table = pd.concat(dict(enumerate(own[label] for own in normalised)), axis=1)
                table = table.sort_index()
                first_end = table.apply(pd.Series.last_valid_index).min()
                for timesteps, scores in table.ffill().dropna().iterrows():
                    yield (
                        {"task": ALL, "group": label, "timesteps": timesteps}
                        | {"seeds": len(scores.index.unique(1)), "partial": timesteps > first_end}
                        | statistics([own.to_numpy() for _, own in scores.groupby(level=0)])
                    )


def statistics(tasks: Sequence[NDArray[np.float64]]) -> dict[str, float]:
    """Of each task's scores. Tasks weigh the same, and the bootstrap draws seeds within each."""
    scores, generator = np.concatenate(tasks), np.random.default_rng(0)
    weights = np.concatenate([np.full(len(own), len(scores) / len(own)) for own in tasks])
    weights /= len(tasks)
    drawn = np.hstack([generator.choice(own, (_RESAMPLES, len(own))) for own in tasks])
    low, high = np.percentile(_interquartile_mean(drawn, weights), [2.5, 97.5])
    varies = len(scores) > len(tasks)  # one seed says nothing about the next
    return {
        "mean": np.average(scores, weights=weights),
        "iqm": float(_interquartile_mean(scores, weights)),
        "low": low if varies else np.nan,
        "high": high if varies else np.nan,
        "worst": scores.min(),
    }


def _interquartile_mean(scores: NDArray[np.float64], weights: NDArray[np.float64]) -> Any:
    """Along the last axis. With weights of 1, it is `scipy.stats.trim_mean(scores, 0.25)`."""
    order, count, cut = scores.argsort(), len(weights), len(weights) // 4
    kept = np.diff(weights[order].cumsum(-1).clip(cut, count - cut), prepend=cut)
    return np.average(np.take_along_axis(scores, order, -1), -1, kept)


def _normalised(comparison: Comparison) -> dict[str, pd.DataFrame]:
    """1 is the task's best score. 0 is its worst, or the mean first episode if that is lower."""
    scores = pd.concat(comparison.scores.values())
    first = comparison.rewards.query("episode == 1").reward.mean()
    low, high = np.fmin(first, scores.min(axis=None)), scores.max(axis=None)
    return {label: (own - low) / (high - low or 1) for label, own in comparison.scores.items()}
