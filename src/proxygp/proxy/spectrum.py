"""Starting periods from the data's spectrum, since their likelihood has many local optima."""

import numpy as np
from numpy.typing import NDArray
from scipy.signal import find_peaks, lombscargle

Array = NDArray[np.float64]

CANDIDATES = 6
_PEAKS = 3
_OVERSAMPLING = 10
_MAX_CYCLES = 400


def candidate_periods(x: Array, y: Array, column: int) -> list[float]:
    """`CANDIDATES` periods for one input, the most promising first."""
    position = x[:, column]
    levels = np.unique(position)
    span = float(levels[-1] - levels[0]) or 1.0
    aperiodic = 4 * span
    trend = np.column_stack([np.ones(len(x)), x])
    residual = y - trend @ np.linalg.lstsq(trend, y)[0]
    if len(levels) < 6 or not residual.any():
        return [aperiodic] * CANDIDATES

    most_cycles = np.clip(span / (2 * np.median(np.diff(levels))), 2, _MAX_CYCLES)
    cycles = np.arange(0.5, most_cycles, 1 / _OVERSAMPLING)
    power = lombscargle(position, residual, 2 * np.pi * cycles / span, normalize=True)
    peaks = sorted(find_peaks(power)[0], key=lambda i: -power[i])[:_PEAKS]
    if not peaks:
        return [aperiodic] * CANDIDATES
    periods = [float(span / cycles[i]) for i in peaks]
    # The strongest peak may be a harmonic of the true period.
    periods += [2 * periods[0], 3 * periods[0]]
    periods += [aperiodic] * (CANDIDATES - 1 - len(periods))
    # White noise seldom passes this power, so a weaker peak suggests no period at all.
    significant = power[peaks[0]] > 2 * np.log(100 * most_cycles) / len(x)
    return [*periods, aperiodic] if significant else [aperiodic, *periods]
