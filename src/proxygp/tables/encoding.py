"""The recipe that turns a table's columns into a model's inputs or targets."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np

from proxygp.errors import InputError
from proxygp.tables.columns import (
    KINDS,
    CategoryColumn,
    Column,
    DateColumn,
    NumberColumn,
    infer_column,
    infer_target,
)
from proxygp.tables.limits import ENCODED_VALUES
from proxygp.tables.messages import counted, listed, quoted
from proxygp.tables.table import Table, Typed, without_markers

_VERSION = 1
_LONGEST_TIME = 1e7  # of an encoded date. 20240131 and Unix times are larger.


class Encoded(NamedTuple):
    values: np.ndarray  # float64 [rows, names], NaN where missing
    notes: list[str]
    unseen: list[str]  # those of the notes that name new categories


@dataclass
class Encoding:
    """Learned from the training table, stored with the model, and applied to later tables."""

    parts: list[Column]
    # Where the columns stood, and among how many, for matching a table without a header.
    positions: list[int]
    width: int
    missing: list[str] = field(default_factory=list)  # `read.missing` in training
    notes: list[str] = field(default_factory=list, compare=False)

    @classmethod
    def infer(cls, table: Table, columns: Sequence[str]) -> "Encoding":
        """Number, date or category for each column. Columns without any value are left out."""
        parts, notes = [], []
        for name in _each_once([table.find(column) for column in columns]):
            if (table := table.blanked(name)).is_empty(name):
                notes.append(f"Column {quoted(name)} has no values and is left out.")
                continue
            part, remarks = infer_column(table, name)
            parts.append(part)
            notes += remarks
        if not parts:
            raise InputError(f"{table.source} has no input column with values in it.")
        return cls._located(table, parts, notes)

    @classmethod
    def infer_targets(cls, table: Table, columns: Sequence[str]) -> "Encoding":
        """Numbers or, for a single target, perhaps labels."""
        if not columns:
            raise InputError("No target column is given. Name one with target=COLUMN.")
        parts = []
        for name in _each_once([table.find(column) for column in columns]):
            if (table := table.blanked(name)).is_empty(name):
                raise InputError(f"{table.source}: the target {quoted(name)} has no values.")
            parts.append(infer_target(table, name))
            if isinstance(parts[-1], CategoryColumn) and len(columns) > 1:
                raise InputError(f"{quoted(name)} holds labels, so it must be the only target.")
        return cls._located(table, parts, [])

    @classmethod
    def numeric(cls, names: Sequence[object]) -> "Encoding":
        """For a model fitted on arrays, whose columns are numbers in this order."""
        return cls([NumberColumn(str(name)) for name in names], list(range(len(names))), len(names))

    @classmethod
    def _located(cls, table: Table, parts: list[Column], notes: list[str]) -> "Encoding":
        positions = [table.names.index(part.name) for part in parts]
        return cls(parts, positions, len(table.names), table.options.markers, notes)

    @property
    def columns(self) -> list[str]:
        return [part.name for part in self.parts]

    @property
    def names(self) -> list[str]:
        return [name for part in self.parts for name in part.names]

    @property
    def sources(self) -> list[str]:
        """For each of `names`, the column that it comes from."""
        return [part.name for part in self.parts for _ in part.names]

    def encode(self, table: Table) -> Encoded:
        """Every row of the table, in order."""
        if len(table) * len(self.names) > ENCODED_VALUES:
            raise InputError(
                f"{table.source}: {len(table):,} rows of {len(self.names):,} encoded columns are "
                f"more than {ENCODED_VALUES:,} values, the limit. Use fewer rows, or "
                "drop=[...] a column of many categories."
            )
        sources, notes = self._match(table)
        blocks, gappy, unseen = [], [], []
        for part, source in zip(self.parts, sources, strict=True):
            block, remarks = part.encode(table.blanked(source, self.missing), source)
            if isinstance(part, NumberColumn):  # however the marker is spelt
                block = without_markers(block, self.missing + table.options.markers)
            if isinstance(part, CategoryColumn):
                unseen += remarks
            blocks.append(block)
            notes += remarks
            if np.isnan(block).any():
                gappy.append(source)
        values = np.hstack(blocks)
        if rows := np.flatnonzero(np.isnan(values).any(axis=1)).tolist():
            share = f"{len(rows):,} of {counted(len(table), 'row')}"
            notes.append(f"Values of {listed(gappy)} are missing in {share} ({table.where(rows)}).")
        return Encoded(values, notes, unseen)

    def made(self, table: Table) -> bool:
        """Whether the table is a frame of this encoding's results, rather than of its columns."""
        if all(isinstance(part, NumberColumn) for part in self.parts):
            return False  # there is no difference, and marks of gaps must still be found
        numbers = {
            name: cells.values
            for name, cells in table.cells.items()
            if isinstance(cells, Typed) and not cells.holds_dates
        }
        dates = [part.name for part in self.parts if isinstance(part, DateColumn)]
        return list(numbers) == table.names == self.names and not any(
            (np.abs(numbers[name]) > _LONGEST_TIME).any() for name in dates
        )

    def _match(self, table: Table) -> tuple[list[str], list[str]]:
        """The table's name for each of `columns`, and a note if position had to decide."""
        unnamed = self.columns == [str(position) for position in self.positions]
        if table.has_header:
            found = [name for column in self.columns if (name := table.named(column)) is not None]
            if len(found) == len(self.columns):
                return _each_once(found), []
            if found or not unnamed:
                raise table.no_such_column(next(c for c in self.columns if table.named(c) is None))
        names = table.names
        if len(names) == self.width:
            sources = [names[position] for position in self.positions]
        elif len(names) == len(self.parts) and self.positions == sorted(self.positions):
            sources = names
        else:
            raise InputError(
                f"{table.source}: its {counted(len(names), 'column')} cannot be matched by "
                f"position, since the training table had {self.width}, of which "
                f"{listed(self.columns, 30)} are needed. Add a header with these names."
            )
        if sources == self.columns:
            return sources, []
        return sources, [f"By position, {listed(sources)} are taken as {listed(self.columns)}."]

    def to_dict(self) -> dict[str, Any]:
        """Plain data, which every later release must be able to read."""
        columns = [
            {"kind": part.kind, "position": position, **asdict(part)}
            for part, position in zip(self.parts, self.positions, strict=True)
        ]
        columns = [{k: v for k, v in own.items() if k != "local" or v} for own in columns]
        stored = {"version": _VERSION, "width": self.width, "columns": columns}
        return stored | {"missing": self.missing} if self.missing else stored

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Encoding":
        try:
            if stored["version"] > _VERSION:
                raise InputError("The model's columns were saved by a newer proxygp. Upgrade it.")
            entries = [{**entry} for entry in stored["columns"]]
            positions = [entry.pop("position") for entry in entries]
            parts = [KINDS[entry.pop("kind")](**entry) for entry in entries]
            return cls(parts, positions, stored["width"], stored.get("missing", []))
        except (KeyError, TypeError) as error:
            raise InputError("The model's record of its columns is damaged. Fit again.") from error


def _each_once(names: list[str]) -> list[str]:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Column {listed(repeated)} would be used twice. Name each column once.")
    return names
