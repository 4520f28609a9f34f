"""The terms of an objective. Each gives every step of a forecast a value."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from proxygp.control.worlds.base import Steps

Term = Callable[[Steps], Tensor]


def reward(steps: Steps) -> Tensor:
    assert steps.rewards is not None
    return steps.rewards.double()


@dataclass(frozen=True)
class Information:
    """The nats that a step would teach, at a price. It is 0 where the world was not curious."""

    price: float

    def __call__(self, steps: Steps) -> Tensor:
        if steps.doubt is None:
            return torch.zeros((), dtype=torch.float64)
        return steps.doubt.log1p().double() * (self.price / 2)


@dataclass(frozen=True)
class TerminalValue:
    """What follows the last step, if the episode goes on."""

    value: Callable[[Tensor], Tensor]
    discount: float

    def __call__(self, steps: Steps) -> Tensor:
        last = self.discount * self.value(steps.next_states[-1])
        values = last.new_zeros(steps.actions.shape[:2])
        values[-1] = last if steps.ending is None else last * (1 - steps.ending[-1])
        return values
