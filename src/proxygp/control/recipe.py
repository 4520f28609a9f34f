"""An agent's parts and schedule, as its keywords and the length of its run decide them."""

import copy
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from proxygp.control.data.experience import Transitions
from proxygp.control.learner.settings import LearnerSettings
from proxygp.control.learner.value import Value
from proxygp.control.planners import Planner
from proxygp.control.planners.base import Sampling
from proxygp.control.planners.choice import build_planner, built_in_keys, checked_planner
from proxygp.control.planners.guided import Auto
from proxygp.control.safety.watch import COUNTED
from proxygp.control.settings import AUTO, MODEL_DEFAULTS, AgentSettings
from proxygp.control.task.actions import Choices
from proxygp.control.task.functions import Function, imported, try_function
from proxygp.control.task.names import by_place
from proxygp.control.task.task import Task
from proxygp.control.worlds.base import Dynamics
from proxygp.control.worlds.choice import is_unshaped, needs_posterior, world_for
from proxygp.control.worlds.known import KnownWorld
from proxygp.control.worlds.latent import LatentDynamics
from proxygp.control.worlds.minibatch import NetworkDynamics
from proxygp.control.worlds.own import Lent, OwnDynamics, parted
from proxygp.control.worlds.posterior import PosteriorDynamics
from proxygp.control.worlds.settings import WorldSettings
from proxygp.errors import InputError, SettingError
from proxygp.memory import require_memory
from proxygp.plants.identification import LEAST_ROWS, check_size
from proxygp.runtime import resolve_device
from proxygp.settings import CONFIG_KEYS, DECLARED, Settings, checked

_OWN_KEYS = {own.name for own in fields(AgentSettings)}
_OF_UPDATES = ("max_steps", "tolerance", "calibrate", "retune")

LONG_RUN = 2000  # decisions
_MANY_INPUTS = 20  # entries of the state and the action, which long plans cannot search
_RANDOM_STEPS, _LEARN_EVERY = {False: 10, True: 300}, {False: 5, True: 50}  # True: in a long run
_PLANT_STEPS, _MOST_TARGETS = 100, 256


@dataclass(frozen=True)
class Recipe:
    task: Task
    settings: AgentSettings
    planner: Planner | Auto
    model: Settings
    budget: int = 0  # the decisions that the agent has been told to expect in all
    targets: Tensor | None = None  # the latest distinct ones, [count, size]
    history: bool = False  # whether the state is read from it by now
    lent: Lent | None = None  # a user's world

    @classmethod
    def of(
        cls, task: Task, given: Mapping[str, Any], planner: Any, model: Settings | None, seed: int
    ) -> Self:
        """Hands each keyword to the part that it belongs to, and refuses what cannot work."""
        if task.dynamics is not None and (task.reward is None or task.learns_termination):
            raise InputError(
                "Planning on the true dynamics learns nothing, so it needs env.reward as a "
                "function, and env.termination as one or not at all."
            )
        if unknown := given.keys() - _OWN_KEYS - DECLARED.keys() - built_in_keys():
            raise InputError(
                f"An agent has no setting {min(unknown)}; help(proxygp.Agent) lists them."
            )
        if planner is None or isinstance(planner, str):
            planner = {"name": planner or AUTO}
        by_keys = isinstance(planner, Mapping)
        rest = {**planner, **given} if by_keys else dict(given)
        own = {key: rest.pop(key) for key in _OWN_KEYS & rest.keys()}
        own["world"], lent = parted(own.get("world", AUTO))
        of_model = {key: rest.pop(key) for key in DECLARED.keys() & given.keys()}
        if rest and not by_keys:
            raise InputError(f"Give {min(rest)} to the planner that you made, not to the agent.")
        planner = build_planner(rest) if by_keys else checked_planner(planner)
        model = checked(replace(_model(model), seed=seed, **of_model))
        settings = AgentSettings(**_by_index(own, task))
        inputs = (
            task.observations.size + len(task.angles) * settings.angle_features + task.actions.size
        )
        world = world_for(settings, model, of_model, inputs)
        settings = replace(settings, world=world, bonus=_bonus(settings.bonus, task))
        if settings.limits and isinstance(planner, Auto):
            planner = planner.under_limits()
        recipe = cls(task, settings, planner, model, history=settings.history is True, lent=lent)
        recipe.announce()
        recipe._check_plant_keys()
        recipe._require_memory()
        return recipe

    @cached_property
    def rate(self) -> Tensor | None:
        """The largest change of each action, less what rounding to float32 could add."""
        if (change := self.settings.max_action_change) is None:
            return None
        actions, rate = self.task.actions, torch.tensor(change, dtype=torch.float64)
        largest = actions.rows(torch.tensor([[-1.0], [1.0]])).abs().amax(0)
        return (rate - 2e-7 * largest).maximum(rate / 2)

    @property
    def target_size(self) -> int:
        return len(self.task.tracked) if self.targets is None else self.targets.shape[1]

    @property
    def drives_plant(self) -> bool:
        """Whether its readings come from sensors, as far as its settings tell."""
        shown = self.history or self.rate is not None or self.task.takes_target
        return shown or any(self._uses)

    @property
    def knows_targets(self) -> bool:
        return self.targets is not None or not self.task.wants_target

    @property
    def may_turn_to_history(self) -> bool:
        """`auto` leaves alone an agent whose model the user chose, or whose angles may wrap."""
        own = self.task.dynamics is None and is_unshaped(self.settings.world, self.model)
        own = own and not self.task.angles
        return own and self.settings.history == AUTO and not self.history

    def with_history(self, gain: float | None) -> Self:
        if gain is not None:
            self.task.warn_once(
                "The observation does not hold the whole state: with history, the error of "
                f"held-out simulations fell by {1 - gain:.0%}. The agent now reads its state "
                "from recent steps. Set history=true to do so from the start."
            )
        return replace(self, history=True)

    def with_target(self, target: Tensor | None) -> Self:
        if target is None:
            return self
        if self.targets is None:
            return replace(self, targets=target[None])
        if len(target) != self.targets.shape[1]:
            raise InputError(
                f"The target has {len(target)} numbers, and before had {self.targets.shape[1]}."
            )
        if (self.targets == target).all(1).any():
            return self
        kept = self.targets
        if len(kept) == _MOST_TARGETS:  # a ramp must not push out the extremes
            ends = torch.cat([kept.argmin(0), kept.argmax(0)])
            kept = kept[torch.cat([ends, torch.arange(0, len(kept), 2)]).unique()]
        return replace(self, targets=torch.cat([kept, target[None]]))

    def for_learning(self) -> Self:
        """Without the fallback, which may hold a connection to the plant."""
        task, start = copy.copy(self.task), self.random_steps(0)
        task.fallback = None
        settings = (
            replace(self.settings, random_steps=start) if self.task.fallback else self.settings
        )
        return replace(self, task=task, settings=settings)

    def usable(self, seen: Transitions) -> Transitions:
        """Only a model that reads history can learn across a missing reading."""
        return seen.whole() if self.drives_plant and not self.history else seen

    @property
    def has_gaps(self) -> bool:
        return self.settings.max_missing > 0

    @property
    def counted(self) -> list[str]:
        """The counts that this agent's settings give a meaning."""
        return [name for name, used in zip(COUNTED.values(), self._uses, strict=True) if used]

    @property
    def _uses(self) -> tuple[Any, ...]:
        settings = self.settings
        return settings.limits, self.task.fallback, settings.max_missing, settings.background

    def has_value(self, rows: int) -> bool:
        settings, task = self.settings, self.task
        if settings.value != AUTO:
            return bool(settings.value)
        if self.history or settings.limits or task.dynamics:
            return False
        wide = task.observations.size + task.actions.size > _MANY_INPUTS
        return wide or max(rows, self.budget) > LONG_RUN

    def has_networks(self, rows: int) -> bool:
        world = self.settings.world.name
        wanted = self.has_value(rows) if world == AUTO else world == "networks"
        return wanted and self.task.dynamics is None and not self.history

    def is_paced_as_long(self, rows: int) -> bool:
        return self.has_networks(rows) or (self.settings.value == AUTO and self.has_value(rows))

    def announce(self) -> None:
        """Say so if a long run cannot have the networks."""
        if self.settings.world.name == "posterior" and self.is_paced_as_long(0):
            inputs = self.task.observations.size + len(self.task.angles) + self.task.actions.size
            needs = needs_posterior(self.settings, self.model, (), inputs)
            cause = CONFIG_KEYS.get(needs[0], needs[0]) if needs else "a setting"
            self.task.warn_once(
                f"This long run's world is the posterior, as {cause} asks. It learns a value and "
                "a policy too, and its updates slow down as the rows grow."
            )

    def random_steps(self, rows: int) -> int:
        given = self.settings.random_steps
        if not isinstance(given, str):
            return max(given, LEAST_ROWS * self.history)
        if self.history and self.settings.history == AUTO:
            return 0  # it has come this far on another model
        least = _PLANT_STEPS * (self.history or self.task.fallback is not None)
        return max(least, _RANDOM_STEPS[self.is_paced_as_long(rows)])

    def learn_every(self, rows: int) -> int | None:
        given = self.settings.learn_every
        return (
            _LEARN_EVERY[self.history or self.is_paced_as_long(rows)]
            if isinstance(given, str)
            else given
        )

    def search(self, guided: bool) -> Planner:
        if isinstance(self.planner, Auto):
            return self.planner.guided if guided else self.planner.alone
        return self.planner

    def dynamics(self, networks: bool) -> Dynamics:
        if self.task.dynamics is not None:
            return KnownWorld(self.task, resolve_device(self.model.device, cpu_is_faster=True))
        if self.history:
            return LatentDynamics(self.model, self.task, self.settings)
        if self.lent is not None:
            return OwnDynamics(self.lent, self.model, self.task, self.settings)
        if networks:
            return NetworkDynamics(self.model, self.task, self.settings)
        return PosteriorDynamics(self.model, self.task, self.settings)

    def value(self, size: int) -> Value:
        model = replace(self.model, device="cpu") if self.history else self.model
        return Value(model, self.task, self.settings, size)

    def _check_plant_keys(self) -> None:
        task, settings = self.task, self.settings
        size, actions = task.observations.size, task.actions
        if self.history:
            if task.dynamics is not None or settings.world.name != AUTO:
                raise SettingError("history", " has a model of its own. Drop dynamics and world.")
            check_size(actions.size + task.disturbances, size)
        if (change := settings.max_action_change) is not None:
            if isinstance(actions, Choices):
                raise SettingError("max_action_change", " needs continuous actions. Drop it.")
            if len(change) not in (1, actions.size):
                raise SettingError("max_action_change", f" takes 1 or {actions.size} numbers.")

    def _require_memory(self) -> None:
        if isinstance(planner := self.search(self.has_value(0)), Sampling):
            steps = planner.horizon * planner.trajectories * self.settings.paths
            require_memory(
                steps * (12 * (self.task.observations.size + self.task.actions.size) + 40),
                f"Planning {steps:,} steps at once",
                "Lower planner.horizon, planner.trajectories or planner.paths.",
                resolve_device(self.model.device, cpu_is_faster=True),
            )


def keywords_help() -> str:
    """For `help(Agent)`. The lists are the parts' own, so that they cannot fall behind."""
    lists = {
        "The planner's keywords": sorted(built_in_keys()),
        "The model's keywords, as for `Regressor`": list(DECLARED),
        "The keys of `world`": [own.name for own in fields(WorldSettings)],
        "The keys of `learner`": [own.name for own in fields(LearnerSettings)],
    }
    lines = (
        textwrap.fill(f"{title}: {', '.join(keys)}.", 96, subsequent_indent="    ")
        for title, keys in lists.items()
    )
    return f"    {AgentSettings.__doc__}\n" + textwrap.indent("\n".join(lines), "    ")


def _bonus(given: Any, task: Task) -> Function | None:
    if given is None:
        return None
    bonus = given if callable(given) else imported("bonus", given)
    batch = [n for n in (2, 3, 4, 5) if n not in (task.observations.size, task.actions.columns)][:2]
    state = torch.zeros(*batch, task.observations.size)
    action = task.actions.rest.float().expand(*batch, -1)
    try_function("bonus", bonus, (state, action, state, torch.zeros(batch)), batch)
    return bonus


def _by_index(settings: dict[str, Any], task: Task) -> dict[str, Any]:
    """Channels may have been given by name. An action that is not named may change freely."""
    if (limits := settings.get("limits")) is not None:
        settings["limits"] = by_place("limits", limits, task.names.observation)
    if hasattr(change := settings.get("max_action_change"), "keys"):
        given = by_place("max_action_change", change, task.names.action)
        low, high = task.actions.ends
        settings["max_action_change"] = [
            given.get(i, 2 * span) for i, span in enumerate((high - low).tolist())
        ]
    return settings


def _model(given: Settings | None) -> Settings:
    if given is None:
        return Settings(**MODEL_DEFAULTS)
    if not isinstance(given, Settings):
        raise InputError(f"model must be a proxygp.Regressor, not {given!r}.")
    if type(given) is Settings:
        return given
    # A regressor's defaults suit one long fit, and an agent makes hundreds.
    untouched = [key for key in _OF_UPDATES if getattr(given, key) == getattr(Settings, key)]
    return replace(checked(given), **{key: MODEL_DEFAULTS[key] for key in untouched})
