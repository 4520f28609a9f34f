"""The learner's networks, and their updates on a table of steps."""

import copy
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from proxygp.control.learner.heads import Advice, Head
from proxygp.control.learner.settings import LearnerSettings
from proxygp.control.worlds.base import Metrics
from proxygp.nets.stack import Shape, Stack

_TEMPERATURE_RATE = 0.01
_LARGEST_ERROR = 10  # Huber's, in the critics' units


class ActorCritic:
    """Soft actor-critic, but for its targets: they lie between the critics, with no entropy.

    The `actor` learns, and the `policy`, which acts, is its running mean.
    """

    def __init__(
        self, make: Callable[[Shape], Stack], inputs: int, head: Head, keys: LearnerSettings
    ) -> None:
        self._make, self._head, self._keys = make, head, keys
        self._build(inputs)
        self.device = self.policy.weights.device
        self.temperature = torch.tensor(0.005).to(self.device)
        self.unit = torch.tensor(0.0).double().to(self.device)  # the critics' unit of reward

    @property
    def stacks(self) -> tuple[Stack, ...]:
        return self.policy, self.actor, self.critics, self._targets

    def copy(self) -> Self:
        new = copy.copy(self)
        new.policy, new.actor, new.critics, new._targets = (own.copy() for own in self.stacks)
        return new

    def keep_inputs(self, kept: Tensor) -> None:
        """Each is the place of an old input, whose weights stay, or −1 for a new one."""
        before, size, trained = self.stacks, self.actor.shape.inputs, self.critics.steps
        inputs = torch.cat([kept, size + torch.arange(self._head.size)])
        self._build(len(kept))
        for stack, old in zip(self.stacks, before, strict=True) if trained else ():
            stack.take_from(old, torch.arange(old.shape.networks), inputs[: stack.shape.inputs])

    def worth(self, x: Tensor, points: Tensor) -> Tensor:
        """To each critic."""
        return self._targets(torch.cat([x, points], 1)[None])[..., 0].double() * self.unit

    def normal(self, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
        return torch.randn(*shape, self._head.size, generator=generator).to(self.device)

    def train(
        self,
        table: Tensor,
        updates: int,
        generator: torch.Generator,
        traced: Callable[[], Advice] | None,
        *,
        pace: float,
        discount: float,
        optimism: float,
    ) -> Metrics:
        """A row has a step's features, action and gain, and then its target as `chain` has it."""
        keys, actor, critics, size = self._keys, self.actor, self.critics, self.actor.shape.inputs
        parts = table.split([size + self._head.size, 1, size, 1, 1], 1)
        self._follow_scale(single := parts[1])
        rows = torch.randint(len(table), (updates, keys.batch), generator=generator).to(self.device)
        x, after, gains, onward = (
            part.index_select(0, rows.flatten()).view(updates, 1, keys.batch, -1)
            for part in (parts[0], *parts[2:])
        )
        gains, single = gains / self.unit, single / self.unit
        # No policy can earn more than the best step for ever, or less than the worst.
        low, high = (bound / (1 - discount) for bound in single.aminmax())
        low, high, rate = low.clamp_max(0), high.clamp_min(0), pace * keys.learning_rate
        entropy = torch.zeros_like(self.temperature)
        for batch in zip(x, after, gains, onward, self.normal(rows.shape, generator), strict=True):
            now, then, gain, going_on, normal = batch
            improves = critics.steps % keys.policy_every == 0
            if traced and critics.steps % keys.trace_every == 0:
                improves, entropy = False, self._improve(traced(), rate)
            y = (actor.forward if improves else actor)(then)[0]
            temperature = self.temperature if improves else None
            each, advice = self._head.judged(y, normal, then[0], self._targets, temperature)
            if advice is not None:
                entropy = self._improve(advice, rate)
            later = each.amin(0).lerp_(each.amax(0), optimism).clamp_(low, high)
            errors = critics.forward(now) - torch.addcmul(gain, going_on, later)
            critics.backward(errors.clamp(-_LARGEST_ERROR, _LARGEST_ERROR))
            critics.descend(rate, keys.weight_decay)
            self._targets.weights.lerp_(critics.weights, pace * keys.target_rate)
        return {
            "value/mean": later.mean() * self.unit,
            "value/error": errors.square().mean().sqrt() * self.unit,
            "value/imagined_reward": parts[1].mean(),
            "policy/entropy": entropy,
            "policy/temperature": self.temperature,
        }

    def state(self) -> dict[str, Any]:
        stacks = [stack.state() for stack in self.stacks]
        return {"unit": float(self.unit), "temperature": self.temperature.cpu(), "stacks": stacks}

    def restore(self, state: dict[str, Any]) -> None:
        self.unit = self.unit.new_tensor(state["unit"])
        self.temperature = state["temperature"].to(self.device)
        for stack, stored in zip(self.stacks, state["stacks"], strict=True):
            stack.restore(stored)

    def _build(self, inputs: int) -> None:
        keys, head, make = self._keys, self._head, self._make
        hidden = keys.width, keys.depth
        self.actor = make(Shape(1, inputs, *hidden, head.outputs, "normalised"))
        self.critics = make(Shape(keys.critics, inputs + head.size, *hidden, 1, "normalised"))
        self.policy, self._targets = self.actor.copy(), self.critics.copy()

    def _improve(self, advice: Advice, rate: float) -> Tensor:
        """After the actor's `forward`. Returns the entropy."""
        self.actor.backward(advice.slopes[None])
        self.actor.descend(rate, self._keys.weight_decay)
        lack = (self._head.entropy - advice.entropy).clamp_(-1, 1)
        self.temperature = lack.mul_(_TEMPERATURE_RATE).exp_().mul_(self.temperature)
        self.temperature.clamp_(1e-7, 1)
        return advice.entropy

    def _follow_scale(self, gains: Tensor) -> None:
        """The critics count in tens of the gains' RMS, and keep their values as that changes."""
        old, size = self.unit, 10 * gains.double().square().mean().sqrt()
        size = size.where(size > 0, old.where(old > 0, 1))
        self.unit = size.maximum(0.9 * old)  # one quiet round must not forget rare rewards
        for stack in (self.critics, self._targets) if self.critics.steps else ():
            stack.rescale_outputs((old / self.unit)[None], torch.zeros(1))
