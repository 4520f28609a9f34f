"""What a training run sends to W&B."""

from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import Any

from proxygp.control.loop.trainer import Record, Trainer


def metrics_after(timesteps: int, trainer: Trainer) -> list[tuple[int, dict[str, Any]]]:
    """A row for each later timestep at which an episode ended or the agent was evaluated."""
    rows: dict[int, dict[str, Any]] = defaultdict(dict)
    for record, prior in zip(trainer.records, trainer.priors, strict=True):
        if record.timesteps > timesteps:
            rows[record.timesteps] = _episode_metrics(record, prior)
    for step in {row["timesteps"] for row in trainer.evaluations if row["timesteps"] > timesteps}:
        rewards = [row["reward"] for row in trainer.evaluations if row["timesteps"] == step]
        rows[step]["evaluation/reward"] = fmean(rewards)
    return [(step, {"timesteps": step} | rows[step]) for step in sorted(rows)]


def _episode_metrics(record: Record, prior: Mapping[str, Any] | None) -> dict[str, Any]:
    metrics = {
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
