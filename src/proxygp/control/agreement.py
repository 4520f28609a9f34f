"""Warnings for planning functions that disagree with what the environment really did."""

import warnings
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from proxygp.control.dynamics import state_changes
from proxygp.control.task import Task


def compare_reward(task: Task, transitions: Sequence[Tensor], actual: Tensor) -> None:
    if task.settings.shaped_reward:
        return
    gap = (_evaluate(task, task.reward, transitions) - actual).abs().max()
    if not gap <= 1e-3 * actual.abs().max() + 1e-6:
        warnings.warn(
            f"env.reward disagrees with the environment's own rewards on the random episodes, by "
            f"up to {gap:.3g} a step. Correct it, or set env.shaped_reward=true if that is meant. "
            "Results always report the environment's own rewards.",
            stacklevel=2,
        )


def compare_dynamics(task: Task, transitions: Sequence[Tensor]) -> None:
    assert task.dynamics is not None
    states, actions, actual = transitions
    predicted = _evaluate(task, task.dynamics, (states, actions))
    gap = state_changes(actual, predicted, task.settings.angles).abs().max()
    if not gap <= 1e-4 * actual.abs().max() + 1e-6:
        warnings.warn(
            f"env.dynamics disagrees with the environment's own steps, by up to {gap:.3g}, so this "
            "run is not a true ceiling. The function does not see env.kwargs; give one that "
            "matches them.",
            stacklevel=2,
        )


def _evaluate(task: Task, function: Callable[..., Tensor], arguments: Sequence[Tensor]) -> Tensor:
    with torch.no_grad():
        return function(*(part.float().to(task.device) for part in arguments)).cpu().double()
