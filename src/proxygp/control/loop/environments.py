"""Making a task's Gymnasium environment, and seeding its episodes."""

import random
from typing import Any

import gymnasium
import numpy as np
import torch

import proxygp.control.cartpole  # noqa: F401  (registers the environment)
from proxygp import checks
from proxygp.control.settings import TaskSettings
from proxygp.errors import InputError
from proxygp.runtime import stream_seed

Env = gymnasium.Env[Any, Any]


def make_env(settings: TaskSettings, **options: Any) -> Env:
    if settings.max_steps is not None:
        checks.whole_number("env.max_steps", settings.max_steps)
    try:
        env = gymnasium.make(settings.id, settings.max_steps, **settings.kwargs | options)
    except Exception as error:  # the environment's own code can raise anything
        raise InputError(
            f"env.id={settings.id} could not be made: {type(error).__name__}: {error}"
        ) from error
    if env.spec is None or env.spec.max_episode_steps is None:
        raise InputError(f"env.id={settings.id} has no episode length. Set env.max_steps.")
    return env


def start(env: Env, seed: int, number: int, purpose: str = "") -> Any:
    """Put `env` at the start of an episode, and return the observation."""
    # Some environments draw from the global generators instead of their own.
    shared_seed = stream_seed(seed, f"{purpose}global", number)
    for seed_global in (random.seed, np.random.seed, torch.manual_seed):
        seed_global(shared_seed)
    return env.reset(seed=stream_seed(seed, f"{purpose}start", number))[0]
