"""Newton's method in a trust region, for many small problems that are evaluated together."""

import math
from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple

import numpy as np

from proxygp.rows import Array

_FIRST_RADIUS, _MOST_RADIUS, _LEAST_RADIUS = 1.5, 3.0, 1e-3
_LEAST_DAMPING = 0.01


class Trial(NamedTuple):
    point: Array
    cost: float  # infinite where it cannot be computed
    gradient: Array
    curvature: Array  # positive semi-definite


Descent = Generator[Array, Trial, Trial]
"""Yields points, is sent their trials, and returns the best."""


def descend(
    start: Array, lower: Array, upper: Array, units: Array, steps: int, tolerance: float
) -> Descent:
    """Stop once about `tolerance` is left to gain. `units` are each coordinate's natural step."""
    best = yield np.clip(start, lower, upper)
    radius, curvature, gained = _FIRST_RADIUS, best.curvature, math.inf
    for _ in range(steps if math.isfinite(best.cost) else 0):
        step = _step(best, curvature, lower - best.point, upper - best.point, units, radius)
        expected = -float(best.gradient @ step + step @ curvature @ step / 2)
        # A large gain in the last step is a reason to doubt that little is left.
        settled = abs(expected) < (tolerance if gained < 5 * tolerance else tolerance / 10)
        if settled or radius < _LEAST_RADIUS:
            break
        trial = yield best.point + step
        gain, length = best.cost - trial.cost, np.abs(step / units).max()
        if gain < expected / 4 or gain <= 0:
            radius = length / 2 if gain > 0 else length / 4
        elif gain > expected * 0.7:
            radius = min(max(radius, 2 * length), _MOST_RADIUS)
        if math.isfinite(trial.cost):
            change = trial.gradient - best.gradient
            curvature = _with_secant(trial.curvature if gain > 0 else curvature, step, change)
        if gain > 0:
            best, gained = trial, gain
    return best


def run_together(
    descents: Sequence[Descent], evaluate: Callable[[dict[int, Array]], list[Trial]]
) -> list[Trial]:
    """`evaluate` gets the next point of every descent that has not finished, by its index."""
    points = {index: next(descent) for index, descent in enumerate(descents)}
    results = {}
    while points:
        for index, trial in zip(list(points), evaluate(points), strict=True):
            try:
                points[index] = descents[index].send(trial)
            except StopIteration as finished:
                results[index] = finished.value
                del points[index]
    return [results[index] for index in range(len(descents))]


def _step(
    at: Trial, curvature: Array, least: Array, most: Array, units: Array, radius: float
) -> Array:
    """The least damped Newton step within the radius, with coordinates held at their bounds."""
    gradient, curvature = at.gradient * units, curvature * np.outer(units, units)
    least, most = least / units, most / units
    held = ((least > -1e-9) & (gradient > 0)) | ((most < 1e-9) & (gradient < 0))
    step, damping = np.zeros_like(gradient), _LEAST_DAMPING
    while (free := ~held).any():
        matrix = curvature[np.ix_(free, free)] + damping * np.eye(free.sum())
        pull = gradient[free] + curvature[np.ix_(free, held)] @ step[held]
        proposed = step.copy()
        proposed[free] = -np.linalg.solve(matrix, pull)
        if (excess := np.abs(proposed[free]).max() / radius) > 1:
            damping *= max(2, excess)
            continue
        step = np.clip(proposed, least, most)
        if (step == proposed).all():
            break
        held |= step != proposed
    return step * units


def _with_secant(curvature: Array, step: Array, change: Array) -> Array:
    """A BFGS update, which corrects the curvature along the last step by what was seen there."""
    modelled = curvature @ step
    seen, expected = step @ change, step @ modelled
    if expected < 1e-12:
        return curvature
    if seen < expected / 5:  # Powell's damping keeps the result positive definite
        share = 0.8 * expected / (expected - seen)
        change, seen = share * change + (1 - share) * modelled, expected / 5
    return curvature + np.outer(change, change) / seen - np.outer(modelled, modelled) / expected
