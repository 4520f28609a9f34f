import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from proxygp.errors import InputError


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.5", "2,000"], [1234.5, 2000]),
        (["1.234,5", "2.000"], [1234.5, 2000]),
        (["1\xa0234,5", "1'000"], [1234.5, 1000]),
        (["−1.5", "(2)", "3-", "+4"], [-1.5, -2, -3, 4]),
        (["1,5E-3", "２"], [0.0015, 2]),
        (["50%", "12.5 %"], [0.5, 0.125]),
        (["$5", "-$6.50", "7"], [5, -6.5, 7]),
        (["1", "", "NA", "n/a", "?", "#N/A", "None"], [1, *[nan] * 6]),
    ],
)
def test_notations(values_of, cells, expected):
    text = "k\tx\n" + "".join(f"1\t{cell}\n" for cell in cells)
    assert_array_equal(values_of(text)[:, 1], expected)


@pytest.mark.parametrize("cell", ["oops", "inf", "1e999", "1_000", "#DIV/0!", "<5", "10²"])
@pytest.mark.parametrize("row", [0, 2, 4])
def test_a_stray_cell_is_an_error_that_gives_its_row(values_of, cell, row):
    rows = [["x", "y"], *([cell if index == row else index + 1.5, index] for index in range(5))]
    with pytest.raises(InputError, match=f"line {row + 2}, column 'x': '{cell}'"):
        values_of("".join(f"{x},{y}\n" for x, y in rows))


def test_a_stray_word_in_a_worksheet_gives_the_sheets_row(values_of):
    with pytest.raises(InputError, match="row 5, column 'y': 'oops'"):
        values_of([["Title"], [], ["x", "y"], [1, 2], [3, "oops"], [5, 6]])


def test_a_mark_before_three_digits_needs_evidence(values_of):
    text = "x;y\n1,234;2\n5,678;3\n"
    with pytest.raises(InputError, match=r"line 2.*read\.decimal=comma"):
        values_of(text)
    assert values_of(text, decimal="comma")[0, 0] == 1.234
    assert values_of(text, decimal="point")[0, 0] == 1234
    assert values_of(text.replace(";2", ";2,5"))[0, 0] == 1.234
    assert values_of(text.replace(";2", ";2.5"))[0, 0] == 1234


def test_a_no_break_space_does_not_separate_columns(values_of):
    assert_array_equal(values_of("x y\n1\xa0234,5 1\n2\u202f000 2\n"), [[1234.5, 1], [2000, 2]])


def test_mixed_units_are_refused(values_of):
    with pytest.raises(InputError, match=r"line 3.*unit of '5%' in line 2"):
        values_of("x,y\n5%,1\n6,2\n")


def test_mixed_decimal_marks_are_refused(values_of):
    with pytest.raises(InputError, match=r"line 4.*decimal point"):
        values_of("x;y\n1.5;1\n2.5;2\n3,5;3\n")


def test_a_model_remembers_a_decimal_comma(table_of, encoding_of):
    encoding = encoding_of("x\n1.200,5\n900,25\n")
    assert encoding.encode(table_of("x\n1,234\n")).values[0, 0] == 1.234
    assert encoding.encode(table_of("x\n1.25\n")).values[0, 0] == 1.25
    with pytest.raises(InputError, match="thousands separator"):
        encoding.encode(table_of("x\n1.234\n"))
