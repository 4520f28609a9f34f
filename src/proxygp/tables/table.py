"""A table as read: named columns of text, and where each row came from."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from proxygp.errors import InputError
from proxygp.tables.cells import folded
from proxygp.tables.messages import listed, quoted
from proxygp.tables.options import ReadOptions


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
        if re.fullmatch(r"-?\d{1,9}", text):
            if -count <= int(text) < count:
                return self.names[int(text)]
            raise InputError(
                f"{self.source} has no column at position {text}: positions run from 0 to "
                f"{count - 1}. Its columns are {listed(self.names, 30)}."
            )
        raise self.no_such_column(text)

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
