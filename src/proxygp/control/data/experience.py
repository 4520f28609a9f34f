"""The transitions that an agent has seen."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from proxygp.rows import numbered

_LATEST_ROWS, _OPENING_ROWS = 500, 20
_COMPARED = 16  # entries, which are enough to tell two states apart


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

    def evenly(self, count: int) -> "Transitions":
        return self.take(torch.linspace(0, self.size - 1, count).long())

    def whole(self) -> "Transitions":
        """Those in which no reading is missing."""
        return self.take((self.states + self.next_states).isfinite().all(1))

    def starts(self) -> Tensor:
        """Which rows begin an episode: no step led to their state. The rows' order is not used."""
        onward = self.next_states[self.terminated == 0]
        labels = numbered(torch.cat([self.states, onward]))
        return ~torch.isin(labels[: self.size], labels[self.size :])

    def openings(self) -> Tensor:
        """Rows that begin a run of steps: the row before did not reach their state."""
        breaks = self.states[1:, :_COMPARED] != self.next_states[:-1, :_COMPARED]
        return functional.pad(breaks.any(1), (1, 0), value=True).nonzero()[:, 0]

    def sample(
        self,
        shape: tuple[int, ...],
        generator: torch.Generator,
        latest: float = 0,
        openings: Tensor | None = None,
        early: float = 0,
    ) -> Tensor:
        """Random row numbers. Along the last axis, the share `latest` are among the newest, and
        the share `early` come soon after one of the `openings`, which are rare in a long run."""
        ages = torch.randint(self.size, shape, generator=generator)
        ages[..., : round(latest * shape[-1])] %= _LATEST_ROWS
        rows = self.size - 1 - ages
        if openings is not None and (count := round(early * shape[-1])):
            places = torch.rand(2, *shape[:-1], count, generator=generator)
            # The later openings count for more, as they show the present policy's first steps.
            first = openings[(places[0].sqrt() * len(openings)).long().clamp_max(len(openings) - 1)]
            rows[..., -count:] = (first + _OPENING_ROWS * places[1]).long().clamp_max(self.size - 1)
        return rows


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
