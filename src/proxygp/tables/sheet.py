"""A table as every command reads it. Each decision about it is said once."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from proxygp.errors import InputError, about
from proxygp.tables.cells import MISSING, gaps_among, level_of
from proxygp.tables.columns import DateColumn, NumberColumn, holds_labels, infer_column
from proxygp.tables.encoding import Encoding
from proxygp.tables.messages import listed, quoted
from proxygp.tables.table import Table, without_markers

_NAMES_ROWS = "seems to name or number the rows"
_LEAST_NAMES = 6  # rows, before a column that never repeats is taken to name or count them

# In units of the distance from the median within which most of a column's distinct values lie.
_FAR = 100
_FAR_IF_REPEATED = 8
_MANY_VALUES = 10  # with fewer, the levels of a design such as 1, 2, 50 would count


@dataclass
class Sheet:
    """Frames and series are indexed by the row's position in the table."""

    table: Table
    tell: Callable[[str], None]
    _said: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.say(*self.table.notes)

    def say(self, *notes: str) -> None:
        for note in notes:
            if note not in self._said:
                self._said.add(note)
                self.tell(note)

    def find(self, key: str, selectors: Any) -> list[str]:
        """The columns that the setting `key` names."""
        if not isinstance(selectors, list):
            selectors = [] if selectors is None else [selectors]
        with about(key):
            return [self.table.find(one) for one in selectors]

    def where(self, rows: Iterable[int]) -> str:
        return f"{self.table.source} ({self.table.where(rows)})"

    def inputs(
        self, features: Any, drop: Any, targets: Collection[str], others: Collection[str] = ()
    ) -> list[str]:
        """`features`, or else all columns but the targets and `others`; less those to `drop`."""
        names, dropped = self.find("features", features), self.find("drop", drop)
        for key, columns in (("features", names), ("drop", dropped)):
            if both := [name for name in columns if name in targets]:
                raise InputError(f"{both[0]!r} is in both target and {key}. Take it out of one.")
        if features is None:
            names = [name for name in self.table.names if name not in (*targets, *others)]
        return [name for name in names if name not in dropped]

    def encoded(self, *encodings: Encoding) -> list[pd.DataFrame]:
        frames = []
        for encoding in encodings:
            encoded = encoding.encode(self.table)
            self.say(*encoding.notes, *encoded.notes)
            frames.append(pd.DataFrame(encoded.values, columns=encoding.names))
        numbers = {
            part.name: frame[part.name].to_numpy()
            for encoding, frame in zip(encodings, frames, strict=True)
            for part in encoding.parts
            if isinstance(part, NumberColumn)
        }
        self.say(*marker_notes(self.table, numbers))
        return frames

    def labels(self, name: str, declared: bool = False) -> pd.Series:
        cells = self.table.blanked(name).cells[name]
        gaps = gaps_among(cells, declared or self.table.is_declared_category(name))
        return pd.Series([None if cell in gaps else level_of(cell) for cell in cells], dtype=object)

    def is_text(self, name: str) -> bool:
        return self.table.is_declared_category(name) or holds_labels(self.table.blanked(name), name)

    def failed(self, name: str) -> pd.Series:
        return pd.Series([cell.casefold() == "failed" for cell in self.table.cells[name]])

    def numbers(self, name: str) -> pd.Series:
        """NaN where a cell is empty or says "failed"."""
        failed = [cell for cell in set(self.table.cells[name]) if cell.lower() == "failed"]
        table = replace(self.table, options=replace(self.table.options, categories=None))
        if (table := table.blanked(name, failed)).is_empty(name):
            return pd.Series(np.nan, range(len(table)))
        if holds_labels(table, name):
            row = next(row for row, cell in enumerate(table.cells[name]) if cell not in MISSING)
            raise table.bad_cell(name, row, "is in a column that must hold numbers.")
        if isinstance(column := infer_column(table, name)[0], DateColumn):
            raise InputError(f"{table.source}: {name!r} holds dates, where numbers are needed.")
        block, notes = column.encode(table, name)
        values = without_markers(block[:, 0], table.options.markers)
        self.say(*notes, *marker_notes(table, {name: values}))
        return pd.Series(values)

    def settings(
        self, names: Sequence[str], text: Collection[str], declared: Collection[str] = ()
    ) -> pd.DataFrame:
        """As a search takes them: the rows that have all these inputs, with categories by name."""
        columns = {}
        for name in names:
            own = self.table.find(name)
            columns[name] = (
                self.labels(own, name in declared) if name in text else self.numbers(own)
            )
        frame = pd.DataFrame(columns)
        if len(gaps := frame.index[frame.isna().any(axis=1)]):
            missing = listed(list(frame.columns[frame.isna().any()]))
            self.say(f"Rows that lack {missing} are left out: {self.where(gaps)}.")
        return frame.drop(gaps)

    def settable(self, names: Sequence[str], named: Collection[str] = ()) -> list[str]:
        """Without dates, remarks and row numbers, unless they are `named`."""
        reasons = {name: why for name in names if name not in named and (why := self._unfit(name))}
        if not (kept := [name for name in names if name not in reasons]):
            kept = [name for name in names if reasons[name] == _NAMES_ROWS]
        if not kept:
            raise InputError(f"{self.table.source} has no input column. Name some in features=.")
        for name in (name for name in names if name not in kept):
            self.say(
                f"Column {name!r} {reasons[name]}, so it is not an input. features= overrides this."
            )
        return kept

    def _unfit(self, name: str) -> str | None:
        labels = self.labels(name).dropna()
        if 2 * len(labels) < len(self.table):
            return "is mostly empty"
        if self.is_text(name):
            distinct = labels.is_unique and len(labels) >= _LEAST_NAMES
        elif isinstance(infer_column(self.table.blanked(name), name)[0], DateColumn):
            return "holds dates"
        else:
            numbers = self.numbers(name).to_numpy()
            distinct = len(numbers) >= _LEAST_NAMES and numbers[0] in (0, 1)
            distinct = distinct and bool((np.diff(numbers) == 1).all())
        return _NAMES_ROWS if distinct else None


def marker_notes(table: Table, columns: Mapping[str, np.ndarray]) -> list[str]:
    """Names each far-off value, also where it is the least or greatest of a wider column."""
    far = {name: _far_values(values) for name, values in columns.items()}
    known = {value for values in far.values() for value in values if abs(value) > 1}
    notes = []
    for name, values in columns.items():
        present = values[~np.isnan(values)]
        ends = {present.min(), present.max()} if len(present) else set()
        for value in sorted(far[name] | (ends & known))[:3]:
            where = table.where(np.flatnonzero(values == value))
            notes.append(
                f"Column {quoted(name)} is {value:g} on {where}, far from its "
                f"other values. If that marks a gap, set 'read.missing=[{value:.15g}]'."
            )
    return notes


def _far_values(values: np.ndarray) -> set[float]:
    """Judged among distinct values, so that a marker cannot hide by being frequent."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) < 3:
        return set()
    distances = np.abs(distinct - np.median(distinct))
    spread = np.quantile(distances, 0.8, method="lower")
    repeated = (counts > 1) & (len(distinct) >= _MANY_VALUES)
    far = distances > spread * np.where(repeated, _FAR_IF_REPEATED, _FAR)
    # A long tail has neighbours all along it, and a marker has none.
    order = distances.argsort()
    alone = np.empty_like(far)
    alone[order] = np.diff(distances[order], prepend=0) > 0.75 * distances[order]
    alone |= np.isin(-distinct, distinct[alone])  # 9999 beside −9999
    return set(distinct[far & alone].tolist())
