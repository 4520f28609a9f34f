"""Chooses the actions of one episode."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from proxygp.control.knowledge import Knowledge
from proxygp.control.learning.value import Value
from proxygp.control.objective.objective import Objective
from proxygp.control.planners import Planner, Policy, Returns
from proxygp.control.task.task import Task
from proxygp.errors import InputError

_DITHER = 0.15  # in the planners' box


class Actor:
    """It holds the plan in progress, so that several episodes can run side by side."""

    def __init__(self, task: Task, generator: torch.Generator) -> None:
        self._actions, self._repeat, self._generator = task.actions, task.repeat, generator
        self._searches: dict[int, Policy] = {}
        self._carry = torch.zeros(task.actions.size, 1)
        self._held: list[Any] = []

    def act(self, decide: Callable[["Actor"], Tensor]) -> Any:
        """For one step of the simulator. `decide` is asked only when no action is being held."""
        if not self._held:
            self._held = [self._actions.for_env(decide(self))] * self._repeat
        return copy.copy(self._held.pop())

    def release(self) -> None:
        self._held = []

    def random(self) -> Tensor:
        return self._actions.random(self._generator)

    def planned(self, state: Tensor, knowledge: Knowledge, explore: bool) -> Tensor:
        """At random, where nothing is known."""
        objective, value = knowledge.objective, knowledge.value
        if objective is None:
            return self.random()
        planner = knowledge.recipe.search(guided=value is not None)
        with torch.no_grad(), knowledge.threads():
            if value is None:
                return self._open_loop(planner, state, objective, explore)
            dither = _DITHER * min(1, knowledge.recipe.settings.explore) * explore
            return self._guided(planner, state, objective, value, dither)

    def _open_loop(
        self, planner: Planner, state: Tensor, objective: Objective, explore: bool
    ) -> Tensor:
        values, decode = objective.starting_at(state, explore), self._actions.decode
        step = self._searched(planner, lambda plans: values(decode(plans, self._carry)[0]))
        rows, self._carry = decode(step[None, :, None], self._carry)
        return rows[0, :, 0]

    def _guided(
        self, planner: Planner, state: Tensor, objective: Objective, value: Value, dither: float
    ) -> Tensor:
        """Plans are offsets from the policy, which reacts at each step and so steadies them."""
        world = objective.world

        @torch.inference_mode()
        def returns(plans: Tensor) -> Tensor:
            offsets = objective.for_each_path(plans)

            def controller(t: int, states: Tensor) -> Tensor:
                return value.actions(states if t else states[:1], offsets[t])

            shape = len(offsets), offsets.shape[1]
            return objective.values(world.closed_loop(state, controller, shape, False))

        offset = self._searched(planner, returns)
        if dither:
            offset = offset + dither * torch.randn(len(offset), generator=self._generator)
        return value.actions(state.to(world.device)[None], offset.to(world.device))[0].cpu()

    def _searched(self, planner: Planner, returns: Returns) -> Tensor:
        size = self._actions.size
        if id(planner) not in self._searches:
            self._searches[id(planner)] = planner.policy(size, self._generator)

        def checked(plans: Tensor) -> Tensor:
            if plans.dim() != 3 or plans.shape[1] != size:
                raise InputError(
                    f"A planner must score plans of shape [horizon, {size}, trajectories], not "
                    f"{list(plans.shape)}."
                )
            return returns(plans.float())

        chosen = self._searches[id(planner)](checked)
        step = torch.as_tensor(chosen).float()
        if step.shape != (size,) or not step.isfinite().all():
            raise InputError(
                f"A planner's policy must return {size} numbers in [−1, 1], as a tensor of shape "
                f"[{size}], and returned {chosen!r}."
            )
        return step

    def __getstate__(self) -> dict[str, Any]:
        """A search in progress is a closure, which cannot be copied. The copy starts its own."""
        return vars(self) | {"_searches": {}}
