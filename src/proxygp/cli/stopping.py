"""Stopping by Ctrl-C or SIGTERM, and telling the user how to go on."""

import os
import shlex
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from filelock import FileLock

from proxygp.cli.job import Job
from proxygp.errors import RunError, Terminated

LAUNCHER_LOCK = ".launcher"
_POLL_SECONDS = 0.5


@contextmanager
def terminable() -> Iterator[None]:
    """Treat SIGTERM as Ctrl-C. Submitit's own handler, which awaits a requeue, is left alone."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return

    def terminate(*details: Any) -> None:
        raise Terminated

    signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def stop_with_launcher(job: Job) -> None:
    """Submitit's local jobs would outlive a stopped sweep, and keep their directories locked."""
    if job.sweep is None or job.launcher != "LocalLauncher":
        return
    launcher = FileLock(job.sweep / LAUNCHER_LOCK)

    def watch() -> None:
        with launcher.acquire(poll_interval=_POLL_SECONDS):  # free once the launcher has gone
            os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # background shells ignore it
    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def resume_advice(command: str, job: Job) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, RunError):
        if job.sweep is None:  # a sweep is advised on as a whole
            # An extension may not have reached the checkpoint.
            extension = [o for o in job.overrides if o.startswith("episodes=")]
            advise(command, [f"resume={job.directory}", *extension])
        raise


def advise(command: str, arguments: Sequence[str]) -> None:
    line = f"proxygp {command} {shlex.join(arguments)}"
    print(f"\nStopped. To continue from the last finished episode:\n  {line}", file=sys.stderr)
