"""A value and a policy, learned from imagined steps and some real ones."""

import copy
import time
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from proxygp.control.data.experience import Transitions
from proxygp.control.data.features import Features
from proxygp.control.learner.heads import Head
from proxygp.control.learner.imagination import ROLLOUT, imagined
from proxygp.control.objective.objective import Objective
from proxygp.control.settings import AgentSettings
from proxygp.control.task.task import Task
from proxygp.control.worlds.base import Metrics, Steps, rounds
from proxygp.nets.compiled import stack_maker
from proxygp.nets.stack import Shape
from proxygp.runtime import stream
from proxygp.settings import Settings

_WIDTH, _DEPTH, _CRITICS = 128, 2, 2
_UPDATES_PER_ROW, _BATCH, _POLICY_EVERY = 4, 256, 2
_IMAGINED_PER_UPDATE, _REAL_PER_UPDATE = 96, 11
_RATE, _DECAY, _TARGET_RATE, _TEMPERATURE_RATE = 1e-3, 0.03, 0.05, 0.01
_SETTLING_ROWS = 3000  # the rates fall slowly from here on: quick at first, and steady later
_DISCOUNT = 0.99  # for each step of the simulator
_OPTIMISM = 0.4  # 0 takes the lower critic, which stalls; 0.5 their mean, which can run away
_LARGEST_ERROR = 10  # Huber's, in the critics' units


class Value:
    """Soft actor-critic, but for its targets: they lie between the critics, with no entropy.

    Imagined steps are drawn afresh for each round, so they always follow the present policy.
    """

    def __init__(self, model: Settings, task: Task, settings: AgentSettings, size: int) -> None:
        """`size` is that of the world's state."""
        self.task, self.head, self._seed = task, Head.of(task.actions), model.seed
        self.discount = settings.discount or _DISCOUNT**task.repeat
        self.rows, self._unit = 0, 0.0  # the critics' unit of reward
        self.metrics: Metrics = {}
        angles, make = task.angles if settings.angle_features else [], stack_maker(model, "value")
        self._size, size = size, size + len(angles)
        self.policy = make(Shape(1, size, _WIDTH, _DEPTH, self.head.outputs, True))
        self._critics = make(Shape(_CRITICS, size + task.actions.size, _WIDTH, _DEPTH, 1, True))
        self._targets, self._device = self._critics.copy(), self.policy.weights.device
        self.features = Features.of(self._size, angles, self._device)
        self._temperature = torch.tensor(0.005, device=self._device)

    def __call__(self, states: Tensor) -> Tensor:
        """Of `[rows, state]`, under the policy's best action."""
        actions, x = self.task.actions, self.features(states)[None]
        best = actions.points(actions.rows(self.head.centre(self.policy(x))))
        return self._targets(torch.cat([x, best], -1)).mean(0)[:, 0].double() * self._unit

    def actions(self, states: Tensor, offsets: Tensor) -> Tensor:
        """The policy's best at `[rows, state]`, moved by `offsets` within the planners' box."""
        centre = self.head.centre(self.policy(self.features(states)[None])[0])
        return self.task.actions.rows(centre + offsets)

    def learned(
        self, situations: Callable[[], Transitions], objective: Objective, effort: int = 0
    ) -> Self:
        """It trains as for `effort` new rows, if that is more than there are.

        Rollouts then last over many rounds, since no real steps will show where the policy leads.
        """
        new, started, seen = copy.copy(self), time.perf_counter(), situations()
        new.metrics = {}
        new.policy, new._critics, new._targets = (stack.copy() for stack in self._stacks())
        fresh = seen.take(slice(self.rows, None))
        new.rows, new.features = seen.size, self.features.including(fresh.states, fresh.next_states)
        for stack in new._stacks() if self.rows else ():
            stack.rescale_inputs(self.features.scaler, new.features.scaler)
        generator = stream(self._seed, "value batches", seen.size)
        steps = None
        counts = rounds(max(fresh.size, effort), _UPDATES_PER_ROW)
        for done, updates in enumerate(counts):
            pace = (1 + new.rows / _SETTLING_ROWS) ** -0.33
            if effort:  # the last weights are the result, so they must come to rest
                pace *= 1 - done / len(counts)
            table, steps = new._steps(
                situations(), objective, updates, generator, steps if effort else None
            )
            new._train(table, updates, pace, generator)
        new.metrics["time/value_seconds"] = time.perf_counter() - started
        return new

    def state(self) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "size": self._size,
            "unit": self._unit,
            "temperature": self._temperature.cpu(),
            "features": list(self.features.spread),
            "stacks": [stack.state() for stack in self._stacks()],
        }

    def restore(self, state: dict[str, Any], seen: Transitions) -> None:
        self.rows, self._unit = state["rows"], state["unit"]
        self._temperature = state["temperature"].to(self._device)
        self.features = self.features.restored(state["features"])
        for stack, stored in zip(self._stacks(), state["stacks"], strict=True):
            stack.restore(stored)

    def _stacks(self) -> tuple[Any, ...]:
        return self.policy, self._critics, self._targets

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
        world, actions = objective.world, self.task.actions

        def table(steps: Steps) -> Tensor:
            gains = objective.gains(steps)[:, None].float()
            ending = 0 * gains if steps.ending is None else steps.ending[:, None].float()
            before, after = self.features(steps.states), self.features(steps.next_states)
            return torch.cat([before, actions.points(steps.actions), after, gains, 1 - ending], 1)

        def policy(states: Tensor) -> Tensor:
            y = self.policy(self.features(states)[None])[0]
            return self.head.drawn(y, self._normal((len(y),), generator))

        real = seen.take(seen.sample((updates * _REAL_PER_UPDATE,), 0, generator))
        count = updates * _IMAGINED_PER_UPDATE // ROLLOUT
        steps = world.as_planned(real), imagined(world, seen, policy, count, generator, earlier)
        rows = torch.cat([*map(table, steps)])
        return rows[rows.sum(1).isfinite()], steps[1]

    def _train(self, table: Tensor, updates: int, pace: float, generator: torch.Generator) -> None:
        self._follow_scale(table[:, -2])
        rows = torch.randint(len(table), (updates, _BATCH), generator=generator).to(self._device)
        size = self.features.size
        x, after, gains, onward = (
            part.index_select(0, rows.flatten()).view(updates, _BATCH, -1)
            for part in table.split([size + self.head.size, size, 1, 1], 1)
        )
        gains, onward = gains / self._unit, onward * self.discount
        # No policy can earn more than the best step for ever, or less than the worst.
        low, high = (float(bound) / (1 - self.discount) for bound in gains.aminmax())
        low, high = min(low, 0), max(high, 0)
        normal, policy, critics = self._normal(rows.shape, generator), self.policy, self._critics
        for i in range(updates):
            improves = critics.steps % _POLICY_EVERY == 0
            y = (policy.forward if improves else policy)(after[i, None])[0]
            temperature = self._temperature if improves else None
            each, advice = self.head.judged(y, normal[i], after[i], self._targets, temperature)
            if advice is not None:
                policy.backward(advice.slopes[None])
                policy.descend(pace * _RATE, _DECAY)
                lack = (self.head.entropy - advice.entropy).clamp(-1, 1)
                self._temperature = (self._temperature * (_TEMPERATURE_RATE * lack).exp()).clamp(
                    1e-7, 1
                )
                entropy = advice.entropy
            later = torch.minimum(*each).lerp_(torch.maximum(*each), _OPTIMISM).clamp_(low, high)
            errors = critics.forward(x[i, None]) - torch.addcmul(gains[i], onward[i], later)
            critics.backward(errors.clamp(-_LARGEST_ERROR, _LARGEST_ERROR))
            critics.descend(pace * _RATE, _DECAY)
            self._targets.weights.lerp_(critics.weights, pace * _TARGET_RATE)
        self.metrics |= {
            "value/mean": float(later.mean()) * self._unit,
            "value/error": float(errors.square().mean().sqrt()) * self._unit,
            "value/imagined_reward": float(table[:, -2].mean()),
            "policy/entropy": float(entropy),
            "policy/temperature": float(self._temperature),
        }

    def _follow_scale(self, gains: Tensor) -> None:
        """The critics count in tens of the gains' RMS, and keep their values as that changes."""
        size = 10 * float(gains.double().square().mean().sqrt()) or self._unit or 1.0
        unit = max(size, 0.9 * self._unit)  # one quiet round must not forget rare rewards
        if self._unit:
            for stack in (self._critics, self._targets):
                stack.rescale_outputs(torch.tensor([self._unit / unit]), torch.zeros(1))
        self._unit = unit
