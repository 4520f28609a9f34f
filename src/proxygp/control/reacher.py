"""The reward of Reacher-v5, whose state ends with the vector from the target to the fingertip."""

from torch import Tensor


def reward(state: Tensor, action: Tensor, next_state: Tensor) -> Tensor:
    distance = (next_state[..., 8].square() + next_state[..., 9].square()).sqrt()
    return -distance - action[..., 0].square() - action[..., 1].square()
