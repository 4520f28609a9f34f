"""A wide log as a table: its columns, its sampling, and the unbroken runs within it."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from proxygp.errors import InputError
from proxygp.tables.cells import MISSING
from proxygp.tables.dates import is_date, read_dates
from proxygp.tables.sheet import Sheet

_JITTER, _GAP = 0.2, 1.5  # in periods
_MOST_UNEVEN = 0.1  # of the steps


class Run(NamedTuple):
    """Indexed by the rows' positions in the table."""

    inputs: pd.DataFrame
    outputs: pd.DataFrame

    def part(self, rows: slice) -> "Run":
        return Run(self.inputs.iloc[rows], self.outputs.iloc[rows])


def read_runs(sheet: Sheet, inputs: Any, outputs: Any, time: Any) -> tuple[list[Run], float | None]:
    """With the period, if there is a time column: in its own unit, or in seconds for dates."""
    given = {"inputs": inputs, "outputs": outputs, "time": time}
    names = {key: sheet.find(key, selectors) for key, selectors in given.items()}
    every = [name for own in names.values() for name in own]
    if twice := [name for name in every if every.count(name) > 1]:
        raise InputError(f"{twice[0]!r} is named twice among inputs, outputs and time.")
    if not (names["inputs"] and names["outputs"]) or len(names["time"]) > 1:
        raise InputError("inputs and outputs must each name some columns, and time at most one.")
    u, y = (
        pd.DataFrame({n: sheet.numbers(n) for n in names[key]}) for key in ("inputs", "outputs")
    )
    unknown = u.isna().any(axis=1).to_numpy()
    if unknown.any():
        sheet.say(f"The log is split at rows that lack an input: {sheet.where(u.index[unknown])}.")
    if (dropped := y.isna().any(axis=1) & ~unknown).any():
        sheet.say(f"The model bridges the missing readings in {sheet.where(y.index[dropped])}.")
    begins, period = np.r_[False, unknown[:-1]], None
    for name in names["time"]:
        breaks, period = _sampling(sheet, name)
        begins |= breaks
    whole = pd.Series(u.index[~unknown])
    parts = [rows for _, rows in whole.groupby(begins.cumsum()[whole])]
    if not parts:
        raise InputError(f"No row of {sheet.table.source} has all of the inputs.")
    return [Run(u.loc[rows], y.loc[rows]) for rows in parts], period


def split_last(runs: list[Run], share: float) -> tuple[list[Run], list[Run]]:
    """Those before the last `share` of the rows, and those within it."""
    left, early, late = round((1 - share) * sum(len(run.inputs) for run in runs)), [], []
    for run in runs:
        early.append(run.part(slice(left)))
        late.append(run.part(slice(left, None)))
        left = max(0, left - len(run.inputs))
    return [run for run in early if len(run.inputs)], [run for run in late if len(run.inputs)]


def _sampling(sheet: Sheet, name: str) -> tuple[NDArray[np.bool_], float]:
    """The rows that do not follow the one before by the period, and that period."""
    table, times = sheet.table, _times(sheet, name)
    steps = np.diff(times, prepend=np.nan)
    for wrong, problem in (
        (np.isnan(times), "is no time. Fill it in, or remove the line."),
        (steps == 0, "repeats the time before it. Remove one line, or log a finer time."),
        (steps < 0, "is earlier than the time before it. Sort the log, or split it there."),
    ):
        if wrong.any():
            raise table.bad_cell(name, int(wrong.argmax()), problem)
    if len(times) < 2:
        raise InputError(f"{table.source} has a single row.")
    period = float(np.median(steps[1:]))
    gaps = steps > _GAP * period
    uneven = (np.abs(steps - period) > _JITTER * period) & ~gaps
    if (uneven | gaps).mean() > _MOST_UNEVEN:
        raise table.bad_cell(
            name,
            int((uneven | gaps).argmax()),
            f"is the first of many times that do not follow the period, {period:g}. The model "
            "needs even steps: resample the log.",
        )
    for rows, kind in ((gaps, "a gap"), (uneven, "an uneven step")):
        if rows.any():
            sheet.say(
                f"The period is {period:g}, and the log is split at {kind} before "
                f"{sheet.where(np.flatnonzero(rows))}."
            )
    return gaps | uneven, period


def _times(sheet: Sheet, name: str) -> NDArray[np.float64]:
    table = sheet.table
    cells, date_format = pd.Series(table.cells[name]), table.options.date_format
    first = next((cell for cell in cells if cell not in MISSING), "")
    if is_date(first, date_format):
        dates = read_dates(table, name, date_format, None)
        sheet.say(*dates.notes)
        return np.asarray((dates.moments - np.nanmin(dates.moments)) / np.timedelta64(1, "s"))
    if first.count(":") == 2:  # a clock, which may pass midnight
        clock = pd.to_timedelta(cells.str.replace(",", "."), errors="coerce").dt.total_seconds()
        return np.asarray(clock + 86_400 * (clock.diff() < -43_200).cumsum())
    return sheet.numbers(name).to_numpy()
