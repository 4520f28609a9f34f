"""The settings of the commands that choose what to measure."""

from dataclasses import dataclass
from typing import Any

from proxygp.cli.schemas.tables import FitConfig, PredictConfig
from proxygp.cli.schemas.wandb import WandbConfig


@dataclass
class ActiveConfig(FitConfig):
    goal: str
    initial: int
    count: int
    rounds: int
    wandb: WandbConfig


@dataclass
class SuggestConfig(PredictConfig):
    model: Any  # which of these two is needed depends on the goal
    data: Any
    goal: str
    count: int
    measured: str | None
    target: Any
    features: Any
    space: Any
    limits: Any
    seed: int


SCHEMAS: dict[str, type] = {"active": ActiveConfig, "suggest": SuggestConfig}
