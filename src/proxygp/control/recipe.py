"""An agent's parts and schedule, as its keywords and the length of its run decide them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from proxygp.control.learning.value import Value
from proxygp.control.planners import Planner
from proxygp.control.planners.base import Sampling
from proxygp.control.planners.choice import build_planner, built_in_keys, checked_planner
from proxygp.control.planners.guided import Auto
from proxygp.control.settings import AUTO, MODEL_DEFAULTS, AgentSettings
from proxygp.control.task.task import Task
from proxygp.control.world.base import Dynamics
from proxygp.control.world.known import KnownWorld
from proxygp.control.world.minibatch import NetworkDynamics
from proxygp.control.world.posterior import PosteriorDynamics
from proxygp.errors import InputError, SettingError
from proxygp.memory import require_memory
from proxygp.runtime import resolve_device
from proxygp.settings import DECLARED, Settings, checked

_OWN_KEYS = {own.name for own in fields(AgentSettings)}
_OF_UPDATES = ("max_steps", "tolerance", "calibrate", "retune")
# The settings of a model that the networks of long runs follow too.
_OF_NETWORKS = {"seed", "random_state", "device", "compiled", "prior", "ard", "retune", "tune_rows"}
_OF_NETWORKS |= {"hyperpriors", "hyperprior_slack", "noise_slack", "noise_floor", "output_bias"}

_LONG_RUN = 2000  # decisions
_MANY_INPUTS = 20  # entries of the state and the action, which long plans cannot search
_RANDOM_STEPS, _LEARN_EVERY = {False: 10, True: 300}, {False: 5, True: 50}  # True: for networks


@dataclass(frozen=True)
class Recipe:
    task: Task
    settings: AgentSettings
    planner: Planner | Auto
    model: Settings
    budget: int = 0  # the decisions that the agent has been told to expect in all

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
            planner = {"name": planner or Auto.name}
        by_keys = isinstance(planner, Mapping)
        rest = {**planner, **given} if by_keys else dict(given)
        own = {key: rest.pop(key) for key in _OWN_KEYS & rest.keys()}
        of_model = {key: rest.pop(key) for key in DECLARED.keys() & given.keys()}
        if rest and not by_keys:
            raise InputError(f"Give {min(rest)} to the planner that you made, not to the agent.")
        planner = build_planner(rest) if by_keys else checked_planner(planner)
        model, settings = (
            checked(replace(_model(model), seed=seed, **of_model)),
            AgentSettings(**own),
        )
        if needs := needs_posterior(model, of_model) or ["planner.propagation"] * (
            settings.propagation == "mean"
        ):
            if settings.world == "networks":
                raise SettingError(needs[0], " applies only to world=posterior. Drop one of them.")
            settings = replace(settings, world="posterior")
        recipe = cls(task, settings, planner, model)
        recipe._require_memory()
        return recipe

    def has_value(self, rows: int) -> bool:
        """`auto` leaves alone an agent whose model or planner the user chose."""
        settings, task = self.settings, self.task
        if settings.value != AUTO:
            return bool(settings.value)
        if task.dynamics or settings.world == "posterior" or not isinstance(self.planner, Auto):
            return False
        wide = task.observations.size + task.actions.size > _MANY_INPUTS
        return wide or max(rows, self.budget) > _LONG_RUN

    def has_networks(self, rows: int) -> bool:
        world = self.settings.world
        wanted = self.has_value(rows) if world == AUTO else world == "networks"
        return wanted and self.task.dynamics is None

    def random_steps(self, rows: int) -> int:
        given = self.settings.random_steps
        return _RANDOM_STEPS[self.has_networks(rows)] if isinstance(given, str) else given

    def learn_every(self, rows: int) -> int | None:
        given = self.settings.learn_every
        return _LEARN_EVERY[self.has_networks(rows)] if isinstance(given, str) else given

    def search(self, guided: bool) -> Planner:
        if isinstance(planner := self.planner, Auto):
            return planner.guided if guided else planner.alone
        return planner

    def dynamics(self, networks: bool) -> Dynamics:
        if self.task.dynamics is not None:
            return KnownWorld(self.task, resolve_device(self.model.device, cpu_is_faster=True))
        kind = NetworkDynamics if networks else PosteriorDynamics
        return kind(self.model, self.task, self.settings)

    def value(self) -> Value:
        return Value(self.model, self.task, self.settings)

    def _require_memory(self) -> None:
        if isinstance(planner := self.search(self.has_value(0)), Sampling):
            steps = planner.horizon * planner.trajectories * self.settings.paths
            require_memory(
                steps * (12 * (self.task.observations.size + self.task.actions.size) + 40),
                f"Planning {steps:,} steps at once",
                "Lower planner.horizon, planner.trajectories or planner.paths.",
                resolve_device(self.model.device, cpu_is_faster=True),
            )


def needs_posterior(model: Settings, named: Iterable[str]) -> list[str]:
    """The settings that were named or changed, and that the networks could not follow."""
    usual = vars(Settings(**MODEL_DEFAULTS))
    changed = {key for key in DECLARED if getattr(model, key) != usual[key]}
    others = sorted((changed | set(named)) - _OF_NETWORKS)
    return others + ["prior"] * (model.prior == "cross_validated")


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
