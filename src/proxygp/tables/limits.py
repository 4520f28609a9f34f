"""Size limits, which keep a mistaken file from exhausting memory. See docs/table-files.md."""

from proxygp.errors import InputError

FILE_BYTES = 256 * 2**20
UNPACKED_BYTES = 512 * 2**20
# Real workbooks unpack to under 50 times their size. Small ones are harmless at any ratio.
PACKING_RATIO = 200
SMALL_WORKBOOK_BYTES = 16 * 2**20
LINE_CHARACTERS = 2**22
ROWS = 2_000_000
COLUMNS = 2_000
CELLS = 25_000_000
CATEGORIES = 100
ENCODED_VALUES = 100_000_000


def check_packing(packed: int, unpacked: int) -> None:
    if unpacked > UNPACKED_BYTES:
        limit = f"{UNPACKED_BYTES // 2**20} MiB"
    elif unpacked > max(SMALL_WORKBOOK_BYTES, PACKING_RATIO * packed):
        limit = f"{PACKING_RATIO} times its size"
    else:
        return
    raise InputError(
        f"The workbook unpacks to more than {limit}, the limit. "
        "Save the sheet that you need as CSV."
    )


def check_size(rows: int = 0, columns: int = 0, cells: int = 0) -> None:
    if rows > ROWS:
        raise InputError(f"More than {ROWS:,} rows, the limit. Use a sample of the rows.")
    if columns > COLUMNS:
        raise InputError(f"More than {COLUMNS:,} columns, the limit. Keep only those you need.")
    if cells > CELLS:
        raise InputError(f"More than {CELLS:,} cells, the limit. Use fewer rows or columns.")
