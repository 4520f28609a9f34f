"""Steps in their order: the recent ones of an episode, and unbroken logs."""

from itertools import pairwise
from typing import Self

import torch
from torch import Tensor

from proxygp.control.data.experience import Transitions
from proxygp.control.task.actions import Actions
from proxygp.plants.logs import Log

_KEPT = 300  # decisions, by which any filter has forgotten its start


class History:
    """`observations` ends with the present one, and `actions[t]` followed `observations[t]`."""

    def __init__(self, size: int, rest: Tensor) -> None:
        self.observations = torch.empty(0, size).double()
        self.actions = torch.empty(0, len(rest)).double()
        self.rest = rest  # the action before the first

    @property
    def last_action(self) -> Tensor:
        return self.actions[-1] if len(self.actions) else self.rest

    def see(self, observation: Tensor) -> None:
        if len(self.actions) == _KEPT:
            self.rest = self.actions[0]
            self.observations, self.actions = self.observations[1:], self.actions[1:]
        self.observations = torch.cat([self.observations[: len(self.actions)], observation[None]])

    def did(self, action: Tensor) -> None:
        self.actions = torch.cat([self.actions[: len(self.observations) - 1], action[None]])

    def correct(self, step: Transitions, decided: bool) -> None:
        """What was really done, whether in place of the last decision or with none at all."""
        if not decided:
            self.see(step.states[0])
        self.did(step.actions[0])

    def begun_again(self, rest: Tensor) -> Self:
        return type(self)(self.observations.shape[1], rest)


def same(first: Tensor, second: Tensor) -> Tensor:
    """Along the last axis. A reading that is missing in both is the same."""
    return ((first == second) | (first.isnan() & second.isnan())).all(-1)


def logs_of(seen: Transitions, actions: Actions) -> list[Log]:
    """Each has a row more than its transitions. An episode begins with its action at rest."""
    begins = (seen.episodes.diff() != 0) | (seen.terminated[:-1] > 0)
    breaks = begins | ~same(seen.next_states[:-1], seen.states[1:])
    inputs = actions.features(torch.cat([seen.actions, actions.rest[None]]).mT).mT
    logs = []
    for first, end in pairwise([0, *(breaks.nonzero()[:, 0] + 1).tolist(), seen.size]):
        at_rest = seen.episodes[first] > 0 and (not first or begins[first - 1])
        outputs = torch.cat([seen.states[first:end], seen.next_states[end - 1 : end]])
        own = torch.cat([inputs[first:end], inputs[end - 1 : end]])
        logs.append(Log(own, outputs, inputs[-1] if at_rest else own[0]))
    return logs


def transitions_of(log: Log) -> Transitions:
    zeros = torch.zeros(len(log.inputs) - 1).double()
    return Transitions(zeros, log.outputs[:-1], log.inputs[:-1], zeros, log.outputs[1:], zeros)
