"""Chooses the actions of one episode."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from proxygp.control.data.experience import Transitions
from proxygp.control.data.history import History
from proxygp.control.knowledge import Knowledge
from proxygp.control.recipe import Recipe
from proxygp.control.safety.watch import Event, Watch
from proxygp.control.search import Search
from proxygp.control.worlds.steered import within_rate

_DITHER, _LONGEST_DITHER = 0.1, 6  # of the action's range, and the decisions that it is held for


class Actor:
    """It holds all that belongs to the episode, so that several can run side by side."""

    def __init__(
        self, recipe: Recipe, generator: torch.Generator, episode: int, events: list[Event]
    ) -> None:
        task = self._task = recipe.task
        self.watch = Watch(task.observations, recipe.settings, episode, events)
        self.history = History(task.observations.size, task.actions.rest)
        self.target: Any = None
        self._rate, self._generator = recipe.rate, generator
        self._search = Search(task.actions, generator)
        self._held: list[Any] = []
        self._dithers: list[Tensor] = []
        self._handed_over: str | None = None
        self._decided = False

    def act(self, observation: Any, target: Any, decide: Callable[["Actor"], Tensor]) -> Any:
        """For one step of the simulator. `decide` is asked only when no action is being held."""
        state, actions = self.watch.before_step(observation), self._task.actions
        self.target = self.target if target is None else target
        if not self._held:
            self.history.see(state)
            self._observation, self._handed_over = observation, None
            row = decide(self)
            if self._rate is not None:
                row = within_rate(row.double(), self.history.last_action, self._rate)
            self._held = [actions.for_env(row)] * self._task.repeat
            self.history.did(torch.tensor(self._held[0]).double().flatten())
            self._decided = True
        if self._handed_over:
            self.watch.report("fallback", self._handed_over)
        self.watch.stepping()
        return copy.copy(self._held.pop())

    def observed(self, step: Transitions) -> None:
        self.history.correct(step, self._decided)
        self._decided = False
        if step.terminated[0]:
            self._held, self.history = [], self.history.begun_again(self._task.actions.rest)

    def starting(self, explore: bool) -> Tensor:
        """Without a model: at random, or by the fallback, with a dither to learn from."""
        actions = self._task.actions
        if self._task.fallback is None:
            return actions.random(self._generator)
        row = self._fallback("there is no model yet")
        if not explore:
            return row
        if not self._dithers:
            steps = 1 + int(torch.randint(_LONGEST_DITHER, (), generator=self._generator))
            self._dithers = [torch.rand(actions.size, generator=self._generator) < 0.5] * steps
        return actions.dithered(row, (2.0 * self._dithers.pop() - 1) * _DITHER, self._generator)

    def planned(self, knowledge: Knowledge, explore: bool) -> Tensor:
        if knowledge.world is None:
            return self.starting(explore)
        with torch.no_grad(), knowledge.threads():
            world, state = knowledge.world.at(self.history, self._task.target(self.target))
            action, safe = self._search(knowledge, world, state, explore)
        return action if safe or self._task.fallback is None else self._fallback("no plan is safe")

    def _fallback(self, reason: str) -> Tensor:
        self._handed_over, observation = reason, self._observation
        if self.history.observations[-1].isnan().any():
            assert self.watch.last_readings is not None
            observation = self._task.observations.shaped(self.watch.last_readings)
        return self._task.fallback_action(observation, self.target)
