"""Stopping by Ctrl-C or SIGTERM, and telling the user how to go on."""

import shlex
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from proxygp.cli.job import Job
from proxygp.errors import RunError, Terminated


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


@contextmanager
def resume_advice(command: str, job: Job) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, RunError):
        if job.sweep is None:  # a sweep is advised on as a whole
            # An extension may not have reached the checkpoint.
            extension = [o for o in job.overrides if o.startswith("episodes=")]
            _advise(command, [f"resume={job.directory}", *extension])
        raise


@contextmanager
def sweep_advice(command: str, arguments: Sequence[str]) -> Iterator[None]:
    SweepWatcher.directory = None
    try:
        yield
    except KeyboardInterrupt:
        if command == "train" and SweepWatcher.directory is not None:
            others = [a for a in arguments if not a.startswith("hydra.sweep.dir=")]
            _advise(command, [*others, f"hydra.sweep.dir={SweepWatcher.directory}"])
        raise


class SweepWatcher(Callback):
    """Notes the sweep's directory in the launching process, where Hydra does not expose it."""

    directory: ClassVar[Path | None] = None

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        SweepWatcher.directory = Path(config.hydra.sweep.dir).absolute()


def _advise(command: str, arguments: Sequence[str]) -> None:
    line = f"proxygp {command} {shlex.join(arguments)}"
    print(f"\nStopped. To continue from the last finished episode:\n  {line}", file=sys.stderr)
