"""Learns where episodes terminate, and what the last step pays."""

import torch
from torch import Tensor
from torch.nn import functional

from proxygp.control.data.experience import Transitions
from proxygp.control.world.coordinates import model_inputs
from proxygp.model.scaling import ROUNDING, Scaler

# The prior on the log odds. Its mean on the squares expects endings far from the starts.
_BIAS_VARIANCE, _SLOPE_VARIANCE, _SQUARE_VARIANCE, _SQUARE_MEAN = 100.0, 4.0, 9.0, 5.0
_NEWTON_STEPS = 50
# How fast an entry counts beyond the range seen. At the full rate, any one new value would mean
# a certain end, and a plan would rather fail in a known way than pass through it.
_BEYOND = 0.1


class Endings:
    """Logistic regression on each entry of the next state and on its square.

    A run sees only a handful of endings, too few for a network. Smooth odds also tell the
    planner which of two surviving plans is the safer.
    """

    def __init__(self, seen: Transitions, angles: list[int], device: torch.device) -> None:
        self._angles = torch.tensor(angles, dtype=torch.long)
        points = self._points(seen.next_states.mT).mT
        # Centred on the starts, which are safe. The data's own mean would draw a planner to
        # wherever it has drifted before.
        starts = functional.pad((seen.episodes.diff() != 0) | (seen.terminated[:-1] > 0), (1, 0))
        starts[0] = True
        centre = self._points(seen.states[starts].mT).mean(1)
        reach = (points - centre).abs().amax(0)
        scaler = Scaler(centre, reach.where(reach > ROUNDING * centre.abs(), 1))
        weights = _fitted(scaler.apply(points), seen.terminated)
        self._bias, self._angles = float(weights[0]), self._angles.to(device)
        self._constants = torch.stack([*scaler, *weights[1:].chunk(2)])[..., None].to(device)

    def probability(self, next_states: Tensor) -> Tensor:
        """Of ending, at `[..., state, points]`. Float64, so that small risks still rank plans."""
        mean, scale, slopes, squares = self._constants.to(next_states)
        z = (self._points(next_states) - mean).div_(scale)
        z = z.clamp(-1, 1).lerp_(z, _BEYOND)
        return slopes.addcmul(z, squares).mul_(z).sum(-2).double().add_(self._bias).sigmoid_()

    def _points(self, states: Tensor) -> Tensor:
        if not len(self._angles):
            return states
        return model_inputs(states, states[..., :0, :], self._angles)


def split_rewards(seen: Transitions) -> tuple[Tensor, float]:
    """The rewards without the jump that an ending brings, and that jump's mean.

    One prize of 100 among costs of 0.1 would otherwise be all that a smooth model could fit.
    """
    ended = seen.terminated > 0
    follows_a_step = functional.pad(~ended[:-1], (1, 0))
    running = seen.rewards.roll(1).where(ended & follows_a_step, seen.rewards)
    return running, float((seen.rewards - running).sum() / ended.sum().clamp_min(1))


def _fitted(z: Tensor, ended: Tensor) -> Tensor:
    """The posterior mode, by Newton's method with step halving."""
    size = z.shape[1]
    x = torch.cat([torch.ones_like(z[:, :1]), z, z.square()], 1)
    mean = z.new_tensor([0] * (1 + size) + [_SQUARE_MEAN] * size)
    variance = z.new_tensor([_BIAS_VARIANCE] + [_SLOPE_VARIANCE] * size + [_SQUARE_VARIANCE] * size)

    def cost(weights: Tensor) -> Tensor:
        misfit = functional.binary_cross_entropy_with_logits(x @ weights, ended, reduction="sum")
        return misfit + ((weights - mean).square() / variance).sum() / 2

    weights = torch.zeros_like(mean)
    for _ in range(_NEWTON_STEPS):
        p = (x @ weights).sigmoid()
        gradient = x.mT @ (p - ended) + (weights - mean) / variance
        step = torch.linalg.solve((x.mT * p * (1 - p)) @ x + (1 / variance).diag(), gradient)
        if gradient @ step < 1e-8:
            break
        while cost(weights - step) > cost(weights):
            step /= 2
        weights = weights - step
    return weights
