"""`agent.world`: what an agent has learned about its environment, for others to use."""

import copy
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from proxygp import checks
from proxygp.control.data.experience import Transitions
from proxygp.control.knowledge import Knowledge
from proxygp.control.worlds.base import BaseWorld
from proxygp.control.worlds.environment import (
    WorldEnv,
    action_rows,
    latest_disturbance,
    with_disturbance,
)
from proxygp.control.worlds.simulation import (
    Simulation,
    disturbed,
    has_memory,
    imagining,
    states_along,
)
from proxygp.errors import InputError
from proxygp.runtime import stream

Array = NDArray[np.float64]

_ROWS_AT_ONCE = 4096
_ROUNDING = 2.0**-25


class WorldView:
    """The world as it is now, which later learning does not change. A step is one decision.

    Observations are given as the environment gives them, or flat, and are returned flat.
    """

    def __init__(self, knowledge: Knowledge, seen: Transitions) -> None:
        self._knowledge, self._seen, self._task = knowledge, seen, knowledge.recipe.task

    @imagining()
    def predict(
        self, observations: Any, actions: Any, *, disturbance: Any = None
    ) -> tuple[Array, Array]:
        """The mean and the calibrated deviation of the next observation, each `[rows, size]`.

        A world that reads history takes the rows as one episode's steps, in their order.
        """
        world, given = self._world(), self._flat(observations)
        rows = torch.atleast_2d(given)
        actions = self._inputs(action_rows(self._task.actions, actions, len(rows)), disturbance)
        if not len(rows):
            return rows.numpy(), rows.numpy().copy()
        states = states_along(world, rows, actions, torch.arange(len(rows)))
        inputs = disturbed(world, states, actions)
        chunks = (part.to(world.device).split(_ROWS_AT_ONCE) for part in inputs)
        mean, std = (
            torch.cat(parts)[:, : rows.shape[1]].reshape(given.shape).double().cpu().numpy()
            for parts in zip(*map(world.predicted, *chunks), strict=True)
        )
        # No learned forecast is surer than float32's rounding, which is all a cosine has near 1.
        return mean, np.hypot(std, _ROUNDING * mean * (std > 0))

    @imagining()
    def rollout(
        self,
        observation: Any,
        actions: Any,
        draws: int = 20,
        *,
        steps: int | None = None,
        seed: int = 0,
        past: tuple[Any, ...] | None = None,
        target: Any = None,
        disturbance: Any = None,
    ) -> Array:
        """Possible observations after each step, `[draws, steps, size]`. Endings are ignored.

        Args:
            observation: Where they start.
            actions: `[steps, size]`, or a policy: a function of one observation, or of flat ones
                `[draws, size]`, or a module such as `agent.policy()`.
            draws: How many paths are drawn.
            steps: How far a policy goes.
            seed: Fixes the draws.
            past: The episode's earlier observations, actions and any disturbances, for a world
                that reads history.
            target: For a policy that takes one.
            disturbance: A plant's, for all steps or for each; by default the latest seen.
        """
        checks.whole_number("draws", draws)
        checks.whole_number("seed", seed, 0, checks.MAX_SEED)
        world, start, space = self._world(), self._flat(observation), self._task.actions
        if start.dim() > 1:
            raise InputError(f"rollout starts from one observation, not from {len(start)}.")
        policy = self._batched(actions, target, start) if callable(actions) else None
        if policy is not None and steps is None:
            raise InputError("A policy does not say how far to go. Give steps=.")
        if steps is not None:
            checks.whole_number("steps", steps)
        plan = space.rest.repeat(steps or 1, 1) if policy else action_rows(space, actions, None)
        if len(plan) < (steps or 1):
            raise InputError(f"{len(plan)} actions are too few for {steps or 'any'} steps.")
        plan, before, done = self._inputs(plan, disturbance)[:steps], start[None], []
        if past is not None and len(past[0]):
            before = torch.cat([torch.atleast_2d(self._flat(past[0])), before])
            done = [self._inputs(action_rows(space, past[1], len(before) - 1), *past[2:])]
        state = states_along(
            world, before, torch.cat([*done, plan]), torch.tensor([len(before) - 1])
        )
        simulation, path = Simulation(world, state, draws, stream(seed, "rollout")), []
        for row in plan:
            rows = row.repeat(draws, 1)
            if policy is not None:
                chosen = policy(simulation.observations[:, 0], row[space.columns :])
                rows[:, : space.columns] = action_rows(space, chosen, draws, clip=True)
            path.append(simulation.move(rows[:, None]))
        return torch.cat(path, 1).double().numpy()

    @imagining()
    def as_env(
        self,
        like: gymnasium.Env[Any, Any] | None = None,
        *,
        max_steps: int | None = None,
        target: Any = None,
    ) -> WorldEnv:
        """An environment that starts where real episodes did, with their rewards and endings.

        Args:
            like: The real environment, whose spaces and time limit it then has.
            max_steps: The decisions in an episode; by default, as the real ones showed.
            target: For a reward that takes one; by default the agent's latest.
        """
        if max_steps is not None:
            checks.whole_number("max_steps", max_steps)
        if target is None and (targets := self._knowledge.recipe.targets) is not None:
            target = targets[-1].numpy().copy()
        self._task.target(target)  # refuses a bad one
        env = WorldEnv(self._world(), self._seen, like, max_steps)
        env.target = target
        return env

    def _inputs(self, actions: Tensor, disturbance: Any = None) -> Tensor:
        usual = latest_disturbance(self._task, self._seen)
        return with_disturbance(self._task, actions, usual if disturbance is None else disturbance)

    def _world(self) -> BaseWorld:
        if (world := self._knowledge.dynamics.world) is None:
            raise InputError("The agent has no world yet. Train it, or give it data and learn().")
        return world

    def _flat(self, given: Any) -> Tensor:
        """`[size]` or `[rows, size]`."""
        observations, missing = self._task.observations, has_memory(self._world())
        given = given.detach().cpu().numpy() if isinstance(given, Tensor) else given
        try:
            return observations.states(given, missing)
        except InputError:
            with suppress(InputError, TypeError):  # a list of dicts or tuples
                return torch.stack([observations.state(own, missing) for own in given])
            with suppress(InputError):
                return type(observations)({"shape": [observations.size]}).states(given, missing)
            raise

    def _batched(self, policy: Any, target: Any, start: Tensor) -> Callable[[Tensor, Tensor], Any]:
        """A function is given all draws at once, if a trial shows that it can take them."""
        aim, columns = {} if target is None else {"target": target}, self._task.actions.columns
        if isinstance(policy, nn.Module):
            policy = copy.deepcopy(policy)  # its memory belongs to the caller's episode
            getattr(policy, "reset", int)()
            weights = next(policy.parameters(), torch.zeros(0))
            if getattr(policy, "disturbance_size", 0):
                return lambda rows, measured: policy(rows, disturbance=measured, **aim)
            return lambda rows, _: policy(rows.to(weights), **aim)
        policy, count = partial(policy, **aim), max(len(start), columns) + 1
        with suppress(Exception):
            answer = np.asarray(policy(start.repeat(count, 1).numpy()))
            if len(answer) == count and answer.size == count * columns:
                return lambda rows, _: policy(rows.numpy().copy())
        return lambda rows, _: [
            np.ravel(policy(self._task.observations.shaped(row))) for row in rows
        ]
