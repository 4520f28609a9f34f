"""Cartpole swing-up with PILCO's physics. The state is (x, ẋ, θ, θ̇), with θ = 0 upright."""

import math
from typing import Any

import gymnasium
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from torch import Tensor

GRAVITY = 9.82
POLE_MASS = 0.5
TOTAL_MASS = 1.0
LENGTH = 0.6
FRICTION = 0.1
MAX_FORCE = 10.0
TIME_STEP = 0.02
TRACK = 2.4

Observation = NDArray[np.float64]


def reward(state: Tensor, action: Tensor, next_state: Tensor) -> Tensor:
    """1 with the pole upright over the centre; 0 when it hangs, or the cart is off the track."""
    upright = (next_state[..., 2].cos() + 1) / 2
    return upright * (next_state[..., 0].clamp(-TRACK, TRACK) * (math.pi / 2 / TRACK)).cos()


def dynamics(state: Tensor, action: Tensor, friction: float = FRICTION) -> Tensor:
    """One Runge–Kutta step, for any leading batch dimensions."""
    force = action[..., 0].clamp(-1, 1) * MAX_FORCE

    def rate(at: Tensor) -> Tensor:
        _, velocity, angle, spin = at.unbind()
        sine, cosine = angle.sin(), angle.cos()
        push = force.sub(velocity, alpha=friction).addcmul(
            spin * spin, sine, value=-POLE_MASS * LENGTH / 2
        )
        inertia = TOTAL_MASS - 0.75 * POLE_MASS * cosine * cosine
        acceleration = push.addcmul(sine, cosine, value=0.75 * POLE_MASS * GRAVITY) / inertia
        turning = (GRAVITY * sine).addcmul(acceleration, cosine) * (1.5 / LENGTH)
        return torch.stack([velocity, acceleration, spin, turning])

    start = state.movedim(-1, 0)
    k1 = rate(start)
    k2 = rate(start.add(k1, alpha=TIME_STEP / 2))
    k3 = rate(start.add(k2, alpha=TIME_STEP / 2))
    k4 = rate(start.add(k3, alpha=TIME_STEP))
    return start.add((k1 + k4).add(k2 + k3, alpha=2), alpha=TIME_STEP / 6).movedim(0, -1)


class CartpoleSwingUp(gymnasium.Env[Observation, NDArray[np.float32]]):
    """Starts hanging, never terminates, and does not wrap the angle."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": round(1 / TIME_STEP)}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None, friction: float = FRICTION) -> None:
        self.render_mode, self.friction = render_mode, friction
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (4,), np.float64)
        self.action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)
        self.state: Observation = np.zeros(4)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = self.np_random.normal([0, 0, math.pi, 0], 0.2)
        return self.state.copy(), {}

    def step(
        self, action: NDArray[np.float32]
    ) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        state, control = torch.tensor(self.state), torch.tensor(action, dtype=torch.float64)
        next_state = dynamics(state, control, self.friction)
        self.state = next_state.numpy()
        return self.state.copy(), float(reward(state, control, next_state)), False, False, {}

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        width, height, pixels_per_metre = 480, 160, 80
        position, _, angle, _ = self.state
        x, y = width / 2 + position * pixels_per_metre, height / 2
        reach, track = LENGTH * pixels_per_metre, TRACK * pixels_per_metre
        image = Image.new("RGB", (width, height), "white")
        canvas = ImageDraw.Draw(image)
        canvas.line([width / 2 - track, y, width / 2 + track, y], "gray", 2)
        canvas.line([width / 2, y + 12, width / 2, y + 20], "gray", 2)
        canvas.rectangle([x - 18, y - 8, x + 18, y + 8], "steelblue")
        canvas.line(
            [x, y, x - reach * math.sin(angle), y - reach * math.cos(angle)], "firebrick", 5
        )
        return np.array(image)


gymnasium.register(
    "proxygp/CartpoleSwingUp-v0", f"{__name__}:CartpoleSwingUp", max_episode_steps=200
)
