"""The model-based RL loop: act for an episode, then retrain on everything seen."""

import random
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch
from torch import Tensor

from proxygp.control.agreement import compare_dynamics, compare_reward
from proxygp.control.dynamics import LearnedDynamics, true_rollout
from proxygp.control.planners import Planner
from proxygp.control.returns import planned_returns, to_action_box
from proxygp.control.task import Task
from proxygp.errors import InputError, RunError
from proxygp.model.model import Model
from proxygp.posteriors.anchored.native import has_fast_path
from proxygp.runtime import serial_torch, stream, stream_seed


class Episode(NamedTuple):
    """`states` has one row more than `actions` and `rewards`."""

    states: Tensor
    actions: Tensor
    rewards: Tensor

    def transitions(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.states[:-1], self.actions, self.states[1:]


@dataclass
class Record:
    """One row of `episodes.csv`. The model is assessed before it trains on the episode."""

    episode: int
    timesteps: int
    policy: str
    reward: float
    tune_seconds: float = 0.0
    fit_seconds: float = 0.0
    plan_seconds: float = 0.0
    fit_steps: int = 0
    model_rmse: float | None = None
    model_coverage: float | None = None


class Trainer:
    """Every random stream is a function of the seed and the episode's number.

    Runs that differ in other settings therefore share their random episodes and start states,
    and a run resumed between episodes draws what an unbroken one would.
    """

    def __init__(
        self,
        task: Task,
        planner: Planner,
        model: LearnedDynamics | None,
        *,
        seed: int,
        random_episodes: int,
        sampled: bool,
    ) -> None:
        """With no `model`, plans on the task's true dynamics."""
        self.task, self.planner, self.model = task, planner, model
        self.seed, self.random_episodes, self.sampled = seed, random_episodes, sampled
        self.episodes: list[Episode] = []
        self.records: list[Record] = []
        self.priors: list[dict[str, Any] | None] = []  # as they stood after each episode
        if model is None and task.dynamics is None:
            raise InputError(
                "planner.dynamics=true needs batched dynamics, which this environment lacks. "
                "Set env.dynamics=module.function, or use planner.dynamics=learned."
            )

    @property
    def prior(self) -> dict[str, Any] | None:
        tuning = self.model.model.tuning if self.model else None
        return tuning.report() if tuning else None

    def run_episode(self) -> Record:
        """Play the next episode, and learn from it."""
        # Only the plain networks have tensors large enough to gain from PyTorch's threads.
        with nullcontext() if self._uses_plain_networks() else serial_torch():
            return self._run_episode()

    def _run_episode(self) -> Record:
        number = len(self.episodes) + 1
        planned = number > self.random_episodes
        episode, seconds = self._play(number, self._policy(number, planned))
        self.episodes.append(episode)
        record = Record(
            number,
            sum(len(past.rewards) for past in self.episodes),
            "planner" if planned else "random",
            float(episode.rewards.sum()),
            plan_seconds=seconds if planned else 0.0,
        )
        if number == max(1, self.random_episodes):
            transitions = _joined(self.episodes)
            rewards = torch.cat([past.rewards for past in self.episodes])
            compare_reward(self.task, transitions, rewards)
            if self.model is None:
                compare_dynamics(self.task, transitions)
        if self.model is not None and number >= self.random_episodes:
            if planned:
                record.model_rmse, record.model_coverage = self.model.assess(*episode.transitions())
            self.model.learn(*_joined([episode] if planned else self.episodes))
            model = self.model.model
            record.tune_seconds, record.fit_seconds = model.tune_seconds, model.fit_seconds
            record.fit_steps = model.posterior.steps
        self.records.append(record)
        self.priors.append(self.prior)
        return record

    def reset(self, env: gymnasium.Env[Any, Any], number: int) -> Any:
        """Put `env` at the start of episode `number`, and return the observation."""
        # Some environments draw from the global generators instead of their own.
        shared_seed = stream_seed(self.seed, "global", number)
        for seed_global in (random.seed, np.random.seed, torch.manual_seed):
            seed_global(shared_seed)
        return env.reset(seed=stream_seed(self.seed, "start", number))[0]

    def state(self) -> dict[str, Any]:
        return {
            "episodes": [episode._asdict() for episode in self.episodes],
            "records": [asdict(record) for record in self.records],
            "priors": self.priors,
            "model": self.model.model.state() if self.model and self.prior else None,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.episodes = [Episode(**episode) for episode in state["episodes"]]
        self.records = [Record(**record) for record in state["records"]]
        self.priors = list(state["priors"])
        if self.model is not None and state["model"] is not None:
            self.model.model = Model.from_state(state["model"], str(self.task.device))

    def _uses_plain_networks(self) -> bool:
        if self.model is None:
            return False
        model = self.model.model
        return not (model.settings.compiled and has_fast_path(model.posterior.architecture))

    def _policy(self, number: int, planned: bool) -> Callable[[Tensor], Tensor]:
        task, generator = self.task, stream(self.seed, "actions", number)
        if not planned:
            return lambda state: 2 * torch.rand(len(task.low), generator=generator) - 1
        if self.model is not None:
            rollout = self.model.rollout(self.sampled)
        else:
            assert task.dynamics is not None
            rollout = true_rollout(task.dynamics)
        act = self.planner.policy(len(task.low), generator)
        return lambda state: act(partial(planned_returns, task, rollout, state))

    def _play(self, number: int, policy: Callable[[Tensor], Tensor]) -> tuple[Episode, float]:
        env, space, size = self.task.env, self.task.action_space, self.task.state_size
        observation = self.reset(env, number)
        states, actions, rewards = [_checked(observation, "observation", size, number, 0)], [], []
        seconds, done = 0.0, False
        while not done:
            started = time.perf_counter()
            with torch.no_grad():
                action = to_action_box(self.task, policy(states[-1])).numpy().astype(space.dtype)
            seconds += time.perf_counter() - started
            action = action.clip(space.low, space.high)  # rounding can land just outside
            actions.append(torch.tensor(action, dtype=torch.float64))
            observation, reward, terminated, truncated, _ = env.step(action)
            states.append(_checked(observation, "observation", size, number, len(actions)))
            rewards.append(_checked(reward, "reward", 1, number, len(actions))[0])
            done = terminated or truncated
        return Episode(*(torch.stack(part) for part in (states, actions, rewards))), seconds


def _joined(episodes: list[Episode]) -> list[Tensor]:
    return [torch.cat(parts) for parts in zip(*(e.transitions() for e in episodes), strict=True)]


def _checked(value: Any, what: str, size: int, episode: int, step: int) -> Tensor:
    result = torch.from_numpy(np.array(value, dtype=np.float64)).flatten()
    if len(result) != size or not result.isfinite().all():
        problem = f"a NaN or infinite {what}"
        if len(result) != size:
            problem = f"{len(result)} numbers in place of {size} as its {what}"
        raise RunError(
            f"The environment returned {problem} at step {step} of episode {episode}: {value}. "
            "Earlier episodes are saved."
        )
    return result
