"""`run.json`: how a run was started, on what, and how it ended."""

import json
import os
import platform
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from proxygp.errors import InputError, RunError
from proxygp.runtime import resolve_device
from proxygp.storage import read_json, write_atomically, write_json

_LIBRARIES = (
    *("proxygp", "torch", "gpytorch", "hydra-core", "omegaconf", "gymnasium", "wandb"),
    *("matplotlib", "numpy", "scipy", "scikit-learn", "pandas"),
)


@dataclass
class RunRecord:
    directory: Path
    content: dict[str, Any]

    def write(self, name: str, text: str) -> None:
        write_atomically(self.directory / name, text)

    def set_status(self, status: str, error: str | None = None) -> None:
        write_json(self.directory / "run.json", {"status": status, "error": error, **self.content})


@contextmanager
def recorded(directory: Path, origin: dict[str, Any]) -> Iterator[RunRecord]:
    """A process that is killed outright leaves the status at `running`."""
    content = _environment(origin["config"].get("device", "cpu"))
    with suppress(InputError, KeyError):  # a continued run keeps the record of how it began
        earlier = read_record(directory, origin["command"])
        resumed = [*earlier.get("resumed", ()), content]
        content = {key: earlier[key] for key in content} | {"resumed": resumed}
    process = {"host": platform.node(), "process_id": os.getpid()}
    record = RunRecord(directory, content | process | {"origin": origin})
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(directory / ".lock", blocking=False))
        except Timeout:
            raise InputError(_locked_message(directory)) from None
        except (NotImplementedError, OSError):
            pass  # some cluster file systems have no locks
        record.set_status("running")
        try:
            yield record
        except BaseException as error:
            with suppress(RunError):
                if isinstance(error, Exception):
                    record.set_status("failed", str(error) or type(error).__name__)
                else:
                    record.set_status("stopped")
            raise
        record.set_status("finished")


def read_record(directory: Path, command: str) -> dict[str, Any]:
    record = read_json(directory / "run.json", "run record")
    origin = record.get("origin")
    if not isinstance(origin, dict) or origin.get("command") != command:
        raise InputError(f"{directory} does not hold a run of `proxygp {command}`.")
    return record


def _locked_message(directory: Path) -> str:
    """Without `flock`, the lock is a marker file, which outlives a killed process."""
    holder = "A process"
    with suppress(InputError, KeyError):
        record = read_json(directory / "run.json", "run record")
        holder = f"Process {record['process_id']} on {record['host']}"
    return (
        f"{holder} has locked {directory}. If it is still running, wait for it or stop it. If it "
        f"has died, delete {directory / '.lock'} and try again."
    )


def _environment(device_name: str) -> dict[str, Any]:
    device = resolve_device(device_name)
    return {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        **_source(),
        "versions": {"python": platform.python_version()}
        | {name: metadata.version(name) for name in _LIBRARIES},
        "device": str(device),
        "device_name": torch.cuda.get_device_name(device)
        if device.type == "cuda"
        else platform.machine(),
    }


def _source() -> dict[str, Any]:
    """The commit of proxygp itself: from its checkout, or as pip noted it for a git URL."""
    checkout = Path(__file__).resolve().parents[3]
    if (checkout / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            commit, changes = (
                subprocess.check_output(
                    ["git", "--no-optional-locks", *arguments],
                    cwd=checkout,
                    text=True,
                    stderr=subprocess.DEVNULL,
                ).strip()
                for arguments in (["rev-parse", "HEAD"], ["status", "--porcelain", "-uno"])
            )
            return {"git_commit": commit, "git_dirty": bool(changes)}
    installed = json.loads(metadata.distribution("proxygp").read_text("direct_url.json") or "{}")
    return {"git_commit": installed.get("vcs_info", {}).get("commit_id"), "git_dirty": None}
