"""Where a table starts and ends among titles, units and footers.

The evidence is the columns that hold numbers or dates: data has values in them, and a
header has words.
"""

import re
from collections import Counter
from dataclasses import dataclass, field

from proxygp.errors import InputError
from proxygp.tables.cells import MISSING_VALUE, is_value, is_word
from proxygp.tables.messages import quoted

Row = tuple[str, ...]
WHITESPACE = " "  # as a separator, any run of spaces and tabs
_SAMPLE_CELLS = 50_000
_MARGIN = 100  # how far titles and footers may reach into the file, in rows

_REMARK = re.compile(r"#(\s|$)|```|[^\W\d][^:]{0,40}:(\s|$)")
_TOTAL = re.compile(r"((grand |sub-?)?totals?|sum|summe|gesamt|totale|totaal)\W*", re.IGNORECASE)
_STATISTIC = re.compile(r"(average|avg|mean|median|min|max|std|count)\W*", re.IGNORECASE)
_BRACKETED = re.compile(r"\(.*\)|\[.*\]")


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


def _filled(row: Row) -> list[str]:
    return [cell for cell in row if cell]


def _shares_category(row: Row, others: list[Row]) -> bool:
    pairs = (pair for other in others for pair in zip(row, other, strict=False))
    return any(cell == other and is_word(cell) for cell, other in pairs)


class Layout:
    """Indices into a grid without its `empty_lines`: the `header`, and data from `start` to `stop`.

    `width` is the usual number of cells in a row, and `typed` lists the columns of values.
    """

    def __init__(self, grid: Grid, empty_lines: set[int], header: bool | None) -> None:
        self.grid, self.rows, self.empty_lines = grid, grid.rows, empty_lines
        sample = self.rows[: 3 * _MARGIN]
        # Rows with values decide the width, so that titles cannot outvote a short table.
        lengths = Counter(
            len(row) for row in sample if not self._is_remark(row) and any(map(is_value, row))
        ) or Counter(map(len, sample))
        self.width = max(lengths, key=lambda length: (lengths[length], length))
        regular = [row for row in sample if len(row) == self.width]
        columns = list(zip(*regular[-(_SAMPLE_CELLS // self.width) :], strict=True))
        self.used = sum(map(any, columns))
        self.typed = [
            index
            for index, cells in enumerate(columns)
            if 2 * sum(map(is_value, cells)) >= max(1, sum(map(is_word, cells)))
        ]
        self.header = None if header is False else self._find_header(required=bool(header))
        if self.header is None:
            self.start = self._first_data_row(words_allowed=header is False)
        else:
            self.start = self.header + 1 + self._is_units_row(self.header + 1)
        self.stop = self._end_of_data(self.start)

    def _find_header(self, required: bool) -> int | None:
        best, best_size, widest_data, mixed = None, 0, 0, None
        for index, row in enumerate(self.rows[:_MARGIN]):
            values, words = self._evidence(row)
            if self._is_remark(row) or not self._spans_table(row):
                continue
            if not self.typed or (best is None and self._counts_columns(index)):
                return index
            if words > values:
                # Group names repeat or leave gaps, so the names proper are the most varied.
                size = len(set(_filled(row)))
                preferred = size > best_size or (size == best_size and self._follows_gap(index))
                if preferred and len(_filled(row)) > widest_data:
                    best, best_size = index, size
            elif words:
                mixed = index if mixed is None and not widest_data else mixed
            elif values:
                widest_data = max(widest_data, len(_filled(row)))
                if widest_data >= max(best_size, self.used * (best is None)):
                    break
        return self._unusual_header(mixed, required) if best is None else best

    def _unusual_header(self, mixed: int | None, required: bool) -> int | None:
        """A header that is commented out, punctuated like a remark, or partly numbers."""
        if mixed is not None and not required:
            raise InputError(
                f"{self.grid.unit.capitalize()} {self.grid.lines[mixed]} mixes words and numbers "
                f"({quoted(', '.join(self.rows[mixed]))}), so it may be the header or data with "
                "a stray word. Set read.header=true if it names the columns, or correct it."
            )
        start = self._first_data_row(words_allowed=True)
        if start > 0 and len(above := self.rows[start - 1]) == self.width:
            values, words = self._evidence(above)
            commented = above[0].startswith("#") and ":" in above[0]
            if self._spans_table(above) and not commented and words > values:
                return start - 1
        return start if required else None

    def _first_data_row(self, words_allowed: bool) -> int:
        for index, row in enumerate(self.rows[:_MARGIN]):
            label = _filled(row)[0]
            if self._is_remark(row):
                continue
            if not is_word(label) and not self._evidence(row)[1]:
                return index
            full = len(row) == self.width and self._spans_table(row)
            if full and (words_allowed or not self._evidence(row)[1]):
                return index
        return 0

    def _is_units_row(self, index: int) -> bool:
        if index + 1 >= len(self.rows) or not self.typed:
            return False
        row = self.rows[index]
        cells = _filled(row)
        if any(map(is_value, cells)):
            return False
        if all(_BRACKETED.fullmatch(cell) or cell == "-" for cell in cells):
            return len(cells) > 1 or cells != ["-"]
        # A lone word could be a stray one, and a familiar category marks a row of data.
        familiar = _shares_category(row, self.rows[index + 1 : index + _MARGIN])
        dashes = row.count("-")
        words = self._evidence(row)[1]
        return words > 0 and words + dashes > 1 and not familiar

    def _end_of_data(self, start: int) -> int:
        stop = len(self.rows)
        floor = max(start + 1, stop - _MARGIN)
        while stop > floor and self._is_footer(stop - 1, start, detached=True):
            stop -= 1
        # Those rows could all be footer. It begins at the first that plainly is.
        while stop < len(self.rows) and not self._is_footer(stop, start, self._follows_gap(stop)):
            stop += 1
        return stop

    def _is_footer(self, index: int, start: int, detached: bool) -> bool:
        row = self.rows[index]
        cells = _filled(row)
        label, column = cells[0], row.index(cells[0])
        if not is_word(label) or (not self.typed and self.width == 1):
            return False
        out_of_place = column in self.typed
        if not out_of_place and self._starts_known_cell(label, column, index):
            return False
        if _TOTAL.fullmatch(label) or (out_of_place and _STATISTIC.fullmatch(label)):
            return True
        values, words = self._evidence(row)
        if self._is_remark(row) or (detached and out_of_place and _REMARK.match(label)):
            return True
        if len(row) == self.width and len(cells) > 1:
            above = self.rows[max(start, index - _MARGIN) : index]
            full = [other for other in above if self._evidence(other)[0]]
            return detached and words > values and not _shares_category(row, full)
        first = _filled(self.rows[start])
        if len(row) == self.width and not out_of_place and len(first) == 1:
            return False  # rows of data have nothing but a label either
        if not detached and column > self.rows[start].index(first[0]):
            return False  # footers start at the left, so this is a stray word
        if out_of_place and self.width > 1:
            return not label[0].isdigit() and (len(row) != self.width or not values)
        return words >= values and (detached or len(" ".join(cells).split()) >= 3 + values)

    def _starts_known_cell(self, label: str, column: int, index: int) -> bool:
        """Whether the label is one of its column's categories, perhaps cut short."""
        earlier = self.rows[max(0, index - 10 * _MARGIN) : index]
        return any(
            len(row) == self.width > column
            and row[column].startswith(label)
            and not _TOTAL.fullmatch(row[column])
            for row in earlier
        )

    def _evidence(self, row: Row) -> tuple[int, int]:
        """How many values and how many words the row has where values are expected."""
        cells = [row[index] for index in self.typed if index < len(row)]
        values = sum(map(is_value, cells))
        return values, sum(cell not in MISSING_VALUE for cell in cells) - values

    def _is_remark(self, row: Row) -> bool:
        cells = _filled(row)
        if not _REMARK.match(cells[0]) or (cells[0] == "#" and len(cells) > 1):
            return False
        # "Batch: A" followed by values is a category in a row of data.
        return cells[0].endswith(":") or cells[0][0] == "#" or not any(map(is_value, cells[1:]))

    def _spans_table(self, row: Row) -> bool:
        # Every word of a title is a cell when spaces separate, so there the count must agree.
        if self.grid.separator == WHITESPACE and len(row) != self.width:
            return False
        # pandas leaves its index column unnamed.
        return len(_filled(row)) >= min(2, self.used - (not row[0] and len(row) == self.used))

    def _counts_columns(self, index: int) -> bool:
        """Whether the row is 0, 1, 2, ..., which pandas writes above an array of floats."""
        cells = _filled(self.rows[index])
        counting = len(cells) >= 3 and cells == [str(number) for number in range(len(cells))]
        below = self.rows[index + 1 : index + 2]
        return counting and any("." in cell for row in below for cell in row)

    def _follows_gap(self, index: int) -> bool:
        return self.grid.lines[index] - 1 in self.empty_lines
