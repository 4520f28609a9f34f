"""Rolls actions out along a posterior's sample paths."""

import ctypes
import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from proxygp.control.worlds.coordinates import Coordinates, model_inputs, state_changes
from proxygp.model.scaling import Scaler
from proxygp.native.compiler import load_library
from proxygp.native.function import address, fields, floats
from proxygp.posteriors import Paths
from proxygp.posteriors.ensembles.batch import trial_networks
from proxygp.posteriors.ensembles.paths import NetworkPaths
from proxygp.runtime import native_threads

_SOURCE = Path(__file__).with_name("rollout.cpp")
_DOUBT_EVERY = 4  # steps, over which it changes little


class Forecast(NamedTuple):
    states: Tensor  # [horizon + 1, state, trajectories]
    rewards: Tensor | None = None  # [horizon, trajectories], where they are learned
    doubt: Tensor | None = None  # likewise: variance over noise, as a mean over the outputs


Rollout = Callable[[Tensor], Forecast]
"""Given the features of the actions, `[horizon, action, trajectories]`."""


class PathRollouts:
    """The trajectories are split into equal runs, and run `p` follows path `p`.

    The gap from that path to rival `p + 1` does two jobs for one more evaluation. The run moves by
    `stretch` times the gap, which widens the paths' spread, and `precision` times its square is
    the doubt. Both are `[outputs]`.
    """

    def __init__(
        self,
        paths: Paths,
        rivals: Paths,
        stretch: Tensor,
        precision: Tensor,
        scalers: tuple[Scaler, Scaler],
        coordinates: Coordinates,
    ) -> None:
        self.paths, self.rivals, self.device = paths, rivals, paths.device
        (self._x_mean, x_scale), y_scaler = scalers
        self.coordinates, self._angles = coordinates, coordinates.encoded
        self._widens = bool(stretch.any())
        self._constants = [
            floats(part).to(self.device)
            for part in (x_scale, *y_scaler, stretch, precision / len(precision))
        ]
        self._indices = torch.tensor(self._angles, dtype=torch.long).to(self.device)
        own = paths.compiled()
        other = own if rivals is paths else rivals.compiled()
        self._library = load_library(_SOURCE, _trial) if own and other else None
        self._functions = [part for part in (own, other) if part]

    @property
    def compiled(self) -> bool:
        return self._library is not None

    def starting_at(
        self, states: Tensor, far: Tensor, curious: bool, drift: Tensor | None = None
    ) -> Rollout:
        """From one state on the CPU, or from `[trajectories, state]` on the device.

        Entries that are `far` from zero move about an origin of their own, in float64.
        `drift` is added to the state at each step.
        """
        starts, far = self.coordinates.of(torch.atleast_2d(states)), self.coordinates.pick(far)
        state = starts[0].cpu()
        origin, shifts = state * far, bool(far.any())
        x_mean = self._x_mean - functional.pad(origin, (0, len(self._x_mean) - len(state)))
        for i in self._angles:
            origin[i] = math.tau * (origin[i] / math.tau).round()
            x_mean[i] = self._x_mean[i]
        together = torch.cat([origin, state - origin, x_mean]).to(self.device)
        origin, start, x_mean = together.split([len(state), len(state), len(x_mean)])
        first = start[:, None].float() if states.dim() == 1 else (starts - origin).mT.float()
        start, x_mean = start.float(), x_mean.float()
        constants = [x_mean, *self._constants]
        if drift is not None:
            moved = state_changes(
                starts, self.coordinates.of(states + drift), self.coordinates.angles
            )
            constants[2] = constants[2].clone()
            constants[2][: len(state)] += moved[0].to(x_mean)
        follow = self._follow_compiled if self.compiled else self._follow_plainly

        def rollout(actions: Tensor) -> Forecast:
            horizon, _, trajectories = actions.shape
            states = start.new_empty(horizon + 1, len(start), trajectories)
            states[0] = first
            rewards, doubt = start.new_empty(2, horizon, trajectories)
            learned = len(self._constants[-1]) > len(start)
            forecast = Forecast(states, rewards if learned else None, doubt if curious else None)
            follow(floats(actions), constants, forecast)
            points = states + origin[:, None] if shifts else states
            return forecast._replace(states=self.coordinates.states(points))

        return rollout

    def _follow_compiled(self, actions: Tensor, constants: list[Tensor], out: Forecast) -> None:
        assert self._library is not None
        arrays = *constants, actions, self._indices, *out
        horizon, controls, trajectories = actions.shape
        job = _Job(
            *(pointer for own in self._functions for pointer in (own.function, own.context)),
            *(None if array is None else address(array) for array in arrays),
            *(out.states.shape[1], controls, len(self._angles), horizon, trajectories),
            *(self.paths.count, self._widens, _DOUBT_EVERY, native_threads()),
        )
        self._library.rollout(ctypes.byref(job))

    def _follow_plainly(self, actions: Tensor, constants: list[Tensor], out: Forecast) -> None:
        x_mean, x_scale, y_mean, y_scale, stretch, precision = (part[:, None] for part in constants)
        count, (_, size, trajectories) = self.paths.count, out.states.shape
        for t, action in enumerate(actions):
            x = (model_inputs(out.states[t], action, self._indices) - x_mean) / x_scale
            runs = functional.pad(x, (0, -trajectories % count)).unflatten(1, (count, -1))
            runs = runs.transpose(0, 1)
            y = self.paths(runs).flatten(1)[:, :trajectories]
            doubts = out.doubt is not None and t % _DOUBT_EVERY == 0
            if self._widens or doubts:
                gap = y - self.rivals(runs.roll(1, 0)).roll(-1, 1).flatten(1)[:, :trajectories]
                y = y + stretch * gap
                if doubts and out.doubt is not None:
                    out.doubt[t : t + _DOUBT_EVERY] = (precision * gap.square()).sum(0)
            y = y * y_scale + y_mean
            out.states[t + 1] = out.states[t] + y[:size]
            if out.rewards is not None:
                out.rewards[t] = y[size]


def _trial() -> list[Tensor]:
    paths = NetworkPaths(*trial_networks(heads=2)[:2])
    ones, start = torch.ones(2).double(), torch.tensor([0.3]).double()
    scalers, coordinates = (Scaler(0 * ones, ones),) * 2, Coordinates(1, [], [], False)
    rollouts = PathRollouts(paths, paths, ones / 4, ones, scalers, coordinates)
    forecast = rollouts.starting_at(start, start < 0, True)(
        torch.linspace(-1, 1, 20).view(2, 1, 10)
    )
    return [part for part in forecast if part is not None]


class _Job(ctypes.Structure):
    _fields_ = (
        *fields("own own_context rival rival_context input_mean input_scale", ctypes.c_void_p),
        *fields("output_mean output_scale stretch precision actions angles", ctypes.c_void_p),
        *fields("states rewards doubt", ctypes.c_void_p),
        *fields("dims controls angle_count horizon trajectories paths widens doubt_every threads"),
    )
