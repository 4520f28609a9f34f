"""`transitions.csv`: what every run writes, and what another may start from."""

import warnings
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from proxygp.control.data.experience import Transitions
from proxygp.control.data.intake import ABSURD, LARGEST
from proxygp.control.task.task import Task
from proxygp.errors import InputError, about
from proxygp.rows import numbered
from proxygp.storage import PathLike, write_atomically

if TYPE_CHECKING:
    from proxygp.tables import Table


def write_transitions(path: PathLike, task: Task, transitions: Transitions) -> None:
    """Numbers are written in full, so that reading them back loses nothing.

    Steps that lack a reading are left out.
    """
    lines = [",".join(["episode", *_columns(task)])]
    for some in torch.column_stack(transitions.whole()).split(1000):
        for episode, *numbers, terminated in some.tolist():
            lines.append(",".join(map(repr, (int(episode), *numbers, int(terminated)))))
    write_atomically(path, "\n".join(lines) + "\n")


def read_transitions(path: PathLike, task: Task) -> Transitions:
    from proxygp.tables import read_table  # late, since most agents read no table

    with about("data"):
        table = read_table(path)
        names = _names(table, _columns(task))
        size, notes = task.observations.size, list(table.notes)
        values = torch.stack([_numbers(table, name, name == names[-1], notes) for name in names], 1)
        states, actions, rewards, after, ended = values.split(
            [size, task.actions.columns, 1, size, 1], 1
        )
        if len(outside := task.actions.outside(actions).nonzero()):
            row, column = outside[0].tolist()
            problem = f"is outside the action space, {task.actions}."
            raise table.bad_cell(names[size + column], row, problem)
        _refuse_absurd(table, names, values, size + task.actions.columns)
    labels = table.cells.get(table.named("episode") or "", [""] * len(table))
    episodes = torch.from_numpy(np.unique(list(labels), return_inverse=True)[1])
    logged = Transitions(0 * ended[:, 0], states, actions, rewards[:, 0], after, ended[:, 0])
    logged = _without_resets(logged, episodes, notes)
    for note in notes:
        warnings.warn(f"data={path}: {note}", stacklevel=2)
    return logged


def _columns(task: Task) -> list[str]:
    states = [f"state_{i}" for i in range(task.observations.size)]
    actions = [f"action_{i}" for i in range(task.actions.columns)]
    return [*states, *actions, "reward", *(f"next_{name}" for name in states), "terminated"]


def _names(table: "Table", columns: list[str]) -> list[str]:
    """The columns as the table spells them."""
    found = {column: table.named(column) for column in (*columns, "episode")}
    for problem, names in (
        ("lacks the column", [column for column in columns if found[column] is None]),
        ("has the unknown column", [name for name in table.names if name not in found.values()]),
    ):
        if names:
            raise InputError(
                f"{table.source} {problem} {names[0]!r}. This environment's transitions have the "
                f"columns {', '.join(columns)}, and optionally episode."
            )
    return [str(found[column]) for column in columns]


def _numbers(table: "Table", name: str, is_flag: bool, notes: list[str]) -> Tensor:
    from proxygp.tables.columns import FlagColumn, NumberColumn

    values, more = (FlagColumn if is_flag else NumberColumn)(name).encode(
        table, name, table.options
    )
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
