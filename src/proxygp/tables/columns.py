"""The kinds of column, each with its way of becoming numbers.

Their fields are stored in model files: never rename one, and give a new one a default.
"""

import re
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from proxygp.tables.cells import MISSING, MISSING_VALUE, NAMES, PLAIN_NUMBER, tidy
from proxygp.tables.dates import Dates, fits_format, read_dates
from proxygp.tables.formulas import original_text
from proxygp.tables.grid import Labels
from proxygp.tables.messages import counted, listed, located, quoted
from proxygp.tables.numerals import read_numbers
from proxygp.tables.options import ReadOptions
from proxygp.tables.table import Table

# Values of shape [rows, encoded columns], NaN where missing, and notes.
Block = tuple[np.ndarray, list[str]]


@dataclass
class NumberColumn:
    kind: ClassVar[str] = "number"
    name: str
    decimal: str = "."  # the training data's mark, for a later file that leaves it open

    @property
    def names(self) -> list[str]:
        return [self.name]

    def encode(self, table: Table, source: str, options: ReadOptions) -> Block:
        numbers = read_numbers(table, source, options.decimal, self.decimal)
        return numbers.values[:, None], numbers.notes


@dataclass
class FlagColumn(NumberColumn):
    """A frame's Booleans, which a file spells out."""

    kind: ClassVar[str] = "flag"

    def encode(self, table: Table, source: str, options: ReadOptions) -> Block:
        words = {"true": 1.0, "false": 0.0}
        cells = table.cells[source]
        if not all(cell.lower() in words or cell in MISSING_VALUE for cell in set(cells)):
            return super().encode(table, source, options)
        return np.array([[words.get(cell.lower(), np.nan)] for cell in cells]), []


@dataclass
class DateColumn:
    """Time since the first training date, which keeps the numbers small enough for float32."""

    kind: ClassVar[str] = "date"
    name: str
    unit: str  # "months", "days" or "hours"
    origin: str  # ISO 8601
    day_of_month: int = 1  # where whole months fall; 31 stands for each month's last day
    # How the training data was written, for a later file that leaves it open.
    day_first: bool | None = None
    date_format: str | None = None
    local: bool = False  # times with a zone are read off their own clock, not in UTC

    @classmethod
    def spanning(cls, name: str, dates: Dates, date_format: str | None) -> "DateColumn":
        """The column with the coarsest unit in which these dates are whole, or else hours."""
        moments, clock = (np.unique(m[~np.isnat(m)]) for m in (dates.moments, dates.local))
        # Midnights are whole days apart by the clock, though summer time makes some days short.
        local = bool((clock == clock.astype("M8[D]")).all()) and not np.array_equal(moments, clock)
        moments = clock if local else moments
        days, months = moments.astype("M8[D]"), moments.astype("M8[M]")
        column = cls(name, "days", str(days[0]), 1, dates.day_first, date_format, local)
        if (moments != days).any():
            return replace(column, unit="hours")
        latest = int((days - months).astype(int).max()) + 1
        for day in (1, 31, latest):
            if len(days) > 1 and (days == _day_in(months, day)).all():
                return replace(column, unit="months", day_of_month=day)
        return column

    @property
    def names(self) -> list[str]:
        return [self.name]

    def encode(self, table: Table, source: str, options: ReadOptions) -> Block:
        date_format = options.date_format or table.options.date_format
        if not date_format and self.date_format and fits_format(table, source, self.date_format):
            date_format = self.date_format
        dates = read_dates(table, source, date_format, self.day_first)
        origin = np.datetime64(self.origin)
        moments = dates.local if self.local else dates.moments
        days = (moments - origin) / np.timedelta64(1, "D")
        present = moments[~np.isnat(moments)]
        if self.unit != "months" or not len(present):
            return (days * (24 if self.unit == "hours" else 1))[:, None], dates.notes
        # Months differ in length, so dates between two whole months are interpolated.
        months = np.arange(present.min().astype("M8[M]") - 1, present.max().astype("M8[M]") + 2)
        knots = (_day_in(months, self.day_of_month) - origin) / np.timedelta64(1, "D")
        counts = (months - origin.astype("M8[M]")).astype(float)
        return np.interp(days, knots, counts)[:, None], dates.notes

    def moments(self, values: np.ndarray) -> np.ndarray:
        """The dates that these numbers stand for, to within a day or two if they count months."""
        seconds = {"hours": 3600, "days": 86_400, "months": 2_629_746}[self.unit]
        return np.asarray(np.datetime64(self.origin) + (values * seconds).astype("m8[s]"))


def _day_in(months: np.ndarray, day: int) -> np.ndarray:
    """That day of each month, or the month's last if it is shorter."""
    return np.minimum(months.astype("M8[D]") + (day - 1), (months + 1).astype("M8[D]") - 1)


@dataclass
class CategoryColumn:
    """One indicator for each category seen in training."""

    kind: ClassVar[str] = "category"
    name: str
    levels: list[str]

    @property
    def names(self) -> list[str]:
        return [f"{self.name}={level}" for level in self.levels]

    def encode(self, table: Table, source: str, options: ReadOptions) -> Block:
        cells = table.cells[source]
        codes_by_cell = {cell: self._code(cell) for cell in dict.fromkeys(cells)}
        lost = [level for level in self.levels if level in ("None", *NAMES)]
        if isinstance(cells, Labels) and len(lost) == 1:  # which pandas reads as a gap
            codes_by_cell[""] = self.levels.index(lost[0])
        codes = np.array([codes_by_cell[cell] for cell in cells])
        values = (codes[:, None] == np.arange(len(self.levels))).astype(np.float64)
        values[codes < 0] = np.nan
        unseen = [row for row in np.flatnonzero(codes < 0).tolist() if cells[row] not in MISSING]
        if not unseen:
            return values, []
        labels = list(dict.fromkeys(cells[row] for row in unseen))
        where = located(table.unit, [table.lines[row] for row in unseen])
        return values, [
            f"Column {quoted(source)} has categories not seen in training, which count as "
            f"missing: {listed(labels)} in {counted(len(unseen), 'row')} ({where})."
        ]

    def _code(self, cell: str) -> int:
        level = level_of(cell)
        if level in self.levels:
            return self.levels.index(level)
        alike = [i for i, known in enumerate(self.levels) if loosely(known) == loosely(level)]
        return alike[0] if len(alike) == 1 and cell not in MISSING else -1


def loosely(level: str) -> str | float:
    """pandas reads the code 007 as 7."""
    return float(level) if PLAIN_NUMBER.fullmatch(level) else original_text(level).casefold()


def level_of(cell: str) -> str:
    """A category's name. Programs write a code such as 3 as 3.0 once one is missing."""
    whole = re.fullmatch(r"(-?\d+)[.,]0", cell)
    return whole[1] if whole else tidy(cell)


Column = NumberColumn | DateColumn | CategoryColumn
KINDS: dict[str, type[Column]] = {
    kind.kind: kind for kind in (NumberColumn, FlagColumn, DateColumn, CategoryColumn)
}
