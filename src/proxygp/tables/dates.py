"""A column of text to moments in time."""

import re
from datetime import datetime, time
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from proxygp.tables.cells import DATE, MISSING_VALUE, is_number
from proxygp.tables.messages import quoted
from proxygp.tables.table import Table, Typed

# These apply once punctuation has become spaces, and months' names are cut to three letters.
_UNAMBIGUOUS = (
    *("%Y %m %d", "%Y %m", "%m %Y", "%d %b %Y", "%b %d %Y", "%b %Y", "%Y %b %d", "%Y %b"),
    *("%d %b %y", "%b %y"),
)
_DAY_FIRST = ("%d %m %Y", "%d %m %y")
_MONTH_FIRST = ("%m %d %Y", "%m %d %y")
_CLOCKS = ("%H:%M", "%H:%M:%S", "%I:%M%p", "%I:%M:%S%p")
_EITHER_ORDER = re.compile(r"\d\d?([-/.])\d\d?\1\d\d")
_COMPACT = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")
_LAST_SHORT_YEAR = 2039


class Dates(NamedTuple):
    moments: np.ndarray  # datetime64[us], NaT where missing; in UTC if they have a zone
    local: np.ndarray  # the same, as their own clocks showed them
    day_first: bool | None  # None if no cell depends on the order
    notes: list[str]


def is_date(cell: str, date_format: str | None) -> bool:
    if DATE.fullmatch(cell) or _COMPACT.fullmatch(cell):
        return True
    return date_format is not None and _strptime(cell, (date_format,)) is not None


def fits_format(table: Table, name: str, date_format: str) -> bool:
    cells = set(table.cells[name]) - MISSING_VALUE
    return all(_with_format(cell, date_format) for cell in cells)


def read_dates(
    table: Table, name: str, date_format: str | None, usual_day_first: bool | None = None
) -> Dates:
    """Read a column. `usual_day_first` settles the order if nothing else does."""
    cells = table.cells[name]
    if isinstance(cells, Typed) and cells.holds_dates:
        return Dates(cells.values, cells.local, None, [])
    distinct = [cell for cell in dict.fromkeys(cells) if cell not in MISSING_VALUE]
    known = {cell: _with_format(cell, date_format) for cell in distinct} if date_format else {}
    notes: list[str] = []
    day_first = None
    if date_format is None:
        day_first = _day_first(table, name, distinct, usual_day_first, notes)
    elif any(known.values()) and (order := re.match(r"%([dm])\W%[dm]", date_format)):
        day_first = order[1] == "d"

    formats: tuple[str, ...] = _UNAMBIGUOUS
    if date_format is None:
        formats += _MONTH_FIRST if day_first is False else _DAY_FIRST
    for cell in distinct:
        known[cell] = known.get(cell) or _moment(cell, formats)
        if known[cell] is None:
            raise table.bad_cell(name, cells.index(cell), _why_unreadable(cell, date_format))
    read = [known.get(cell) for cell in cells]
    local = np.array([m and m.replace(tzinfo=None) for m in read], "M8[us]")
    moments = local - np.array([(m and m.utcoffset()) or 0 for m in read], "m8[us]")
    if distinct and not re.match(r"\d{4}-\d", example := distinct[0]):
        reading = str(known[example]).removesuffix(" 00:00:00")
        notes.append(f"Column {quoted(name)}: dates like {quoted(example)} are read as {reading}.")
    return Dates(moments, local, day_first, notes)


def _why_unreadable(cell: str, date_format: str | None) -> str:
    if date_format is not None:
        return f"does not fit read.date_format={date_format}. Correct one or the other."
    if is_number(cell):
        return "is a number, not a date. If it is a spreadsheet's serial, format it as a date."
    fix = "Correct it, set read.date_format, or list the column in read.categories."
    return f"is not a date like the column's others. {fix}"


def _day_first(
    table: Table, name: str, distinct: list[str], usual: bool | None, notes: list[str]
) -> bool | None:
    cells = [cell for cell in distinct if _EITHER_ORDER.match(cell)]
    by_day = [_moment(cell, _DAY_FIRST) for cell in cells]
    by_month = [_moment(cell, _MONTH_FIRST) for cell in cells]
    if by_day == by_month:
        return None
    if None in by_day or None in by_month:
        return by_day.count(None) <= by_month.count(None)
    if _EITHER_ORDER.findall(cells[0])[0] == ".":  # nobody writes the month first with dots
        return True
    if usual is not None:
        notes.append(
            f"Column {quoted(name)}: the {'day' if usual else 'month'} is taken to come first, "
            "as in the training data. Otherwise set read.date_format."
        )
        return usual
    cell = next(c for c, a, b in zip(cells, by_day, by_month, strict=True) if a != b)
    mark = _EITHER_ORDER.findall(cell)[0]
    year = "%Y" if re.search(r"\d{4}", cell) else "%y"
    fix = " or ".join(f"read.date_format=%{a}{mark}%{b}{mark}{year}" for a, b in ("dm", "md"))
    row = table.cells[name].index(cell)
    raise table.bad_cell(name, row, f"may have the day or the month first. Set {fix}.")


def _with_format(cell: str, date_format: str) -> datetime | None:
    """The cell under the user's format, which may leave out the time of day."""
    if whole := _strptime(cell, (date_format,)):
        return whole
    match = DATE.fullmatch(cell)
    return _at_time(_strptime(match["day"], (date_format,)), match["time"]) if match else None


def _moment(cell: str, formats: tuple[str, ...]) -> datetime | None:
    if _COMPACT.fullmatch(cell):
        return _strptime(cell, ("%Y%m%d",))
    match = DATE.fullmatch(cell)
    return _at_time(_day(match["day"], formats), match["time"]) if match else None


@lru_cache(maxsize=4096)
def _day(text: str, formats: tuple[str, ...]) -> datetime | None:
    if quarter := re.search(r"[Qq](\d)", text):
        return datetime(int(re.findall(r"\d{4}", text)[0]), 3 * int(quarter[1]) - 2, 1)
    words = [word[:3] if word.isalpha() else word for word in re.split(r"[-/., ]+", text)]
    return _strptime(" ".join(words), formats)


def _strptime(text: str, formats: tuple[str, ...]) -> datetime | None:
    for form in formats:
        try:
            moment = datetime.strptime(text, form)
        except ValueError:
            continue
        if "%y" in form and moment.year > _LAST_SHORT_YEAR:
            return moment.replace(year=moment.year - 100)
        return moment
    return None


def _at_time(day: datetime | None, clock: str | None) -> datetime | None:
    if day is None or clock is None:
        return day
    clock = clock.upper().replace(" ", "").replace("UTC", "Z")
    try:
        return datetime.combine(day, time.fromisoformat(clock))
    except ValueError:
        parsed = _strptime(clock, _CLOCKS)
        return parsed and datetime.combine(day, parsed.time())
