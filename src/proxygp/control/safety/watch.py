"""Checks an episode's observations as they arrive, and reports what its user must know of."""

import logging
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from proxygp.control.data.experience import Transitions
from proxygp.control.data.history import same
from proxygp.control.safety.glitches import PATIENCE, Plausible, disturbance_range
from proxygp.control.safety.limits import ends
from proxygp.control.settings import AgentSettings
from proxygp.control.task.task import Task
from proxygp.errors import InputError

# The kinds of event, and the names of their counts.
COUNTED = {
    "violation": "violations",
    "fallback": "fallback_steps",
    "missing": "missing_readings",
    "failed update": "failed_updates",
}
_LOG = logging.getLogger("proxygp")


class Event(NamedTuple):
    episode: int
    step: int  # the simulator's steps of that episode before it
    kind: str
    detail: str


def counts(events: Iterable[Event]) -> dict[str, int]:
    kinds = ["missing" if event.kind == "glitch" else event.kind for event in events]
    return {name: kinds.count(kind) for kind, name in COUNTED.items()}


class Watch:
    """An observation that ends one step and begins the next is checked once.

    Attributes:
        state: The last observation, with NaN for each reading that is missing or doubted.
        last_readings: The last believed reading of each entry.
        alarm: Past a limit, the readings for the fallback. A doubted one raises it too.
    """

    state: Tensor
    last_readings: Tensor
    _previous: Tensor
    _age: Tensor

    def __init__(
        self,
        task: Task,
        settings: AgentSettings,
        episode: int,
        events: list[Event],
        seen: Transitions,
    ) -> None:
        self._task, self._settings, self._episode, self._events = task, settings, episode, events
        self._step, self._missing, self._is_new = -1, 0, True
        self._raw: Tensor | None = None
        self.ends = ends(settings, task.observations.size)
        self._plausible: Plausible | None = None
        self.alarm: Tensor | None = None
        self._disturbance: Tensor | None = None
        self._believed = disturbance_range(seen.actions[:, task.actions.columns :])

    def sift(self, seen: Transitions) -> None:
        """From now on, tell glitches from what has been seen."""
        if self._plausible is None:
            self._plausible = Plausible.of(seen, self._task.angles)
            self._age = torch.zeros(self._task.observations.size).long()

    def before_step(self, observation: Any) -> None:
        raw = self._task.observations.state(observation, self._settings.max_missing > 0)
        if self._is_new or self._raw is None or not same(raw, self._raw):
            self._check(raw)

    def stepping(self) -> None:
        """Whatever comes next is new, even if it is the same again."""
        self._is_new = True

    def after_step(self, step: Transitions) -> Transitions:
        """The step without its glitches."""
        before = step.states[0]
        if self._raw is None:
            self._check(before)
        elif not same(before, self._raw) and before.isfinite().all():  # it follows no other step
            self._believe_first(before)
        if self._raw is not None and same(before, self._raw):
            before = self.state
        self._check(step.next_states[0])
        return step._replace(states=before[None], next_states=self.state[None])

    def begin_again(self) -> None:
        self._raw = None

    def disturbance(self, given: Any) -> Tensor:
        """The last believed value of each. There are none, for most tasks."""
        if given is None and not self._task.disturbances:
            return torch.empty(0).double()
        if given is not None:
            values, (middle, reach) = self._task.disturbance(given), self._believed
            if not (good := (values - middle).abs() <= reach).all():
                kind = "missing" if values[~good].isnan().all() else "glitch"
                self.report(kind, _listed(self._task.names.disturbance, values, ~good))
            last = middle if self._disturbance is None else self._disturbance
            self._disturbance = values.where(good, last)
        if self._disturbance is None:
            raise InputError(
                f"The plant has the disturbances {self._task.names.disturbance}. Pass disturbance= "
                'with the observation, or have the environment give info["disturbance"].'
            )
        return self._disturbance

    def report(self, kind: str, detail: str) -> None:
        event = Event(self._episode, max(0, self._step), kind, detail)
        if kind in ("missing", "glitch") and event in self._events[-5:]:
            return  # a disturbance may be given to both act and observe
        self._events.append(event)
        level = logging.WARNING if kind in ("violation", "glitch") else logging.INFO
        _LOG.log(level, "Episode %d, step %d, %s: %s", *event)

    def _check(self, raw: Tensor) -> None:
        absent, most = raw.isnan(), self._settings.max_missing
        if dropped := bool(absent.any()):
            if self._raw is None:
                raise InputError("An episode's first observation is NaN. Wait for a reading.")
            if self._missing == most:
                raise InputError(
                    f"{most + 1} observations in a row are NaN, and max_missing allows {most}. "
                    "Check the sensor."
                )
        if self._raw is None:
            self._believe_first(raw)
        else:
            self._believe_next(raw)
        self._step, self._is_new = self._step + 1, False
        self._missing = (self._missing + 1) * dropped
        if dropped:
            self.report("missing", f"no reading of entries {absent.nonzero()[:, 0].tolist()}")
        if (doubted := self.state.isnan() & ~absent).any():
            self.report("glitch", _listed(self._names, raw, doubted))
        if self._settings.limits:
            self._check_limits(raw, doubted)

    def _believe_first(self, raw: Tensor) -> None:
        self._raw = self._previous = self.state = self.last_readings = raw
        if (plausible := self._plausible) is None:
            return
        if plausible.rows:
            sieve = plausible.sieve()
            self.state = raw.masked_fill(doubted := sieve.doubts_first(raw), torch.nan)
            self.last_readings = sieve.middle.where(doubted, raw)
        self._age = self.state.isnan().long()
        self._plausible = plausible.including(self.state[None], self.state[None])

    def _believe_next(self, raw: Tensor) -> None:
        state, good = raw, self.last_readings
        if (plausible := self._plausible) is not None:
            doubted = plausible.sieve().doubts(raw, good, self._previous, self._age)
            stuck = doubted & (self._age > max(PATIENCE, self._settings.max_missing))
            if stuck.any() and (self.alarm is None or self._task.fallback is None):
                raise InputError(
                    f"{_listed(self._names, raw, stuck)} again and again, far from all that it "
                    "has read before. Check the sensor."
                )
            state = raw.masked_fill(doubted, torch.nan)
            self._age = (self._age + 1) * state.isnan()
            self._previous = good.where(raw.isnan(), raw)
            self._plausible = plausible.including(good[None], state[None])
        self._raw, self.state, self.last_readings = raw, state, good.where(state.isnan(), state)

    def _check_limits(self, raw: Tensor, doubted: Tensor) -> None:
        """A lost reading leaves the alarm as it was."""
        readings = self.last_readings.where(raw.isnan(), raw)
        nearest = readings.clamp(*self.ends)
        past = readings != nearest
        if not past.any():
            self.alarm = None
            return
        self.alarm, counted = readings.where(past, self.last_readings), past & ~raw.isnan()
        if self._plausible is not None and doubted.any():
            sieve = self._plausible.sieve()
            # A 9999 would wind up the fallback's integral, and alone it is no violation.
            near = self.alarm.clamp(nearest - sieve.jump, nearest + sieve.jump)
            self.alarm = near.where(past & doubted, self.alarm)
            counted &= ~(doubted & sieve.is_far(raw) & (self._age == 1))
        if passed := counted.nonzero()[:, 0].tolist():
            details = (f"{self._names[i]} is {raw[i]:g}, past {nearest[i]:g}" for i in passed)
            self.report("violation", "; ".join(details))

    @property
    def _names(self) -> list[str]:
        names = enumerate(self._task.names.observation)
        return [f"entry {i}" if own in (f"state_{i}", f"output_{i}") else own for i, own in names]


def _listed(names: list[str], values: Tensor, which: Tensor) -> str:
    return "; ".join(f"{names[i]} reads {values[i]:g}" for i in which.nonzero()[:, 0].tolist())
