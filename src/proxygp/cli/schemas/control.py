"""The settings of the commands of model-based RL."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, TypeVar, cast

from omegaconf import OmegaConf

from proxygp.cli.schemas.model import ComputeConfig, ModelConfig
from proxygp.cli.schemas.wandb import WandbConfig
from proxygp.control.settings import DEFAULT_EPISODES, LearningSettings, Schedule, TaskSettings


@dataclass(kw_only=True)
class TrainConfig(LearningSettings, Schedule, ModelConfig):
    data: str | None = None
    plant: str | None = None
    fallback: str | None = None
    animation: bool
    resume: str | None
    env: TaskSettings
    planner: dict[str, Any]  # each planner checks its own keys
    wandb: WandbConfig

    def __post_init__(self) -> None:
        if self.episodes is None and self.max_timesteps is None:
            self.episodes = DEFAULT_EPISODES
        # An unquoted `true` arrives as a Boolean.
        self.planner["dynamics"] = str(self.planner.get("dynamics")).lower()


@dataclass(kw_only=True)
class FigureConfig(TrainConfig):
    name: str
    seeds: list[int]


@dataclass(kw_only=True)
class EvaluateConfig(ComputeConfig):
    run: str
    episodes: int
    seed: int
    act: str


@dataclass(kw_only=True)
class ExportConfig(ComputeConfig):
    run: str
    targets: Any


@dataclass
class PlotConfig:
    runs: str


SCHEMAS: dict[str, Any] = {
    "train": TrainConfig,
    "figure": FigureConfig,
    "evaluate": EvaluateConfig,
    "export": ExportConfig,
    "plot": PlotConfig,
    # Users' planner configs may list these among their defaults.
    **{name: {} for name in ("random_shooting", "icem", "mppi")},
}

Config = TypeVar("Config", bound=TrainConfig)


def typed(schema: type[Config], settings: Mapping[str, Any]) -> Config:
    """Rebuild a config from the plain settings that a run recorded."""
    known = {field.name: settings[field.name] for field in fields(schema)}
    return cast(Config, OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(schema), known)))
