"""Playing episodes: checked steps, and evaluation."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import torch
from torch import Tensor

from proxygp.control.actor import Actor
from proxygp.control.data.intake import read_flag, read_reward
from proxygp.control.knowledge import Knowledge
from proxygp.control.loop.environments import OLD_API, Env, own_global_generators, start
from proxygp.control.task.task import Task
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
    task: Task, env: Env, observation: Any, act: Callable[[Any], Any], name: str
) -> Iterator[Step]:
    """One episode from `observation` on. What the environment returns is checked at once."""
    with blaming_env(0, name):
        task.observations.state(observation)
    for number in count(1):
        # Copied, since an environment may change its arrays in place.
        before, action = deepcopy(observation), act(observation)
        try:
            observation, reward, terminated, truncated, _ = env.step(deepcopy(action))
        except ValueError as error:
            if "expected 5, got 4" not in str(error):
                raise
            raise InputError(f"The environment's step returned four values. {OLD_API}") from None
        with blaming_env(number, name):
            task.observations.state(observation)
            reward, terminated = float(read_reward(reward)), read_flag(terminated)
        last = bool(terminated or truncated)
        yield Step(before, action, reward, observation, terminated, last)
        if last:
            return


def evaluate(
    knowledge: Knowledge, env: Env, number: int, seed: int, policy: torch.nn.Module | None = None
) -> dict[str, Any]:
    """Play one episode without learning or exploring, by planning or else by `policy`."""
    task = knowledge.recipe.task
    actor = Actor(task, stream(seed, "evaluation actions", number))

    def decide(observation: Any, actor: Actor) -> Tensor:
        state = task.observations.state(observation)
        if policy is None:
            return actor.planned(state, knowledge, explore=False)
        return torch.as_tensor(policy(state[None])).flatten()

    def act(observation: Any) -> Any:
        return actor.act(partial(decide, observation))

    with own_global_generators():
        first = start(env, seed, number, "evaluation ")
        played = list(steps(task, env, first, act, f"evaluation episode {number}"))
    return {"episode": number, "steps": len(played), "reward": sum(s.reward for s in played)}


@contextmanager
def blaming_env(step: int, episode: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise RunError(
            f"The environment failed at step {step} of {episode}. {error} Earlier episodes are "
            "kept."
        ) from None
