"""Runs the `.hydra/config.yaml` of an earlier run again."""

import argparse
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

from proxygp.errors import InputError
from proxygp.reporting.settings import flattened, override_key
from proxygp.storage import read_json, user_path

_NAME = "replayed"


def with_replay(command: str, arguments: Sequence[str]) -> list[str]:
    """The arguments, naming a whole config in place of a recorded one.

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
    ConfigStore.instance().store(_NAME, OmegaConf.merge(origin["config"], config, whole))
    return [*others, f"--config-name={_NAME}", *[f"--cfg={flags.cfg}"] * bool(flags.cfg)]
