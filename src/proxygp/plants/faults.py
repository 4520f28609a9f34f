"""Readings that no plant gave: a sensor's glitches, and a logger's repeats of its last value."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Values = NDArray[np.float64]
Explained = Callable[[], Values]  # the part of each step of a signal that the others account for

_FAR, _FAR_INPUT = 5, 20  # in a signal's usual moves. An input may well be pulsed
_WINDOWS = (31, 5)  # of the medians from which a glitch stands out, beside the whole log's
_LAGS, _NEARBY = 20, 20
_CHANCE = 0.01  # that noise alone repeats a reading for so long, anywhere in a log


def faults(inputs: Values, outputs: Values) -> Iterator[tuple[int, str, NDArray[np.intp]]]:
    """The column (inputs first), the kind and the rows of each fault in an unbroken log."""
    inputs = inputs.copy()
    for column, own in enumerate(inputs.T):
        answered = partial(_explained, own, outputs, np.arange(len(own)), -1)
        if (found := _glitches(own, cache(answered), _FAR_INPUT, ())).any():
            own[found] = np.median(own)
            yield column, "glitches", found.nonzero()[0]
    for column, own in enumerate(outputs.T, inputs.shape[1]):
        rows = np.isfinite(own).nonzero()[0]
        for kind, finder in (("glitches", _glitches), ("frozen readings", _frozen)):
            found = finder(own[rows], cache(partial(_explained, own[rows], inputs, rows, 1)))
            if found.any():
                yield column, kind, rows[found]
            rows = rows[~found]


def _glitches(
    values: Values, explained: Explained, far: float = _FAR, windows: tuple[int, ...] = _WINDOWS
) -> NDArray[np.bool_]:
    """Stretches far from the readings around them, entered and left by jumps that have no cause."""
    found, steps = np.zeros(len(values), bool), np.diff(values)
    if len(values) < _NEARBY or not steps.any():
        return found
    usual = max(np.quantile(np.abs(steps), 0.85), _quantum(values))
    rolling = (pd.Series(values).rolling(size, 1, center=True).median() for size in windows)
    for level in (np.median(values), *(own.to_numpy() for own in rolling)):
        off = np.abs(values - level)
        least = far * max(usual, np.quantile(off, 0.7))
        # A long glitch pulls the median away from its neighbours, which a higher bar leaves out.
        for first, end in (*_stretches(off > least), *_stretches(off > 3 * least)):
            edges = [e for e in ((first - 1, first), (end - 1, end - 1)) if 0 <= e[0] < len(steps)]
            # With one edge only, it may be a quick transient, which goes on after its first step.
            beyond = steps[: first - 1][::-1] if first else steps[end:]
            beyond = beyond[beyond != 0][:1] if len(edges) < 2 else beyond[:0]
            alone = np.abs(beyond).sum() <= 0.2 * abs(steps[edges[0][0]])
            found[first:end] |= alone and all(
                abs(steps[step]) > 0.7 * off[row] and _has_no_cause(steps, explained, step)
                for step, row in edges
            )
    return found


def _frozen(values: Values, explained: Explained) -> NDArray[np.bool_]:
    """Repeats that the sensor's noise would have broken, or after which it jumps to catch up.

    A reading that rests at its least or its greatest is taken to have met a real limit.
    """
    found, steps = np.zeros(len(values), bool), np.diff(values)
    if len(values) < _NEARBY or not steps.any():
        return found
    quantum, bends = _quantum(values), np.diff(steps)
    zigzags = (bends[1:] * bends[:-1] < 0) & (
        np.abs([bends[1:], bends[:-1]]).min(0) > 1.5 * quantum
    )
    noisy = (pd.Series(np.r_[[False] * 3, zigzags]).rolling(_NEARBY).mean() >= 0.35).to_numpy()
    repeats = max(0.05, (steps[noisy[:-1]] == 0).sum() / (1 + noisy.sum()))
    runs = list(pairwise([0, *(steps.nonzero()[0] + 1), len(values)]))
    least = 4 * np.median([end - first for first, end in runs])
    for first, end in runs:
        if end - first < least or not values.min() < values[first] < values.max():
            continue
        later = np.abs(steps[end:][steps[end:] != 0][:5])
        jumps = len(later) and abs(steps[end - 1]) > 4 * max(quantum, later.max())
        found[first + 1 : end] = (
            noisy[first] and len(values) * repeats ** (end - first - 1) < _CHANCE
        ) or (jumps and _has_no_cause(steps, explained, end - 1))
    return found


def _has_no_cause(steps: Values, explained: Explained, step: int) -> bool:
    return bool(explained()[step] / steps[step] < 0.5)


def _explained(values: Values, others: Values, rows: NDArray[np.intp], direction: int) -> Values:
    """By least squares on the others' earlier steps, or with `direction` −1 on their later ones."""
    moves = pd.DataFrame(others).ffill().diff().fillna(0)
    lags = range(max(2, min(_LAGS, len(rows) // (8 * others.shape[1]))))
    x = np.hstack([moves.shift(direction * lag, fill_value=0) for lag in lags])[rows[1:]]
    return np.asarray(x @ np.linalg.lstsq(x, np.diff(values))[0])


def _quantum(values: Values) -> float:
    steps, spread = np.abs(np.diff(values)), np.ptp(np.quantile(values, [0.25, 0.75]))
    return float(max(steps[steps > 0].min(), 1e-4 * spread))


def _stretches(marked: NDArray[np.bool_]) -> NDArray[np.intp]:
    """The first row of each, and the row after its last."""
    return np.diff(marked, prepend=False, append=False).nonzero()[0].reshape(-1, 2)
