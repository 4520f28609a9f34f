"""The improved cross-entropy method (Pinneri et al., 2020)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from proxygp import checks
from proxygp.control.planners.base import Policy, Returns
from proxygp.control.planners.refining import Refining, shifted


@dataclass(frozen=True)
class ICEM(Refining):
    name = "icem"
    trajectories: int = 64
    elite_fraction: float = 0.1
    kept_fraction: float = 0.3
    momentum: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.positive("planner.elite_fraction", self.elite_fraction, below=1)
        checks.number("planner.kept_fraction", self.kept_fraction, 0, 1)
        checks.number("planner.momentum", self.momentum, 0, 0.99)

    def policy(self, actions: int, generator: torch.Generator) -> Policy:
        # One elite has no spread to refit, so two are taken however small the fraction.
        count = min(self.trajectories, max(2, round(self.elite_fraction * self.trajectories)))
        keep = min(math.ceil(self.kept_fraction * count), self.trajectories // 2)
        mean = torch.zeros(self.horizon, actions, 1)
        elites = mean[..., :0]

        def act(returns: Returns) -> Tensor:
            nonlocal mean, elites
            std = torch.full_like(mean, self.noise_std)
            for _ in range(self.iterations):
                plans = self._perturbed(mean, std, generator)
                kept = elites[..., :keep]
                plans[..., : kept.shape[-1]] = kept
                scores, best = returns(plans).topk(count)
                elites = plans[..., best[: max(1, int(scores.isfinite().sum()))]]
                mean = elites.mean(-1, keepdim=True).lerp(mean, self.momentum)
                std = elites.std(-1, keepdim=True, correction=0).lerp(std, self.momentum)
            action = self._chosen(elites)
            mean, elites = self._carried(mean, elites)
            return action

        return act

    def _chosen(self, elites: Tensor) -> Tensor:
        return elites[0, :, 0]

    def _carried(self, mean: Tensor, elites: Tensor) -> tuple[Tensor, Tensor]:
        """What the next step's search starts from."""
        return shifted(mean), shifted(elites)
