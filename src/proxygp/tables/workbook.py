"""An xlsx workbook to cells."""

import io
import re
import zipfile
from collections.abc import Iterable
from datetime import timedelta
from itertools import islice
from typing import Any
from xml.etree import ElementTree

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from proxygp.errors import InputError
from proxygp.tables.cells import folded, is_value
from proxygp.tables.layout import Grid, Row
from proxygp.tables.limits import check_packing, check_size
from proxygp.tables.messages import listed, quoted
from proxygp.tables.table import StoredNumber

_PREVIEW_ROWS = 200
# Cells in a sheet's XML. calamine shows the last two kinds as empty.
_CELL = rb'<(?:\w+:)?c\s[^>]*?\br="([A-Z]+)(\d+)"'
_FILLED = re.compile(_CELL + rb"[^>]*(?<!/)>\s*<[^/]")
_FAILED = re.compile(_CELL + rb'[^>]*\bt="e"')
_UNSAVED = re.compile(
    _CELL + rb'(?![^>]*\bt="str")[^>]*>\s*<f\b(?:[^>]*/>|[^<]*</f>)\s*(?:<v\s*/>|<v></v>)?\s*</c>'
)
_FAULTS = {
    _UNSAVED: "Formulas with no saved value count as missing until a spreadsheet saves the file",
    _FAILED: "Errors such as #DIV/0! count as missing",
}


def read_workbook(data: bytes, sheet: str | None) -> Grid:
    try:
        return _Workbook(data).read(sheet)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Damage surfaces as any of zipfile's, zlib's or XML's errors.
        raise InputError(
            f"This is not a readable xlsx workbook ({quoted(str(error))}). It may be damaged, "
            "or another kind of archive. Save the table again as xlsx or CSV."
        ) from error


class _Workbook:
    def __init__(self, data: bytes) -> None:
        self.archive = zipfile.ZipFile(io.BytesIO(data))
        # zipfile never unpacks more than a member declares, so these sizes can be trusted.
        check_packing(len(data), sum(part.file_size for part in self.archive.infolist()))
        self.book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        self.sheets = [s for s in self.book.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]

    def read(self, wanted: str | None) -> Grid:
        name, notes = self._likeliest() if wanted is None else (self._named(str(wanted)), [])
        sheet = self._load(name)
        cells = sheet.to_python(skip_empty_area=False)
        # Only downwards: cells merged across are titles, or headings over several columns.
        for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
            if left == right and any(left < len(row) for row in cells[top : top + 1]):
                for row in cells[top + 1 : bottom + 1]:
                    if any(cell != "" for cell in row):
                        row[left] = cells[top][left]
        xml = self._xml(name)
        for pattern, fault in _FAULTS.items():
            if found := [b"".join(place).decode() for place in pattern.findall(xml)]:
                notes.append(f"{fault}: {listed(found)}.")
        if any(isinstance(cell, timedelta) for row in cells for cell in row):
            notes.append("Durations are read as hours.")
        return Grid(list(map(_row, cells)), list(range(1, len(cells) + 1)), None, notes)

    def _named(self, wanted: str) -> str:
        names = [sheet.name for sheet in self.sheets]
        if same := [name for name in names if folded(name) == folded(wanted)]:
            return same[0]
        if wanted.isdecimal() and int(wanted) < len(names):
            return names[int(wanted)]
        raise InputError(f"read.sheet={wanted} is not among the sheets: {listed(names, 20)}.")

    def _likeliest(self) -> tuple[str, list[str]]:
        """The first sheet that looks like data rather than notes."""
        visible = [sheet for sheet in self.sheets if sheet.visible == SheetVisibleEnum.Visible]
        ranks = {}
        for name in (sheet.name for sheet in visible or self.sheets):
            sheet = self._load(name)
            rows = map(_row, sheet.iter_rows() if sheet.height else [])
            if preview := list(islice(filter(None, rows), _PREVIEW_ROWS)):
                with_values = sum(any(map(is_value, row)) for row in preview)
                ranks[name] = (with_values >= len(preview) / 2, min(with_values, 3))
        if not ranks:
            raise InputError("The workbook is empty.")
        chosen = max(ranks, key=ranks.__getitem__)
        others = [name for name in ranks if name != chosen]
        note = f"Read sheet {quoted(chosen)}, not {listed(others)}; read.sheet picks another."
        return chosen, [note] if others else []

    def _load(self, name: str) -> Any:
        """calamine allocates the whole rectangle, which one stray cell can make enormous."""
        rows, letters = 0, set()
        for cell in _FILLED.finditer(self._xml(name)):
            rows = max(rows, int(cell[2]))
            letters.add(cell[1])
        columns = max(
            (sum((c - 64) * 26**i for i, c in enumerate(s[::-1])) for s in letters), default=0
        )
        check_size(rows, columns, rows * columns)
        return self.book.get_sheet_by_name(name, load_merged_cells=True)

    def _xml(self, name: str) -> bytes:
        book, links = (
            ElementTree.fromstring(self.archive.read(part))
            for part in ("xl/workbook.xml", "xl/_rels/workbook.xml.rels")
        )
        sheet = next(one for one in book.iterfind(".//{*}sheet") if one.get("name") == name)
        key = next(value for field, value in sheet.items() if field.endswith("}id"))
        target = next(link.attrib["Target"] for link in links if link.get("Id") == key)
        return self.archive.read("xl/" + target.removeprefix("/").removeprefix("xl/"))


def _row(values: Iterable[object]) -> Row:
    cells = tuple(map(_as_text, values))
    return cells if any(cells) else ()


def _as_text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, timedelta):
        value = value / timedelta(hours=1)
    if isinstance(value, int | float):
        return StoredNumber(repr(value).removesuffix(".0"))
    return str(value).strip().replace("\r\n", "\n").replace("\r", "\n")
