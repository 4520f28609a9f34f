"""From a file to a table: names, equally long rows, and a note for all that is left out."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from proxygp.errors import InputError
from proxygp.storage import user_path
from proxygp.tables.cells import is_value, original_text, tidy
from proxygp.tables.decoding import decode, unicode_form
from proxygp.tables.delimited import split_text
from proxygp.tables.frames import read_parquet
from proxygp.tables.layout import WHITESPACE, Grid, Layout, Row
from proxygp.tables.limits import FILE_BYTES
from proxygp.tables.messages import counted, listed, located, quoted
from proxygp.tables.options import ReadOptions
from proxygp.tables.table import Table
from proxygp.tables.workbook import read_workbook

_OTHER_FORMATS = {
    rb"\xd0\xcf\x11\xe0": "an old .xls workbook, or one protected by a password",
    rb"\x1f\x8b": "a gzip archive",
    rb"%PDF-": "a PDF document",
    rb"\x93NUMPY": "a NumPy array",
    rb"(?i)<(\?xml|!doctype|html)": "a web page or an XML document",
    rb'\{"|\[\{': "JSON",
}


def read_table(path: str | os.PathLike[str], options: ReadOptions | None = None) -> Table:
    """Read delimited text, xlsx or Parquet. The content tells the format, not the name."""
    options = (options or ReadOptions()).checked()
    try:
        data = _read_bytes(user_path(path))
        if data.startswith(b"PAR1\x15"):
            return read_parquet(data, str(path), options)
        table = _assemble(str(path), _read_grid(data, Path(path), options), options)
        table.for_excel = unicode_form(data) != "utf-8"
        return table
    except InputError as error:
        raise InputError(f"{path}: {error}") from error.__cause__


def _read_grid(data: bytes, path: Path, options: ReadOptions) -> Grid:
    for signature, description in _OTHER_FORMATS.items():
        if re.match(signature, data):
            raise InputError(f"This is {description}. Save the table as CSV or plain xlsx.")
    if data.startswith(b"PK\x03\x04"):
        return read_workbook(data, options.sheet)
    text, notes = decode(data, options.encoding)
    grid = split_text(text, options)
    if text and path.suffix.lower() == ".xlsx" and not any(len(row) > 1 for row in grid.rows):
        raise InputError("This is not a readable xlsx workbook. Save it again as xlsx or CSV.")
    if options.sheet is not None:
        notes.append("read.sheet has no effect, because this is a text file.")
    grid.notes[:0] = notes
    return grid


def _read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            size = path.stat().st_size  # which is 0 for a pipe
            data = file.read(FILE_BYTES + 1) if size <= FILE_BYTES else b""
    except FileNotFoundError:
        raise InputError(f"There is no such file (looked for {path.absolute()}).") from None
    except OSError as error:
        if path.is_dir():
            raise InputError("This is a directory. Give the path of a file.") from None
        raise InputError(f"The file cannot be read: {error.strerror}.") from None
    if max(size, len(data)) > FILE_BYTES:
        limit = f"{FILE_BYTES // 2**20} MiB"
        raise InputError(f"The file is larger than {limit}, the limit. Use a sample of the rows.")
    return data


def _assemble(source: str, raw: Grid, options: ReadOptions) -> Table:
    grid, empty = Grid([], [], raw.separator, list(raw.notes)), {}
    for line, row in zip(raw.lines, raw.rows, strict=True):
        if any(row):
            grid.rows.append(tuple(map(original_text, row)) if "'" in "".join(row) else row)
            grid.lines.append(line)
        else:
            empty[line] = row
    if not grid.rows:
        raise InputError("The file is empty.")

    layout = Layout(grid, set(empty), options.header)
    header = None if layout.header is None else grid.rows[layout.header]
    rows, lines = grid.rows[layout.start : layout.stop], grid.lines[layout.start : layout.stop]
    if not rows:
        raise InputError(
            f"There are no data rows below the header ({quoted(', '.join(header or ()))}). "
            "If that is data, set read.header=false."
        )
    _note_margins(grid, layout)
    if options.header is None:
        _note_header(grid, layout)
    columns = _columns(grid, rows, lines, header, layout.width)
    named = _name_columns(grid, columns, header)

    top = lines[0] if layout.header is None else grid.lines[layout.start - 1]
    # With one column, a blank line is how a missing value is written; pandas writes "".
    if len(named) == 1:
        quoted_blanks = [line for line, row in empty.items() if row == ("",)]
        bottom = max([lines[-1], *quoted_blanks])
        ((name, cells),) = named.items()
        by_line = dict(zip(lines, cells, strict=True))
        by_line.update((line, "") for line in empty if top < line <= bottom)
        lines = sorted(by_line)
        named = {name: [by_line[line] for line in lines]}
        empty = {line: row for line, row in empty.items() if line not in by_line}
    # Blank lines around the table are not worth a mention, but anything that could be a row is.
    skipped = [line for line, row in empty.items() if line > top and (row or line < lines[-1])]
    if skipped:
        grid.notes.append(
            f"Skipped {counted(len(skipped), 'empty row')} ({located(grid.unit, skipped)})."
        )
    has_header = header is not None
    return Table(source, named, lines, grid.notes, has_header, grid.unit, grid.separator, options)


def _note_margins(grid: Grid, layout: Layout) -> None:
    top = layout.start if layout.header is None else layout.header
    margins = {
        "above the table": range(top),
        "below the header, as units": range(top + 1, layout.start),
        "below the table": range(layout.stop, len(grid.rows)),
    }
    for place, indices in margins.items():
        if indices:
            where = located(grid.unit, [grid.lines[index] for index in indices])
            texts = [" ".join(filter(None, grid.rows[index])) for index in indices]
            grid.notes.append(f"Skipped {where} {place}: {listed(texts, 3)}.")


def _note_header(grid: Grid, layout: Layout) -> None:
    """Where the choice of header could be wrong, say how to overrule it."""
    first = f"{grid.unit} {grid.lines[layout.start]}"
    if layout.header is None:
        fix = f"If {first} names them, set read.header=true."
        if layout.start and grid.separator == WHITESPACE:
            fix += (
                f" If line {grid.lines[layout.start - 1]} does, give it exactly "
                f"{counted(layout.width, 'name')}, with quotes around any that contain spaces."
            )
        grid.notes.append(f"There is no header, so columns are named by position, from 0. {fix}")
        return
    taken = f"{grid.unit.capitalize()} {grid.lines[layout.header]} is taken as the header."
    if layout.start > layout.header + 1:
        grid.notes.append(f"{taken} If the names are below it, delete it.")
    elif all(map(is_value, filter(None, grid.rows[layout.header]))):
        grid.notes.append(f"{taken} If it is data, set read.header=false.")


def _columns(
    grid: Grid, rows: list[Row], lines: list[int], header: Row | None, usual: int
) -> list[Sequence[str]]:
    """The rows transposed. Only empty cells past the last column may come and go."""
    width = usual if header is None else len(header)
    regular = [row for row in rows if len(row) == width] if header is None else [header]
    filled = (i for i in reversed(range(width)) if any(row[i] for row in regular))
    needed = next(filled, 0) + 1
    for index, row in enumerate(rows):
        if len(row) == width:
            continue
        if len(row) < needed or any(row[needed:]):
            fix = "Put quotes around any cell that contains the separator."
            if len(row) < needed:
                fix = "The row may be cut short: complete or delete it, writing NA for a gap."
            raise InputError(
                f"Line {lines[index]} has {counted(len(row), 'cell')} where the table has "
                f"{needed}: {quoted((grid.separator or '').join(row))}. {fix} "
                f"If the separator is not {grid.separator!r}, set read.separator."
            )
        rows[index] = row[:needed] + ("",) * (width - needed)
    return [[row[index] for row in rows] for index in range(width)]


def _name_columns(
    grid: Grid, columns: list[Sequence[str]], header: Row | None
) -> dict[str, Sequence[str]]:
    filled = [index for index, cells in enumerate(columns) if any(cells)]
    if header is None:
        # Position is such a column's only identity, so empty ones keep their place, except
        # for the margin of a worksheet.
        kept = list(range(filled[0] if grid.separator is None else 0, filled[-1] + 1))
        names = [str(position) for position in range(len(kept))]
    else:
        given = [tidy(name) for name in (header[0].removeprefix("# "), *header[1:])]
        kept = sorted({*filled, *(index for index, name in enumerate(given) if name)})
        names = [given[index] or f"unnamed_{position}" for position, index in enumerate(kept)]
        if invented := [name for name, index in zip(names, kept, strict=True) if not given[index]]:
            grid.notes.append(
                f"Columns with values but no name are called {listed(invented)}. If one only "
                "numbers the rows, leave it out of the inputs."
            )
    if dropped := len(columns) - len(kept):
        grid.notes.append(f"Skipped {counted(dropped, 'column')} with neither name nor values.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"The header repeats {listed(repeated)}. Give each column its own name, or set "
            "read.header=false if that row is data."
        )
    return {name: columns[index] for name, index in zip(names, kept, strict=True)}
