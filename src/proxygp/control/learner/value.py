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
from proxygp.control.learner.heads import Advice, Head
from proxygp.control.learner.imagination import chain, imagined, starts
from proxygp.control.learner.temper import Evidence, Temper
from proxygp.control.learner.tracing import action_slopes, is_traceable
from proxygp.control.objective.objective import Objective
from proxygp.control.objective.terms import Pardon
from proxygp.control.settings import AgentSettings
from proxygp.control.task.task import Task
from proxygp.control.worlds.base import Metrics, Steps
from proxygp.control.worlds.schedule import rounds, watched
from proxygp.nets.compiled import stack_maker
from proxygp.nets.stack import Shape, Stack, places
from proxygp.runtime import stream
from proxygp.settings import Settings

_TEMPERATURE_RATE = 0.01
_LARGEST_ERROR = 10  # Huber's, in the critics' units


class Value:
    """Soft actor-critic, but for its targets: they lie between the critics, with no entropy.

    Imagined steps are drawn afresh for each round, so they always follow the present policy.
    Some of the policy's updates follow a rollout's gradient in place of the critics'.
    Where none does and episodes end, the critics' targets look several steps ahead instead.
    `policy`, which acts, is a running mean of the one that learns.
    """

    def __init__(self, model: Settings, task: Task, settings: AgentSettings, size: int) -> None:
        """`size` is that of the world's state."""
        self.task, self._settings, self._seed, keys = task, settings, model.seed, settings.learner
        self.head, self.temper, self._keys = Head.of(task.actions, keys), Temper(), keys
        self.rows, self._ends = 0, False
        self.metrics: Metrics = {}
        self._size, self._make = size, stack_maker(model, "value")
        angles = task.angles if settings.angle_features else []
        self._build(size + len(angles))
        self._device = self.policy.weights.device
        self.features = Features.of(size, angles, self._device)
        self._temperature = torch.tensor(0.005).to(self._device)
        self._unit = torch.tensor(0.0).double().to(self._device)  # the critics' unit of reward

    @property
    def discount(self) -> float:
        given = self._settings.discount
        return given or self.temper.discount(self.task.repeat, self._ends, self._keys)

    @property
    def pardons(self) -> list[Pardon]:
        amount = self.temper.pardon * min(1, self._settings.explore)
        return [Pardon(amount)] if amount else []

    def __call__(self, states: Tensor, wary: bool = False) -> Tensor:
        """Of `[rows, state]`, under the policy's best action. If `wary`, by the lowest critic."""
        actions, x = self.task.actions, self.features(states)
        best = actions.rows(self.head.centre(self.policy(x[None])[0]))
        each = self._worth(x, actions.points(best))
        return each.amin(0) if wary else each.mean(0)

    def actions(self, states: Tensor, offsets: Tensor) -> Tensor:
        """The policy's best at `[rows, state]`, moved by `offsets` within the planners' box."""
        centre = self.head.centre(self.policy(self.features(states)[None])[0])
        return self.task.actions.rows(centre + offsets)

    def tempered(self, seen: Transitions, objective: Objective, sober: bool) -> Self:
        """Judged by the rows of `seen` that it has not learned from: did they pay as promised?"""
        new, keys = copy.copy(self), self._keys
        fresh = seen.size - self.rows if self.rows else 0
        evidence = Evidence.of(seen, fresh, objective.world, self, self.discount)
        new.temper, new._ends = (
            self.temper.after(evidence, fresh, keys),
            self._ends or evidence.ends,
        )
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
        new.policy, new._actor, new._critics, new._targets = (s.copy() for s in self._stacks())
        fresh = seen.take(slice(self.rows, None))
        new.rows, new.features = seen.size, self.features.including(fresh.states, fresh.next_states)
        for stack in new._stacks() if self.rows else ():
            stack.rescale_inputs(self.features.scaler, new.features.scaler)
        new._read(new.features.showing(objective.world.shown))
        generator, steps = stream(self._seed, "value batches", seen.size + self._actor.steps), None
        rows = updates / keys.updates_per_row or fresh.size
        counts = rounds(rows, keys.updates_per_row, self._size, math.inf)
        drawn = self.temper.between(keys.sober_noise, keys.bold_noise)
        world, terms = objective.world.drawing(drawn), [*objective.terms, *self.pardons]
        objective = replace(objective, world=world, terms=terms, discount=self.discount)
        window = self.temper.between(keys.averaging_rows, 0) * keys.updates_per_row
        # With no real steps to correct the world, its gradients lead the policy to its errors.
        traces = self.head.smooth and self.head.size >= keys.trace_actions and not updates
        traces = traces and keys.traced > 0 and is_traceable(objective, seen)
        chaining = keys.chaining * (self._ends and not traces)
        for done, count in enumerate(
            watched(counts, "Learning the policy", self._settings.progress)
        ):
            # A run's rates fall slowly: quick at first, and steady later.
            pace = (
                1 - done / len(counts) if updates else (1 + new.rows / keys.settling_rows) ** -0.33
            )
            earlier = steps if updates else None
            table, steps = new._steps(situations(), objective, count, generator, earlier, chaining)
            traced = partial(new._traced, steps.states, objective, generator) if traces else None
            new.metrics = new._train(table, count, pace, generator, traced)
            share = 1 if updates or not window else -math.expm1(-count / window)
            new.policy.weights.lerp_(new._actor.weights, share)
        measured = {
            "value/boldness": self.temper.boldness,
            "value/shortfall": self.temper.shortfall,
        }
        new.metrics = new.metrics | measured | {"time/value_seconds": time.perf_counter() - started}
        return new

    def state(self) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "size": self._size,
            "unit": float(self._unit),
            "temperature": self._temperature.cpu(),
            "temper": list(self.temper),
            "ends": self._ends,
            "features": list(self.features.spread),
            "reads": self.features.reads,
            "stacks": [stack.state() for stack in self._stacks()],
        }

    def restore(self, state: dict[str, Any], seen: Transitions) -> None:
        self.rows, self._unit = state["rows"], self._unit.new_tensor(state["unit"])
        self.temper, self._ends = Temper(*state["temper"]), state["ends"]
        self._temperature = state["temperature"].to(self._device)
        self.features = self.features.restored(state["features"], state["reads"])
        self._build(self.features.size)
        for stack, stored in zip(self._stacks(), state["stacks"], strict=True):
            stack.restore(stored)

    def _build(self, inputs: int) -> None:
        keys, head = self._keys, self.head
        hidden = keys.width, keys.depth
        self._actor = self._make(Shape(1, inputs, *hidden, head.outputs, "normalised"))
        self._critics = self._make(
            Shape(keys.critics, inputs + head.size, *hidden, 1, "normalised")
        )
        self.policy, self._targets = self._actor.copy(), self._critics.copy()

    def _read(self, features: Features) -> None:
        """The networks keep their weights on the features that stay."""
        if features.reads.equal(self.features.reads):
            return
        before, kept = self._stacks(), places(features.reads, self.features.reads)
        inputs = torch.cat([kept, self.features.size + torch.arange(self.head.size)])
        self.features = features
        self._build(features.size)
        for stack, old in zip(self._stacks(), before, strict=True) if before[2].steps else ():
            stack.take_from(old, torch.arange(old.shape.networks), inputs[: stack.shape.inputs])

    def _worth(self, x: Tensor, points: Tensor) -> Tensor:
        """To each critic."""
        return self._targets(torch.cat([x, points], 1)[None])[..., 0].double() * self._unit

    def _stacks(self) -> tuple[Stack, ...]:
        return self.policy, self._actor, self._critics, self._targets

    def _normal(self, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
        return torch.randn(*shape, self.head.size, generator=generator).to(self._device)

    def _steps(
        self,
        seen: Transitions,
        objective: Objective,
        updates: int,
        generator: torch.Generator,
        earlier: Steps | None,
        chaining: float,
    ) -> tuple[Tensor, Steps]:
        """A row for each step: its features, action and gain, and its target as `chain` has it.

        The imagined steps follow.
        """
        world, actions, keys = objective.world, self.task.actions, self._keys

        def table(steps: Steps) -> Tensor:
            gains = objective.gains(steps)[:, None].float()
            ending = 0 * gains if steps.ending is None else steps.ending[:, None].float()
            before, after = self.features(steps.states), self.features(steps.next_states)
            target = after, gains, self.discount * (1 - ending)
            return torch.cat([before, actions.points(steps.actions), gains, *target], 1)

        def policy(states: Tensor) -> Tensor:
            y = self._actor(self.features(states)[None])[0]
            return self.head.drawn(y, self._normal((len(y),), generator))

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

    def _train(
        self,
        table: Tensor,
        updates: int,
        pace: float,
        generator: torch.Generator,
        traced: Callable[[], Advice] | None,
    ) -> Metrics:
        keys, actor, critics, size = self._keys, self._actor, self._critics, self.features.size
        parts = table.split([size + self.head.size, 1, size, 1, 1], 1)
        self._follow_scale(single := parts[1])
        rows = torch.randint(len(table), (updates, keys.batch), generator=generator).to(
            self._device
        )
        x, after, gains, onward = (
            part.index_select(0, rows.flatten()).view(updates, 1, keys.batch, -1)
            for part in (parts[0], *parts[2:])
        )
        gains, single = gains / self._unit, single / self._unit
        # No policy can earn more than the best step for ever, or less than the worst.
        low, high = (bound / (1 - self.discount) for bound in single.aminmax())
        low, high, rate = low.clamp_max(0), high.clamp_min(0), pace * keys.learning_rate
        optimism = self.temper.between(keys.sober_optimism, keys.bold_optimism)
        entropy = torch.zeros_like(self._temperature)
        for batch in zip(x, after, gains, onward, self._normal(rows.shape, generator), strict=True):
            now, then, gain, going_on, normal = batch
            improves = critics.steps % keys.policy_every == 0
            if traced and critics.steps % keys.trace_every == 0:
                improves, entropy = False, self._improve(traced(), rate)
            y = (actor.forward if improves else actor)(then)[0]
            temperature = self._temperature if improves else None
            each, advice = self.head.judged(y, normal, then[0], self._targets, temperature)
            if advice is not None:
                entropy = self._improve(advice, rate)
            later = each.amin(0).lerp_(each.amax(0), optimism).clamp_(low, high)
            errors = critics.forward(now) - torch.addcmul(gain, going_on, later)
            critics.backward(errors.clamp(-_LARGEST_ERROR, _LARGEST_ERROR))
            critics.descend(rate, keys.weight_decay)
            self._targets.weights.lerp_(critics.weights, pace * keys.target_rate)
        return {
            "value/mean": later.mean() * self._unit,
            "value/error": errors.square().mean().sqrt() * self._unit,
            "value/imagined_reward": parts[1].mean(),
            "policy/entropy": entropy,
            "policy/temperature": self._temperature,
        }

    def _improve(self, advice: Advice, rate: float) -> Tensor:
        """After the actor's `forward`. Returns the entropy."""
        self._actor.backward(advice.slopes[None])
        self._actor.descend(rate, self._keys.weight_decay)
        lack = (self.head.entropy - advice.entropy).clamp_(-1, 1)
        self._temperature = lack.mul_(_TEMPERATURE_RATE).exp_().mul_(self._temperature)
        self._temperature.clamp_(1e-7, 1)
        return advice.entropy

    def _traced(self, visited: Tensor, objective: Objective, generator: torch.Generator) -> Advice:
        """From rollouts that start at some of the `visited` states, and end on the value."""
        keys, head = self._keys, self.head
        rows = torch.randint(len(visited), (keys.traced,), generator=generator).to(self._device)
        normal = self._normal((keys.trace_steps + 1, keys.traced), generator)

        def policy(t: int, states: Tensor) -> Tensor:
            return head.drawn(self._actor(self.features(states)[None])[0], normal[t])

        def value(states: Tensor, points: Tensor) -> Tensor:
            return self._worth(self.features(states), points).mean(0)

        states, slopes = action_slopes(
            objective, visited[rows], policy, value, keys.trace_steps, generator
        )
        y = self._actor.forward(self.features(states.flatten(0, 1)).nan_to_num_()[None])[0]
        by_action = slopes.flatten(0, 1) / -self._unit.float()
        return head.advised(y, normal.flatten(0, 1), by_action, self._temperature)

    def _follow_scale(self, gains: Tensor) -> None:
        """The critics count in tens of the gains' RMS, and keep their values as that changes."""
        old, size = self._unit, 10 * gains.double().square().mean().sqrt()
        size = size.where(size > 0, old.where(old > 0, 1))
        self._unit = size.maximum(0.9 * old)  # one quiet round must not forget rare rewards
        for stack in (self._critics, self._targets) if self._critics.steps else ():
            stack.rescale_outputs((old / self._unit)[None], torch.zeros(1))
