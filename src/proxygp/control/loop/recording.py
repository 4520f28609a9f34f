"""Episodes of evaluation with all their steps, in an environment or in a learned world."""

from collections.abc import Sequence
from copy import deepcopy
from itertools import accumulate
from typing import Any, NamedTuple

import gymnasium
import torch
from torch import Tensor

from proxygp.control.data.experience import Transitions
from proxygp.control.data.intake import read_reward
from proxygp.control.knowledge import Knowledge
from proxygp.control.loop.environments import Env
from proxygp.control.loop.episodes import evaluate
from proxygp.control.task.task import Task
from proxygp.control.worlds.environment import WorldEnv


class Played(NamedTuple):
    steps: Transitions
    targets: Sequence[Any] = ()  # of each decision


def play(knowledge: Knowledge, env: Env, number: int, seed: int) -> Played:
    """One episode of evaluation: by the policy alone, or by the planner where there is none."""
    policy = knowledge.module(knowledge.value) if knowledge.value else None
    recorder = _Recorder(env, knowledge.recipe.task)
    evaluate(knowledge, recorder, number, seed, policy)
    return recorder.played(number)


def decisions_in(env: Env, task: Task) -> int:
    """In an episode that reaches its time limit."""
    assert env.spec is not None and env.spec.max_episode_steps is not None
    return -(-env.spec.max_episode_steps // task.repeat)


def _given(info: dict[str, Any]) -> dict[str, Any]:
    return {name: deepcopy(info.get(name)) for name in ("target", "disturbance")}


class _Recorder(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Env, task: Task) -> None:
        super().__init__(env)
        self._task = task

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**arguments)
        self._rows: list[tuple[Tensor, ...]] = []
        self._states, self._infos = [self._task.observations.state(observation)], [_given(info)]
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        task, measured = self._task, self._infos[-1].get("disturbance")
        row = task.actions.row(action)
        if task.disturbances:  # one that is missing holds its last value
            last = self._rows[-1][0][len(row) :] if self._rows else torch.zeros(())
            now = last if measured is None else task.disturbance(measured)
            row = torch.cat([row, now.where(now.isfinite(), last)])
        observation, reward, terminated, _, info = result = self.env.step(action)
        self._rows.append((row, torch.tensor([read_reward(reward), bool(terminated)]).double()))
        self._states.append(self._task.observations.state(observation, missing=True))
        self._infos.append(_given(info))
        return result

    def played(self, number: int) -> Played:
        """With a row for each decision."""
        repeat, states = self._task.repeat, torch.stack(self._states)
        actions, outcomes = (torch.stack(part) for part in zip(*self._rows, strict=True))
        rewards, ended = torch.stack([held.sum(0) for held in outcomes.split(repeat)]).T
        rows = torch.arange(0, len(actions), repeat)
        after = states[(rows + repeat).clamp_max(len(actions))]
        steps = Transitions(0 * ended + number, states[rows], actions[rows], rewards, after, ended)
        given = (info.get("target") for info in self._infos)
        held: list[Any] = [*accumulate(given, lambda last, new: last if new is None else new)]
        return Played(steps, held[::repeat])


class Imagined(gymnasium.Wrapper[Any, Any, Any, Any]):
    """With a real episode's start, targets and disturbances. It counts simulator steps."""

    env: WorldEnv

    def __init__(self, env: WorldEnv, real: Played) -> None:
        super().__init__(env)
        self._start, self._targets = real.steps.states[0], real.targets or [None]
        self._measured = real.steps.actions[:, env.task.actions.columns :].numpy()

    def reset(self, *, seed: int | None = None, **_: Any) -> tuple[Any, dict[str, Any]]:
        options = {"observation": self.env.task.observations.shaped(self._start)}
        self._steps = 0
        info, self._shown = self._told(), self.env.reset(seed=seed, options=options)[0]
        return self._shown, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        self._steps, reward, terminated, truncated = self._steps + 1, 0.0, False, False
        if self._steps % self.env.task.repeat == 0:
            self._shown, reward, terminated, truncated, _ = self.env.step(action)
        return self._shown, reward, terminated, truncated, self._told()

    def _told(self) -> dict[str, Any]:
        """Sets the present decision's, and gives them as the real environment did."""
        env, row = self.env, self._steps // self.env.task.repeat
        env.target = self._targets[min(row, len(self._targets) - 1)]
        if env.task.disturbances:
            env.disturbance = self._measured[min(row, len(self._measured) - 1)]
        return {"target": env.target, "disturbance": env.disturbance}
