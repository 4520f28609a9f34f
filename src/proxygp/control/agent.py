"""An agent that plans on a model of its environment, and learns that model as it acts."""

import copy
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import gymnasium
import numpy as np
import torch
from torch import Tensor

from proxygp.control import saving
from proxygp.control.actor import Actor
from proxygp.control.data.experience import Experience, Transitions
from proxygp.control.data.intake import Intake
from proxygp.control.data.transitions_file import read_transitions
from proxygp.control.knowledge import Knowledge
from proxygp.control.learning.module import PolicyModule
from proxygp.control.loop.agreement import warn_of_tempting_endings
from proxygp.control.loop.trainer import train
from proxygp.control.objective.objective import Objective
from proxygp.control.planners import Planner
from proxygp.control.recipe import Recipe
from proxygp.control.tally import Tally
from proxygp.control.task.task import Given, Task
from proxygp.control.world.base import Dynamics
from proxygp.errors import InputError
from proxygp.runtime import standard_defaults, stream
from proxygp.settings import Settings
from proxygp.storage import PathLike, write_state


class Agent:
    """Model-based RL. Call `train`, or `reset` as each episode starts and then `act` and `observe`.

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
        action_repeat: The steps for which each action is held.
        settings: Keys of `proxygp train`, such as `value`, `discount`, `explore`, `learn_every`
            and `horizon`, and parameters of `Regressor`, such as `posterior`.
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
        action_repeat: int = 1,
        **settings: Any,
    ) -> None:
        given = {"reward": reward, "termination": termination, "dynamics": dynamics}
        task = env if isinstance(env, Task) else Task.of(env, angles, repeat=action_repeat, **given)
        self.task, self.seed = task, seed
        self.recipe = Recipe.of(task, settings, planner, model, seed)
        self._begin(Knowledge.none(self.recipe), 0, [read_transitions(data, task)] if data else [])

    @property
    def dynamics(self) -> Dynamics:
        return self.knowledge.dynamics

    @standard_defaults()
    def reset(self) -> None:
        """Start an episode."""
        self.tally = Tally()
        self.learn()
        self._intake.restart()
        self.episode += 1
        self._actor = Actor(self.task, stream(self.seed, "actions", self.episode))

    @standard_defaults()
    def act(self, observation: Any, explore: bool = True) -> Any:
        """The next action. Without `explore`, it is random only if nothing has been learned."""
        state = self.read(observation)
        if self._actor is None:
            self.reset()
        assert self._actor is not None
        self._intake.shown(observation, state)
        warming_up = explore and self.episode <= self.recipe.settings.random_episodes
        if warming_up or self.objective() is None:
            return self._actor.act(Actor.random)
        started = time.perf_counter()
        action = self._actor.act(lambda actor: actor.planned(state, self.knowledge, explore))
        self.tally.add({"plan_seconds": time.perf_counter() - started})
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
        """Keep one step, and learn if that is due. A time limit is no termination."""
        episode = max(1, self.episode)
        self.read(observation)
        step = observation, action, reward, next_observation, terminated
        if (transition := self._intake.transition(episode, *step)) is None:
            return
        self.experience.add(transition)
        self._intake.know(transition)
        if terminated and self._actor is not None:
            self._actor.release()
        rows, every = self.experience.size, self.recipe.learn_every(self.experience.size)
        due = not self.dynamics.rows or (every and rows % every == 0)
        if due and episode > self.recipe.settings.random_episodes:
            self.learn()

    @standard_defaults()
    def learn(self) -> None:
        """Bring the model up to date now, unless the random start is still going on."""
        recipe, rows, known = self.recipe, self.experience.size, self.dynamics.rows
        episodes = recipe.settings.random_episodes
        starting = self.episode < episodes if episodes else rows < recipe.random_steps(rows)
        if rows == known or (starting and not known):
            return
        seen = self.experience.all()
        self.knowledge = self.knowledge.learned(seen, recipe)
        for learner in self.knowledge.learners.values():
            self.tally.add(learner.metrics)
        warn_of_tempting_endings(self.dynamics, seen, known)

    def train(
        self,
        env: gymnasium.Env[Any, Any],
        timesteps: int = 10_000,
        callback: Callable[[dict[str, Any]], bool | None] | None = None,
        progress: bool = True,
    ) -> Self:
        """Act and learn for `timesteps` further steps of `env`, from the start of an episode.

        `callback` gets each episode's row of `episodes.csv` as a dict. Returning False stops.
        """
        train(self, env, timesteps, callback, progress)
        return self

    @standard_defaults()
    def policy(self) -> torch.nn.Module:
        """A copy of the policy, which acts without planning. Any agent that lacks one learns it."""
        self.learn()
        if not self.dynamics.rows:
            raise InputError("The agent has learned nothing yet, so it has no policy. Train it.")
        return PolicyModule(self.knowledge.policy(self.experience.all()))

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
        self._intake.shown(observation, batch[0])
        if self.objective() is None:
            self.learn()  # from any transitions that were logged or observed before a first episode
        if self.episode < self.recipe.settings.random_episodes and self.objective() is None:
            self.task.warn_once("The agent learns nothing until reset has begun random_episodes.")
        actors, actions = [], []
        for i, row in enumerate(batch):
            self._draws += not deterministic
            generator = stream(self.seed, "predict", 0 if deterministic else self._draws)
            actors.append(Actor(self.task, generator) if state is None or starts[i] else state[i])
            known = {"state": row, "knowledge": self.knowledge, "explore": not deterministic}
            actions.append(actors[-1].act(partial(Actor.planned, **known)))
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
        given = {"reward": reward, "termination": termination, "dynamics": dynamics}
        state = saving.stored_state(path, env)
        agent = cls(**saving.arguments(state, given, planner, device))
        agent.restore(state)
        return agent

    def state(self) -> dict[str, Any]:
        """As tensors and plain data. The plan in progress is not part of it."""
        experience = [[part.clone() for part in self.experience.all()]]
        progress = {"episode": self.episode, "experience": experience}
        return saving.recipe_state(self.recipe) | progress | self.knowledge.state()

    def restore(self, state: dict[str, Any]) -> None:
        """Know what the agent that gave `state` knew. The settings stay this agent's."""
        self.expect(state["budget"])
        self._begin(
            self.knowledge, state["episode"], [Transitions(*p) for p in state["experience"]]
        )
        self.knowledge = Knowledge.restored(self.recipe, state, self.experience.all())

    def snapshot(self) -> Self:
        """The agent as it is, at no cost. It can be saved later, but must not observe."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), experience=copy.copy(self.experience))
        return twin

    def expect(self, decisions: int) -> None:
        """Tell `value=auto` how many decisions there will be in all."""
        self.recipe = replace(self.recipe, budget=max(self.recipe.budget, decisions))

    def read(self, observation: Any) -> Tensor:
        """The flat state. The task's functions are tried on the first one."""
        state = self.task.observations.state(observation)
        self._try_functions(state)
        return state

    def objective(self) -> Objective | None:
        """None until there is something to plan on."""
        return self.knowledge.objective

    def __getstate__(self) -> dict[str, Any]:
        """Compiled worlds hold addresses, so they travel as their state."""
        return vars(self) | {"knowledge": self.knowledge.state()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.knowledge = Knowledge.restored(self.recipe, state["knowledge"], self.experience.all())

    def _begin(self, knowledge: Knowledge, episode: int, seen: list[Transitions]) -> None:
        self.knowledge, self.episode, self.tally = knowledge, episode, Tally()
        self.experience = Experience(self.task.observations.size, self.task.actions.columns)
        self._intake, self._draws, self._functions_tried = Intake(self.task), 0, False
        self._actor: Actor | None = None
        for part in seen:
            self.experience.add(part)
            self._intake.know(part)

    def _try_functions(self, state: Tensor) -> None:
        if not self._functions_tried:
            self.task.try_functions(state, self.dynamics.device)
            self._functions_tried = True
