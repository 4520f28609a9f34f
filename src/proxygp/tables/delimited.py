"""Text to cells: finding the separator and splitting on it."""

import csv
import math
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice

from proxygp.errors import InputError
from proxygp.tables.cells import DATE, MISSING_VALUE, is_value
from proxygp.tables.layout import WHITESPACE, Grid, Row
from proxygp.tables.limits import LINE_CHARACTERS, check_size
from proxygp.tables.messages import located
from proxygp.tables.options import ReadOptions

_DELIMITERS = ",;\t|"
_ONE_COLUMN = "\x1f"  # stands in for the separator of a file that has none
_SPACES = re.compile(r"[^\S\xa0\u2009\u202f]+")
_SAMPLE_LINES = 300
_SAMPLE_CHARACTERS = 100_000


def split_text(text: str, options: ReadOptions) -> Grid:
    check_size(rows=text.count("\n"))
    lines = text.removesuffix("\n").split("\n")
    if max(map(len, lines)) > LINE_CHARACTERS:
        raise InputError(
            f"A line has more than {LINE_CHARACTERS:,} characters, the limit. "
            "Save the table with one row on each line."
        )
    separator, skipped = options.separator, 0
    if declared := re.fullmatch(r'"?sep=([^\w"])"?[,; ]*', lines[0], re.IGNORECASE):
        separator, skipped = separator or declared[1], 1
        del lines[0]
    separator = separator or _detect_separator(lines, options.decimal)

    grid = Grid([], [], separator)
    spanning, cells = [], 0
    for start, end, row in _records(lines, separator, skipped):
        cells += len(row)
        # Once titles no longer sway the average, the rows so far foretell the total.
        check_size(columns=len(row), cells=cells * len(lines) // max(end, 1000))
        if end > start:
            spanning.append(start)
        grid.rows.append(row)
        grid.lines.append(start)
    if spanning:
        grid.notes.append(f"Quoted text runs over a line break on {located('line', spanning)}.")
    return grid


def _records(lines: list[str], separator: str, skipped: int) -> Iterator[tuple[int, int, Row]]:
    """Each record with its first and last line number."""
    # The added line makes a quote left open at the very end span lines like any other.
    source = chain((_prepared(line, separator) for line in lines), ["\n"])
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True)
    done = 0
    try:
        for cells in reader:
            if done == len(lines):
                return
            if reader.line_num > done + 1:
                # Sloppy quoting is harmless within a line, but across lines it swallows rows.
                record = [_prepared(line, separator) for line in lines[done : reader.line_num]]
                list(csv.reader(record, delimiter=separator, skipinitialspace=True, strict=True))
            if separator == WHITESPACE and cells[:1] == ["#"]:
                cells[:2] = [" ".join(cells[:2])]
            yield skipped + done + 1, skipped + reader.line_num, tuple(map(str.strip, cells))
            done = reader.line_num
    except csv.Error:
        raise InputError(
            f'Line {skipped + done + 1} opens a quote (") that is not properly closed, or has a '
            f"cell of more than {csv.field_size_limit():,} characters. Correct that line."
        ) from None


def _prepared(line: str, separator: str) -> str:
    if separator == WHITESPACE:
        # A no-break space groups thousands, and str.split would cut there.
        cells = line.split() if line.isascii() else _SPACES.split(line.strip())
        return " ".join(cells) + "\n"
    return "\n" if line.isspace() else line + "\n"


def _detect_separator(lines: list[str], decimal: str | None) -> str:
    """csv.Sniffer is misled by titles and decimal commas, so each candidate is tried and scored."""
    sample, size = [], 0
    for line in islice(filter(str.strip, lines), _SAMPLE_LINES):
        sample.append(line[:_SAMPLE_CHARACTERS])
        if (size := size + len(line)) > _SAMPLE_CHARACTERS and len(sample) >= 10:
            break
    if len(sample) > 1 and all(DATE.fullmatch(line.strip()) for line in sample[1:]):
        return _ONE_COLUMN  # the spaces and commas are the dates' own
    splits = {mark: [_cells(line, mark) for line in sample] for mark in _DELIMITERS + WHITESPACE}
    scores = {mark: _score(rows, mark) for mark, rows in splits.items()}
    if scores[best := max(scores, key=scores.__getitem__)] == -math.inf:
        return _ONE_COLUMN
    # One name above cells like "1,5" or "1 234" heads a single column.
    rows = splits[best]
    cut = [line for line, row in zip(sample, rows, strict=True) if len(row) > 1]
    single = best == decimal or (len(rows[0]) == 1 and not is_value(rows[0][0]))
    return _ONE_COLUMN if single and all(is_value(line.strip()) for line in cut) else best


def _cells(line: str, separator: str) -> list[str]:
    reader = csv.reader([_prepared(line, separator)], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in next(reader)]


def _score(rows: list[list[str]], separator: str) -> float:
    """High if rows come out equally long and cells come out clean."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    regular = [row for row in rows if len(row) == width]
    cells = [cell for row in regular for cell in row if cell not in MISSING_VALUE]
    if not cells or len(regular) <= sum(len(row) == 1 and is_value(row[0]) for row in rows):
        return -math.inf
    words = [cell for cell in cells if not is_value(cell)]
    evenness, values = len(regular) / len(rows), 1 - len(words) / len(cells)
    unsplit = sum(any(mark in word for mark in _DELIMITERS) for word in words) / len(cells)
    # A wrong separator, such as a decimal comma, rarely cuts the header to the same width.
    headed = any(not any(map(is_value, row)) for row in regular)
    score = evenness + values - unsplit + 0.25 * headed
    if separator != WHITESPACE:
        return score if values or evenness >= 0.5 else -math.inf
    # Spaces also occur inside text, so they need more evidence and lose ties.
    return score - 0.1 if values > 0.5 or (values and (evenness == 1 or headed)) else -math.inf
