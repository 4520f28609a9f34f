"""Playing episodes: seeded starts, checked steps, and evaluation."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch

from proxygp.control.agent import Agent, read_reward
from proxygp.control.loop.environments import Env, start
from proxygp.errors import InputError, RunError
from proxygp.runtime import stream


class Step(NamedTuple):
    observation: Any
    action: Any
    reward: float
    next_observation: Any
    terminated: bool
    last: bool


def steps(
    agent: Agent, env: Env, observation: Any, act: Callable[[Any], Any], name: str
) -> Iterator[Step]:
    """One episode from `observation` on. What the environment returns is checked at once."""
    with _blaming_env(0, name):
        agent.task.observations.state(observation)
    for number in count(1):
        # Copied, since an environment may change its arrays in place.
        before, action = deepcopy(observation), act(observation)
        observation, reward, terminated, truncated, _ = env.step(deepcopy(action))
        with _blaming_env(number, name):
            agent.task.observations.state(observation)
            reward = float(read_reward(reward))
        last = bool(terminated or truncated)
        yield Step(before, action, reward, observation, bool(terminated), last)
        if last:
            return


def evaluate(agent: Agent, env: Env, number: int, seed: int) -> dict[str, Any]:
    """Play one episode without learning or exploring. It leaves the agent as it was."""
    actor = agent.actor(stream(seed, "evaluation actions", number))

    def act(observation: Any) -> Any:
        return actor.act(agent.read(observation), agent.objective(), explore=False)

    with _own_global_generators():
        first = start(env, seed, number, "evaluation ")
        played = list(steps(agent, env, first, act, f"evaluation episode {number}"))
    return {"episode": number, "steps": len(played), "reward": sum(s.reward for s in played)}


@contextmanager
def _blaming_env(step: int, episode: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise RunError(
            f"The environment failed at step {step} of {episode}. {error} Earlier episodes are "
            "saved."
        ) from None


@contextmanager
def _own_global_generators() -> Iterator[None]:
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()  # noqa: NPY002
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])  # noqa: NPY002
        torch.set_rng_state(states[2])
