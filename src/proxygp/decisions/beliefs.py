"""What a search's finished trials imply, and so how promising another is.

A trial's promise is its expected improvement, times the chance that it will count.
"""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from scipy.special import erfcx, log_ndtr, ndtr

from proxygp.decisions.space import Array, Point, Space
from proxygp.decisions.surrogate import Normal, Surrogate
from proxygp.runtime import stream_seed

Limits = Mapping[str, tuple[float, float]]

_CONTENDERS = 256  # the best trials as observed, among which the model picks its own best
# A long history is modelled by its latest trials, those near its best few, and a random sample.
_LATEST, _NEAREST, _MOST_ROWS, _CENTRES = 200, 500, 1000, 10
_BLOW_UP = 50  # times the span of the better values
_STEEPNESS = 50
_MISFIT = 1e-3  # tuning finds about this much noise in a function that has none


class Trial(NamedTuple):
    point: Point
    value: float  # NaN if it failed
    outcomes: dict[str, float]
    allowed: bool  # it has a value, is feasible, and meets the limits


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


@dataclass
class Promise:
    """The log of the acquisition function, for an objective that is minimised.

    `incumbent` is the value to beat, on the objective's scale. It is infinite until some trial
    meets the limits, and until then meeting them is all that counts.
    """

    objective: Surrogate | None
    incumbent: float
    limits: Sequence[Limit]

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

    def expect(self, x: Array) -> None:
        """Take pending trials to turn out as predicted, so that the next one goes elsewhere."""
        likely = self.log_chance(x) > math.log(0.5)
        for limit in self.limits:
            limit.model.assume(x, limit.model(x).mean)
        if self.objective is not None:
            mean = self.objective(x).mean
            self.objective.assume(x, mean)
            self.incumbent = mean[likely].min(initial=self.incumbent)


class Beliefs:
    """Models are fitted when first needed, and depend on the trials and the seed alone."""

    def __init__(
        self, space: Space, trials: Sequence[Trial], sign: int, limits: Limits, seed: int
    ) -> None:
        self.space, self._trials, self._limits, self._seed = space, trials, limits, seed
        self.coordinates = space.coordinates([trial.point for trial in trials])
        self._x = space.features(self.coordinates)
        self._costs = sign * np.array([trial.value for trial in trials], float)
        self._costs[self._costs >= _least_blow_up(self._x, self._costs)] = np.nan
        self._failed = np.isnan(self._costs)
        allowed = np.flatnonzero(np.array([own.allowed for own in trials], bool) & ~self._failed)
        self._contenders = allowed[self._costs[allowed].argsort(kind="stable")[:_CONTENDERS]]
        self._modelled = _modelled_rows(self._x, self._contenders[:_CENTRES], seed)

    @cached_property
    def objective(self) -> Surrogate | None:
        return self._model_of(self._costs, wary=True)

    @cached_property
    def ranking(self) -> NDArray[np.intp]:
        """The leading allowed trials, the best first by the model's estimate."""
        rows = self._contenders[self._modelled[self._contenders]]
        if self.objective is None or not len(rows):
            return rows
        return rows[self.objective(self._x[rows]).mean.argsort(kind="stable")]

    @cached_property
    def limits(self) -> dict[str, Limit]:
        """Those whose outcome has varied."""
        return {
            name: Limit(model, *bounds)
            for name, bounds in self._limits.items()
            if (model := self._model_of(np.array([own.outcomes[name] for own in self._trials])))
        }

    @cached_property
    def promise(self) -> Promise:
        limits = list(self.limits.values())
        # Nothing is learned of the objective where trials fail, so it would stay tempting there.
        if failure := self._model_of(self._failed.astype(float)):
            limits.append(Limit(failure, -math.inf, 0.5, min(0.5, 1 - self._failed.mean())))
        if not len(self.ranking):
            return Promise(self.objective, math.inf, limits)
        if (objective := self.objective) is None:
            return Promise(None, 0.0, limits)
        incumbent = float(objective(self._x[self.ranking[:1]]).mean[0])
        if len(failed := self._x[self._failed & self._modelled]):
            objective = copy.deepcopy(objective)  # or each would stay as promising as it was
            objective.assume(failed, np.maximum(objective(failed).mean, incumbent))
        return Promise(objective, incumbent, limits)

    def _model_of(self, y: Array, wary: bool = False) -> Surrogate | None:
        known = ~np.isnan(y) & self._modelled
        if len(np.unique(y[known])) < 2 or not self._x.shape[1]:
            return None
        return Surrogate(self._x[known], y[known], self._seed, wary=wary)


def _least_blow_up(x: Array, costs: Array) -> float:
    """From this cost on, a trial counts as failed: beside it, all others would look alike.

    The better trials must be many and spread out, or they may be a narrow optimum instead.
    """
    levels = np.unique(known := costs[~np.isnan(costs)])
    for last in np.flatnonzero(np.diff(levels) > _BLOW_UP * (levels[:-1] - levels[:1])):
        better = x[costs <= levels[last]]
        if (
            last >= 2
            and 3 * len(better) >= len(known)
            and 4 * better.var(0).sum() >= x.var(0).sum()
        ):
            return float(levels[last + 1])
    return math.inf


def _modelled_rows(x: Array, centres: NDArray[np.intp], seed: int) -> NDArray[np.bool_]:
    """Chosen by place, since choosing by value would keep the lucky and drop the unlucky."""
    turn = np.random.default_rng(stream_seed(seed, "subset")).random(len(x))
    turn[-_LATEST:] = -1
    if len(x) > _MOST_ROWS and len(centres):
        turn[cdist(x, x[centres]).min(1).argsort(kind="stable")[:_NEAREST]] = -1
    return np.asarray(turn.argsort(kind="stable").argsort() < _MOST_ROWS)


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
