"""The return of candidate plans under a model of the dynamics."""

import warnings

import torch
from torch import Tensor

from proxygp.control.dynamics import Rollout
from proxygp.control.task import Task


def planned_returns(task: Task, rollout: Rollout, state: Tensor, plans: Tensor) -> Tensor:
    """Total reward of `[horizon, action, trajectories]` in [−1, 1], up to any termination.

    A trajectory that stops being finite scores −∞, because argmax would rank NaN first.
    """
    actions = to_action_box(task, plans.mT).mT.to(task.device)
    states = rollout(state.to(actions), actions).mT
    # Rewards are computed for all steps at once, which keeps user code out of the inner loop.
    rewards = task.reward(states[:-1], actions.mT, states[1:])
    rewards = rewards + 0 * states[1:].mT.sum(1)  # NaN wherever the state is not finite
    if task.termination is not None:
        ended = task.termination(states[1:-1]).cumsum(0, dtype=torch.int16) > 0
        rewards[1:].masked_fill_(ended, 0)
    returns = rewards.sum(0).nan_to_num(-torch.inf, -torch.inf, -torch.inf).cpu()
    if returns.max() == -torch.inf:
        warnings.warn(
            "No plan had a finite return, so an arbitrary one was taken. Check env.reward for NaN, "
            "or shorten planner.horizon.",
            stacklevel=1,
        )
    return returns


def to_action_box(task: Task, unit: Tensor) -> Tensor:
    """Map `[..., action]` from [−1, 1] to the task's bounds."""
    return unit * ((task.high - task.low) / 2) + (task.high + task.low) / 2
