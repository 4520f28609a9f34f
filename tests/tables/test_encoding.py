import json
from datetime import date

import numpy as np
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from proxygp.errors import InputError
from proxygp.tables import Encoding

TRAINING = "Air temp,site,y\n1.5,north,10\n2.5,south,20\n3.5,north,30\n"
# Released model files hold this. Add a case for a new version; never edit this one.
VERSION_1 = {
    "version": 1,
    "width": 3,
    "columns": [
        {"kind": "number", "position": 0, "name": "x", "decimal": "."},
        {
            "kind": "date",
            "position": 1,
            "name": "day",
            "unit": "months",
            "origin": "2024-01-15",
            "day_of_month": 15,
            "day_first": None,
            "date_format": None,
        },
        {"kind": "category", "position": 2, "name": "code", "levels": ["3", "7"]},
    ],
}


@pytest.fixture
def encoding(table_of):
    return Encoding.infer(table_of(TRAINING), ["Air temp", "site"])


def test_categories_become_indicators_with_a_note(table_of, encoding):
    assert encoding.columns == ["Air temp", "site"]
    assert encoding.names == ["Air temp", "site=north", "site=south"]
    assert encoding.sources == ["Air temp", "site", "site"]
    assert "2 indicators" in encoding.notes[0]
    values = encoding.encode(table_of(TRAINING)).values
    assert_array_equal(values, [[1.5, 1, 0], [2.5, 0, 1], [3.5, 1, 0]])


@pytest.mark.parametrize(
    "content",
    [
        "Air temp,site\n4.5,south\n",
        "remark,SITE,air_temp\nfine,South,4.5\n",
        "site;y;Air temp\nsouth;;4,5\n",
        [["site", "Air temp"], ["south", 4.5]],
        "4.5,south\n",
        "4.5,south,40\n",
    ],
)
def test_one_row_in_any_arrangement(table_of, encoding, content):
    assert_array_equal(encoding.encode(table_of(content)).values, [[4.5, 0, 1]])


def test_incomplete_rows_stay_in_place_and_are_counted(table_of, encoding):
    encoded = encoding.encode(table_of("Air temp,site\n,north\n2,south\n3,west\n4,NA\n"))
    assert_array_equal(encoded.values, [[nan, 1, 0], [2, 0, 1], [3, nan, nan], [4, nan, nan]])
    assert "'west' in 1 row (line 4)" in encoded.notes[0]
    assert "3 of 4 rows (lines 2, 4, 5)" in encoded.notes[1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("Air tmp,site\n1,north\n", "no column 'Air temp'. Did you mean 'Air tmp'"),
        ("Air temp,site\nwarm,north\n", "line 2, column 'Air temp': 'warm'"),
        ("1,2,3,4\n", "cannot be matched by position"),
        ("Air temp:site\n1:north\n", "set read.separator"),
    ],
)
def test_files_that_do_not_fit_are_refused(table_of, encoding, content, cause):
    with pytest.raises(InputError, match=cause):
        encoding.encode(table_of(content))


def test_a_model_without_names_matches_by_position(table_of):
    encoding = Encoding.infer(table_of("9 1 2\n8 3 4\n"), ["1", "2"])
    for content in ("7 5 6\n", "5 6\n", "a b\n5 6\n"):
        assert_array_equal(encoding.encode(table_of(content)).values, [[5, 6]])


def test_a_model_of_arrays_matches_by_name(table_of):
    encoded = Encoding.numeric(["a", "b"]).encode(table_of("b,a\n1,2\n"))
    assert_array_equal(encoded.values, [[2, 1]])


def test_codes_can_be_declared_categories(table_of, encoding_of):
    encoding = encoding_of("code\n3\n7\n3\n", categories=["code"])
    assert_array_equal(encoding.encode(table_of("code\n7.0\n")).values, [[0, 1]])


def test_identifiers_are_refused_and_empty_columns_left_out(table_of):
    table = table_of("id,x,blank\n" + "".join(f"S{row},{row},\n" for row in range(12)))
    with pytest.raises(InputError, match=r"'id'.*identifier"):
        Encoding.infer(table, table.names)
    encoding = Encoding.infer(table, ["x", "blank"])
    assert encoding.columns == ["x"]
    assert "'blank' has no values" in encoding.notes[0]


def test_targets_are_named_once(table_of):
    table = table_of(TRAINING)
    assert_array_equal(Encoding.infer_targets(table, [-1]).encode(table).values, [[10], [20], [30]])
    for columns, cause in [(["site", "y"], "only target"), (["y", 2], "twice"), ([], "No target")]:
        with pytest.raises(InputError, match=cause):
            Encoding.infer_targets(table, columns)


def test_the_stored_form_is_plain_data(table_of):
    rows = [["x", "day", "code"], [1.5, date(2024, 1, 15), 3], [2.5, date(2024, 3, 15), 7]]
    table = table_of(rows, categories=["code"])
    stored = Encoding.infer(table, table.names).to_dict()
    assert stored == json.loads(json.dumps(stored)) == VERSION_1
    assert {type(level) for level in stored["columns"][2]["levels"]} == {str}


def test_version_1_still_opens(table_of):
    encoded = Encoding.from_dict(VERSION_1).encode(table_of("code,day,x\n7,2024-06-15,2\n"))
    assert_array_equal(encoded.values, [[2, 5, 0, 1]])


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"version": 2}, "newer"), ({"columns": [{}]}, "damaged"), ({"columns": "x"}, "damaged")],
)
def test_unusable_stored_forms_are_refused(change, cause):
    with pytest.raises(InputError, match=cause):
        Encoding.from_dict(VERSION_1 | change)


@pytest.mark.parametrize("options", [{}, {"categories": ["A"]}])
def test_a_factor_of_signs_uses_every_row(values_of, options):
    values = values_of("A,B,y\n-,-,1\n+,-,2\n-,0,3\n+,+,4\n-,,5\n", **options)
    assert_array_equal(values[:, :2], [[0, 1], [1, 0], [0, 1], [1, 0], [0, 1]])
    assert_array_equal(values[:, 2:5], [[0, 1, 0], [0, 1, 0], [0, 0, 1], [1, 0, 0], [nan] * 3])


def test_a_dash_among_other_values_is_a_gap(values_of):
    assert_array_equal(values_of("a,b\n1,x\n-,-\n2,y\n")[1], [nan] * 3)


def test_case_is_a_slip_in_words_in_training_as_in_prediction(table_of, encoding_of):
    encoding = encoding_of("site\nNORTH\nnorth\nnorth\nsouth\n")
    assert encoding.names == ["site=north", "site=south"]
    assert_array_equal(encoding.encode(table_of("site\nNORTH\nNorth\n")).values, [[1, 0]] * 2)


def test_case_tells_codes_and_declared_categories_apart(encoding_of):
    assert encoding_of("gene\nAA\nAa\naa\n").parts[0].levels == ["AA", "Aa", "aa"]
    assert encoding_of("gene\nAaBb\naabb\n", categories=["gene"]).names[1] == "gene=aabb"


def test_declared_gaps_are_found_however_written_and_are_remembered(table_of, encoding_of):
    content = "a;b;site\n-200,00;1;x\n1,5;<LOD;-200\n2,5;-200;y\n"
    encoding = encoding_of(content, missing=["-200", "<LOD"])
    expected = [[nan, 1, 1, 0], [1.5, nan, nan, nan], [2.5, nan, 0, 1]]
    assert_array_equal(encoding.encode(table_of(content)).values, expected)


def test_a_region_called_na_is_kept_once_declared(table_of, encoding_of):
    text = "region,code\nNA,1\nEU,NA\n,2\nNA,1\n"
    table = table_of(text)
    assert "read.categories" in Encoding.infer(table, ["region"]).notes[-1]
    encoding = encoding_of(text, categories=["region", "code"])
    assert encoding.names == ["region=EU", "region=NA", "code=1", "code=2"]
    np.testing.assert_array_equal(encoding.encode(table).values[:, 1], [1, 0, np.nan, 1])
