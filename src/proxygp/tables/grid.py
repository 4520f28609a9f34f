"""A file's cells as text, before titles, header and data have been told apart."""

from dataclasses import dataclass, field

Row = tuple[str, ...]
WHITESPACE = " "  # as a separator, any run of spaces and tabs


class StoredNumber(str):
    """A workbook's numeric cell, in Python's notation whatever the decimal mark of its text."""

    __slots__ = ()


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
