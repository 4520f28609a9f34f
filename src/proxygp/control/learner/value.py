"""A value and a policy, learned from imagined steps and some real ones."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor

from proxygp.control.data.experience import Transitions
from proxygp.control.data.features import Features
from proxygp.control.learner.actor_critic import ActorCritic
from proxygp.control.learner.heads import Advice, Head, SquashedGaussian
from proxygp.control.learner.imagination import chain, imagined, starts
from proxygp.control.learner.temper import Evidence, Temper
from proxygp.control.learner.tracing import action_slopes, is_traceable
from proxygp.control.objective.objective import Objective
from proxygp.control.objective.terms import Pardon, Term
from proxygp.control.settings import AgentSettings
from proxygp.control.task.task import Task
from proxygp.control.worlds.base import BaseWorld, Metrics, Steps
from proxygp.control.worlds.schedule import rounds, watched
from proxygp.nets.compiled import stack_maker
from proxygp.nets.stack import places
from proxygp.runtime import stream
from proxygp.settings import Settings


class Value:
    """Imagined steps are drawn afresh for each round, so they always follow the present policy.

    Some of the policy's updates follow a rollout's gradient in place of the critics'.
    Where none does and episodes end, the critics' targets look several steps ahead instead.
    """

    def __init__(self, model: Settings, task: Task, settings: AgentSettings, size: int) -> None:
        """`size` is that of the world's state."""
        self.task, self._settings, self._seed, keys = task, settings, model.seed, settings.learner
        self.head, self.temper, self._keys = Head.of(task.actions, keys), Temper(), keys
        self.rows, self._size = 0, size
        self.metrics: Metrics = {}
        angles = task.angles if settings.angle_features else []
        make = stack_maker(model, "value")
        self.networks = ActorCritic(make, size + len(angles), self.head, keys)
        self.features = Features.of(size, angles, self.networks.device)

    @property
    def discount(self) -> float:
        return self._settings.discount or self.temper.discount(self.task.repeat, self._keys)

    @property
    def pardons(self) -> list[Pardon]:
        amount = self.temper.pardon * min(1, self._settings.explore)
        return [Pardon(amount)] if amount else []

    @property
    def curiosity(self) -> float:
        """The least price of a nat. Under rare rewards, less would drown in the critics' noise."""
        keys = self._keys
        return keys.curiosity * self.temper.want / (1 + self.rows / keys.swing_rows)

    def __call__(self, states: Tensor, wary: bool = False) -> Tensor:
        """Of `[rows, state]`, under the policy's best action. If `wary`, by the lowest critic."""
        actions, x = self.task.actions, self.features(states)
        best = actions.rows(self.head.centre(self.networks.policy(x[None])[0]))
        each = self.networks.worth(x, actions.points(best))
        return each.amin(0) if wary else each.mean(0)

    def actions(self, states: Tensor, offsets: Tensor) -> Tensor:
        """The policy's best at `[rows, state]`, moved by `offsets` within the planners' box."""
        centre = self.head.centre(self.networks.policy(self.features(states)[None])[0])
        return self.task.actions.rows(centre + offsets)

    def tempered(self, seen: Transitions, world: BaseWorld, sober: bool) -> Self:
        """Judged by the rows of `seen` that it has not learned from: did they pay as promised?"""
        new, keys = copy.copy(self), self._keys
        fresh = seen.size - self.rows if self.rows else 0
        evidence = Evidence.of(seen, fresh, world, self, self.discount)
        new.temper = self.temper.after(evidence, fresh, keys)
        if keys.boldness is not None or sober:
            new.temper = new.temper._replace(boldness=keys.boldness or 0.0)
        return new

    def learned(
        self, situations: Callable[[], Transitions], objective: Objective, updates: int = 0
    ) -> Self:
        """With the updates that its new rows earn or, if given, `updates` that come to rest.

        Rollouts then last over many rounds, since no real steps will show where the policy leads.
        """
        new, started, seen, keys = copy.copy(self), time.perf_counter(), situations(), self._keys
        new.networks = networks = self.networks.copy()
        fresh = seen.take(slice(self.rows, None))
        new.rows, new.features = seen.size, self.features.including(fresh.states, fresh.next_states)
        for stack in networks.stacks if self.rows else ():
            stack.rescale_inputs(self.features.scaler, new.features.scaler)
        new._read(new.features.showing(objective.world.shown))
        generator = stream(self._seed, "value batches", seen.size + networks.actor.steps)
        rows = updates / keys.updates_per_row or fresh.size
        counts = rounds(rows, keys.updates_per_row, self._size, math.inf)
        world = objective.world.drawing(self.temper.between(keys.sober_noise, keys.bold_noise))
        terms: list[Term] = [*objective.terms, *self.pardons]
        objective = replace(objective, world=world, terms=terms, discount=self.discount)
        window = self.temper.between(keys.averaging_rows, 0) * keys.updates_per_row
        optimism = self.temper.between(keys.sober_optimism, keys.bold_optimism)
        train = partial(networks.train, discount=self.discount, optimism=optimism)
        # With no real steps to correct the world, its gradients lead the policy to its errors.
        tracer = None if updates else new._tracer(objective, seen, generator)
        chaining, steps = keys.chaining * (self.temper.ends and not tracer), None
        for done, count in enumerate(
            watched(counts, "Learning the policy", self._settings.progress)
        ):
            # A run's rates fall slowly: quick at first, and steady later.
            pace = (
                1 - done / len(counts) if updates else (1 + new.rows / keys.settling_rows) ** -0.33
            )
            earlier = steps if updates else None
            table, steps = new._steps(situations(), objective, count, generator, earlier, chaining)
            traced = partial(tracer, steps.states) if tracer else None
            new.metrics = train(table, count, generator, traced, pace=pace)
            share = 1 if updates or not window else -math.expm1(-count / window)
            networks.policy.weights.lerp_(networks.actor.weights, share)
        measured = {
            "value/boldness": self.temper.boldness,
            "value/shortfall": self.temper.shortfall,
        }
        new.metrics = new.metrics | measured | {"time/value_seconds": time.perf_counter() - started}
        return new

    def state(self) -> dict[str, Any]:
        own = {"rows": self.rows, "size": self._size, "temper": list(self.temper)}
        features = {"features": list(self.features.spread), "reads": self.features.reads}
        return own | features | self.networks.state()

    def restore(self, state: dict[str, Any], seen: Transitions) -> None:
        self.rows, self.temper = state["rows"], Temper(*state["temper"])
        self._read(self.features.restored(state["features"], state["reads"]))
        self.networks.restore(state)

    def _read(self, features: Features) -> None:
        """The networks keep their weights on the features that stay."""
        if not features.reads.equal(self.features.reads):
            self.networks.keep_inputs(places(features.reads, self.features.reads))
        self.features = features

    def _steps(
        self,
        seen: Transitions,
        objective: Objective,
        updates: int,
        generator: torch.Generator,
        earlier: Steps | None,
        chaining: float,
    ) -> tuple[Tensor, Steps]:
        """The table that the networks train on, and the imagined steps among its rows."""
        world, actions, keys = objective.world, self.task.actions, self._keys

        def table(steps: Steps) -> Tensor:
            gains = objective.gains(steps)[:, None].float()
            ending = 0 * gains if steps.ending is None else steps.ending[:, None].float()
            before, after = self.features(steps.states), self.features(steps.next_states)
            target = after, gains, self.discount * (1 - ending)
            return torch.cat([before, actions.points(steps.actions), gains, *target], 1)

        def policy(states: Tensor) -> Tensor:
            y = self.networks.actor(self.features(states)[None])[0]
            return self.head.drawn(y, self.networks.normal((len(y),), generator))

        real = world.as_planned(seen.take(seen.sample((updates * keys.real,), generator)))
        first = starts(
            world, seen, max(2, updates * keys.imagined // keys.rollout), keys, generator
        )
        steps, faith = imagined(world, first, policy, keys, generator, earlier)
        rows = torch.cat([table(real), table(steps)])
        if chaining:
            targets = rows[len(real.states) :, -self.features.size - 2 :]
            chain(targets, chaining * faith, world.paths, generator)
        # Another row stands in for one that is not finite, so that shapes stay fixed.
        finite = rows.sum(1, keepdim=True).isfinite()
        spare = rows.index_select(0, finite.flatten().int().argmax()[None]).nan_to_num(0, 0, 0)
        return rows.where(finite, spare), steps

    def _tracer(
        self, objective: Objective, seen: Transitions, generator: torch.Generator
    ) -> Callable[[Tensor], Advice] | None:
        """Advice from rollouts that start at some of the given states, and end on the value."""
        keys, head, networks, features = self._keys, self.head, self.networks, self.features
        wanted = keys.traced and head.size >= keys.trace_actions
        if not (wanted and isinstance(head, SquashedGaussian) and is_traceable(objective, seen)):
            return None

        def value(states: Tensor, points: Tensor) -> Tensor:
            return networks.worth(features(states), points).mean(0)

        def advice(visited: Tensor) -> Advice:
            rows = torch.randint(len(visited), (keys.traced,), generator=generator)
            normal = networks.normal((keys.trace_steps + 1, keys.traced), generator)

            def policy(t: int, states: Tensor) -> Tensor:
                return head.drawn(networks.actor(features(states)[None])[0], normal[t])

            first = visited[rows.to(networks.device)]
            states, slopes = action_slopes(
                objective, first, policy, value, keys.trace_steps, generator
            )
            y = networks.actor.forward(features(states.flatten(0, 1)).nan_to_num_()[None])[0]
            by_action = slopes.flatten(0, 1) / -networks.unit.float()
            return head.advised(y, normal.flatten(0, 1), by_action, networks.temperature)

        return advice
