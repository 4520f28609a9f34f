"""Opening a table file, whose format is told by its content rather than its name."""

import os
from pathlib import Path

from proxygp.errors import InputError
from proxygp.storage import user_path
from proxygp.tables import limits
from proxygp.tables.assembly import assemble
from proxygp.tables.decoding import decode, is_bare_utf8
from proxygp.tables.delimited import split_text
from proxygp.tables.frames import read_parquet
from proxygp.tables.grid import Grid
from proxygp.tables.options import ReadOptions, checked
from proxygp.tables.table import Table
from proxygp.tables.workbook import read_workbook

_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old .xls workbook, or one protected by a password",
    b"\x1f\x8b": "a gzip archive",
    b"%PDF-": "a PDF document",
    b"\x93NUMPY": "a NumPy array",
    b"<?xml": "an XML document",
    b"<!DOCTYPE": "a web page",
    b"<!doctype": "a web page",
    b"<html": "a web page",
    b'{"': "JSON",
    b"[{": "JSON",
}


def read_table(path: str | os.PathLike[str], options: ReadOptions | None = None) -> Table:
    """Read delimited text, xlsx or Parquet. Whatever is skipped is in `.notes`."""
    options = checked(options)
    try:
        data = _read_bytes(user_path(path))
        if data.startswith(b"PAR1\x15"):
            return read_parquet(data, str(path), options)
        table = assemble(str(path), _read_grid(data, Path(path), options), options)
        table.for_excel = not is_bare_utf8(data)
        return table
    except InputError as error:
        raise InputError(f"{path}: {error}") from error.__cause__


def _read_grid(data: bytes, path: Path, options: ReadOptions) -> Grid:
    if not data:
        raise InputError("The file is empty.")
    for signature, description in _OTHER_FORMATS.items():
        if data.startswith(signature):
            raise InputError(f"This is {description}. Save the table as CSV or plain xlsx.")
    if data.startswith(b"PK\x03\x04"):
        return read_workbook(data, options.sheet)
    text, notes = decode(data, options.encoding)
    grid = split_text(text, options)
    if path.suffix.lower() == ".xlsx" and not any(len(row) > 1 for row in grid.rows):
        raise InputError("This is not a readable xlsx workbook. Save it again as xlsx or CSV.")
    if options.sheet is not None:
        notes.append("read.sheet has no effect, because this is a text file.")
    grid.notes[:0] = notes
    return grid


def _read_bytes(path: Path) -> bytes:
    too_large = InputError(
        f"The file is larger than {limits.FILE_BYTES // 2**20} MiB, the limit. "
        "Use a sample of the rows."
    )
    try:
        if path.is_dir():
            raise InputError("This is a directory. Give the path of a file.")
        if path.stat().st_size > limits.FILE_BYTES:
            raise too_large
        with path.open("rb") as file:
            data = file.read(limits.FILE_BYTES + 1)  # a pipe does not know its size
    except FileNotFoundError:
        raise InputError(f"There is no such file (looked for {path.absolute()}).") from None
    except OSError as error:
        raise InputError(f"The file cannot be read: {error.strerror}.") from None
    if len(data) > limits.FILE_BYTES:
        raise too_large
    return data
