"""Dynamics models, as functions from action sequences to state sequences."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from proxygp.control.compiled_rollout import compiled_rollout
from proxygp.control.task import Task
from proxygp.estimators.metrics import score
from proxygp.model.model import Model
from proxygp.settings import Settings

Rollout = Callable[[Tensor, Tensor], Tensor]
"""Maps a state and `[horizon, action, trajectories]` to `[horizon + 1, state, trajectories]`."""


class LearnedDynamics:
    """Regresses the change of state on the state and the action.

    An angle's sine takes its place among the inputs, and its cosine goes after the actions.
    """

    def __init__(self, settings: Settings, task: Task, angle_features: bool) -> None:
        self.angles = list(task.settings.angles)
        self.encoded = self.angles if angle_features else []
        names = [f"state_{i}" for i in range(task.state_size)]
        inputs = [f"sin_{name}" if i in self.encoded else name for i, name in enumerate(names)]
        inputs += [f"action_{i}" for i in range(len(task.low))]
        self.model = Model(settings, inputs + [f"cos_{names[i]}" for i in self.encoded], names)

    def learn(self, states: Tensor, actions: Tensor, next_states: Tensor) -> None:
        """Add transitions, and retrain on all that have been added."""
        self.model.learn(*self._table(states, actions, next_states))

    def assess(self, states: Tensor, actions: Tensor, next_states: Tensor) -> tuple[float, float]:
        """One-step RMSE in the state's units, and the coverage of the 95% intervals."""
        inputs, changes = self._table(states, actions, next_states)
        mean, variance, noise = self.model.moments(inputs)
        scores = score(changes, mean, (variance + noise).sqrt())
        return scores["rmse"], scores["coverage"]

    def rollout(self, sampled: bool) -> Rollout:
        """Simulate with the present posterior.

        If `sampled`, the trajectories are split into equal runs and each run follows one sample
        path. Otherwise all follow the mean.
        """
        model = self.model
        count = model.settings.members if sampled else 1
        paths = model.paths(count, spread=model.spread() * sampled)
        scaling = [a.float().to(paths.device) for a in (*model.x_scaler, *model.y_scaler)]
        if compiled := compiled_rollout(paths, scaling, self.encoded):
            return compiled
        x_mean, x_scale, y_mean, y_scale = (a[:, None] for a in scaling)

        def step(state: Tensor, action: Tensor) -> Tensor:
            x = (self._inputs(state, action) - x_mean) / x_scale
            runs = functional.pad(x, (0, -x.shape[1] % count)).unflatten(1, (count, -1))
            change = paths(runs.transpose(0, 1)).flatten(1)[:, : x.shape[1]]
            return state + change * y_scale + y_mean

        return _unrolled(step)

    def _inputs(self, state: Tensor, action: Tensor) -> Tensor:
        """Points are columns here, as in the networks."""
        angles = state[self.encoded]
        inputs = torch.cat([state, action, angles.cos()])
        inputs[self.encoded] = angles.sin()
        return inputs

    def _table(self, states: Tensor, actions: Tensor, next_states: Tensor) -> tuple[Tensor, Tensor]:
        inputs = self._inputs(states.mT, actions.mT).mT
        return inputs, state_changes(states, next_states, self.angles)


def state_changes(states: Tensor, next_states: Tensor, angles: list[int]) -> Tensor:
    changes = next_states - states
    # An environment that wraps its angles jumps by a full turn where the motion is small.
    changes[:, angles] -= 2 * math.pi * (changes[:, angles] / (2 * math.pi)).round()
    return changes


def true_rollout(dynamics: Callable[[Tensor, Tensor], Tensor]) -> Rollout:
    return _unrolled(lambda state, action: dynamics(state.mT, action.mT).mT)


def _unrolled(step: Callable[[Tensor, Tensor], Tensor]) -> Rollout:
    def rollout(start: Tensor, actions: Tensor) -> Tensor:
        states = actions.new_empty(len(actions) + 1, len(start), actions.shape[-1])
        states[0] = start[:, None]
        with torch.inference_mode():
            for t, action in enumerate(actions):
                states[t + 1] = step(states[t], action)
        return states

    return rollout
