"""Users' tables: read from files, encoded as numbers, and written back with results."""

from proxygp.tables.cells import safe_text
from proxygp.tables.encoding import Encoding
from proxygp.tables.frames import table_of_frame
from proxygp.tables.options import ReadOptions
from proxygp.tables.reading import read_table
from proxygp.tables.table import Table
from proxygp.tables.writing import render_csv

__all__ = [
    "Encoding",
    "ReadOptions",
    "Table",
    "read_table",
    "render_csv",
    "safe_text",
    "table_of_frame",
]
