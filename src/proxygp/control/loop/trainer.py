"""The model-based RL loop."""

from contextlib import closing
from dataclasses import asdict, dataclass
from typing import Any

import torch

from proxygp.control.agent import Agent
from proxygp.control.loop.agreement import compare_with_environment
from proxygp.control.loop.environments import Env, make_env, start
from proxygp.control.loop.episodes import evaluate, steps
from proxygp.control.settings import Schedule, TaskSettings


@dataclass
class Record:
    """One row of `episodes.csv`. Each transition is scored before the model learns from it."""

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
    information_gain: float | None = None


class Trainer:
    """Every random stream is a function of the seed and the episode's number.

    Runs that differ in other settings therefore share their random episodes and start states,
    and a run resumed between episodes draws what an unbroken one would.
    """

    def __init__(self, agent: Agent, env: Env, task: TaskSettings, schedule: Schedule) -> None:
        schedule.check()
        self.agent, self.env, self.task, self.schedule = agent, env, task, schedule
        self.records: list[Record] = []
        self.priors: list[dict[str, Any] | None] = []  # as they stood after each episode
        self.evaluations: list[dict[str, Any]] = []
        self._before_cut: dict[str, Any] | None = None
        agent.read(env.reset(seed=0)[0])  # refuses unusable functions before any episode

    @property
    def timesteps(self) -> int:
        return self.records[-1].timesteps if self.records else 0

    @property
    def prior(self) -> dict[str, Any] | None:
        return self.agent.dynamics.prior_report() if self.agent.dynamics else None

    def limit_reached(self) -> str | None:
        """The setting that ends the run, if one does."""
        schedule, goal = self.schedule, self.schedule.stop_at_reward
        if self.timesteps == schedule.max_timesteps:
            return "max_timesteps"
        whole = self.records[:-1] if self._before_cut else self.records
        if len(whole) >= schedule.episodes:
            return "its episodes"
        if goal is not None and any(r.policy == "planner" and r.reward >= goal for r in whole):
            return "stop_at_reward"
        return None

    def run_episode(self) -> Record:
        """Play the next episode, learning along the way and at its end."""
        if self._before_cut:  # an episode that max_timesteps cut short is played again, in full
            self.restore(self._before_cut)
        agent, schedule = self.agent, self.schedule
        before = self.state() if schedule.max_timesteps else None
        number, timesteps, total = len(self.records) + 1, self.timesteps, 0.0

        agent.reset()
        first = start(self.env, agent.seed, number)
        for step in steps(agent, self.env, first, agent.act, f"episode {number}"):
            agent.observe(*step[:-1])
            timesteps, total = timesteps + 1, total + step.reward
            cut = timesteps == schedule.max_timesteps and not step.last
            if step.last or cut:
                agent.learn()
            if schedule.evaluate_every and timesteps % schedule.evaluate_every == 0:
                self._evaluate(timesteps)
            if cut:
                self._before_cut = before
                break

        if number == max(1, agent.settings.random_episodes):
            seen = agent.experience.all()
            compare_with_environment(agent, seen.take(seen.episodes > 0), self.task.shaped_reward)
        self.records.append(self._record(number, timesteps, total))
        self.priors.append(self.prior)
        return self.records[-1]

    def state(self) -> dict[str, Any]:
        return {
            "agent": self.agent.state(),
            "records": [asdict(record) for record in self.records],
            "priors": list(self.priors),
            "evaluations": list(self.evaluations),
            "before_cut": self._before_cut,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.agent.restore(state["agent"])
        self.records = [Record(**record) for record in state["records"]]
        self.priors, self.evaluations = list(state["priors"]), list(state["evaluations"])
        self._before_cut = state["before_cut"]

    def _evaluate(self, timesteps: int) -> None:
        with closing(make_env(self.task)) as env:
            self.evaluations += [
                {"timesteps": timesteps} | evaluate(self.agent, env, number, self.agent.seed)
                for number in range(1, self.schedule.evaluation_episodes + 1)
            ]

    def _record(self, number: int, timesteps: int, reward: float) -> Record:
        tally = self.agent.tally
        record = Record(number, timesteps, "planner" if tally.planned else "random", reward)
        for name in ("tune_seconds", "fit_seconds", "plan_seconds", "fit_steps"):
            setattr(record, name, getattr(tally, name))
        if tally.scores:
            squares, covered, information = map(torch.cat, zip(*tally.scores, strict=True))
            record.model_rmse = float(squares.mean().sqrt())
            record.model_coverage = float(covered.mean())
            record.information_gain = float(information.sum())
        return record
