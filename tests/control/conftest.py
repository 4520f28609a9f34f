from pathlib import Path

import gymnasium
import numpy as np
import pytest
from omegaconf import OmegaConf

from proxygp.control.settings import TaskSettings

ENVIRONMENTS = Path(__file__).resolve().parents[2] / "conf" / "env"


@pytest.fixture
def shipped():
    def build(name, **changes):
        config = OmegaConf.to_container(OmegaConf.load(ENVIRONMENTS / f"{name}.yaml"))
        return TaskSettings(**config.get("env", config) | changes)

    return build


class Tank(gymnasium.Env):
    """A level to hold at `centre`, with steps of at most 0.1."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, centre=0.0):
        self.centre = centre

    def reset(self, *, seed=None, options=None):
        self.level = np.array([self.centre + 1.0])
        return self.level, {}

    def step(self, action):
        self.level += 0.1 * action  # in place, as careless environments do
        return self.level, -abs(self.level[0] - self.centre), False, False, {}


@pytest.fixture
def tank():
    return Tank


@pytest.fixture
def play():
    def episode(agent, env, steps, seed=0):
        """The rewards, learning along the way."""
        agent.reset()
        observation, rewards = env.reset(seed=seed)[0], []
        for _ in range(steps):
            before, action = np.copy(observation), agent.act(observation)
            observation, reward, terminated, _, _ = env.step(action)
            agent.observe(before, action, reward, observation, terminated)
            rewards.append(reward)
            if terminated:
                break
        return np.array(rewards)

    return episode
