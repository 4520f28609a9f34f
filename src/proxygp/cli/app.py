"""Runs one command under Hydra, and turns Hydra's complaints into plain messages."""

import atexit
import gc
import importlib
import logging
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import hydra
from hydra.core.utils import env_override
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from proxygp.cli import schemas
from proxygp.cli.arguments import for_hydra, with_replay
from proxygp.cli.job import Job
from proxygp.cli.launch.resources import fresh_slots, share_of_machine
from proxygp.cli.launch.stopping import terminable
from proxygp.cli.launch.submitit_jobs import local_job, register_defaults, time_limit
from proxygp.cli.launch.sweeps import launching
from proxygp.errors import InputError, RunError, SettingError
from proxygp.reporting.settings import flattened
from proxygp.settings import CONFIG_KEYS
from proxygp.storage import write_json

_PLUGINS = {
    "hydra/launcher/": "'proxygp[launchers]'",
    "hydra/sweeper/optuna": "hydra-optuna-sweeper",
}


def run_app(command: str, arguments: Sequence[str]) -> None:
    schemas.register()
    register_defaults()
    logging.getLogger("proxygp").setLevel(logging.WARNING)  # Hydra would print every event

    def task(config: DictConfig) -> float | None:
        return _run_job(command, config)

    app = hydra.main("pkg://proxygp.conf", command, version_base="1.3")(task)
    original = sys.argv
    sys.argv = [f"proxygp {command}", *for_hydra(with_replay(command, arguments))]
    try:
        # Without this, Hydra would print a traceback for every error itself.
        with (
            env_override({"HYDRA_FULL_ERROR": "1"}),
            terminable(),
            fresh_slots(),
            launching(command, arguments),
        ):
            app()
    except (HydraException, OmegaConfBaseException) as error:
        raise InputError(_plain_message(error)) from error
    except OSError as error:  # such as a run directory that cannot be made
        if error.filename is None:
            raise
        raise RunError(f"Cannot use {error.filename}: {error.strerror}.") from error
    finally:
        sys.argv = original


def _run_job(command: str, config: DictConfig) -> float | None:
    """This is what launchers run, perhaps in another process. Sweepers optimise its result."""
    # Searching torch's objects for garbage takes a fifth of a short command's time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    job = Job.current(command)
    try:
        job.config = settings = _typed(config)
        if job.may_continue and (earlier := job.earlier_attempt()).get("status") == "finished":
            print(f"The job in {job.directory} has already finished.")
            return earlier.get("score")
        with (
            local_job(job),
            terminable(),
            warnings.catch_warnings(),
            share_of_machine(job, settings),
            time_limit(job),
        ):
            warnings.showwarning = _show_warning
            score = importlib.import_module(f"proxygp.cli.commands.{command}").run(settings, job)
        if score is not None and (record := job.earlier_attempt()):  # for a repeated sweep
            write_json(job.directory / "run.json", record | {"score": score})
        return score
    except (InputError, RunError) as error:
        if isinstance(error, SettingError):
            error.setting = CONFIG_KEYS.get(error.setting, error.setting)
        if job.sweep is None:
            sys.exit(f"Error: {error}")
        # A sweep carries on, and Hydra then reports only its first failure.
        print(f"The job in {job.directory} failed: {error}", file=sys.stderr)
        raise
    except BrokenPipeError:  # the output went to something like `head`, which has left
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    finally:
        with suppress(OSError):
            job.directory.rmdir()  # empty after a refusal, or when another directory was resumed


def _typed(config: DictConfig) -> Any:
    if missing := sorted(OmegaConf.missing_keys(config)):
        raise InputError(f"Give {' and '.join(f'{key}=...' for key in missing)}")
    settings: Any = OmegaConf.to_object(config)
    if isinstance(settings, dict):
        raise InputError(
            "This config has no schema. List the command's own config in its defaults."
        )
    given: Any = OmegaConf.to_container(config, resolve=True)
    if unknown := sorted(flattened(given).keys() - flattened(asdict(settings)).keys()):
        raise InputError(f"There is no setting {unknown[0]}; --help lists them.")
    return settings


def _show_warning(message: Warning | str, *details: Any, **more_details: Any) -> None:
    print(f"Warning: {message}", file=sys.stderr)


def _plain_message(error: BaseException) -> str:
    text = str(error).split("Config search path:")[0].strip()
    cause = error if isinstance(error, OmegaConfBaseException) else error.__cause__
    if isinstance(cause, OmegaConfBaseException):
        reason = str(cause).splitlines()[0]
        if text.startswith("Could not override"):
            return f"{text.splitlines()[0]} There is no such setting; --help lists them."
        return f"{cause.full_key}: {reason}" if cause is error else f"{text}: {reason}"
    if isinstance(error, OverrideParseException):
        return (
            f"Cannot read {error.override}: {text.splitlines()[0]}. Write key=value, and give a "
            "value with special characters inner quotes: key='\"value\"'."
        )
    for plugin, package in _PLUGINS.items():
        if plugin in text.partition("\n")[0] and isinstance(error, MissingConfigException):
            return f"{text}\nIt needs a plugin: pip install {package}"
    return text
