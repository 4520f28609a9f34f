"""A batch of trials, chosen one after another."""

import numpy as np
from scipy.spatial.distance import cdist

from proxygp.decisions.beliefs import Beliefs
from proxygp.decisions.domains import Domain, keys
from proxygp.decisions.improvement import Promise
from proxygp.decisions.space import Array, Space

_LEADERS = 3
_TWIN_GAP, _TWIN_PENALTY = 0.002, 1e9  # closer to a pending point, it is the same experiment
_RIVALS = 16  # of which the loneliest is taken; many more would send every point to a corner


def propose(
    domain: Domain,
    space: Space,
    beliefs: Beliefs,
    informed: bool,
    pending: Array,
    taken: set[bytes],
    count: int,
    rng: np.random.Generator,
) -> Array:
    """Up to `count` points that are not `taken`. Unless `informed`, they only fill the space."""
    promise = beliefs.promise if informed else Promise(None, 0.0, [])
    if count > 1 or len(pending):
        promise = promise.copy()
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
