"""Learns from few rows where episodes terminate, and what the last step pays."""

import torch
from torch import Tensor

from proxygp.control.data.experience import Transitions
from proxygp.control.data.features import encoded
from proxygp.control.task.task import Task
from proxygp.control.worlds.base import Steps
from proxygp.model.model import Model
from proxygp.model.scaling import ROUNDING, Scaler
from proxygp.settings import Settings

# The prior on the log odds. Its mean on the squares expects endings far from the starts.
_BIAS_VARIANCE, _SLOPE_VARIANCE, _SQUARE_VARIANCE, _SQUARE_MEAN = 100.0, 4.0, 9.0, 5.0
_NEWTON_STEPS = 50
_CLEARLY = 0.6  # of the cost without the state and the action
# How fast an entry counts beyond the range seen. At the full rate, any one new value would mean
# a certain end, and a plan would rather fail in a known way than pass through it.
_BEYOND = 0.1


class Endings:
    """Bayesian logistic regression on each entry of the next state and on its square.

    A run sees only a handful of endings, too few for a network. Smooth odds also tell the
    planner which of two surviving plans is the safer. The state and the action join in where the
    next state clearly does not tell.
    """

    def __init__(self, seen: Transitions, task: Task, device: torch.device) -> None:
        self._actions, self._angles = task.actions, torch.tensor(task.angles, dtype=torch.long)
        points = encoded(seen.next_states, self._angles)
        # Centred on the starts, which are safe. The data's own mean would draw a planner to
        # wherever it has drifted before.
        starts = seen.starts()
        centre = encoded(seen.states[starts] if starts.any() else seen.states, self._angles).mean(0)
        reach = (points - centre).abs().amax(0)
        self._scaler = Scaler(centre, reach.where(reach > ROUNDING * centre.abs(), 1))
        real = Steps(seen.states, seen.actions, seen.next_states)
        (weights, cost), (wider, lower) = (
            _fitted(self._features(real, whole), seen.terminated, len(centre))
            for whole in (False, True)
        )
        self._whole = lower < _CLEARLY * cost - 1
        self._weights = (wider if self._whole else weights).to(device)
        self._angles = self._angles.to(device)
        self._scaler = Scaler(*(part.to(device) for part in self._scaler))

    def probability(self, steps: Steps) -> Tensor:
        """Float64, so that small risks still rank plans."""
        return (self._features(steps, self._whole) @ self._weights).sigmoid_()

    def _features(self, steps: Steps, whole: bool) -> Tensor:
        states = [steps.next_states, steps.states][: 1 + whole]
        scaled = [self._scaler.apply(encoded(each, self._angles)) for each in states]
        parts = [z.clamp(-1, 1).lerp_(z, _BEYOND) for z in scaled]
        parts += [self._actions.points(steps.actions).double()] if whole else []
        powers = (power for z in parts for power in (z, z.square()))
        return torch.cat([torch.ones_like(parts[0][..., :1]), *powers], -1)


class Prizes:
    """What a last step pays beyond the reward that runs on: a tuned GP of the whole step."""

    def __init__(self, ends: Transitions, prizes: Tensor, task: Task, device: torch.device) -> None:
        self._low, self._high = float(prizes.min()), float(prizes.max())
        self._actions = task.actions
        if self._low < self._high:
            settings = Settings(posterior="gp", calibrate=False, device=str(device))
            x = self._inputs(Steps(ends.states, ends.actions, ends.next_states))
            gp = Model(settings, [f"x{i}" for i in range(x.shape[1])], ["prize"])
            gp.learn(x, prizes[:, None])
            self._mean = gp.paths(1, spread=torch.zeros(1).double())
            self._scalers = [Scaler(*(p.to(device) for p in s)) for s in (gp.x_scaler, gp.y_scaler)]

    def __call__(self, steps: Steps) -> Tensor | float:
        if self._low == self._high:
            return self._low
        x = self._scalers[0].apply(self._inputs(steps))
        prizes = self._scalers[1].undo(self._mean(x.flatten(0, -2).mT.float())).view(x.shape[:-1])
        return prizes.clamp(self._low, self._high)

    def _inputs(self, steps: Steps) -> Tensor:
        parts = steps.next_states, steps.states, self._actions.points(steps.actions)
        return torch.cat([part.double() for part in parts], -1)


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


def _fitted(x: Tensor, ended: Tensor, size: int) -> tuple[Tensor, float]:
    """The posterior's mode and its cost, by Newton's method. The next state has `size` entries."""
    mean, variance = torch.zeros_like(x[0]), torch.full_like(x[0], _SQUARE_VARIANCE)
    mean[1 + size : 1 + 2 * size] = _SQUARE_MEAN
    variance[0], variance[1 : 1 + size] = _BIAS_VARIANCE, _SLOPE_VARIANCE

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
    return weights, float(cost(weights))
