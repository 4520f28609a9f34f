"""A lab's table as numbers and named categories, which is how a search takes them."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from proxygp.cli.job import Job
from proxygp.errors import InputError, about
from proxygp.tables import Encoding, ReadOptions, Table, read_table
from proxygp.tables.cells import MISSING, SIGNS
from proxygp.tables.columns import DateColumn, level_of
from proxygp.tables.inference import holds_labels
from proxygp.tables.messages import listed, located

_NAMES_ROWS = "seems to name or number the rows"
_LEAST_NAMES = 6  # rows, before a column that never repeats is taken to name or count them


@dataclass
class Sheet:
    """Frames and series are indexed by the row's position in the table."""

    table: Table
    options: ReadOptions

    @classmethod
    def read(cls, path: str, options: ReadOptions, job: Job) -> "Sheet":
        table = read_table(job.path(path), options)
        say(*table.notes)
        return cls(table, options)

    def find(self, key: str, selectors: Any) -> list[str]:
        """The columns that the setting `key` names."""
        with about(key):
            several = selectors if isinstance(selectors, list) else [selectors]
            return [self.table.find(one) for one in several]

    def where(self, rows: Iterable[int]) -> str:
        lines = [self.table.lines[row] for row in rows]
        return f"{self.table.source} ({located(self.table.unit, lines)})"

    def is_text(self, name: str) -> bool:
        declared = self.find("read.categories", list(self.options.categories or []))
        return name in declared or holds_labels(self.table, name)

    def inputs_among(self, names: Sequence[str], named: Collection[str] = ()) -> list[str]:
        """Without dates, remarks and row numbers, unless they are `named`."""
        reasons = {name: why for name in names if name not in named and (why := self._unfit(name))}
        if not (kept := [name for name in names if name not in reasons]):
            kept = [name for name in names if reasons[name] == _NAMES_ROWS]
        if not kept:
            raise InputError(f"{self.table.source} has no input column. Name some in features=.")
        for name in (name for name in names if name not in kept):
            say(
                f"Column {name!r} {reasons[name]}, so it is not an input. features= overrides this."
            )
        return kept

    def frame(self, names: Sequence[str], text: Collection[str]) -> pd.DataFrame:
        """The rows that have all these inputs, under these names."""
        columns = {}
        for name in names:
            own = self.table.find(name)
            columns[name] = self._labels(own) if name in text else self.numbers(own)
        frame = pd.DataFrame(columns)
        if len(gaps := frame.index[frame.isna().any(axis=1)]):
            missing = listed(list(frame.columns[frame.isna().any()]))
            say(f"Rows that lack {missing} are left out: {self.where(gaps)}.")
        return frame.drop(gaps)

    def failed(self, name: str) -> pd.Series:
        return pd.Series([cell.casefold() == "failed" for cell in self.table.cells[name]])

    def numbers(self, name: str) -> pd.Series:
        """NaN where a cell is empty or says "failed"."""
        table, failed = self.table, self.failed(name)
        if failed.any():
            cells = [
                "" if bad else cell for cell, bad in zip(table.cells[name], failed, strict=True)
            ]
            table = replace(table, cells=table.cells | {name: cells})
        if all(cell in MISSING for cell in table.cells[name]):
            return pd.Series(np.nan, failed.index)
        options = replace(self.options, categories=None)
        if holds_labels(table, name):
            row = next(row for row, cell in enumerate(table.cells[name]) if cell not in MISSING)
            raise table.bad_cell(name, row, "is in a column that must hold numbers.")
        encoding = Encoding.infer(table, [name], options)
        if isinstance(encoding.parts[0], DateColumn):
            raise InputError(
                f"{table.source}: column {name!r} holds dates, which cannot be searched."
            )
        return pd.Series(encoding.encode(table, options).values[:, 0])

    def _labels(self, name: str) -> pd.Series:
        cells = self.table.cells[name]
        gaps = MISSING - SIGNS if "+" in cells else MISSING
        return pd.Series([None if cell in gaps else level_of(cell) for cell in cells], dtype=object)

    def _unfit(self, name: str) -> str | None:
        labels = self._labels(name).dropna()
        if 2 * len(labels) < len(self.table):
            return "is mostly empty"
        if self.is_text(name):
            distinct = labels.is_unique and len(labels) >= _LEAST_NAMES
        elif isinstance(Encoding.infer(self.table, [name], self.options).parts[0], DateColumn):
            return "holds dates"
        else:
            numbers = self.numbers(name).to_numpy()
            distinct = len(numbers) >= _LEAST_NAMES and numbers[0] in (0, 1)
            distinct = distinct and bool((np.diff(numbers) == 1).all())
        return _NAMES_ROWS if distinct else None


def say(*notes: str) -> None:
    for note in notes:
        print(f"Note: {note}")
