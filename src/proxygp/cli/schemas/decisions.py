"""The settings of the commands that choose what to measure."""

from dataclasses import dataclass
from typing import Any

from proxygp.cli.schemas.tables import FitConfig, PredictConfig
from proxygp.cli.schemas.wandb import WandbConfig


@dataclass
class ActiveConfig(FitConfig):
    goal: Any
    initial: int
    count: int
    rounds: int
    wandb: WandbConfig


@dataclass
class SuggestConfig(PredictConfig):
    model: Any  # which of these two is needed depends on the goal
    data: Any
    goal: Any
    count: int
    measured: str | None
    target: Any
    features: Any
    drop: Any
    space: Any
    limits: Any
    seed: int


SCHEMAS: dict[str, type] = {"active": ActiveConfig, "suggest": SuggestConfig}
