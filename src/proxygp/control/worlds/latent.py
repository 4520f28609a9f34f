"""The world of a plant, whose state is read from recent observations and actions."""

import copy
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from proxygp.control.data.experience import Transitions
from proxygp.control.data.history import History, inputs_of, logs_of
from proxygp.control.data.spread import Spread
from proxygp.control.settings import AgentSettings
from proxygp.control.task.task import Task
from proxygp.control.worlds.base import BaseWorld, Metrics, Steps
from proxygp.control.worlds.outcomes import Outcomes
from proxygp.plants.arrays import enough
from proxygp.plants.fitting import Span
from proxygp.plants.follower import Follower
from proxygp.plants.identification import Fit, identified
from proxygp.plants.linear import Arx
from proxygp.plants.loads import Loads, loads
from proxygp.plants.logs import Record
from proxygp.runtime import stream
from proxygp.settings import Settings

_LEAD, _HORIZON, _ROUNDS, _STEPS = 20, 30, range(1, 1), 4
_REBUILD_GROWTH = 2  # of the rows, after which the structure is chosen again
_IMAGINED_LOAD = 0.15  # of an action's half range


class LatentWorld(BaseWorld):
    """Its state is the observation, the follower's memory and any disturbances, which plans hold.

    Each member is a path.
    """

    def __init__(
        self, task: Task, fit: Fit, loads: Loads, compiled: bool, judge: Outcomes | None
    ) -> None:
        """`judge` gives the rewards and the endings that are learned."""
        mean, scale = fit.scalers[1]
        super().__init__(task, Spread.of(torch.stack([mean - scale, mean + scale])), mean.device)
        self.follower, self._judge = Follower(fit, loads.gains, compiled), judge
        self._errors, self._loads = fit.errors * scale, loads.of_inputs[..., : task.actions.size]
        self.paths, self._shown = self.follower.members, len(mean)
        self._cuts = [self._shown, self._shown + sum(self.follower.sizes)]
        self.size = self._cuts[1] + task.disturbances

    def at(self, history: History, target: Tensor | None) -> tuple[Self, Tensor]:
        now, past = history.disturbance[None], history.actions
        first = past[:1, len(history.rest) :] if len(past) else now
        inputs = self._inputs(torch.cat([torch.cat([history.rest[None], first], 1), past]))
        memory = self.follower.follow(history.observations, inputs[1:], inputs[0])[-1:]
        return self, self._states(history.observations[-1:], memory, now)[0]

    def drift(self, history: History) -> None:
        """The load in its memory does that job."""

    def situations(self, seen: Transitions, generator: torch.Generator) -> Transitions:
        """Each under a load of its own, so that a policy learns to meet one."""
        follower, actions = self.follower, self.task.actions
        memory = torch.cat(
            [
                follower.follow(log.outputs, log.inputs[:-1], log.rest)[:-1]
                for log in logs_of(seen, actions)
                if log.rest is not None
            ]
        )
        shifts = torch.randn(seen.size, actions.size, generator=generator) * actions.reach
        shifts *= _IMAGINED_LOAD / follower.input_scale[: actions.size].float()
        own = memory[:, : follower.sizes[0]].unflatten(1, (self.paths, 2, -1))
        own[:, :, 1] += torch.einsum("msi,ri->rms", self._loads, shifts)
        later = follower.advance(memory, seen.states, self._inputs(seen.actions))
        own, measured = seen.actions.tensor_split([actions.columns], 1)
        return seen._replace(
            states=self._states(seen.states, memory, measured),
            actions=own,
            next_states=self._states(seen.next_states, later, measured),
        )

    def summary(self, states: Tensor) -> Tensor:
        """`[rows, state and more]` with the members' mean in place of their own memories."""
        first, end = self._shown, self._shown + self.follower.sizes[0]
        mean = states[:, first:end].unflatten(1, (self.paths, -1)).mean(1)
        return torch.cat([states[:, :first], mean, states[:, end:]], 1)

    def predicted(self, states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        mean, std = super().predicted(states, actions)
        std[:, : self._shown] = self._errors[0]
        return mean, std

    def errors(self, seen: Transitions) -> Tensor:
        return self._errors

    def follow(
        self, start: Tensor, curious: bool, drift: Tensor | None = None
    ) -> Callable[[Tensor], Steps]:
        reading, memory, measured = start.tensor_split(self._cuts)

        def follow(actions: Tensor) -> Steps:
            outputs = self.follower.ahead(memory, reading, self._inputs(actions, measured))
            return Steps(outputs[:-1], actions, outputs[1:])

        return follow

    def move(
        self, states: Tensor, actions: Tensor, curious: bool, noise: torch.Generator | None
    ) -> Steps:
        """A trajectory's own member plays the plant, and all members read what it shows."""
        (readings, memory, measured), rows = states.tensor_split(self._cuts, 1), len(states)
        memory = self.follower.advance(memory, readings, self._inputs(actions, measured))
        each = torch.arange(rows)
        shown = self.follower.expected(memory)[each, each // -(-rows // self.paths)]
        if noise is not None:
            shown = shown + self._errors[0] * torch.randn(shown.shape, generator=noise)
        return Steps(states, actions, torch.cat([shown, memory, measured], 1))

    def outcomes(self, steps: Steps) -> Steps:
        if self._judge is None:
            return steps
        before, after = (part[..., : self._shown] for part in (steps.states, steps.next_states))
        judged = self._judge(steps._replace(states=before, next_states=after))
        return steps._replace(rewards=judged.rewards, ending=judged.ending)

    def _inputs(self, actions: Tensor, measured: Tensor | None = None) -> Tensor:
        if measured is not None and self.task.disturbances:
            actions = torch.cat([actions, measured.to(actions).expand(*actions.shape[:-1], -1)], -1)
        return inputs_of(actions, self.task.actions)

    def _states(self, readings: Tensor, memory: Tensor, measured: Tensor) -> Tensor:
        expected = self.follower.expected(memory).mean(1)
        return torch.cat([expected.where(readings.isnan(), readings), memory, measured], 1)


class LatentDynamics:
    """`basis` is the number of rows on which the structure, and the state's meaning, were set."""

    device, prior_report = torch.device("cpu"), None

    def __init__(self, model: Settings, task: Task, settings: AgentSettings) -> None:
        self.task, self._model, self.rows, self.basis = task, model, 0, 0
        self.metrics: Metrics = {}
        # Under a rate, the first action is near the one before it, wherever the plant stood.
        self._from_rest = settings.max_action_change is None
        self._fit: Fit | None = None
        self._loads: Loads | None = None
        self._judge = None
        if task.reward is None or task.learns_termination:
            self._judge = Outcomes(replace(model, device="cpu"), task, settings)

    @cached_property
    def world(self) -> LatentWorld | None:
        if self._fit is None or self._loads is None:
            return None
        return LatentWorld(self.task, self._fit, self._loads, self._model.compiled, self._judge)

    def starting_from(self, fit: Fit, rows: int) -> Self:
        """A model that was fitted to the first `rows` rows. It plans after its next update."""
        new = copy.copy(self)
        new._fit, new.basis = fit, rows
        return new

    def learned(self, seen: Transitions) -> Self:
        new, started = copy.copy(self), time.perf_counter()
        logs = logs_of(seen, self.task.actions, self._from_rest)
        vars(new).pop("world", None)
        if not enough(logs):
            return new
        fit, model = self._fit, self._model
        if fit is None or seen.size >= _REBUILD_GROWTH * self.basis:
            record = Record(logs, compiled=model.compiled)
            span, tuned = Span.within(record, _LEAD, _HORIZON), model.prior == "tuned"
            fit = identified(
                record, Arx.best(record, span.horizon), span, _ROUNDS, tuned, model.seed
            )
            new.basis = seen.size
        else:
            record = Record(logs, fit.scalers, model.compiled)
            steps = _STEPS * (seen.size > self.basis)
            fit = fit.trained(record, steps, stream(model.seed, "plant batches", seen.size))
        new._fit, new._loads, new.rows = fit, loads(fit, record), seen.size
        if self._judge is not None and (whole := seen.whole()).size > self._judge.rows:
            own = whole.actions[:, : self.task.actions.columns]
            new._judge = self._judge.learned(whole._replace(actions=own))
        errors = fit.errors[0] * fit.scalers[1].scale
        new.metrics = {"fit_seconds": time.perf_counter() - started}
        new.metrics["model/held_out_error"] = float(errors.square().mean().sqrt())
        return new

    def state(self) -> dict[str, Any] | None:
        if self._fit is None or self._loads is None:
            return None
        judge = self._judge and self._judge.state()
        parts = {"fit": self._fit.state(), "loads": list(self._loads), "judge": judge}
        return {"rows": self.rows, "basis": self.basis} | parts

    def restore(self, state: dict[str, Any], seen: Transitions) -> None:
        self.rows, self.basis = state["rows"], state["basis"]
        self._fit, self._loads = Fit.restored(state["fit"]), Loads(*state["loads"])
        if self._judge is not None:
            self._judge.restore(state["judge"], seen)
