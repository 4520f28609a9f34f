"""Limits on the observation: a plan's chance of passing one, and what that costs."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from proxygp.control.settings import AgentSettings
from proxygp.control.worlds.base import Steps

_TIMING = 1.0  # the deviation of a forecast in time, in steps
_POLICY_STEPS = 5  # for which a policy keeps the margin, since it cannot look ahead


def ends(settings: AgentSettings, size: int) -> tuple[Tensor, Tensor]:
    """The lower and the upper limit of every entry, which are infinite where there is none."""
    low, high = torch.tensor([[-torch.inf], [torch.inf]]).double().repeat(1, size)
    for entry, own in (settings.limits or {}).items():
        for side, limit in zip((low, high), own, strict=True):
            if limit is not None:
                side[entry] = limit
    return low, high


@dataclass(frozen=True)
class Limits:
    """With an entry for each closed side."""

    entries: Tensor
    signs: Tensor  # 1 for an upper limit
    bounds: Tensor
    errors: Tensor  # [horizon, sides]: the deviation of a reading from its forecast
    risk: float
    leash: float = torch.inf  # how far from the fallback's action a plan may go, in the box

    @classmethod
    def of(cls, settings: AgentSettings, errors: Tensor) -> Self:
        both = torch.stack(ends(settings, errors.shape[1])).to(errors)
        upper, entries = both.isfinite().nonzero().T
        own = errors[:, entries].clamp_min(1e-9)
        return cls(entries, 2.0 * upper - 1, both[upper, entries], own, settings.risk)

    def excess(self, states: Tensor) -> Tensor:
        """`[..., sides]`, which is positive past a limit."""
        return (states[..., self.entries] - self.bounds) * self.signs

    def trespass(self, states: Tensor, wider: float = 0) -> Tensor:
        """The deviations by which `[rows, state]` lie within a policy's margin, for each side."""
        margin = wider - torch.special.ndtri(torch.tensor(self.risk / _POLICY_STEPS))
        least = 0.02 * states.detach()[:, self.entries].std(0)
        errors = self.errors[:_POLICY_STEPS][-1].maximum(least)
        return (self.excess(states) / errors + margin).clamp_min(0)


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
        excess = limits.excess(steps.next_states)
        # The errors are mostly those of calm running. A fast approach may also come early.
        early = _TIMING * (excess - limits.excess(steps.states)).clamp_min(0)
        z = (excess / limits.errors[ahead, None].hypot(early)).nan_to_num(1e6).float()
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
        return -self.price * self.limits.trespass(steps.next_states).clamp_max(5).sum(-1)
