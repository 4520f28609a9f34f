"""Stopping by Ctrl-C or SIGTERM, and telling the user how to go on."""

import shlex
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from proxygp.cli.job import Job
from proxygp.errors import RunError, Terminated

_REPEATED = ("episodes=", "max_timesteps=", "updates=", "trust=")


@contextmanager
def terminable() -> Iterator[None]:
    """Treat SIGTERM as Ctrl-C. Submitit's own handler, which awaits a requeue, is left alone."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return

    def terminate(*details: Any) -> None:
        if not _already_stopping():  # a second signal must not cut the clearing up short
            raise Terminated

    signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _already_stopping() -> bool:
    error = sys.exception()
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None


@contextmanager
def resume_advice(command: str, job: Job) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, RunError):
        if job.sweep is None:  # a sweep is advised on as a whole
            # An extension may not have reached the checkpoint.
            extension = [o for o in job.overrides if o.startswith(_REPEATED)]
            arguments = [f"resume={job.directory}", *extension]
            print(f"\nStopped. {advice(command, arguments)}", file=sys.stderr)
        raise


def advice(command: str, arguments: Sequence[str]) -> str:
    return f"To continue:\n  proxygp {command} {shlex.join(arguments)}"
