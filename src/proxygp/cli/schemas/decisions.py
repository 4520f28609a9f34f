"""The settings of the commands that choose what to measure."""

from dataclasses import dataclass

from proxygp.cli.schemas.tables import FitConfig, PredictConfig
from proxygp.cli.schemas.wandb import WandbConfig


@dataclass
class ActiveConfig(FitConfig):
    initial: int
    count: int
    rounds: int
    wandb: WandbConfig


@dataclass
class SuggestConfig(PredictConfig):
    count: int


SCHEMAS: dict[str, type] = {"active": ActiveConfig, "suggest": SuggestConfig}
