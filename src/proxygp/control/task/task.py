"""What an agent is told about its environment: the spaces, and any functions to plan with."""

import warnings
from collections.abc import Sequence
from dataclasses import astuple
from functools import partial
from typing import Any

import gymnasium
import torch
from torch import Tensor

from proxygp import checks
from proxygp.control.settings import LEARNED
from proxygp.control.task.actions import Actions
from proxygp.control.task.functions import Function, imported, target_parameter, try_function
from proxygp.control.task.names import Names, in_order, numbers
from proxygp.control.task.observations import Observations
from proxygp.control.task.tracking import Tracking
from proxygp.errors import InputError, about

Given = Function | str | None
"""A function, its name as `module.function`, "learned", or nothing."""

_OWN, _BUILT_IN = "own", "proxygp.control."
_NO_TARGET = (
    "The {} takes a target, and none was given. Pass target= with the observation, or have the "
    'environment give info["target"].'
)


class Task:
    """`reward`, `termination`, `dynamics` and `fallback` are None where no function is given."""

    def __init__(
        self,
        observations: Observations,
        actions: Actions,
        angles: Sequence[int] = (),
        reward: Given = None,
        termination: Given = None,
        dynamics: Given = None,
        repeat: int = 1,
        fallback: Given = None,
    ) -> None:
        checks.whole_number("env.action_repeat", repeat)
        for angle in angles:
            checks.whole_number("Each index in env.angles", angle, 0, observations.size - 1)
        if len(set(angles)) != len(angles):
            raise InputError(f"env.angles={angles} repeats an index. List each once.")
        self.observations, self.actions, self.angles = observations, actions, [*map(int, angles)]
        self.repeat = int(repeat)  # simulator steps for each decision
        self.reward = _function("reward", reward)
        self.termination = _function("termination", termination)
        self.dynamics = _function("dynamics", dynamics)
        self.fallback = _function("fallback", fallback)
        asked = target_parameter(self.reward)
        self.wants_target = asked is not None and asked.default is asked.empty
        self._fallback_target = target_parameter(self.fallback)
        self.learns_termination = termination == LEARNED or not (self.reward or self.termination)
        self.takes_float64 = True
        self._warned: set[str] = set()
        self.names = Names(
            [f"state_{i}" for i in range(observations.size)],
            [f"action_{i}" for i in range(actions.columns)],
            [],
        )

    @classmethod
    def of(cls, env: gymnasium.Env[Any, Any], angles: Sequence[int] = (), **given: Any) -> "Task":
        if not hasattr(env, "observation_space") or hasattr(env, "num_envs"):
            raise InputError(f"env must be one Gymnasium environment, not {env!r}.")
        observations = Observations.of(env.observation_space)
        return cls(observations, Actions.of(env.action_space), angles, **given)

    @property
    def takes_target(self) -> bool:
        return self.wants_target or self._fallback_target is not None

    @property
    def disturbances(self) -> int:
        """Measured inputs that nobody controls. A transition keeps them after its action."""
        return len(self.names.disturbance)

    @property
    def inputs(self) -> int:
        """The columns of a transition's `actions`."""
        return self.actions.columns + self.disturbances

    @property
    def tracked(self) -> list[str]:
        """The names of the entries that follow the target, where they are known."""
        entries = self.reward.entries if isinstance(self.reward, Tracking) else []
        return [self.names.observation[entry] for entry in entries]

    def name(self, names: Names) -> None:
        self.names, self.observations.names = names, names.observation

    def action(self, given: Any) -> Tensor:
        return self.actions.row(in_order("action", given, self.names.action))

    def disturbance(self, given: Any) -> Tensor:
        names = self.names.disturbance
        if not names:
            raise InputError("This agent has no disturbance. Fit its plant with disturbances=.")
        if len(values := numbers(in_order("disturbance", given, names))) != len(names):
            raise InputError(
                f"The disturbance must be a number for each of {names}, not {given!r}."
            )
        return values

    def target(self, given: Any) -> Tensor | None:
        """As the reward takes it; None where that wants none."""
        if not self.wants_target:
            return None
        if given is None:
            raise InputError(_NO_TARGET.format("reward"))
        tracked = self.tracked
        target = numbers(in_order("target", given, tracked) if tracked else given)
        if tracked and len(target) != len(tracked):
            raise InputError(f"The target must be a number for each of {tracked}, not {given!r}.")
        if not len(target) or not target.isfinite().all():
            raise InputError(f"The target must be one or more finite numbers, not {given!r}.")
        return target

    def fallback_action(self, observation: Any, target: Any) -> Tensor:
        assert self.fallback is not None
        asked = self._fallback_target
        if asked is not None and asked.default is asked.empty and target is None:
            raise InputError(_NO_TARGET.format("fallback"))
        aim = {} if asked is None or target is None else {"target": target}
        action = self.fallback(observation, **aim)
        with about("fallback"):
            return self.action(action)

    def try_functions(self, state: Tensor, device: torch.device, target: Tensor | None) -> None:
        """Call each function on a batch laid out like the planner's, in both precisions."""
        self._try(state.float().to(device), target)
        try:
            self._try(state.to(device), target)
        except InputError:
            self.takes_float64 = False

    def warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(message, stacklevel=2)

    def state(self) -> dict[str, Any]:
        functions = {
            key: _name(getattr(self, key))
            for key in ("reward", "termination", "dynamics", "fallback")
        }
        return {
            "observations": self.observations.layout,
            "actions": self.actions.layout,
            "angles": self.angles,
            "repeat": self.repeat,
            "names": self.observations.names and list(self.names),
            "tracking": astuple(self.reward) if isinstance(self.reward, Tracking) else None,
            "functions": functions | ({"termination": LEARNED} if self.learns_termination else {}),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], **given: Given) -> "Task":
        """A file may name only this package's functions, so that opening it runs no other code."""
        if state["tracking"] and given.get("reward") is None:
            given["reward"] = Tracking(*state["tracking"])
        for key, name in state["functions"].items():
            if given.get(key) is None:
                given[key] = name if name in (None, LEARNED) else _built_in(key, name)
        observations = Observations(state["observations"])
        actions = Actions.from_layout(state["actions"])
        task = cls(observations, actions, state["angles"], repeat=state["repeat"], **given)
        if state["names"]:
            task.name(Names(*state["names"]))
        return task

    def _try(self, point: Tensor, target: Tensor | None) -> None:
        # Sizes unlike the state's and the action's, so that a wrong axis cannot pass by chance.
        batch = [n for n in (2, 3, 4, 5) if n not in (len(point), self.actions.columns)][:2]
        row = self.actions.random(torch.Generator().manual_seed(0)).to(point)
        state, action = (p[:, None].repeat(batch[0], 1, batch[1]).mT for p in (point, row))
        reward = self.reward
        if reward is not None and self.wants_target:
            reward = None if target is None else partial(reward, target=target.to(point))
        for key, function, arguments, shape in (
            ("env.reward", reward, (state, action, state), batch),
            ("env.termination", self.termination, (state,), batch),
            ("env.dynamics", self.dynamics, (state, action), [*state.shape]),
        ):
            if function is not None:
                try_function(key, function, arguments, shape)


def _function(key: str, given: Given) -> Function | None:
    if given is None or given == LEARNED:
        return None
    return given if callable(given) else imported("env." * (key != "fallback") + key, given)


def _name(function: Function | None) -> str | None:
    if function is None:
        return None
    module = getattr(function, "__module__", None) or ""
    built_in = module.startswith(_BUILT_IN) and not isinstance(function, Tracking)
    return f"{module}.{function.__name__}" if built_in else _OWN


def _built_in(key: str, name: str) -> Function:
    if name.startswith(_BUILT_IN) and _name(function := imported(key, name)) == name:
        return function
    raise InputError(
        f"This agent was given your own {key} function, and a file holds no code. Pass it "
        f"again: Agent.load(path, {key}=...)."
    )
