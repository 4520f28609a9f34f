"""`transitions.csv`, which every run writes, and the logs that another may start from."""

import os
import re
import warnings
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Union
from zipfile import BadZipFile

import numpy as np
import torch
from numpy.lib.npyio import NpzFile
from torch import Tensor

from proxygp.control.data.experience import Transitions
from proxygp.control.data.intake import ABSURD, LARGEST
from proxygp.control.task.task import Task
from proxygp.errors import InputError, about
from proxygp.rows import numbered
from proxygp.storage import PathLike, user_path, write_atomically

if TYPE_CHECKING:
    from pandas import DataFrame

    from proxygp.tables import Table

Logged: TypeAlias = Union[PathLike, "DataFrame", Mapping[str, Any]]

_LONG_FILE_BYTES, _ROWS_AT_ONCE = 2**20, 500
_ENTRY = re.compile(r"((next.)?state|action|disturbance).\d+", re.IGNORECASE)


def write_transitions(path: PathLike, task: Task, transitions: Transitions) -> None:
    """Numbers are written in full, so that reading them back loses nothing.

    Steps that lack a reading are left out.
    """

    def lines() -> Iterator[str]:  # a wide state's text is far larger than its numbers
        yield ",".join(["episode", *_columns(task)]) + "\n"
        for first in range(0, transitions.size, _ROWS_AT_ONCE):
            some = transitions.take(slice(first, first + _ROWS_AT_ONCE)).whole()
            for episode, *numbers, terminated in torch.column_stack(some).tolist():
                yield ",".join(map(repr, (int(episode), *numbers, int(terminated)))) + "\n"

    write_atomically(path, lines())


def read_transitions(data: Logged, task: Task) -> Transitions:
    with about("data"):
        table = _table(data, task)
        size, notes = task.observations.size, list(table.notes)
        inputs = task.actions.columns + task.disturbances
        names = _names(table, _columns(task), notes)
        values = torch.stack([_numbers(table, name, name == names[-1], notes) for name in names], 1)
        states, actions, rewards, after, ended = values.split([size, inputs, 1, size, 1], 1)
        if len(outside := task.actions.outside(actions[:, : task.actions.columns]).nonzero()):
            row, column = outside[0].tolist()
            problem = f"is outside the action space, {task.actions}."
            raise table.bad_cell(names[size + column], row, problem)
        _refuse_absurd(table, names, values, size + inputs)
        last = ended[:, 0] > 0
        if truncated := table.named("truncated"):
            last |= _numbers(table, truncated, True, notes) > 0
    if labels := table.named("episode"):
        episodes = torch.from_numpy(np.unique(list(table.cells[labels]), return_inverse=True)[1])
    else:
        episodes = (last.cumsum(0) - last.long()) * bool(truncated)
    logged = Transitions(0 * ended[:, 0], states, actions, rewards[:, 0], after, ended[:, 0])
    real = ~_resetting_steps(logged, last, notes)
    logged = _without_resets(logged.take(real), episodes[real], notes)
    for note in notes:
        warnings.warn(f"data={table.source}: {note}", stacklevel=2)
    return logged


def _columns(task: Task) -> list[str]:
    states = [f"state_{i}" for i in range(task.observations.size)]
    actions = [f"action_{i}" for i in range(task.actions.columns)]
    actions += [f"disturbance_{i}" for i in range(task.disturbances)]
    return [*states, *actions, "reward", *(f"next_{name}" for name in states), "terminated"]


def _table(data: Logged, task: Task) -> "Table":
    import pandas as pd  # late, since most agents read no table

    from proxygp.tables import read_table, table_of_frame

    if isinstance(data, pd.DataFrame):
        return table_of_frame(data, "the frame")
    if isinstance(data, Mapping):
        return table_of_frame(pd.DataFrame(_d4rl_columns(data, task)), "the mapping")
    if not isinstance(data, str | os.PathLike):
        raise InputError(f"Give a file, a data frame or a mapping, not a {type(data).__name__}.")
    if user_path(data).suffix.lower() != ".npz":
        return _long_plain_table(user_path(data), task) or read_table(data)
    try:
        with user_path(data).open("rb") as file, NpzFile(file) as stored:  # it unpickles nothing
            columns = _d4rl_columns(stored, task)
    except InputError:
        raise
    except (OSError, ValueError, BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot read {data} as an archive of numeric arrays: {error}") from None
    return table_of_frame(pd.DataFrame(columns), str(data))


def _long_plain_table(path: Path, task: Task) -> "Table | None":
    """A long file that is just as runs write them. Arrow reads it several times as fast."""
    from pyarrow import csv

    from proxygp.tables import table_of_frame

    types = dict.fromkeys(["episode", *_columns(task)], "float64")
    options = csv.ParseOptions(ignore_empty_lines=False), csv.ConvertOptions(column_types=types)
    try:
        if path.stat().st_size < _LONG_FILE_BYTES:
            return None
        frame = csv.read_csv(path, csv.ReadOptions(use_threads=False), *options).to_pandas()
    except (OSError, ValueError):
        return None
    if list(frame) != list(types) or frame.empty or frame.isna().any(axis=None):
        return None
    lines = list(range(2, len(frame) + 2))
    return replace(table_of_frame(frame, str(path)), lines=lines, unit="line")


def _d4rl_columns(arrays: Mapping[str, Any], task: Task) -> dict[str, np.ndarray]:
    size, parts = task.observations.size, list[np.ndarray]()
    widths = {"observations": size, "actions": task.actions.columns}
    widths |= {"disturbances": task.disturbances} if task.disturbances else {}
    widths |= {"rewards": 1, "next_observations": size, "terminals": 1}
    if absent := [key for key in widths if key not in arrays]:
        raise InputError(
            f"There is no array {absent[0]!r}. Give {', '.join(widths)}, and optionally timeouts."
        )
    for key, width in (widths | ({"timeouts": 1} if "timeouts" in arrays else {})).items():
        given = arrays[key]
        try:
            part = None if isinstance(given, Mapping) else np.array(given, np.float64, ndmin=1)
        except (TypeError, ValueError):
            raise InputError(f"{key} must be an array of numbers, with a row a step.") from None
        if part is None or (key.endswith("observations") and part.size != len(part) * size):
            with about(key):  # as the environment gave them
                part = task.observations.states(given).numpy()
        rows = len(parts[0] if parts else part)
        if len(part) != rows or part.size != rows * width:
            raise InputError(f"{key} has the shape {part.shape}, and needs {(rows, width)}.")
        parts.append(part.reshape(rows, width))
    return dict(zip([*_columns(task), "truncated"], np.hstack(parts).T, strict=False))


def _names(table: "Table", columns: list[str], notes: list[str]) -> list[str]:
    """The columns as the table spells them. A further entry shows a log of another task."""
    found = {column: table.named(column) for column in (*columns, "episode", "truncated")}
    others = [name for name in table.names if name not in found.values()]
    for problem, names in (
        ("lacks the column", [column for column in columns if found[column] is None]),
        ("has the unknown column", [name for name in others if _ENTRY.fullmatch(name)]),
    ):
        if names:
            raise InputError(
                f"{table.source} {problem} {names[0]!r}. This environment's transitions have the "
                f"columns {', '.join(columns)}, and optionally episode and truncated."
            )
    if others:
        notes.append(f"These columns are not used: {', '.join(map(repr, others))}.")
    return [str(found[column]) for column in columns]


def _numbers(table: "Table", name: str, is_flag: bool, notes: list[str]) -> Tensor:
    from proxygp.tables.columns import FlagColumn, NumberColumn

    values, more = (FlagColumn if is_flag else NumberColumn)(name).encode(table, name)
    numbers = torch.from_numpy(values[:, 0])
    notes += more
    if len(wrong := (numbers * (1 - numbers) != 0 if is_flag else numbers.isnan()).nonzero()):
        problem = f"is not {'0 or 1' if is_flag else 'a number'}. Correct or remove the line."
        raise table.bad_cell(name, int(wrong[0]), problem)
    return numbers


def _refuse_absurd(table: "Table", names: list[str], values: Tensor, reward: int) -> None:
    sizes = values.abs()
    sizes[:, reward] *= 1 - values[:, -1]  # an ending's reward may dwarf the others
    usual = sizes.kthvalue(max(1, int(0.9 * len(sizes))), 0).values.clamp_min(1)
    if len(wrong := ((sizes > ABSURD * usual) | (values.abs() > LARGEST)).nonzero()):
        row, column = wrong[0].tolist()
        problem = "would drown the column's other values. Correct or remove the line."
        raise table.bad_cell(names[column], row, problem)


def _resetting_steps(logged: Transitions, last: Tensor, notes: list[str]) -> Tensor:
    """Vector environments reset on the step after an episode's last, and pay nothing for it."""
    follows = last.roll(1) & (logged.states == logged.next_states.roll(1, 0)).all(1)
    follows[0] = False
    moves, unpaid = (logged.next_states - logged.states).abs(), logged.rewards == 0
    resets, usual = follows & ~last & unpaid, ~follows & ~last
    if (usual & unpaid).any():  # a real first step may pay nothing too
        resets &= (moves > moves[usual].amax(0)).any(1)
    if resets.any():
        notes.append(f"{int(resets.sum())} steps only reset the environment, and are left out.")
    return resets


def _without_resets(logged: Transitions, episodes: Tensor, notes: list[str]) -> Transitions:
    """Environments that reset themselves show the next episode's start in place of the last state.

    That step is lost. If it was an ending, the step before it stands in, with its reward.
    """
    before, after = numbered(torch.cat([logged.states, logged.next_states])).chunk(2)
    goes_on = torch.isin(after, before)
    within = torch.isin(after * logged.size + episodes, before * logged.size + episodes)
    inner = within & (logged.terminated == 0)
    if not inner.any():
        return logged
    moves = (logged.next_states - logged.states).abs()
    leaps = (moves > moves[inner].amax(0)).any(1)
    if not (goes_on & leaps).any():
        return logged
    lost = ~inner & (goes_on | leaps)
    rewards, ended = logged.rewards.clone(), logged.terminated.clone()
    for row in (lost & (ended > 0)).nonzero()[:, 0]:
        earlier = (after == before[row]) & ~lost
        rewards[earlier], ended[earlier] = logged.rewards[row], 1
    notes.append(
        f"{int(lost.sum())} episodes end with the next one's first state as next_state. Those "
        "steps are left out, and an ending among them counts from the step before. Log the true "
        'last observation, such as info["final_obs"], to keep them.'
    )
    return logged._replace(rewards=rewards, terminated=ended).take(~lost)
