"""Draws of what a world expects, advanced one step at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

import torch
from torch import Tensor

from proxygp.control.data.experience import Transitions
from proxygp.control.data.history import History
from proxygp.control.worlds.base import BaseWorld
from proxygp.control.worlds.steered import Steered
from proxygp.runtime import serial_torch, standard_defaults


class Simulation:
    """Each draw keeps one of the world's paths throughout, and meets fresh noise at each step.

    As in a transition, each row of `actions` ends with any measured disturbances.
    """

    def __init__(
        self, world: BaseWorld, starts: Tensor, draws: int, noise: torch.Generator
    ) -> None:
        """From `[starts, state]`."""
        self._world, self._noise = world, noise
        self._states = starts.to(world.device).expand(draws, -1, -1)
        # A world takes equally many rows for each path. The spare ones repeat the first draw.
        each, order = -(-draws // world.paths), torch.randperm(world.paths, generator=noise)
        self._places = (order * each + torch.arange(each)[:, None]).flatten()[:draws]
        self._sources = torch.zeros(world.paths * each).long()
        self._sources[self._places] = torch.arange(draws)

    @property
    def observations(self) -> Tensor:
        """`[draws, starts, size]`"""
        return self._states[..., : self._world.task.observations.size].cpu()

    def move(self, actions: Tensor) -> Tensor:
        """The observations that follow `[starts, columns]`, or `[draws, starts, columns]`."""
        steps = self._world.move(*self._rows(actions), False, self._noise)
        self._states = self._kept(steps.next_states)
        return self.observations

    def step(self, actions: Tensor, target: Tensor | None) -> tuple[Tensor, Tensor]:
        """As `move`, and gives the rewards and the chances of ending, `[draws, starts]`."""
        world, (states, actions) = self._world, self._rows(actions)
        if target is not None:
            world = Steered(world, None, None)
            states = torch.cat([states, target.to(states).expand(len(states), -1)], 1)
        steps = world.step(states, actions, noise=self._noise)
        assert steps.rewards is not None
        self._states = self._kept(steps.next_states)[..., : self._world.size]
        ending = torch.zeros_like(steps.rewards) if steps.ending is None else steps.ending
        return self._kept(steps.rewards).cpu(), self._kept(ending).cpu()

    def _rows(self, actions: Tensor) -> tuple[Tensor, Tensor]:
        actions = actions.to(self._states).expand(*self._states.shape[:2], -1)
        states, actions = (own[self._sources].flatten(0, 1) for own in (self._states, actions))
        return disturbed(self._world, states, actions)

    def _kept(self, rows: Tensor) -> Tensor:
        return rows.unflatten(0, (len(self._sources), -1))[self._places]


def disturbed(world: BaseWorld, states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
    """Moves any disturbances from the end of the actions to that of the states."""
    own, measured = actions.tensor_split([world.task.actions.columns], 1)
    return torch.cat([states[:, : states.shape[1] - measured.shape[1]], measured], 1), own


def states_along(world: BaseWorld, observations: Tensor, actions: Tensor, rows: Tensor) -> Tensor:
    """The world's state at some `rows` of an episode. `actions[t]` follows `observations[t]`."""
    if not has_memory(world):
        return observations[rows]
    task, wanted, states = world.task, set(rows.tolist()), {}
    history = History(task.observations.size, task.actions.rest, task.disturbances)
    for row in range(max(wanted) + 1):
        if row:
            history.did(actions[row - 1, : task.actions.columns])
        history.see(observations[row])
        history.disturbance = actions[row, task.actions.columns :]
        if row in wanted:
            states[row] = world.at(history, None)[1]
    return torch.stack([states[row] for row in rows.tolist()])


def has_memory(world: BaseWorld) -> bool:
    return world.size > world.task.observations.size


def episodes_in(seen: Transitions) -> list[Transitions]:
    """Those that began where an episode does. Logged steps have no numbers to show that."""
    begins = torch.cat([torch.ones(min(1, seen.size), dtype=torch.bool), seen.episodes.diff() != 0])
    firsts = (begins | (seen.episodes == 0) & seen.starts()).nonzero()[:, 0].tolist()
    return [seen.take(slice(*ends)) for ends in pairwise([*firsts, seen.size])]


@contextmanager
def imagining() -> Iterator[None]:
    """Whatever defaults, threads and gradients the caller has."""
    with standard_defaults(), torch.no_grad(), serial_torch():
        yield
