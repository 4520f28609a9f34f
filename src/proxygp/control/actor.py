"""Chooses the actions of one episode."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from proxygp.control.data.experience import Experience, Transitions
from proxygp.control.data.history import History
from proxygp.control.knowledge import Knowledge
from proxygp.control.learner.module import PolicyModule
from proxygp.control.recipe import Recipe
from proxygp.control.safety.fallback import DITHER, Dither
from proxygp.control.safety.watch import Event, Watch
from proxygp.control.search import Search
from proxygp.control.task.actions import Bounded
from proxygp.control.worlds.steered import Steered, within_rate


class Actor:
    """It holds all that belongs to the episode, so that several can run side by side."""

    history: History
    _held: list[Any]
    _asks_standing: bool  # whether the fallback is yet to say where the action stood

    def __init__(
        self,
        recipe: Recipe,
        generator: torch.Generator,
        episode: int,
        events: list[Event],
        seen: Transitions | None = None,
        standing: Tensor | None = None,
    ) -> None:
        """`standing` is the action that the plant is being given as the episode starts."""
        task = self._task = recipe.task
        self._start(standing)
        seen = seen or Experience(task.observations.size, task.inputs).all()
        self.watch = Watch(task, recipe.settings, episode, events, seen)
        if recipe.drives_plant:
            self.watch.sift(seen)
        self.target: Any = None
        self._recipe, self._generator = recipe, generator
        self._search = Search(task.actions, generator)
        self._dither = Dither(task.actions, generator)
        self._advice: Tensor | None = None  # the fallback's, which is asked once for a decision
        self._handed_over: str | None = None
        self._decided = False

    def act(
        self,
        observation: Any,
        target: Any,
        decide: Callable[["Actor"], Tensor],
        disturbance: Any = None,
    ) -> Any:
        """For one step of the simulator. `decide` is asked only when no action is being held."""
        watch, history, rate = self.watch, self.history, self._recipe.rate
        watch.before_step(observation)
        history.disturbance = watch.disturbance(disturbance)
        self.target = self.target if target is None else target
        if not self._held:
            history.see(watch.state if len(history.actions) else watch.last_readings)
            self._observation, self._advice, self._handed_over = observation, None, None
            if self._asks_standing and (rate is not None or self._recipe.history):
                history.rest, self._asks_standing = self._advised(), False
            row = decide(self)
            if rate is not None:
                row = within_rate(row.double(), history.last_action, rate)
            self._held = [self._task.actions.for_env(row)] * self._task.repeat
            history.did(torch.tensor(self._held[0]).double().flatten())
            self._decided = True
        if self._handed_over:
            watch.report("fallback", self._handed_over)
        watch.stepping()
        return copy.copy(self._held.pop())

    def checked(self, step: Transitions, disturbance: Any) -> Transitions:
        """The step without its glitches, and with its disturbances."""
        inputs = torch.cat([step.actions, self.watch.disturbance(disturbance)[None]], 1)
        return self.watch.after_step(step)._replace(actions=inputs)

    def observed(self, step: Transitions) -> None:
        self.history.correct(step, self._decided)
        self._decided = self._asks_standing = False
        if step.terminated[0]:
            self.begin_again()

    def begin_again(self) -> None:
        """The environment has started another episode."""
        self._start(None)
        self.watch.begin_again()
        self._decided = False

    def starting(self, explore: bool, reason: str = "there is no model yet") -> Tensor:
        """Without a model: at random, or by the fallback, with a dither to learn from."""
        if self._task.fallback is None:
            return self._task.actions.random(self._generator)
        row = self._hand_over(reason)
        if not explore or self.watch.alarm is not None:
            return row
        return self._dither(row, self.history.observations, self.watch.ends)

    def planned(self, knowledge: Knowledge, explore: bool) -> Tensor:
        """Under limits, the fallback takes over whenever the planner cannot be trusted."""
        task, limits = self._task, knowledge.limits
        if knowledge.world is None:
            return self.starting(explore)
        leash = limits.leash if limits else torch.inf
        if task.fallback and self.watch.alarm is not None:
            return self._hand_over("a reading is past its limit")
        if leash < DITHER:
            return self.starting(explore, "the model errs too much for the limits")
        with torch.no_grad(), knowledge.threads():
            world, state = knowledge.world.at(self.history, task.target(self.target))
            ends = None
            if leash < 2 and isinstance(world, Steered) and isinstance(task.actions, Bounded):
                centre = task.actions.points(self._advised())
                ends = task.actions.rows(centre - leash), task.actions.rows(centre + leash)
                world = world.within(*ends)
            action, safe = self._search(knowledge, world, state, explore)
        if task.fallback and not safe:
            return self._hand_over("no plan is safe")
        return action.clamp(*ends) if ends else action

    def by_policy(self, policy: PolicyModule) -> Tensor:
        readings = self.watch.state if policy.memory_size else self.watch.last_readings
        measured = self.history.disturbance if self._task.disturbances else None
        action: Tensor = policy(
            readings[None], self._task.target(self.target), disturbance=measured
        )
        return action.flatten()

    def _start(self, standing: Tensor | None) -> None:
        task = self._task
        rest = task.actions.rest if standing is None else standing
        self.history = History(task.observations.size, rest, task.disturbances)
        self._asks_standing = standing is None and task.fallback is not None
        self._held = []

    def _hand_over(self, reason: str) -> Tensor:
        self._handed_over = reason
        return self._advised()

    def _advised(self) -> Tensor:
        if self._advice is None:
            watch, observation = self.watch, self._observation
            if watch.state.isnan().any():
                readings = watch.last_readings if watch.alarm is None else watch.alarm
                observation = self._task.observations.shaped(readings)
            self._advice = self._task.fallback_action(observation, self.target)
        return self._advice
