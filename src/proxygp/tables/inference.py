"""Deciding whether a column holds numbers, dates or categories."""

from collections import Counter
from collections.abc import Callable, Sequence

from proxygp.errors import InputError
from proxygp.tables import limits
from proxygp.tables.cells import (
    MISSING,
    MISSING_VALUE,
    NAMES,
    SIGNS,
    gaps_among,
    is_number,
    is_value,
)
from proxygp.tables.columns import (
    CategoryColumn,
    Column,
    DateColumn,
    FlagColumn,
    NumberColumn,
    level_of,
)
from proxygp.tables.dates import is_date, read_dates
from proxygp.tables.grid import Labels, Typed
from proxygp.tables.messages import counted, listed, quoted
from proxygp.tables.numerals import read_numbers
from proxygp.tables.options import ReadOptions
from proxygp.tables.table import Table

_SAMPLE = 2000
_ALL_DISTINCT_ROWS = 10  # from this many rows on, text that never repeats is an identifier
_MOSTLY_DISTINCT_LEVELS = 20


def infer_column(table: Table, name: str, options: ReadOptions) -> tuple[Column, list[str]]:
    """The column's kind, and notes on its conversion. A cell that does not fit is an error."""
    cells = table.cells[name]
    if isinstance(cells, Typed):
        return _date_column(table, name, None) if cells.holds_dates else (NumberColumn(name), [])
    if isinstance(cells, Labels) and cells.kind == "flag":
        return FlagColumn(name), []
    if _typed_or_signs(cells):
        return category_column(table, name, declared=True)
    sample = _sample(cells)
    date_format = options.date_format or table.options.date_format

    def dated(cell: str) -> bool:
        return is_date(cell, date_format)

    # Dates such as 20240131 are numbers too, and count as dates only if all of them can be.
    if _mostly(sample, dated) and all(dated(cell) for cell in sample if is_number(cell)):
        return _date_column(table, name, date_format)
    if _mostly(sample, is_number):
        advice = " If the column holds categories, list it in read.categories."
        numbers = read_numbers(table, name, options.decimal, advice=advice)
        return NumberColumn(name, numbers.decimal), []
    if _mostly(sample, lambda cell: dated(cell) or is_number(cell)):
        return _date_column(table, name, date_format)
    return category_column(table, name, declared=False)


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


def _date_column(table: Table, name: str, date_format: str | None) -> tuple[Column, list[str]]:
    dates = read_dates(table, name, date_format)
    column = DateColumn.spanning(name, dates, date_format)
    return column, [
        f"Column {quoted(name)} holds dates, which become {column.unit} since {column.origin}."
    ]


def category_column(
    table: Table, name: str, declared: bool, *, target: bool = False
) -> tuple[Column, list[str]]:
    cells = table.cells[name]
    gaps = gaps_among(cells, declared)
    counts = Counter(map(level_of, (cell for cell in cells if cell not in gaps)))
    rows = counts.total()
    if isinstance(cells, Labels) and len(cells.levels) <= limits.CATEGORIES:
        counts.update(map(level_of, filter(None, cells.levels)))  # some may come only later
    # Case tells short codes apart, such as the genotypes AA and Aa. In words it is a slip.
    exact = declared or all(len(level) <= 2 for level in counts)
    commonest = {s if exact else s.casefold(): s for s, _ in reversed(counts.most_common())}
    levels = sorted(commonest.values())
    identifies_rows = len(levels) == rows >= _ALL_DISTINCT_ROWS or (
        len(levels) > max(_MOSTLY_DISTINCT_LEVELS, rows / 2)
    )
    too_many = len(levels) > limits.CATEGORIES
    if too_many or (identifies_rows and not declared):
        reason, other_fix = "so it looks like an identifier", ", or list it in read.categories"
        if too_many:
            reason, other_fix = f"more than the limit of {limits.CATEGORIES} categories", ""
        fix = (
            f"Leave it out with drop=[{name}]{other_fix}. If it holds "
            "dates, set read.date_format; if"
        )
        raise InputError(
            f"{table.source}: column {quoted(name)} has {len(levels):,} different values in "
            f"{rows:,} rows ({listed(levels, 3)}), {reason}. "
            f"{'A target holds numbers or a few labels. If these are' if target else fix} "
            "numbers with a unit, move the unit to the header."
        )
    notes = [
        f"Column {quoted(name)} holds categories, which become "
        f"{counted(len(levels), 'indicator')}: {listed(levels)}."
    ]
    if others := sorted(set(counts) - set(levels)):
        notes.append(
            f"Column {quoted(name)}: case is ignored in {listed(others)}. To keep such spellings "
            "apart, list the column in read.categories."
        )
    if not declared and (names := sorted(NAMES.intersection(cells))):
        notes.append(
            f"Column {quoted(name)}: {listed(names)} marks a gap. If it is a category, list the "
            "column in read.categories."
        )
    return CategoryColumn(name, levels), notes
