"""The search of an agent that has a value and a policy, and the planner that adapts to that."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from proxygp.control.planners.icem import ICEM
from proxygp.control.planners.refining import shifted


@dataclass(frozen=True)
class Guided(ICEM):
    """Plans are offsets from the policy's actions, and end on the value, so they can be short."""

    horizon: int = 3
    trajectories: int = 32
    iterations: int = 2
    noise_std: float = 0.5
    noise_range: float = 1.0
    noise_color: float = 0.0
    elite_fraction: float = 0.125
    momentum: float = 0.0

    def _carried(self, mean: Tensor, elites: Tensor) -> tuple[Tensor, Tensor]:
        """An offset fades, and the policy's own plan is always tried."""
        return shifted(mean) / 2, torch.cat([0 * mean, shifted(elites)], -1)


class Auto:
    """iCEM, which becomes `Guided` once there is a value. The keys that were given hold in both."""

    name = "auto"

    def __init__(self, **keys: Any) -> None:
        self.keys = {key: value for key, value in keys.items() if value is not None}
        self.alone, self.guided = ICEM(**self.keys), Guided(**self.keys)
