"""Random tables, saved in random ways, come back as the values that they were made from."""

import csv
import io
import random
from datetime import date, timedelta

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from proxygp.errors import InputError
from proxygp.tables import Encoding, render_csv

LEVELS = ["Genève", 'the "old" mill', "up, north", "x;y"]
ORIGIN = date(2023, 1, 20)


def random_column(rng, kind, count):
    """The cells, and the encoded columns that they stand for."""
    if kind == "category":
        cells = rng.choices(LEVELS, k=count)
        return cells, [[cell == level for cell in cells] for level in sorted(set(cells))]
    if kind == "date":
        days = [0, 1, *rng.choices(range(900), k=count - 2)]
        return [ORIGIN + timedelta(day) for day in days], [days]
    cells = [round(rng.gauss(0, 10 ** rng.randint(0, 5)), rng.choice([1, 2])) for _ in range(count)]
    if kind == "gappy":
        cells[rng.randrange(count)] = None
    return cells, [[np.nan if cell is None else cell for cell in cells]]


def random_table(rng):
    count = rng.randint(3, 25)
    kinds = ["number", *rng.choices(["number", "gappy", "date", "category"], k=rng.randint(1, 4))]
    rng.shuffle(kinds)
    columns, expected = zip(*(random_column(rng, kind, count) for kind in kinds), strict=True)
    names = [f"{kind} é{index}" for index, kind in enumerate(kinds)]
    return names, [list(row) for row in zip(*columns, strict=True)], np.vstack(expected).T


def saved(rng, names, rows):
    """A file's content, and the line of each row in it."""
    title = rng.choice([[], [["Results"]], [["Results"], ["Operator:", "Kim"], []]])
    footer = rng.choice([[], [[], ["Source: our own measurements"]]])
    gap = rng.randrange(1, len(rows))
    grid = [*title, names, *rows[:gap], [], *rows[gap:], *footer]
    lines = [len(title) + 2 + index + (index >= gap) for index in range(len(rows))]
    if rng.random() < 0.15:
        return grid, lines
    separator, mark = rng.choice(",;\t| "), rng.choice(".,")
    date_format = rng.choice(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y"])
    missing = "NA" if separator == " " else rng.choice(["", "NA", "?"])

    def spelled(cell):
        if isinstance(cell, date):
            return cell.strftime(date_format)
        if isinstance(cell, float):
            return str(cell).replace(".", mark)
        return missing if cell is None else cell

    text = io.StringIO()
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    ending = rng.choice(["\n", "\r\n"])
    writer = csv.writer(text, delimiter=separator, lineterminator=ending, quoting=quoting)
    writer.writerows(map(spelled, row) for row in grid)
    return text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])), lines


@pytest.mark.parametrize("seed", range(100))
def test_values_survive_saving_reading_and_writing(table_of, seed):
    rng = random.Random(seed)
    names, rows, expected = random_table(rng)
    content, lines = saved(rng, names, rows)
    table = table_of(content)
    assert (table.names, table.lines) == (names, lines)
    encoding = Encoding.from_dict(Encoding.infer(table, names).to_dict())
    assert_array_equal(encoding.encode(table).values, expected)
    written = table_of(render_csv(table, {"y_mean": np.zeros(len(table))}))
    assert_array_equal(encoding.encode(written).values, expected)


@pytest.mark.parametrize("seed", range(50))
def test_a_stray_word_anywhere_is_found(values_of, seed):
    rng = random.Random(seed)
    names, rows, _ = random_table(rng)
    row = rng.choice([0, len(rows) - 1, rng.randrange(len(rows))])
    column = next(index for index, name in enumerate(names) if name.startswith("number"))
    rows[row][column] = "oops"
    content, lines = saved(rng, names, rows)
    with pytest.raises(InputError, match=f" {lines[row]}, column '{names[column]}': 'oops'"):
        values_of(content)
