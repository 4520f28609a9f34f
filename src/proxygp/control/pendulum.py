"""Batched reward and dynamics of Gymnasium's Pendulum-v1. The state is (cos θ, sin θ, θ̇)."""

import torch
from torch import Tensor

_GRAVITY = 10.0
_TIME_STEP = 0.05
_MAX_TORQUE = 2.0
_MAX_SPEED = 8.0


def reward(state: Tensor, action: Tensor, next_state: Tensor) -> Tensor:
    angle = torch.atan2(state[..., 1], state[..., 0])
    torque = action[..., 0].clamp(-_MAX_TORQUE, _MAX_TORQUE)
    return -(angle.square() + 0.1 * state[..., 2].square() + 0.001 * torque.square())


def dynamics(state: Tensor, action: Tensor) -> Tensor:
    cosine, sine, speed = state.unbind(-1)
    torque = action[..., 0].clamp(-_MAX_TORQUE, _MAX_TORQUE)
    speed = (speed + (1.5 * _GRAVITY * sine + 3 * torque) * _TIME_STEP).clamp(
        -_MAX_SPEED, _MAX_SPEED
    )
    angle = torch.atan2(sine, cosine) + speed * _TIME_STEP
    return torch.stack([angle.cos(), angle.sin(), speed]).movedim(0, -1)
