"""The transitions that an agent has seen."""

from typing import NamedTuple

import torch
from torch import Tensor


class Transitions(NamedTuple):
    """Float64 rows, in the environment's own units."""

    episodes: Tensor  # [rows]; 0 for those that were logged before the run
    states: Tensor  # [rows, state]
    actions: Tensor  # [rows, action]
    rewards: Tensor  # [rows]
    next_states: Tensor  # [rows, state]
    terminated: Tensor  # [rows], 0 or 1

    @property
    def size(self) -> int:
        return len(self.states)

    def take(self, index: slice | Tensor) -> "Transitions":
        return Transitions(*(part[index] for part in self))


class Experience:
    """Adding a step costs the same however many there are."""

    def __init__(self, states: int, actions: int) -> None:
        shapes = (), (states,), (actions,), (), (states,), ()
        self._parts = [Transitions(*(torch.empty(0, *shape).double() for shape in shapes))]
        self.size = 0

    def add(self, transitions: Transitions) -> None:
        self._parts.append(transitions)
        self.size += transitions.size

    def all(self) -> Transitions:
        if len(self._parts) > 1:
            self._parts = [Transitions(*map(torch.cat, zip(*self._parts, strict=True)))]
        return self._parts[0]
