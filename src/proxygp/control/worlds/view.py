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
from proxygp.control.worlds.base import World
from proxygp.control.worlds.environment import WorldEnv, action_rows
from proxygp.control.worlds.simulation import Simulation, has_memory, imagining, states_along
from proxygp.errors import InputError
from proxygp.runtime import stream

Array = NDArray[np.float64]

_ROWS_AT_ONCE = 4096


class WorldView:
    """The world as it is now, which later learning does not change. A step is one decision.

    Observations are given as the environment gives them, or flat, and are returned flat.
    """

    def __init__(self, knowledge: Knowledge, seen: Transitions) -> None:
        self._knowledge, self._seen, self._task = knowledge, seen, knowledge.recipe.task

    @imagining()
    def predict(self, observations: Any, actions: Any) -> tuple[Array, Array]:
        """The mean and the calibrated deviation of the next observation, each `[rows, size]`.

        A world that reads history takes the rows as one episode's steps, in their order.
        """
        world, given = self._world(), self._flat(observations)
        rows = torch.atleast_2d(given)
        actions = action_rows(self._task.actions, actions, len(rows))
        if not len(rows):
            return rows.numpy(), rows.numpy().copy()
        states = states_along(world, rows, actions, torch.arange(len(rows)))
        chunks = (part.to(world.device).split(_ROWS_AT_ONCE) for part in (states, actions))
        mean, std = (
            torch.cat(parts)[:, : rows.shape[1]].reshape(given.shape).double().cpu().numpy()
            for parts in zip(*map(world.predicted, *chunks), strict=True)
        )
        return mean, std

    @imagining()
    def rollout(
        self,
        observation: Any,
        actions: Any,
        draws: int = 20,
        *,
        steps: int | None = None,
        seed: int = 0,
        past: tuple[Any, Any] | None = None,
        target: Any = None,
    ) -> Array:
        """Possible observations after each step, `[draws, steps, size]`. Endings are ignored.

        Args:
            observation: Where they start.
            actions: `[steps, size]`, or a policy: a function of one observation, or of flat ones
                `[draws, size]`, or a module such as `agent.policy()`.
            draws: How many paths are drawn.
            steps: How far a policy goes.
            seed: Fixes the draws.
            past: The episode's earlier observations and actions, for a world that reads history.
            target: For a policy that takes one.
        """
        checks.whole_number("draws", draws)
        checks.whole_number("seed", seed, 0, checks.MAX_SEED)
        world, start, space = self._world(), self._flat(observation), self._task.actions
        if start.dim() > 1:
            raise InputError(f"rollout starts from one observation, not from {len(start)}.")
        before = start[None][:0] if past is None else torch.atleast_2d(self._flat(past[0]))
        done = action_rows(space, [] if past is None else past[1], len(before))
        state = states_along(
            world, torch.cat([before, start[None]]), done, torch.tensor([len(done)])
        )
        simulation = Simulation(world, state, draws, stream(seed, "rollout"))
        if not callable(actions):
            plan = action_rows(space, actions, None)
            checks.whole_number("steps", len(plan) if steps is None else steps, 1, len(plan))
            path = [simulation.move(row[None]) for row in plan[:steps]]
        else:
            if steps is None:
                raise InputError("A policy does not say how far to go. Give steps=.")
            checks.whole_number("steps", steps)
            policy, path = self._batched(actions, target, start), []
            for _ in range(steps):
                rows = action_rows(space, policy(simulation.observations[:, 0]), draws, clip=True)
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
        return WorldEnv(self._world(), self._seen, like, max_steps, target)

    def _world(self) -> World:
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

    def _batched(self, policy: Any, target: Any, start: Tensor) -> Callable[[Tensor], Any]:
        """A function is given all draws at once, if a trial shows that it can take them."""
        aim, columns = {} if target is None else {"target": target}, self._task.actions.columns
        if isinstance(policy, nn.Module):
            policy = copy.deepcopy(policy)  # its memory belongs to the caller's episode
            getattr(policy, "reset", int)()
            weights = next(policy.parameters(), torch.zeros(0))
            return lambda rows: policy(rows.to(weights), **aim)
        policy, count = partial(policy, **aim), max(len(start), columns) + 1
        with suppress(Exception):
            answer = np.asarray(policy(start.repeat(count, 1).numpy()))
            if len(answer) == count and answer.size == count * columns:
                return lambda rows: policy(rows.numpy().copy())
        return lambda rows: [np.ravel(policy(self._task.observations.shaped(row))) for row in rows]
