"""The world of a user who has the true dynamics."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from proxygp.control.data.experience import Transitions
from proxygp.control.data.spread import Spread
from proxygp.control.task.task import Task
from proxygp.control.worlds.base import BaseWorld, Metrics, Steps


class KnownWorld(BaseWorld):
    """It is its own learner, with nothing to learn."""

    prior_report, basis = None, 0

    def __init__(self, task: Task, device: torch.device, rows: int = 0) -> None:
        super().__init__(task, Spread.empty(task.observations.size), device)
        self.rows = rows
        self.metrics: Metrics = {}

    @property
    def world(self) -> Self:
        return self

    def learned(self, seen: Transitions) -> Self:
        return type(self)(self.task, self.device, seen.size)

    def state(self) -> dict[str, Any]:
        return {"rows": self.rows}

    def restore(self, state: dict[str, Any], seen: Transitions) -> None:
        self.rows = state["rows"]

    def follow(
        self, start: Tensor, curious: bool, drift: Tensor | None = None
    ) -> Callable[[Tensor], Steps]:
        first = start.to(self.device, self.precision(start))

        def follow(actions: Tensor) -> Steps:
            # Each entry of the state is contiguous, which suits functions that unbind it.
            states = first.new_empty(len(actions) + 1, len(first), actions.shape[1]).mT
            states[0] = first
            for t, action in enumerate(actions.to(first)):
                states[t + 1] = self._after(states[t], action)
                if drift is not None:
                    states[t + 1] += drift.to(first)
            return Steps(states[:-1], actions, states[1:])

        return follow

    def move(
        self, states: Tensor, actions: Tensor, curious: bool, noise: torch.Generator | None
    ) -> Steps:
        dtype = self.precision(states[0])
        return Steps(states, actions, self._after(states.to(dtype), actions.to(dtype)).to(states))

    def _after(self, states: Tensor, actions: Tensor) -> Tensor:
        assert self.task.dynamics is not None
        for _ in range(self.task.repeat):
            states = self.task.dynamics(states, actions)
        return states
