"""A launcher's hold on the processes of its jobs."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psutil

from proxygp.errors import RunError

POLL_SECONDS = 0.2


class LostJobError(RunError):
    """A job's process ended early, and the others did not."""


class KilledError(LostJobError):
    """Its arguments are the jobs' directories, where those are known."""

    def __str__(self) -> str:
        which = f"The job in {', and in '.join(map(str, self.args))}" if self.args else "A job"
        return f"{which} was killed, as happens when memory runs out. Fewer jobs at once need less."


def children(program: str) -> list[psutil.Process]:
    """A process that has ended has no command line."""
    found = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            found += [child] * (program in " ".join(child.cmdline()))
    return found


def stop_children(program: str, busy: Callable[[], object]) -> None:
    """Send them SIGTERM for as long as `busy` holds. A further Ctrl-C kills them instead."""
    try:
        while busy():
            for child in children(program):
                with suppress(psutil.NoSuchProcess):
                    child.terminate()
            time.sleep(POLL_SECONDS)
    except KeyboardInterrupt:
        for child in children(program):
            with suppress(psutil.NoSuchProcess):
                for process in (*child.children(recursive=True), child):
                    process.kill()
        raise


def stop_with(launcher: int) -> None:
    """Stop this process once that one has gone, or it would keep its directory locked."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(launcher)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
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
