"""What a plan is worth: a discounted sum of terms, weighted by the chance of lasting that long."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from proxygp.control.objective.terms import Term
from proxygp.control.safety.limits import Guard
from proxygp.control.worlds.base import BaseWorld, Steps


@dataclass(frozen=True)
class Objective:
    """Under one state of knowledge."""

    world: BaseWorld
    terms: Sequence[Term]
    curious: bool = False  # whether a term reads the doubt
    discount: float = 1.0
    caution: float = 0.0  # deviations between the paths' values that are taken off their mean
    guard: Guard | None = None

    def starting_at(self, state: Tensor, explore: bool) -> Callable[[Tensor], Tensor]:
        """Scores actions `[horizon, columns, plans]`. They and the scores are on the CPU."""
        world = self.world
        follow = world.open_loop(state, explore and self.curious)
        return lambda actions: self.values(follow(self.for_each_path(actions)))

    def for_each_path(self, plans: Tensor) -> Tensor:
        """From `[horizon, size, plans]` to `[horizon, trajectories, size]`, on the device."""
        return torch.cat([plans.to(self.world.device)] * self.world.paths, -1).mT

    def gains(self, steps: Steps) -> Tensor:
        first, *others = (term(steps) for term in self.terms)
        return sum(others, first)

    def values(self, steps: Steps) -> Tensor:
        """Of each plan. One that stops being finite scores −∞, since argmax ranks NaN first."""
        gains = self.gains(steps) + 0 * steps.next_states.mT.sum(1)
        if self.discount < 1:
            gains = gains * self.discount ** torch.arange(len(gains), device=gains.device)[:, None]
        if steps.ending is not None:
            alive = functional.pad((1 - steps.ending[:-1]).cumprod(0), (0, 0, 1, 0), value=1)
            gains = (gains * alive).masked_fill(alive == 0, 0)
        each = gains.sum(0).view(self.world.paths, -1)
        totals = each.mean(0)
        if self.caution and len(each) > 1:
            totals = totals - self.caution * each.std(0)
        totals = totals.nan_to_num(-torch.inf, -torch.inf, -torch.inf).cpu()
        if totals.max() == -torch.inf:
            self.world.task.warn_once(
                "No plan had a finite return, so an arbitrary one was taken. Check env.reward "
                "for NaN, or shorten planner.horizon."
            )
        return totals if self.guard is None else self.guard(totals, steps)
