"""What an agent knows at one moment. Learning makes another, so any of them can be kept."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import torch

from proxygp.control.data.experience import Transitions
from proxygp.control.learner.module import PolicyModule
from proxygp.control.learner.value import Value
from proxygp.control.objective.objective import Objective
from proxygp.control.objective.terms import Information, Term, TerminalValue, reward
from proxygp.control.recipe import Recipe
from proxygp.control.safety.limits import Limits, Trespass
from proxygp.control.worlds.base import Dynamics, Learner, World
from proxygp.control.worlds.hidden_state import gain_from_history
from proxygp.control.worlds.latent import LatentDynamics, LatentWorld
from proxygp.control.worlds.minibatch import NetworkDynamics
from proxygp.control.worlds.steered import Steered
from proxygp.runtime import plain_autograd, serial_torch, stream

_CAUTION = 0.5
_LEAST_EFFORT = 3000  # for a policy that is learned all at once, in rows


@dataclass(frozen=True)
class Knowledge:
    recipe: Recipe
    dynamics: Dynamics
    value: Value | None = None
    rows: int = 0  # that it has learned from
    limits: Limits | None = None

    @classmethod
    def none(cls, recipe: Recipe) -> Self:
        return cls(recipe, recipe.dynamics(recipe.has_networks(0)))

    @property
    def learners(self) -> dict[str, Learner]:
        return {"dynamics": self.dynamics} | ({"value": self.value} if self.value else {})

    @cached_property
    def world(self) -> World | None:
        """None until there is something to plan on."""
        with serial_torch():
            world, recipe = self.dynamics.world, self.recipe
        if world is None or (recipe.rate is None and not recipe.task.wants_target):
            return world
        return Steered(world, recipe.rate, recipe.targets)

    @cached_property
    def objective(self) -> Objective | None:
        """What plans are scored by."""
        if (world := self.world) is None:
            return None
        if (value := self.value) is None:
            return self._steps_objective(world, self.recipe.settings.explore)
        terms = reward, TerminalValue(value, value.discount)
        return Objective(world, terms, False, value.discount, _CAUTION)

    def learned(self, seen: Transitions, recipe: Recipe) -> Self:
        """The networks and the value take over here, or history, once the run calls for them."""
        dynamics, value, rows = self.dynamics, self.value, seen.size
        ready = not dynamics.rows or rows >= recipe.random_steps(rows)
        if ready and recipe.has_networks(rows) and not isinstance(dynamics, NetworkDynamics):
            dynamics = recipe.dynamics(networks=True)
        with plain_autograd(), torch.no_grad(), self.threads():
            if (usable := recipe.usable(seen)).size > dynamics.rows:
                dynamics = dynamics.learned(usable)
            if recipe.may_turn_to_history and (
                gain := gain_from_history(dynamics.world, seen, self.rows)
            ):
                recipe = recipe.with_history(gain)
                dynamics = recipe.dynamics(networks=False).learned(seen)
            new = self._assembled(recipe, dynamics, None, seen)
            if dynamics.basis != self.dynamics.basis:  # the state means something else now
                value = None
            if (
                new.world is not None
                and recipe.knows_targets
                and (value or (ready and recipe.has_value(rows)))
            ):
                value = new._value_learned(value, seen, recipe.settings.explore, 0)
        return type(self)(recipe, dynamics, value, rows, new.limits)

    def with_policy(self, seen: Transitions, recipe: Recipe) -> Value:
        """The value that holds the policy. Without one, it is learned now on the present world."""
        if self.value is not None:
            return self.value
        present = type(self)(recipe, self.dynamics, None, self.rows, self.limits)
        with plain_autograd(), torch.no_grad(), self.threads():
            return present._value_learned(None, seen, 0, _LEAST_EFFORT)

    def module(self, value: Value) -> PolicyModule:
        world = self.dynamics.world
        follower = world.follower if isinstance(world, LatentWorld) else None
        return PolicyModule(value, follower, self.recipe.rate)

    def threads(self) -> AbstractContextManager[None]:
        """The compiled kernels keep the threads, and their results do not depend on how many."""
        return serial_torch() if self.world is None or self.world.compiled else nullcontext()

    def state(self) -> dict[str, Any]:
        states = {name: learner.state() for name, learner in self.learners.items()}
        kinds = {"networks": NetworkDynamics, "history": LatentDynamics}
        own = {name: isinstance(self.dynamics, kind) for name, kind in kinds.items()}
        return own | {"rows": self.rows, "value": None} | states

    @classmethod
    def restored(cls, recipe: Recipe, state: dict[str, Any], seen: Transitions) -> Self:
        recipe = recipe.with_history(None) if state["history"] else recipe
        dynamics, value = recipe.dynamics(state["networks"]), None
        if state["dynamics"] is not None:
            dynamics.restore(state["dynamics"], recipe.usable(seen))
        if state["value"]:
            value = recipe.value(state["value"]["size"])
            value.restore(state["value"], seen)
        rows = dynamics.rows if state["rows"] is None else state["rows"]
        return cls._assembled(recipe, dynamics, value, seen.take(slice(rows)))

    @classmethod
    def _assembled(
        cls, recipe: Recipe, dynamics: Dynamics, value: Value | None, seen: Transitions
    ) -> Self:
        limits = None
        with torch.no_grad(), serial_torch():
            if recipe.settings.limits and (world := dynamics.world):
                limits = Limits.of(recipe.settings, world.errors(recipe.usable(seen)))
        return cls(recipe, dynamics, value, seen.size, limits)

    def _value_learned(
        self, value: Value | None, seen: Transitions, explore: float, effort: int
    ) -> Value:
        world, seen, terms = self.world, self.recipe.usable(seen), []
        assert world is not None
        generator = stream(self.recipe.model.seed, "situations", seen.size)
        steps = world.situations(seen, generator)
        if self.limits is not None:
            terms = [Trespass(self.limits, float(reward(world.as_planned(steps)).std()) or 1.0)]
        value = value or self.recipe.value(steps.states.shape[1])
        objective = self._steps_objective(world, explore, *terms)
        return value.learned(lambda: world.situations(seen, generator), objective, effort)

    @staticmethod
    def _steps_objective(world: World, explore: float, *others: Term) -> Objective:
        price = explore * world.information_price
        return Objective(world, [reward, Information(price), *others], price > 0)
