"""Atomic writes, and the versioned container of models and checkpoints."""

import io
import json
import os
import zipfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from proxygp.errors import InputError, RunError
from proxygp.storage import old_models, old_runs
from proxygp.storage.plain import plain

FORMAT_VERSION = 4

# What takes each kind of file from a format to the next. Kinds that are not listed did not change.
_MIGRATIONS: dict[int, dict[str, Callable[[dict[str, Any]], dict[str, Any]]]] = {
    1: {
        "model": old_models.model_from_1,
        "checkpoint": old_runs.checkpoint_from_1,
        "run record": old_runs.record_from_1,
    },
    2: {
        "agent": old_runs.agent_from_2,
        "checkpoint": old_runs.checkpoint_from_2,
        "run record": old_runs.record_from_2,
    },
    3: {
        "agent": old_runs.agent_from_3,
        "checkpoint": old_runs.checkpoint_from_3,
        "run record": old_runs.record_from_3,
        "plant": old_models.plant_from_3,
    },
}

PathLike = str | os.PathLike[str]


class NewerFormatError(InputError):
    """The file is sound, and a later release wrote it."""


def user_path(path: PathLike) -> Path:
    """`~` is the home directory. `Path.expanduser` would raise on a name such as `~$book.xlsx`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def write_atomically(path: PathLike, content: bytes | str | Iterable[str]) -> None:
    """Whenever the process dies, `path` holds either its old content or all of the new."""
    parts = [content] if isinstance(content, bytes | str) else content
    path = user_path(path)
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.writelines(part.encode() if isinstance(part, str) else part for part in parts)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        raise RunError(
            f"Could not write {path}: {error.strerror or error}. Any earlier version of it is "
            "intact. Free some disk space or check the directory, then try again."
        ) from error


def write_json(path: PathLike, content: Mapping[str, Any]) -> None:
    content = plain({"format_version": FORMAT_VERSION, **content})
    write_atomically(path, json.dumps(content, indent=2) + "\n")


def read_json(path: PathLike, kind: str) -> dict[str, Any]:
    try:
        content = json.loads(_read(path, kind))
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}). Give an intact {kind}.") from None
    return _migrated(_checked(content, path, kind), path, kind)


def write_state(path: PathLike, kind: str, state: Mapping[str, Any]) -> None:
    import torch  # late, since a sweep's launcher needs only JSON

    buffer = io.BytesIO()
    torch.save(plain({"format_version": FORMAT_VERSION, "kind": kind, **state}), buffer)
    write_atomically(path, buffer.getvalue())


def read_state(path: PathLike, kind: str, *other_kinds: str) -> dict[str, Any]:
    """Load tensors and plain data only: a file from a stranger cannot run code."""
    import torch

    content = _read(path, kind)
    try:
        # torch.load skips the archive's checksums.
        if zipfile.ZipFile(io.BytesIO(content)).testzip() is not None:
            raise zipfile.BadZipFile
        state = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except Exception:  # a damaged archive can raise nearly anything
        raise InputError(
            f"{path} is truncated, damaged or not a proxygp {kind}. Restore it from a copy, "
            "or make it again."
        ) from None
    state = _checked(state, path, kind)
    if state.get("kind") not in (kind, *other_kinds):
        raise InputError(f"{path} is a {state.get('kind', 'file of another kind')}, not a {kind}.")
    return _migrated(state, path, state["kind"])


def _migrated(content: dict[str, Any], path: PathLike, kind: str) -> dict[str, Any]:
    try:
        for version in range(content["format_version"], FORMAT_VERSION):
            content = _MIGRATIONS[version].get(kind, dict)(content)
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"The {kind} {path} is incomplete ({error}). Make it again.") from None
    return content | {"format_version": FORMAT_VERSION}


def _read(path: PathLike, kind: str) -> bytes:
    try:
        return user_path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the {kind} {path}: {error.strerror}.") from None


def _checked(content: Any, path: PathLike, kind: str) -> dict[str, Any]:
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path} is not a proxygp {kind}: it has no format version.")
    if version > FORMAT_VERSION:
        raise NewerFormatError(
            f"{path} has the newer format version {version}, and this proxygp reads up to "
            f"{FORMAT_VERSION}. Upgrade proxygp to open it."
        )
    return dict(content)
