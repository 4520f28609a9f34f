"""The policy as a module of its own."""

import torch
from torch import Tensor, nn

from proxygp.control.learning.value import Value
from proxygp.control.networks.features import encoded
from proxygp.control.task.actions import Choices


class PolicyModule(nn.Module):
    """Maps flat observations `[batch, size]` to actions in the environment's units.

    Those of a `Box` have its shape after the batch's, and discrete ones are integers, `[batch]`.
    """

    mean: Tensor
    scale: Tensor
    angles: Tensor

    def __init__(self, value: Value) -> None:
        super().__init__()
        self._shape, self._head, self._actions = value.policy.shape, value.head, value.task.actions
        self.weights = nn.Parameter(value.policy.weights.cpu().clone(), requires_grad=False)
        buffers = value.features.scaler._asdict() | {"angles": value.features.angles}
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer.cpu().clone())

    def forward(self, observations: Tensor) -> Tensor:
        states = torch.as_tensor(observations).to(self.mean)
        if states.dim() != 2 or states.shape[1] + len(self.angles) != len(self.mean):
            raise ValueError(
                f"The policy takes flat observations [batch, {len(self.mean) - len(self.angles)}], "
                f"not {list(states.shape)}."
            )
        x = ((encoded(states, self.angles) - self.mean) / self.scale).to(self.weights)
        rows = self._actions.rows(self._head.centre(self._shape.evaluate(self.weights, x[None])[0]))
        if isinstance(self._actions, Choices):
            return rows[:, 0].long()
        return rows.view(-1, *torch.tensor(self._actions.layout["low"]).shape)
