"""Stopping by Ctrl-C or SIGTERM, and telling the user how to go on."""

import os
import shlex
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psutil

from proxygp.cli.job import Job
from proxygp.errors import RunError, Terminated

POLL_SECONDS = 0.2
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


def alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False


def stop_with(launcher: int) -> None:
    """Stop this process once that one has gone, or it would keep its directory locked."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(launcher)
            while alive(process):
                time.sleep(POLL_SECONDS)
        while True:
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(POLL_SECONDS)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def shielded_children() -> Iterator[None]:
    """Keep Ctrl-C from the processes that this thread starts, which would print tracebacks.

    They inherit the thread's signal mask. This process still gets the signal, and stops them.
    """
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    over = threading.Event()
    threading.Thread(target=over.wait, daemon=True).start()  # takes the signal meanwhile
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
        over.set()


def stop_processes(processes: Callable[[], list[psutil.Process]]) -> None:
    """Send SIGTERM until `processes` lists none. A further Ctrl-C kills them instead."""
    try:
        while running := processes():
            for process in running:
                with suppress(psutil.NoSuchProcess):
                    process.terminate()
            time.sleep(POLL_SECONDS)
    except KeyboardInterrupt:
        for parent in processes():
            with suppress(psutil.NoSuchProcess):
                for process in (*parent.children(recursive=True), parent):
                    process.kill()
        raise


@contextmanager
def resume_advice(command: str, job: Job) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, RunError):
        if job.sweep is None:  # a sweep is advised on as a whole
            # An extension may not have reached the checkpoint.
            extension = [o for o in job.overrides if o.startswith(_REPEATED)]
            advise(command, [f"resume={job.directory}", *extension])
        raise


def advise(command: str, arguments: Sequence[str]) -> None:
    line = f"proxygp {command} {shlex.join(arguments)}"
    print(f"\nStopped. To continue:\n  {line}", file=sys.stderr)
