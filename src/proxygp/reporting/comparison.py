"""Statistics over training runs: mean curves, and differences paired by seed."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from proxygp.errors import InputError
from proxygp.reporting.grouping import group_labels
from proxygp.reporting.run_record import read_record
from proxygp.reporting.sweep_record import absent_jobs

_COLUMNS = {"episode": int, "timesteps": int, "policy": str, "reward": float}
_FIRST, _LAST = 4, 3
_PRINTED_DIFFERENCES = 24


@dataclass
class Run:
    directory: Path
    record: dict[str, Any]
    episodes: pd.DataFrame

    @property
    def config(self) -> Any:
        return self.record["origin"]["config"]

    def problem(self) -> str | None:
        status = self.record["status"]
        progress = f"after {len(self.episodes)} of {self.config['episodes'] or 'its'} episodes"
        if status == "failed":
            return f"Failed {progress}: {self.directory} ({self.record['error']})"
        return None if status == "finished" else f"Unfinished {progress}: {self.directory}"


def read_run(directory: Path) -> Run:
    record, path = read_record(directory, "train"), directory / "episodes.csv"
    try:
        episodes = pd.read_csv(path, usecols=list(_COLUMNS), dtype=_COLUMNS)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    return Run(directory, record, episodes)


def find_runs(root: Path) -> tuple[list[Run], list[str]]:
    """The training runs under `root` in their jobs' order, and notes on any that cannot be read."""
    if not root.is_dir():
        raise InputError(f"runs={root} is not a directory. Give one that holds training runs.")
    directories = {p.parent for name in ("episodes.csv", "checkpoint.pt") for p in root.rglob(name)}
    runs, notes = [], []
    for directory in sorted(directories, key=_natural_order):
        try:
            runs.append(read_run(directory))
        except InputError as error:
            notes.append(f"Left out: {error}")
    return runs, notes + absent_jobs(root)


class Comparison:
    """Groups runs by their settings. The first group is the baseline."""

    def __init__(self, runs: Sequence[Run], notes: Sequence[str] = ()) -> None:
        self.notes = [*notes, *filter(None, (run.problem() for run in runs))]
        runs = [run for run in runs if len(run.episodes)]
        if not runs:
            raise InputError(
                "\n".join(["No training run there has finished an episode.", *self.notes])
            )
        self.groups: dict[str, dict[int, Run]] = {}
        for run, label in zip(runs, group_labels([r.record["origin"] for r in runs]), strict=True):
            self._add(label, run)
        self.rewards = pd.concat(
            run.episodes.assign(group=label, seed=seed, status=run.record["status"])
            for label, group in self.groups.items()
            for seed, run in group.items()
        )[["group", "seed", "status", *_COLUMNS]]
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
        """For each pair of groups, over early, late and all episodes that both planned.

        Only seeds for which both runs cover the whole window count.
        """
        rows = []
        for baseline, label in itertools.combinations(self.groups, 2):
            ours, theirs = (self._by_seed(name, planned=True) for name in (label, baseline))
            gain = (ours - theirs).dropna(how="all")
            windows = {"first": gain.head(_FIRST), "last": gain.tail(_LAST), "all": gain}
            for name, window in windows.items() if len(gain) else ():
                paired = window.dropna(axis=1)
                means = paired.mean()
                rows.append(
                    (
                        *(label, baseline, name, window.index[0], window.index[-1], len(means)),
                        *(
                            t.loc[paired.index, paired.columns].mean().mean()
                            for t in (ours, theirs)
                        ),
                        *(means.mean(), means.sem()),
                    )
                )
        columns = ["group", "baseline", "window", "first_episode", "last_episode", "pairs"]
        columns += ["group_mean", "baseline_mean", "difference_mean", "difference_se"]
        return pd.DataFrame(rows, columns=columns)

    def summary(self) -> str:
        tags = {label: f"[{number}]" for number, label in enumerate(self.groups, 1)}
        lines = [f"{tags[label]} {label}: {len(runs)} seeds" for label, runs in self.groups.items()]
        table = self.differences().drop_duplicates(
            ["group", "baseline", "first_episode", "last_episode"]
        )
        if len(table) > _PRINTED_DIFFERENCES:
            table = table[table.baseline == next(iter(self.groups))]
        if len(table):
            lines.append("Paired differences in mean reward, ± 2 standard errors:")
        for row in table.itertuples():
            error = f" ± {2 * row.difference_se:.1f}" if row.pairs > 1 else ""
            lines.append(
                f"  {tags[row.group]} − {tags[row.baseline]}, episodes {row.first_episode}–"
                f"{row.last_episode}, {row.pairs} seeds: {row.difference_mean:+.1f}{error}"
            )
        return "\n".join([*lines, *self.notes])

    def _add(self, label: str, run: Run) -> None:
        """A repeated seed is no independent sample, so only its longest run counts."""
        group, seed = self.groups.setdefault(label, {}), run.config["seed"]
        if seed in group:
            repeat, run = sorted([group[seed], run], key=lambda r: len(r.episodes))
            self.notes.append(f"Left out: {repeat.directory} repeats {run.directory}.")
        group[seed] = run

    def _note_inequalities(self) -> None:
        seeds, longest = set(self.rewards.seed), self.rewards.episode.max()
        for label, group in self.groups.items():
            if missing := sorted(seeds - group.keys()):
                self.notes.append(
                    f"Unequal: {label} has no run with seed {', '.join(map(str, missing))}."
                )
            short = {
                seed: len(run.episodes)
                for seed, run in group.items()
                if len(run.episodes) < longest and run.problem() is None
            }
            for length in sorted(set(short.values())):
                which = ", ".join(str(seed) for seed in short if short[seed] == length)
                self.notes.append(
                    f"Unequal: {label} with seed {which} has {length} episodes; "
                    f"others have {longest}."
                )

    def _by_seed(self, label: str, column: str = "reward", planned: bool = False) -> pd.DataFrame:
        rows = self.rewards[self.rewards.group == label]
        rows = rows[rows.policy == "planner"] if planned else rows
        return rows.pivot(index="episode", columns="seed", values=column)


def _natural_order(path: Path) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(path))]
