"""The runs of one task: their returns on a common axis, and differences paired by seed."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from proxygp.reporting.runs import COLUMNS, Run

_FIRST, _LAST = 4, 3
_PRINTED_DIFFERENCES = 24
_WINDOWS = 20  # of timesteps, where episodes differ in length
_DIFFERENCES = ["group", "baseline", "window", "first_episode", "last_episode", "pairs"]
_DIFFERENCES += ["group_mean", "baseline_mean", "difference_mean", "difference_se"]


class Comparison:
    """`groups` holds each label's runs by seed. The first group is the baseline."""

    def __init__(self, labelled: Sequence[tuple[str, Run]], metric: str) -> None:
        self.notes: list[str] = []
        self.groups: dict[str, dict[int, Run]] = {}
        for label, run in labelled:
            self._add(label, run)
        self.runs = [run for group in self.groups.values() for run in group.values()]
        self.rewards = pd.concat(
            run.episodes.assign(group=label, seed=seed, status=run.record["status"])
            for label, group in self.groups.items()
            for seed, run in group.items()
        )[["group", "seed", "status", *COLUMNS]]
        self.aligned = (self.rewards.groupby("episode").timesteps.nunique() == 1).all()
        self.metric = self._chosen_metric() if metric == "auto" else metric
        self.scores = dict(self._scores())
        self._note_inequalities()

    def config(self, label: str) -> Any:
        return next(iter(self.groups[label].values())).config

    def curves(self) -> pd.DataFrame:
        """Per group and episode: the mean over the runs that got that far, and its paired gain."""
        baseline = self._by_seed(next(iter(self.groups)))
        tables = []
        for label in self.groups:
            rewards, steps = self._by_seed(label), self._by_seed(label, "timesteps")
            gain = (rewards - baseline).reindex(rewards.index)
            columns = {
                "group": label,
                "runs": rewards.count(axis=1),
                "timesteps": steps.mean(axis=1),
                "reward_mean": rewards.mean(axis=1),
                "reward_se": rewards.sem(axis=1),
                "pairs": gain.count(axis=1),
                "difference_mean": gain.mean(axis=1),
                "difference_se": gain.sem(axis=1),
            }
            tables.append(pd.DataFrame(columns).reset_index())
        table = pd.concat(tables, ignore_index=True)
        return table[["group", *table.columns.drop("group")]]

    def differences(self) -> pd.DataFrame:
        """For each pair of groups and each window, over the seeds that cover it in both."""
        rows = []
        for baseline, label in itertools.combinations(self.groups, 2):
            for window, unit, ours, theirs in self._windows(label, baseline):
                gain = (ours - theirs).dropna(axis=1)
                means = gain.mean()
                rows.append(
                    {"group": label, "baseline": baseline, "window": window, "pairs": len(means)}
                    | {f"first_{unit}": ours.index[0], f"last_{unit}": ours.index[-1]}
                    | {"group_mean": ours[gain.columns].mean().mean()}
                    | {"baseline_mean": theirs[gain.columns].mean().mean()}
                    | {"difference_mean": means.mean(), "difference_se": means.sem()}
                )
        return pd.concat([pd.DataFrame(columns=_DIFFERENCES), pd.DataFrame(rows)]).infer_objects()

    def report(self) -> list[str]:
        tags = {label: f"[{number}]" for number, label in enumerate(self.groups, 1)}
        lines = [f"{tags[label]} {label}: {len(runs)} seeds" for label, runs in self.groups.items()]
        lines = lines if len(lines) > 1 else []
        table = self.differences().query("pairs > 0")
        table = table.drop_duplicates(["group", "baseline", *table.filter(regex="^(first|last)_")])
        if len(table) > _PRINTED_DIFFERENCES:
            table = table[table.baseline == next(iter(self.groups))]
        if len(table):
            lines.append("Paired differences in mean reward, ± 2 standard errors:")
        for _, row in table.iterrows():
            error = f" ± {2 * row.difference_se:.1f}" if row.pairs > 1 else ""
            first, last = row.filter(regex="^(first|last)_").dropna()
            unit = f"{self.metric} at timesteps" if pd.isna(row.first_episode) else "episodes"
            lines.append(
                f"  {tags[row.group]} − {tags[row.baseline]}, {unit} {first:.0f}–{last:.0f}, "
                f"{row.pairs} seeds: {row.difference_mean:+.1f}{error}"
            )
        return lines + self.notes

    def _add(self, label: str, run: Run) -> None:
        """A repeated seed is no independent sample, so only its longest run counts."""
        group, seed = self.groups.setdefault(label, {}), run.config["seed"]
        if seed in group:
            repeat, run = sorted([group[seed], run], key=lambda r: r.timesteps)
            self.notes.append(f"Left out: {repeat.directory} repeats {run.directory}.")
        group[seed] = run

    def _chosen_metric(self) -> str:
        """Training explores and evaluation does not, so one panel never mixes them."""
        groups = self.groups.items()
        lacking = [name for name, g in groups if not any(len(r.evaluations) for r in g.values())]
        if 0 < len(lacking) < len(groups):
            self.notes.append(f"Training returns are shown, since {lacking[0]} has no evaluation.")
        return "training" if lacking else "evaluation"

    def _scores(self) -> Iterator[tuple[str, pd.DataFrame]]:
        """Each group's `[timesteps, seeds]`: the mean return since the row before.

        A run that has none there keeps its last, unless it has ended.
        """
        grid = np.unique(np.concatenate([run.returns(self.metric).index for run in self.runs]))
        if self.metric == "training" and not self.aligned:
            longest = max(run.timesteps for run in self.runs)
            grid = np.linspace(0, longest, _WINDOWS + 1)[1:].round().astype(int)
        for label, group in self.groups.items():
            columns = {}
            for seed, run in group.items():
                if len(own := run.returns(self.metric)):
                    columns[seed] = own.groupby(grid[grid.searchsorted(own.index)]).mean()
                else:
                    self.notes.append(f"Not drawn: {run.directory} has no {self.metric} return.")
            if columns:
                table = pd.DataFrame(columns).sort_index().rename_axis("timesteps")
                running = table.index.to_numpy()[:, None] <= [group[s].timesteps for s in columns]
                # Begun any earlier, a curve would show only the runs that failed soonest.
                held = table.ffill()
                yield label, held.where(running | table.notna())[held.notna().all(axis=1)]

    def _windows(self, *pair: str) -> Iterator[tuple[str, str, pd.DataFrame, pd.DataFrame]]:
        """Episodes are compared only where equal numbers mean equal experience."""
        parts: dict[str, tuple[list[pd.DataFrame], dict[str, slice]]] = {}
        if self.aligned:
            windows = {"first": slice(_FIRST), "last": slice(-_LAST, None), "all": slice(None)}
            parts["episode"] = [self._by_seed(label, planned=True) for label in pair], windows
        if (self.metric == "evaluation" or not self.aligned) and set(pair) <= self.scores.keys():
            windows = {"final": slice(-1, None), "curve": slice(None)}
            parts["timestep"] = [self.scores[label] for label in pair], windows
        for unit, ((ours, theirs), windows) in parts.items():
            shared = (ours - theirs).dropna(how="all").index
            for name, window in windows.items() if len(shared) else ():
                yield name, unit, ours.loc[shared[window]], theirs.loc[shared[window]]

    def _note_inequalities(self) -> None:
        seeds = {seed for group in self.groups.values() for seed in group}
        episodes = max(len(run.episodes) for run in self.runs)
        timesteps = max(run.timesteps for run in self.runs)
        for label, group in self.groups.items():
            if missing := ", ".join(map(str, sorted(seeds - group.keys()))):
                self.notes.append(f"Unequal: {label} has no run with seed {missing}.")
            short = {
                seed: len(run.episodes) if self.aligned else run.timesteps
                for seed, run in group.items()
                if len(run.episodes) < episodes and run.timesteps < timesteps and not run.problem()
            }
            unit, most = ("episodes", episodes) if self.aligned else ("timesteps", timesteps)
            for length in sorted(set(short.values())):
                which = ", ".join(str(seed) for seed in short if short[seed] == length)
                self.notes.append(
                    f"Unequal: {label} with seed {which} has {length} {unit}; others have {most}."
                )

    def _by_seed(self, label: str, column: str = "reward", planned: bool = False) -> pd.DataFrame:
        rows = self.rewards[self.rewards.group == label]
        rows = rows[rows.policy == "planner"] if planned else rows
        return rows.pivot(index="episode", columns="seed", values=column)
