"""`transitions.csv`: what every run writes, and what another may start from."""

import csv
import math
from pathlib import Path

import torch

from proxygp.control.data.experience import Transitions
from proxygp.control.task.task import Task
from proxygp.errors import InputError
from proxygp.storage import PathLike, write_atomically

_FLAGS = {"true": 1.0, "false": 0.0}


def write_transitions(path: PathLike, task: Task, transitions: Transitions) -> None:
    """Numbers are written in full, so that reading them back loses nothing."""
    lines = [",".join(["episode", *_columns(task)])]
    for episode, *numbers, terminated in torch.column_stack(transitions).tolist():
        lines.append(",".join(map(repr, (int(episode), *numbers, int(terminated)))))
    write_atomically(path, "\n".join(lines) + "\n")


def read_transitions(path: PathLike, task: Task) -> Transitions:
    try:
        with Path(path).open(newline="", encoding="utf-8-sig") as file:
            reader = csv.reader(file)
            lines = [(reader.line_num, cells) for cells in reader if cells]
    except (OSError, UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"Cannot read data={path} as a CSV file: {error}") from None
    if len(lines) < 2:
        raise InputError(f"data={path} holds no transitions. Give a run's transitions.csv.")
    header, columns = [name.strip() for name in lines.pop(0)[1]], _columns(task)
    _check_header(path, header, columns)

    rows = []
    for line, cells in lines:
        where = f"data={path}, line {line}"
        if len(cells) != len(header):
            raise InputError(f"{where}: it has {len(cells)} cells for {len(header)} columns.")
        named = dict(zip(header, cells, strict=True))
        rows.append([_number(where, name, named[name]) for name in columns])
    size = task.observations.size
    states, actions, rewards, after, ended = torch.tensor(rows, dtype=torch.float64).split(
        [size, task.actions.columns, 1, size, 1], 1
    )
    if len(outside := task.actions.outside(actions).nonzero()):
        row, column = outside[0].tolist()
        raise InputError(
            f"data={path}, line {lines[row][0]}, column action_{column}: "
            f"{actions[row, column]:g} is outside the action space, {task.actions}."
        )
    return Transitions(torch.zeros(len(rows)), states, actions, rewards[:, 0], after, ended[:, 0])


def _columns(task: Task) -> list[str]:
    states = [f"state_{i}" for i in range(task.observations.size)]
    actions = [f"action_{i}" for i in range(task.actions.columns)]
    return [*states, *actions, "reward", *(f"next_{name}" for name in states), "terminated"]


def _check_header(path: PathLike, header: list[str], columns: list[str]) -> None:
    for problem, names in (
        ("lacks the column", [name for name in columns if name not in header]),
        ("has the unknown column", [n for n in header if n not in (*columns, "episode")]),
        ("repeats the column", [name for name in header if header.count(name) > 1]),
    ):
        if names:
            raise InputError(
                f"data={path}, line 1: it {problem} {names[0]!r}. This environment's transitions "
                f"have the columns {', '.join(columns)}, and optionally episode."
            )


def _number(where: str, column: str, cell: str) -> float:
    is_flag = column == "terminated"
    try:
        value = float(cell)
    except ValueError:
        value = _FLAGS.get(cell.strip().lower(), math.nan) if is_flag else math.nan
    if not math.isfinite(value) or (is_flag and value not in (0, 1)):
        expected = "0 or 1" if is_flag else "a finite number"
        raise InputError(
            f"{where}, column {column}: {cell!r} is not {expected}. Correct or remove the line."
        )
    return value
