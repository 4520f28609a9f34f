"""Readings that no plant could have reached in one step, such as a sensor's −9999."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from proxygp.control.data.experience import Transitions

PATIENCE = 3  # readings in a row, after which a jump is believed
_STEPS = 5  # a jump is this many times the largest step so far
_SIZES = 20  # or, while little has been seen, this many times the largest reading
_ABSURD = 1e6  # times the largest reading


class Plausible(NamedTuple):
    """For each entry, what the readings so far have done."""

    low: Tensor
    high: Tensor
    step: Tensor  # the largest one; infinite for an angle, which may wrap
    rows: int

    @classmethod
    def of(cls, seen: Transitions, angles: list[int]) -> Self:
        none = seen.states.new_zeros(seen.states.shape[1])
        step = none.index_fill(0, torch.tensor(angles).long(), torch.inf)
        empty = cls(none + torch.inf, none - torch.inf, step, 0)
        if not seen.size:
            return empty
        # A jump that was bridged, and then believed, counts as a step.
        rows = torch.arange(seen.size)[:, None] * seen.states.isfinite()
        return empty.including(seen.states.gather(0, rows.cummax(0).values), seen.next_states)

    def including(self, before: Tensor, after: Tensor) -> Self:
        """Steps `[rows, entries]`."""
        both = torch.cat([before, after])
        return type(self)(
            self.low.minimum(both.nan_to_num(torch.inf).amin(0)),
            self.high.maximum(both.nan_to_num(-torch.inf).amax(0)),
            self.step.maximum((after - before).abs().nan_to_num().amax(0)),
            self.rows + len(after),
        )

    def sieve(self) -> "Sieve":
        span, size = self.high - self.low, self.high.maximum(-self.low).clamp_min(1)
        unknown = _SIZES * size / (1 + self.rows * (self.step > 0))
        jump = (_STEPS * self.step).maximum(span / 4).maximum(unknown)
        return Sieve((self.low + self.high) / 2, 1.5 * span + jump, jump, size)


class Sieve(NamedTuple):
    """It has no state, so that an agent and its exported policy share it."""

    middle: Tensor
    reach: Tensor  # from the middle, beyond which a reading is far from all that was seen
    jump: Tensor
    size: Tensor

    def is_far(self, readings: Tensor) -> Tensor:
        return (readings - self.middle).abs() > self.reach

    def doubts_first(self, readings: Tensor) -> Tensor:
        """An episode may well begin far from the others."""
        return (readings - self.middle).abs() > _SIZES / 2 * self.size

    def doubts(self, readings: Tensor, good: Tensor, previous: Tensor, age: Tensor) -> Tensor:
        """`good` was believed `age` readings ago. `previous` came last, or is `good` after a gap.

        A far reading must also have moved to be believed, since an error code never does.
        """
        moved = (readings != previous) & (previous != good)
        code = (self.is_far(readings) & ~moved) | (readings.abs() > _ABSURD * self.size)
        return ((readings - good).abs() > self.jump) & ((age < PATIENCE) | code)


def disturbance_range(logged: Tensor) -> tuple[Tensor, Tensor]:
    """Its middle, and the distance from that which is believed. A disturbance may well jump."""
    if not logged.numel():
        return logged.sum(0), logged.sum(0) + torch.finfo(torch.float32).max
    low, high = logged.aminmax(dim=0)
    return (low + high) / 2, 4 * (high - low)
