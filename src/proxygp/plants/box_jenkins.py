"""A linear model of few weights, in which the plant and its noise have their own poles.

An ARX shares them, so a wandering load leaves its gains all but unknown.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
import scipy
import torch
from scipy.optimize import least_squares
from torch import Tensor

from proxygp.plants.faults import Values
from proxygp.plants.linear import Arx, usable_rows
from proxygp.plants.logs import MOST_LAGS, Record, loss

_NOISE_LAGS, _DELAYS, _ROWS = 10, 24, 2000
_SIZES = ((1, 1), (1, 2), (2, 1), (2, 2), (3, 1), (3, 3))  # the poles and the width of a shape
_MOST_PAIRS = 9  # of an input and an output, beyond which the search would take minutes
# In the logarithm of an error. Single steps pay for a long noise filter, and hardly test the gains.
_AS_GOOD, _AS_GOOD_IN_A_LOOP = 0.03, 0.15


class _Shape(NamedTuple):
    """Of y = B(q) / F(q) u + noise, where the noise is any autoregression."""

    delays: tuple[int, ...]
    poles: int
    width: int  # the weights in B for each input


def parsimonious(record: Record, arx: Arx, looped: bool) -> Arx:
    """Box and Jenkins' model of each output, written as an ARX, unless `arx` is better."""
    count, size = record.inputs.shape[1], record.outputs.shape[1]
    order = min(MOST_LAGS, record.size // 10)
    usable = usable_rows(record, max(order, _NOISE_LAGS)).numpy() + 1
    if count * size > _MOST_PAIRS or len(usable) < max(
        10 * _NOISE_LAGS, min(_ROWS, record.size / 3)
    ):
        return arx
    u, outputs = record.inputs.numpy(), record.outputs.numpy().T
    shapes = [_best(u, y, usable, min(_DELAYS, order - 6)) for y in outputs]

    def weights(before: Tensor) -> Tensor:
        """D F y = D B u + e has the same gains, with a filter D as long as the order allows."""
        rows, constants = before.numpy() + 1, np.zeros(size)
        own, by_inputs = np.zeros((order, size, size)), np.zeros((order, count, size))
        for j, (y, shape) in enumerate(zip(outputs, shapes, strict=True)):
            _, f, b = _fitted(u, y, rows, shape)
            lags = order - max(shape.poles, len(b))
            _, d, constants[j] = _whitened(np.convolve(f, y)[: len(y)] - _driven(b, u), rows, lags)
            own[: lags + shape.poles, j, j] = -np.convolve(d, f)[1:]
            by_inputs[: lags + len(b), :, j] = scipy.signal.convolve(d[:, None], b)
        return torch.tensor(np.vstack([*own, *by_inputs, constants]))

    found = Arx.scored(record, len(arx.errors), order, looped, weights)
    behind = loss(found.errors, looped) - loss(arx.errors, looped)
    return found if behind < (_AS_GOOD_IN_A_LOOP if looped else _AS_GOOD) else arx


def _best(u: Values, y: Values, rows: np.ndarray, latest: int) -> _Shape:
    def bic(shape: _Shape) -> float:
        return _fitted(u, y, rows, shape)[0]

    delays = (0,) * u.shape[1]
    for i in range(len(delays)):
        tried = [_Shape((*delays[:i], own, *delays[i + 1 :]), 1, 1) for own in range(latest)]
        delays = min(tried, key=bic).delays
    # A lag of high order looks like a delay to one of the first.
    sooner = sorted({tuple(max(0, own - steps) for own in delays) for steps in range(4)})
    return min((_Shape(own, *size) for own, size in product(sooner, _SIZES)), key=bic)


def _fitted(u: Values, y: Values, rows: np.ndarray, shape: _Shape) -> tuple[float, Values, Values]:
    """The Bayesian information criterion, F, and B as `[lags, inputs]`."""
    delays, poles, width, rows = np.array(shape.delays), shape.poles, shape.width, rows[:_ROWS]
    u, y = u[: rows[-1] + 1], y[: rows[-1] + 1]

    def polynomials(free: Values) -> tuple[Values, Values]:
        f, b = np.ones(1), np.zeros((delays.max() + width, len(delays)))
        for reflection in np.tanh(free[:poles]):  # Levinson's recursion, so that F is stable
            f = np.r_[f, 0] - reflection * np.r_[0, f[::-1]]
        b[delays + np.arange(width)[:, None], range(len(delays))] = free[poles:].reshape(width, -1)
        return f, b

    def surprises(free: Values) -> Values:
        f, b = polynomials(free)
        simulated = scipy.signal.lfilter([1], f, _driven(b, u - u[0]))
        return _whitened(y - simulated, rows, _NOISE_LAGS)[0]

    start = np.r_[[1.5, 0, 0][:poles], np.zeros(width * len(delays))]
    result = least_squares(surprises, start, ftol=1e-5, max_nfev=30)
    bic = len(rows) * np.log(result.cost + 1e-12) + len(start) * np.log(len(rows))
    return bic, *polynomials(result.x)


def _driven(b: Values, u: Values) -> Values:
    each = [np.convolve(np.r_[0, own], x)[: len(u)] for own, x in zip(b.T, u.T, strict=True)]
    return np.asarray(sum(each))


def _whitened(noise: Values, rows: np.ndarray, lags: int) -> tuple[Values, Values, float]:
    """e, D and c, where D(q) noise = c + e."""
    past = np.c_[noise[rows[:, None] - 1 - np.arange(lags)], np.ones(len(rows))]
    gram = past.T @ past
    d = np.linalg.solve(gram + np.diag(1e-10 * gram.diagonal() + 1e-9), past.T @ noise[rows])
    return noise[rows] - past @ d, np.r_[1, -d[:-1]], d[-1]
