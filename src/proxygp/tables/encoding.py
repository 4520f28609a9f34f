"""The recipe that turns a table's columns into a model's inputs or targets."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from proxygp.errors import InputError, about
from proxygp.tables import limits
from proxygp.tables.cells import MISSING, PLAIN_NUMBER
from proxygp.tables.columns import KINDS, CategoryColumn, Column, DateColumn, NumberColumn, level_of
from proxygp.tables.grid import Labels, Typed
from proxygp.tables.inference import category_column, holds_labels, infer_column
from proxygp.tables.messages import counted, listed, located, quoted
from proxygp.tables.numerals import read_numbers
from proxygp.tables.options import ReadOptions, checked
from proxygp.tables.table import Table

_VERSION = 1
_LONGEST_TIME = 1e7  # of an encoded date. 20240131 and Unix times are larger.


@dataclass
class Encoded:
    values: np.ndarray  # float64 [rows, names], NaN where missing
    complete: np.ndarray  # bool [rows]
    notes: list[str]
    conversions: list[str]  # those of the notes that say how cells were read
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
    def infer(
        cls, table: Table, columns: Sequence[str], options: ReadOptions | None = None
    ) -> "Encoding":
        """Number, date or category for each column. Columns without any value are left out."""
        options = checked(options)
        declared = declared_categories(table, options)
        parts, notes, missing = [], [], _markers(table, options)
        for name in _resolve(table, columns):
            table = _blanked(table, name, missing)
            if _is_empty(table, name):
                notes.append(f"Column {quoted(name)} has no values and is left out.")
                continue
            part, remarks = (
                category_column(table, name, declared=True)
                if name in declared
                else infer_column(table, name, options)
            )
            parts.append(part)
            notes += remarks
        if not parts:
            raise InputError(f"{table.source} has no input column with values in it.")
        return cls._located(table, parts, missing, notes)

    @classmethod
    def infer_targets(
        cls, table: Table, columns: Sequence[str], options: ReadOptions | None = None
    ) -> "Encoding":
        """Numbers or, for a single target, perhaps labels."""
        options = checked(options)
        names = _resolve(table, columns)
        if not names:
            raise InputError("No target column is given. Name one with target=COLUMN.")
        declared = declared_categories(table, options)
        parts: list[Column] = []
        missing = _markers(table, options)
        for name in names:
            table = _blanked(table, name, missing)
            if _is_empty(table, name):
                raise InputError(f"{table.source}: the target {quoted(name)} has no values.")
            if name in declared or holds_labels(table, name):
                if len(names) > 1:
                    raise InputError(
                        f"The target {quoted(name)} holds labels, so it must be the only target."
                    )
                parts.append(category_column(table, name, name in declared, target=True)[0])
                continue
            advice = " If the target holds labels, list it in read.categories."
            numbers = read_numbers(table, name, options.decimal, advice=advice)
            parts.append(NumberColumn(name, numbers.decimal))
        return cls._located(table, parts, missing, [])

    @classmethod
    def numeric(cls, names: Sequence[object]) -> "Encoding":
        """For a model fitted on arrays, whose columns are numbers in this order."""
        return cls([NumberColumn(str(name)) for name in names], list(range(len(names))), len(names))

    @classmethod
    def _located(
        cls, table: Table, parts: list[Column], missing: list[str], notes: list[str]
    ) -> "Encoding":
        names = table.names
        return cls(parts, [names.index(part.name) for part in parts], len(names), missing, notes)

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

    def encode(self, table: Table, options: ReadOptions | None = None) -> Encoded:
        """Every row of the table, in order."""
        options = checked(options)
        if len(table) * len(self.names) > limits.ENCODED_VALUES:
            raise InputError(
                f"{table.source}: {len(table):,} rows of {len(self.names):,} encoded columns are "
                f"more than {limits.ENCODED_VALUES:,} values, the limit. Use fewer rows, or "
                "drop=[...] a column of many categories."
            )
        sources, notes = self._match(table)
        blocks, gappy, unseen = [], [], []
        missing = self.missing + _markers(table, options)
        for part, source in zip(self.parts, sources, strict=True):
            block, remarks = part.encode(_blanked(table, source, missing), source, options)
            if isinstance(part, NumberColumn):  # however the marker is spelt
                block[np.isin(block, _numbers_among(missing))] = np.nan
            if isinstance(part, CategoryColumn):
                unseen += remarks
            blocks.append(block)
            notes += remarks
            if np.isnan(block).any():
                gappy.append(source)
        values, conversions = np.hstack(blocks), list(notes)
        complete = np.asarray(~np.isnan(values).any(axis=1))
        if lines := [table.lines[row] for row in np.flatnonzero(~complete)]:
            notes.append(
                f"Values of {listed(gappy)} are missing in {len(lines):,} of "
                f"{counted(len(table), 'row')} ({located(table.unit, lines)})."
            )
        return Encoded(values, complete, notes, conversions, unseen)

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
                _refuse_repeats(found)
                return found, []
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
            entries = [dict(entry) for entry in stored["columns"]]
            positions = [entry.pop("position") for entry in entries]
            parts = [KINDS[entry.pop("kind")](**entry) for entry in entries]
            return cls(parts, positions, stored["width"], stored.get("missing", []))
        except InputError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise InputError("The model's record of its columns is damaged. Fit again.") from error


def _resolve(table: Table, selectors: Sequence[str]) -> list[str]:
    names = [table.find(selector) for selector in selectors]
    _refuse_repeats(names)
    return names


def _refuse_repeats(names: list[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Column {listed(repeated)} would be used twice. Name each column once.")


def declared_categories(table: Table, options: ReadOptions | None = None) -> set[str]:
    options = options or table.options
    with about("read.categories"):
        return {table.find(name) for name in options.categories or table.options.categories or []}


def without_markers(table: Table, name: str) -> Table:
    """With the cells of this column that `read.missing` lists made empty."""
    return _blanked(table, name, _markers(table, table.options))


def _markers(table: Table, options: ReadOptions) -> list[str]:
    return [level_of(str(marker)) for marker in options.missing or table.options.missing or []]


def _numbers_among(markers: list[str]) -> list[float]:
    return [float(marker) for marker in markers if PLAIN_NUMBER.fullmatch(marker)]


def _blanked(table: Table, name: str, markers: list[str]) -> Table:
    """The table with this column's markers as empty cells."""
    cells = table.cells[name]
    if not markers or (isinstance(cells, Typed) and cells.holds_dates):
        return table
    if isinstance(cells, Typed):
        cells = Typed(
            np.where(np.isin(cells.values, _numbers_among(markers)), np.nan, cells.values)
        )
    else:
        marked = {cell for cell in set(cells) if level_of(cell) in markers}
        texts = ["" if cell in marked else cell for cell in cells]
        if isinstance(cells, Labels):
            texts = Labels(texts, cells.kind, [s for s in cells.levels if s not in marked])
        cells = texts
    return replace(table, cells=table.cells | {name: cells})


def _is_empty(table: Table, name: str) -> bool:
    return all(cell in MISSING for cell in table.cells[name])
