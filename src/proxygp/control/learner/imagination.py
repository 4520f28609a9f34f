"""Rollouts of a policy in a world, from real states."""

from collections.abc import Callable

import torch
from torch import Tensor

from proxygp.control.data.experience import Transitions
from proxygp.control.learner.settings import LearnerSettings
from proxygp.control.worlds.base import BaseWorld, Steps

_CONTINUED = 0.8


def imagined(
    world: BaseWorld,
    starts: Tensor,
    policy: Callable[[Tensor], Tensor],
    keys: LearnerSettings,
    generator: torch.Generator,
    earlier: Steps | None = None,
) -> tuple[Steps, Tensor]:
    """Rollouts side by side. One that ends, or grows too doubtful, takes the next of its `starts`.

    Those are `[steps, rollouts, state]`. Rollouts are thus long where the world is well known, and
    short where it is not. Each is pushed its own way, to reach states that the policy has never
    been in. Most go on from where `earlier` rollouts stopped, if those are given.

    Also returns, for `chain`, how far the step after each stands for the policy: not at all if the
    rollout stopped, and little if it is pushed hard.
    """
    device, actions, (length, count, _) = world.device, world.task.actions, starts.shape
    strength, *luck = torch.rand(1 + length, count, generator=generator).to(device)
    push = torch.randn(count, actions.size, generator=generator).to(device)
    push *= keys.push * strength[:, None].square()
    states, spent, doubt, steps, faith = starts[0], 0 * strength, 0 * strength, [], []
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
        faith.append(goes_on * (1 - strength.square()))
        states = step.next_states.where(goes_on[:, None], starts[(t + 1) % length])
        spent, doubt = spent.where(goes_on, 0), doubt.where(goes_on, 0)
        # Moved along, each rollout meets another path at its next step.
        states, spent, doubt, push, strength = (
            part.roll(count // world.paths, 0) for part in (states, spent, doubt, push, strength)
        )
    return Steps.joined(steps, torch.cat), torch.stack(faith)


def chain(targets: Tensor, chances: Tensor, paths: int, generator: torch.Generator) -> None:
    """Turns the one-step targets of `imagined` steps into longer ones, in place: TD(λ), drawn.

    A row of `targets` has the features of a later state, the gain until then, and the weight of
    that state's value. Each goes on with its next step by its `chances`, `[steps, rollouts]`.
    """
    linked = torch.rand(chances.shape, generator=generator).to(chances) < chances
    steps = targets.unflatten(0, chances.shape)
    for t in reversed(range(len(steps) - 1)):
        longer = steps[t + 1].roll(-(chances.shape[1] // paths), 0)
        longer[:, -2:] *= steps[t, :, -1:]
        longer[:, -2] += steps[t, :, -2]
        steps[t] = longer.where(linked[t, :, None], steps[t])


def starts(
    world: BaseWorld,
    seen: Transitions,
    count: int,
    keys: LearnerSettings,
    generator: torch.Generator,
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
