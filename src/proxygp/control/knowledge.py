"""What an agent knows at one moment. Learning makes another, so any of them can be kept."""

import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import torch

from proxygp.control.data.experience import Transitions
from proxygp.control.learner.module import PolicyModule, ValueLaw
from proxygp.control.learner.value import Value
from proxygp.control.objective.objective import Objective
from proxygp.control.objective.terms import (
    Bonus,
    Information,
    Shyness,
    Straying,
    Term,
    TerminalValue,
    reward,
)
from proxygp.control.recipe import Recipe
from proxygp.control.safety.fallback import earned
from proxygp.control.safety.limits import Limits, Trespass
from proxygp.control.safety.retreat import Retreat
from proxygp.control.worlds.base import BaseWorld, Dynamics, Learner
from proxygp.control.worlds.hidden_state import gain_from_history
from proxygp.control.worlds.latent import LatentDynamics, LatentWorld
from proxygp.control.worlds.minibatch import NetworkDynamics
from proxygp.control.worlds.steered import Steered
from proxygp.runtime import plain_autograd, serial_torch, stream

_EFFORT_ROWS = 3000  # a policy that is learned all at once gets the updates of so many
_MANY_ROWS = 1500  # that come at once, as a log does
_CATCH_UP_ROWS = 100  # that an apprentice learns in one update


@dataclass(frozen=True)
class Knowledge:
    recipe: Recipe
    dynamics: Dynamics
    value: Value | None = None
    rows: int = 0  # that it has learned from
    limits: Limits | None = None
    seen: Transitions | None = None
    apprentice: "Knowledge | None" = None  # of a run that has turned out long, until it catches up

    @classmethod
    def none(cls, recipe: Recipe) -> Self:
        return cls(recipe, recipe.dynamics(recipe.has_networks(0)))

    @property
    def learners(self) -> dict[str, Learner]:
        return {"dynamics": self.dynamics} | ({"value": self.value} if self.value else {})

    @cached_property
    def world(self) -> BaseWorld | None:
        """None until there is something to plan on."""
        with serial_torch():
            world, recipe = self.dynamics.world, self.recipe
        limited = bool(recipe.settings.limits)
        if world is None or not (limited or recipe.task.wants_target or recipe.rate is not None):
            return world
        return Steered(world, recipe.rate, recipe.targets, limited)

    @cached_property
    def objective(self) -> Objective | None:
        """What plans are scored by."""
        return self._plans_objective(exploring=True)

    @cached_property
    def exploiting(self) -> Objective | None:
        """The same for an agent that is not exploring."""
        return self._plans_objective(exploring=False)

    def learned(self, seen: Transitions, recipe: Recipe, updates: int = 0) -> "Knowledge":
        """The networks and the value take over here, or history, once the run calls for them.

        With `updates`, the value gets that many, and expects no new steps to correct it.
        """
        dynamics, value, rows = self.dynamics, self.value, seen.size
        ready = bool(updates) or not dynamics.rows or rows >= recipe.random_steps(rows)
        valued = ready and recipe.knows_targets and (bool(updates) or recipe.has_value(rows))
        networks = ready and recipe.has_networks(rows) and not isinstance(dynamics, NetworkDynamics)
        apprentice = None
        if dynamics.rows > _CATCH_UP_ROWS and not updates and (networks or (valued and not value)):
            apprentice = self.apprentice or type(self)(recipe, recipe.dynamics(networks))
            apprentice = apprentice._caught_up(self, seen, recipe)
            if apprentice.rows == rows:
                return apprentice
            networks = valued = False
        if networks:
            dynamics = recipe.dynamics(networks=True)
        with plain_autograd(), torch.no_grad(), self.threads():
            if (usable := recipe.usable(seen)).size > dynamics.rows:
                dynamics = dynamics.learned(usable)
            if recipe.may_turn_to_history and (
                gain := gain_from_history(dynamics.world, seen, self.rows)
            ):
                recipe, apprentice = recipe.with_history(gain), None
                dynamics = recipe.dynamics(networks=False).learned(seen)
                valued = valued and (bool(updates) or recipe.has_value(rows))
            new = self._assembled(recipe, dynamics, None, seen)
            if dynamics.basis != self.dynamics.basis:  # the state means something else now
                value = None
            if new.world is not None and recipe.knows_targets and (value or valued):
                if rows - self.rows > _MANY_ROWS and not (updates or value):
                    updates = _effort(recipe, rows - self.rows)
                value = new._value_learned(value, seen, updates)
        return replace(new, value=value, apprentice=apprentice)

    def relearned(self, seen: Transitions, recipe: Recipe) -> "Knowledge":
        """With the same world, and a value and a policy that are learned anew."""
        return replace(self, value=None).learned(seen, recipe, _effort(recipe, seen.size))

    def with_policy(self, seen: Transitions, recipe: Recipe) -> Value:
        """The value that holds the policy. Without one, it is learned now on the present world."""
        if self.value is not None:
            return self.value
        present = replace(self, recipe=recipe)
        with plain_autograd(), torch.no_grad(), self.threads():
            return present._value_learned(None, seen, _effort(recipe, _EFFORT_ROWS), wary=False)

    def situations(self, purpose: str) -> Transitions:
        """The steps that it has learned from, as the world's states."""
        assert self.world is not None and self.seen is not None
        generator = stream(self.recipe.model.seed, purpose)
        return self.world.situations(self.recipe.usable(self.seen), generator)

    def module(self, law: Value | torch.nn.Module) -> PolicyModule:
        """A policy, with what keeps it safe."""
        assert self.world is not None and self.seen is not None
        world, retreat = self.dynamics.world, None
        if self.limits is not None:
            with torch.no_grad(), self.threads():
                states, generator = self.situations("export").states, stream(0, "retreat")
                retreat = Retreat(self.world, self.limits, states, generator)
        follower = world.follower if isinstance(world, LatentWorld) else None
        law = ValueLaw(law) if isinstance(law, Value) else law
        return PolicyModule(law, self.recipe, self.seen, follower, retreat)

    def threads(self) -> AbstractContextManager[None]:
        """The compiled kernels keep the threads, and their results do not depend on how many."""
        return serial_torch() if self.world is None or self.world.compiled else nullcontext()

    def state(self) -> dict[str, Any]:
        states = {name: learner.state() for name, learner in self.learners.items()}
        kinds = {"networks": NetworkDynamics, "history": LatentDynamics}
        own = {name: isinstance(self.dynamics, kind) for name, kind in kinds.items()}
        apprentice = self.apprentice and self.apprentice.state()
        return own | {"rows": self.rows, "value": None, "apprentice": apprentice} | states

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
        apprentice = state["apprentice"] and cls.restored(recipe, state["apprentice"], seen)
        return replace(
            cls._assembled(recipe, dynamics, value, seen.take(slice(rows))), apprentice=apprentice
        )

    @classmethod
    def _assembled(
        cls, recipe: Recipe, dynamics: Dynamics, value: Value | None, seen: Transitions
    ) -> Self:
        limits = None
        with torch.no_grad(), serial_torch():
            if recipe.settings.limits and (world := dynamics.world):
                limits = Limits.of(recipe.settings, world.errors(recipe.usable(seen)))
                limits = replace(limits, leash=earned(limits, seen, recipe.task))
        return cls(recipe, dynamics, value, seen.size, limits, seen)

    def _caught_up(self, master: Self, seen: Transitions, recipe: Recipe) -> Self:
        """A little further through the rows, in their order, while the `master` goes on acting."""
        rows = self.rows + max(_CATCH_UP_ROWS, 2 * (seen.size - master.rows))
        own, dynamics = seen.take(slice(rows)), master.dynamics
        with plain_autograd(), torch.no_grad(), self.threads():
            if recipe.has_networks(seen.size) and not isinstance(dynamics, NetworkDynamics):
                dynamics = self.dynamics
                if (usable := recipe.usable(own)).size > dynamics.rows:
                    dynamics = dynamics.learned(usable)
            new = self._assembled(recipe, dynamics, None, own)
            if not (recipe.knows_targets and recipe.has_value(seen.size)):
                return new
            value = self.value if dynamics.basis == self.dynamics.basis else None
            return replace(new, value=new._value_learned(value, own, 0))

    def _value_learned(
        self, value: Value | None, seen: Transitions, updates: int, wary: bool = True
    ) -> Value:
        """`updates` that no real step will follow are `wary`: sober, and shy of doubt."""
        world, seen, settings = self.world, self.recipe.usable(seen), self.recipe.settings
        assert world is not None
        generator = stream(self.recipe.model.seed, "situations", seen.size)
        steps, terms = world.situations(seen, generator), list[Term]()
        value = value or self.recipe.value(steps.states.shape[1])
        if self.limits is not None or updates:
            deviation = float(reward(world.as_planned(steps)).std().nan_to_num()) or 1.0
            terms += [Trespass(self.limits, deviation)] if self.limits else []
            if updates and wary:
                terms.append(Shyness(world, steps, settings.learner.doubt_cost * deviation))
        value = value.tempered(steps, world, sober=bool(updates) and wary)
        explore = 0 if updates else settings.explore
        objective = self._steps_objective(world, explore, *terms, least_price=value.curiosity)
        return value.learned(lambda: world.situations(seen, generator), objective, updates)

    def _plans_objective(self, exploring: bool) -> Objective | None:
        if (world := self.world) is None:
            return None
        recipe, settings, value = self.recipe, self.recipe.settings, self.value
        explore, terms = settings.explore * exploring, list[Term]()
        if value is None:
            guessed = recipe.task.reward is None and not recipe.history and not exploring
            if guessed and settings.world.wariness and self.seen and (own := self.dynamics.world):
                terms.append(Straying(own, recipe.usable(self.seen), settings.world.wariness))
            return self._steps_objective(world, explore, *terms)
        steps = self._steps_objective(world, explore * (settings.bonus is not None))
        terms += [*steps.terms, *value.pardons] if exploring else steps.terms
        terms.append(TerminalValue(partial(value, wary=not exploring), value.discount))
        return Objective(world, terms, steps.curious, value.discount, settings.learner.caution)

    def _steps_objective(
        self, world: BaseWorld, explore: float, *others: Term, least_price: float = 0
    ) -> Objective:
        terms: list[Term] = [reward, *others]
        if explore and (bonus := self.recipe.settings.bonus):
            terms.append(Bonus(bonus, explore, world.task.observations.size))
        elif price := explore * max(world.information_price, least_price):
            terms.append(Information(price))
        return Objective(world, terms, len(terms) > 1 + len(others))


def _effort(recipe: Recipe, rows: int) -> int:
    """The updates for a value that meets `rows` rows all at once."""
    return math.ceil(min(rows, _EFFORT_ROWS) * recipe.settings.learner.updates_per_row)
