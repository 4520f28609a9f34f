"""Model-predictive path integral control: a softmax-weighted mean of noisy plans."""

from dataclasses import dataclass

import torch
from torch import Tensor

from proxygp import checks
from proxygp.control.planners.base import Policy, Returns
from proxygp.control.planners.refining import Refining, shifted


@dataclass(frozen=True)
class MPPI(Refining):
    name = "mppi"
    temperature: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.positive("planner.temperature", self.temperature)

    def policy(self, actions: int, generator: torch.Generator) -> Policy:
        mean = torch.zeros(self.horizon, actions, 1)

        def act(returns: Returns) -> Tensor:
            nonlocal mean
            for _ in range(self.iterations):
                plans = self._perturbed(mean, self.noise_std, generator)
                scores = returns(plans).double()
                if scores.isfinite().any():
                    # Measured from the best to the median, so that the reward's units drop out.
                    best, median = scores.max(), scores[scores.isfinite()].median()
                    scale = self.temperature * (best - median).clamp_min(1e-12)
                    mean = plans @ ((scores - best) / scale).softmax(0).to(plans)[:, None]
            action = mean[0, :, 0]
            mean = shifted(mean)
            return action

        return act
