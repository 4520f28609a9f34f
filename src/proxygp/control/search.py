"""One episode's search for actions."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from proxygp.control.knowledge import Knowledge
from proxygp.control.learner.kicks import Kicks
from proxygp.control.learner.value import Value
from proxygp.control.objective.objective import Objective
from proxygp.control.planners import Planner, Policy, Returns
from proxygp.control.safety.limits import Guard
from proxygp.control.task.actions import Actions
from proxygp.control.worlds.base import BaseWorld
from proxygp.errors import InputError


class Search:
    """It holds the plan in progress."""

    def __init__(self, actions: Actions, generator: torch.Generator) -> None:
        self._actions, self._generator = actions, generator
        self._searches: dict[int, Policy] = {}
        self._carry = torch.zeros(actions.size, 1)
        self._kicks = Kicks(actions, generator)

    def __call__(
        self, knowledge: Knowledge, world: BaseWorld, state: Tensor, explore: bool
    ) -> tuple[Tensor, bool]:
        """The next action, and whether any plan kept within the limits."""
        objective = knowledge.objective if explore else knowledge.exploiting
        value, limits, settings = knowledge.value, knowledge.limits, knowledge.recipe.settings
        assert objective is not None
        guard = Guard(limits, world.paths) if limits else None
        objective = replace(objective, world=world, guard=guard)
        planner = knowledge.recipe.search(guided=value is not None)
        if value is None:
            action = self._open_loop(planner, state, objective, explore)
        else:
            keys, eager = settings.learner, min(1, settings.explore) * explore
            # A search finds the value's errors too. They teach an explorer, and only hurt others.
            share = 1 if explore or guard else 1 - keys.restraint
            action = self._guided(planner, state, objective, value, share, keys.dither * eager)
            if eager and value.temper.restless and not guard:
                action = self._kicks(action, keys.kick_steps)
        return action, guard is None or guard.found_safe

    def _open_loop(
        self, planner: Planner, state: Tensor, objective: Objective, explore: bool
    ) -> Tensor:
        values, decode = objective.starting_at(state, explore), self._actions.decode
        step = self._searched(planner, lambda plans: values(decode(plans, self._carry)[0]))
        rows, self._carry = decode(step[None, :, None], self._carry)
        return rows[0, :, 0]

    def _guided(
        self,
        planner: Planner,
        state: Tensor,
        objective: Objective,
        value: Value,
        share: float,
        dither: float,
    ) -> Tensor:
        """Plans are offsets from the policy, which reacts at each step and so steadies them."""
        world = objective.world

        @torch.inference_mode()
        def returns(plans: Tensor) -> Tensor:
            offsets = objective.for_each_path(plans)

            def controller(t: int, states: Tensor) -> Tensor:
                return value.actions(states if t else states[:1], offsets[t])

            shape = len(offsets), offsets.shape[1]
            return objective.values(world.closed_loop(state, controller, shape, objective.curious))

        offset = share * self._searched(planner, returns)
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
