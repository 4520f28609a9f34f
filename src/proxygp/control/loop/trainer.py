"""The model-based RL loop."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Self

from tqdm import tqdm

from proxygp import checks
from proxygp.control.knowledge import Knowledge
from proxygp.control.loop.agreement import compare_with_environment
from proxygp.control.loop.environments import Env, make_env, own_global_generators, start
from proxygp.control.loop.episodes import evaluate, steps
from proxygp.control.safety.watch import counts
from proxygp.control.settings import Schedule, TaskSettings
from proxygp.control.task.task import Task
from proxygp.control.worlds.known import KnownWorld
from proxygp.errors import InputError

if TYPE_CHECKING:
    from proxygp.control.agent import Agent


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
    finished: bool = True  # false if it was cut or stopped
    success: bool | None = None


class Trainer:
    """Every random stream is a function of the seed and the episode's number.

    Runs that differ in other settings therefore share their random episodes and start states,
    and a run resumed between episodes draws what an unbroken one would.
    """

    def __init__(self, agent: "Agent", env: Env, task: TaskSettings, schedule: Schedule) -> None:
        schedule.check()
        self.agent, self.env, self.task, self.schedule = agent, env, task, schedule
        self.records: list[Record] = []
        self.priors: list[dict[str, Any] | None] = []  # as they stood after each episode
        self.diagnostics: list[dict[str, float]] = []  # each episode's further metrics
        self.evaluations: list[dict[str, Any]] = []
        self._before_cut: dict[str, Any] | None = None
        self._evaluation_env: Env | None = None
        if schedule.episodes is None and schedule.max_timesteps:
            agent.expect(agent.experience.size + schedule.max_timesteps // agent.task.repeat)

    @property
    def timesteps(self) -> int:
        return self.records[-1].timesteps if self.records else 0

    @property
    def whole_episodes(self) -> list[Record]:
        return self.records[:-1] if self._before_cut else self.records

    @property
    def prior(self) -> dict[str, Any] | None:
        return self.agent.dynamics.prior_report

    def limit_reached(self) -> str | None:
        """The setting that ends the run, if one does."""
        schedule, goal = self.schedule, self.schedule.stop_at_reward
        if self.timesteps == schedule.max_timesteps:
            return "max_timesteps"
        whole = self.whole_episodes
        if len(whole) >= (schedule.episodes or math.inf):
            return "its episodes"
        if goal is not None and any(r.policy == "planner" and r.reward >= goal for r in whole):
            return "stop_at_reward"
        return None

    def run(self, progress: bool) -> Iterator[Record]:
        """Play episodes up to the limit. The bar counts steps, unless only episodes end the run."""
        total, unit = self.schedule.max_timesteps, "step"
        if total is None:
            total, unit = self.schedule.episodes, "episode"
        done = self.timesteps if unit == "step" else len(self.records)
        with tqdm(
            total=total, initial=done, unit=unit, smoothing=0.02, disable=not progress
        ) as bar:
            while not self.limit_reached():
                record = self.run_episode(lambda t: bar.update(t - bar.n if unit == "step" else 0))
                bar.set_postfix_str(f"reward {record.reward:.1f}", refresh=False)
                bar.update(0 if unit == "step" else record.episode - bar.n)
                yield record

    def run_episode(self, stepped: Callable[[int], object] = int) -> Record:
        """Play the next episode, learning along the way and at its end."""
        if self._before_cut:  # an episode that max_timesteps cut short is played again, in full
            self.restore(self._before_cut)
        agent, schedule, before = self.agent, self.schedule, self.snapshot()
        timesteps, total, due, success = self.timesteps, 0.0, {}, None
        agent.reset()
        first = start(self.env, agent.seed, agent.episode)
        for step in steps(agent.recipe, self.env, first, agent.act, f"episode {agent.episode}"):
            agent.observe(*step[:5])
            timesteps, total, success = timesteps + 1, total + step.reward, step.success
            stepped(timesteps)
            cut = timesteps == schedule.max_timesteps and not step.last
            if step.last or cut:
                agent.learn()
            if schedule.evaluate_every and timesteps % schedule.evaluate_every == 0:
                due[timesteps] = agent.knowledge
            if cut:
                self._before_cut = before.state()
                break
        # Only now, since the other environment may drive the same simulator.
        for at, knowledge in due.items():
            self._evaluate(at, knowledge)
        if agent.episode == max(1, agent.recipe.settings.random_episodes):
            self._check_functions()
        self._record(timesteps, total)
        self.records[-1].finished, self.records[-1].success = not cut, success
        return self.records[-1]

    def snapshot(self) -> Self:
        """The run as it is, to be saved later."""
        twin = copy.copy(self)
        twin.agent = self.agent.snapshot()
        for name in ("records", "priors", "diagnostics", "evaluations"):
            setattr(twin, name, list(getattr(self, name)))
        return twin

    def state(self) -> dict[str, Any]:
        return {
            "agent": self.agent.state(),
            "records": [asdict(record) for record in self.records],
            "priors": list(self.priors),
            "diagnostics": list(self.diagnostics),
            "evaluations": list(self.evaluations),
            "before_cut": self._before_cut,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.agent.restore(state["agent"])
        self.records = [Record(**record) for record in state["records"]]
        self.priors, self.evaluations = list(state["priors"]), list(state["evaluations"])
        self.diagnostics, self._before_cut = list(state["diagnostics"]), state["before_cut"]

    def close(self) -> None:
        for env in filter(None, (self._evaluation_env, self.env)):
            env.close()

    def _evaluate(self, timesteps: int, knowledge: Knowledge) -> None:
        env = self._evaluation_env = self._evaluation_env or make_env(self.task)
        self.evaluations += [
            {"timesteps": timesteps} | evaluate(knowledge, env, number, self.agent.seed)
            for number in range(1, self.schedule.evaluation_episodes + 1)
        ]

    def _check_functions(self) -> None:
        agent, seen = self.agent, self.agent.experience.all()
        # A plant's rewards are paid on its true state, which noisy readings must disagree with.
        if not agent.recipe.history and (played := seen.take(seen.episodes > 0).whole()).size:
            world = agent.dynamics.world or KnownWorld(agent.task, agent.dynamics.device)
            compare_with_environment(world, played, self.task.shaped_reward)

    def _record(self, timesteps: int, reward: float) -> None:
        measured = self.agent.tally.summary()
        policy = "fallback" if self.agent.task.fallback else "random"
        policy = "planner" if "plan_seconds" in measured else policy
        record = Record(self.agent.episode, timesteps, policy, reward)
        for name in ("tune_seconds", "fit_seconds", "plan_seconds"):
            setattr(record, name, measured.pop(name, 0.0))
        record.fit_steps = round(measured.pop("fit_steps", 0))
        if "squared_error" in measured:
            record.model_rmse = math.sqrt(measured.pop("squared_error"))
            record.model_coverage = measured.pop("covered")
            record.information_gain = measured.pop("information")
        self.records.append(record)
        self.priors.append(self.prior)
        self.diagnostics.append(measured | self.counts(record.episode))

    def counts(self, episode: int) -> dict[str, int]:
        own = counts(event for event in self.agent.events if event.episode == episode)
        return {name: own[name] for name in self.agent.recipe.counted}


def train(
    agent: "Agent",
    env: Env,
    timesteps: int,
    callback: Callable[[dict[str, Any]], bool | None] | None,
    progress: bool,
) -> None:
    """`Agent.train`. Its reward function is taken to be shaped as its user meant."""
    checks.whole_number("timesteps", timesteps)
    if callback is not None and not callable(callback):
        raise InputError(f"callback must be a function of an episode's record, not {callback!r}.")
    given, own = Task.of(env), agent.task
    if (given.observations.layout, given.actions.size) != (
        own.observations.layout,
        own.actions.size,
    ):
        raise InputError("env has other spaces than the environment that this agent was made for.")
    trainer = Trainer(
        agent, env, TaskSettings("", shaped_reward=True), Schedule(max_timesteps=timesteps)
    )
    with own_global_generators():
        for record in trainer.run(progress):
            if (
                callback is not None
                and callback(asdict(record) | trainer.counts(record.episode)) is False
            ):
                break
