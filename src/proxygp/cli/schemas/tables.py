"""The settings of the commands that fit and predict tables."""

from dataclasses import dataclass, field
from typing import Any

from proxygp.cli.schemas.model import ComputeConfig, ModelConfig
from proxygp.tables import ReadOptions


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


SCHEMAS: dict[str, type] = {"fit": FitConfig, "predict": PredictConfig, "identify": IdentifyConfig}
