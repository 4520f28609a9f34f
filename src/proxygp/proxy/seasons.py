"""Which inputs have seasons, and how long they are, from the data's spectrum."""

from typing import NamedTuple

import numpy as np
import scipy
from scipy.ndimage import maximum_filter1d, median_filter
from scipy.special import logsumexp

from proxygp.rows import Array

_LEAST_LEVELS, _LEAST_CYCLES = 12, 2.5
_MOST_CELLS = 2**14
_OVERSAMPLING = 16
_CHANCES = np.array([0.95, 0.6, 0.4, 0.3, 0.25, 0.2])  # that a season has each harmonic
_BACKGROUND_CYCLES = 12
_STRENGTHS = np.array([3.0, 12.0, 48.0])  # a harmonic's power, in units of the background
_LEAKAGE, _LEAKAGE_CYCLES = 0.04, 3
_PER_INPUT = 2
_CALENDAR, _CALENDAR_NATS = (4, 7, 12, 24, 52, 168), 2.5  # the usual periods, in steps
CANDIDATES = 7
_PEAKS = 3
_STEPS_PER_CYCLE = 10
_MAX_CYCLES = 400
_TREND_DEGREE = 3
_ROWS_PER_COEFFICIENT = 5


class Season(NamedTuple):
    nats: float  # roughly the log odds that it is real
    column: int
    period: float


def find_seasons(x: Array, y: Array) -> list[Season]:
    """Those of `[rows, outputs]` that stand out from the spectrum about them, strongest first."""
    residuals = _without_trend(x, y)
    residuals = residuals[:, np.abs(residuals).max(0) > 1e-10 * np.abs(y).max(0)]
    if not residuals.size:
        return []
    found = [
        Season(nats - np.log(x.shape[1]), column, period)
        for column, position in enumerate(x.T)
        for nats, period in _periods(position, residuals)
    ]
    return sorted(found, reverse=True)


def is_series(x: Array) -> bool:
    """Whether some input looks like time: evenly spaced, with a value of its own in each row."""
    return len(x) >= _LEAST_LEVELS and any(_even(np.diff(np.sort(column))) for column in x.T)


def _even(gaps: Array) -> bool:
    step = np.median(gaps)
    return bool(np.mean(np.abs(gaps - step) < 0.15 * step) > 0.8)


def _periods(position: Array, residuals: Array) -> list[tuple[float, float]]:
    levels = np.unique(position)
    if len(levels) < _LEAST_LEVELS:
        return []
    span, gaps = levels[-1] - levels[0], np.diff(levels)
    step = np.median(gaps)
    even = _even(gaps) and span / step < _MOST_CELLS
    # Calendar months differ in length, so a step is the span's mean one.
    steps = int(np.rint(gaps / step).sum()) if even else min(len(levels), _MOST_CELLS)
    if steps < _LEAST_LEVELS - 1:
        return []
    odds = _log_odds((position - levels[0]) / span, residuals, steps, 1 if even else 4)

    # Frequencies are in grid points. A period of a whole number of even steps is likelier.
    length = _OVERSAMPLING * steps
    frequencies = np.arange(_LEAST_CYCLES * _OVERSAMPLING, len(odds))
    prior = np.full(len(frequencies), -np.log(steps))
    if even:
        whole = np.arange(2, steps / _LEAST_CYCLES)
        frequencies = np.append(frequencies, length / whole)
        usual = _CALENDAR_NATS * np.isin(whole, _CALENDAR)
        prior = np.append(prior, usual - np.log(whole * np.log(steps)))
    multiples = np.rint(frequencies[:, None] * np.arange(1, len(_CHANCES) + 1)).astype(int)
    found = []
    for _ in range(_PER_INPUT):
        harmonics = np.append(odds, 0)[np.minimum(multiples, len(odds))]
        scores = np.log(1 - _CHANCES + _CHANCES * np.exp(harmonics)).sum(1) + prior
        best = frequencies[scores.argmax()]
        found.append((float(scores.max()), float(span * _OVERSAMPLING / best)))
        # A second season must have peaks of its own.
        offsets = (np.arange(len(odds)) + best / 2) % best - best / 2
        odds = np.where(np.abs(offsets) < 1.5 * _OVERSAMPLING, np.minimum(odds, 0), odds)
    return found


def _log_odds(share: Array, residuals: Array, steps: int, cells_per_step: int) -> Array:
    """That each frequency up to Nyquist's is a harmonic. `share` is the place along the input."""
    cells = steps * cells_per_step
    binned = np.zeros((cells + 1, residuals.shape[1]))
    np.add.at(binned, np.rint(share * cells).astype(int), residuals)
    tapered = binned * scipy.signal.windows.tukey(cells + 1, 0.25)[:, None]
    spectrum = np.fft.rfft(tapered, _OVERSAMPLING * cells, axis=0)
    power = np.abs(spectrum[: _OVERSAMPLING * steps // 2 + 1]) ** 2
    # Drift and smooth effects raise whole bands, so each peak is judged against its neighbours.
    stride = _OVERSAMPLING // 2
    coarse = median_filter(power[::stride], (4 * _BACKGROUND_CYCLES + 1, 1), mode="mirror")
    # A steep slope needs symmetry.
    for centre in range(1, min(2 * _BACKGROUND_CYCLES, len(coarse))):
        coarse[centre] = np.median(power[stride : 2 * centre * stride : stride], 0)
    background = coarse.repeat(stride, 0)[: len(power)] / np.log(2)
    leaked = _LEAKAGE * maximum_filter1d(power, 2 * _LEAKAGE_CYCLES * _OVERSAMPLING, 0)
    ratio = power / (background + leaked + 1e-6 * power.max(0) + 1e-300)
    each = ratio[..., None] * _STRENGTHS / (1 + _STRENGTHS) - np.log1p(_STRENGTHS)
    odds = logsumexp(each, -1, b=1 / len(_STRENGTHS))
    odds[: int(_LEAST_CYCLES * _OVERSAMPLING)] = 0
    return odds.max(1) - np.log(odds.shape[1]) / 2


def candidate_periods(x: Array, y: Array, column: int) -> list[float]:
    """`CANDIDATES` periods from which to tune one input's, which has many local optima.

    Tuning tries the same place in every input's list together, so each place has one meaning: the
    best guess, the strongest peaks, multiples of the strongest, and no period at all.
    """
    position = x[:, column]
    levels = np.unique(position)
    span = float(levels[-1] - levels[0]) or 1.0
    aperiodic = 4 * span
    residual = _without_trend(x, y)
    if len(levels) < 6 or np.abs(residual).max() <= 1e-10 * np.abs(y).max():
        return [aperiodic] * CANDIDATES

    most_cycles = np.clip(span / (2 * np.median(np.diff(levels))), 2, _MAX_CYCLES)
    cycles = np.arange(0.5, most_cycles, 1 / _STEPS_PER_CYCLE)
    power = scipy.signal.lombscargle(position, residual, 2 * np.pi * cycles / span, normalize=True)
    peaks = sorted(scipy.signal.find_peaks(power)[0], key=lambda i: -power[i])[:_PEAKS]
    if not peaks:
        return [aperiodic] * CANDIDATES
    periods = [float(span / cycles[i]) for i in peaks]
    # White noise seldom passes this power, so a weaker peak suggests no period at all.
    significant = power[peaks[0]] > 2 * np.log(100 * most_cycles) / len(x)
    # The strongest peak may be a harmonic of the true period.
    periods = [periods[0] if significant else aperiodic, *periods, 2 * periods[0], 3 * periods[0]]
    return periods + [aperiodic] * (CANDIDATES - len(periods))


def _without_trend(x: Array, y: Array) -> Array:
    """Take out a polynomial in each input, since a curved trend would outweigh the peaks."""
    rows, inputs = x.shape
    degree = np.clip(rows // (_ROWS_PER_COEFFICIENT * inputs), 1, _TREND_DEGREE)
    spans = np.ptp(x, axis=0)
    scaled = (x - x.mean(0)) / np.where(spans > 0, spans, 1)
    trend = np.column_stack([np.ones(rows), *(scaled ** (i + 1) for i in range(degree))])
    return y - trend @ np.linalg.lstsq(trend, y)[0]
