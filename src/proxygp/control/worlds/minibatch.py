"""Learns the world of long runs, at a cost for each step that does not grow with the data."""

import copy
import time
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from proxygp.control.data.experience import Transitions
from proxygp.control.data.features import Features
from proxygp.control.data.spread import Spread
from proxygp.control.settings import AgentSettings
from proxygp.control.task.task import Task
from proxygp.control.worlds.base import Metrics, rounds
from proxygp.control.worlds.calibration import OnlineCalibration
from proxygp.control.worlds.coordinates import Coordinates, state_changes
from proxygp.control.worlds.networks import LOG_NOISE, NetworkWorld, Seen
from proxygp.control.worlds.relevance import input_scales, tuned_twin
from proxygp.model.scaling import Scaler
from proxygp.model.tuning import Tuning
from proxygp.nets.compiled import stack_maker
from proxygp.nets.stack import Shape
from proxygp.rows import Moments
from proxygp.runtime import stream
from proxygp.settings import Settings

_STEPS_PER_ROW, _BATCH, _LATEST = 1.5, 64, 0.2
_RATE, _DECAY, _WARM_UP = 1e-2, 0.07, 20
_RETUNE_GROWTH = 3
_MOST_OWN_NETWORKS = 64  # wider states share an untuned trunk
_WIDTH, _DEPTH = 48, 2


class NetworkDynamics:
    """The proxy GP of each output gives each input of that output's networks a scale.

    It sizes the input's first weights and their steps, and so, under weight decay, their prior.
    """

    basis = 0

    def __init__(self, model: Settings, task: Task, settings: AgentSettings) -> None:
        self.task, self.settings, self._model = task, settings, model
        self.rows = 0
        self.metrics: Metrics = {}
        self._tuning: Tuning | None = None
        size, make = task.observations.size, stack_maker(model, "world")
        self._coordinates = Coordinates(size, task.angles, [], settings.angle_features)
        inputs = size + len(self._coordinates.encoded) + task.actions.size
        self._own = size <= _MOST_OWN_NETWORKS
        shape = Shape(settings.paths * size, inputs, _WIDTH, _DEPTH, 2, False)
        self._motion = make(
            shape if self._own else Shape(settings.paths, inputs, 192, 3, 2 * size, False)
        )
        self._outcomes = make(Shape(1, 2 * inputs - task.actions.size + size, 64, 2, 3, False))
        self._outcomes.layers[-1][..., 2] = -4  # few steps end an episode
        self.device = self._motion.weights.device
        self._features = Features.of(size, self._coordinates.encoded, self.device)
        self._seen = Seen(*map(Spread.empty, (size, size, 1, 1)))
        self.calibration = OnlineCalibration(size)

    @cached_property
    def world(self) -> NetworkWorld | None:
        return self._world() if self.rows else None

    @cached_property
    def prior_report(self) -> dict[str, Any] | None:
        return self._tuning.report() if self._tuning else None

    def learned(self, seen: Transitions) -> Self:
        new = copy.copy(self)
        vars(new).pop("world", None)
        new._motion, new._outcomes = self._motion.copy(), self._outcomes.copy()
        new.calibration = copy.copy(self.calibration)
        new._learn(seen, self.world)
        return new

    def state(self) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "tuning": self.prior_report,
            "motion": self._motion.state(),
            "outcomes": self._outcomes.state(),
            "features": list(self._features.spread),
            "seen": [list(spread) for spread in self._seen],
            "errors": self.calibration.errors,
        }

    def restore(self, state: dict[str, Any], seen: Transitions) -> None:
        self.rows, self.calibration.errors = state["rows"], state["errors"]
        self._tuning = state["tuning"] and Tuning.from_report(state["tuning"])
        self._motion.restore(state["motion"])
        self._outcomes.restore(state["outcomes"])
        self._features = self._features.restored(state["features"])
        self._seen = Seen(*(Spread(*spread) for spread in state["seen"]))

    def _world(self) -> NetworkWorld:
        parts = self._seen, self._features, self._motion, self._outcomes
        return NetworkWorld(self.task, *parts, self.settings.paths)

    def _learn(self, seen: Transitions, before: NetworkWorld | None) -> None:
        started, fresh = time.perf_counter(), seen.take(slice(self.rows, None))
        changes = state_changes(fresh.states, fresh.next_states, self.task.angles)
        self.metrics = self._scores(before, fresh, changes) if before else {}
        rewards, ended = fresh.rewards[:, None], fresh.terminated > 0
        new = torch.cat([fresh.states, fresh.next_states]), changes, rewards[~ended], rewards[ended]
        self._seen = Seen(*map(Spread.including, self._seen, new))
        self._features, self.rows = self._features.including(new[0]), seen.size
        world, generator = self._world(), stream(self._model.seed, "world batches", seen.size)
        if before:
            self._rescale(before, world)
        tuning = self._tune(world, seen, generator)
        steps = 0
        for count in rounds(fresh.size, _STEPS_PER_ROW):
            rows = seen.sample((count, world.paths, _BATCH), _LATEST, generator)
            self._fit(world, seen, rows)
            steps += count
        self.metrics |= {"tune_seconds": tuning, "fit_steps": steps}
        self.metrics["fit_seconds"] = time.perf_counter() - started - tuning

    def _scores(self, world: NetworkWorld, fresh: Transitions, changes: Tensor) -> Metrics:
        x = world.inputs(fresh.states.to(world.device), fresh.actions.to(world.device))
        means, log_noise = world.heads(world.motion(x[None])).flatten(3).cpu().double()
        noise = (2 * log_noise.clamp(*LOG_NOISE)).exp().mean(0)
        scaled = Moments(means.mean(0), means.var(0, correction=min(1, world.paths - 1)), noise)
        predicted = world.change_scaler.undo_moments(scaled)
        learn = self.settings.calibrate_online
        return self.calibration.scored(changes, predicted, changes.shape[1], learn)

    def _rescale(self, old: NetworkWorld, new: NetworkWorld) -> None:
        """New rows move the scaling. Left alone, that would shift every prediction at once."""
        self._motion.rescale_inputs(old.features.scaler, new.features.scaler)
        self._outcomes.rescale_inputs(
            *(_joined(w.features.scaler, w.features.scaler, w.change_scaler) for w in (old, new))
        )
        gain, shift = _between(old.change_scaler, new.change_scaler)
        pairs = torch.stack([gain, torch.ones_like(gain)], 1), torch.stack([shift, 0 * shift], 1)
        networks = self._motion.shape.networks
        self._motion.rescale_outputs(*(p.repeat(new.paths, 1).view(networks, -1) for p in pairs))
        gain, shift = _between(_joined(*old.reward_scalers), _joined(*new.reward_scalers))
        self._outcomes.rescale_outputs(
            functional.pad(gain, (0, 1), value=1), functional.pad(shift, (0, 1))
        )

    def _tune(self, world: NetworkWorld, seen: Transitions, generator: torch.Generator) -> float:
        """Returns the seconds that it took."""
        model, earlier, started = self._model, self._tuning, time.perf_counter()
        due = earlier is None or (model.retune and seen.size >= _RETUNE_GROWTH * earlier.rows)
        if not (due and self._own and model.prior == "tuned" and model.ard):
            return 0.0
        some = seen.take(torch.randperm(seen.size, generator=generator)[: model.tune_rows])
        states, actions, after = (p.to(world.device) for p in (some[1], some[2], some[4]))
        x, y = world.inputs(states, actions), world.changes(states, after)
        self._tuning = tuned_twin(model, self._coordinates, x, y, seen.size)
        vars(self).pop("prior_report", None)
        scales = input_scales(self._tuning, self._coordinates).repeat(world.paths, 1)[..., None]
        self._motion.shape.split(self._motion.scales)[0][:, :-1] = scales
        if earlier is None:
            self._motion.layers[0][:, :-1] *= scales.to(world.device)
        return time.perf_counter() - started

    def _fit(self, world: NetworkWorld, seen: Transitions, rows: Tensor) -> None:
        """`rows` is `[steps, members, batch]`. The rate falls, so that each round ends settled."""
        _, states, actions, rewards, after, ended = (p.to(world.device) for p in seen.take(rows))
        x, y = world.inputs(states, actions), world.changes(states, after)
        whole = world.whole_steps(*(part[:, :2].flatten(1, 2) for part in (states, actions, after)))
        ended, rewards = ended[:, :2].flatten(1, 2), rewards[:, :2].flatten(1, 2)
        scaler = Scaler(*(part.to(rewards) for part in _joined(*world.reward_scalers)))
        weights = torch.stack([1 - ended, ended, 3 * torch.ones_like(ended)], -1).float()
        targets = torch.cat([scaler.apply(rewards[..., None]), ended[..., None]], -1).float()
        targets *= weights > 0
        for step in range(len(rows)):
            rate = _RATE * min(1, 2.1 - 2 * step / len(rows), (1 + self._motion.steps) / _WARM_UP)
            heads = self._motion.forward(x[step])
            _to_gaussian_slopes(world.heads(heads), y[step])
            self._motion.backward(heads)
            self._motion.descend(rate, _DECAY)
            outcomes = self._outcomes.forward(whole[step, None]).clone()
            outcomes[..., 2].sigmoid_()
            self._outcomes.backward(outcomes.sub_(targets[step]).mul_(weights[step]))
            self._outcomes.descend(rate / 2, _DECAY)


def _to_gaussian_slopes(heads: Tensor, y: Tensor) -> None:
    """In place. The loss is the negative log likelihood times the deviation, held fixed.

    Without that factor, rows that fit badly would be given up as noise (Seitzer et al., 2022).
    """
    mean, log_noise = heads
    bounded = log_noise.clamp(*LOG_NOISE)
    noise, beyond = bounded.exp(), log_noise - bounded
    errors = mean.sub_(y.view(mean.shape)).div_(noise).clamp_(-4, 4)
    # Outliers, and outputs that are never wrong, would drive an unbounded head away for ever.
    torch.mul((1 - errors * errors).where(beyond == 0, beyond.sign()), noise / 2, out=log_noise)


def _joined(*scalers: Scaler) -> Scaler:
    return Scaler(*map(torch.cat, zip(*scalers, strict=True)))


def _between(old: Scaler, new: Scaler) -> tuple[Tensor, Tensor]:
    """The gain and the shift that take values from one scaling to the other."""
    return old.scale / new.scale, new.apply(old.mean).clamp(-1, 1)
