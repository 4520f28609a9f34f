"""How promising a trial is: its expected improvement, times the chance that it will count."""

import copy
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import erfcx, log_ndtr, ndtr

from proxygp.decisions.space import Array
from proxygp.decisions.surrogate import Normal, Surrogate

_STEEPNESS = 50
_MISFIT = 1e-3  # tuning finds about this much noise in a function that has none


class Limit(NamedTuple):
    """A modelled outcome and its bounds, which may be infinite."""

    model: Surrogate
    low: float
    high: float
    least_chance: float = 1e-300  # below this, hardly any improvement is worth the risk

    def log_chance(self, x: Array) -> Array:
        mean, variance, noise = self.model(x)
        bounds = self.model.scaled(np.array([[self.low], [self.high]]))
        chance = log_normal_mass(*(bounds - mean) / np.sqrt(variance + noise))
        return chance + _STEEPNESS * np.minimum(chance - math.log(self.least_chance), 0)


class Promise:
    """The log of the acquisition function, for an objective that is minimised.

    `incumbent` is the value to beat, on the objective's scale. It is infinite until some trial
    meets the limits, and until then meeting them is all that counts.
    """

    def __init__(
        self, objective: Surrogate | None, incumbent: float, limits: Sequence[Limit]
    ) -> None:
        self.objective, self.incumbent, self.limits = objective, incumbent, limits

    @property
    def has_direction(self) -> bool:
        """Whether the trials so far say anything of where to go."""
        return bool(self.limits if math.isinf(self.incumbent) else self.objective)

    def __call__(self, x: Array) -> Array:
        if self.objective is None or math.isinf(self.incumbent):
            return self.log_chance(x)
        belief = self.objective(x)
        belief = belief._replace(noise=np.maximum(belief.noise - _MISFIT, 0))
        return log_improvement(belief, self.incumbent) + self.log_chance(x)

    def log_chance(self, x: Array) -> Array:
        return sum((limit.log_chance(x) for limit in self.limits), np.zeros(len(x)))

    def copy(self) -> "Promise":
        twin = copy.copy(self)
        twin.objective = self.objective and self.objective.copy()
        twin.limits = [limit._replace(model=limit.model.copy()) for limit in self.limits]
        return twin

    def expect(self, x: Array) -> None:
        """Take pending trials to turn out as predicted, so that the next one goes elsewhere."""
        likely = self.log_chance(x) > math.log(0.5)
        for limit in self.limits:
            limit.model.assume(x, limit.model(x).mean)
        if self.objective is not None:
            mean = self.objective(x).mean
            self.objective.assume(x, mean)
            self.incumbent = mean[likely].min(initial=self.incumbent)


def log_improvement(belief: Normal, incumbent: float) -> Array:
    """log E[max(incumbent − f, 0)], lowered where noise would drown what a trial could teach.

    The factor is 1 − √(noise / (variance + noise)), of augmented expected improvement.
    """
    mean, variance, noise = belief
    z = (incumbent - mean) / np.sqrt(variance)
    above, below = z.clip(-1, None), z.clip(-1e4, -1)
    direct = np.log(above * ndtr(above) + np.exp(-(above**2) / 2) / math.sqrt(2 * math.pi))
    # Far below the incumbent both terms underflow, so their common factor is taken out.
    rest = np.log1p(below * math.sqrt(math.pi / 2) * erfcx(-below / math.sqrt(2)))
    tail = rest - (z**2 + math.log(2 * math.pi)) / 2
    total = variance + noise
    useful = variance / total / (1 + np.sqrt(noise / total))
    return np.where(z > -1, direct, tail) + np.log(variance) / 2 + np.log(useful)


def log_normal_mass(low: Array, high: Array) -> Array:
    """log P(low < Z < high), accurate in both tails."""
    flip = low > 0
    lower, upper = log_ndtr(np.where(flip, -high, low)), log_ndtr(np.where(flip, -low, high))
    return upper + np.log(-np.expm1(np.minimum(lower - upper, -1e-300)))
