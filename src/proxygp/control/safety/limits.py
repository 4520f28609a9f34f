"""Limits on the observation: a plan's chance of passing one, and what that costs."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from proxygp.control.settings import AgentSettings
from proxygp.control.worlds.base import Steps

_POLICY_STEPS = 5  # for which a policy keeps the margin, since it cannot look ahead


@dataclass(frozen=True)
class Limits:
    """With an entry for each closed side."""

    entries: Tensor
    signs: Tensor  # 1 for an upper limit
    bounds: Tensor
    errors: Tensor  # [horizon, sides]: the deviation of a reading from its forecast
    risk: float

    @classmethod
    def of(cls, settings: AgentSettings, errors: Tensor) -> Self:
        sides = [
            (entry, sign, bound)
            for entry, ends in (settings.limits or {}).items()
            for sign, bound in zip((-1, 1), ends, strict=True)
            if bound is not None
        ]
        entries, signs, bounds = errors.new_tensor(sides).T
        own = errors[:, entries.long()].clamp_min(1e-9)
        return cls(entries.long(), signs, bounds, own, settings.risk)

    def excess(self, steps: Steps) -> Tensor:
        """`[..., sides]`, which is positive past a limit."""
        return (steps.next_states[..., self.entries] - self.bounds) * self.signs


class Guard:
    """Ranks one decision's plans. Those that run too much risk come last, the riskiest lowest.

    A plan's risk is the sum of its steps' chances, which can only overstate it.
    """

    def __init__(self, limits: Limits, paths: int) -> None:
        self._limits, self._paths = limits, paths
        self.found_safe = False

    def __call__(self, totals: Tensor, steps: Steps) -> Tensor:
        limits = self._limits
        ahead = torch.arange(len(steps.actions)).clamp_max(len(limits.errors) - 1)
        z = (limits.excess(steps) / limits.errors[ahead, None]).nan_to_num(1e6).float()
        # Far past a limit the chance stays at one, so the distance must lead back.
        each = (torch.special.ndtr(z.clamp(-8, 8)) + z.clamp(0, 1e6)).sum((0, 2))
        chance = each.view(self._paths, -1).mean(0).cpu()
        usable = totals.isfinite()
        safe = usable & (chance <= limits.risk)
        self.found_safe = bool(safe.any())
        if not usable.any():
            return totals
        low, high = totals[usable].aminmax()
        last = low - (high - low + 1e-6 * (1 + low.abs())) * (1 + (chance / limits.risk).log())
        return totals.where(safe | ~usable, last)


@dataclass(frozen=True)
class Trespass:
    """The term that teaches a policy to keep away: `price` for each deviation within the margin."""

    limits: Limits
    price: float

    def __call__(self, steps: Steps) -> Tensor:
        errors = self.limits.errors[:_POLICY_STEPS][-1]
        margin = -torch.special.ndtri(torch.tensor(self.limits.risk / _POLICY_STEPS))
        errors = errors.maximum(0.02 * steps.next_states[..., self.limits.entries].std(0))
        return -self.price * (self.limits.excess(steps) / errors + margin).clamp(0, 5).sum(-1)
