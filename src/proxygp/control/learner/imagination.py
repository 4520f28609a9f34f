"""Rollouts of a policy in a world, from real states."""

from collections.abc import Callable

import torch
from torch import Tensor

from proxygp.control.data.experience import Transitions
from proxygp.control.worlds.base import Steps, World

ROLLOUT = 8  # steps at most
_PATIENCE = 2.0  # the summed doubt at which a rollout is given up
_LEAST_STEPS = 4
_CONTINUED = 0.8
_PUSH = 0.4  # in the planners' box
_REWARDING = 0.2  # the share of starts that favour high rewards


def imagined(
    world: World,
    seen: Transitions,
    policy: Callable[[Tensor], Tensor],
    count: int,
    generator: torch.Generator,
    earlier: Steps | None = None,
) -> Steps:
    """`count` rollouts side by side. One that ends, or grows too doubtful, starts again.

    Rollouts are thus long where the world is well known, and short where it is not. Each is
    pushed its own way, to reach states that the policy has never been in. Most go on from
    where `earlier` rollouts stopped, if those are given.
    """
    device, actions = world.device, world.task.actions
    starts = seen.states[_starts(seen, ROLLOUT * count, generator)].to(device).split(count)
    strength, *luck = torch.rand(1 + ROLLOUT, count, generator=generator).to(device)
    push = torch.randn(count, actions.size, generator=generator).to(device)
    push *= _PUSH * strength[:, None].square()
    states, doubt, steps = starts[0], 0 * strength, []
    if earlier is not None:
        last = earlier.next_states[-count:]
        keeps = (strength.flip(0) < _CONTINUED) & last.sum(1).isfinite()
        if earlier.ending is not None:
            keeps &= earlier.ending[-count:] < 0.5
        states = last.where(keeps[:, None], states)
    for t in range(ROLLOUT):
        step = world.step(states, actions.rows(policy(states) + push), True, generator)
        steps.append(step)
        doubt = (
            doubt if step.doubt is None else doubt + step.doubt.clamp_max(_PATIENCE / _LEAST_STEPS)
        )
        goes_on = (doubt < _PATIENCE) & step.next_states.sum(1).isfinite()
        if step.ending is not None:
            goes_on &= luck[t] > step.ending
        states = step.next_states.where(goes_on[:, None], starts[(t + 1) % ROLLOUT])
        # Moved along, each rollout meets another path at its next step.
        states, doubt, push = (
            part.roll(count // world.paths, 0) for part in (states, doubt.where(goes_on, 0), push)
        )
    return Steps.joined(steps, torch.cat)


def _starts(seen: Transitions, count: int, generator: torch.Generator) -> Tensor:
    """Some favour high rewards, where the policy may so far only have passed by."""
    rows, best = seen.sample((count,), 0, generator), round(_REWARDING * count)
    ranked = rows[seen.rewards[rows].argsort(descending=True, stable=True)]
    rows[:best] = ranked[(count * torch.rand(best, generator=generator) ** 4).long()]
    return rows[torch.randperm(count, generator=generator)]
