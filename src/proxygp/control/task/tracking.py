"""The reward of a controller whose outputs follow a target."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Tracking:
    """−Σ |output − target| / scale. It is plain data, so an agent's file can hold it."""

    entries: list[int]
    scales: list[float]

    def __call__(self, state: Tensor, action: Tensor, next_state: Tensor, target: Tensor) -> Tensor:
        errors = next_state[..., self.entries] - target
        return -(errors.abs() / errors.new_tensor(self.scales)).sum(-1)
