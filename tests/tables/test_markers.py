import numpy as np
import pandas as pd
import pytest

from proxygp.tables.frames import table_of_frame
from proxygp.tables.sheet import marker_notes


def notes_on(**columns):
    columns = {name: np.asarray(values, float) for name, values in columns.items()}
    return marker_notes(table_of_frame(pd.DataFrame(columns)), columns)


@pytest.mark.parametrize("count", [1, 6, 7, 30, 55])
def test_a_marker_is_named_at_any_frequency(count):
    values = np.random.default_rng(0).normal(20, 5, 60)
    values[:count] = -9999
    (note,) = notes_on(a=values)
    assert "is -9999 on row" in note and "read.missing=[-9999]" in note


def test_a_marker_that_is_plain_in_one_column_is_named_in_wider_ones():
    rng = np.random.default_rng(0)
    temperature, sensor = rng.uniform(-2, 45, 200), rng.uniform(600, 2000, 200)
    temperature[:9] = sensor[:9] = -200
    assert len(notes_on(t=temperature, s=sensor)) == 2


def test_several_markers_in_a_column():
    assert len(notes_on(a=[*range(40), -999, -999, -9999, 9999])) == 3


def test_long_tails_and_designs_are_left_alone():
    rng = np.random.default_rng(0)
    tail, dose = rng.lognormal(0, 1.5, 600).round(), np.repeat([0, 1, 2, 5, 10, 100], 100)
    assert notes_on(tail=tail, dose=dose, constant=np.ones(600), flag=np.arange(600) < 3) == []
