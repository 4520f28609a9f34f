"""What a planner provides. It searches the box [−1, 1], which the agent maps to real actions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Protocol, runtime_checkable

import torch
from torch import Tensor

from proxygp import checks
from proxygp.errors import InputError

Returns = Callable[[Tensor], Tensor]
"""Scores plans `[horizon, action, trajectories]`, with −∞ for any that is not finite."""

Policy = Callable[[Returns], Tensor]
"""Gives one episode's next action at each call."""

MAX_PLANNED_STEPS = 10**7
MAX_HORIZON = 2000

PLANNERS: dict[str, type["Sampling"]] = {}


@runtime_checkable
class Planner(Protocol):
    def policy(self, actions: int, generator: torch.Generator) -> Policy:
        """A fresh policy for one episode, whose plans have `actions` entries at each step."""


@dataclass(frozen=True)
class Sampling(Planner):
    """The built-in planners, which score batches of plans. The fields are their config keys."""

    name: ClassVar[str]
    horizon: int = 30
    trajectories: int = 400

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            PLANNERS[cls.name] = cls

    def __post_init__(self) -> None:
        checks.whole_number("planner.horizon", self.horizon, 1, MAX_HORIZON)
        checks.whole_number("planner.trajectories", self.trajectories)
        if self.horizon * self.trajectories > MAX_PLANNED_STEPS:
            raise InputError(
                f"planner.horizon × planner.trajectories must be at most {MAX_PLANNED_STEPS:,}."
            )
