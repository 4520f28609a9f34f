"""`Plant` as users get it: a model of a log, which can make its own controller."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from proxygp import checks
from proxygp.control.agent import Agent
from proxygp.control.data.plant_log import names_of
from proxygp.control.task.actions import Bounded
from proxygp.control.task.names import by_place, place
from proxygp.control.task.observations import Observations
from proxygp.control.task.task import Given, Task
from proxygp.control.task.tracking import Tracking
from proxygp.errors import InputError, SettingError
from proxygp.plants import plant as model
from proxygp.runtime import standard_defaults

_OF_TASK = ("termination", "dynamics", "fallback", "angles")
_LEAST_HORIZON, _DELAYS_AHEAD = 30, 3


class Plant(model.Plant):
    __doc__ = model.Plant.__doc__

    @standard_defaults()
    def agent(
        self,
        track: str | int | Sequence[str | int] | None = None,
        *,
        reward: Given = None,
        bounds: Mapping[Any, Any] | None = None,
        **keywords: Any,
    ) -> Agent:
        """A controller that starts from this model. Channels go by the log's names, or by index.

        Args:
            track: The outputs that follow `target`. With a single output, it may be left out.
            reward: A function of `(state, action, next_state)`, in place of `track`.
            bounds: `(low, high)` for any input. The others keep to their logged range.
            keywords: Those of `Agent`, such as `limits`, `max_action_change` and `fallback`.
        """
        self.check_fitted()
        names = names_of(self)
        if track is not None and reward is not None:
            raise InputError("Give track or reward, not both: a reward replaces the tracking.")
        task = Task(
            Observations({"shape": [len(names.observation)]}),
            self._actions(bounds or {}),
            reward=reward or self._tracking(track),
            repeat=keywords.pop("action_repeat", 1),
            **{key: keywords.pop(key) for key in _OF_TASK if key in keywords},
        )
        task.name(names)
        if keywords.get("planner") is None:  # a plan must outlast the delay
            delay = int(self.latent.ensemble.taps.max()) // len(self.channels.drivers)
            keywords.setdefault("horizon", max(_LEAST_HORIZON, _DELAYS_AHEAD * delay))
        keywords = {"seed": self.seed, "shaped_reward": True} | keywords
        return Agent(task, plant=self, **keywords)

    def _actions(self, bounds: Mapping[Any, Any]) -> Bounded:
        names, ends = self.channels.inputs.names, []
        given = by_place("bounds", bounds, names)
        for i, name in enumerate(names):
            pair = given.get(i, (None, None))
            if not hasattr(pair, "__len__") or isinstance(pair, str | Mapping) or len(pair) != 2:
                raise SettingError("bounds", f" must give {name!r} a (low, high), not {pair!r}.")
            low, high = (
                b if a is None else a for a, b in zip(pair, self.ranges_[name], strict=True)
            )
            for end in (low, high):
                checks.number(f"Each bound of {name!r}", end, -torch.inf)
            if low >= high:
                raise SettingError("bounds", f" leave {name!r} no room, from {low:g} to {high:g}.")
            ends.append((float(low), float(high)))
        lows, highs = map(list, zip(*ends, strict=True))
        return Bounded(lows, highs, "float64")

    def _tracking(self, track: Any) -> Tracking:
        names = self.channels.outputs.names
        if track is None and len(names) == 1:
            track = 0
        keys = [track] if isinstance(track, str) or not hasattr(track, "__iter__") else list(track)
        if track is None or not keys:
            raise InputError(
                f"Say which of {names} follow the target, as track=, or give a reward."
            )
        entries = [place("track", key, names) for key in keys]
        if len(set(entries)) < len(entries):
            raise SettingError("track", " names an output twice. Name it once.")
        return Tracking(entries, self.latent.scalers[1].scale[entries].tolist())
