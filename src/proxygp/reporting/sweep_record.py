"""`sweep.json`: what a multirun set out to do, so that jobs which never ran can be missed."""

from pathlib import Path
from typing import Any

from proxygp.storage import read_json, write_json

_NAME = "sweep.json"


def write_sweep(
    directory: Path, command: str, axes: list[str], fixed: list[str], jobs: int
) -> None:
    """`axes` are the swept overrides, and `fixed` the keys that all jobs share."""
    write_json(directory / _NAME, {"command": command, "axes": axes, "fixed": fixed, "jobs": jobs})


def read_sweep(directory: Path) -> dict[str, Any] | None:
    return read_json(directory / _NAME, "sweep record") if (directory / _NAME).exists() else None


def absent_jobs(root: Path) -> list[str]:
    """A note for each training sweep under `root` that has jobs without a run."""
    notes = []
    for directory in sorted(path.parent for path in root.rglob(_NAME)):
        sweep = read_sweep(directory)
        runs = {str(path.parent.relative_to(directory)) for path in directory.rglob("run.json")}
        if sweep is None or sweep["command"] != "train" or len(runs) >= sweep["jobs"]:
            continue
        which = f"{sweep['jobs'] - len(runs)} of {sweep['jobs']} jobs"
        if all(name.isdigit() for name in runs):
            which += f" ({', '.join(str(n) for n in range(sweep['jobs']) if str(n) not in runs)})"
        notes.append(f"Refused or never started: {which} in {directory}")
    return notes
