"""What an agent knows at one moment. Learning makes another, so any of them can be kept."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import torch

from proxygp.control.data.experience import Transitions
from proxygp.control.learning.value import Value
from proxygp.control.objective.objective import Objective
from proxygp.control.objective.terms import Information, TerminalValue, reward
from proxygp.control.recipe import Recipe
from proxygp.control.world.base import Dynamics, Learner, World
from proxygp.control.world.minibatch import NetworkDynamics
from proxygp.runtime import plain_autograd, serial_torch

_CAUTION = 0.5
_LEAST_EFFORT = 2000  # for a policy that is learned all at once, in rows


@dataclass(frozen=True)
class Knowledge:
    recipe: Recipe
    dynamics: Dynamics
    value: Value | None = None

    @classmethod
    def none(cls, recipe: Recipe) -> Self:
        return cls(recipe, recipe.dynamics(recipe.has_networks(0)))

    @property
    def learners(self) -> dict[str, Learner]:
        return {"dynamics": self.dynamics} | ({"value": self.value} if self.value else {})

    @cached_property
    def objective(self) -> Objective | None:
        """What plans are scored by; None until there is something to plan on."""
        if (value := self.value) is None:
            return self._steps_objective(self.dynamics)
        assert self.dynamics.world is not None
        terms = reward, TerminalValue(value, value.discount)
        return Objective(self.dynamics.world, terms, False, value.discount, _CAUTION)

    def learned(self, seen: Transitions, recipe: Recipe) -> Self:
        """The networks, and the value, take over here once the run turns out to be long."""
        dynamics, value, rows = self.dynamics, self.value, seen.size
        ready = not dynamics.rows or rows >= recipe.random_steps(rows)
        if ready and recipe.has_networks(rows) and not isinstance(dynamics, NetworkDynamics):
            dynamics = recipe.dynamics(networks=True)
        if ready and value is None and recipe.has_value(rows):
            value = recipe.value()
        with plain_autograd(), torch.no_grad(), self.threads():
            dynamics = dynamics.learned(seen)
            if value is not None:
                objective = self._steps_objective(dynamics)
                assert objective is not None
                value = value.learned(seen, objective)
        return type(self)(recipe, dynamics, value)

    def policy(self, seen: Transitions) -> Value:
        """The value that holds the policy. Without one, it is learned now on the present world."""
        if self.value is not None:
            return self.value
        world = self.dynamics.world
        assert world is not None
        with plain_autograd(), torch.no_grad(), self.threads():
            return self.recipe.value().learned(seen, Objective(world, [reward]), _LEAST_EFFORT)

    def threads(self) -> AbstractContextManager[None]:
        """The compiled kernels keep the threads, and their results do not depend on how many."""
        world = self._world(self.dynamics)
        return serial_torch() if world is None or world.compiled else nullcontext()

    def state(self) -> dict[str, Any]:
        states = {name: learner.state() for name, learner in self.learners.items()}
        return {"networks": isinstance(self.dynamics, NetworkDynamics), "value": None} | states

    @classmethod
    def restored(cls, recipe: Recipe, state: dict[str, Any], seen: Transitions) -> Self:
        value = recipe.value() if state["value"] else None
        knowledge = cls(recipe, recipe.dynamics(state["networks"]), value)
        for name, learner in knowledge.learners.items():
            if state[name] is not None:
                learner.restore(state[name], seen)
        return knowledge

    def _steps_objective(self, dynamics: Dynamics) -> Objective | None:
        if (world := self._world(dynamics)) is None:
            return None
        price = self.recipe.settings.explore * world.information_price
        return Objective(world, [reward, Information(price)], price > 0)

    @staticmethod
    def _world(dynamics: Dynamics) -> World | None:
        with serial_torch():
            return dynamics.world
