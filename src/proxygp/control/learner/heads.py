"""How a policy network's outputs become actions, and how critics improve them."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

from proxygp.control.learner.settings import LearnerSettings
from proxygp.control.task.actions import Actions, Choices
from proxygp.nets.stack import Stack


class Advice(NamedTuple):
    """The policy's loss is −(value + temperature × entropy), summed over the rows."""

    slopes: Tensor  # of that loss, by the network's outputs
    entropy: Tensor  # for each entry of the action, as a mean over the rows


class Head(ABC):
    """Actions are points in the planners' box, `[rows, size]`."""

    def __init__(self, size: int, outputs: int, entropy: float) -> None:
        """Training holds the policy at that `entropy`."""
        self.size, self.outputs, self.entropy = size, outputs, entropy

    @staticmethod
    def of(actions: Actions, keys: LearnerSettings) -> "Head":
        size = actions.size
        if isinstance(actions, Choices):
            return Softmax(size, size, keys.choice_entropy * math.log(size))
        return SquashedGaussian(size, 2 * size, keys.entropy)

    @abstractmethod
    def centre(self, y: Tensor) -> Tensor:
        """The point that stands for the best action, and that plans are offsets from."""

    @abstractmethod
    def drawn(self, y: Tensor, normal: Tensor) -> Tensor:
        """A random point, given standard normal draws."""

    @abstractmethod
    def judged(
        self, y: Tensor, normal: Tensor, x: Tensor, critics: Stack, temperature: Tensor | None
    ) -> tuple[Tensor, Advice | None]:
        """Each critic's value of the policy at the features `x`; with a temperature, advice too."""


class SquashedGaussian(Head):
    def centre(self, y: Tensor) -> Tensor:
        return y[..., : self.size].tanh()

    def drawn(self, y: Tensor, normal: Tensor) -> Tensor:
        return self._parts(y, normal)[0]

    def judged(
        self, y: Tensor, normal: Tensor, x: Tensor, critics: Stack, temperature: Tensor | None
    ) -> tuple[Tensor, Advice | None]:
        parts = self._parts(y, normal)
        inputs = torch.cat([x, parts[0]], 1)[None]
        if temperature is None:
            return critics(inputs), None
        values = critics.forward(inputs)
        by_action = critics.input_slopes(torch.full_like(values, -1 / len(values)), self.size)
        return values, self._advice(parts, normal, by_action[0], temperature)

    def advised(self, y: Tensor, normal: Tensor, by_action: Tensor, temperature: Tensor) -> Advice:
        """Given the loss's slopes by the points that were `drawn`."""
        return self._advice(self._parts(y, normal), normal, by_action, temperature)

    def _advice(
        self, parts: tuple[Tensor, ...], normal: Tensor, by_action: Tensor, temperature: Tensor
    ) -> Advice:
        action, deviation, bounded = parts
        squash = 1 - action * action
        by_mean = torch.addcmul(2 * temperature * action, by_action, squash)
        by_width = (by_mean * deviation * normal - temperature) * (2.5 * (1 - bounded * bounded))
        entropy = (deviation * (squash + 1e-6)).log().mean() + math.log(math.tau * math.e) / 2
        return Advice(torch.cat([by_mean, by_width], 1), entropy)

    def _parts(self, y: Tensor, normal: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mean, bounded = y[:, : self.size], y[:, self.size :].tanh()
        deviation = (2.5 * bounded - 2).exp()
        return torch.addcmul(mean, deviation, normal).tanh(), deviation, bounded


class Softmax(Head):
    """Every choice is put to the critics, so values and slopes are exact."""

    def centre(self, y: Tensor) -> Tensor:
        return y.softmax(-1) / 2  # near enough to each other for an offset to change the choice

    def drawn(self, y: Tensor, normal: Tensor) -> Tensor:
        gumbel = -(-torch.special.log_ndtr(normal)).log()
        return (y + gumbel).softmax(-1)

    def judged(
        self, y: Tensor, normal: Tensor, x: Tensor, critics: Stack, temperature: Tensor | None
    ) -> tuple[Tensor, Advice | None]:
        choices = torch.eye(self.size, device=x.device).repeat(len(x), 1)
        inputs = torch.cat([x.repeat_interleave(self.size, 0), choices], 1)
        each, logs = critics(inputs[None]).view(-1, *y.shape), y.log_softmax(1)
        chances = logs.exp()
        values = (chances * each).sum(2, keepdim=True)
        if temperature is None:
            return values, None
        costs = temperature * logs - each.mean(0)
        slopes = chances * (costs - (chances * costs).sum(1, keepdim=True))
        return values, Advice(slopes, -(chances * logs).sum(1).mean())
