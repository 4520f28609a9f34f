"""Finished and unfinished training runs, as their files describe them."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from proxygp.errors import InputError
from proxygp.reporting.run_record import read_record
from proxygp.reporting.sweep_record import absent_jobs
from proxygp.storage.old_runs import finished_episodes

COLUMNS = {"episode": int, "timesteps": int, "policy": str, "reward": float}


@dataclass
class Run:
    directory: Path
    record: dict[str, Any]
    episodes: pd.DataFrame  # those that were played to their end
    evaluations: pd.Series  # the mean return, by timesteps
    timesteps: int  # in all

    @property
    def config(self) -> Any:
        return self.record["origin"]["config"]

    def returns(self, metric: str) -> pd.Series:
        """By timesteps."""
        training = self.episodes.set_index("timesteps").reward
        return training if metric == "training" else self.evaluations

    def problem(self) -> str | None:
        status = self.record["status"]
        progress = f"after {len(self.episodes)} of {self.config['episodes'] or 'its'} episodes"
        if status == "failed":
            return f"Failed {progress}: {self.directory} ({self.record['error']})"
        return None if status == "finished" else f"Unfinished {progress}: {self.directory}"


def read_run(directory: Path) -> Run:
    record, path = read_record(directory, "train"), directory / "episodes.csv"
    try:
        table, evaluations = pd.read_csv(path, dtype={"finished": bool}), pd.Series(dtype=float)
        episodes = table.astype(COLUMNS)[list(COLUMNS)]
        if (path := directory / "evaluation.csv").exists():
            rows = pd.read_csv(path).astype({"timesteps": int, "reward": float})
            evaluations = rows.groupby("timesteps").reward.mean()
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    if "finished" not in table:
        table["finished"] = finished_episodes(episodes.timesteps, record["origin"]["config"])
    timesteps = max([0, *episodes.timesteps, *evaluations.index])
    return Run(directory, record, episodes[table.finished.astype(bool)], evaluations, timesteps)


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


def _natural_order(path: Path) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(path))]
