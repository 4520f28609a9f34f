"""The kinds of column, how each is recognised, and how it becomes numbers.

Their fields are stored in model files: never rename one, and give a new one a default.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np

from proxygp.errors import InputError
from proxygp.tables.cells import (
    MISSING,
    MISSING_VALUE,
    NAMES,
    SIGNS,
    gaps_among,
    is_number,
    is_value,
    level_of,
    loosely,
)
from proxygp.tables.dates import Dates, fits_format, is_date, read_dates
from proxygp.tables.limits import CATEGORIES
from proxygp.tables.messages import counted, listed, quoted
from proxygp.tables.numerals import read_numbers
from proxygp.tables.table import Labels, Table, Typed

# Values of shape [rows, encoded columns], NaN where missing, and notes.
Block = tuple[np.ndarray, list[str]]
_SAMPLE = 2000
_ALL_DISTINCT_ROWS = 10  # from this many rows on, text that never repeats is an identifier
_MOSTLY_DISTINCT_LEVELS = 20


@dataclass
class NumberColumn:
    kind: ClassVar[str] = "number"
    name: str
    decimal: str = "."  # the training data's mark, for a later file that leaves it open

    @property
    def names(self) -> list[str]:
        return [self.name]

    def encode(self, table: Table, source: str) -> Block:
        values, _, notes = read_numbers(table, source, self.decimal)
        return values[:, None], notes


@dataclass
class FlagColumn(NumberColumn):
    """A frame's Booleans, which a file spells out."""

    kind: ClassVar[str] = "flag"

    def encode(self, table: Table, source: str) -> Block:
        words = {"true": 1.0, "false": 0.0}
        cells = table.cells[source]
        if not all(cell.lower() in words or cell in MISSING_VALUE for cell in set(cells)):
            return super().encode(table, source)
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

    def encode(self, table: Table, source: str) -> Block:
        date_format = table.options.date_format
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

    def encode(self, table: Table, source: str) -> Block:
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
        return values, [
            f"Column {quoted(source)} has categories not seen in training, which count as "
            f"missing: {listed(labels)} in {counted(len(unseen), 'row')} ({table.where(unseen)})."
        ]

    def _code(self, cell: str) -> int:
        level = level_of(cell)
        if level in self.levels:
            return self.levels.index(level)
        alike = [i for i, known in enumerate(self.levels) if loosely(known) == loosely(level)]
        return alike[0] if len(alike) == 1 and cell not in MISSING else -1


Column = NumberColumn | DateColumn | CategoryColumn
KINDS: dict[str, type[Column]] = {
    kind.kind: kind for kind in (NumberColumn, FlagColumn, DateColumn, CategoryColumn)
}


def infer_column(table: Table, name: str) -> tuple[Column, list[str]]:
    """The column's kind, and notes on its conversion. A cell that does not fit is an error."""
    cells, date_format = table.cells[name], table.options.date_format
    if table.is_declared_category(name):
        return _category_column(table, name, declared=True)
    if isinstance(cells, Typed):
        return _date_column(table, name, None) if cells.holds_dates else (NumberColumn(name), [])
    if isinstance(cells, Labels) and cells.kind == "flag":
        return FlagColumn(name), []
    if _typed_or_signs(cells):
        return _category_column(table, name, declared=True)
    sample, dated = _sample(cells), partial(is_date, date_format=date_format)
    # Dates such as 20240131 are numbers too, and count as dates only if all of them can be.
    if _mostly(sample, dated) and all(dated(cell) for cell in sample if is_number(cell)):
        return _date_column(table, name, date_format)
    if _mostly(sample, is_number):
        return _number_column(table, name)
    if _mostly(sample, lambda cell: dated(cell) or is_number(cell)):
        return _date_column(table, name, date_format)
    return _category_column(table, name, declared=False)


def infer_target(table: Table, name: str) -> Column:
    """Numbers or labels."""
    if (declared := table.is_declared_category(name)) or holds_labels(table, name):
        return _category_column(table, name, declared, target=True)[0]
    return _number_column(table, name)[0]


def holds_labels(table: Table, name: str) -> bool:
    cells = table.cells[name]
    if isinstance(cells, Typed):
        return False
    return _typed_or_signs(cells) or not _mostly(_sample(cells), is_value)


def _typed_or_signs(cells: Sequence[str]) -> bool:
    if isinstance(cells, Labels) and cells.kind:
        return True
    return "+" in cells and set(cells) <= SIGNS | MISSING | {"0"}


def _sample(cells: Sequence[str]) -> Counter[str]:
    present = [cell for cell in cells if cell not in MISSING_VALUE]
    # An odd step does not fall in with alternating rows.
    return Counter(present[:: len(present) // _SAMPLE | 1])


def _mostly(sample: Counter[str], test: Callable[[str], bool]) -> bool:
    """Whether half the cells pass, or most distinct ones, as when "<LOD" fills many rows."""
    passed = [count for cell, count in sample.items() if test(cell)]
    return bool(passed) and (2 * sum(passed) >= sample.total() or 2 * len(passed) > len(sample))


def _number_column(table: Table, name: str) -> tuple[Column, list[str]]:
    advice = " If the column holds categories, list it in read.categories."
    return NumberColumn(name, read_numbers(table, name, advice=advice).decimal), []


def _date_column(table: Table, name: str, date_format: str | None) -> tuple[Column, list[str]]:
    dates = read_dates(table, name, date_format)
    column = DateColumn.spanning(name, dates, date_format)
    return column, [
        f"Column {quoted(name)} holds dates, which become {column.unit} since {column.origin}."
    ]


def _category_column(
    table: Table, name: str, declared: bool, *, target: bool = False
) -> tuple[Column, list[str]]:
    cells = table.cells[name]
    gaps = gaps_among(cells, declared)
    counts = Counter(map(level_of, (cell for cell in cells if cell not in gaps)))
    rows = counts.total()
    if isinstance(cells, Labels) and len(cells.levels) <= CATEGORIES:
        counts.update(map(level_of, filter(None, cells.levels)))  # some may come only later
    # Case tells short codes apart, such as the genotypes AA and Aa. In words it is a slip.
    exact = declared or all(len(level) <= 2 for level in counts)
    commonest = {s if exact else s.casefold(): s for s, _ in reversed(counts.most_common())}
    levels = sorted(commonest.values())
    identifies_rows = len(levels) == rows >= _ALL_DISTINCT_ROWS or (
        len(levels) > max(_MOSTLY_DISTINCT_LEVELS, rows / 2)
    )
    if len(levels) > CATEGORIES or (identifies_rows and not declared):
        reason, other_fix = "so it looks like an identifier", ", or list it in read.categories"
        if len(levels) > CATEGORIES:
            reason, other_fix = f"more than the limit of {CATEGORIES} categories", ""
        fix = f"Leave it out with drop=[{name}]{other_fix}. If it holds dates, set read.date_format"
        raise InputError(
            f"{table.source}: column {quoted(name)} has {len(levels):,} different values in "
            f"{rows:,} rows ({listed(levels, 3)}), {reason}. "
            f"{'A target holds numbers or a few labels' if target else fix}. "
            "If these are numbers with a unit, move the unit to the header."
        )
    column, fix = f"Column {quoted(name)}", "list the column in read.categories."
    indicators = counted(len(levels), "indicator")
    notes = [f"{column} holds categories, which become {indicators}: {listed(levels)}."]
    if others := sorted(set(counts) - set(levels)):
        notes.append(f"{column}: case is ignored in {listed(others)}. To keep them apart, {fix}")
    if not declared and (names := sorted(NAMES.intersection(cells))):
        notes.append(f"{column}: {listed(names)} marks a gap. If it is a category, {fix}")
    return CategoryColumn(name, levels), notes
