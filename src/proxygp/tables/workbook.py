"""An xlsx workbook to cells."""

import io
import warnings
import zipfile
from collections.abc import Iterator
from datetime import datetime, time
from itertools import islice
from typing import Any

from proxygp.errors import InputError
from proxygp.tables import limits
from proxygp.tables.cells import folded, is_value
from proxygp.tables.grid import Grid, Row, StoredNumber
from proxygp.tables.messages import listed, quoted

_PREVIEW_ROWS = 200


def read_workbook(data: bytes, sheet: str | None) -> Grid:
    import openpyxl  # slow to import, and text files do not need it

    try:
        _check_archive(data)
        with warnings.catch_warnings():
            # openpyxl warns about styles and extensions, none of which affect values.
            warnings.simplefilter("ignore")
            book = openpyxl.load_workbook(
                io.BytesIO(data), read_only=True, data_only=True, keep_links=False
            )
            try:
                if sheet is not None:
                    return _read_sheet(_named_sheet(book.worksheets, str(sheet)), [])
                return _read_sheet(*_likeliest_sheet(book.worksheets))
            finally:
                book.close()
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Damage surfaces as any of zipfile's, zlib's or XML's errors.
        raise InputError(
            f"This is not a readable xlsx workbook ({quoted(str(error))}). It may be damaged, "
            "or another kind of archive. Save the table again as xlsx or CSV."
        ) from error


def _check_archive(data: bytes) -> None:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        # zipfile never unpacks more than a member declares, so these sizes can be trusted.
        unpacked = sum(member.file_size for member in archive.infolist())
    if unpacked > limits.UNPACKED_BYTES:
        limit = f"{limits.UNPACKED_BYTES // 2**20} MiB"
    elif unpacked > max(limits.SMALL_WORKBOOK_BYTES, limits.PACKING_RATIO * len(data)):
        limit = f"{limits.PACKING_RATIO} times its size"
    else:
        return
    raise InputError(
        f"The workbook unpacks to more than {limit}, the limit. "
        "Save the sheet that you need as CSV."
    )


def _named_sheet(sheets: list[Any], name: str) -> Any:
    for sheet in sheets:
        if folded(sheet.title) == folded(name):
            return sheet
    if name.isdecimal() and int(name) < len(sheets):
        return sheets[int(name)]
    titles = listed([sheet.title for sheet in sheets], 20)
    raise InputError(f"read.sheet={name} is not in the workbook, whose sheets are {titles}.")


def _likeliest_sheet(sheets: list[Any]) -> tuple[Any, list[str]]:
    """The first sheet that looks like data rather than notes."""
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets
    ranks = {}
    for sheet in visible:
        preview = list(islice(filter(None, _rows(sheet)), _PREVIEW_ROWS))
        if preview:
            with_values = sum(any(map(is_value, row)) for row in preview)
            ranks[sheet] = (with_values >= len(preview) / 2, min(with_values, 3))
    if not ranks:
        raise InputError("The workbook is empty.")
    chosen = max(ranks, key=ranks.__getitem__)
    others = [sheet.title for sheet in ranks if sheet is not chosen]
    note = f"Read sheet {quoted(chosen.title)}, not {listed(others)}; read.sheet picks another."
    return chosen, [note] if others else []


def _read_sheet(sheet: Any, notes: list[str]) -> Grid:
    rows, width = [], 0
    for row in _rows(sheet):
        rows.append(row)
        if row:
            width = max(width, len(row))
            limits.check_size(columns=width, cells=len(rows) * width)
    while rows and not rows[-1]:
        rows.pop()
    # A sheet stores no trailing empty cells, so its rows are never short.
    padded = [row + ("",) * (width - len(row)) if row else row for row in rows]
    return Grid(padded, list(range(1, len(rows) + 1)), None, notes)


def _rows(sheet: Any) -> Iterator[Row]:
    # Some programs declare a wrong size, and openpyxl would drop the cells beyond it.
    sheet.reset_dimensions()
    visited = 0  # formatted empty cells take time too
    for count, values in enumerate(sheet.iter_rows(values_only=True), 1):
        visited += len(values)
        limits.check_size(rows=count, cells=visited)
        cells = [_as_text(value) for value in values]
        while cells and not cells[-1]:
            cells.pop()
        yield tuple(cells)


def _as_text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return StoredNumber(repr(value))
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return str(value).strip().replace("\r\n", "\n").replace("\r", "\n")
