"""The terms of an objective. Each gives every step of a forecast a value."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from proxygp.control.data.experience import Transitions
from proxygp.control.worlds.base import BaseWorld, Steps

Term = Callable[[Steps], Tensor]

_PROBES, _DOUBTED_ROWS, _SURE = 60, 1000, 0.9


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
class Bonus:
    """A user's function in the place of `Information`. It sees the first `size` entries."""

    function: Callable[..., Tensor]
    weight: float
    size: int

    def __call__(self, steps: Steps) -> Tensor:
        before, after = (part[..., : self.size] for part in (steps.states, steps.next_states))
        doubt = torch.zeros_like(before[..., 0]) if steps.doubt is None else steps.doubt
        parts = (part.float() for part in (before, steps.actions, after, doubt))
        return self.weight * self.function(*parts).double()


@dataclass(frozen=True)
class Pardon:
    """Gives back some of what an ending costs."""

    amount: float

    def __call__(self, steps: Steps) -> Tensor:
        if steps.ending is None:
            return torch.zeros((), dtype=torch.float64)
        return self.amount * steps.ending


class Shyness:
    """A cost for more doubt than the world has on nearly all of its own rows."""

    def __init__(self, world: BaseWorld, seen: Transitions, price: float) -> None:
        rows = seen.evenly(_DOUBTED_ROWS)
        steps = world.step(rows.states.to(world.device), rows.actions.to(world.device), True)
        self._price, self._usual = price, 0 if steps.doubt is None else steps.doubt.quantile(_SURE)

    def __call__(self, steps: Steps) -> Tensor:
        if steps.doubt is None:
            return torch.zeros((), dtype=torch.float64)
        return (steps.doubt - self._usual).clamp_min(0).log1p().double() * (-self._price / 2)


class Straying:
    """The reward that may be lost by leaving the range of states seen.

    A learned reward says nothing out there. It could fall as steeply as it varies within the
    range, so an agent that is not exploring assumes that it does.
    """

    def __init__(self, world: BaseWorld, seen: Transitions, weight: float) -> None:
        rows = seen.evenly(_PROBES)
        steps, states, actions = world.seen.deviation(), rows.states, rows.actions
        moves = torch.cat([0 * steps[None], steps.diag()]).to(world.device)
        states, actions = states.to(world.device), actions.to(world.device)
        paid = torch.stack([reward(world.step(states + move, actions)) for move in moves]).cpu()
        slopes = (paid[1:] - paid[0]).abs().mean(1) / steps.where(steps > 0, 1)
        slopes[world.task.angles] = 0
        self._slopes, self._low, self._high = (
            part.to(world.device) for part in (weight * slopes, world.seen.low, world.seen.high)
        )

    def __call__(self, steps: Steps) -> Tensor:
        after = steps.next_states[..., : len(self._low)].double()
        return -(after - after.clamp(self._low, self._high)).abs_() @ self._slopes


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
