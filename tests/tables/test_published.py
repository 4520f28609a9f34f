import numpy as np
import pandas as pd
import pytest

from proxygp.tables import Encoding, read_table


@pytest.mark.parametrize(
    ("name", "shape", "settings"),
    [
        ("Concrete_Data.csv", (1030, 9), {}),
        ("ENB2012_data.csv", (768, 10), {}),
        ("ENB2012_data.xlsx", (768, 10), {}),
        ("winequality-red.csv", (1599, 12), {"sep": ";"}),
        ("yacht_hydrodynamics.csv", (308, 7), {"sep": r"\s+", "header": None}),
    ],
)
def test_numeric_files_match_pandas(public_data, name, shape, settings):
    path = public_data / "as-published" / name
    frame = pd.read_excel(path) if path.suffix == ".xlsx" else pd.read_csv(path, **settings)
    frame = frame.dropna(how="all").dropna(how="all", axis=1)
    table = read_table(path)
    values = Encoding.infer(table, table.names).encode(table).values
    assert table.names == [" ".join(str(column).split()) for column in frame.columns]
    assert values.shape == shape
    np.testing.assert_allclose(values, frame.to_numpy(float), rtol=1e-14)


def test_airline_months_are_counted_and_its_footer_is_reported(public_data):
    path = public_data / "as-published" / "international-airline-passengers.csv"
    table = read_table(path)
    values = Encoding.infer(table, table.names).encode(table).values
    np.testing.assert_array_equal(values[:, 0], np.arange(144))
    np.testing.assert_array_equal(values[:, 1], pd.read_csv(path, nrows=144).iloc[:, 1])
    assert "line 147 below the table" in table.notes[0]
