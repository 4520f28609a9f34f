"""An agent that plans on a model of its environment, and learns that model as it acts."""

import copy
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import gymnasium
import numpy as np
import torch
from torch import Tensor

from proxygp import checks
from proxygp.control import saving
from proxygp.control.actor import Actor
from proxygp.control.background import Background
from proxygp.control.batch import Batch
from proxygp.control.data.experience import Experience, Transitions
from proxygp.control.data.history import transitions_of
from proxygp.control.data.intake import Intake
from proxygp.control.data.plant_log import plant_for
from proxygp.control.data.transitions_file import read_transitions
from proxygp.control.knowledge import Knowledge
from proxygp.control.learner.export import as_onnx, require_onnx
from proxygp.control.learner.module import PolicyModule
from proxygp.control.learner.policy import PolicyMaker
from proxygp.control.loop.agreement import compare_with_environment, warn_of_tempting_endings
from proxygp.control.loop.trainer import train
from proxygp.control.objective.objective import Objective
from proxygp.control.planners import Planner
from proxygp.control.recipe import LONG_RUN, Recipe, keywords_help
from proxygp.control.safety.watch import Event, counts
from proxygp.control.tally import Tally
from proxygp.control.task.names import Names
from proxygp.control.task.task import Given, Task
from proxygp.control.worlds.base import Dynamics
from proxygp.control.worlds.latent import LatentDynamics
from proxygp.control.worlds.view import WorldView
from proxygp.errors import InputError
from proxygp.plants.plant import Plant
from proxygp.runtime import standard_defaults, stream
from proxygp.settings import Settings
from proxygp.storage import PathLike, write_atomically, write_state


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
        data: Steps to start from: a `transitions.csv`, a data frame with its columns, or a
            mapping or `.npz` file with D4RL's keys.
        plant: A `Plant` or its file, whose model and logs it starts from.
        fallback: A function from observation to action, for the start and when no plan is safe.
        action_repeat: The steps for which each action is held.
        settings: Any of the further keywords below.

    Attributes:
        events: Each violation, step of the fallback, missing reading, glitch and failed update.
    """

    knowledge: Knowledge
    experience: Experience
    episode: int
    events: list[Event]
    _intake: Intake
    _functions_tried: bool
    _actor: Actor | None
    _background: Background | None = None
    _has_predicted = False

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
        plant: Plant | PathLike | None = None,
        fallback: Given = None,
        action_repeat: int = 1,
        **settings: Any,
    ) -> None:
        given = {"reward": reward, "termination": termination, "dynamics": dynamics}
        given["fallback"] = fallback
        task = env if isinstance(env, Task) else Task.of(env, angles, repeat=action_repeat, **given)
        self.task, self.seed = task, seed
        if plant is not None:
            plant, settings = plant_for(plant, task, settings)
        self.recipe = Recipe.of(task, settings, planner, model, seed)
        seen = [*map(transitions_of, plant.logs)] if plant else []
        logged = sum(part.size for part in seen)
        seen += [read_transitions(data, task)] if data is not None else []
        self._begin(Knowledge.none(self.recipe), 0, seen, [])
        if plant and isinstance(latent := self.dynamics, LatentDynamics):
            start = replace(self.knowledge, dynamics=latent.starting_from(plant.latent, logged))
            self.knowledge = start.learned(self.experience.all(), self.recipe)
        if self.recipe.settings.limits and not (seen or task.fallback or task is env):
            warnings.warn(
                "The first steps are random, and limits cannot protect them. Give a fallback, or "
                "a plant to start from.",
                stacklevel=3,
            )
        if self.recipe.settings.background:
            self._background = Background(self.recipe.for_learning())

    @property
    def dynamics(self) -> Dynamics:
        return self.knowledge.dynamics

    @property
    def world(self) -> WorldView:
        """What it has learned of its environment by now: `predict`, `rollout` and `as_env`."""
        return WorldView(self.knowledge, self.experience.all())

    @property
    def counts(self) -> dict[str, int]:
        """Of `events`: `violations`, `fallback_steps`, `missing_readings` and `failed_updates`."""
        return counts(self.events)

    @standard_defaults()
    def reset(self, action: Any = None) -> None:
        """Start an episode. `action` is what a running plant is being given now.

        Without it, the agent starts from its fallback's action, or else the one nearest to 0.
        """
        standing = None if action is None else self.task.action(action)
        compare_with_environment(self.recipe, self.dynamics, self.experience.all(), self.episode)
        self.tally = Tally()
        self._learn(wait=False)
        self._intake.restart()
        self.episode += 1
        self._actor = self._new_actor(stream(self.seed, "actions", self.episode), standing)

    @standard_defaults()
    def act(
        self, observation: Any, explore: bool = True, *, target: Any = None, disturbance: Any = None
    ) -> Any:
        """The next action. Without `explore`, it is random only if nothing has been learned.

        A target or a measured disturbance holds until another is given, or the episode ends.
        """
        state = self.read(observation, target)
        if self._actor is None:
            self.reset()
        assert self._actor is not None
        self._collect(wait=False)
        self._intake.shown(observation, state)
        warming_up = explore and self.episode <= self.recipe.settings.random_episodes
        if warming_up or self.objective() is None:
            decide = partial(Actor.starting, explore=explore)
            return self._actor.act(observation, target, decide, disturbance)
        started = time.perf_counter()
        decide = partial(Actor.planned, knowledge=self.knowledge, explore=explore)
        action = self._actor.act(observation, target, decide, disturbance)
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
        *,
        disturbance: Any = None,
    ) -> None:
        """Keep one step, and learn if that is due. A time limit is no termination."""
        episode, actor = max(1, self.episode), self._actor or self._bystander
        for each in (observation, next_observation):
            self.read(each)
        step = self._intake.step(episode, observation, action, reward, next_observation, terminated)
        if self._intake.is_reset(step):
            actor.begin_again()
            return
        if (transition := self._intake.transition(actor.checked(step, disturbance))) is None:
            return
        self.experience.add(transition)
        self._intake.know(transition)
        actor.observed(transition)
        rows, every = self.experience.size, self.recipe.learn_every(self.experience.size)
        due = not self.knowledge.rows or (every and rows % every == 0)
        if due and episode > self.recipe.settings.random_episodes:
            self._learn(wait=False)

    @standard_defaults()
    def learn(self, updates: int | None = None) -> Self:
        """Bring the world up to date now, and give the value and the policy that many `updates`.

        Those need no new step, so the policy keeps to where the world is sure.
        """
        if updates is None:
            self.update()
            if self.knowledge.rows < self.experience.size and not self.knowledge.rows:
                self.task.warn_once(
                    f"learn() has learned nothing: {self.experience.size} steps do not end the "
                    "random start. Lower random_steps or random_episodes, or give updates=."
                )
            return self
        checks.whole_number("updates", updates)
        if not self.experience.size:
            raise InputError("There is nothing to learn from. Give the agent data=, or train it.")
        if self.recipe.settings.value is False or not self.recipe.knows_targets:
            raise InputError("updates= trains a policy. Drop value=false, and give any target.")
        self._collect(wait=True)
        self.expect(LONG_RUN + 1)  # however few the rows, it is to have a value
        self._adopt(self.knowledge.learned(self.experience.all(), self.recipe, updates))
        if self._background is not None:
            self._background.forget()
        return self

    @standard_defaults()
    def update(self) -> None:
        """What is due as an episode ends: nothing, while the random start goes on."""
        self._learn(wait=True)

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
    def policy(self, targets: Any = None) -> PolicyModule:
        """A copy of the policy, which acts without planning. Any agent that lacks one learns it.

        It serves the range of the targets given so far, and of any further `targets`.
        """
        return self._policy_maker(targets).module()

    @standard_defaults()
    def export(self, path: PathLike, targets: Any = None) -> dict[str, float]:
        """Write the policy as ONNX. Returns its mean reward on the model, and the planner's."""
        require_onnx()
        maker = self._policy_maker(targets)
        write_atomically(path, as_onnx(maker.module(), maker.knowledge.recipe))
        return maker.scores()

    @standard_defaults()
    def predict(
        self,
        observation: Any,
        state: list[Actor] | None = None,
        episode_start: Any = None,
        deterministic: bool = True,
        *,
        target: Any = None,
        disturbance: Any = None,
    ) -> tuple[Any, list[Actor]]:
        """Actions for one observation or a batch, as Stable-Baselines3 asks. None is kept.

        The second result holds the plans in progress: pass it back as `state` to refine them.
        An agent that reads history needs that. A batch shares `target`, or has a row of it each.
        """
        batch = Batch.of(self.recipe, observation, state, episode_start, target, disturbance)
        states = [*map(self.read, batch.observations, batch.targets)]
        self._collect(wait=False)
        self._intake.shown(observation, states[0])
        if self.objective() is None:  # there may be transitions from before a first episode
            self._learn(wait=False)
        if self.episode < self.recipe.settings.random_episodes and self.objective() is None:
            self.task.warn_once("The agent learns nothing until reset has begun random_episodes.")
        remembers = self.recipe.history or self.recipe.rate is not None
        if remembers and state is None and episode_start is None and self._has_predicted:
            self.task.warn_once(
                "Each call of predict starts an episode from rest, unless its second result is "
                "passed back as state. This agent needs the steps before."
            )
        decide = partial(Actor.planned, knowledge=self.knowledge, explore=not deterministic)
        actors, actions, self._has_predicted = [], [], True
        for own, aim, measured, actor in zip(*batch[:4], strict=True):
            self._draws += not deterministic
            generator = stream(self.seed, "predict", 0 if deterministic else self._draws)
            actors.append(
                actor or Actor(self.recipe, generator, self.episode, [], self.experience.all())
            )
            actions.append(actors[-1].act(own, aim, decide, measured))
        return np.stack(actions) if batch.stacked else actions[0], actors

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
        fallback: Given = None,
        module: Any = None,
        env: gymnasium.Env[Any, Any] | None = None,
        device: str = "auto",
        **settings: Any,
    ) -> Self:
        """From `save`'s file or a run's directory. Pass your own functions, planner or module.

        So too your own `world` or `bonus`. `settings` change any keyword that leaves the stored
        networks' shapes alone. With another `reward`, it keeps the world, and learns the value
        and the policy anew. `env` is needed only for a run of format 1 on your own environment.
        """
        given = {"reward": reward, "termination": termination, "dynamics": dynamics}
        state = saving.stored_state(path, env)
        given["fallback"] = fallback
        agent = cls(**saving.arguments(state, given, planner, device, module, settings))
        agent.restore(state | {"value": None} if settings.get("value") is False else state)
        recipe, seen = agent.recipe, agent.experience.all()
        if reward is not None and saving.pays_otherwise(state, recipe, seen):
            agent.recipe = replace(recipe, settings=replace(recipe.settings, shaped_reward=True))
            if agent.knowledge.value is not None:
                agent._adopt(agent.knowledge.relearned(seen, agent.recipe))
        agent.objective()  # builds its world now, and not within the first step
        return agent

    def state(self) -> dict[str, Any]:
        """As tensors and plain data. The plan in progress is not part of it."""
        experience = [[part.clone() for part in self.experience.all()]]
        progress = {"episode": self.episode, "experience": experience, "events": list(self.events)}
        recipe = saving.recipe_state(self.recipe, self.experience.all())
        return recipe | progress | self.knowledge.state()

    def restore(self, state: dict[str, Any]) -> None:
        """Know what the agent that gave `state` knew. The settings stay this agent's."""
        self.expect(state["budget"])
        if names := state["task"]["names"]:  # a plant's, whose file a resumed run does not open
            self.task.name(Names(*names))
        self.recipe = replace(self.recipe, targets=state["targets"], history=state["history"])
        seen = [Transitions(*part) for part in state["experience"]]
        self._begin(self.knowledge, state["episode"], seen, [Event(*e) for e in state["events"]])
        self.knowledge = Knowledge.restored(self.recipe, state, self.experience.all())
        if self._background is not None:
            self._background.forget()

    def snapshot(self) -> Self:
        """The agent as it is, at no cost. It can be saved later, but must not observe."""
        twin = object.__new__(type(self))
        vars(twin).update(
            vars(self), experience=copy.copy(self.experience), events=list(self.events)
        )
        return twin

    def expect(self, decisions: int) -> None:
        """Tell `value=auto` how many decisions there will be in all."""
        self.recipe = replace(self.recipe, budget=max(self.recipe.budget, decisions))
        self.recipe.announce()

    def read(self, observation: Any, target: Any = None) -> Tensor:
        """The flat state. The task's functions are tried on the first one, and the first target."""
        task, aim = self.task, None
        state = task.observations.state(observation, self.recipe.has_gaps)
        if target is not None:
            aim = task.target(target)
            if not task.takes_target:
                task.warn_once("The target is ignored: the reward has no parameter `target`.")
        if not self._functions_tried or (aim is not None and self.recipe.targets is None):
            task.try_functions(state.nan_to_num(), self.dynamics.device, aim)
            self._functions_tried = True
        self.recipe = self.recipe.with_target(aim)
        return state

    def objective(self) -> Objective | None:
        """None until there is something to plan on."""
        return self.knowledge.objective

    def __getstate__(self) -> dict[str, Any]:
        """Compiled worlds hold addresses, so they travel as their state."""
        return vars(self) | {"knowledge": self.knowledge.state(), "_background": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.knowledge = Knowledge.restored(self.recipe, state["knowledge"], self.experience.all())
        if self.recipe.settings.background:
            self._background = Background(self.recipe.for_learning())

    def _begin(
        self, knowledge: Knowledge, episode: int, seen: list[Transitions], events: list[Event]
    ) -> None:
        self.knowledge, self.episode, self.tally = knowledge, episode, Tally()
        self.experience = Experience(self.task.observations.size, self.task.inputs)
        self._intake, self._draws, self._functions_tried = Intake(self.task), 0, False
        self._actor, self.events = None, events
        for part in seen:
            self.experience.add(part)
            self._intake.know(part)
        self._bystander = self._new_actor(torch.Generator())  # it watches steps that others chose

    def _new_actor(self, generator: torch.Generator, standing: Tensor | None = None) -> Actor:
        seen = self.experience.all()
        return Actor(self.recipe, generator, self.episode, self.events, seen, standing)

    def _learn(self, wait: bool) -> None:
        """`wait` matters only in the background."""
        self._collect(wait)
        recipe, seen, known = self.recipe, self.experience.all(), self.knowledge.rows
        episodes, rows = recipe.settings.random_episodes, seen.size
        starting = self.episode < episodes if episodes else rows < recipe.random_steps(rows)
        if rows == known or (starting and not known):
            return
        if self._background is None:
            self._adopt(self.knowledge.learned(seen, recipe))
        elif not self._background.busy:
            self._background.begin(self.knowledge, seen, recipe)
            self._collect(wait)

    def _collect(self, wait: bool) -> None:
        if self._background is None:
            return
        try:
            knowledge = self._background.result(self.experience.all(), self.recipe, wait)
        except Exception as error:  # whatever went wrong there, control must go on
            (self._actor or self._bystander).watch.report("failed update", repr(error))
            self.task.warn_once(f"An update failed, and the last good model carries on: {error!r}")
        else:
            if knowledge is not None:
                self._adopt(knowledge)

    def _adopt(self, knowledge: Knowledge) -> None:
        known, self.knowledge = self.knowledge.rows, knowledge
        if knowledge.recipe.history and not self.recipe.history:
            self.recipe = self.recipe.with_history(None)
            (self._actor or self._bystander).watch.sift(self.experience.all())
        for learner in knowledge.learners.values():
            self.tally.add(learner.metrics)
        warn_of_tempting_endings(knowledge, self.experience.all(), known)

    def _policy_maker(self, targets: Any) -> PolicyMaker:
        self.update()
        maker = PolicyMaker.of(self.knowledge, self.recipe, targets)
        self.recipe = maker.knowledge.recipe  # with the further targets
        return maker


Agent.__doc__ = f"{Agent.__doc__}\n{keywords_help()}"
