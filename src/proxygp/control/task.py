"""A Gymnasium environment with the functions that planning needs, checked before any episode."""

import importlib
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import torch
from torch import Tensor

import proxygp.control.cartpole  # noqa: F401  (registers the environment)
from proxygp import checks
from proxygp.control.task_settings import TaskSettings
from proxygp.errors import InputError

Function = Callable[..., Tensor]


class Task:
    def __init__(self, settings: TaskSettings, device: torch.device) -> None:
        self.settings, self.device = settings, device
        if settings.max_steps is not None:
            checks.whole_number("env.max_steps", settings.max_steps)
        self.reward = _import("env.reward", settings.reward)
        self.termination, self.dynamics = (
            None if name is None else _import(f"env.{key}", name)
            for key, name in (
                ("termination", settings.termination),
                ("dynamics", settings.dynamics),
            )
        )
        self.env = self.make()
        self.state_size = len(_flat_box(self.env.observation_space, "observations").low)
        self.action_space = actions = _flat_box(self.env.action_space, "actions")
        if not actions.is_bounded() or max(-actions.low.min(), actions.high.max()) > 1e30:
            raise InputError(
                f"env.id={settings.id} has unbounded actions ({actions}), and planners search a "
                "box. Give the action space finite bounds."
            )
        if self.env.spec is None or self.env.spec.max_episode_steps is None:
            raise InputError(f"env.id={settings.id} has no episode length. Set env.max_steps.")
        for angle in settings.angles:
            checks.whole_number("Each index in env.angles", angle, 0, self.state_size - 1)
        if len(set(settings.angles)) != len(settings.angles):
            raise InputError(f"env.angles={settings.angles} repeats an index. List each once.")
        self.low, self.high = (torch.tensor(b).float() for b in (actions.low, actions.high))
        self._try_functions()

    def make(self, **options: Any) -> gymnasium.Env[Any, Any]:
        settings = self.settings
        try:
            return gymnasium.make(settings.id, settings.max_steps, **settings.kwargs | options)
        except Exception as error:  # the environment's own code can raise anything
            raise InputError(
                f"env.id={settings.id} could not be made: {type(error).__name__}: {error}"
            ) from error

    def _try_functions(self) -> None:
        """Call each function on a batch laid out like the planner's."""
        observation, _ = self.env.reset(seed=0)
        if np.shape(observation) != (self.state_size,):
            raise InputError(
                f"env.id={self.settings.id} returns observations of shape "
                f"{np.shape(observation)}, but its observation space has {self.state_size} entries."
            )
        # Sizes unlike the state's and the action's, so that a wrong axis cannot pass by chance.
        size = max(self.state_size, len(self.low))
        batch = (size + 1, size + 2)
        state, action = (
            point.to(self.device)[:, None].repeat(batch[0], 1, batch[1]).mT
            for point in (torch.tensor(observation).float(), (self.low + self.high) / 2)
        )
        for key, function, arguments, shape in (
            ("env.reward", self.reward, (state, action, state), batch),
            ("env.termination", self.termination, (state,), batch),
            ("env.dynamics", self.dynamics, (state, action), state.shape),
        ):
            if function is not None:
                _try(key, function, arguments, list(shape))


def _try(key: str, function: Function, arguments: tuple[Tensor, ...], shape: list[int]) -> None:
    given = f"torch tensors of shapes {', '.join(str(list(a.shape)) for a in arguments)}"
    advice = "It must accept any leading batch dimensions: index with state[..., i]."
    try:
        result = function(*arguments)
    except Exception as error:
        raise InputError(
            f"{key} failed on {given}: {type(error).__name__}: {error}. {advice}"
        ) from error
    if not isinstance(result, Tensor) or list(result.shape) != shape:
        found = f"shape {list(result.shape)}" if isinstance(result, Tensor) else type(result)
        raise InputError(
            f"{key} must return a tensor of shape {shape} for {given}, and returned {found}. "
            + advice
        )


def _flat_box(space: gymnasium.Space[Any], what: str) -> gymnasium.spaces.Box:
    continuous = isinstance(space, gymnasium.spaces.Box) and np.dtype(space.dtype).kind == "f"
    if not isinstance(space, gymnasium.spaces.Box) or not continuous or len(space.shape) != 1:
        raise InputError(
            f"env.id has {what} in {space}, and proxygp needs a flat Box of continuous {what}. "
            "Choose a continuous environment, or wrap this one."
        )
    return space


def _import(key: str, name: str) -> Function:
    module, _, attribute = name.replace(":", ".").rpartition(".")
    if not module:
        raise InputError(f"{key} must have the form module.function, not {name!r}.")
    try:
        function = getattr(importlib.import_module(module), attribute)
    except Exception as error:
        raise InputError(
            f"{key}={name} could not be imported: {type(error).__name__}: {error}. "
            "The module must be installed, on PYTHONPATH or in the working directory."
        ) from error
    if not callable(function):
        raise InputError(f"{key}={name} is not a function.")
    return function
