"""A plant's policy, trained by gradients through simulations of its latent model.

It settles more exactly than one that is learned through a value, and can be told to move less.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parameters_to_vector

from proxygp.control.data.experience import Transitions
from proxygp.control.safety.limits import Limits
from proxygp.control.worlds.base import Steps
from proxygp.control.worlds.latent import LatentWorld
from proxygp.control.worlds.steered import TARGETS_AT_ONCE, Steered

_WIDTH, _ROUNDS, _METRIC_ROWS = 24, 80, 1500
_FIRST_STEP, _LAST_STEP = 0.1, 0.005  # in the planners' box
_DAMPING, _MOMENTUM = 0.1, 0.5
_FEEDBACK = 0.7  # the share of the gradient that flows through it; all of it is chaotic at first
_TRESPASS, _WIDER = 0.3, 2.5  # a price, and deviations added to the margin for want of a fallback
_STARTS = 4000  # at least, each under a load of its own
_RIDGE = 0.1  # of a variance of 1, below which a direction of the state is not magnified
# The chances that a round gives a simulation a new start, target or disturbance.
_RESTART, _RETARGET, _DISTURB = 0.2, 0.5, 0.3
_SMOOTHING = 0.01  # of an entry's deviation
_LEAST_PRICE, _PRICE_RATE = 0.01, 0.1  # of a move across half the range, in rewards' deviations


class Regulator(nn.Module):
    """From a `Steered` state to a point in the planners' box. Under a rate, it picks a change."""

    mean: Tensor
    whitening: Tensor
    rate: Tensor | None

    def __init__(
        self, world: Steered, latent: LatentWorld, pool: Transitions, generator: torch.Generator
    ) -> None:
        super().__init__()
        self._actions, self._last = world.task.actions, slice(latent.size, world.size)
        summary = latent.summary(pool.states)
        scale = summary.std(0)
        scale = scale.where(scale > 1e-6 * summary.abs().amax(0), torch.inf)
        scaled = (summary - summary.mean(0)) / scale
        variances, directions = torch.linalg.eigh(scaled.mT @ scaled / len(scaled))
        whitening = (directions / (variances + _RIDGE).sqrt()) @ directions.mT / scale[:, None]
        rate = None if world.rate is None else (world.rate / self._actions.reach).clamp_max(2)
        self.register_buffer("rate", rate if rate is None else rate.float())
        self.register_buffer("mean", pool.states.mean(0))
        averaging = latent.summary(torch.eye(len(self.mean)).double())
        self.register_buffer("whitening", averaging @ whitening)
        size, count = len(whitening) + 1, self._actions.size
        inner = torch.randn(size, _WIDTH, generator=generator) / size**0.5
        outer = torch.zeros(size + _WIDTH, count)
        outer[size:] = 0.03 * torch.randn(_WIDTH, count, generator=generator)
        if rate is None:
            outer[size - 1] = self._actions.points(pool.actions).mean(0).clamp(-0.9, 0.9).atanh()
        self.inner, self.outer = nn.Parameter(inner), nn.Parameter(outer)

    def forward(self, states: Tensor) -> Tensor:
        points = (self._layers(states)[1] @ self.outer).tanh()
        if self.rate is None:
            return points
        return self._actions.points(states[:, self._last]) + self.rate * points

    def descend(self, slopes: Tensor, states: Tensor, distance: float) -> None:
        """The natural gradient's step, which moves the actions at `states` by about `distance`."""
        x, both = self._layers(states)
        by_sum = (1 - (both @ self.outer).tanh().square()).clamp_min(0.1).diag_embed()
        by_units = by_sum @ self.outer[-_WIDTH:].mT * (1 - both[:, None, -_WIDTH:].square())
        layers = (x, by_units), (both, by_sum)
        each = [(read[:, None, :, None] * by[:, :, None]).flatten(2) for read, by in layers]
        jacobian = torch.cat(each, 2).flatten(0, 1)
        metric = jacobian.mT @ jacobian / len(jacobian) + _DAMPING * torch.eye(len(slopes))
        step = slopes[:, None].cholesky_solve(torch.linalg.cholesky(metric))[:, 0]
        step *= distance / (step @ slopes).sqrt().clamp_min(1e-20)
        parts = step.tensor_split([self.inner.numel()])
        for weights, own in zip((self.inner, self.outer), parts, strict=True):
            weights.sub_(own.view_as(weights))

    def _layers(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """The features, and those followed by the hidden units."""
        x = functional.pad(((states - self.mean) @ self.whitening).float(), (0, 1), value=1)
        return x, torch.cat([x, (x @ self.inner).tanh()], 1)


def regulator(
    world: Steered,
    latent: LatentWorld,
    seen: Transitions,
    limits: Limits | None,
    horizon: int,
    movement: float,
    generator: torch.Generator,
) -> Regulator:
    """Moves have a price, which rises until a settled step moves no more than `movement`.

    Each target is simulated on each member. Most simulations go on from round to round.
    """
    actions, rows = world.task.actions, world.paths * TARGETS_AT_ONCE
    draws = [world.situations(seen, generator) for _ in range(math.ceil(_STARTS / seen.size))]
    pool = Transitions(*map(torch.cat, zip(*draws, strict=True)))
    rewards = world.as_planned(pool).rewards
    assert rewards is not None
    unit, law = float(rewards.std()) or 1.0, Regulator(world, latent, pool, generator)
    # Unusual states, such as a cold start, are the ones that a log has too few of.
    weights = ((pool.states - law.mean) @ law.whitening).square().sum(1)
    shown = slice(world.task.observations.size)
    widths = _SMOOTHING * torch.cat([pool.states[:, shown].std(0).repeat(2), actions.reach])
    measured = slice(latent.size - world.task.disturbances, latent.size)

    def drawn() -> Tensor:
        return pool.states[weights.multinomial(rows, True, generator=generator)]

    def sometimes(chance: float, new: Tensor, old: Tensor) -> Tensor:
        return new.where(torch.rand(len(new), 1, generator=generator) < chance, old)

    slopes, price = torch.zeros(()), _LEAST_PRICE
    states, targets = drawn(), world.drawn_targets(generator)
    for done in range(_ROUNDS):
        states = sometimes(_RESTART, drawn(), states.detach())
        states[:, measured] = sometimes(_DISTURB, drawn(), states)[:, measured]
        targets = sometimes(_RETARGET, world.drawn_targets(generator), targets)
        states[:, world.size :] = targets.repeat(world.paths, 1)
        with torch.enable_grad():
            steps = _simulated(world, law, states, horizon, generator)
            states, visited = steps.next_states[-1], steps.next_states.flatten(0, 1)
            moves = actions.points(steps.actions).diff(dim=0).abs().sum(2)
            loss = price * moves.mean() - _slopes_of_reward(world, steps, targets, widths) / unit
            if limits is not None:
                loss = loss + _TRESPASS * limits.trespass(visited, _WIDER).sum(1).mean()
            new = parameters_to_vector(torch.autograd.grad(loss, [law.inner, law.outer]))
        if new.isfinite().all():
            slopes = _MOMENTUM * slopes + new / new.norm().clamp_min(1e-20)
            some = torch.randint(
                horizon * rows, (_METRIC_ROWS // actions.size,), generator=generator
            )
            distance = _FIRST_STEP * (_LAST_STEP / _FIRST_STEP) ** (done / _ROUNDS) ** 2
            law.descend(slopes, steps.states.flatten(0, 1)[some], distance)
        too_much = float(moves[horizon // 2 :].mean()) / max(movement, 1e-4) - 1
        price = max(_LEAST_PRICE, price * math.exp(_PRICE_RATE * min(too_much, 1)))
    return law.requires_grad_(False)


def _simulated(
    world: Steered, law: Regulator, states: Tensor, horizon: int, noise: torch.Generator
) -> Steps:
    played = []
    for _ in range(horizon):
        actions = world.task.actions.rows(law(states.detach().lerp(states, _FEEDBACK)))
        played.append(world.move(states, actions, False, noise))
        states = played[-1].next_states
    return Steps.joined(played)


def _slopes_of_reward(world: Steered, steps: Steps, targets: Tensor, widths: Tensor) -> Tensor:
    """A number with the mean reward's gradient. It is from differences, so a reward may jump."""
    task, size = world.task, world.task.observations.size
    assert task.reward is not None
    x = torch.cat([steps.states[..., :size], steps.next_states[..., :size], steps.actions], 2)
    shifts = torch.cat([widths.diag(), -widths.diag()])[:, None, None]
    with torch.no_grad():
        tried = (x + shifts).unflatten(2, (world.paths, -1)).to(world.precision(x[0, 0, :size]))
        rewards = []
        for own, target in zip(tried.unbind(3), targets.to(tried), strict=True):
            before, after, action = own.tensor_split([size, 2 * size], -1)
            aim = {"target": target} if task.wants_target else {}
            rewards.append(task.reward(before, action, after, **aim))
        above, below = torch.stack(rewards, -1).flatten(2).double().chunk(2)
        slopes = ((above - below).permute(1, 2, 0) / (2 * widths)).nan_to_num(0, 0, 0)
    return task.repeat * (slopes * x).sum(2).mean()
