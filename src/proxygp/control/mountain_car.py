"""The reward and termination of MountainCarContinuous-v0. The state is (x, ẋ)."""

from torch import Tensor

_GOAL = 0.45


def termination(next_state: Tensor) -> Tensor:
    return (next_state[..., 0] >= _GOAL) & (next_state[..., 1] >= 0)


def reward(state: Tensor, action: Tensor, next_state: Tensor) -> Tensor:
    return 100 * termination(next_state) - 0.1 * action[..., 0].square()
