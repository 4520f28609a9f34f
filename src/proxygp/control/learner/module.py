"""The policy as a module of its own."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from proxygp.control.data.features import encoded
from proxygp.control.learner.value import Value
from proxygp.control.task.actions import Choices
from proxygp.control.worlds.steered import within_rate
from proxygp.plants.follower import Follower


class PolicyModule(nn.Module):
    """Maps flat observations `[batch, size]` to actions in the environment's units.

    Those of a `Box` have its shape after the batch's, and discrete ones are integers, `[batch]`.
    One with a `memory_size` remembers its earlier calls, until `reset`. Given `memory`, which
    starts as zeros, it keeps nothing itself, and returns the action and the next memory.
    """

    mean: Tensor
    scale: Tensor
    angles: Tensor
    rest: Tensor
    rate: Tensor | None

    def __init__(self, value: Value, follower: Follower | None, rate: Tensor | None) -> None:
        super().__init__()
        self._shape, self._head, self._actions = value.policy.shape, value.head, value.task.actions
        self.weights = nn.Parameter(value.policy.weights.cpu().clone(), requires_grad=False)
        self.follower = copy.deepcopy(follower)
        buffers = value.features.scaler._asdict() | {"angles": value.features.angles}
        for name, buffer in (buffers | {"rest": self._actions.rest, "rate": rate}).items():
            self.register_buffer(name, None if buffer is None else buffer.cpu().clone())
        self._sizes = [sum(follower.sizes) if follower else 0, 0 if rate is None else len(rate)]
        self.observation_size = value.task.observations.size
        self.target_size = (
            len(self.mean) - len(self.angles) - self.observation_size - sum(self._sizes)
        )
        self.memory_size = sum(self._sizes) + any(self._sizes)  # the first entry: it has begun
        self._memory: Tensor | None = None

    def reset(self) -> None:
        """Start an episode."""
        self._memory = None

    def forward(self, observations: Any, target: Any = None, memory: Tensor | None = None) -> Any:
        readings = torch.as_tensor(observations).to(self.mean)
        if readings.dim() != 2 or readings.shape[1] != self.observation_size:
            raise ValueError(
                f"The policy takes flat observations [batch, {self.observation_size}], "
                f"not {list(readings.shape)}."
            )
        targets = self._targets(target, readings)
        if not self.memory_size:
            return self._shaped(self._rows([readings, *targets]))
        if memory is not None:
            return self._remembering(readings, targets, memory.to(readings))
        if self._memory is None:
            self._memory = readings.new_zeros(len(readings), self.memory_size)
        if len(self._memory) != len(readings):
            raise ValueError("The policy remembers a batch of another size. Call reset() first.")
        action, self._memory = self._remembering(readings, targets, self._memory)
        return action

    def _targets(self, target: Any, readings: Tensor) -> list[Tensor]:
        if (target is None) == bool(self.target_size):
            raise ValueError(f"This policy takes {'a' if self.target_size else 'no'} target.")
        if target is None:
            return []
        targets = torch.as_tensor(target).to(readings).reshape(-1, self.target_size)
        return [targets.expand(readings.shape[0], -1)]

    def _remembering(
        self, readings: Tensor, targets: list[Tensor], memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        begun, parts = memory[:, :1] > 0, [torch.ones_like(memory[:, :1])]
        own, last = memory[:, 1 : 1 + self._sizes[0]], memory[:, 1 + self._sizes[0] :]
        state = [readings]
        if self.follower is not None:
            first = self.follower.begin(readings, self._inputs(self.rest[None]))
            own = own.where(begun, first.to(own))
            state = [self.follower.expected(own).mean(1).where(readings.isnan(), readings), own]
        if self.rate is not None:
            state.append(last := last.where(begun, self.rest))
        rows = self._rows([*state, *targets])
        if self.rate is not None:
            rows = within_rate(rows, last.to(rows), self.rate)
        if self.follower is not None:
            parts.append(self.follower.advance(own, readings, self._inputs(rows)))
        return self._shaped(rows), torch.cat([*parts, *[rows] * (self.rate is not None)], 1).float()

    def _inputs(self, rows: Tensor) -> Tensor:
        return self._actions.features(rows.mT).mT

    def _rows(self, state: list[Tensor]) -> Tensor:
        x = ((encoded(torch.cat(state, 1), self.angles) - self.mean) / self.scale).to(self.weights)
        return self._actions.rows(self._head.centre(self._shape.evaluate(self.weights, x[None])[0]))

    def _shaped(self, rows: Tensor) -> Tensor:
        if isinstance(self._actions, Choices):
            return rows[:, 0].long()
        return rows.view(-1, *self._actions.shape)
