"""Playing episodes: checked steps, and evaluation."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from proxygp.control.actor import Actor
from proxygp.control.data.intake import read_flag, read_reward
from proxygp.control.knowledge import Knowledge
from proxygp.control.learner.module import PolicyModule
from proxygp.control.loop.environments import OLD_API, Env, own_global_generators, start
from proxygp.control.recipe import Recipe
from proxygp.control.safety.watch import Event, counts
from proxygp.errors import InputError, RunError
from proxygp.runtime import stream


class Step(NamedTuple):
    observation: Any
    action: Any
    reward: float
    next_observation: Any
    terminated: bool
    last: bool
    success: bool | None  # of the episode so far, if the environment reports it
    measured: dict[str, Any]  # further keywords of `observe`


def steps(
    recipe: Recipe, env: Env, first: tuple[Any, dict[str, Any]], act: Callable[..., Any], name: str
) -> Iterator[Step]:
    """One episode from what `reset` gave. What the environment returns is checked at once."""
    (observation, info), task, success = first, recipe.task, None
    with blaming_env(0, name):
        task.observations.state(observation)
    after = deepcopy(observation)  # an environment may change its arrays in place
    for number in count(1):
        measured = {"disturbance": deepcopy(info.get("disturbance"))} if task.disturbances else {}
        target = info.get("target") if task.takes_target else None
        action = act(observation, target=target, **measured)
        try:
            observation, reward, terminated, truncated, info = env.step(deepcopy(action))
        except ValueError as error:
            if "expected 5, got 4" not in str(error):
                raise
            raise InputError(f"The environment's step returned four values. {OLD_API}") from None
        with blaming_env(number, name):
            task.observations.state(observation, recipe.has_gaps)
            reward, terminated = float(read_reward(reward)), read_flag(terminated)
        last = bool(terminated or truncated)
        # Goal environments judge the last step, and Meta-World any step.
        if info.get("is_success") is not None:
            success = bool(np.all(info["is_success"]))
        elif info.get("success") is not None:
            success = success or bool(np.all(info["success"]))
        before, after = after, deepcopy(observation)
        yield Step(before, action, reward, after, terminated, last, success, measured)
        if last:
            return


def evaluate(
    knowledge: Knowledge, env: Env, number: int, seed: int, policy: PolicyModule | None = None
) -> dict[str, Any]:
    """Play one episode without learning or exploring, by planning or else by `policy`."""
    recipe, events = knowledge.recipe, list[Event]()
    actor = Actor(recipe, stream(seed, "evaluation actions", number), number, events)

    def decide(actor: Actor) -> Tensor:
        if policy is None:
            return actor.planned(knowledge, explore=False)
        return actor.by_policy(policy)

    def act(observation: Any, target: Any, **measured: Any) -> Any:
        return actor.act(observation, target, decide, **measured)

    if policy is not None:
        policy.reset()
    with own_global_generators():
        first = start(env, seed, number, "evaluation ")
        played = list(steps(recipe, env, first, act, f"evaluation episode {number}"))
    actor.watch.before_step(played[-1].next_observation)
    row = {"episode": number, "steps": len(played), "reward": sum(s.reward for s in played)}
    if played[-1].success is not None:
        row["success"] = played[-1].success
    return row | {name: total for name, total in counts(events).items() if name in recipe.counted}


@contextmanager
def blaming_env(step: int, episode: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise RunError(
            f"The environment failed at step {step} of {episode}. {error} The steps before it "
            "are kept."
        ) from None
