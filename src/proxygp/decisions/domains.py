"""Where trials may come from, and how a batch of the most promising is found there."""

import copy
from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from proxygp.decisions.beliefs import Beliefs, Promise
from proxygp.decisions.space import Array, Point, Space

Score = Callable[[Array], Array]  # from coordinates [rows, inputs] to [rows]; higher is better
Taken = set[bytes]  # the keys of points that may not be offered
Feasible = Callable[[Point], bool]

_DRAWS = 512
_MOST_DRAWS = 200_000  # in search of a feasible point
_CLIMBERS = 3  # from random points, and as many from around the best trials
_CHILDREN = 24
_GENERATIONS = 20
_LEADERS = 3
_TWIN_GAP, _TWIN_PENALTY = 0.002, 1e9  # closer to a pending point, it is the same experiment
_RIVALS = 16  # of which the loneliest is taken; many more would send every point to a corner


def keys(coordinates: Array) -> list[bytes]:
    """Equal for points that differ only as a number does on its way through a text file."""
    return [row.tobytes() for row in coordinates.round(9) + 0.0]


class Pool:
    """A list of points, all of which are scored."""

    def __init__(self, points: list[Point], space: Space, feasible: Feasible | None) -> None:
        points = [point for point in points if feasible is None or feasible(dict(point))]
        coordinates = space.coordinates(points)
        self._points = dict(zip(keys(coordinates), points, strict=True))
        self._coordinates = space.coordinates(list(self._points.values()))

    def points(self, coordinates: Array) -> list[Point]:
        return [self._points[key] for key in keys(coordinates)]

    def _left(self, taken: Taken) -> Array:
        return self._coordinates[np.array([key not in taken for key in self._points], bool)]

    def sample(self, count: int, known: Array, taken: Taken, rng: Generator) -> Array:
        """Up to `count` random points that are not `taken`, and none if none is left."""
        return rng.permutation(self._left(taken))[:count]

    def maximise(self, score: Score, leaders: Array, taken: Taken, rng: Generator) -> Array:
        """The best point as `[1, inputs]`, or none. `leaders` are the best trials so far."""
        left = self._left(taken)
        return left[[score(left).argmax()]] if len(left) else left


class Region:
    """A space too large to list. It is searched by mutation, which needs no gradient and so treats
    integers, categories and the edge of the feasible set like everything else.
    """

    def __init__(self, space: Space, feasible: Feasible | None) -> None:
        self.space, self.feasible = space, feasible

    def points(self, coordinates: Array) -> list[Point]:
        return self.space.points(coordinates)

    def sample(self, count: int, known: Array, taken: Taken, rng: Generator) -> Array:
        for attempt in range(_MOST_DRAWS // _DRAWS):
            drawn = self.space.drawn(_DRAWS, rng)
            if attempt > 8 and attempt % 2 and len(known):  # the feasible set must be small
                drawn = self._around(known, rng)
            if found := self._allowed(drawn, np.arange(_DRAWS), count, taken):
                break
        return drawn[found]

    def maximise(self, score: Score, leaders: Array, taken: Taken, rng: Generator) -> Array:
        starts = np.vstack(
            [
                group[self._allowed(group, np.argsort(-score(group)), _CLIMBERS, taken)]
                for group in (self.space.drawn(_DRAWS, rng), self._around(leaders, rng))
            ]
        )
        starts = starts if len(starts) else self.sample(_CLIMBERS, leaders, taken, rng)
        return self._climbed(score, starts, taken, rng) if len(starts) else starts

    def _climbed(self, score: Score, points: Array, taken: Taken, rng: Generator) -> Array:
        """Each climber moves to its best child, and inherits the size of that child's step."""
        heights, steps = score(points), np.full(len(points), 0.05)
        for _ in range(_GENERATIONS):
            sizes = steps[:, None] * rng.lognormal(0, 0.8, (len(points), _CHILDREN))
            children = self._mutated(points.repeat(_CHILDREN, 0), sizes.ravel(), rng)
            scores = score(children).reshape(sizes.shape)
            for i, family in enumerate(np.split(children, len(points))):
                better = np.argsort(-scores[i])[: (scores[i] > heights[i]).sum()]
                steps[i] /= 2
                for j in self._allowed(family, better, 1, taken):
                    points[i], heights[i], steps[i] = family[j], scores[i, j], min(sizes[i, j], 0.3)
        return points[[heights.argmax()]]

    def _around(self, centres: Array, rng: Generator) -> Array:
        parents = centres[rng.integers(len(centres), size=_DRAWS)]
        return self._mutated(parents, 10 ** rng.uniform(-2.5, -0.5, _DRAWS), rng)

    def _mutated(self, parents: Array, steps: Array, rng: Generator) -> Array:
        """Steps along some of the ranges, and now and then a fresh value for one input."""
        rows, inputs = parents.shape
        ranks = rng.random((rows, inputs))
        moves = ranks <= np.maximum(rng.random((rows, 1)), ranks.min(1, keepdims=True))
        noise = steps[:, None] * rng.standard_normal((rows, inputs))
        children = parents + noise * (moves & self.space.ordered)
        jumps = rng.random((rows, inputs)) < 0.25 / inputs
        return self.space.snapped(np.where(jumps, self.space.drawn(rows, rng), children))

    def _allowed(
        self, points: Array, order: NDArray[np.intp], count: int, taken: Taken
    ) -> list[int]:
        """The first `count` in `order` that may be offered. The user's function may be slow."""
        found: list[int] = []
        plain = self.space.points(points[order]) if self.feasible else []
        for rank, i in enumerate(order):
            free = keys(points[[i]])[0] not in taken
            if free and (self.feasible is None or self.feasible(plain[rank])):
                found.append(i)
                if len(found) == count:
                    break
        return found


def propose(
    domain: Pool | Region,
    beliefs: Beliefs,
    informed: bool,
    pending: Array,
    taken: Taken,
    count: int,
    rng: Generator,
) -> Array:
    """Up to `count` points that are not `taken`. Unless `informed`, they only fill the space."""
    space = beliefs.space
    promise = beliefs.promise if informed else Promise(None, 0.0, [])
    if count > 1 or len(pending):
        promise = copy.deepcopy(promise)
    known = beliefs.coordinates
    leaders = known[beliefs.ranking[:_LEADERS]] if informed else known[:0]
    leaders = leaders if len(leaders) else known
    found, latest = pending[:0], pending

    def score(points: Array) -> Array:
        gaps = cdist(points, np.vstack([pending, found]), "chebyshev").min(1, initial=1)
        return np.asarray(promise(space.features(points)) - _TWIN_PENALTY * (gaps < _TWIN_GAP))

    for _ in range(count):
        if len(latest):
            promise.expect(space.features(latest))
            known, taken = np.vstack([known, latest]), taken | set(keys(latest))
        if promise.has_direction:
            latest = domain.maximise(score, leaders, taken, rng)
        else:
            latest = _loneliest(domain.sample(_RIVALS, known, taken, rng), known, space, promise)
        if not len(latest):
            break
        found = np.vstack([found, latest])
    return found


def _loneliest(rivals: Array, known: Array, space: Space, promise: Promise) -> Array:
    if not len(known) or not len(rivals):
        return rivals[:1]
    x = space.features(rivals)
    gaps = cdist(x, space.features(known)).min(1)
    return rivals[[(gaps * np.exp(promise.log_chance(x))).argmax()]]
