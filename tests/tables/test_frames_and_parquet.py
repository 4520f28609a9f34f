from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from proxygp.errors import InputError
from proxygp.tables import Encoding, render_csv
from proxygp.tables.frames import table_of_frame


def test_parquet_keeps_its_types(table_of, values_of):
    frame = pd.DataFrame(
        {
            "id": [2**60 + 1, 2**60 + 2],
            "count": pd.array([3, None], "Int64"),
            "price": [Decimal("1.25"), Decimal("2.5")],
            "took": pd.to_timedelta(["90min", "26h"]),
            "region": pd.Categorical(["NA", "EU"]),
            "on": [True, False],
        },
        pd.DatetimeIndex(["2024-01-05", "2024-01-07"], name="day"),
    )
    values = np.delete(values_of(frame.to_parquet()), 1, axis=1)
    assert_array_equal(values, [[0, 3, 1.25, 1.5, 0, 1, 1], [2, nan, 2.5, 26, 1, 0, 0]])
    first_row = render_csv(table_of(frame.to_parquet()), {}).splitlines()[1]
    assert first_row == f"2024-01-05,{2**60 + 1},3,1.25,1.5,NA,True"


def test_damaged_parquet_is_named(table_of):
    with pytest.raises(InputError, match="not a readable Parquet"):
        table_of(pd.DataFrame({"a": [1.0]}).to_parquet()[:-9])


def test_a_file_and_pandas_reading_of_it_are_encoded_alike(table_of):
    table = table_of(
        ",Air  temp,day,code,coat,on,share,stamp\n"
        "0,1.5,31/01/2024,007,None,TRUE,5%,20240131\n"
        "1,-200,01/02/2024,012,wax,FALSE,?,20240203\n"
        "2,?,,007,wax,TRUE,7%,\n",
        categories=["code"],
        missing=["-200"],
    )
    encoding = Encoding.from_dict(Encoding.infer(table, table.names).to_dict())
    expected = [
        [0, 1.5, 0, 1, 0, 1, 0, 0, 1, 0.05, 0],
        [1, nan, 1, 0, 1, 0, 1, 1, 0, nan, 3],
        [2, nan, nan, 1, 0, 0, 1, 0, 1, 0.07, nan],
    ]
    for given in (table, table_of_frame(pd.read_csv(table.source))):
        assert_array_equal(encoding.encode(given).values, expected)
