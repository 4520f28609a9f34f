"""Other methods' returns, from a table of `task,method,env_steps,return`."""

import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from proxygp.tables import read_table
from proxygp.tables.numerals import read_numbers


def read_published(path: Path, ids: Mapping[str, str]) -> tuple[pd.DataFrame, list[str]]:
    """The rows of each task, given its environment's id, and notes. Repeated rows are averaged."""
    table = read_table(path)
    columns, notes = {}, list(table.notes)
    for key in ("task", "method", "env_steps", "return"):
        name = table.find(key)
        if key in ("task", "method"):
            columns[key] = np.array([" ".join(cell.split()) for cell in table.cells[name]])
            wrong, problem = columns[key] == "", "is no name"
        else:
            numbers = read_numbers(table, name, None)
            columns[key], notes = numbers.values, notes + numbers.notes
            wrong, problem = np.isnan(numbers.values), "is no number"
            if key == "env_steps":
                wrong, problem = (numbers.values % 1 != 0) | (numbers.values < 0), "is no count"
        if wrong.any():
            raise table.bad_cell(
                name, int(wrong.argmax()), f"{problem}. Correct or remove the row."
            )
    rows = pd.DataFrame(columns)
    rows["method"] = rows.method.groupby(rows.method.map(_folded)).transform("first")
    found = {task: rows[rows.task.map(_folded).isin(_names(id_))] for task, id_ in ids.items()}
    if lacking := ", ".join(task for task, own in found.items() if own.empty):
        notes.append(f"Nothing is published for {lacking}.")
    unused = rows.drop(pd.concat(found.values()).index).task.unique()
    if len(unused):
        notes.append(f"Left out, since no run has their task: {', '.join(unused)}.")
    rows = pd.concat(own.assign(task=task) for task, own in found.items())
    means = rows.groupby(["task", "method", "env_steps"], as_index=False).mean()
    return means, [f"{path}: {note}" for note in notes]


def _names(env_id: str) -> set[str]:
    """With or without its module, its namespace and its version."""
    names = {env_id, env_id.rpartition(":")[2], re.split("[:/]", env_id)[-1]}
    return {_folded(own) for name in names for own in (name, re.sub(r"-v\d+$", "", name))}


def _folded(name: str) -> str:
    """Separators count alike, but stay: `cartpole-swingup` is not `CartpoleSwingUp`."""
    return re.sub(r"[\s_.‐-―−-]+", "-", unicodedata.normalize("NFKC", name).casefold()).strip("-")
