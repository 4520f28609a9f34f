"""The transitions that an agent has seen."""

from typing import NamedTuple

import torch
from torch import Tensor

from proxygp.rows import numbered

_LATEST_ROWS = 500


class Transitions(NamedTuple):
    """Float64 rows, one for each decision, in the environment's own units."""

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

    def whole(self) -> "Transitions":
        """Those in which no reading is missing."""
        return self.take((self.states + self.next_states).isfinite().all(1))

    def starts(self) -> Tensor:
        """Which rows begin an episode: no step led to their state. The rows' order is not used."""
        onward = self.next_states[self.terminated == 0]
        labels = numbered(torch.cat([self.states, onward]))
        return ~torch.isin(labels[: self.size], labels[self.size :])

    def sample(self, shape: tuple[int, ...], latest: float, generator: torch.Generator) -> Tensor:
        """Random row numbers. Along the last axis, the share `latest` are among the newest."""
        ages = torch.randint(self.size, shape, generator=generator)
        ages[..., : round(latest * shape[-1])] %= _LATEST_ROWS
        return self.size - 1 - ages


class Experience:
    """Adding a step costs the same however many there are, and so does `copy.copy`."""

    def __init__(self, states: int, actions: int) -> None:
        shapes = (), (states,), (actions,), (), (states,), ()
        self._room = Transitions(*(torch.empty(0, *shape).double() for shape in shapes))
        self.size = 0

    def add(self, transitions: Transitions) -> None:
        size = self.size + transitions.size
        if size > self._room.size:
            with torch.inference_mode(False):  # or it could not be written to outside that mode
                grown = (
                    torch.cat([part, part.new_empty(size, *part.shape[1:])]) for part in self.all()
                )
                self._room = Transitions(*grown)
        for room, part in zip(self._room, transitions, strict=True):
            room[self.size : size] = part
        self.size = size

    def all(self) -> Transitions:
        return self._room.take(slice(self.size))
