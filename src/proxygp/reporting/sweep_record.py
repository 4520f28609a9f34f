"""`sweep.json`: what a multirun set out to do, so that jobs which never ran can be missed."""

import platform
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from proxygp.errors import InputError, RunError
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


def mark_killed(root: Path) -> list[Path]:
    """Correct the runs under `root` that say `running`, though their process here has gone."""
    killed = []
    for path in sorted(root.rglob("run.json")):
        with suppress(InputError, RunError):
            record = read_json(path, "run record")
            if (
                record.get("status") == "running"
                and record.get("host") == platform.node()
                and not psutil.pid_exists(record["process_id"])
            ):
                killed.append(path.parent)
                write_json(path, record | {"status": "failed", "error": "Its process was killed."})
    return killed
