"""A table as read: named columns of text, and where each row came from."""

import difflib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from proxygp.errors import InputError, about
from proxygp.tables.cells import MISSING, PLAIN_NUMBER, folded, level_of
from proxygp.tables.messages import listed, located, quoted
from proxygp.tables.options import ReadOptions


class StoredNumber(str):
    """A workbook's numeric cell, in Python's notation whatever the decimal mark of its text."""

    __slots__ = ()


class Typed(Sequence[str]):
    """A frame's column of numbers or dates. It becomes text only for those who ask."""

    def __init__(self, values: np.ndarray, local: np.ndarray | None = None) -> None:
        self.values = values
        self.local = values if local is None else local  # dates by their own clock, not in UTC
        self.holds_dates = values.dtype.kind == "M"

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            return Typed(self.values[row], self.local[row])
        if np.isnan(value := self.values[row]):
            return ""
        if self.holds_dates:
            return str(np.datetime_as_string(value, "auto"))
        return StoredNumber(str(value).removesuffix(".0"))


class Labels(list[str]):
    """A frame's other columns, as text. Its type may declare a kind, and the categories."""

    def __init__(self, texts: list[str], kind: str | None, levels: list[str]) -> None:
        super().__init__(texts)
        self.kind, self.levels = kind, levels


@dataclass
class Table:
    source: str  # the file's path
    cells: dict[str, Sequence[str]] = field(repr=False)  # by column name
    lines: list[int] = field(repr=False)  # each row's line or sheet row, from 1
    notes: list[str]
    has_header: bool
    unit: str  # "line" or "row": what `lines` counts
    separator: str | None
    options: ReadOptions  # as read, so that writing sees the same numbers
    for_excel: bool = False  # it came as a workbook, or as text other than bare UTF-8

    @property
    def names(self) -> list[str]:
        return list(self.cells)

    def __len__(self) -> int:
        return len(self.lines)

    def find(self, selector: str | int) -> str:
        """The column with this name or else at this position; -1 is the last."""
        text = str(selector).strip()
        if (name := self.named(text)) is not None:
            return name
        count = len(self.cells)
        if not re.fullmatch(r"-?\d{1,9}", text):
            raise self.no_such_column(text)
        if not -count <= int(text) < count:
            raise InputError(
                f"{self.source} has no column at position {text}: positions run from 0 to "
                f"{count - 1}. Its columns are {listed(self.names, 30)}."
            )
        return self.names[int(text)]

    def named(self, name: str) -> str | None:
        """The column with this name: exactly, or else ignoring case and spacing."""
        if name in self.cells:
            return name
        key = folded(name)
        matches = [other for other in self.cells if folded(other) == key]
        if len(matches) > 1:
            raise InputError(
                f"{quoted(name)} could be any of {listed(matches)} in {self.source}. "
                "Spell it exactly."
            )
        return matches[0] if matches else None

    def is_declared_category(self, name: str) -> bool:
        with about("read.categories"):
            return name in {self.find(own) for own in self.options.categories or ()}

    def is_empty(self, name: str) -> bool:
        return all(cell in MISSING for cell in self.cells[name])

    def blanked(self, name: str, more: Sequence[str] = ()) -> "Table":
        """The table with this column emptied where it has one of `read.missing`, or of `more`."""
        cells, markers = self.cells[name], [*more, *self.options.markers]
        if not markers or (isinstance(cells, Typed) and cells.holds_dates):
            return self
        if isinstance(cells, Typed):
            blank: Sequence[str] = Typed(without_markers(cells.values, markers))
        else:
            marked = {cell for cell in set(cells) if level_of(cell) in markers}
            blank = texts = ["" if cell in marked else cell for cell in cells]
            if isinstance(cells, Labels):
                blank = Labels(texts, cells.kind, [s for s in cells.levels if s not in marked])
        return replace(self, cells=self.cells | {name: blank})

    def where(self, rows: Iterable[int]) -> str:
        return located(self.unit, [self.lines[row] for row in rows])

    def no_such_column(self, name: str) -> InputError:
        key, by_key = folded(name), {folded(other): other for other in self.cells}
        near = difflib.get_close_matches(key, by_key) or [k for k in by_key if key and key in k]
        hint = f" Did you mean {' or '.join(repr(by_key[k]) for k in near[:3])}?" if near else ""
        if len(self.cells) == 1 and self.separator is not None:
            hint += " If the file has several columns, set read.separator."
        return InputError(
            f"{self.source} has no column {quoted(name)}.{hint} "
            f"Its columns are {listed(self.names, 30)}."
        )

    def bad_cell(self, name: str, row: int, problem: str) -> InputError:
        """An error that leads the user to one cell."""
        return InputError(
            f"{self.source}, {self.unit} {self.lines[row]}, column {quoted(name)}: "
            f"{quoted(self.cells[name][row])} {problem}"
        )


def without_markers(values: np.ndarray, markers: Sequence[str]) -> np.ndarray:
    numbers = [float(marker) for marker in markers if PLAIN_NUMBER.fullmatch(marker)]
    return np.where(np.isin(values, numbers), np.nan, values)
