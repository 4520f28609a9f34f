import io
from datetime import datetime

import openpyxl
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from proxygp.errors import InputError
from proxygp.tables import read_table

BODY = "1,2.5\n3,-4.25\n5,6\n"
CLEAN = "a,b\n" + BODY
VALUES = [[1, 2.5], [3, -4.25], [5, 6]]
SAME_TABLE = {
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", " | "),
    "aligned": "  a     b\n  1   2.5\n  3\t-4.25\n  5     6\n",
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "spaces and decimal commas": CLEAN.replace(",", " ").replace(".", ","),
    "quoted decimal commas": 'a,b\n1,"2,5"\n3,"-4,25"\n5,6',
    "declared separator": "sep=:\n" + CLEAN.replace(",", ":"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "windows": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "titles": "Trial of 2024\nOperator:,Kim\n\n" + CLEAN,
    "group names": "Run,Run\n" + CLEAN,
    "units": "a,b\nkg,m/s\n" + BODY,
    "commented header": "# made by a script\n# a b\n" + BODY.replace(",", " "),
    "footer": CLEAN + "\nSource: the lab, 2020\n",
    "total": CLEAN + "Total,4.25\n",
    "empty rows": "\na,b\n1,2.5\n\n,\n3,-4.25\n   \n5,6\n\n",
    "worksheet": [["a", "b"], *VALUES],
    "worksheet of text": [["a", "b"], ["1", "2,5"], [3, -4.25], [5, " 6 "]],
    "worksheet with margins": [
        [None, "Trial"],
        [],
        *([None, *row] for row in [["a", "b"], *VALUES]),
        [None, "End of report"],
    ],
}


@pytest.mark.parametrize("content", SAME_TABLE.values(), ids=SAME_TABLE)
def test_ways_of_saving_give_the_same_table(table_of, values_of, content):
    assert table_of(content).names == ["a", "b"]
    assert_array_equal(values_of(content), VALUES)


def test_everything_skipped_is_noted_and_lines_are_the_files(table_of):
    table = table_of("My trial\na,b\n(kg),(m)\n1,2\n,\n3,4\nTotal,6\n")
    assert table.lines == [4, 6]
    notes = " ".join(table.notes)
    for part in ("line 1 above", "line 3 below the header", "row (line 5)", "line 7 below"):
        assert part in notes
    assert table_of(CLEAN).notes == []


@pytest.mark.parametrize(
    ("name", "codec"),
    [("Größe °C", "cp1252"), ("Температура воздуха", "cp1251"), ("平均の気温データ", "cp932")],
)
def test_code_pages_are_guessed_with_a_note(table_of, name, codec):
    table = table_of(f"{name},b\n{BODY}".encode(codec))
    assert table.names == [name, "b"]
    assert "read.encoding" in table.notes[0]


def test_options_overrule_detection(table_of):
    assert table_of(f"łódź,b\n{BODY}".encode("cp1250"), encoding="cp1250").names[0] == "łódź"
    assert table_of("a~b\n1~2\n", separator="~").names == ["a", "b"]
    assert table_of("a b\nx y\n", separator="whitespace").names == ["a", "b"]
    assert table_of("2019,2020\n" + BODY, header=True).names == ["2019", "2020"]
    assert len(table_of("red,big\nblue,small\n", header=False)) == 2


def test_without_a_header_columns_keep_their_positions(table_of):
    table = table_of(",1,2\n,3,4\n")
    assert (table.names, table.lines) == (["0", "1", "2"], [1, 2])
    assert "no header" in table.notes[0]


def test_a_decimal_comma_is_not_taken_for_the_separator(table_of):
    assert table_of("Results\nx site\n1,5 A\n2,5 B\n3,5 A\n").cells["x"] == ["1,5", "2,5", "3,5"]


def test_doubtful_headers_are_noted(table_of):
    assert "Line 1 is taken as the header" in table_of("0,1,2\n0.5,1.5,2.5\n").notes[0]
    assert "exactly 2 names" in table_of("air temp y\n1 2\n3 4\n").notes[-1]


@pytest.mark.parametrize(
    ("content", "cells"),
    [
        ("air temp\n1.5\n", ["1.5"]),
        ("air temp\n1,5\n2,5\n", ["1,5", "2,5"]),
        ("air temp\n1\n\n3\n\n", ["1", "", "3"]),
        ('air temp\n1\n""\n', ["1", ""]),
        ("air temp\nvery hot\nvery cold\n", ["very hot", "very cold"]),
        ("air temp\n2024-01-05 10:00\n", ["2024-01-05 10:00"]),
        ("air temp\n5 Jan 2024\n6 Jan 2024\n", ["5 Jan 2024", "6 Jan 2024"]),
    ],
)
def test_one_column_stays_whole(table_of, content, cells):
    assert table_of(content).cells == {"air temp": cells}


@pytest.mark.parametrize(
    "content",
    [
        "site,y\nA,\nB,\nNew York City,\n",
        "site,y\nA,1\nB,2\n\nC,3\n",
        "site,y\nA,1\nB,2\nMean,3\n",
        "y,site\n1,A\n2,B\n\noops,A\n",
        "x,y\nNA,NA\n1,2\n3,\n",
        "x,y\n1,2\n3,4\n,oops\n",
        'note,y\n"two\nlines",1\nB,2\nC,3\n',
    ],
)
def test_unusual_rows_are_not_taken_for_margins(table_of, content):
    assert len(table_of(content)) == 3


def test_worksheet_cells_keep_their_types(values_of):
    rows = [["day", "on", "x"], [datetime(2024, 1, 2), True, 1.234], [datetime(2024, 1, 5), False]]
    assert_array_equal(values_of(rows, decimal="comma"), [[0, 0, 1, 1.234], [3, 1, 0, nan]])


def test_the_sheet_with_data_is_chosen_unless_one_is_named(table_of):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Read this first"])
    for title in ("First", "Second"):
        sheet = book.create_sheet(title)
        for row in [[title, "b"], *VALUES]:
            sheet.append(row)
    book.save(file)
    table = table_of(file.getvalue())
    assert table.names[0] == "First"
    assert "read.sheet" in table.notes[0]
    for sheet in ("second", "2"):
        assert table_of(file.getvalue(), sheet=sheet).names[0] == "Second"
    with pytest.raises(InputError, match="'First', 'Second'"):
        table_of(file.getvalue(), sheet="Third")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("\n \n", "empty"),
        ([], "empty"),
        ("a,b\n", "no data rows"),
        ("a,a\n1,2\n", "repeats 'a'"),
        (CLEAN + "7\n", "Line 5 has 1 cell"),
        (CLEAN + "7,8,9\n", "Line 5 has 3 cells"),
        ('a,b\n1,"2\n3,4\n', "Line 2 opens a quote"),
        ('a,b\n1,2\n3,"4', "Line 3 opens a quote"),
        ("y,400,410\n1,2,3\n4,5,6\n", "Line 1 mixes words and numbers"),
        (bytes(range(256)), "binary"),
        (b"\xd0\xcf\x11\xe0", r"old \.xls"),
        (b"PK\x03\x04cut short", "not a readable xlsx"),
        ('[{"a": 1}]', "JSON"),
    ],
)
def test_unreadable_files_name_the_cause(table_of, content, cause):
    with pytest.raises(InputError, match=rf"table\.\w+: .*{cause}"):
        table_of(content)


def test_wrong_paths_name_the_cause(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="is a directory"):
        read_table(tmp_path)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("separator", "commas"),
        ("decimal", "dash"),
        ("encoding", "base64"),
        ("header", "yes"),
        ("date_format", "dd/mm/yyyy"),
        ("categories", "a"),
    ],
)
def test_wrong_options_name_their_key(table_of, key, value):
    with pytest.raises(InputError, match=rf"^read\.{key}"):
        table_of(CLEAN, **{key: value})


def test_columns_are_found_by_name_before_position(table_of):
    table = table_of("Air temp,0,yield\n1,2,3\n4,5,6\n")
    found = [table.find(selector) for selector in ("AIR_TEMP", 0, 2, "-3")]
    assert found == ["Air temp", "0", "yield", "Air temp"]
    with pytest.raises(InputError, match="Did you mean 'yield'"):
        table.find("yeild")
    with pytest.raises(InputError, match="from 0 to 2"):
        table.find(3)
