"""Making a task's Gymnasium environment, and seeding its episodes."""

import math
import os
import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import gymnasium
import numpy as np
import torch

import proxygp.control.cartpole  # noqa: F401  (registers the environment)
from proxygp import checks
from proxygp.control.settings import TaskSettings
from proxygp.errors import InputError
from proxygp.runtime import stream_seed

Env = gymnasium.Env[Any, Any]

_DM_CONTROL, _DM_CONTROL_STEPS = "dm_control/", 1000
_EXTRAS = {"shimmy": "dm_control", "dm_control": "dm_control", "box2d": "box2d", "mujoco": "mujoco"}
OLD_API = (
    "It must follow Gymnasium's API: reset(seed=, options=) returns (observation, info), and step "
    "returns (observation, reward, terminated, truncated, info). Shimmy wraps old Gym environments."
)


def make_env(settings: TaskSettings, **options: Any) -> Env:
    if settings.max_steps is not None:
        checks.whole_number("env.max_steps", settings.max_steps)
    try:
        make = _make_dm_control if _DM_CONTROL in settings.id else gymnasium.make
        env = make(settings.id, settings.max_steps, **settings.kwargs | options)
    except Exception as error:  # the environment's own code can raise anything
        missing = isinstance(error, ImportError | gymnasium.error.DependencyNotInstalled)
        extras = [extra for name, extra in _EXTRAS.items() if name in str(error).lower()]
        advice = f". Install its extra: scripts/setup.sh {extras[0]}" if missing and extras else ""
        raise InputError(
            f"env.id={settings.id} could not be made: {type(error).__name__}: {error}{advice}"
        ) from error
    if env.spec is None or env.spec.max_episode_steps is None:
        raise InputError(f"env.id={settings.id} has no episode length. Set env.max_steps.")
    return env


def start(env: Env, seed: int, number: int, purpose: str = "") -> tuple[Any, dict[str, Any]]:
    """Put `env` at the start of an episode, and return the observation and the info."""
    # Some environments draw from the global generators. `torch.manual_seed` would seed the GPUs.
    shared_seed = stream_seed(seed, f"{purpose}global", number)
    for seed_global in (random.seed, np.random.seed, torch.default_generator.manual_seed):
        seed_global(shared_seed)
    try:
        result = env.reset(seed=stream_seed(seed, f"{purpose}start", number))
    except (TypeError, AssertionError, gymnasium.error.Error) as error:
        if "reset" not in str(error):
            raise
        raise InputError(f"The environment's reset failed: {error}. {OLD_API}") from error
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise InputError(f"The environment's reset returned {result!r}. {OLD_API}")
    return result


@contextmanager
def own_global_generators() -> Iterator[None]:
    """`start` seeds them, which must not disturb the caller's draws."""
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()  # noqa: NPY002
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])  # noqa: NPY002
        torch.set_rng_state(states[2])


def _make_dm_control(name: str, steps: int | None, **kwargs: Any) -> Env:
    """Its tasks end by a clock of their own, which Gymnasium's specs do not show."""
    # Unless told that nothing is drawn, it looks for a display as it is imported.
    drawn = {} if "render_mode" in kwargs else {"MUJOCO_GL": os.environ.get("MUJOCO_GL", "disable")}
    with patch.dict(os.environ, drawn), warnings.catch_warnings(action="ignore"):
        import dm_control  # noqa: F401  (Shimmy is silent without it)
        import shimmy

    gymnasium.register_envs(shimmy)
    seconds = kwargs.pop("time_limit", None) or kwargs.get("task_kwargs", {}).get("time_limit")
    env = gymnasium.make(name, **kwargs)
    simulator: Any = env.unwrapped._env  # type: ignore[attr-defined]
    period = simulator.control_timestep()
    # The suite's tasks count steps, and the composer's count seconds.
    in_steps = hasattr(simulator, "_step_limit")
    own = simulator._step_limit if in_steps else simulator._time_limit / period
    length = steps or (seconds / period if seconds else own)
    setattr(simulator, "_step_limit" if in_steps else "_time_limit", math.inf)
    env.unwrapped.metadata = env.metadata | {"render_fps": 1 / period}  # Shimmy's is milliseconds
    steps = _DM_CONTROL_STEPS if math.isinf(length) else math.ceil(round(length, 6))
    return gymnasium.wrappers.TimeLimit(env, steps)
