from datetime import date

import numpy as np
import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal

from proxygp.errors import InputError
from proxygp.tables import Encoding
from proxygp.tables.frames import table_of_frame


def dated(*cells):
    return "day;y\n" + "".join(f"{cell};1\n" for cell in cells)


@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d-%b-%y", "%B %d, %Y"],
)
def test_spellings_give_the_same_days(values_of, form):
    days = [date(2024, 2, 3), date(2024, 3, 20), date(2024, 2, 1)]
    assert_array_equal(values_of(dated(*(day.strftime(form) for day in days)))[:, 0], [2, 48, 0])


@pytest.mark.parametrize(
    ("cells", "unit", "expected"),
    [
        (["1949-11", "1950-02", ""], "months since 1949-11-01", [0, 3, nan]),
        (["Jan-49", "Mar-49"], "months since 1949-01-01", [0, 2]),
        (["2024-01-31", "2024-02-29", "2024-04-30"], "months since 2024-01-31", [0, 1, 3]),
        (["2023 Q4", "2024 Q2"], "months since 2023-10-01", [0, 6]),
        (["2024-01-01", "2024-01-08"], "days since 2024-01-01", [0, 7]),
        (["2024-01-01T10:00+02:00", "2024-01-02 1:30 PM"], "hours since 2024-01-01", [8, 37.5]),
    ],
)
def test_the_unit_fits_the_data_and_is_noted(table_of, cells, unit, expected):
    table = table_of(dated(*cells))
    encoding = Encoding.infer(table, ["day"])
    assert unit in encoding.notes[0]
    assert_array_equal(encoding.encode(table).values[:, 0], expected)


@pytest.mark.parametrize("form", ["frame", "objects", "text"])
@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/New_York"])
@pytest.mark.parametrize(("step", "unit"), [("MS", "months"), ("D", "days"), ("h", "hours")])
def test_summer_time_leaves_steps_even(table_of, form, zone, step, unit):
    times = pd.Series(
        pd.date_range("2024-03-01", periods=40 if step != "h" else 800, freq=step, tz=zone)
    )
    table = table_of_frame(
        pd.DataFrame({"day": times.astype(object) if form == "objects" else times})
    )
    if form == "text":
        table = table_of(dated(*times.astype(str)))
    encoding = Encoding.from_dict(Encoding.infer(table, ["day"]).to_dict())
    assert encoding.parts[0].unit == unit
    assert set(np.diff(encoding.encode(table).values[:, 0]).round(9)) == {1}


def test_later_files_keep_the_unit_and_origin(table_of, encoding_of):
    encoded = encoding_of(dated("2024-01", "2024-02")).encode(
        table_of(dated("2025-01-01", "2024-04-16", "2023-12-01"))
    )
    assert_allclose(encoded.values[:, 0], [12, 3.5, -1])


def test_day_and_month_are_never_guessed(values_of):
    text = dated("01/02/2024", "03/02/2024")
    with pytest.raises(InputError, match=r"line 2.*read\.date_format=%d/%m/%Y"):
        values_of(text)
    assert values_of(text, date_format="%d/%m/%Y")[1, 0] == 2


def test_a_model_remembers_the_order_only_if_training_showed_it(table_of, encoding_of):
    later = table_of(dated("02/01/2024"))
    assert encoding_of(dated("01/01/2024", "20/01/2024")).encode(later).values[0, 0] == 1
    assert encoding_of(dated("01/01/2024", "01/20/2024")).encode(later).values[0, 0] == 31
    with pytest.raises(InputError, match="day or the month first"):
        encoding_of(dated("01/01/2023", "01/01/2024")).encode(later)


@pytest.mark.parametrize("cell", ["24/01/15", "2024-01-15"])
def test_a_model_remembers_its_date_format(table_of, encoding_of, cell):
    encoding = encoding_of(dated("24/01/05", "24/01/06"), date_format="%y/%m/%d")
    assert encoding.encode(table_of(dated(cell))).values[0, 0] == 10


@pytest.mark.parametrize("cell", ["soon", "2024-02-30", "45000"])
def test_a_cell_that_is_no_date_gives_its_row(values_of, cell):
    with pytest.raises(InputError, match=f"line 3, column 'day': '{cell}'"):
        values_of(dated("2024-01-01", cell, "2024-01-03"))


def test_words_that_start_like_months_are_categories(encoding_of):
    assert encoding_of(dated("Market 12", "Junior 10")).names[0] == "day=Junior 10"
