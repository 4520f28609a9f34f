"""A user's own model of the dynamics, made into a world like the others."""

import copy
import inspect
import time
from collections.abc import Mapping
from dataclasses import fields
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from proxygp.control.data.experience import Transitions
from proxygp.control.settings import AgentSettings
from proxygp.control.task.functions import imported
from proxygp.control.task.task import Task
from proxygp.control.worlds.base import BaseWorld, Metrics, Steps
from proxygp.control.worlds.calibration import RESOLUTION, OnlineCalibration
from proxygp.control.worlds.coordinates import state_changes
from proxygp.control.worlds.outcomes import Outcomes, price_of_information
from proxygp.control.worlds.settings import OWN, WorldSettings
from proxygp.errors import InputError, SettingError
from proxygp.rows import Moments
from proxygp.settings import Settings
from proxygp.storage.plain import plain

_FINEST = 1e-3  # of a change's deviation: the least noise


class Lent:
    """The user's object, which learns in place. Plans use copies, which no later row changes."""

    def __init__(self, model: Any) -> None:
        if isinstance(model, type) or not all(hasattr(model, name) for name in ("learn", "step")):
            raise SettingError(
                "world",
                " must be auto, posterior, networks, a mapping of its keys, or an object with "
                f"the methods learn and step, not {model!r}.",
            )
        self.model, self.rows = model, 0
        self._blank = self.frozen()

    def frozen(self) -> Any:
        try:
            return copy.deepcopy(self.model)
        except Exception as error:  # a user's object can fail to be copied in any way
            raise SettingError(
                "world",
                f" could not be copied: {error}. It must not keep a file, a lock, or a tensor "
                "with a history of gradients.",
            ) from error

    def teach(self, seen: Transitions) -> None:
        if not 0 <= self.rows <= seen.size:  # an update was interrupted, or the agent set back
            self.model, self.rows = copy.deepcopy(self._blank), 0
        fresh, self.rows = seen.take(slice(self.rows, None)), -1
        if fresh.size:
            with torch.enable_grad():
                self.model.learn(*(part.float() for part in (fresh[1], fresh[2], fresh[4])))
        self.rows = seen.size


def parted(given: Any) -> tuple[WorldSettings, Lent | None]:
    """The keys, and the user's world, from the keyword `world`."""
    if isinstance(given, str):
        given = {"name": given}
    if not isinstance(given, Mapping | WorldSettings):
        given = {"_target_": given}
    keys = dict(given if isinstance(given, Mapping) else vars(given))
    if (target := keys.pop("_target_", None)) is None:
        return WorldSettings.of(keys), None
    if keys.get("name", OWN) not in ("auto", OWN):
        raise SettingError("world._target_", f" cannot go with world={keys['name']}. Drop one.")
    ours = {key.name for key in fields(WorldSettings)} & keys.keys()
    if isinstance(target, str):
        make = imported("world._target_", target)
        asked = inspect.signature(make).parameters.keys() | (keys.keys() - ours)
        try:
            target = make(**{k: v for k, v in keys.items() if k in asked and v is not None})
        except TypeError as error:
            raise InputError(
                f"world._target_={target} could not be made: {error}. Give its arguments as "
                "+world.KEY=VALUE."
            ) from error
    return WorldSettings.of({key: keys[key] for key in ours} | {"name": OWN}), Lent(target)


class OwnWorld(BaseWorld):
    compiled = False

    def __init__(self, model: Any, outcomes: Outcomes, noise: Tensor, factor: Tensor) -> None:
        """`noise` is the variance of each entry's errors, and `factor` calibrates all variances."""
        seen = outcomes.scaling.seen
        super().__init__(outcomes.task, seen.states, outcomes.device)
        self._model, self._outcomes, self._factor = model, outcomes, factor
        self._scale = outcomes.scaling.change.scale
        self._noise = noise.maximum((_FINEST * self._scale).square())
        self.information_price = price_of_information(seen.running)
        self.paths = len(self._changes(seen.states.mean[None], self.task.actions.rest[None]))

    def moments(self, states: Tensor, actions: Tensor) -> Moments:
        """Of the change of state, before calibration."""
        each = self._changes(states, actions)
        spread = each.var(0, correction=min(1, self.paths - 1))
        return Moments(each.mean(0), spread, self._noise.expand_as(spread))

    def predicted(self, states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        change, variance, noise = self.moments(states, actions)
        return states.cpu() + change, ((variance + noise) * self._factor).sqrt()

    def move(
        self, states: Tensor, actions: Tensor, curious: bool, noise: torch.Generator | None
    ) -> Steps:
        each, rows, doubt = self._changes(states, actions), torch.arange(len(states)), None
        change = each[rows // -(-len(rows) // self.paths), rows]
        if curious:
            spread = each.var(0, correction=min(1, self.paths - 1))
            doubt = (spread / (RESOLUTION * self._scale).square()).mean(1).float().to(self.device)
        if noise is not None:
            draws = torch.randn(change.shape, generator=noise)
            change = change + self.drawn * (self._noise * self._factor).sqrt() * draws
        return Steps(states, actions, states + change.to(states), None, None, doubt)

    def outcomes(self, steps: Steps) -> Steps:
        return self._outcomes(steps)

    def _changes(self, states: Tensor, actions: Tensor) -> Tensor:
        states = states.cpu().float()
        with torch.no_grad():
            after = self._model.step(states.clone(), actions.cpu().float().clone())
        if not isinstance(after, Tensor) or after.shape[1:] != states.shape:
            found = f"shape {list(after.shape)}" if isinstance(after, Tensor) else type(after)
            raise InputError(
                f"A world's step must return a tensor of shape [members, {len(states)}, "
                f"{self.size}], and returned {found}. For one member, return next_states[None]."
            )
        return state_changes(states.double(), after.cpu().double(), self.task.angles)


class OwnDynamics:
    basis, prior_report = 0, None

    def __init__(self, lent: Lent, model: Settings, task: Task, settings: AgentSettings) -> None:
        self._lent, self._settings, self._frozen = lent, settings, None
        self._outcomes = Outcomes(model, task, settings)
        self.device, size = self._outcomes.device, task.observations.size
        self._calibration = OnlineCalibration(size, settings.world.calibration_rows)
        self._errors = torch.zeros(1, size).double()  # the latest, on rows not yet learned
        self.metrics: Metrics = {}

    @property
    def rows(self) -> int:
        return self._outcomes.rows

    @cached_property
    def world(self) -> OwnWorld | None:
        parts = self._outcomes, self._errors.square().mean(0), self._calibration.factor()
        return OwnWorld(self._frozen, *parts) if self.rows else None

    def learned(self, seen: Transitions) -> Self:
        new, started = copy.copy(self), time.perf_counter()
        vars(new).pop("world", None)
        self._lent.teach(seen)
        new._frozen, new._outcomes = self._lent.frozen(), self._outcomes.learned(seen)
        new._calibration, window = copy.copy(self._calibration), self._calibration.window
        # The first rows have no earlier world to be scored by.
        world = self.world or new.world
        fresh = seen.take(slice(max(self.rows, seen.size - window), None))
        assert world is not None
        changes = state_changes(fresh.states, fresh.next_states, world.task.angles)
        predicted, new.metrics = world.moments(fresh.states, fresh.actions), {}
        if self.rows:
            learn = self._settings.calibrate_online
            new.metrics = new._calibration.scored(changes, predicted, world.size, learn)
        else:
            plain(new.state()["own"], "world.state_dict()")  # refused now, not at the first save
        new._errors = torch.cat([self._errors, changes - predicted.mean])[-window:].nan_to_num()
        vars(new).pop("world", None)
        new.metrics["fit_seconds"] = time.perf_counter() - started
        return new

    def state(self) -> dict[str, Any]:
        own = self._frozen.state_dict() if hasattr(self._frozen, "state_dict") else None  # type: ignore[attr-defined]
        errors = {"errors": self._calibration.errors, "residuals": self._errors}
        return self._outcomes.state() | errors | {"own": own}

    def restore(self, state: dict[str, Any], seen: Transitions) -> None:
        self._outcomes.restore(state, seen)
        self._calibration.errors, self._errors = state["errors"], state["residuals"]
        if state["own"] is not None and hasattr(self._lent.model, "load_state_dict"):
            self._lent.model.load_state_dict(copy.deepcopy(state["own"]))
            self._lent.rows = self.rows
        self._lent.teach(seen.take(slice(self.rows)))
        self._frozen = self._lent.frozen()
