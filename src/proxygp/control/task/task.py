"""What an agent is told about its environment: the spaces, and any functions to plan with."""

import warnings
from collections.abc import Sequence
from typing import Any

import gymnasium
import torch
from torch import Tensor

from proxygp import checks
from proxygp.control.settings import LEARNED
from proxygp.control.task.actions import Actions
from proxygp.control.task.functions import Function, imported, try_function
from proxygp.control.task.observations import Observations
from proxygp.errors import InputError

Given = Function | str | None
"""A function, its name as `module.function`, "learned", or nothing."""

_OWN, _BUILT_IN = "own", "proxygp.control."


class Task:
    """`reward`, `termination` and `dynamics` are None where no function is given."""

    def __init__(
        self,
        observations: Observations,
        actions: Actions,
        angles: Sequence[int] = (),
        reward: Given = None,
        termination: Given = None,
        dynamics: Given = None,
        repeat: int = 1,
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
        self.learns_termination = termination == LEARNED or not (self.reward or self.termination)
        self.takes_float64 = True
        self._warned: set[str] = set()

    @classmethod
    def of(cls, env: gymnasium.Env[Any, Any], angles: Sequence[int] = (), **given: Any) -> "Task":
        if not hasattr(env, "observation_space") or hasattr(env, "num_envs"):
            raise InputError(f"env must be one Gymnasium environment, not {env!r}.")
        observations = Observations.of(env.observation_space)
        return cls(observations, Actions.of(env.action_space), angles, **given)

    def try_functions(self, state: Tensor, device: torch.device) -> None:
        """Call each function on a batch laid out like the planner's, in both precisions."""
        self._try(state.float().to(device))
        try:
            self._try(state.to(device))
        except InputError:
            self.takes_float64 = False

    def warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(message, stacklevel=2)

    def state(self) -> dict[str, Any]:
        functions = {
            key: _name(getattr(self, key)) for key in ("reward", "termination", "dynamics")
        }
        return {
            "observations": self.observations.layout,
            "actions": self.actions.layout,
            "angles": self.angles,
            "repeat": self.repeat,
            "functions": functions | ({"termination": LEARNED} if self.learns_termination else {}),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], **given: Given) -> "Task":
        """A file may name only this package's functions, so that opening it runs no other code."""
        for key, name in state["functions"].items():
            if given.get(key) is None:
                given[key] = name if name in (None, LEARNED) else _built_in(key, name)
        observations = Observations(state["observations"])
        actions = Actions.from_layout(state["actions"])
        return cls(observations, actions, state["angles"], repeat=state["repeat"], **given)

    def _try(self, point: Tensor) -> None:
        # Sizes unlike the state's and the action's, so that a wrong axis cannot pass by chance.
        size = max(len(point), self.actions.columns)
        batch = [size + 1, size + 2]
        row = self.actions.random(torch.Generator().manual_seed(0)).to(point)
        state, action = (p[:, None].repeat(batch[0], 1, batch[1]).mT for p in (point, row))
        for key, function, arguments, shape in (
            ("env.reward", self.reward, (state, action, state), batch),
            ("env.termination", self.termination, (state,), batch),
            ("env.dynamics", self.dynamics, (state, action), [*state.shape]),
        ):
            if function is not None:
                try_function(key, function, arguments, shape)


def _function(key: str, given: Given) -> Function | None:
    if given is None or given == LEARNED:
        return None
    return given if callable(given) else imported(f"env.{key}", given)


def _name(function: Function | None) -> str | None:
    if function is None:
        return None
    module = getattr(function, "__module__", None) or ""
    return f"{module}.{function.__name__}" if module.startswith(_BUILT_IN) else _OWN


def _built_in(key: str, name: str) -> Function:
    if name.startswith(_BUILT_IN) and _name(function := imported(key, name)) == name:
        return function
    raise InputError(
        f"This agent planned with your own {key} function, and a file holds no code. Pass it "
        f"again: Agent.load(path, {key}=...)."
    )
