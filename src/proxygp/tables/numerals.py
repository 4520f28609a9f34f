"""A column of text to numbers, under whichever decimal mark it was written with."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from proxygp.tables.cells import DIGITS, MISSING_VALUE, is_number, split_number
from proxygp.tables.messages import quoted
from proxygp.tables.table import StoredNumber, Table, Typed

_VOTES = 200
_NEIGHBOUR_CELLS = 20_000
_NOT_FINITE = "is not finite. Correct it, or leave it empty if it is missing."


class Numbers(NamedTuple):
    values: np.ndarray  # float64, NaN where missing
    decimal: str
    notes: list[str]


def read_numbers(table: Table, name: str, usual: str | None = None, advice: str = "") -> Numbers:
    """Read a column, with notes on any unusual notation.

    `usual` is the training data's decimal mark, and `advice` is for a cell that is not a number.
    """
    cells = table.cells[name]
    if isinstance(cells, Typed) and not cells.holds_dates:
        if (infinite := np.isinf(cells.values)).any():
            raise table.bad_cell(name, int(infinite.argmax()), _NOT_FINITE)
        return Numbers(cells.values.astype(np.float64), ".", [])
    notes: list[str] = []
    mark = table.options.decimal or _decimal_mark(table, name, usual, notes)
    if mark != "." or (values := _plain_numbers(cells)) is None:
        values = _formatted_numbers(table, name, mark, advice, notes)
    return Numbers(values, mark, notes)


def _plain_numbers(cells: Sequence[str]) -> np.ndarray | None:
    """The fast path, for a column in which `float` understands every cell."""
    try:
        values = np.array([math.nan if cell in MISSING_VALUE else float(cell) for cell in cells])
    except ValueError:
        return None
    # float also accepts "1_000", "inf" and more spellings of NaN than are missing markers.
    gaps = np.flatnonzero(~np.isfinite(values)).tolist()
    odd = any(cells[row] not in MISSING_VALUE for row in gaps)
    return None if odd or "_" in "".join(cells) else values


def _formatted_numbers(
    table: Table, name: str, mark: str, advice: str, notes: list[str]
) -> np.ndarray:
    cells = table.cells[name]
    values = np.full(len(cells), np.nan)
    symbols: dict[str, int] = {}  # the first row with each
    example = None
    for row, cell in enumerate(cells):
        if cell in MISSING_VALUE:
            continue
        if isinstance(cell, StoredNumber):
            value, symbol = float(cell), None
        else:
            sign, digits, symbol = split_number(cell)
            if not (match := DIGITS[mark].fullmatch(digits)):
                raise table.bad_cell(name, row, _why_unreadable(cell, mark, advice))
            text = (digits.replace(match[1], "") if match[1] else digits).replace(",", ".")
            value = sign * float(text) / (100 if symbol == "%" else 1)
            if example is None and text != cell.lstrip("+-"):
                example = row
        if not math.isfinite(value):
            raise table.bad_cell(name, row, "is too large to be a finite number. Correct it.")
        if value and symbol is not None:
            symbols.setdefault(symbol, row)
        values[row] = value
    # A bare amount among dollars is in dollars, but a bare 5 among percentages is anyone's guess.
    units = [row for symbol, row in symbols.items() if symbol or "%" in symbols]
    if len(units) > 1:
        other = f"{quoted(cells[units[0]])} in {table.where(units[:1])}"
        raise table.bad_cell(name, units[1], f"is not in the unit of {other}. Use one throughout.")
    if example is not None:
        written, read = quoted(cells[example]), values[example]
        notes.append(f"Column {quoted(name)}: numbers like {written} are read as {read:.15g}.")
    return values


def _why_unreadable(cell: str, mark: str, advice: str) -> str:
    if not is_number(cell):
        return f"is not a number. Correct it, or leave it empty if it is missing.{advice}"
    if not any(character.isdigit() for character in cell):
        return _NOT_FINITE
    fix = "Write the column's numbers alike, or set read.decimal to point or comma."
    return f"is not a number with a decimal {'point' if mark == '.' else 'comma'}. {fix}"


def _decimal_mark(table: Table, name: str, usual: str | None, notes: list[str]) -> str:
    """The mark that the column's cells show or, if all are like 1,234, its neighbours'."""
    cells = table.cells[name]
    if votes := _votes(cells):
        return votes.most_common(1)[0][0]
    doubtful = [row for row, cell in enumerate(cells) if _fitting_marks(cell)]
    if not doubtful:
        return "."
    depth = _NEIGHBOUR_CELLS // len(table.cells)
    marks = {mark for other in table.cells.values() for mark in _votes(other[:depth])}
    if len(marks) == 1 and not (marks == {","} and table.separator == ","):
        return marks.pop()
    row = next((row for row in doubtful if "," in cells[row]), doubtful[0])
    if usual == "," and "," in cells[row] and not marks:
        return usual
    if "," in cells[row] or "," in marks or usual == ",":
        fix = "Name the decimal mark: read.decimal=point or read.decimal=comma."
        raise table.bad_cell(name, row, f"may have a decimal mark or a thousands separator. {fix}")
    if table.separator == ";":  # usual where the decimal mark is a comma
        notes.append(
            f"Column {quoted(name)}: the point in {quoted(cells[row])} is read as a decimal "
            "point. If it separates thousands, set read.decimal=comma."
        )
    return "."


def _votes(cells: Iterable[str]) -> Counter[str]:
    fitting = map(_fitting_marks, cells)
    return Counter(islice((marks[0] for marks in fitting if len(marks) == 1), _VOTES))


def _fitting_marks(cell: str) -> list[str]:
    """The decimal marks under which a cell with a point or a comma is a number."""
    if ("." not in cell and "," not in cell) or isinstance(cell, StoredNumber):
        return []
    digits = split_number(cell)[1]
    return [mark for mark, pattern in DIGITS.items() if pattern.fullmatch(digits)]
