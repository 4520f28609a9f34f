"""Checks an episode's observations as they arrive, and reports what its user must know of."""

import logging
from collections.abc import Iterable
from typing import Any, NamedTuple

from torch import Tensor

from proxygp.control.data.history import same
from proxygp.control.settings import AgentSettings
from proxygp.control.task.observations import Observations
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
    kinds = [event.kind for event in events]
    return {name: kinds.count(kind) for kind, name in COUNTED.items()}


class Watch:
    """An observation that ends one step and begins the next is checked once."""

    def __init__(
        self, observations: Observations, settings: AgentSettings, episode: int, events: list[Event]
    ) -> None:
        self._observations, self._settings = observations, settings
        self._episode, self._events, self._step, self._missing = episode, events, -1, 0
        self._checked: Tensor | None = None
        self.last_readings: Tensor | None = None  # of each entry

    def before_step(self, observation: Any) -> Tensor:
        state = self._read(observation)
        if self._checked is None or not same(state, self._checked):
            self._check(state)
        return state

    def stepping(self) -> None:
        """Whatever comes next is new, even if it is the same again."""
        self._checked = None

    def after_step(self, before: Any, after: Any) -> None:
        if self._step < 0:
            self.before_step(before)
        self._check(self._read(after))

    def report(self, kind: str, detail: str) -> None:
        self._events.append(Event(self._episode, max(0, self._step), kind, detail))
        level = logging.WARNING if kind == "violation" else logging.INFO
        _LOG.log(level, "Episode %d, step %d, %s: %s", *self._events[-1])

    def _read(self, observation: Any) -> Tensor:
        return self._observations.state(observation, missing=self._settings.max_missing > 0)

    def _check(self, state: Tensor) -> None:
        absent, most = state.isnan(), self._settings.max_missing
        if dropped := bool(absent.any()):
            if self.last_readings is None:
                raise InputError("An episode's first observation is NaN. Wait for a reading.")
            if self._missing == most:
                raise InputError(
                    f"{most + 1} observations in a row are NaN, and max_missing allows {most}. "
                    "Check the sensor."
                )
            self.last_readings = self.last_readings.where(absent, state)
        else:
            self.last_readings = state
        self._checked, self._step, self._missing = (
            state,
            self._step + 1,
            (self._missing + 1) * dropped,
        )
        if dropped:
            self.report("missing", f"no reading of entries {absent.nonzero()[:, 0].tolist()}")
        passed = [
            f"entry {entry} is {value:g}, past {limit:g}"
            for entry, ends in (self._settings.limits or {}).items()
            for sign, limit in zip((-1, 1), ends, strict=True)
            if limit is not None and sign * ((value := float(state[entry])) - limit) > 0
        ]
        if passed:
            self.report("violation", "; ".join(passed))
