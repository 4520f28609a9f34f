"""Runs one command under Hydra, and turns Hydra's complaints into plain messages."""

import importlib
import re
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import hydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import env_override
from hydra.errors import HydraException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from proxygp.cli import schemas
from proxygp.cli.job import Job
from proxygp.cli.resources import share_of_machine
from proxygp.cli.stopping import sweep_advice, terminable
from proxygp.errors import InputError, RunError

_PATHS = ("data", "model", "runs", "resume", "prior.file", "hydra.run.dir", "hydra.sweep.dir")
_FREE_TEXT = (*_PATHS, "target", "kernel.expression", "read.date_format", "read.sheet")


def run_app(command: str, arguments: Sequence[str]) -> None:
    schemas.register()

    def task(config: DictConfig) -> None:
        _run_job(command, config)

    app = hydra.main("pkg://proxygp.conf", command, version_base="1.3")(task)
    # Hydra's parser rejects overrides that follow a flag which follows other overrides.
    flags_first = sorted(map(_quoted, arguments), key=lambda a: a not in ("-m", "--multirun"))
    original, sys.argv = sys.argv, [f"proxygp {command}", *flags_first]
    try:
        # Without this, Hydra would print a traceback for every error itself.
        with (
            env_override({"HYDRA_FULL_ERROR": "1"}),
            terminable(),
            sweep_advice(command, arguments),
        ):
            app()
    except (HydraException, OmegaConfBaseException) as error:
        raise InputError(_plain_message(error)) from error
    finally:
        sys.argv = original


def _run_job(command: str, config: DictConfig) -> None:
    """This is what launchers run, perhaps in another process."""
    job = Job.current(command)
    try:
        if missing := sorted(OmegaConf.missing_keys(config)):
            raise InputError(f"Give {' and '.join(f'{key}=...' for key in missing)}")
        settings = OmegaConf.to_object(config)
        with terminable(), warnings.catch_warnings(), share_of_machine(job, settings):
            warnings.showwarning = _show_warning
            importlib.import_module(f"proxygp.cli.{command}").run(settings, job)
    except (InputError, RunError) as error:
        if job.sweep is None:
            sys.exit(f"Error: {error}")
        # A sweep carries on, and Hydra then reports only its first failure.
        print(f"The job in {job.directory} failed: {error}", file=sys.stderr)
        raise
    finally:
        with suppress(OSError):
            job.directory.rmdir()  # empty after a refusal, or when another directory was resumed


def _show_warning(message: Warning | str, *details: Any, **more_details: Any) -> None:
    print(f"Warning: {message}", file=sys.stderr)


def _quoted(argument: str) -> str:
    """Quote a path, a column name or an expression that Hydra would reject or read as a number."""
    key, _, value = argument.partition("=")
    if key not in _FREE_TEXT or not value or value[0] in "'\"[":
        return argument
    try:
        (override,) = OverridesParser.create().parse_overrides([argument])
        if not isinstance(override.value(), int | float):
            return argument
    except (HydraException, OverrideParseException):
        pass
    escaped = re.sub(r"(\\*)('|$)", lambda m: m[1] * 2 + ("\\'" if m[2] else ""), value)
    return f"{key}='{escaped}'"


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
    return text
