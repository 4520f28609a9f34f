"""The model-based RL loop."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any, Generic, Self, TypeVar

import torch
from torch import Tensor
from tqdm import tqdm

from proxygp import checks
from proxygp.control.knowledge import Knowledge
from proxygp.control.loop.agreement import compare_with_environment
from proxygp.control.loop.environments import Env, make_env, own_global_generators, start
from proxygp.control.loop.episodes import Step, evaluate, steps
from proxygp.control.loop.player import Player
from proxygp.control.loop.schedule import Schedule
from proxygp.control.loop.wrappers import State, Wrappers
from proxygp.control.safety.watch import counts
from proxygp.control.settings import TaskSettings
from proxygp.control.task.actions import Actions
from proxygp.control.task.task import Task
from proxygp.errors import InputError

AgentT = TypeVar("AgentT", bound=Player)
_same = partial(torch.allclose, rtol=0, atol=0, equal_nan=True)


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
    finished: bool = False  # whether the environment ended it
    success: bool | None = None


@dataclass
class _Attempt:
    """An episode in progress."""

    before: "Trainer"  # the run as the episode began
    cut: "Trainer | None" = None  # the run with an earlier attempt, while this one retraces it
    steps: list[Step] = field(default_factory=list)

    def starts_alike(self, state: Tensor) -> bool:
        assert self.cut is not None
        earlier = self.cut.agent.experience.all().states[self.before.agent.experience.size :]
        return not len(earlier) or earlier[0].equal(state)

    def repeats(self, agent: Player) -> bool:
        """Whether the earlier attempt had the latest step too. Its last one clears `cut`."""
        assert self.cut is not None
        old, first = self.cut.agent, len(self.before.agent.events)
        rows = min(old.experience.size, agent.experience.size)
        then, now = (own.experience.all().take(slice(rows - 1, rows)) for own in (old, agent))
        events = zip(old.events[first:], agent.events[first:], strict=False)
        if not all(map(_same, then, now)) or any(a != b for a, b in events):
            return False
        if self.before.timesteps + len(self.steps) >= self.cut.timesteps:
            self.cut = None
        return self.cut is None or not self.steps[-1].last


class Trainer(Generic[AgentT]):
    """Every random stream is a function of the seed and the episode's number.

    Runs that differ in other settings therefore share their random episodes and start states,
    and a run resumed between episodes draws what an unbroken one would.

    An episode that was cut or stopped is played again when the run goes on. A simulator repeats
    it, so the run equals an unbroken one. Hardware does not, and then both episodes are kept.
    """

    def __init__(self, agent: AgentT, env: Env, task: TaskSettings, schedule: Schedule) -> None:
        schedule.check()
        self.agent, self.env, self.task, self.schedule = agent, env, task, schedule
        self.records: list[Record] = []
        self.priors: list[dict[str, Any] | None] = []  # as they stood after each episode
        self.diagnostics: list[dict[str, float]] = []  # each episode's further metrics
        self.evaluations: list[dict[str, Any]] = []
        self.updates = 0  # on logged transitions
        self.wrappers = Wrappers(env)
        # The latest progress, which is fit to be saved however `run` ends.
        self.settled: Trainer[AgentT] | None = None
        self._wrapped: State | None = None  # a snapshot's copy of the wrappers' state
        self._before_cut: dict[str, Any] | None = None
        self._stopped = False  # within the last episode, and not by `max_timesteps`
        self._evaluation: tuple[Env, Wrappers] | None = None
        if schedule.episodes is None and schedule.max_timesteps:
            agent.expect(agent.experience.size + schedule.max_timesteps // agent.recipe.task.repeat)

    @property
    def timesteps(self) -> int:
        return self.records[-1].timesteps if self.records else 0

    @property
    def whole_episodes(self) -> list[Record]:
        """The records that will not change. Some may be unfinished."""
        return self.records[:-1] if self._before_cut else self.records

    @property
    def prior(self) -> dict[str, Any] | None:
        return self.agent.knowledge.dynamics.prior_report

    def limit_reached(self) -> str | None:
        """The setting that ends the run, if one does."""
        schedule, goal = self.schedule, self.schedule.stop_at_reward
        if self._stopped or self.updates < schedule.first_updates:
            return None
        if schedule.max_timesteps is not None and self.timesteps >= schedule.max_timesteps:
            return "max_timesteps"
        whole = [record for record in self.whole_episodes if record.finished]
        if len(whole) >= (schedule.episodes or math.inf):
            return "its episodes"
        if goal is not None and any(r.policy == "planner" and r.reward >= goal for r in whole):
            return "stop_at_reward"
        return None

    def run(self, progress: bool) -> Iterator[Record | None]:
        """Go on to the limit, pausing after the updates on logs and after each episode."""
        if self.updates < self.schedule.first_updates:
            self._learn_from_logs()
            yield None
        total, unit = self.schedule.max_timesteps, "step"
        if total is None:
            total, unit = self.schedule.episodes, "episode"
        done = self.timesteps if unit == "step" else len(self.whole_episodes)
        hidden = not (progress and total)
        with tqdm(total=total, initial=done, unit=unit, smoothing=0.02, disable=hidden) as bar:
            while not self.limit_reached():
                record = self.run_episode(lambda t: bar.update(t - bar.n if unit == "step" else 0))
                bar.set_postfix_str(f"reward {record.reward:.1f}", refresh=False)
                bar.update(0 if unit == "step" else record.episode - bar.n)
                yield record

    def run_episode(self, stepped: Callable[[int], object] = int) -> Record:
        """Play the next episode, learning along the way and at its end."""
        attempt = _Attempt(self.snapshot())
        if self._before_cut:
            self.restore(self._before_cut)
            attempt = _Attempt(self.snapshot(), cut=attempt.before)
        try:
            self._play(attempt, stepped)
            self._settle(attempt, stopped=False)
        except BaseException:
            # A repeat of what is kept already adds nothing.
            reported = len(self.agent.events) > len(attempt.before.agent.events)
            if attempt.cut is None and (attempt.steps or reported):
                self._settle(attempt, stopped=True)
            raise
        return self.records[-1]

    def snapshot(self) -> Self:
        """The run as it is, to be saved later."""
        twin = copy.copy(self)
        twin.agent, twin._wrapped, twin.settled = self.agent.snapshot(), self.wrappers.state(), None
        return twin

    def state(self) -> dict[str, Any]:
        return {
            "agent": self.agent.state(),
            "records": [asdict(record) for record in self.records],
            "priors": self.priors,
            "diagnostics": self.diagnostics,
            "evaluations": self.evaluations,
            "updates": self.updates,
            "wrappers": self.wrappers.state() if self._wrapped is None else self._wrapped,
            "before_cut": self._before_cut,
            "stopped": self._stopped,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.agent.restore(state["agent"])
        self.wrappers.restore(state["wrappers"])
        self.records = [Record(**record) for record in state["records"]]
        self.priors, self.diagnostics = state["priors"], state["diagnostics"]
        self.evaluations, self.updates = state["evaluations"], state["updates"]
        self._before_cut, self._stopped = state["before_cut"], state["stopped"]

    def close(self) -> None:
        if self._evaluation:
            self._evaluation[0].close()
        self.env.close()

    def _learn_from_logs(self) -> None:
        self._before_cut, self._stopped = None, False  # no replay could match after these updates
        self.agent.learn(updates=self.schedule.first_updates - self.updates)
        self.updates = self.schedule.first_updates
        if self.schedule.evaluate_every:
            self._evaluate(self.timesteps, self.agent.knowledge, self.wrappers.state())
        self.settled = self.snapshot()

    def _play(self, attempt: "_Attempt", stepped: Callable[[int], object]) -> None:
        agent, schedule, due = self.agent, self.schedule, {}
        agent.reset()
        first = start(self.env, agent.seed, agent.episode)
        if attempt.cut and not attempt.starts_alike(agent.read(first[0])):
            self._keep_cut(attempt)
            if self.limit_reached():  # it was stopped in its very last update
                agent.update()
                return
        for step in steps(agent.recipe, self.env, first, agent.act, f"episode {agent.episode}"):
            attempt.steps.append(step)
            agent.observe(*step[:5], **step.measured)
            if attempt.cut and not attempt.repeats(agent):
                self._keep_cut(attempt)
            stepped(timesteps := self.timesteps + len(attempt.steps))
            last = step.last or timesteps >= (schedule.max_timesteps or math.inf)
            if last:
                agent.update()
            if schedule.evaluate_every and timesteps % schedule.evaluate_every == 0:
                due[timesteps] = agent.knowledge, self.wrappers.state()
            if last:
                break
        # Only now, since the other environment may drive the same simulator.
        for at, then in due.items():
            self._evaluate(at, *then)
        compare_with_environment(
            agent.recipe, agent.knowledge.dynamics, agent.experience.all(), agent.episode
        )

    def _keep_cut(self, attempt: "_Attempt") -> None:
        """The replay has turned out otherwise, so it becomes the episode after the cut one."""
        assert attempt.cut is not None
        agent, events = self.agent, self.agent.events[len(attempt.before.agent.events) :]
        self.restore(attempt.cut.state() | {"before_cut": None, "stopped": False})
        attempt.before = self.settled = self.snapshot()
        if attempt.steps or not self.limit_reached():
            agent.reset()
        for step in attempt.steps:
            agent.observe(*step[:5], **step.measured)
        moved = [event._replace(episode=agent.episode) for event in events]
        agent.events[len(attempt.before.agent.events) :], attempt.cut = moved, None

    def _evaluate(self, timesteps: int, knowledge: Knowledge, wrapped: State) -> None:
        if self._evaluation is None:
            self._evaluation = (env := make_env(self.task)), Wrappers(env)
            if wrapped:  # its wrappers may set themselves up as they are first reset
                start(env, self.agent.seed, 0)
        env, wrappers = self._evaluation
        self.evaluations = [row for row in self.evaluations if row["timesteps"] != timesteps]
        for number in range(1, self.schedule.evaluation_episodes + 1):
            wrappers.restore(wrapped, frozen=True)
            row = evaluate(knowledge, env, number, self.agent.seed)
            self.evaluations.append({"timesteps": timesteps} | row)

    def _settle(self, attempt: "_Attempt", stopped: bool) -> None:
        """Record the episode. Snapshots share the lists, so they are replaced and never changed."""
        before, played = attempt.before, attempt.steps
        if played or stopped:
            measured = self.agent.tally.summary()
            record = self._record(before.timesteps, played, measured)
            self.records, self.priors = [*before.records, record], [*before.priors, self.prior]
            self.diagnostics = [*before.diagnostics, measured | self.counts(record.episode)]
            self._before_cut = None if record.finished and not stopped else before.state()
            self._stopped = stopped
        self.settled = self.snapshot()

    def _record(self, timesteps: int, played: list[Step], measured: dict[str, float]) -> Record:
        """It takes its own columns out of `measured`."""
        policy = "fallback" if self.agent.recipe.task.fallback else "random"
        policy = "planner" if "plan_seconds" in measured else policy
        reward = sum((step.reward for step in played), 0.0)
        record = Record(self.agent.episode, timesteps + len(played), policy, reward)
        if played:
            record.finished, record.success = played[-1].last, played[-1].success
        for name in ("tune_seconds", "fit_seconds", "plan_seconds"):
            setattr(record, name, measured.pop(name, 0.0))
        record.fit_steps = round(measured.pop("fit_steps", 0))
        if "squared_error" in measured:
            record.model_rmse = math.sqrt(measured.pop("squared_error"))
            record.model_coverage = measured.pop("covered")
            record.information_gain = measured.pop("information")
        return record

    def counts(self, episode: int) -> dict[str, int]:
        own = counts(event for event in self.agent.events if event.episode == episode)
        return {name: own[name] for name in self.agent.recipe.counted}


def refuse_other_spaces(task: Task, learned: dict[str, Any]) -> None:
    """`learned` is the state of an agent's task. Format 1 did not keep its spaces."""
    if "actions" in learned and (task.observations.layout, task.actions.size) != (
        learned["observations"],
        Actions.from_layout(learned["actions"]).size,
    ):
        raise InputError("env has other spaces than the environment that this agent was made for.")


def train(
    agent: Player,
    env: Env,
    timesteps: int,
    callback: Callable[[dict[str, Any]], bool | None] | None,
    progress: bool,
) -> None:
    """`Agent.train`."""
    checks.whole_number("timesteps", timesteps)
    if callback is not None and not callable(callback):
        raise InputError(f"callback must be a function of an episode's record, not {callback!r}.")
    refuse_other_spaces(Task.of(env), agent.recipe.task.state())
    trainer = Trainer(agent, env, TaskSettings(""), Schedule(max_timesteps=timesteps))
    with own_global_generators():
        for record in filter(None, trainer.run(progress)):
            row = asdict(record) | trainer.counts(record.episode)
            if callback is not None and callback(row) is False:
                break
