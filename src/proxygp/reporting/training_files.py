"""The files of a training run. The checkpoint is the record; the others are views of it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import pandas as pd

from proxygp.control.data.transitions_file import write_transitions
from proxygp.control.loop.trainer import Record, Trainer
from proxygp.control.safety.watch import Event
from proxygp.errors import InputError, RunError
from proxygp.reporting.curves import draw_run
from proxygp.reporting.run_record import read_record
from proxygp.reporting.style import save_figure
from proxygp.storage import NewerFormatError, read_state, write_atomically, write_json, write_state

_CHECKPOINT, _PREVIOUS = "checkpoint.pt", "checkpoint.previous.pt"
_GROWTH = 1.05


@contextmanager
def checkpoints(
    directory: Path, trainer: Trainer, origin: dict[str, Any]
) -> Iterator[Callable[[], None]]:
    """Gives a function to call as each episode ends. However the block ends, every step is saved.

    Saving takes time in proportion to the run, so it waits until the run has grown by a twentieth.
    """
    timesteps, saved = trainer.timesteps, trainer.settled

    def episode_ended() -> None:
        nonlocal timesteps, saved
        if trainer.timesteps >= _GROWTH * timesteps or trainer.limit_reached():
            save(directory, trainer, origin)
            timesteps, saved = trainer.timesteps, trainer.settled

    try:
        yield episode_ended
    finally:
        if trainer.settled is not None and trainer.settled is not saved:
            with suppress(RunError):  # what stopped the run matters more
                save(directory, trainer.settled, origin)


def save(directory: Path, trainer: Trainer, origin: dict[str, Any]) -> None:
    # The last good state is kept, should the newest file be damaged later.
    if (directory / _CHECKPOINT).exists():
        write_atomically(directory / _PREVIOUS, (directory / _CHECKPOINT).read_bytes())
    write_state(
        directory / _CHECKPOINT, "checkpoint", {"origin": origin, "trainer": trainer.state()}
    )
    table = _episodes(trainer)
    seconds = [name for name in table.columns if name.endswith("_seconds")]
    table[seconds] = table[seconds].round(4)
    write_atomically(directory / "episodes.csv", table.to_csv(index=False))
    agent = trainer.agent
    write_transitions(directory / "transitions.csv", agent.task, agent.experience.all())
    if trainer.schedule.evaluate_every:
        write_atomically(directory / "evaluation.csv", _evaluations(trainer).to_csv(index=False))
    if agent.recipe.counted:
        events = pd.DataFrame(agent.events, columns=Event._fields)
        write_atomically(directory / "events.csv", events.to_csv(index=False))
    if trainer.prior is not None:
        write_json(directory / "prior.json", trainer.prior)


def started(directory: Path) -> bool:
    return (directory / "run.json").exists() or (directory / _CHECKPOINT).exists()


def closed(directory: Path) -> bool:
    """Whether the last process here wrote all its files."""
    try:
        return bool(read_record(directory, "train")["status"] == "finished")
    except InputError:
        return False


def read_checkpoint(directory: Path) -> dict[str, Any]:
    """A run that died before its first checkpoint starts again from its `run.json`."""
    checkpoint, previous = directory / _CHECKPOINT, directory / _PREVIOUS
    if not started(directory):
        raise InputError(
            f"resume={directory} holds no training run. Give a directory with a {_CHECKPOINT}."
        )
    if not checkpoint.exists() and not (directory / "episodes.csv").exists():
        return {"origin": read_record(directory, "train")["origin"], "trainer": None}
    try:
        return read_state(checkpoint, "checkpoint")
    except InputError as error:
        if isinstance(error, NewerFormatError) or not previous.exists():
            raise
        raise InputError(
            f"{error} The checkpoint before it is kept: `cp {previous} {checkpoint}`, then resume."
        ) from None


def draw_rewards(directory: Path, trainer: Trainer) -> None:
    figure = draw_run(_episodes(trainer), _evaluations(trainer), trainer.task.id)
    save_figure(figure, directory / "reward.png")


def _evaluations(trainer: Trainer) -> pd.DataFrame:
    columns = ["timesteps", "episode", "steps", "reward", *trainer.agent.recipe.counted]
    return _with_success(pd.DataFrame(trainer.evaluations, columns=[*columns, "success"]))


def _episodes(trainer: Trainer) -> pd.DataFrame:
    columns = [field.name for field in fields(Record)]
    table = pd.DataFrame(map(asdict, trainer.records), columns=columns)
    for name in trainer.agent.recipe.counted:
        counts = [own[name] for own in trainer.diagnostics]
        table.insert(table.columns.get_loc("finished"), name, counts)
    return _with_success(table)


def _with_success(table: pd.DataFrame) -> pd.DataFrame:
    """The column is there only if the environment reports it."""
    return table.drop(columns="success") if table.success.isna().all() else table
