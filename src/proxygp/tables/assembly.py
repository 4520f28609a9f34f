"""From a grid to a table: names, equally long rows, and a note for all that is left out."""

from collections import Counter
from collections.abc import Sequence

from proxygp.errors import InputError
from proxygp.tables.cells import is_value, tidy
from proxygp.tables.formulas import original_text
from proxygp.tables.grid import WHITESPACE, Grid, Row
from proxygp.tables.layout import Layout, find_layout
from proxygp.tables.messages import counted, listed, located, quoted
from proxygp.tables.options import ReadOptions
from proxygp.tables.table import Table


def assemble(source: str, raw: Grid, options: ReadOptions) -> Table:
    grid, empty = Grid([], [], raw.separator, list(raw.notes)), {}
    for line, row in zip(raw.lines, raw.rows, strict=True):
        if any(row):
            grid.rows.append(tuple(map(original_text, row)) if "'" in "".join(row) else row)
            grid.lines.append(line)
        else:
            empty[line] = row
    if not grid.rows:
        raise InputError("The file is empty.")

    layout = find_layout(grid, set(empty), options.header)
    header = None if layout.header is None else grid.rows[layout.header]
    rows, lines = grid.rows[layout.start : layout.stop], grid.lines[layout.start : layout.stop]
    if not rows:
        raise InputError(
            f"There are no data rows below the header ({quoted(', '.join(header or ()))}). "
            "If that is data, set read.header=false."
        )
    _note_margins(grid, layout)
    if options.header is None:
        _note_header(grid, layout)
    columns = _columns(grid, rows, lines, header, layout.width)
    named = _name_columns(grid, columns, header)

    top = lines[0] if layout.header is None else grid.lines[layout.start - 1]
    # With one column, a blank line is how a missing value is written; pandas writes "".
    if len(named) == 1:
        quoted_blanks = [line for line, row in empty.items() if row == ("",)]
        bottom = max([lines[-1], *quoted_blanks])
        ((name, cells),) = named.items()
        by_line = dict(zip(lines, cells, strict=True))
        by_line.update((line, "") for line in empty if top < line <= bottom)
        lines = sorted(by_line)
        named = {name: [by_line[line] for line in lines]}
        empty = {line: row for line, row in empty.items() if line not in by_line}
    # Blank lines around the table are not worth a mention, but anything that could be a row is.
    skipped = [line for line, row in empty.items() if line > top and (row or line < lines[-1])]
    if skipped:
        grid.notes.append(
            f"Skipped {counted(len(skipped), 'empty row')} ({located(grid.unit, skipped)})."
        )
    return Table(
        source=source,
        cells=named,
        lines=lines,
        notes=grid.notes,
        has_header=header is not None,
        unit=grid.unit,
        separator=grid.separator,
        options=options,
    )


def _note_margins(grid: Grid, layout: Layout) -> None:
    top = layout.start if layout.header is None else layout.header
    margins = {
        "above the table": range(top),
        "below the header, as units": range(top + 1, layout.start),
        "below the table": range(layout.stop, len(grid.rows)),
    }
    for place, indices in margins.items():
        if indices:
            where = located(grid.unit, [grid.lines[index] for index in indices])
            texts = [" ".join(filter(None, grid.rows[index])) for index in indices]
            grid.notes.append(f"Skipped {where} {place}: {listed(texts, 3)}.")


def _note_header(grid: Grid, layout: Layout) -> None:
    """Where the choice of header could be wrong, say how to overrule it."""
    first = f"{grid.unit} {grid.lines[layout.start]}"
    if layout.header is None:
        fix = f"If {first} names them, set read.header=true."
        if layout.start and grid.separator == WHITESPACE:
            fix += (
                f" If line {grid.lines[layout.start - 1]} does, give it exactly "
                f"{counted(layout.width, 'name')}, with quotes around any that contain spaces."
            )
        grid.notes.append(f"There is no header, so columns are named by position, from 0. {fix}")
        return
    taken = f"{grid.unit.capitalize()} {grid.lines[layout.header]} is taken as the header."
    if layout.start > layout.header + 1:
        grid.notes.append(f"{taken} If the names are below it, delete it.")
    elif all(map(is_value, filter(None, grid.rows[layout.header]))):
        grid.notes.append(f"{taken} If it is data, set read.header=false.")


def _columns(
    grid: Grid, rows: list[Row], lines: list[int], header: Row | None, usual: int
) -> list[Sequence[str]]:
    """The rows transposed. Only empty cells past the last column may come and go."""
    if header is None:
        width = usual
        regular = [row for row in rows if len(row) == width]
        filled = (i for i in reversed(range(width)) if any(row[i] for row in regular))
    else:
        width = len(header)
        filled = (i for i in reversed(range(width)) if header[i])
    needed = next(filled, 0) + 1
    for index, row in enumerate(rows):
        if len(row) == width:
            continue
        if len(row) < needed or any(row[needed:]):
            raise _uneven_row(grid, row, lines[index], needed, header is not None)
        rows[index] = row[:needed] + ("",) * (width - needed)
    return [[row[index] for row in rows] for index in range(width)]


def _uneven_row(grid: Grid, row: Row, line: int, expected: int, headed: bool) -> InputError:
    fix = (
        "The row may be cut short: complete or delete it, writing NA for a missing value."
        if len(row) < expected
        else "Put quotes around any cell that contains the separator."
    )
    return InputError(
        f"Line {line} has {counted(len(row), 'cell')} where "
        f"{'the header has' if headed else 'other rows have'} {expected}: "
        f"{quoted((grid.separator or '').join(row))}. {fix} "
        f"If the separator is not {grid.separator!r}, set read.separator."
    )


def _name_columns(
    grid: Grid, columns: list[Sequence[str]], header: Row | None
) -> dict[str, Sequence[str]]:
    filled = [index for index, cells in enumerate(columns) if any(cells)]
    if header is None:
        # Position is such a column's only identity, so empty ones keep their place, except
        # for the margin of a worksheet.
        kept = list(range(filled[0] if grid.separator is None else 0, filled[-1] + 1))
        names = [str(position) for position in range(len(kept))]
    else:
        given = [tidy(name) for name in (header[0].removeprefix("# "), *header[1:])]
        kept = sorted({*filled, *(index for index, name in enumerate(given) if name)})
        names = [given[index] or f"unnamed_{position}" for position, index in enumerate(kept)]
        if invented := [name for name, index in zip(names, kept, strict=True) if not given[index]]:
            grid.notes.append(
                f"Columns with values but no name are called {listed(invented)}. If one only "
                "numbers the rows, leave it out of the inputs."
            )
    if dropped := len(columns) - len(kept):
        grid.notes.append(f"Skipped {counted(dropped, 'column')} with neither name nor values.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"The header repeats {listed(repeated)}. Give each column its own name, or set "
            "read.header=false if that row is data."
        )
    return {name: columns[index] for name, index in zip(names, kept, strict=True)}
