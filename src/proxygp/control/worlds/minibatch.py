"""Learns the world of long runs, at a cost for each step that hardly grows with the data."""

import copy
import time
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import torch

from proxygp.control.data.experience import Transitions
from proxygp.control.settings import AgentSettings
from proxygp.control.task.task import Task
from proxygp.control.worlds.base import Metrics
from proxygp.control.worlds.calibration import OnlineCalibration
from proxygp.control.worlds.coordinates import state_changes
from proxygp.control.worlds.motion import Motion
from proxygp.control.worlds.networks import NetworkWorld
from proxygp.control.worlds.outcomes import Outcomes
from proxygp.control.worlds.schedule import falling_rate, rounds, watched
from proxygp.control.worlds.twin import stored_twin, tuned_twin
from proxygp.model.tuning import Tuning
from proxygp.runtime import stream
from proxygp.settings import Settings

_SCREENED_ROWS, _SCORED_ROWS = 3000, 3000
_REARRANGED_ROWS = 300  # whose training entries get when they come to lead
_AT_ONCE, _HELD_OUT = 1000, 0.05


class NetworkDynamics:
    """The method at scale: tune the twin on a sample, and anchor the ensemble to its prior.

    A batch stands for all the rows, so the prior's pull on it is the batch's share of them.
    """

    basis = 0

    def __init__(self, model: Settings, task: Task, settings: AgentSettings) -> None:
        self.task, self.settings, self._model = task, settings, model
        self.metrics: Metrics = {}
        self._outcomes = Outcomes(model, task, settings)
        self._motion = Motion(model, settings, self._outcomes.scaling)
        self.device, size = self._outcomes.device, task.observations.size
        self.calibration = OnlineCalibration(size, settings.world.calibration_rows)
        self._tuned_rows, path = 0, model.prior_file
        self._tuning = stored_twin(path, size, task.actions.size) if path else None

    @property
    def rows(self) -> int:
        return self._outcomes.rows

    @cached_property
    def world(self) -> NetworkWorld | None:
        parts = self._motion, self._outcomes, self.calibration.factor()
        return NetworkWorld(*parts, self.settings.world.margin) if self.rows else None

    @cached_property
    def prior_report(self) -> dict[str, Any] | None:
        return self._tuning.report() if self._tuning else None

    def learned(self, seen: Transitions) -> Self:
        """A long log is met in stages, as a run would meet it. Its last rows calibrate."""
        ends = [seen.size]
        if not self.rows and seen.size > _AT_ONCE:
            ends.append(seen.size - min(self.calibration.window, round(_HELD_OUT * seen.size)))
            while ends[-1] > _AT_ONCE:
                ends.append(ends[-1] // 3)
        new, spent = self, dict.fromkeys(("tune_seconds", "fit_seconds", "fit_steps"), 0.0)
        for end in reversed(ends):
            new = new._updated(seen.take(slice(end)))
            spent = {key: total + float(new.metrics[key]) for key, total in spent.items()}
        new.metrics |= spent
        return new

    def state(self) -> dict[str, Any]:
        own = {"tuning": self.prior_report, "tuned_rows": self._tuned_rows}
        errors = {"errors": self.calibration.errors}
        return own | errors | self._outcomes.state() | self._motion.state()

    def restore(self, state: dict[str, Any], seen: Transitions) -> None:
        self._tuned_rows, self.calibration.errors = state["tuned_rows"], state["errors"]
        self._tuning = state["tuning"] and Tuning.from_report(state["tuning"])
        self._outcomes.restore(state, seen)
        self._motion.restore(state)

    def _updated(self, seen: Transitions) -> Self:
        new, started = copy.copy(self), time.perf_counter()
        for cached in ("world", "prior_report"):
            vars(new).pop(cached, None)
        new.calibration, new._outcomes = copy.copy(self.calibration), self._outcomes.rescaled(seen)
        old = self._outcomes.scaling if self.rows else None
        new._motion = self._motion.rescaled(old, new._outcomes.scaling)
        new.metrics = new._scores(self.world, seen.take(slice(self.rows, None)))
        tuning, fresh = new._tune(seen), seen.size - self.rows
        if self.rows and new._motion.layout is not self._motion.layout:
            fresh += _REARRANGED_ROWS
        new.metrics |= {"tune_seconds": tuning, "fit_steps": new._fit(seen, fresh)}
        new.metrics["fit_seconds"] = time.perf_counter() - started - tuning
        return new

    def _scores(self, before: NetworkWorld | None, fresh: Transitions) -> Metrics:
        if before is None:
            return {}
        fresh = fresh.take(slice(-_SCORED_ROWS, None))
        changes = state_changes(fresh.states, fresh.next_states, self.task.angles)
        predicted = before.moments(fresh.states, fresh.actions)
        learn = self.settings.calibrate_online
        return self.calibration.scored(changes, predicted, changes.shape[1], learn)

    def _tune(self, seen: Transitions) -> float:
        """Returns the seconds that it took."""
        model, keys, motion = self._model, self.settings.world, self._motion
        earlier = self._tuned_rows
        if earlier and not (model.retune and seen.size >= keys.retune_growth * earlier):
            return 0.0
        started, scaling, self._tuned_rows = time.perf_counter(), self._outcomes.scaling, seen.size
        order = torch.randperm(seen.size, generator=stream(model.seed, "twin's rows", seen.size))
        layout = motion.layout.screened(seen.take(order[:_SCREENED_ROWS]), scaling, keys)
        given = None if earlier else self._tuning
        # A long run's file names its leading entries. A short run's has them all.
        if given and layout is not motion.layout and len(given.outputs) <= keys.own_networks:
            leading = torch.tensor(
                sorted(int(o.name.removeprefix("state_")) for o in given.outputs)
            )
            layout = layout._replace(
                leading=leading, shown=layout.shown.index_fill(0, leading, True)
            )
        if layout is not motion.layout:
            motion.rearrange(layout)
        if given is not None:
            self._tuning = replace(given, rows=seen.size)
        elif model.prior == "tuned" and len(layout.leading):
            table = motion.twin_table(*scaling.table(seen.take(order[: model.tune_rows])))
            # Rows in which an entry stands still would be fitted exactly, and decide everything.
            floor = max(model.noise_floor, keys.noise_floor)
            twin = replace(model, prior_file=None, noise_floor=floor)
            self._tuning = tuned_twin(twin, *table, seen.size)
        if self._tuning is not None:
            motion.adopt(self._tuning)
        return time.perf_counter() - started

    def _fit(self, seen: Transitions, fresh: int) -> int:
        """Returns the steps that it took."""
        keys, motion = self.settings.world, self._motion
        generator, openings = stream(self._model.seed, "world batches", seen.size), seen.openings()
        counts = rounds(fresh, keys.steps_per_row, self.task.observations.size)
        rates = falling_rate(sum(counts), min(stack.steps for stack in motion.stacks.values()))
        rate = keys.learning_rate * (1 + (seen.size - fresh) / keys.settling_rows) ** -0.5
        pull = keys.prior_strength * keys.batch / seen.size
        for count in watched(counts, "Learning the world", self.settings.progress):
            shape = count, motion.members, keys.batch
            rows = seen.sample(shape, generator, keys.latest, openings, keys.openings)
            for x, y in zip(*self._outcomes.scaling.table(seen.take(rows)), strict=True):
                motion.fit(x, y, rate * next(rates), pull)
        self._outcomes.trained(seen, fresh, motion.layout.mask, self.world)
        return sum(counts)
