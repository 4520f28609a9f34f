"""What a training run sends to W&B."""

import math
from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import Any

from proxygp.control.loop.trainer import Trainer


def metrics_after(
    timesteps: int, trainer: Trainer, *, final: bool = False
) -> list[tuple[int, dict[str, Any]]]:
    """A row for each later timestep at which a whole episode ended or the agent was evaluated.

    An episode that `max_timesteps` cut is played again on resuming, and W&B's history cannot be
    corrected. So it has no row, and its evaluations are given only when the run is `final`.
    """
    rows: dict[int, dict[str, Any]] = defaultdict(dict)
    whole = trainer.whole_episodes
    for i, record in enumerate(whole):
        if record.finished and record.timesteps > timesteps:
            rows[record.timesteps] = _episode_metrics(trainer, i)
    last = trainer.timesteps if final else max((record.timesteps for record in whole), default=0)
    for step in {r["timesteps"] for r in trainer.evaluations if timesteps < r["timesteps"] <= last}:
        rewards = [row["reward"] for row in trainer.evaluations if row["timesteps"] == step]
        rows[step]["evaluation/reward"] = fmean(rewards)
    return [(step, {"timesteps": step} | rows[step]) for step in sorted(rows)]


def last_metrics(trainer: Trainer) -> dict[str, Any]:
    """Those of the last row of `episodes.csv`, whole or cut."""
    return {"timesteps": trainer.timesteps} | _episode_metrics(trainer, -1)


def score(trainer: Trainer) -> float:
    """The last evaluation's mean reward, or else the reward of the last whole episode."""
    if rows := trainer.evaluations:
        return fmean(row["reward"] for row in rows if row["timesteps"] == rows[-1]["timesteps"])
    records = [record for record in trainer.records if record.finished] or trainer.records
    return records[-1].reward if records else math.nan


def _episode_metrics(trainer: Trainer, index: int) -> dict[str, Any]:
    record, prior = trainer.records[index], trainer.priors[index]
    metrics = trainer.diagnostics[index] | {
        "episode": record.episode,
        "reward": record.reward,
        "model/rmse": record.model_rmse,
        "model/coverage": record.model_coverage,
        "model/information_gain": record.information_gain,
        "time/tune_seconds": record.tune_seconds,
        "time/fit_seconds": record.fit_seconds,
        "time/plan_seconds": record.plan_seconds,
    }
    metrics |= _prior_metrics(prior) if prior else {}
    return {name: value for name, value in metrics.items() if value is not None}


def _prior_metrics(prior: Mapping[str, Any]) -> dict[str, Any]:
    metrics: dict[str, Any] = {}
    for output in prior["outputs"]:
        values = output["hyperparameters"] | {
            "noise_variance": output["noise_variance"],
            "log_marginal_likelihood": output["log_marginal_likelihood_after"],
        }
        for key, value in values.items():
            # W&B reads a dot as nesting.
            name = f"prior/{output['name']}/{key}".replace(".", "_")
            if isinstance(value, list):
                metrics |= {f"{name}/{i}": entry for i, entry in enumerate(value)}
            elif value is not None:
                metrics[name] = value
    return metrics
