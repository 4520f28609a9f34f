"""How a policy's actions should change, found by differentiating short rollouts."""

from collections.abc import Callable

import torch
from torch import Tensor

from proxygp.control.data.experience import Transitions
from proxygp.control.objective.objective import Objective
from proxygp.control.worlds.base import Steps

_MOST_SLOPE = 3.0  # times the mean: contacts make a few gradients huge


@torch.enable_grad()
def is_traceable(objective: Objective, seen: Transitions) -> bool:
    """A user's reward or bonus may go through NumPy, or be a step function."""
    if not objective.world.smooth:
        return False
    tried = objective.world.as_planned(seen.take(slice(2)))
    leaves = [part.clone().requires_grad_() for part in (tried.states, tried.actions)]
    try:
        steps = objective.world.step(*leaves)  # type: ignore[arg-type]
        assert steps.rewards is not None
        torch.autograd.grad(objective.gains(steps).sum(), leaves, allow_unused=True)
    except RuntimeError:
        return False
    return steps.rewards.requires_grad


@torch.enable_grad()
def action_slopes(
    objective: Objective,
    starts: Tensor,
    policy: Callable[[int, Tensor], Tensor],
    value: Callable[[Tensor, Tensor], Tensor],
    length: int,
    generator: torch.Generator,
) -> tuple[Tensor, Tensor]:
    """The rollouts' states, and their return's slopes by the policy's points at those states.

    Both are `[length + 1, rollouts, size]`. The last point is the one that `value` judges.
    """
    world, actions = objective.world, objective.world.task.actions
    states, points, steps = [starts], [policy(0, starts).requires_grad_()], []
    for t in range(length):
        steps.append(world.move(states[-1], actions.rows(points[-1]), False, generator))
        states.append(steps[-1].next_states)
        points.append(policy(t + 1, states[-1]))
    taken = world.judged(Steps.joined(steps), starts[0])
    gains = torch.cat([objective.gains(taken), value(states[-1], points[-1])[None]])
    onward = torch.full_like(gains[1:], objective.discount)
    if taken.ending is not None:
        onward = onward * (1 - taken.ending)
    total = gains[-1]
    for gain, share in zip(gains.unbind()[-2::-1], onward.unbind()[::-1], strict=True):
        total = torch.addcmul(gain, share, total)
    slopes = torch.stack(torch.autograd.grad(total.sum(), points)).nan_to_num(0, 0, 0)
    sizes = slopes.norm(dim=-1, keepdim=True).clamp_min(1e-20)
    return torch.stack(states).detach(), slopes * (_MOST_SLOPE * sizes.mean() / sizes).clamp_max(1)
