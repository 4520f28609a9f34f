"""Rollouts of a policy in a world, from real states."""

from collections.abc import Callable

import torch
from torch import Tensor

from proxygp.control.data.experience import Transitions
from proxygp.control.learner.settings import LearnerSettings
from proxygp.control.worlds.base import Steps, World

_CONTINUED = 0.8


def imagined(
    world: World,
    starts: Tensor,
    policy: Callable[[Tensor], Tensor],
    keys: LearnerSettings,
    generator: torch.Generator,
    earlier: Steps | None = None,
) -> Steps:
    """Rollouts side by side. One that ends, or grows too doubtful, takes the next of its `starts`.

    Those are `[steps, rollouts, state]`. Rollouts are thus long where the world is well known, and
    short where it is not. Each is pushed its own way, to reach states that the policy has never
    been in. Most go on from where `earlier` rollouts stopped, if those are given.
    """
    device, actions, (length, count, _) = world.device, world.task.actions, starts.shape
    strength, *luck = torch.rand(1 + length, count, generator=generator).to(device)
    push = torch.randn(count, actions.size, generator=generator).to(device)
    push *= keys.push * strength[:, None].square()
    states, spent, doubt, steps = starts[0], 0 * strength, 0 * strength, []
    if earlier is not None and len(last := earlier.next_states[-count:]) == count:
        keeps = (strength.flip(0) < _CONTINUED) & last.sum(1).isfinite()
        if earlier.ending is not None:
            keeps &= earlier.ending[-count:] < 0.5
        states = last.where(keeps[:, None], states)
    for t in range(length):
        rows = actions.rows(policy(states) + push)
        step = world.step(states, rows, t % keys.doubt_every == 0, generator)
        doubt = doubt if step.doubt is None else step.doubt
        steps.append(step._replace(doubt=doubt))
        spent = spent + doubt.clamp_max(keys.patience / keys.least_rollout)
        goes_on = (spent < keys.patience) & step.next_states.sum(1).isfinite()
        if step.ending is not None:
            goes_on &= luck[t] > step.ending
        states = step.next_states.where(goes_on[:, None], starts[(t + 1) % length])
        # Moved along, each rollout meets another path at its next step.
        states, spent, doubt, push = (
            part.roll(count // world.paths, 0)
            for part in (states, spent.where(goes_on, 0), doubt.where(goes_on, 0), push)
        )
    return Steps.joined(steps, torch.cat)


def starts(
    world: World, seen: Transitions, count: int, keys: LearnerSettings, generator: torch.Generator
) -> Tensor:
    """For `count` rollouts. Some favour high rewards, where the policy may only have passed by."""
    total, best = keys.rollout * count, round(keys.rewarding * keys.rollout * count)
    rows = seen.sample((total,), generator, 0, seen.openings(), keys.openings)
    states, _, _, rewards, *_ = world.as_planned(seen.take(rows))
    assert rewards is not None
    ranks = (total * torch.rand(best, generator=generator) ** 4).long().to(world.device)
    states[:best] = states[rewards.argsort(descending=True, stable=True)[ranks]]
    order = torch.randperm(total, generator=generator).to(world.device)
    return states[order].view(keys.rollout, count, -1)
