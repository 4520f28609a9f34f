"""The settings of the commands of model-based RL."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, TypeVar, cast

from omegaconf import OmegaConf

from proxygp.cli.schemas.model import ModelConfig
from proxygp.cli.schemas.wandb import WandbConfig
from proxygp.control.task_settings import TaskSettings


@dataclass
class PlannerConfig:
    name: str
    horizon: int
    trajectories: int
    propagation: str
    dynamics: str

    def __post_init__(self) -> None:
        self.dynamics = self.dynamics.lower()  # an unquoted `true` arrives as "True"


@dataclass
class RefiningPlannerConfig(PlannerConfig):
    iterations: int
    noise_std: float
    noise_range: float
    noise_color: float


@dataclass
class IcemConfig(RefiningPlannerConfig):
    elite_fraction: float
    kept_fraction: float
    momentum: float


@dataclass
class MppiConfig(RefiningPlannerConfig):
    temperature: float


@dataclass
class TrainConfig(ModelConfig):
    episodes: int
    random_episodes: int
    stop_at_reward: float | None
    angle_features: bool
    animation: bool
    resume: str | None
    env: TaskSettings
    planner: PlannerConfig
    wandb: WandbConfig


@dataclass
class FigureConfig(TrainConfig):
    name: str
    seeds: list[int]


@dataclass
class PlotConfig:
    runs: str


PLANNER_SCHEMAS = {"random_shooting": PlannerConfig, "icem": IcemConfig, "mppi": MppiConfig}
SCHEMAS = {"train": TrainConfig, "figure": FigureConfig, "plot": PlotConfig} | PLANNER_SCHEMAS

Config = TypeVar("Config", bound=TrainConfig)


def typed(schema: type[Config], settings: Mapping[str, Any]) -> Config:
    """Rebuild a config from the plain settings that a run recorded."""
    config = OmegaConf.structured(schema)
    config.planner = PLANNER_SCHEMAS[settings["planner"]["name"]]
    known = {field.name: settings[field.name] for field in fields(schema)}
    return cast(Config, OmegaConf.to_object(OmegaConf.merge(config, known)))
