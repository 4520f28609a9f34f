"""Atomic writes, versioned files, and the migrations that open older ones."""

from proxygp.storage.files import (
    FORMAT_VERSION,
    NewerFormatError,
    PathLike,
    read_json,
    read_state,
    user_path,
    write_atomically,
    write_json,
    write_state,
)

__all__ = [
    "FORMAT_VERSION",
    "NewerFormatError",
    "PathLike",
    "read_json",
    "read_state",
    "user_path",
    "write_atomically",
    "write_json",
    "write_state",
]
