"""Learns where episodes terminate, and what the last step pays."""

import torch
from torch import Tensor

from proxygp.control.data.experience import Transitions
from proxygp.control.data.features import encoded
from proxygp.model.model import Model
from proxygp.model.scaling import ROUNDING, Scaler
from proxygp.settings import Settings

# The prior on the log odds. Its mean on the squares expects endings far from the starts.
_BIAS_VARIANCE, _SLOPE_VARIANCE, _SQUARE_VARIANCE, _SQUARE_MEAN = 100.0, 4.0, 9.0, 5.0
_NEWTON_STEPS = 50
# How fast an entry counts beyond the range seen. At the full rate, any one new value would mean
# a certain end, and a plan would rather fail in a known way than pass through it.
_BEYOND = 0.1


class Endings:
    """Bayesian logistic regression on each entry of the next state and on its square.

    A run sees only a handful of endings, too few for a network. Smooth odds also tell the
    planner which of two surviving plans is the safer.
    """

    def __init__(self, seen: Transitions, angles: list[int], device: torch.device) -> None:
        self._angles = torch.tensor(angles, dtype=torch.long)
        points = encoded(seen.next_states, self._angles)
        # Centred on the starts, which are safe. The data's own mean would draw a planner to
        # wherever it has drifted before.
        starts = seen.starts()
        centre = encoded(seen.states[starts] if starts.any() else seen.states, self._angles).mean(0)
        reach = (points - centre).abs().amax(0)
        scaler = Scaler(centre, reach.where(reach > ROUNDING * centre.abs(), 1))
        weights = _fitted(_features(scaler.apply(points)), seen.terminated)
        self._angles, self._scaler = (
            self._angles.to(device),
            Scaler(*(p.to(device) for p in scaler)),
        )
        self._weights = weights.to(device)

    def probability(self, next_states: Tensor) -> Tensor:
        """Of ending, at `[..., points, state]`. Float64, so that small risks still rank plans."""
        z = self._scaler.apply(encoded(next_states, self._angles))
        return (_features(z.clamp(-1, 1).lerp_(z, _BEYOND)) @ self._weights).sigmoid_()


class Prizes:
    """What a last step pays beyond the reward that runs on: a tuned GP of the state it ends in."""

    def __init__(self, ends: Tensor, prizes: Tensor, device: torch.device) -> None:
        self._low, self._high = float(prizes.min()), float(prizes.max())
        if self._low < self._high:
            settings = Settings(posterior="gp", calibrate=False, device=str(device))
            gp = Model(settings, [f"state_{i}" for i in range(ends.shape[1])], ["prize"])
            gp.learn(ends, prizes[:, None])
            self._mean = gp.paths(1, spread=torch.zeros(1).double())
            self._scalers = [Scaler(*(p.to(device) for p in s)) for s in (gp.x_scaler, gp.y_scaler)]

    def __call__(self, next_states: Tensor) -> Tensor | float:
        if self._low == self._high:
            return self._low
        x = self._scalers[0].apply(next_states).flatten(0, -2).mT.float()
        prizes = self._scalers[1].undo(self._mean(x)).view(next_states.shape[:-1])
        return prizes.clamp(self._low, self._high)


def running_rewards(seen: Transitions, first: int = 0) -> Tensor:
    """From row `first` on. An ending gets the reward of the most similar step that went on.

    One prize of 100 among costs of 0.1 would otherwise be all that a smooth model could fit.
    """
    rewards, ended = seen.rewards[first:].clone(), seen.terminated > 0
    if ended[first:].any() and not ended.all():
        points = torch.cat([seen.states, seen.actions], 1)
        points = Scaler.fit(points, True).apply(points)
        ends = points[first:][ended[first:]].split(100)
        nearest = torch.cat([torch.cdist(some, points[~ended]).argmin(1) for some in ends])
        rewards[ended[first:]] = seen.rewards[~ended][nearest]
    return rewards


def _features(z: Tensor) -> Tensor:
    return torch.cat([torch.ones_like(z[..., :1]), z, z.square()], -1)


def _fitted(x: Tensor, ended: Tensor) -> Tensor:
    """The posterior's mode, by Newton's method with step halving."""
    size = x.shape[1] // 2
    mean = x.new_tensor([0] * (1 + size) + [_SQUARE_MEAN] * size)
    variance = x.new_tensor([_BIAS_VARIANCE] + [_SLOPE_VARIANCE] * size + [_SQUARE_VARIANCE] * size)

    def cost(weights: Tensor) -> Tensor:
        misfit = torch.nn.functional.binary_cross_entropy_with_logits(
            x @ weights, ended, reduction="sum"
        )
        return misfit + ((weights - mean).square() / variance).sum() / 2

    weights = torch.zeros_like(mean)
    for _ in range(_NEWTON_STEPS):
        p = (x @ weights).sigmoid()
        gradient = x.mT @ (p - ended) + (weights - mean) / variance
        curvature = (x.mT * p * (1 - p)) @ x + (1 / variance).diag()
        step = torch.linalg.solve(curvature, gradient)
        if gradient @ step < 1e-8:
            break
        while cost(weights - step) > cost(weights):
            step /= 2
        weights = weights - step
    return weights
