"""Chooses the actions of one episode."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from proxygp.control.objective.objective import Objective
from proxygp.control.planners import Planner
from proxygp.control.task.actions import Actions
from proxygp.errors import InputError
from proxygp.runtime import serial_torch


class Actor:
    """It holds the plan in progress, so that several episodes can run side by side."""

    def __init__(self, planner: Planner, actions: Actions, generator: torch.Generator) -> None:
        self._actions, self._generator = actions, generator
        self._policy = planner.policy(actions.size, generator)
        self._carry = torch.zeros(actions.size, 1)

    def act(self, state: Tensor, objective: Objective | None, explore: bool) -> Any:
        """At random, where there is no `objective`."""
        actions = self._actions
        if objective is None:
            return actions.for_env(actions.random(self._generator))
        # Only plain networks have tensors large enough to gain from PyTorch's threads.
        plain = objective.rollouts is not None and not objective.rollouts.compiled
        with torch.no_grad(), nullcontext() if plain else serial_torch():
            values = objective.starting_at(state, explore)
            chosen = self._policy(lambda plans: values(self._decoded(plans)))
        step = torch.as_tensor(chosen).float()
        if step.shape != (actions.size,) or not step.isfinite().all():
            raise InputError(
                f"A planner's policy must return {actions.size} numbers in [−1, 1], as a tensor of "
                f"shape [{actions.size}], and returned {chosen!r}."
            )
        rows, self._carry = actions.decode(step[None, :, None], self._carry)
        return actions.for_env(rows[0, :, 0])

    def _decoded(self, plans: Tensor) -> Tensor:
        if plans.dim() != 3 or plans.shape[1] != self._actions.size:
            raise InputError(
                f"A planner must score plans of shape [horizon, {self._actions.size}, "
                f"trajectories], not {list(plans.shape)}."
            )
        return self._actions.decode(plans.float(), self._carry)[0]
