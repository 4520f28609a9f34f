"""A file's cells as text, before titles, header and data have been told apart."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Row = tuple[str, ...]
WHITESPACE = " "  # as a separator, any run of spaces and tabs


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
class Grid:
    rows: list[Row]  # stripped cells; a blank line has none
    lines: list[int]  # where each row starts in the file, from 1
    separator: str | None  # None for a worksheet
    notes: list[str] = field(default_factory=list)

    @property
    def unit(self) -> str:
        """What the user's editor calls the numbers in `lines`."""
        return "row" if self.separator is None else "line"
