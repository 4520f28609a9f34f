import io
import zipfile

import pytest

from proxygp.errors import InputError
from proxygp.tables import limits, read_table


def test_a_million_rows_of_twenty_columns_are_allowed():
    limits.check_size(rows=1_000_001, columns=20, cells=20_000_020)


def test_a_large_file_is_refused_unread(tmp_path):
    path = tmp_path / "large.csv"
    with path.open("wb") as file:
        file.truncate(limits.FILE_BYTES + 1)
    with pytest.raises(InputError, match="larger than 256 MiB"):
        read_table(path)


@pytest.mark.parametrize(
    ("line", "count", "cause"),
    [
        ("1\n", limits.ROWS + 1, "2,000,000 rows"),
        ("1,", limits.COLUMNS + 1, "2,000 columns"),
        ("1,", limits.LINE_CHARACTERS, "characters"),
    ],
)
def test_text_past_a_limit_is_refused(table_of, line, count, cause):
    with pytest.raises(InputError, match=f"{cause}, the limit"):
        table_of(line * count)


def test_too_many_cells_are_refused_before_the_end(table_of, monkeypatch):
    monkeypatch.setattr(limits, "CELLS", 5000)
    with pytest.raises(InputError, match="5,000 cells"):
        table_of("1,2,3\n\n" * 2000 + '"never closed')
    with pytest.raises(InputError, match="5,000 cells"):
        table_of([{1: 1, 1000: 2}] * 6)


def test_a_zip_bomb_is_refused_unopened(table_of, monkeypatch):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(limits.SMALL_WORKBOOK_BYTES + 1))
    with pytest.raises(InputError, match="200 times its size"):
        table_of(file.getvalue())
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 2**20)
    with pytest.raises(InputError, match="unpacks to more than 1 MiB"):
        table_of(file.getvalue())


def test_encoding_past_a_limit_is_refused(values_of, monkeypatch):
    with pytest.raises(InputError, match="limit of 100 categories"):
        values_of("site\n" + "".join(f"S{row % 101}\n" for row in range(400)))
    monkeypatch.setattr("proxygp.tables.encoding.ENCODED_VALUES", 5)
    with pytest.raises(InputError, match="more than 5 values"):
        values_of("site\nA\nB\nC\n")
