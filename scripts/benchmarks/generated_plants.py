"""Random plants that vary in order, delay, noise and nonlinearity, with logs and step tests."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

ROWS = 600
_BENDS = (np.positive, np.tanh, lambda u: u + 0.15 * u * u)


class Generated(NamedTuple):
    """A bent input, a delay and a chain of lags, with a wandering load at the chain's start."""

    poles: NDArray[np.float64]
    delay: int
    gain: float
    bend: Any
    noise: float
    load: float

    @classmethod
    def draw(cls, seed: int) -> "Generated":
        random = np.random.default_rng([seed, 0])
        lags = random.uniform(4, 25) * 0.4 ** np.arange(1 + seed % 3)
        gain = random.choice([-1, 1]) * random.uniform(0.5, 3)
        noise, load = abs(gain) * 10 ** random.uniform(-2.3, -1.2), random.choice([0.02, 0.1, 0.3])
        bend = _BENDS[random.integers(3)]
        return cls(np.exp(-1 / lags), int(random.integers(9)), gain, bend, noise, load)

    def play(self, given: Any, seed: int, looped: bool = False) -> tuple[Any, Any]:
        """The inputs and the readings. `given` holds inputs, or else a PI loop's setpoints."""
        random, states = np.random.default_rng([seed, 1]), np.zeros(len(self.poles))
        u, y, load, total = np.zeros(len(given)), np.zeros(len(given)), 0.0, 0.0
        lags = -1 / np.log(self.poles)
        push = lags[0] / self.gain / (lags[0] + 2 * (self.delay + lags[1:].sum()))
        for t, wanted in enumerate(given):
            y[t] = states[-1] + self.noise * random.normal()
            total += (error := wanted - y[t]) / lags[0]
            u[t] = push * (error + total) if looped else wanted
            load = 0.98 * load + 0.2 * self.load * random.normal()
            drive = self.gain * (self.bend(u[t - self.delay] * (t >= self.delay)) + load)
            for i, pole in enumerate(self.poles):
                states[i] = drive = pole * states[i] + (1 - pole) * drive
        return u, y


def log(seed: int) -> tuple[Any, Any]:
    """Of five seeds, one is under a loop with a fixed setpoint and one with a moving setpoint.

    Every fourth has three glitches.
    """
    plant, random = Generated.draw(seed), np.random.default_rng([seed, 2])
    levels = random.uniform(-1.5, 1.5, ROWS).repeat(random.integers(5, 40, ROWS))[:ROWS]
    setpoints = 0.6 * plant.gain * random.uniform(-1, 1, ROWS // 60).repeat(60)
    given = {3: 0 * setpoints, 4: setpoints}.get(seed % 5, levels)
    u, y = plant.play(given, seed, looped=seed % 5 > 2)
    if seed % 4 == 1:
        y[random.choice(ROWS, 3)] = -127
    return u, y


def step_test(seed: int) -> tuple[Any, Any]:
    """In open loop, after 50 rows of rest."""
    steps = np.r_[np.zeros(50), np.repeat([1.0, -1.0, 0.5], 100)]
    return Generated.draw(seed).play(steps, seed + 1000)
