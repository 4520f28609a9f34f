"""Planning functions for MuJoCo's InvertedPendulum-v5. The state is (x, θ, ẋ, θ̇)."""

from torch import Tensor

_FALLEN = 0.2


def termination(next_state: Tensor) -> Tensor:
    return next_state[..., 1].abs() > _FALLEN


def shaped_reward(state: Tensor, action: Tensor, next_state: Tensor) -> Tensor:
    """Prefers an upright, central and slow pole; the environment's own reward is flat.

    It stays positive, so that ending an episode early never looks attractive.
    """
    position, angle, velocity, spin = next_state.unbind(-1)
    cost = (
        (angle / _FALLEN).square() + position.square() + 0.1 * (velocity.square() + spin.square())
    )
    return 1 / (1 + cost)
