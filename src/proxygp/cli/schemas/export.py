"""The settings of `proxygp export`."""

from dataclasses import dataclass
from typing import Any

from proxygp.cli.schemas.model import ComputeConfig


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
