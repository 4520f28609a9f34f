"""The learned model of an environment."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from proxygp.control.calibration import OnlineCalibration
from proxygp.control.endings import split_rewards
from proxygp.control.experience import Transitions
from proxygp.control.rollouts import PathRollouts, model_inputs
from proxygp.control.settings import AgentSettings
from proxygp.control.task import Task
from proxygp.estimators.metrics import Z_95
from proxygp.model.model import Model
from proxygp.settings import Settings

_SETTLED_ROWS = 200
_SETTLING_GROWTH = 1.25
_MAX_SPREAD = 4.0  # paths that stray further from the model mislead more than they warn
# Of an output's deviation. Finer knowledge is not sought, or a noise-free system would never bore.
_RESOLUTION = 0.1


class Scores(NamedTuple):
    """Of each transition's change of state, `[rows]`, from before the model learned it."""

    squared_error: Tensor
    covered: Tensor  # the share of entries inside their 95% intervals
    information: Tensor  # in nats


class LearnedDynamics:
    """Regresses the change of state, and the reward if it is not given, on the state and action."""

    def __init__(self, model: Settings, task: Task, settings: AgentSettings) -> None:
        self.task, self.settings = task, settings
        self._encoded = task.angles if settings.angle_features else []
        names = [f"state_{i}" for i in range(task.observations.size)]
        inputs = [f"sin_{name}" if i in self._encoded else name for i, name in enumerate(names)]
        inputs += [f"action_{i}" for i in range(task.actions.size)]
        inputs += [f"cos_{names[i]}" for i in self._encoded]
        targets = names + ["reward"] * (task.reward is None)
        self.model = Model(model, inputs, targets, transforms=False)
        self.calibration = OnlineCalibration(len(self.model.targets))

    @property
    def rows(self) -> int:
        return len(self.model.x)

    def learn(self, seen: Transitions) -> Scores | None:
        """Take in the transitions that are new. Only a model that had rows can be scored."""
        x, y = self._table(seen)
        scores = self._assess(x, y) if self.rows else None
        self.model.learn(x, y, **self._settling(seen.size))
        vars(self).pop("rollouts", None)
        return scores

    @cached_property
    def rollouts(self) -> PathRollouts:
        """Along the present posterior's paths."""
        model, settings = self.model, self.settings
        spread = (model.spread() * self.calibration.factor()).clamp(1, _MAX_SPREAD)
        plain, scale = torch.ones_like(spread), model.y_scaler.scale
        noise = torch.tensor([prior.noise for prior in model.priors()])
        precision = spread / (noise + _RESOLUTION**2 * model.y.var(0, correction=0) / scale**2)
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
        return PathRollouts(paths, rivals, stretch, precision, scalers, self._encoded)

    def state(self) -> dict[str, Any] | None:
        return (
            {"model": self.model.state(), "errors": self.calibration.errors} if self.rows else None
        )

    def restore(self, state: dict[str, Any]) -> None:
        self.model = Model.from_state(state["model"], self.model.settings.device)
        if state["errors"] is not None:
            self.calibration.errors = state["errors"]
        vars(self).pop("rollouts", None)

    def _settling(self, rows: int) -> dict[str, Any]:
        """A prior that is meant to stay fixed must not be fixed to the first few steps."""
        tuning, settings = self.model.tuning, self.model.settings
        if tuning is None or self.settings.random_episodes or tuning.rows >= _SETTLED_ROWS:
            return {}
        due = rows >= min(_SETTLING_GROWTH * tuning.rows, _SETTLED_ROWS)
        if settings.prior_file is not None:
            return {"retune": False, "rescale": due}
        return {} if settings.retune else {"retune": due}

    def _assess(self, x: Tensor, y: Tensor) -> Scores:
        mean, variance, noise = self.model.moments(x)
        errors = (y - mean) / (variance + noise).sqrt()
        covered = errors.square() <= Z_95**2 * self.calibration.factor()
        if self.settings.calibrate_online:
            self.calibration.add(errors)
        states = slice(self.task.observations.size)
        return Scores(
            (y - mean)[:, states].square().mean(1),
            covered[:, states].double().mean(1),
            (variance / noise).log1p().sum(1) / 2,
        )

    def _table(self, seen: Transitions) -> tuple[Tensor, Tensor]:
        new, angles = seen.take(slice(self.rows, None)), torch.tensor(self._encoded).long()
        x = model_inputs(new.states.mT, self.task.actions.features(new.actions.mT), angles).mT
        y = state_changes(new.states, new.next_states, self.task.angles)
        if self.task.reward is None:
            y = torch.column_stack([y, split_rewards(seen)[0][self.rows :]])
        return x, y


def state_changes(states: Tensor, next_states: Tensor, angles: list[int]) -> Tensor:
    changes = next_states - states
    # An environment that wraps its angles jumps by a full turn where the motion is small.
    changes[:, angles] -= math.tau * (changes[:, angles] / math.tau).round()
    return changes
