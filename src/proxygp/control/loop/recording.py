"""Episodes of evaluation with all their steps, in an environment or in a learned world."""

from collections.abc import Sequence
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
    infos: Sequence[dict[str, Any]] = ()  # what the environment said before each decision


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


class _Recorder(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Env, task: Task) -> None:
        super().__init__(env)
        self._task = task

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**arguments)
        self._rows: list[tuple[Tensor, ...]] = []
        self._states, self._infos = [self._task.observations.state(observation)], [dict(info)]
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        row = self._task.actions.row(action)
        observation, reward, terminated, _, info = result = self.env.step(action)
        self._rows.append((row, torch.tensor([read_reward(reward), bool(terminated)]).double()))
        self._states.append(self._task.observations.state(observation, missing=True))
        self._infos.append(dict(info))
        return result

    def played(self, number: int) -> Played:
        """With a row for each decision."""
        repeat, states = self._task.repeat, torch.stack(self._states)
        actions, outcomes = (torch.stack(part) for part in zip(*self._rows, strict=True))
        rewards, ended = torch.stack([held.sum(0) for held in outcomes.split(repeat)]).T
        rows = torch.arange(0, len(actions), repeat)
        after = states[(rows + repeat).clamp_max(len(actions))]
        steps = Transitions(0 * ended + number, states[rows], actions[rows], rewards, after, ended)
        return Played(steps, self._infos[::repeat])


class Imagined(gymnasium.Wrapper[Any, Any, Any, Any]):
    """A real episode's start and targets. It counts simulator steps, as an agent does."""

    env: WorldEnv

    def __init__(self, env: WorldEnv, real: Played) -> None:
        super().__init__(env)
        self._start, self._infos = real.steps.states[0], real.infos or [{}]

    def reset(self, *, seed: int | None = None, **_: Any) -> tuple[Any, dict[str, Any]]:
        options = {"observation": self.env.task.observations.shaped(self._start)}
        self._steps, (self._shown, _) = 0, self.env.reset(seed=seed, options=options)
        return self._shown, self._infos[0]

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        repeat, outcome = self.env.task.repeat, [0.0, False, False]
        self.env.target, self._steps = self._info().get("target"), self._steps + 1
        if self._steps % repeat == 0:
            self._shown, *outcome, _ = self.env.step(action)
        return self._shown, outcome[0], bool(outcome[1]), bool(outcome[2]), self._info()

    def _info(self) -> dict[str, Any]:
        return self._infos[min(self._steps // self.env.task.repeat, len(self._infos) - 1)]
