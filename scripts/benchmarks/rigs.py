"""Simulated plants with noisy sensors and late actions, and hand-tuned loops for them."""

from typing import Any

import gymnasium
import numpy as np
import pandas as pd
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


class Spring(Rig):
    """A lightly damped mass, to hold at 0.5. Only its position is read."""

    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float64)
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    delay, length, furthest = 2, 300, 0.0

    def begin(self) -> tuple[Any, dict[str, Any]]:
        self.position = self.speed = 0.0
        return self.np_random.normal([0], 0.02), {}

    def advance(self, drive: float, steps: int) -> tuple[Any, float, dict[str, Any]]:
        self.speed += 0.09 * (drive - self.position) - 0.04 * self.speed
        self.position += self.speed
        self.furthest = max(self.furthest, abs(self.position))
        return self.np_random.normal([self.position], 0.02), -abs(self.position - 0.5), {}


class Exchanger(Rig):
    """Heats a feed to 50 °C. The feed's temperature jumps, and is measured three steps upstream."""

    action_space = gymnasium.spaces.Box(0, 100, (1,), np.float64)
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    delay, length = 2, 300

    def begin(self) -> tuple[Any, dict[str, Any]]:
        self.outlet, self.pipe = 20.0, [20.0] * 4
        return self.np_random.normal([20], 0.2), {"disturbance": [20.0]}

    def advance(self, drive: float, steps: int) -> tuple[Any, float, dict[str, Any]]:
        self.outlet += 0.15 * (self.pipe.pop(0) + 0.6 * drive - self.outlet)
        jumps, feed = self.np_random.random() < 0.06, self.np_random.uniform(10, 30)
        self.pipe.append(feed if jumps else self.pipe[-1])
        reading = self.np_random.normal([self.outlet], 0.2)
        return reading, -abs(self.outlet - 50), {"disturbance": self.pipe[-1:]}


def spring_reward(state: Tensor, action: Tensor, next_state: Tensor) -> Tensor:
    return -(next_state[..., 0] - 0.5).abs()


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


class SpringLoop:
    """Proportional and integral, and slow enough to leave the resonance alone."""

    def __init__(self) -> None:
        self._sum = 0.0

    def __call__(self, observation: Any) -> Any:
        error = 0.5 - observation[0]
        self._sum = np.clip(self._sum + 0.015 * error, -1, 1)
        return np.clip([self._sum + 0.02 * error], -1, 1)


def step_test(env: Rig, most: float, names: list[str], seed: int) -> pd.DataFrame:
    """An hour of steps in the heater, at 5 s. `names` are the readings', then any disturbance's."""
    (reading, info), rows = env.reset(seed=seed), []
    for step, level in enumerate(np.random.default_rng(seed).uniform(0, most, 48).repeat(15)):
        rows.append([5 * step, round(level, 3), *reading.round(2), *info.get("disturbance", ())])
        reading, *_, info = env.step([level])
    return pd.DataFrame(rows, columns=["t", "heater", *names])


def kettle_log(seed: int) -> pd.DataFrame:
    return step_test(Kettle(), 0.35, ["liquid", "jacket"], seed)


if __name__ == "__main__":
    print(kettle_log(10).to_csv(index=False), end="")
