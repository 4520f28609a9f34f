import io
import zipfile
from datetime import timedelta

import openpyxl
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from proxygp.errors import InputError

ROWS = [["a", "b"], [1, 2.5], [3, -4.25], [5, 6]]
STRICT = {
    "http://schemas.openxmlformats.org/spreadsheetml/2006/": "http://purl.oclc.org/ooxml/spreadsheetml/",
    "http://schemas.openxmlformats.org/officeDocument/2006/": "http://purl.oclc.org/ooxml/officeDocument/",
}


def workbook(rows, merged=(), rewrite=None):
    book, file, result = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(file)
    with zipfile.ZipFile(file) as old, zipfile.ZipFile(result, "w") as new:
        for name in old.namelist():
            text = old.read(name).decode()
            for before, after in (rewrite or {}).items():
                text = text.replace(before, after)
            new.writestr(name, text)
    return result.getvalue()


def test_strict_open_xml(values_of):
    assert_array_equal(values_of(workbook(ROWS, rewrite=STRICT)), ROWS[1:])


def test_cells_merged_down_hold_their_value_and_titles_stay_titles(table_of, values_of):
    rows = [["Trial"], ["batch", "y"], [7, 1], [None, 2], [None, 3], [8, 4], [None, 5], [None, 6]]
    content = workbook(rows, ["A1:B1", "A3:A5", "A6:A7"])
    assert table_of(content).names == ["batch", "y"]
    assert_array_equal(values_of(content)[:, 0], [7, 7, 7, 8, 8, nan])


def test_a_header_merged_down_beside_a_row_of_units(table_of, values_of):
    rows = [["site", "mass", "length"], [None, "kg", "m"], *[["A", 1, 3], ["B", 2, 4]] * 3]
    content = workbook(rows, ["A1:A2"])
    assert table_of(content).names == rows[0]
    assert_array_equal(values_of(content), [[1, 0, 1, 3], [0, 1, 2, 4]] * 3)


def test_formulas_give_their_saved_value_or_a_note(table_of, values_of):
    rows = [["a", "b"], [1, "=A2*2"], [2, "=A3*2"], [3, "#DIV/0!"], [4, 8]]
    saved = "<f>A2*2</f><v>2</v>"
    content = workbook(rows, rewrite={f"<f>A2*2</f>{v}": saved for v in ("<v />", "<v></v>")})
    assert_array_equal(values_of(content)[:, 1], [2, nan, nan, 8])
    unsaved, failed = table_of(content).notes
    assert "no saved value" in unsaved and unsaved.endswith(": 'B3'.")
    assert "#DIV/0!" in failed and failed.endswith(": 'B4'.")


def test_escaped_characters_in_text(table_of):
    table = table_of([["air_x000D_\ntemp", "site"], [1, "north_x000D_"], [2, "south"]])
    assert table.cells == {"air temp": ["1", "2"], "site": ["north", "south"]}


def test_durations_are_hours(table_of, values_of):
    rows = [["took", "y"], [timedelta(minutes=90), 1], [timedelta(days=1, hours=2), 2]]
    assert_array_equal(values_of(rows), [[1.5, 1], [26, 2]])
    assert table_of(rows).notes == ["Durations are read as hours."]


def test_a_stray_cell_far_away_is_refused_before_its_rectangle_is_made(table_of):
    content = workbook([*ROWS, [0]], rewrite={'r="A5"': 'r="BAA1000000"', '<row r="5"': "<row"})
    with pytest.raises(InputError, match="cells, the limit"):
        table_of(content)
