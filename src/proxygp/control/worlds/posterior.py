"""Learns a world through the tuned prior's full posterior, which needs the fewest steps."""

import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from proxygp.control.data.experience import Transitions
from proxygp.control.settings import AgentSettings
from proxygp.control.task.task import Task
from proxygp.control.worlds.base import Metrics
from proxygp.control.worlds.calibration import RESOLUTION, OnlineCalibration
from proxygp.control.worlds.coordinates import (
    Circle,
    Coordinates,
    circles_named,
    find_circles,
    lie_on,
    model_inputs,
    state_changes,
)
from proxygp.control.worlds.endings import running_rewards
from proxygp.control.worlds.paths import PathWorld
from proxygp.control.worlds.rollouts import PathRollouts
from proxygp.model.model import Model
from proxygp.model.prior_file import inputs_in_prior_file
from proxygp.rows import Moments
from proxygp.settings import DECLARED, Settings

_SETTLED_ROWS = 200
_SETTLING_GROWTH = 1.25
_LEAST_DOUBT = 0.25  # of the variance: a noise that is far too large must not shrink it too
_MAX_SPREAD = 4.0  # paths that stray further from the model mislead more than they warn


class PosteriorDynamics:
    """Regresses the change of state, and the reward if it is not given, on the state and action."""

    basis = 0
    model: Model
    _seen: Transitions

    def __init__(self, model: Settings, task: Task, settings: AgentSettings) -> None:
        self.task, self.settings, self._learns_reward = task, settings, task.reward is None
        self.metrics: Metrics = {}
        named = inputs_in_prior_file(model.prior_file) or []
        self._start(model, circles_named(named, task.observations.size))

    @property
    def rows(self) -> int:
        return len(self.model.x)

    @property
    def device(self) -> torch.device:
        return self.model.posterior.device

    def learned(self, seen: Transitions) -> Self:
        new = copy.copy(self)
        for cached in ("rollouts", "world", "prior_report"):
            vars(new).pop(cached, None)
        new.model, new.calibration = self.model.copy(), copy.copy(self.calibration)
        new._learn(seen)
        return new

    @cached_property
    def world(self) -> PathWorld | None:
        if not self.rows:
            return None
        paths = self.settings.paths if self.settings.propagation == "sampled" else 1
        running = running_rewards(self._seen) if self.task.reward else self.model.y[:, -1]
        return PathWorld(self.task, self._seen, running, self.rollouts, paths, self._moments)

    @cached_property
    def rollouts(self) -> PathRollouts:
        """Along the present posterior's paths."""
        model, settings = self.model, self.settings
        spread = (model.spread() * self.calibration.factor()).clamp(1, _MAX_SPREAD)
        plain, scale = torch.ones_like(spread), model.y_scaler.scale
        noise = torch.tensor([prior.noise for prior in model.priors()])
        precision = spread / (noise + RESOLUTION**2 * model.y.var(0, correction=0) / scale**2)
        stretch = 0 * plain
        if settings.propagation == "mean":
            paths, rivals = model.paths(1, spread=0 * plain), model.paths(1, spread=plain)
        else:
            count = settings.paths if settings.paths > 1 else model.settings.members
            paths = rivals = model.paths(count, spread=plain)
            precision /= 2  # the gap between two paths has twice the variance of either
            if settings.paths > 1:
                # For independent paths, f + c (f − g) has (1 + c)² + c² times the variance of f.
                stretch = ((2 * spread - 1).sqrt() - 1) / 2
        scalers = model.x_scaler, model.y_scaler
        return PathRollouts(paths, rivals, stretch, precision, scalers, self.coordinates)

    @cached_property
    def prior_report(self) -> dict[str, Any] | None:
        """With an output for each entry of the state: both of a circle's show its angle's prior."""
        if self.model.tuning is None:
            return None
        report = self.model.tuning.report()
        learned = {output["name"]: output for output in report["outputs"]}
        outputs = [
            learned[own] | ({} if own == entry else {"name": entry, "learned_as": own})
            for entry, own in self.coordinates.by_entry.items()
        ]
        return report | {"outputs": outputs + report["outputs"][len(self.coordinates.names) :]}

    def state(self) -> dict[str, Any] | None:
        return (
            {"model": self.model.state(), "errors": self.calibration.errors} if self.rows else None
        )

    def restore(self, state: dict[str, Any], seen: Transitions) -> None:
        settings = self.model.settings
        self.model = Model.from_state(state["model"], settings.device, settings.module)
        changeable = (key for key, own in DECLARED.items() if own.may_change)
        changes = {key: getattr(settings, key) for key in changeable if key != "prior_file"}
        self.model.change_settings(replace(self.model.settings, **changes))
        self._learns_reward = "reward" in self.model.targets  # even if one is given by now
        self._adopt(circles_named(self.model.inputs, self.task.observations.size))
        if state["errors"] is not None:
            self.calibration.errors = state["errors"]
        self._seen = seen.take(slice(self.rows))

    def _learn(self, seen: Transitions) -> None:
        x, y = self._table(seen)
        self.metrics = {}
        if self.rows:
            states, learn = len(self.coordinates.names), self.settings.calibrate_online
            self.metrics = self.calibration.scored(y, self.model.moments(x), states, learn)
        if (circles := self._circles(seen)) != self.coordinates.circles:
            self._start(self.model.settings, circles)
            x, y = self._table(seen)
        model, self._seen = self.model, seen
        model.learn(x, y, **self._settling(seen.size))
        self.metrics |= {"tune_seconds": model.tune_seconds, "fit_seconds": model.fit_seconds}
        self.metrics["fit_steps"] = model.posterior.steps

    def _start(self, model: Settings, circles: list[Circle]) -> None:
        self._adopt(circles)
        inputs = self.coordinates.input_names(self.task.actions.size)
        self.model = Model(model, inputs, self._targets(), transforms=False)

    def _adopt(self, circles: list[Circle]) -> None:
        size, encodes = self.task.observations.size, self.settings.angle_features
        self.coordinates = Coordinates(size, self.task.angles, circles, encodes)
        memory = self.settings.world.calibration_rows
        self.calibration = OnlineCalibration(len(self._targets()), memory=memory)

    def _targets(self) -> list[str]:
        return self.coordinates.names + ["reward"] * self._learns_reward

    def _circles(self, seen: Transitions) -> list[Circle]:
        """A prior that was given, or is fixed, keeps its circles while the states allow them."""
        if not self.settings.angle_features:
            return []
        settings, present = self.model.settings, self.coordinates.circles
        states = torch.cat([seen.states, seen.next_states])
        fixed = self.rows and not settings.retune and not self._settling(seen.size)
        if (fixed or settings.prior_file) and all(lie_on(states, circle) for circle in present):
            return present
        return find_circles(states, self.task.angles)

    def _settling(self, rows: int) -> dict[str, Any]:
        """A prior that is meant to stay fixed must not be fixed to the first few steps."""
        tuning, settings = self.model.tuning, self.model.settings
        if tuning is None or self.settings.random_episodes or tuning.rows >= _SETTLED_ROWS:
            return {}
        due = rows >= min(_SETTLING_GROWTH * tuning.rows, _SETTLED_ROWS)
        if settings.prior_file is not None:
            return {"retune": False, "rescale": due}
        return {} if settings.retune else {"retune": due}

    def _moments(self, states: Tensor, actions: Tensor) -> Moments:
        moments = self.model.moments(self._inputs(states, actions))
        factor = self.calibration.lasting_factor()
        parts = (
            moments.mean,
            moments.variance * factor.clamp_min(_LEAST_DOUBT),
            moments.noise * factor,
        )
        return Moments(*(part[:, : len(self.coordinates.names)] for part in parts))

    def _inputs(self, states: Tensor, actions: Tensor) -> Tensor:
        points, angles = self.coordinates.of(states), torch.tensor(self.coordinates.encoded).long()
        return model_inputs(points.mT, self.task.actions.features(actions.mT).to(points), angles).mT

    def _table(self, seen: Transitions) -> tuple[Tensor, Tensor]:
        new, coordinates = seen.take(slice(self.rows, None)), self.coordinates
        before, after = coordinates.of(new.states), coordinates.of(new.next_states)
        x = self._inputs(new.states, new.actions)
        y = state_changes(before, after, coordinates.angles)
        if self._learns_reward:
            y = torch.column_stack([y, running_rewards(seen, self.rows)])
        return x, y
