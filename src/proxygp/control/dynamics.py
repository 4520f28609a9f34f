"""Dynamics models, as functions from action sequences to state sequences."""

import math
from collections.abc import Callable, Sequence

import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from proxygp.regression.metrics import score
from proxygp.regression.regressor import Regressor

Rollout = Callable[[Tensor, Tensor], Tensor]
"""Maps a state and `[horizon, action, trajectories]` to `[horizon + 1, state, trajectories]`."""


class LearnedDynamics:
    """Regresses the change of state on the state and the action.

    An angle's sine takes its place among the inputs, and its cosine goes after the actions.
    """

    def __init__(self, regressor: Regressor, angles: Sequence[int], angle_features: bool) -> None:
        self.regressor, self.angles = regressor, list(angles)
        self.encoded = self.angles if angle_features else []

    def columns(self, state_size: int, action_size: int) -> tuple[list[str], list[str]]:
        """The names of the regressor's inputs and of its targets."""
        names = [f"state_{i}" for i in range(state_size)]
        inputs = [f"sin_{name}" if i in self.encoded else name for i, name in enumerate(names)]
        inputs += [f"action_{i}" for i in range(action_size)]
        return inputs + [f"cos_{names[i]}" for i in self.encoded], names

    def learn(self, states: Tensor, actions: Tensor, next_states: Tensor) -> None:
        """Add transitions, and retrain on all that have been added."""
        self.regressor.partial_fit(*self._table(states, actions, next_states))

    def assess(self, states: Tensor, actions: Tensor, next_states: Tensor) -> tuple[float, float]:
        """One-step RMSE in the state's units, and the coverage of the 95% intervals."""
        inputs, changes = self._table(states, actions, next_states)
        scores = score(changes.to_numpy(), *self.regressor.predict(inputs, return_std=True))
        return scores["rmse"], scores["coverage"]

    def rollout(self, sampled: bool) -> Rollout:
        """Simulate with the present weights.

        If `sampled`, the trajectories are split into equal runs and each run follows one member.
        Otherwise every step averages the members.
        """
        ensemble = self.regressor.ensemble_
        weights, native = ensemble.unwhitened(), ensemble.native()
        scaling = [a.to(weights) for a in (*self.regressor.x_scaler_, *self.regressor.y_scaler_)]
        if native is not None:
            return lambda start, actions: native.rollout(
                weights, scaling, self.encoded, start, actions, sampled
            )
        x_mean, x_scale, y_mean, y_scale = (a[:, None] for a in scaling)
        members = weights.shape[1]

        def step(state: Tensor, action: Tensor) -> Tensor:
            x = (self._inputs(state, action) - x_mean) / x_scale
            if sampled:
                runs = functional.pad(x, (0, -x.shape[1] % members)).unflatten(1, (members, -1))
                change = ensemble(runs.transpose(0, 1), weights).flatten(1)[:, : x.shape[1]]
            else:
                change = ensemble.predict(x.mT).mean(1)
            return state + change * y_scale + y_mean

        return _unrolled(step)

    def _inputs(self, state: Tensor, action: Tensor) -> Tensor:
        """Points are columns here, as in the networks."""
        angles = state[self.encoded]
        inputs = torch.cat([state, action, angles.cos()])
        inputs[self.encoded] = angles.sin()
        return inputs

    def _table(
        self, states: Tensor, actions: Tensor, next_states: Tensor
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        inputs = self._inputs(states.mT, actions.mT).mT.numpy()
        changes = state_changes(states, next_states, self.angles).numpy()
        columns, names = self.columns(states.shape[1], actions.shape[1])
        return pd.DataFrame(inputs, columns=columns), pd.DataFrame(changes, columns=names)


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
