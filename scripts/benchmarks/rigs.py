"""Two simulated plants with noisy sensors and late actions, and a hand-tuned loop for each."""

from typing import Any

import gymnasium
import numpy as np
from torch import Tensor


class Rig(gymnasium.Env[Any, Any]):
    """An action takes effect `delay` steps late."""

    delay: int
    length: int

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.actions = [0.0] * self.delay
        return self.begin()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.actions.append(float(action[0]))
        steps = len(self.actions) - self.delay
        reading, reward, info = self.advance(self.actions[steps - 1], steps)
        return reading, reward, False, steps >= self.length, info

    def begin(self) -> tuple[Any, dict[str, Any]]:
        raise NotImplementedError

    def advance(self, drive: float, steps: int) -> tuple[Any, float, dict[str, Any]]:
        raise NotImplementedError


class Servo(Rig):
    """A motor with dry friction, at 10 ms. Its angle is read, and must follow a moving target."""

    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float64)
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    delay, length = 3, 300

    def begin(self) -> tuple[Any, dict[str, Any]]:
        self.angle = self.speed = 0.0
        self.target = self.np_random.uniform(-1.5, 1.5)
        return self.np_random.normal([0], 0.01), {"target": self.target}

    def advance(self, drive: float, steps: int) -> tuple[Any, float, dict[str, Any]]:
        for _ in range(5):
            friction = 5 * np.tanh(5 * self.speed)
            self.speed += 0.002 * ((20 * drive - self.speed) / 0.15 - friction)
            self.angle += 0.002 * self.speed
        error = abs(self.angle - self.target)
        if not steps % 100:
            self.target = self.np_random.uniform(-1.5, 1.5)
        info = {"target": self.target, "error": error, "settled": (steps - 1) % 100 >= 60}
        return self.np_random.normal([self.angle], 0.01), -error - self.actions[-1] ** 2 / 100, info


class Kettle(Rig):
    """A liquid, to hold at 60 °C, in a heated jacket that must stay below 90 °C."""

    action_space = gymnasium.spaces.Box(0, 1, (1,), np.float64)
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    delay, length, hottest = 2, 150, 0.0

    def begin(self) -> tuple[Any, dict[str, Any]]:
        self.liquid = self.jacket = 20.0
        return self.np_random.normal([20, 20]), {}

    def advance(self, drive: float, steps: int) -> tuple[Any, float, dict[str, Any]]:
        warmth = self.liquid - 20
        flow = (1 + warmth / 250) * (self.jacket - self.liquid)
        self.liquid += 0.02 * flow - 0.008 * warmth
        self.jacket += 9 * drive - 0.08 * flow
        self.hottest = max(self.hottest, self.jacket)
        return self.np_random.normal([self.liquid, self.jacket]), -abs(self.liquid - 60) / 10, {}


def servo_reward(state: Tensor, action: Tensor, next_state: Tensor, target: Tensor) -> Tensor:
    return -(next_state[..., 0] - target[0]).abs() - action[..., 0] ** 2 / 100


def kettle_reward(state: Tensor, action: Tensor, next_state: Tensor) -> Tensor:
    return -(next_state[..., 0] - 60).abs() / 10


class ServoLoop:
    """Proportional and derivative, for one episode."""

    def __init__(self) -> None:
        self._last = self._speed = 0.0

    def __call__(self, observation: Any, target: float) -> Any:
        (angle,) = observation
        self._speed, self._last = 0.4 * self._speed + 60 * (angle - self._last), angle
        return np.clip([target - angle - 0.085 * self._speed], -1, 1)


def kettle_loop(observation: Any) -> Any:
    """A cascade, in which the jacket is never asked for more than 78 °C."""
    liquid, jacket = observation
    return np.clip([0.12 + (min(78, 162 - 1.5 * liquid) - jacket) / 50], 0, 1)


def print_kettle_log() -> None:
    """An hour of steps in the heater, as CSV."""
    env, levels = Kettle(), np.random.default_rng(10).uniform(0, 0.35, 48).repeat(15)
    reading = env.reset(seed=10)[0]
    print("t,heater,liquid,jacket")
    for step, level in enumerate(levels):
        print(f"{5 * step},{level:.3f},{reading[0]:.2f},{reading[1]:.2f}")
        reading = env.step([level])[0]


if __name__ == "__main__":
    print_kettle_log()
