"""Takes the first action of the best among independent uniform sequences."""

from dataclasses import dataclass

import torch
from torch import Tensor

from proxygp.control.planners.base import Policy, Returns, Sampling


@dataclass(frozen=True)
class RandomShooting(Sampling):
    name = "random_shooting"
    horizon: int = 60
    trajectories: int = 1000

    def policy(self, actions: int, generator: torch.Generator) -> Policy:
        def act(returns: Returns) -> Tensor:
            plans = torch.empty(self.horizon, actions, self.trajectories)
            plans.uniform_(-1, 1, generator=generator)
            return plans[0, :, returns(plans).argmax()]

        return act
