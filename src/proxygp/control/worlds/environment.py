"""A learned world as a Gymnasium environment."""

import copy
import math
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from proxygp.control.data.experience import Transitions
from proxygp.control.task.actions import Actions, Choices
from proxygp.control.task.observations import Layout
from proxygp.control.task.task import Task
from proxygp.control.worlds.base import BaseWorld
from proxygp.control.worlds.simulation import Simulation, episodes_in, imagining, states_along
from proxygp.errors import InputError

_USUAL_LIMIT = 1000  # simulator steps, where no episode has shown a time limit


class WorldEnv(gymnasium.Env[Any, Any]):
    """A step is one decision. `reset` takes the option `observation`.

    `target` and `disturbance` hold until they are set again, or given as options of `reset`.
    """

    def __init__(
        self,
        world: BaseWorld,
        seen: Transitions,
        like: gymnasium.Env[Any, Any] | None = None,
        max_steps: int | None = None,
    ) -> None:
        task, episodes = world.task, episodes_in(seen)
        self.world, self.task = world, task
        self.target: Any = None
        self.disturbance: Any = latest_disturbance(task, seen)
        self.observation_space = _observation_space(task.observations.layout)
        self.action_space = _action_space(task.actions)
        if like is not None:
            given = Task.of(like)
            own = task.observations.layout, task.actions.size
            if (given.observations.layout, given.actions.size) != own:
                raise InputError("like has other spaces than the agent's own environment.")
            self.observation_space, self.action_space = like.observation_space, like.action_space
        limit = like and like.spec and like.spec.max_episode_steps
        self.max_steps = max_steps or math.ceil((limit or _limit(episodes, task)) / task.repeat)
        self._starts = [own.states[0] for own in episodes if own.states[0].isfinite().all()]
        self._bounds: Any = spaces.flatten_space(self.observation_space)
        # Where the environment wraps an angle, so does this one.
        jumps = ((seen.next_states - seen.states).abs() > math.pi).any(0)
        self._wrapped = {
            i: -math.pi * bool((seen.states[:, i] < 0).any()) for i in task.angles if jumps[i]
        }
        self._simulation: Simulation | None = None

    @imagining()
    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        options = options or {}
        self.target, self._steps = options.get("target", self.target), 0
        self.disturbance = options.get("disturbance", self.disturbance)
        if "observation" in options:
            start = self.task.observations.state(options["observation"])
        elif self._starts:
            start = self._starts[self.np_random.integers(len(self._starts))]
        else:
            raise InputError('No episode was seen. Give reset(options={"observation": ...}).')
        noise = torch.Generator().manual_seed(int(self.np_random.integers(2**32)))
        rest = with_disturbance(self.task, self.task.actions.rest[None], self.disturbance)
        state = states_along(self.world, start[None], rest, torch.tensor([0]))
        self._simulation, self._last = Simulation(self.world, state, 1, noise), start
        return self._observation(), self._info()

    @imagining()
    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._simulation is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        rows = action_rows(self.task.actions, action, 1, clip=True)
        rows = with_disturbance(self.task, rows, self.disturbance)
        reward, ending = map(float, self._simulation.step(rows, self.task.target(self.target)))
        after, self._steps = self._simulation.observations[0, 0], self._steps + 1
        if not math.isfinite(after.sum() + reward):  # the world has run away
            return self._observation(), 0.0, False, True, self._info()
        self._last, ends = after, bool(self.np_random.random() < ending)
        return self._observation(), reward, ends, self._steps >= self.max_steps, self._info()

    def _observation(self) -> Any:
        state, space = self._last.clone(), self.observation_space
        for entry, low in self._wrapped.items():
            state[entry] = (state[entry] - low) % math.tau + low
        inside = torch.from_numpy(state.numpy().clip(self._bounds.low, self._bounds.high))
        # The round trip gives each part its space's type.
        return spaces.unflatten(space, spaces.flatten(space, self.task.observations.shaped(inside)))

    def _info(self) -> dict[str, Any]:
        given = {"target": self.target, "disturbance": self.disturbance}
        return {name: copy.copy(value) for name, value in given.items() if value is not None}


def action_rows(space: Actions, given: Any, count: int | None, clip: bool = False) -> Tensor:
    """`[count, columns]`. `clip` cuts continuous ones to their bounds, as simulators do."""
    try:
        given = given.detach().cpu().numpy() if isinstance(given, Tensor) else given
        array = np.array(given, dtype=np.float64)
        rows = torch.from_numpy(
            array.reshape(len(array) if count is None else count, space.columns)
        )
    except (TypeError, ValueError):
        shape = ["steps" if count is None else count, space.columns]
        raise InputError(f"The actions must be numbers of shape {shape}, not {given!r}.") from None
    if clip and not isinstance(space, Choices):
        rows = space.rows(space.points(rows)).double().where(space.outside(rows), rows)
    if len(wrong := rows[space.outside(rows).any(1)]):
        raise InputError(f"The action {wrong[0].tolist()} is outside the action space, {space}.")
    return rows


def with_disturbance(task: Task, actions: Tensor, given: Any) -> Tensor:
    """`given` is one for all rows, or one for each."""
    if given is None and not task.disturbances:
        return actions
    shared = isinstance(given, dict) or np.size(given) == task.disturbances
    each = [given] if shared or np.ndim(given) == 0 else np.array(given)
    measured = torch.stack([task.disturbance(own) for own in each])
    if len(measured) not in (1, len(actions)) or not measured.isfinite().all():
        raise InputError(f"Give one finite disturbance, or one for each of {len(actions)} steps.")
    return torch.cat([actions, measured.expand(len(actions), -1)], 1)


def latest_disturbance(task: Task, seen: Transitions) -> Any:
    return seen.actions[-1, task.actions.columns :].numpy().copy() if task.disturbances else None


def _limit(episodes: list[Transitions], task: Task) -> int:
    longest = max((own.size for own in episodes), default=0) * task.repeat
    timed_out = any(
        own.size * task.repeat == longest and not own.terminated[-1] for own in episodes
    )
    return longest if timed_out else max(longest, _USUAL_LIMIT)


def _action_space(actions: Actions) -> spaces.Space[Any]:
    layout = actions.layout
    if isinstance(actions, Choices):
        return spaces.Discrete(layout["count"], start=layout["start"])
    low, high = (np.array(layout[end], layout["dtype"]) for end in ("low", "high"))
    return spaces.Box(low, high, dtype=layout["dtype"])


def _observation_space(layout: Layout) -> spaces.Space[Any]:
    if "parts" in layout:
        parts = {key: _observation_space(part) for key, part in layout["parts"]}
        return spaces.Tuple(parts.values()) if 0 in parts else spaces.Dict(list(parts.items()))
    if "counts" not in layout:
        return spaces.Box(-np.inf, np.inf, tuple(layout["shape"]), np.float64)
    counts, starts = (np.reshape(layout[key], layout["shape"]) for key in ("counts", "starts"))
    if layout["shape"]:
        return spaces.MultiDiscrete(counts, start=starts)
    return spaces.Discrete(int(counts), start=int(starts))
