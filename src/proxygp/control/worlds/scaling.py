"""Steps as networks see them, scaled by all the rows so far."""

from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from proxygp.control.data.experience import Transitions
from proxygp.control.data.features import Features
from proxygp.control.data.spread import Spread
from proxygp.control.task.task import Task
from proxygp.control.worlds.coordinates import state_changes
from proxygp.model.scaling import Scaler

STILL = 1e-9  # the scale of what has never moved


class Seen(NamedTuple):
    states: Spread
    changes: Spread
    running: Spread  # the rewards of steps that went on
    final: Spread  # and of those that ended an episode


class Scaling:
    def __init__(self, task: Task, seen: Seen, features: Features) -> None:
        self.task, self.seen, self.features = task, seen, features
        self.device, self.change = features.angles.device, seen.changes.scaler(STILL)
        self._change = Scaler(*(part.to(self.device) for part in self.change))

    @classmethod
    def none(cls, task: Task, angle_features: bool, device: torch.device) -> Self:
        size, angles = task.observations.size, task.angles if angle_features else []
        seen = Seen(*map(Spread.empty, (size, size, 1, 1)))
        return cls(task, seen, Features.of(size, angles, device))

    def including(self, fresh: Transitions) -> Self:
        changes = state_changes(fresh.states, fresh.next_states, self.task.angles)
        rewards, ended = fresh.rewards[:, None], fresh.terminated > 0
        new = torch.cat([fresh.states, fresh.next_states]), changes, rewards[~ended], rewards[ended]
        seen = Seen(*map(Spread.including, self.seen, new))
        return type(self)(self.task, seen, self.features.including(new[0]))

    def inputs(self, states: Tensor, actions: Tensor) -> Tensor:
        return torch.cat([self.features(states), self.task.actions.points(actions)], -1)

    def changes(self, states: Tensor, next_states: Tensor) -> Tensor:
        changes = state_changes(states, next_states, self.task.angles)
        return changes.sub_(self._change.mean).div_(self._change.scale).float()

    def after(self, states: Tensor, changes: Tensor) -> Tensor:
        return torch.addcmul(self._change.mean, changes, self._change.scale).add_(states)

    def table(self, rows: Transitions) -> tuple[Tensor, Tensor]:
        """The inputs and the changes, on the device."""
        states, actions, after = (part.to(self.device) for part in (rows[1], rows[2], rows[4]))
        return self.inputs(states, actions), self.changes(states, after)

    def state(self) -> dict[str, Any]:
        return {"features": list(self.features.spread), "seen": [*map(list, self.seen)]}

    def restored(self, state: dict[str, Any]) -> Self:
        seen = Seen(*(Spread(*spread) for spread in state["seen"]))
        return type(self)(self.task, seen, self.features.restored(state["features"]))


def joined(*scalers: Scaler) -> Scaler:
    return Scaler(*map(torch.cat, zip(*scalers, strict=True)))


def between(old: Scaler, new: Scaler) -> tuple[Tensor, Tensor]:
    """The gain and the shift that take values from one scaling to the other."""
    return old.scale / new.scale, new.apply(old.mean).clamp(-1, 1)
