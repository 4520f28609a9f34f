import openpyxl
import pytest

from proxygp.tables import Encoding, ReadOptions, read_table


@pytest.fixture
def table_of(tmp_path):
    """Saves text, bytes or a worksheet's rows as a file, and reads it."""

    def read(content, **options):
        if isinstance(content, list):
            path, book = tmp_path / "table.xlsx", openpyxl.Workbook()
            for row in content:
                book.active.append(row)
            book.save(path)
        else:
            path = tmp_path / "table.csv"
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, ReadOptions(**options))

    return read


@pytest.fixture
def encoding_of(table_of):
    """The encoding of all a file's columns, as a model file would hand it back."""

    def infer(content, **options):
        table = table_of(content, **options)
        return Encoding.from_dict(Encoding.infer(table, table.names).to_dict())

    return infer


@pytest.fixture
def values_of(table_of):
    def encode(content, **options):
        table = table_of(content, **options)
        return Encoding.infer(table, table.names).encode(table).values

    return encode
