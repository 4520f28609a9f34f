"""Steps in their order: the recent ones of an episode, and unbroken logs."""

from itertools import pairwise

import torch
from torch import Tensor

from proxygp.control.data.experience import Transitions
from proxygp.control.task.actions import Actions
from proxygp.plants.logs import Log

_KEPT = 300  # decisions, by which any filter has forgotten its start


class History:
    """`observations` ends with the present one, and `actions[t]` followed `observations[t]`.

    Each action is followed by any disturbances, and `disturbance` is their present value.
    """

    def __init__(self, size: int, rest: Tensor, disturbances: int = 0) -> None:
        self.observations = torch.empty(0, size).double()
        self.actions = torch.empty(0, len(rest) + disturbances).double()
        self.rest = rest  # the action before the first
        self.disturbance = torch.zeros(disturbances).double()

    @property
    def last_action(self) -> Tensor:
        return self.actions[-1, : len(self.rest)] if len(self.actions) else self.rest

    def see(self, observation: Tensor) -> None:
        if len(self.actions) == _KEPT:
            self.rest = self.actions[0, : len(self.rest)]
            self.observations, self.actions = self.observations[1:], self.actions[1:]
        self.observations = torch.cat([self.observations[: len(self.actions)], observation[None]])

    def did(self, action: Tensor) -> None:
        row = torch.cat([action, self.disturbance])
        self.actions = torch.cat([self.actions[: len(self.observations) - 1], row[None]])

    def correct(self, step: Transitions, decided: bool) -> None:
        """What was really done, whether in place of the last decision or with none at all."""
        if not decided:
            self.see(step.states[0])
        action, self.disturbance = step.actions[0].tensor_split([len(self.rest)])
        self.did(action)


def same(first: Tensor, second: Tensor) -> Tensor:
    """Along the last axis. A reading that is missing in both is the same."""
    return ((first == second) | (first.isnan() & second.isnan())).all(-1)


def inputs_of(rows: Tensor, actions: Actions) -> Tensor:
    """A model's inputs, for `[..., actions and any disturbances]`."""
    own, measured = rows[..., : actions.columns], rows[..., actions.columns :]
    features = actions.features(own.mT).mT
    return torch.cat([features, measured], -1) if measured.shape[-1] else features


def logs_of(seen: Transitions, actions: Actions, from_rest: bool = True) -> list[Log]:
    """Each has a row more than its transitions.

    Before an episode, the action is taken to have been at rest, or else as in its first step.
    """
    begins = (seen.episodes.diff() != 0) | (seen.terminated[:-1] > 0)
    breaks = begins | ~same(seen.next_states[:-1], seen.states[1:])
    inputs = inputs_of(seen.actions, actions)
    rest, logs = inputs_of(actions.rest[None], actions), []
    for first, end in pairwise([0, *(breaks.nonzero()[:, 0] + 1).tolist(), seen.size]):
        outputs = torch.cat([seen.states[first:end], seen.next_states[end - 1 : end]])
        own, before = torch.cat([inputs[first:end], inputs[end - 1 : end]]), inputs[first].clone()
        if from_rest and seen.episodes[first] > 0 and (not first or begins[first - 1]):
            before[: actions.size] = rest[0]
        logs.append(Log(own, outputs, before))
    return logs


def transitions_of(log: Log) -> Transitions:
    zeros = torch.zeros(len(log.inputs) - 1).double()
    return Transitions(zeros, log.outputs[:-1], log.inputs[:-1], zeros, log.outputs[1:], zeros)
