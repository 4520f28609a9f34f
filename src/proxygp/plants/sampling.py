"""From rows as they were logged to clean runs at one period. Each decision is said."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from proxygp.errors import InputError
from proxygp.plants.faults import Values, faults

_JITTER, _GAP = 0.2, 3.5  # in periods
_HELD = 2  # rows in a row that may lack an input, which then keeps its value
_HOUR, _NAMED = 3600, 30


class Run(NamedTuple):
    """Indexed by the position of the nearest logged row. Disturbances are among the inputs."""

    inputs: pd.DataFrame
    outputs: pd.DataFrame

    def part(self, rows: slice | NDArray[np.generic]) -> "Run":
        return Run(self.inputs.iloc[rows], self.outputs.iloc[rows])


class Voice(NamedTuple):
    """Tells the user of rows, by the numbers that they know."""

    say: Callable[[str], None]
    numbers: Sequence[int]
    unit: str = "row"
    source: str = ""

    def where(self, rows: Iterable[int]) -> str:
        numbers = np.unique([self.numbers[row] for row in rows])
        parts = np.split(numbers, (np.diff(numbers) > 1).nonzero()[0] + 1)
        spans = [f"{own[0]}" + f" to {own[-1]}" * (len(own) > 1) for own in parts]
        shown = ", ".join(spans[:_NAMED]) + f" ({len(numbers):,} in all)" * (len(spans) > _NAMED)
        return f"{self.unit}{'s' * (len(numbers) > 1)} {shown}" + f" of {self.source}" * bool(
            self.source
        )


def clean_runs(
    log: Run, times: Values | None, by_clock: bool, voice: Voice
) -> tuple[list[Run], float | None]:
    """With the period. Times `by_clock` are in seconds, and the clock may have been put back."""
    period, slack, at = None, 0.0, np.arange(len(log.inputs), dtype=float)
    begins = np.zeros(len(at), bool)
    if times is not None:
        log, times = _ordered(log, times, by_clock, voice)
        at, slack = _spread(log, times, voice)
        period, begins = _period(at)
        if begins.any():
            where = voice.where(log.inputs.index[begins])
            voice.say(f"The period is {period:g}, and the log is split at a gap before {where}.")
    lost = log.inputs.isna().any(axis=1)
    held = lost.groupby((~lost).cumsum().to_numpy()).transform("sum") <= _HELD
    log = log._replace(inputs=log.inputs.ffill())
    kept = (log.inputs.notna().all(axis=1) & (held | ~lost)).to_numpy()
    for rows, action in ((lost & kept, "An input is held through"), (~kept, "The log is split at")):
        if rows.any():
            voice.say(f"{action} rows that lack one: {voice.where(lost.index[rows])}.")
    runs, pieces = [], (begins | ~kept).cumsum()
    for rows in pd.Series(pieces[kept]).groupby(pieces[kept]).indices.values():
        rows = kept.nonzero()[0][rows]
        run = without_faults(log.part(rows), voice)
        if period and not _is_even(at[rows], period, slack):
            voice.say(f"The times are uneven, so the log is resampled at a period of {period:g}.")
            run = _resampled(run, at[rows] - at[rows[0]], period)
        runs.append(run)
    return runs, period


def common_period(periods: list[float]) -> float | None:
    if periods and max(periods) > 1.05 * min(periods):
        raise InputError(
            f"One log has a period of {min(periods):g}, and another {max(periods):g}. Resample one."
        )
    return periods[0] if periods else None


def without_faults(run: Run, voice: Voice) -> Run:
    """A faulty output is missing, and a faulty input is taken from its neighbours."""
    both, count = pd.concat(run, axis=1).astype(float), run.inputs.shape[1]
    for column, kind, rows in faults(run.inputs.to_numpy(float), run.outputs.to_numpy(float)):
        voice.say(
            f"{both.columns[column]!r} has {kind}, such as {both.iloc[rows[0], column]:g}, which "
            f"are left out: {voice.where(both.index[rows])}."
        )
        both.iloc[rows, column] = np.nan
    return Run(both.iloc[:, :count].interpolate(limit_direction="both"), both.iloc[:, count:])


def _ordered(log: Run, times: Values, by_clock: bool, voice: Voice) -> tuple[Run, Values]:
    if not np.isfinite(times).all():
        where = voice.where(log.inputs.index[~np.isfinite(times)])
        raise InputError(f"In {where} there is no time. Fill it in, or remove the row.")
    if np.sign(np.diff(times)).sum() < 0:
        voice.say("The newest row comes first, so the log is read from its end.")
        log, times = log.part(slice(None, None, -1)), times[::-1]
    steps, times = np.diff(times, prepend=np.nan), times.copy()
    if not (steps > 0).any():
        raise InputError("Every row has the same time. Name a column of finer times.")

    def copies() -> NDArray[np.bool_]:
        return np.asarray(pd.DataFrame(np.column_stack([times, *log])).duplicated())

    usual = np.median(steps[steps > 0])
    by_clock &= bool((steps < 0).mean() < 0.05)  # or else the rows are shuffled
    put_back = by_clock & (steps <= 0) & (np.abs(steps + _HOUR - usual) <= min(2 * usual, 900))
    for row in put_back.nonzero()[0]:
        if not copies()[row : row + round(_HOUR / usual)].all():  # or else two exports overlap
            voice.say(f"The clock goes back an hour at {voice.where([log.inputs.index[row]])}.")
            times[row:] += _HOUR
    # Where several rows share each time, equal ones are steady readings.
    if (twice := copies()).any() and ((np.diff(times) == 0) & ~twice[1:]).mean() < 0.05:
        voice.say(f"Repeated rows are left out: {voice.where(log.inputs.index[twice])}.")
        log, times = log.part(~twice), times[~twice]
    if (back := np.diff(times, prepend=np.nan) < 0).any():
        order, where = times.argsort(), voice.where(log.inputs.index[back][:1])
        if (steps := np.diff(times[order])).min() <= 0.5 * np.median(steps):
            raise InputError(
                f"In {where} the time is earlier than the one before it, and the rows overlap. "
                "Correct it, or split the log there."
            )
        voice.say(f"The rows are sorted by time. The first that was out of order is in {where}.")
        log, times = log.part(order), times[order]
    return log, times


def _spread(log: Run, times: Values, voice: Voice) -> tuple[Values, float]:
    """Rows that share a time are spread up to the next, which leaves them that much in doubt."""
    stamps, firsts, counts = np.unique(times, return_index=True, return_counts=True)
    if counts.max() == 1:
        return times, 0
    shared, tick = counts > 1, float(np.median(np.diff(stamps)))
    if shared.mean() < 0.75 and (block := np.convolve(shared, np.ones(5), "valid") == 5).any():
        raise InputError(
            f"From {voice.where([log.inputs.index[firsts[block.argmax()]]])} on, each time repeats "
            "with other values. If the clock went back, export in UTC or in the logged order."
        )
    voice.say("Some rows share a time, and are taken to be evenly spaced.")
    places, full = np.arange(len(times)) - firsts.repeat(counts), counts.copy()
    full[[0, -1]] = np.maximum(counts[[0, -1]], np.median(counts))  # the log cuts these short
    places[: counts[0]] += full[0] - counts[0]
    return times + tick * places / full.repeat(counts), tick / 2


def _period(times: Values) -> tuple[float, NDArray[np.bool_]]:
    """With the rows that follow a gap."""
    steps = np.diff(times)
    usual = np.median(steps)
    gaps = steps > max(_GAP * usual, 3 * np.quantile(steps, 0.85))
    near = np.abs(steps - usual) < _JITTER * usual
    # A steady clock may lose rows, but it never comes early.
    steady = near.mean() > 0.6 and (~near & (steps < usual)).mean() < 0.01
    return float(f"{steps[near if steady else ~gaps].mean():.6g}"), np.r_[False, gaps]


def _is_even(times: Values, period: float, slack: float) -> bool:
    late = times - period * np.arange(len(times))
    steps_agree = (np.abs(np.diff(late)) < _JITTER * period).all()
    return bool(steps_agree or np.ptp(late) < 2 * (_JITTER * period + slack))


def _resampled(run: Run, times: Values, period: float) -> Run:
    """An input lasts until the next row, and is averaged. An output is interpolated."""
    count = max(1, round(times[-1] / period))
    grid, ends = np.arange(count + 2) * times[-1] / count, np.r_[times, 3 * times[-1]]
    index = run.inputs.index[np.interp(grid[:-1], times, range(len(times))).round().astype(int)]

    def averaged(values: Values) -> Values:
        total = np.r_[0, ((values - values[0]) * np.diff(ends)).cumsum()]
        return np.asarray(values[0] + np.diff(np.interp(grid, ends, total)) / grid[1])

    inputs = np.apply_along_axis(averaged, 0, run.inputs)
    outputs = np.apply_along_axis(lambda own: np.interp(grid[:-1], times, own), 0, run.outputs)
    return Run(
        pd.DataFrame(inputs, index, run.inputs.columns),
        pd.DataFrame(outputs, index, run.outputs.columns),
    )
