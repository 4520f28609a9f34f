"""The types of the commands' settings. Values that are not defaults here are in `conf/`.

The settings of a model are derived from `proxygp.settings`.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, make_dataclass
from functools import reduce
from typing import Any, TypeVar, cast, get_type_hints

from hydra.core.config_store import ConfigStore
from omegaconf import MISSING, OmegaConf

from proxygp.control.learner.settings import LearnerSettings
from proxygp.control.loop.schedule import Schedule
from proxygp.control.settings import DEFAULT_EPISODES, LearningSettings, TaskSettings
from proxygp.control.worlds.settings import WorldSettings
from proxygp.settings import CONFIG_KEYS, Settings
from proxygp.tables import ReadOptions

_TYPES = get_type_hints(Settings) | {"kernel": str}
_WORLD = asdict(WorldSettings()) | {"_target_": None}


def _fields(group: str) -> list[tuple[str, Any, Any]]:
    return [
        (key.rpartition(".")[2], _TYPES[name], field(default=getattr(Settings, name)))
        for name, key in CONFIG_KEYS.items()
        if key.rpartition(".")[0] == group
    ]


def _schema(name: str, keys: list[tuple[str, Any, Any]], *bases: type) -> Any:
    schema = make_dataclass(name, keys, bases=bases, kw_only=True)
    schema.__module__ = __name__  # launchers pickle configs
    return schema


@dataclass(kw_only=True)
class ComputeConfig:
    device: str = Settings.device
    threads: int | None = None


KernelConfig: Any = _schema("KernelConfig", _fields("kernel"))
PriorConfig: Any = _schema("PriorConfig", _fields("prior"))
BnnConfig: Any = _schema("BnnConfig", _fields("bnn"))
_Ungrouped: Any = _schema("_Ungrouped", _fields(""), ComputeConfig)


@dataclass(kw_only=True)
class ModelConfig(_Ungrouped):
    kernel: KernelConfig = field(default_factory=KernelConfig)
    prior: PriorConfig = field(default_factory=PriorConfig)
    bnn: BnnConfig = field(default_factory=BnnConfig)


def parameters(config: ModelConfig) -> dict[str, Any]:
    """The config's values under the names of `Settings`."""
    return {name: reduce(getattr, key.split("."), config) for name, key in CONFIG_KEYS.items()}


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
class DashboardConfig:
    name: str
    wandb: WandbProject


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


Config = TypeVar("Config", bound=TrainConfig)


def typed(schema: type[Config], settings: Mapping[str, Any]) -> Config:
    """Rebuild a config from the plain settings that a run recorded."""
    known = {key.name: settings[key.name] for key in fields(schema)}
    return cast(Config, OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(schema), known)))


@dataclass(kw_only=True)
class RunConfig(ComputeConfig):
    run: str
    trust: bool = False


@dataclass
class ChangedEnv:
    """What takes the place of the run's own settings."""

    kwargs: dict[str, Any] = field(default_factory=dict)
    max_steps: int | None = None


@dataclass(kw_only=True)
class EvaluateConfig(RunConfig):
    episodes: int
    seed: int
    act: str
    env: ChangedEnv = field(default_factory=ChangedEnv)


@dataclass(kw_only=True)
class DiagnoseConfig(RunConfig):
    episodes: int
    seed: int


@dataclass(kw_only=True)
class ExportConfig(ComputeConfig):
    run: str | None
    trust: bool = False
    targets: Any
    plant: str | None = None
    # The rest describe the controller of a plant.
    track: Any = None
    reward: str | None = None
    bounds: Any = None
    limits: Any = None
    risk: float | None = None
    max_action_change: Any = None
    horizon: int | None = None
    seed: int | None = None


@dataclass
class PlotConfig:
    runs: str
    metric: str
    formats: Any  # a list, or one name
    published: str | None


@dataclass
class FitConfig(ModelConfig):
    data: str
    read: ReadOptions
    target: Any
    features: Any
    drop: Any
    test_fraction: float
    split: str
    groups: Any


@dataclass
class OwnModule:
    module: str | None = None


@dataclass
class PredictConfig(ComputeConfig):
    model: str
    data: str
    read: ReadOptions
    kernel: OwnModule = field(default_factory=OwnModule, kw_only=True)
    imports: list[str] = field(default_factory=list, kw_only=True)


@dataclass
class IdentifyConfig:
    data: str
    read: ReadOptions
    inputs: Any
    outputs: Any
    disturbances: Any
    time: Any
    test: str | None
    test_fraction: float
    given: int
    prior: Any
    seed: int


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


_SCHEMAS: dict[str, Any] = {
    "train": TrainConfig,
    "figure": FigureConfig,
    "evaluate": EvaluateConfig,
    "diagnose": DiagnoseConfig,
    "export": ExportConfig,
    "plot": PlotConfig,
    "fit": FitConfig,
    "predict": PredictConfig,
    "identify": IdentifyConfig,
    "active": ActiveConfig,
    "suggest": SuggestConfig,
    "dashboard": DashboardConfig,
    # Users' planner configs may list these among their defaults.
    **{name: {} for name in ("random_shooting", "icem", "mppi")},
}
# These commands merge their schemas after the other's configs, whose values the inherited defaults
# would overwrite.
_EXTENDS = {"figure": "train", "active": "fit"}


def register() -> None:
    for name, schema in _SCHEMAS.items():
        node = OmegaConf.structured(schema)
        for key in fields(_SCHEMAS[_EXTENDS[name]]) if name in _EXTENDS else ():
            node[key.name] = MISSING
        ConfigStore.instance().store(name, node, group="schema")
