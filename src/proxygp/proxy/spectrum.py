"""Starting periods from the data's spectrum, since their likelihood has many local optima."""

import numpy as np
from numpy.typing import NDArray
from scipy.signal import find_peaks, lombscargle

Array = NDArray[np.float64]

CANDIDATES = 7
_PEAKS = 3
_OVERSAMPLING = 10
_MAX_CYCLES = 400
_TREND_DEGREE = 3
_ROWS_PER_COEFFICIENT = 5


def candidate_periods(x: Array, y: Array, column: int) -> list[float]:
    """`CANDIDATES` periods for one input, the most promising first.

    Tuning tries the same place in every input's list together, so each place has one meaning: the
    best guess, the strongest peaks, multiples of the strongest, and no period at all.
    """
    position = x[:, column]
    levels = np.unique(position)
    span = float(levels[-1] - levels[0]) or 1.0
    aperiodic = 4 * span
    residual = without_trend(x, y)
    if len(levels) < 6 or np.abs(residual).max() <= 1e-10 * np.abs(y).max():
        return [aperiodic] * CANDIDATES

    most_cycles = np.clip(span / (2 * np.median(np.diff(levels))), 2, _MAX_CYCLES)
    cycles = np.arange(0.5, most_cycles, 1 / _OVERSAMPLING)
    power = lombscargle(position, residual, 2 * np.pi * cycles / span, normalize=True)
    peaks = sorted(find_peaks(power)[0], key=lambda i: -power[i])[:_PEAKS]
    if not peaks:
        return [aperiodic] * CANDIDATES
    periods = [float(span / cycles[i]) for i in peaks]
    # White noise seldom passes this power, so a weaker peak suggests no period at all.
    significant = power[peaks[0]] > 2 * np.log(100 * most_cycles) / len(x)
    # The strongest peak may be a harmonic of the true period.
    periods = [periods[0] if significant else aperiodic, *periods, 2 * periods[0], 3 * periods[0]]
    return periods + [aperiodic] * (CANDIDATES - len(periods))


def without_trend(x: Array, y: Array) -> Array:
    """Take out a polynomial in each input, since a curved trend would outweigh the peaks."""
    rows, inputs = x.shape
    degree = np.clip(rows // (_ROWS_PER_COEFFICIENT * inputs), 1, _TREND_DEGREE)
    spans = np.ptp(x, axis=0)
    scaled = (x - x.mean(0)) / np.where(spans > 0, spans, 1)
    trend = np.column_stack([np.ones(rows), *(scaled ** (i + 1) for i in range(degree))])
    return y - trend @ np.linalg.lstsq(trend, y)[0]
