"""An agent that plans on a model of its environment, and learns that model as it acts."""

import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import gymnasium
import numpy as np
import torch
from torch import Tensor

from proxygp.control.actor import Actor
from proxygp.control.data.experience import Experience, Transitions
from proxygp.control.data.transitions_file import read_transitions
from proxygp.control.keywords import sorted_keywords
from proxygp.control.loop.environments import make_env
from proxygp.control.objective.objective import Objective
from proxygp.control.planners import Planner
from proxygp.control.planners.base import Sampling
from proxygp.control.planners.choice import planner_keys
from proxygp.control.settings import TaskSettings
from proxygp.control.task.task import Given, Task
from proxygp.control.world.posterior import LearnedDynamics, Scores
from proxygp.errors import InputError
from proxygp.memory import require_memory
from proxygp.runtime import resolve_device, serial_torch, standard_defaults, stream
from proxygp.settings import Settings
from proxygp.storage import PathLike, read_state, write_state


@dataclass
class Tally:
    """What an agent has done since its last `reset`."""

    planned: bool = False
    plan_seconds: float = 0.0
    tune_seconds: float = 0.0
    fit_seconds: float = 0.0
    fit_steps: int = 0
    scores: list[Scores] = field(default_factory=list)


class Agent:
    """Model-based RL: call `reset` as each episode starts, then `act` and `observe` at each step.

    Args:
        env: A Gymnasium environment. Only its spaces are read.
        reward: A batched torch function of `(state, action, next_state)`; learned if None.
        seed: Fixes the model and the actions.
        termination: A batched function of the next state. Learned if `reward` is.
        dynamics: A batched function of `(state, action)`, to plan on in place of a model.
        planner: A `Planner`, a built-in one's name, or a mapping of the `planner.*` keys.
        model: An unfitted `Regressor`, whose settings the model takes, with short updates.
        angles: The entries of the state that are angles.
        data: A `transitions.csv` to start from.
        settings: Keys of `proxygp train`, such as `explore`, `learn_every`, `horizon` and `paths`,
            and parameters of `Regressor`, such as `posterior`.
    """

    @standard_defaults()
    def __init__(
        self,
        env: gymnasium.Env[Any, Any] | Task,
        reward: Given = None,
        seed: int = 0,
        *,
        termination: Given = None,
        dynamics: Given = None,
        planner: Planner | str | Mapping[str, Any] | None = None,
        model: Settings | None = None,
        angles: Sequence[int] = (),
        data: PathLike | None = None,
        **settings: Any,
    ) -> None:
        functions = {"reward": reward, "termination": termination, "dynamics": dynamics}
        self.task = task = env if isinstance(env, Task) else Task.of(env, angles, **functions)
        if task.dynamics is not None and (task.reward is None or task.learns_termination):
            raise InputError(
                "Planning on the true dynamics learns nothing, so it needs env.reward as a "
                "function, and env.termination as one or not at all."
            )
        self.settings, self.planner, self._model = sorted_keywords(settings, planner, model, seed)
        self.seed = seed
        self.dynamics = None if task.dynamics else LearnedDynamics(self._model, task, self.settings)
        self._require_memory()
        self.experience = Experience(task.observations.size, task.actions.columns)
        self.episode, self.tally = 0, Tally()
        self._actor: Actor | None = None
        self._objective: Objective | None = None
        self._functions_tried = False
        if data is not None:
            self.experience.add(read_transitions(data, task))

    @property
    def device(self) -> torch.device:
        """Where plans are scored."""
        if self.dynamics is not None:
            return self.dynamics.model.posterior.device
        return resolve_device(self._model.device, cpu_is_faster=True)

    @standard_defaults()
    def reset(self) -> None:
        """Start an episode."""
        self.tally = Tally()
        self.learn()
        self.episode += 1
        self._actor = self.actor(stream(self.seed, "actions", self.episode))

    @standard_defaults()
    def act(self, observation: Any, explore: bool = True) -> Any:
        """The next action. Without `explore`, it is random only if nothing has been learned."""
        state = self.read(observation)
        if self._actor is None:
            self.reset()
        assert self._actor is not None
        started = time.perf_counter()
        warming_up = explore and self.episode <= self.settings.random_episodes
        objective = None if warming_up else self.objective()
        action = self._actor.act(state, objective, explore)
        if objective is not None:
            self.tally.planned = True
            self.tally.plan_seconds += time.perf_counter() - started
        return action

    @standard_defaults()
    def observe(
        self,
        observation: Any,
        action: Any,
        reward: Any,
        next_observation: Any,
        terminated: bool = False,
    ) -> None:
        """Keep one transition, and learn if that is due. A time limit is no termination."""
        step = (
            torch.tensor(float(max(1, self.episode))),
            self.read(observation),
            self.task.actions.row(action),
            read_reward(reward),
            self.read(next_observation),
            torch.tensor(float(bool(terminated))),
        )
        self.experience.add(Transitions(*(part.double()[None] for part in step)))
        if self.dynamics is not None and self.episode > self.settings.random_episodes:
            every = self.settings.learn_every
            if not self.dynamics.rows or (every and self.experience.size % every == 0):
                self.learn()

    @standard_defaults()
    def learn(self) -> None:
        """Bring the model up to date now, unless the random start is still going on."""
        dynamics, settings = self.dynamics, self.settings
        if dynamics is None or dynamics.rows == self.experience.size:
            return
        too_few = not settings.random_episodes and self.experience.size < settings.random_steps
        if too_few or self.episode < settings.random_episodes:
            return
        # The compiled kernels keep the threads, and their results do not depend on how many.
        with nullcontext() if dynamics.rows and not dynamics.rollouts.compiled else serial_torch():
            scores = dynamics.learn(self.experience.all())
        self._objective = None
        self.tally.scores += [scores] if scores else []
        self.tally.tune_seconds += dynamics.model.tune_seconds
        self.tally.fit_seconds += dynamics.model.fit_seconds
        self.tally.fit_steps += dynamics.model.posterior.steps

    @standard_defaults()
    def predict(
        self,
        observation: Any,
        state: list[Actor] | None = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[Any, list[Actor]]:
        """Actions for one observation or a batch, as Stable-Baselines3 asks. None is kept.

        The second result holds the plans in progress: pass it back as `state` to refine them.
        """
        states = self.task.observations.states(observation)
        batch = torch.atleast_2d(states)
        starts = np.ravel([False] * len(batch) if episode_start is None else episode_start)
        if len(starts) != len(batch) or (state is not None and len(state) != len(batch)):
            raise InputError(f"state and episode_start must each have {len(batch)} entries.")
        self._try_functions(batch[0])
        if self.objective() is None:
            self.learn()  # from any transitions that were logged or observed before a first episode
        actors = [
            self.actor(stream(self.seed, "predict")) if state is None or start else state[i]
            for i, start in enumerate(starts)
        ]
        actions = [
            actor.act(row, self.objective(), explore=not deterministic)
            for actor, row in zip(actors, batch, strict=True)
        ]
        return np.stack(actions) if states.dim() > 1 else actions[0], actors

    @standard_defaults()
    def save(self, path: PathLike) -> None:
        write_state(path, "agent", {"agent": self.state()})

    @classmethod
    @standard_defaults()
    def load(
        cls,
        path: PathLike,
        reward: Given = None,
        *,
        termination: Given = None,
        dynamics: Given = None,
        planner: Planner | str | Mapping[str, Any] | None = None,
        env: gymnasium.Env[Any, Any] | None = None,
        device: str = "auto",
    ) -> Self:
        """From `save`'s file or a run's directory. Pass any functions and planner of your own.

        `env` is needed only for a run of format 1 on an environment of your own.
        """
        if Path(path).is_dir():
            checkpoint = read_state(Path(path, "checkpoint.pt"), "checkpoint")
            state = checkpoint["trainer"]["agent"]
            if "actions" not in state["task"]:
                state["task"] = _spaces(env, checkpoint["origin"]["config"]["env"]) | state["task"]
        else:
            state = read_state(path, "agent")["agent"]
        if planner is None and state["planner"] is None:
            raise InputError(
                "This agent had your own planner, and a file holds no code. Pass it again: "
                "Agent.load(path, planner=...)."
            )
        given = {"reward": reward, "termination": termination, "dynamics": dynamics}
        task, model = Task.from_state(state["task"], **given), state["model"] | {"device": device}
        if state["dynamics"] is not None:
            model["prior_file"] = None  # it has done its work, and need not exist any more
            if task.reward is not None and state["task"]["functions"]["reward"] is None:
                raise InputError("This agent learned its reward. Load it without reward=.")
        agent = cls(
            task,
            seed=state["seed"],
            planner=planner or state["planner"],
            model=Settings(**model),
            **state["settings"],
        )
        agent.restore(state)
        return agent

    def state(self) -> dict[str, Any]:
        """As tensors and plain data. The plan in progress is not part of it."""
        return {
            "task": self.task.state(),
            "seed": int(self.seed),
            "settings": {k: np.array(v).item() for k, v in asdict(self.settings).items()},
            "planner": planner_keys(self.planner),
            "model": asdict(self._model),
            "episode": self.episode,
            "experience": [list(self.experience.all())],
            "dynamics": self.dynamics.state() if self.dynamics else None,
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Know what the agent that gave `state` knew. The settings stay this agent's."""
        self.experience = Experience(self.task.observations.size, self.task.actions.columns)
        for part in state["experience"]:
            self.experience.add(Transitions(*part))
        self.episode, self._actor, self._objective = state["episode"], None, None
        if self.dynamics is not None and state["dynamics"] is not None:
            self.dynamics.restore(state["dynamics"])
        elif self.dynamics is not None and self.dynamics.rows:
            self.dynamics = LearnedDynamics(self._model, self.task, self.settings)

    def read(self, observation: Any) -> Tensor:
        """The flat state. The task's functions are tried on the first one."""
        state = self.task.observations.state(observation)
        self._try_functions(state)
        return state

    def actor(self, generator: torch.Generator) -> Actor:
        return Actor(self.planner, self.task.actions, generator)

    def objective(self) -> Objective | None:
        """None until there is something to plan on."""
        dynamics = self.dynamics
        if self._objective is None and (dynamics is None or dynamics.rows):
            seen = self.experience.all().take(slice(dynamics.rows if dynamics else 0))
            rollouts = dynamics.rollouts if dynamics else None
            with serial_torch():
                self._objective = Objective(self.task, self.settings, seen, rollouts, self.device)
        return self._objective

    def _require_memory(self) -> None:
        if isinstance(planner := self.planner, Sampling):
            steps = planner.horizon * planner.trajectories * self.settings.paths
            require_memory(
                steps * (12 * (self.task.observations.size + self.task.actions.size) + 40),
                f"Planning {steps:,} steps at once",
                "Lower planner.horizon, planner.trajectories or planner.paths.",
                self.device,
            )

    def _try_functions(self, state: Tensor) -> None:
        if not self._functions_tried:
            self.task.try_functions(state, self.device)
            self._functions_tried = True


def read_reward(reward: Any) -> Tensor:
    try:
        value = torch.from_numpy(np.array(reward, dtype=np.float64)).reshape(())
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"The reward must be one number, not {reward!r}.") from None
    if not value.isfinite():
        raise InputError(f"The reward is NaN or infinite: {reward}.")
    return value


def _spaces(env: gymnasium.Env[Any, Any] | None, config: dict[str, Any]) -> dict[str, Any]:
    """Format 1 did not keep the spaces."""
    if env is None and ":" in config["id"]:
        raise InputError(f"This run needs its environment, {config['id']}: Agent.load(path, env=).")
    return Task.of(env or make_env(TaskSettings(**config))).state()
