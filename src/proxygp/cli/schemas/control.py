"""The settings of the commands of model-based RL."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, TypeVar, cast

from omegaconf import OmegaConf

from proxygp.cli.schemas.model import ModelConfig
from proxygp.cli.schemas.runs import EvaluateConfig
from proxygp.cli.schemas.wandb import WandbConfig
from proxygp.control.learner.settings import LearnerSettings
from proxygp.control.loop.schedule import Schedule
from proxygp.control.settings import DEFAULT_EPISODES, LearningSettings, TaskSettings
from proxygp.control.worlds.settings import WorldSettings

_WORLD = asdict(WorldSettings()) | {"_target_": None}


@dataclass(kw_only=True)
class TrainConfig(LearningSettings, Schedule, ModelConfig):
    world: Any = field(default_factory=lambda: _WORLD.copy())
    learner: dict[str, Any] = field(default_factory=lambda: asdict(LearnerSettings()))
    bonus: str | None = None
    trust: bool = False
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
        self.world = _WORLD | ({"name": self.world} if isinstance(self.world, str) else self.world)
        # An unquoted `true` arrives as a Boolean.
        self.planner["dynamics"] = str(self.planner.get("dynamics")).lower()


@dataclass(kw_only=True)
class FigureConfig(TrainConfig):
    name: str
    seeds: list[int]


SCHEMAS: dict[str, Any] = {
    "train": TrainConfig,
    "figure": FigureConfig,
    "evaluate": EvaluateConfig,
    # Users' planner configs may list these among their defaults.
    **{name: {} for name in ("random_shooting", "icem", "mppi")},
}

Config = TypeVar("Config", bound=TrainConfig)


def typed(schema: type[Config], settings: Mapping[str, Any]) -> Config:
    """Rebuild a config from the plain settings that a run recorded."""
    known = {key.name: settings[key.name] for key in fields(schema)}
    return cast(Config, OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(schema), known)))
