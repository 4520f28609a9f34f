"""Whose code a run names.

A run can say anything of itself, so each user keeps a register of their own. An entry is an empty
file, named by a digest of the run's id, the folder that it was launched from, and that code.
"""

import hashlib
import importlib
import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from proxygp.control.settings import LEARNED
from proxygp.errors import InputError
from proxygp.storage import user_path

_ENVIRONMENTS = ("env.id", "env.kwargs.env_id")  # the second is how Shimmy reaches old Gym's
_FUNCTIONS = ("env.reward", "env.termination", "env.dynamics", "fallback", "bonus", "kernel.module")
_EXPRESSIONS = ("kernel.expression", "posterior")
_SIMULATORS = re.compile(r"(gymnasium|shimmy|dm_control|mujoco|Box2D|proxygp)(\.[a-z]\w*)*")
_DOTTED_NAME = re.compile(r"[^\W\d]\w*(?:[.:][^\W\d]\w*)+")
# A `_target_` is called with the run's own arguments, so not all of this package may be one.
_TARGETS = "proxygp.control.planners."


def foreign_code(config: Mapping[str, Any], prefix: str = "") -> list[str]:
    """The settings, as `key=name`, that would import a module besides ours and the simulators'."""
    found = []
    for name, value in config.items():
        if isinstance(value, Mapping):
            found += foreign_code(value, f"{prefix}{name}.")
        elif value is not None and _is_foreign(f"{prefix}{name}", str(value)):
            found.append(f"{prefix}{name}={value}")
    return sorted(found)


def vouch_for(origin: Mapping[str, Any]) -> None:
    """Note a new training run as this user's. With no writable home, it will need `trust=true`."""
    if "planner" in origin["config"] and (code := foreign_code(origin["config"])):
        with suppress(OSError):
            (entry := _entry(origin, code)).parent.mkdir(0o700, parents=True, exist_ok=True)
            entry.touch()


def unvouched(origin: Mapping[str, Any]) -> list[str]:
    """The foreign code, unless this user ran it from a folder that is still there.

    Elsewhere, the same names could mean other files.
    """
    code = foreign_code(origin["config"])
    with suppress(OSError):
        if code and _entry(origin, code).exists() and Path(origin["launched_from"]).is_dir():
            return []
    return code


def require(origin: Mapping[str, Any], trust: bool) -> None:
    if not trust and (code := unvouched(origin)):
        raise InputError(
            f"This run would import and run code: {', '.join(map(ascii, code))}. It is not known "
            "as your own: someone else or an earlier release made it, or the folder that it was "
            "launched from has moved. If you trust that code, add trust=true."
        )


def _is_foreign(key: str, value: str) -> bool:
    if "${" in value:  # it could resolve to anything
        return True
    if key in _ENVIRONMENTS:
        return ":" in value and not _SIMULATORS.fullmatch(value.rpartition(":")[0])
    if key in _EXPRESSIONS:
        return not all(_is_ours(name) for name in _DOTTED_NAME.findall(value))
    if key.startswith("env.") and value == LEARNED:
        return False
    called = key.endswith("._target_")
    return (called or key in _FUNCTIONS) and not _is_ours(value, called)


def _is_ours(name: str, called: bool = False) -> bool:
    """Defined in this package, and not merely imported by it."""
    module, _, attribute = name.replace(":", ".").rpartition(".")
    if not re.fullmatch(r"proxygp(\.[a-z]\w*)*", module):
        return False
    with suppress(ImportError, AttributeError):
        found = getattr(importlib.import_module(module), attribute)
        if called:
            return isinstance(found, type) and found.__module__.startswith(_TARGETS)
        return bool(found.__module__.startswith("proxygp."))
    return False


def _entry(origin: Mapping[str, Any], code: list[str]) -> Path:
    facts = json.dumps([origin.get("id"), origin["launched_from"], code])
    home = user_path(os.environ.get("XDG_STATE_HOME") or "~/.local/state")
    return home / "proxygp" / "runs" / hashlib.sha256(facts.encode()).hexdigest()
