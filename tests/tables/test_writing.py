import csv
import io

import numpy as np
import pytest

from proxygp.tables import render_csv, safe_text


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\tx", "＝1", '"=1"'])
def test_formulas_are_defused(text):
    assert safe_text(text).startswith("'")


@pytest.mark.parametrize("text", ["-1.5", "+2e-3", "a=b", "north-east", ""])
def test_harmless_text_is_unchanged(text):
    assert safe_text(text) == text


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_no_cell_is_a_formula_under_any_separator(table_of, separator):
    table = table_of('=name,x\n"a;=1",1\n"b\t@2",2\n"c\n+D1",3\n"d,=1",4\n=HYPERLINK(A1),5\n')
    text = render_csv(table, {"@y_mean": np.arange(5.0)})
    cells = [cell for row in csv.reader(io.StringIO(text), delimiter=separator) for cell in row]
    assert not [cell for cell in cells if cell.startswith(("=", "+", "-", "@"))]


def test_guarded_text_is_read_back_as_it_was(table_of):
    table = table_of('=name,x\n-OH,1\n"a;=1",2\n\'tis,3\n@home,4\n')
    assert table_of(render_csv(table, {})).cells == {
        "=name": ["-OH", "a;=1", "'tis", "@home"],
        "x": ["1", "2", "3", "4"],
    }


def test_output_is_standard_csv_with_every_row(table_of):
    table = table_of("id;x;site\n007;-1,5;a, b\n008;NA;c\n")
    text = render_csv(table, {"y_mean": np.array([-0.25, np.nan])})
    assert text == 'id,x,site,y_mean\n007,-1.5,"a, b",-0.25\n008,,c,\n'


def test_chosen_rows_and_clashing_names(table_of):
    text = render_csv(table_of("x,score\n1,2\n3,4\n5,6\n"), {"score": np.array([9, 8])}, [2, 0])
    assert text == "x,score_input,score\n5,6,9\n1,2,8\n"


@pytest.mark.parametrize(
    ("codec", "mark"),
    [("utf-8-sig", "\ufeff"), ("cp1252", "\ufeff"), ("utf-16", "\ufeff"), ("utf-8", "")],
)
def test_accents_that_came_from_excel_go_back_with_a_byte_order_mark(table_of, codec, mark):
    text = "Höhe,A\n1,+\n2,-\n"
    assert render_csv(table_of(text.encode(codec)), {}) == mark + text
