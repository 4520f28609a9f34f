"""Smooths over what Hydra's command line would reject or misread."""

import argparse
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import OmegaConf

from proxygp.errors import InputError
from proxygp.reporting.settings import flattened, override_key
from proxygp.storage import read_json, user_path

_REPLAYED = "replayed"
_MAPPINGS = ("space", "limits", "bounds")  # or the files that hold them
_PATHS = (
    *(*_MAPPINGS, "data", "test", "measured", "model", "plant", "prior.file"),
    *("run", "runs", "resume", "hydra.run.dir", "hydra.sweep.dir"),
)
_LISTS = ("read.categories", "read.missing")
_CHANNELS = ("inputs", "outputs", "disturbances", "time", "track")
_COLUMNS = (*_LISTS, *_CHANNELS, "target", "features", "drop", "groups")
_FREE_TEXT = (*_PATHS, *_COLUMNS, "kernel.expression", "read.date_format", "read.sheet")
# An entry of a list: quoted, or running to a comma or bracket that is not part of a unit.
_ENTRY = re.compile(
    r"""\s* ' (?:\\.|[^'])* ' | \s* " (?:\\.|[^"])* "
      | (?: \( [^()]* \) | (?<=[^\[,]) \[ [^\[\]]* \] | [^,\[\]] )+""",
    re.VERBOSE,
)


def for_hydra(arguments: Sequence[str]) -> list[str]:
    """Hydra takes overrides only as one unbroken run, so they go before the flags."""
    return sorted(map(_quoted, arguments), key=lambda a: not re.match(r"~|[^-].*=", a))


def with_replay(command: str, arguments: Sequence[str]) -> list[str]:
    """The arguments, naming a whole config in place of an earlier run's `.hydra/config.yaml`.

    A recorded config has no defaults list, so Hydra alone would give it neither the command's
    schema nor `common.yaml`.
    """
    parser = argparse.ArgumentParser(f"proxygp {command}", add_help=False, allow_abbrev=False)
    parser.add_argument("--config-dir", "--config-path", "-cd", "-cp", default=".")
    parser.add_argument("--config-name", "-cn", default="")
    parser.add_argument("--cfg", "-c")  # or it would pass for the start of -cd, -cp or -cn
    flags, others = parser.parse_known_args(arguments)
    path = user_path(flags.config_dir) / f"{flags.config_name.removesuffix('.yaml')}.yaml"
    if not path.is_file() or "defaults" in (config := OmegaConf.load(path)):
        return list(arguments)

    origin: dict[str, Any] = {"command": command, "config": {}, "overrides": []}
    with suppress(InputError):  # an older run's record gives the settings that came after it
        origin = read_json(path.resolve().parents[1] / "run.json", "run record")["origin"]
    if origin["command"] != command:
        raise InputError(f"{path} is of another command. Use `proxygp {origin['command']}`.")
    hydra: dict[str, Any] = {"job": {"name": command}}
    if not {"-m", "--multirun"} & set(others):  # a sweep would apply them again
        keys = flattened(origin["config"])
        hydra["overrides"] = {"task": [o for o in origin["overrides"] if override_key(o) in keys]}
    whole = {"defaults": [f"/schema/{command}@_here_", "common", "_self_"], "hydra": hydra}
    ConfigStore.instance().store(_REPLAYED, OmegaConf.merge(origin["config"], config, whole))
    return [*others, f"--config-name={_REPLAYED}", *[f"--cfg={flags.cfg}"] * bool(flags.cfg)]


def _quoted(argument: str) -> str:
    """Quote a path, a column name or an expression that Hydra would reject or read as a number."""
    key, _, value = argument.partition("=")
    if not value or value[0] in "'\"":
        return argument
    if key in _PATHS and value[0] == "~":  # shells leave `a.b=~/c` alone, and so does Hydra
        value = str(user_path(value))
        argument = f"{key}={value}"
    if key in _MAPPINGS and value[0] == "{":
        return argument
    if key in _LISTS and value[0] != "[" and value != "null":
        value = f"[{value}]"
    if key in _FREE_TEXT and (value[0] != "[" or value[-1] != "]"):
        return argument if _is_kept(value, whole=True) else f"{key}={_in_quotes(value)}"
    if key in _COLUMNS or (not value.isascii() and "{" not in value and key[0] != "-"):
        return f"{key}={_ENTRY.sub(lambda entry: _entry(entry[0].strip()), value)}"
    return argument


def _entry(text: str) -> str:
    return text if not text or text[0] in "'\"" or _is_kept(text, whole=False) else _in_quotes(text)


def _is_kept(text: str, *, whole: bool) -> bool:
    """Whether Hydra reads the text as meant. An entry of a list may be a position."""
    with suppress(HydraException):
        value = OverridesParser.create().parse_overrides([f"key={text}"])[0].value()
        return not isinstance(value, int | float) if whole else str(value) == text
    return False


def _in_quotes(text: str) -> str:
    escaped = re.sub(r"(\\*)('|$)", lambda m: m[1] * 2 + ("\\'" if m[2] else ""), text)
    return f"'{escaped}'"
