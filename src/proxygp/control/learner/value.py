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
from proxygp.control.learner.heads import Advice, Head, SquashedGaussian
from proxygp.control.learner.imagination import imagined, starts
from proxygp.control.learner.temper import Temper
from proxygp.control.learner.tracing import action_slopes, is_traceable
from proxygp.control.objective.objective import Objective
from proxygp.control.settings import AgentSettings
from proxygp.control.task.task import Task
from proxygp.control.worlds.base import Metrics, Steps
from proxygp.control.worlds.schedule import rounds, watched
from proxygp.nets.compiled import stack_maker
from proxygp.nets.stack import Shape, Stack
from proxygp.runtime import stream
from proxygp.settings import Settings

_TEMPERATURE_RATE = 0.01
_LARGEST_ERROR = 10  # Huber's, in the critics' units
_JUDGED_ROWS = 2000


class Value:
    """Soft actor-critic, but for its targets: they lie between the critics, with no entropy.

    Imagined steps are drawn afresh for each round, so they always follow the present policy.
    Some of the policy's updates follow a rollout's gradient in place of the critics'.
    `policy`, which acts, is a running mean of the one that learns.
    """

    def __init__(self, model: Settings, task: Task, settings: AgentSettings, size: int) -> None:
        """`size` is that of the world's state."""
        self.task, self._settings, self._seed, keys = task, settings, model.seed, settings.learner
        self.head, self.temper, self._keys = Head.of(task.actions, keys), Temper(), keys
        self.rows, self._ends = 0, False
        self.metrics: Metrics = {}
        angles, make = task.angles if settings.angle_features else [], stack_maker(model, "value")
        self._size, size, hidden = size, size + len(angles), (keys.width, keys.depth)
        self._actor = make(Shape(1, size, *hidden, self.head.outputs, "normalised"))
        self._critics = make(
            Shape(keys.critics, size + task.actions.size, *hidden, 1, "normalised")
        )
        self.policy, self._targets = self._actor.copy(), self._critics.copy()
        self._device = self.policy.weights.device
        self.features = Features.of(self._size, angles, self._device)
        self._temperature = torch.tensor(0.005).to(self._device)
        self._unit = torch.tensor(0.0).double().to(self._device)  # the critics' unit of reward

    @property
    def discount(self) -> float:
        given = self._settings.discount
        return given or self.temper.discount(self.task.repeat, self._ends, self._keys)

    def __call__(self, states: Tensor) -> Tensor:
        """Of `[rows, state]`, under the policy's best action."""
        actions, x = self.task.actions, self.features(states)[None]
        best = actions.points(actions.rows(self.head.centre(self.policy(x))))
        return self._targets(torch.cat([x, best], -1)).mean(0)[:, 0].double() * self._unit

    def actions(self, states: Tensor, offsets: Tensor) -> Tensor:
        """The policy's best at `[rows, state]`, moved by `offsets` within the planners' box."""
        centre = self.head.centre(self.policy(self.features(states)[None])[0])
        return self.task.actions.rows(centre + offsets)

    def tempered(self, seen: Transitions, objective: Objective, sober: bool) -> Self:
        """Judged by the rows of `seen` that it has not learned from: did they pay as promised?"""
        new, keys = copy.copy(self), self._keys
        states, _, after, rewards, ending, *_ = objective.world.as_planned(
            seen.take(slice(-_JUDGED_ROWS, None))
        )
        assert rewards is not None and ending is not None
        new._ends = self._ends or bool(ending.any() or seen.terminated.any())
        if self.rows and (fresh := min(seen.size - self.rows, len(states))) > 0:
            later = self.discount * (1 - ending[-fresh:]) * self(after[-fresh:])
            # Along an episode these errors add up to what the value promised less what came.
            shortfall = (self(states[-fresh:]) - rewards[-fresh:] - later).mean()
            size = rewards.std() + (rewards.mean() * self._ends).abs()
            standing = (rewards.mean() - rewards.min()) / (rewards.max() - rewards.min())
            evidence = float(shortfall / size), float(standing.nan_to_num(1))
            new.temper = self.temper.after(*evidence, fresh, new._ends, keys)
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
        for stack in new._stacks():
            if self.rows:
                stack.rescale_inputs(self.features.scaler, new.features.scaler)
            if objective.world.shown is not None:
                stack.read_only(objective.world.shown)
        generator, steps = stream(self._seed, "value batches", seen.size + self._actor.steps), None
        rows = updates / keys.updates_per_row or fresh.size
        counts = rounds(rows, keys.updates_per_row, self._size, math.inf)
        drawn = self.temper.between(keys.sober_noise, keys.bold_noise)
        objective = replace(objective, world=objective.world.drawing(drawn), discount=self.discount)
        window = self.temper.between(keys.averaging_rows, 0) * keys.updates_per_row
        # With no real steps to correct the world, its gradients lead the policy to its errors.
        traces = not updates and keys.traced and self.head.size >= keys.trace_actions
        traces = traces and isinstance(self.head, SquashedGaussian)
        for done, count in enumerate(
            watched(counts, "Learning the policy", self._settings.progress)
        ):
            # A run's rates fall slowly: quick at first, and steady later.
            pace = (
                1 - done / len(counts) if updates else (1 + new.rows / keys.settling_rows) ** -0.33
            )
            table, steps = new._steps(
                situations(), objective, count, generator, steps if updates else None
            )
            trace = partial(new._traced, steps.states, objective, generator)
            traced = trace if traces and is_traceable(objective, steps) else None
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
            "stacks": [stack.state() for stack in self._stacks()],
        }

    def restore(self, state: dict[str, Any], seen: Transitions) -> None:
        self.rows, self._unit = state["rows"], self._unit.new_tensor(state["unit"])
        self.temper, self._ends = Temper(*state["temper"]), state["ends"]
        self._temperature = state["temperature"].to(self._device)
        self.features = self.features.restored(state["features"])
        for stack, stored in zip(self._stacks(), state["stacks"], strict=True):
            stack.restore(stored)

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
    ) -> tuple[Tensor, Steps]:
        """A row for each step: its features, action, next features, gain and chance to go on.

        The imagined steps follow.
        """
        world, actions, keys = objective.world, self.task.actions, self._keys

        def table(steps: Steps) -> Tensor:
            gains = objective.gains(steps)[:, None].float()
            ending = 0 * gains if steps.ending is None else steps.ending[:, None].float()
            before, after = self.features(steps.states), self.features(steps.next_states)
            return torch.cat([before, actions.points(steps.actions), after, gains, 1 - ending], 1)

        def policy(states: Tensor) -> Tensor:
            y = self._actor(self.features(states)[None])[0]
            return self.head.drawn(y, self._normal((len(y),), generator))

        real = world.as_planned(seen.take(seen.sample((updates * keys.real,), generator)))
        first = starts(
            world, seen, max(2, updates * keys.imagined // keys.rollout), keys, generator
        )
        steps = imagined(world, first, policy, keys, generator, earlier)
        rows = torch.cat([table(real), table(steps)])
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
        traced: Callable[[], Advice] | None = None,
    ) -> Metrics:
        keys, actor, critics, size = self._keys, self._actor, self._critics, self.features.size
        self._follow_scale(table[:, -2])
        rows = torch.randint(len(table), (updates, keys.batch), generator=generator).to(
            self._device
        )
        x, after, gains, onward = (
            part.index_select(0, rows.flatten()).view(updates, 1, keys.batch, -1)
            for part in table.split([size + self.head.size, size, 1, 1], 1)
        )
        gains, onward = gains / self._unit, onward * self.discount
        # No policy can earn more than the best step for ever, or less than the worst.
        low, high = (bound / (1 - self.discount) for bound in gains.aminmax())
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
            "value/imagined_reward": table[:, -2].mean(),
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
        assert isinstance(head, SquashedGaussian)
        rows = torch.randint(len(visited), (keys.traced,), generator=generator).to(self._device)
        normal = self._normal((keys.trace_steps + 1, keys.traced), generator)

        def policy(t: int, states: Tensor) -> Tensor:
            return head.drawn(self._actor(self.features(states)[None])[0], normal[t])

        def value(states: Tensor, points: Tensor) -> Tensor:
            x = torch.cat([self.features(states), points], 1)
            return self._targets(x[None]).mean(0)[:, 0].double() * self._unit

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
