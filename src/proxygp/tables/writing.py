"""A table and its results as standard CSV that is safe to open in a spreadsheet."""

import csv
import io
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from proxygp.errors import InputError
from proxygp.tables.cells import MISSING_VALUE, PLAIN_NUMBER, safe_text
from proxygp.tables.numerals import read_numbers
from proxygp.tables.table import Table


def render_csv(
    table: Table, added: Mapping[str, np.ndarray], rows: Sequence[int] | None = None
) -> str:
    """The table's `rows` (by default all), followed by one `added` value for each."""
    chosen = range(len(table)) if rows is None else rows
    columns = [_input_cells(table, name, chosen) for name in table.names]
    columns += [list(map(_result_cell, np.asarray(values))) for values in added.values()]
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(map(safe_text, [*_input_names(table.names, list(added)), *added]))
    writer.writerows(zip(*columns, strict=True))
    text = output.getvalue()
    # Excel reads UTF-8 only after a byte-order mark, which other programs can trip over.
    return f"\ufeff{text}" if table.for_excel and not text.isascii() else text


def _input_names(names: list[str], added: list[str]) -> list[str]:
    """Inputs give way in a clash, since scripts look for results under their usual names."""
    taken, result = {*names, *added}, []
    for name in names:
        if name in added:
            while name in taken:
                name += "_input"
            taken.add(name)
        result.append(name)
    return result


def _input_cells(table: Table, name: str, rows: Sequence[int]) -> list[str]:
    cells = table.cells[name]
    with suppress(InputError):
        if not np.isnan(values := read_numbers(table, name).values).all():
            return [_number_cell(cells[row], float(values[row])) for row in rows]
    return [safe_text(cells[row]) for row in rows]


def _number_cell(cell: str, value: float) -> str:
    if cell in MISSING_VALUE:
        return ""
    # The original spelling keeps leading zeros and identifiers too long for a float.
    if PLAIN_NUMBER.fullmatch(cell) and float(cell) == value:
        return str(cell)
    return repr(value).removesuffix(".0")


def _result_cell(value: object) -> str:
    if isinstance(value, float | np.floating) and math.isnan(value):
        return ""
    return safe_text(str(value))
