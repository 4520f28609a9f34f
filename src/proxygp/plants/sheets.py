"""A log as a historian saves it: its columns of signals, and its times."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from proxygp.errors import InputError
from proxygp.plants.faults import Values
from proxygp.plants.sampling import Run, Voice, clean_runs
from proxygp.tables.cells import MISSING, is_number, is_value, is_word
from proxygp.tables.dates import is_date
from proxygp.tables.sheet import Sheet
from proxygp.tables.table import Table

_SWITCH = dict.fromkeys(("on", "true", "yes", "open", "running"), "1")
_SWITCH |= dict.fromkeys(("off", "false", "no", "closed", "stopped"), "0")
_CLOCK, _NOT_MIDNIGHT = re.compile(r"\d+:\d\d"), re.compile(r"[1-9]0?:\d|:0?[1-9]")
_ZONE = r"(?<=\d|M)\s*(?!AM|PM)([A-Z]{3,5})(?=$|[-+]\d)"
_COUNTER = re.compile(r"(t|time|timestamp|epoch|elapsed|seconds)(\W|_|$)", re.IGNORECASE)


def read_runs(
    sheet: Sheet, inputs: Any, outputs: Any, time: Any, disturbances: Any = None
) -> tuple[list[Run], float | None]:
    """With the period, if there is a time column: in its own unit, or in seconds for dates."""
    given = {"inputs": inputs, "disturbances": disturbances, "outputs": outputs, "time": time}
    names = {key: sheet.find(key, selectors) for key, selectors in given.items()}
    every = [name for own in names.values() for name in own]
    if twice := [name for name in every if every.count(name) > 1]:
        raise InputError(f"{twice[0]!r} is named twice among {', '.join(given)}.")
    if not (names["inputs"] and names["outputs"]) or len(names["time"]) > 2:
        raise InputError("inputs and outputs must each name some columns, and time at most two.")
    _skip_descriptions(sheet)
    u, y = (
        pd.DataFrame({name: _signal(sheet, name) for name in own})
        for own in (names["inputs"] + names["disturbances"], names["outputs"])
    )
    table = sheet.table
    voice = Voice(sheet.say, table.lines, table.unit, table.source)
    if (dropped := y.isna().any(axis=1) & u.notna().all(axis=1)).any():
        sheet.say(f"The model bridges the missing readings in {voice.where(y.index[dropped])}.")
    timed = _time_columns(table, names["time"], [n for n in table.names if n not in every])
    if set(timed) != set(names["time"]):
        sheet.say(f"The time is read from {' and '.join(map(repr, timed))}. time= names others.")
    runs, period = clean_runs(Run(u, y), *_times(sheet, timed), voice)
    if not runs:
        raise InputError(f"No row of {table.source} has all of the inputs.")
    return runs, period


def split_last(runs: list[Run], share: float) -> tuple[list[Run], list[Run]]:
    """Those before the last `share` of the rows, and those within it."""
    left, early, late = round((1 - share) * sum(len(run.inputs) for run in runs)), [], []
    for run in runs:
        early.append(run.part(slice(left)))
        late.append(run.part(slice(left, None)))
        left = max(0, left - len(run.inputs))
    return [run for run in early if len(run.inputs)], [run for run in late if len(run.inputs)]


def _skip_descriptions(sheet: Sheet) -> None:
    """Historians write several rows below the header, such as descriptions and units."""
    table = sheet.table
    rows = zip(*table.cells.values(), strict=True)
    if first := next((i for i, row in enumerate(rows) if any(map(is_value, row))), 0):
        sheet.say(f"Skipped {sheet.where(range(first))}, which holds no numbers.")
        cells = {name: own[first:] for name, own in table.cells.items()}
        sheet.table = replace(table, cells=cells, lines=table.lines[first:])


def _signal(sheet: Sheet, name: str) -> pd.Series:
    """A switch is 1 or 0. Among numbers, a word such as "I/O Timeout" is a missing reading."""
    cells = pd.Series(list(sheet.table.cells[name]))
    if (switches := cells.str.casefold().map(_SWITCH)).notna().mean() > 0.5:
        sheet.say(f"Column {name!r} is a switch, which is read as 1 and 0.")
        cells = switches.fillna(cells)
    words = cells.isin([c for c in cells.unique() if is_word(c) and not c[0].isdigit()])
    if 0 < words.mean() < 0.5:
        sheet.say(f"Column {name!r}: words such as {cells[words].iloc[0]!r} are taken as missing.")
        cells = cells.mask(words, "")
    table = replace(sheet.table, cells=sheet.table.cells | {name: cells.tolist()})
    return replace(sheet, table=table).numbers(name)


def _time_columns(table: Table, named: list[str], others: list[str]) -> list[str]:
    """Where `named` leaves out a date or a clock, or is empty, one is sought among the `others`."""
    names = named + others
    dates = [name for name in names if _is_dated(table, name)]
    dates = [name for name in dates if name in named or not is_number(_first(table, name))]
    clocks = [name for name in names if _CLOCK.match(_first(table, name))]
    whole = [name for name in dates if any(map(_NOT_MIDNIGHT.search, table.cells[name]))]
    if any(name not in dates + clocks or name in whole for name in named):
        if len(named) > 1:
            raise InputError(f"time={named} must be a date and a clock, or else one column.")
        return named
    days = [name for name in dates if name not in whole][:1]
    if named or (clocks and not whole):
        return days + clocks[:1]
    counts = [name for name in others if _COUNTER.match(name)]

    def is_ordered(name: str) -> bool:
        cells = pd.Series(list(table.cells[name]))
        steps = pd.to_numeric(cells.str.replace(",", "."), errors="coerce").diff()[1:]
        return bool(cells.is_unique if name in days else (steps > 0).all() or (steps < 0).all())

    return (whole + list(filter(is_ordered, counts + days)))[:1]


def _times(sheet: Sheet, names: list[str]) -> tuple[Values | None, bool]:
    """And whether a clock gave them."""
    if not names:
        return None, False
    table, dated = sheet.table, _is_dated(sheet.table, names[0])
    if not dated and not _CLOCK.match(_first(table, names[0])):
        return sheet.numbers(names[0]).to_numpy(), False
    cells, *clock = (pd.Series(list(table.cells[name])) for name in names)
    if clock:
        cells = cells.str.replace(r"[T ]00:00.*", "", regex=True) + " " + clock[0]
    return _seconds(cells, dated, table.options.date_format), True


def _first(table: Table, name: str) -> str:
    return next((cell for cell in table.cells[name] if cell not in MISSING), "")


def _is_dated(table: Table, name: str) -> bool:
    cell, form = _first(table, name), table.options.date_format
    return is_date(cell, form) or is_date(_CLOCK.split(cell)[0].strip("T ,"), form)


def _seconds(cells: pd.Series, dated: bool, date_format: str | None) -> Values:
    """Of the readings that pandas allows, such as day or month first, the one that leaps least."""
    zones = cells.str.extract(_ZONE)[0].fillna("")
    cells = cells.str.replace(_ZONE, "", regex=True).str.replace(r"(:\d\d),", r"\1.", regex=True)
    readings = (
        []
        if dated
        else [
            pd.to_timedelta(cells.where(cells.str.fullmatch(r"\d+:\d\d:[\d.]+")), errors="coerce")
        ]
    )
    forms = [(form, False) for form in (date_format, "ISO8601") if form]
    for form, day_first in (*forms, ("mixed", False), ("mixed", True)):
        moments = pd.to_datetime(cells, "coerce", day_first, utc=True, format=form)
        readings.append(moments - moments.min())
        if form != "mixed" and moments.notna().all():
            break
    each = (reading.dt.total_seconds() for reading in readings)
    seconds = np.array(min(each, key=lambda own: (own.isna().sum(), own.diff().abs().sum())))
    if not np.isfinite(seconds).all():
        return seconds
    # A zone's name says that the clock was changed, and a clock alone starts again at midnight.
    changes = (
        (zones != zones.shift())
        * 3600
        * np.round(np.diff(seconds, prepend=seconds[0]) / 3600).clip(-1, 1)
    )
    seconds -= changes.cumsum().to_numpy()
    return seconds if dated else np.unwrap(seconds, period=86_400)
