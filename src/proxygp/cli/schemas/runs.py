"""The settings of the commands that open a training run."""

from dataclasses import dataclass, field
from typing import Any

from proxygp.cli.schemas.model import ComputeConfig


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
