"""The types of every setting. Values and their meanings are in `conf/`."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, TypeVar, cast

from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

from proxygp.control.task_settings import TaskSettings
from proxygp.tables import ReadOptions


@dataclass
class KernelConfig:
    expression: str


@dataclass
class PriorConfig:
    name: str
    ard: bool
    hyperpriors: bool
    hyperprior_slack: float
    output_bias: bool
    retune: bool
    tune_noise: bool
    noise_variance: float
    noise_floor: float
    rows: int
    folds: int
    file: str | None


@dataclass
class BnnConfig:
    width: int
    members: int
    max_steps: int
    tolerance: float
    calibrate: bool
    compiled: bool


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
class WandbProject:
    project: str
    entity: str | None


@dataclass
class WandbConfig(WandbProject):
    mode: str
    group: str | None
    tags: list[str]


@dataclass
class ComputeConfig:
    device: str
    threads: int | None


@dataclass
class ModelConfig(ComputeConfig):
    seed: int
    standardize: bool
    kernel: KernelConfig
    prior: PriorConfig
    bnn: BnnConfig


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


@dataclass
class FitConfig(ModelConfig):
    data: str
    read: ReadOptions
    target: Any
    features: Any
    test_fraction: float


@dataclass
class ActiveConfig(FitConfig):
    initial: int
    count: int
    rounds: int
    wandb: WandbConfig


@dataclass
class PredictConfig(ComputeConfig):
    model: str
    data: str
    read: ReadOptions


@dataclass
class SuggestConfig(PredictConfig):
    count: int


@dataclass
class DashboardConfig:
    name: str
    wandb: WandbProject


COMMAND_SCHEMAS: dict[str, type] = {
    "train": TrainConfig,
    "figure": FigureConfig,
    "plot": PlotConfig,
    "fit": FitConfig,
    "active": ActiveConfig,
    "predict": PredictConfig,
    "suggest": SuggestConfig,
    "dashboard": DashboardConfig,
}
PLANNER_SCHEMAS = {"random_shooting": PlannerConfig, "icem": IcemConfig, "mppi": MppiConfig}

Config = TypeVar("Config", bound=TrainConfig)


def register() -> None:
    for name, schema in (COMMAND_SCHEMAS | PLANNER_SCHEMAS).items():
        ConfigStore.instance().store(name, schema, group="schema")


def typed(schema: type[Config], settings: Mapping[str, Any]) -> Config:
    """Rebuild a config from the plain settings that a run recorded."""
    config = OmegaConf.structured(schema)
    config.planner = PLANNER_SCHEMAS[settings["planner"]["name"]]
    known = {field.name: settings[field.name] for field in fields(schema)}
    return cast(Config, OmegaConf.to_object(OmegaConf.merge(config, known)))
