"""What Hydra's two submitit launchers need, in the launching process and in their jobs."""

import json
import os
import re
import shutil
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.core.utils import env_override
from omegaconf import DictConfig, read_write

from proxygp.cli.job import Job
from proxygp.cli.launch.processes import (
    POLL_SECONDS,
    KilledError,
    LostJobError,
    children,
    shielded_children,
    stop_children,
    stop_with,
)
from proxygp.errors import RunError

_LAUNCHER = "PROXYGP_LAUNCHER"
_DEFAULTS = {"submitit_local": {"timeout_min": 0}, "submitit_slurm": {"max_num_timeout": 20}}
_CONTROLLER = "submitit.local._local"  # one for each job, to which it passes SIGTERM on
_REMEDIES = {"OUT_OF_MEMORY": "mem_gb", "TIMEOUT": "signal_delay_s"}
_NEVER_MINUTES = 10**7


def register_defaults() -> None:
    """Local jobs have no time limit, and Slurm requeues a job that reaches its own."""
    Plugins.instance()  # finding the plugins stores their defaults
    store = ConfigStore.instance()
    for name, defaults in _DEFAULTS.items():
        if f"{name}.yaml" in store.list("hydra/launcher"):
            config = store.load(f"hydra/launcher/{name}.yaml")
            config.node.merge_with(defaults)
            store.store(name, config.node, group=config.group, provider=config.provider)


@contextmanager
def slurm_jobs() -> Iterator[None]:
    from submitit.core.utils import FailedJobError, FailedSubmissionError, UncompletedJobError

    if not shutil.which("srun"):
        sys.exit("Error: hydra/launcher needs Slurm, and srun is not here. Try submitit_local.")
    try:
        yield
    except KeyboardInterrupt:
        print("\nJobs that Slurm already has go on; scancel ends them.", file=sys.stderr)
        raise
    except (FailedJobError, FailedSubmissionError) as error:
        raise RunError(f"Slurm could not run a job: {error}") from error
    except UncompletedJobError as error:
        raise LostJobError(_slurm_ending(str(error))) from error


def _slurm_ending(report: str) -> str:
    """Submitit's first two lines hold the cause, and the rest is the job's log."""
    cause = " ".join(report.splitlines()[:2])
    if "timed-out too many times" in cause:
        return (
            "A job reached its time limit, and had no requeues left. Raise "
            "hydra.launcher.timeout_min or hydra.launcher.max_num_timeout."
        )
    state = match[1] if (match := re.search(r"state: ([A-Z_]+)", cause)) else "UNKNOWN"
    remedy = f"Raise hydra.launcher.{_REMEDIES[state]}. " if state in _REMEDIES else ""
    return (
        f"Slurm ended a job early, in the state {state}. {remedy}Its log is in the sweep's "
        ".submitit folder. Wait for the jobs that squeue still lists."
    )


@contextmanager
def local_jobs(launcher: DictConfig) -> Iterator[None]:
    """Outlast the jobs: wait for the rest when one is lost, and stop them all when stopped."""
    from submitit.core.utils import FailedJobError, UncompletedJobError

    told = {
        "process_id": os.getpid(),
        "gpus": os.environ.get("CUDA_VISIBLE_DEVICES"),
        "minutes": launcher.timeout_min,
    }
    # Submitit's clock would count the wait for a core, so each job keeps its own.
    with read_write(launcher):
        launcher.timeout_min = _NEVER_MINUTES
    try:
        with env_override({_LAUNCHER: json.dumps(told)}), shielded_children():
            yield
    except UncompletedJobError as error:
        while children(_CONTROLLER):
            time.sleep(POLL_SECONDS)
        if isinstance(error, FailedJobError):
            raise RunError(str(error)) from error
        raise KilledError from error
    finally:
        stop_children(_CONTROLLER, lambda: children(_CONTROLLER))


@contextmanager
def local_job(job: Job) -> Iterator[None]:
    if job.launcher != "LocalLauncher":
        yield
        return
    told = json.loads(os.environ[_LAUNCHER])
    # Submitit hides the GPUs, or gives every job the same ones.
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    if told["gpus"] is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = told["gpus"]
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # it also ignores SIGTERM, for Slurm's sake
    stop_with(told["process_id"])
    try:
        yield
    except KeyboardInterrupt:
        raise LostJobError(f"The job in {job.directory} was stopped by a signal.") from None


@contextmanager
def time_limit(job: Job) -> Iterator[None]:
    """Hold a local job to `timeout_min`. Enter once it has its cores."""
    minutes = json.loads(os.environ[_LAUNCHER])["minutes"] if job.launcher == "LocalLauncher" else 0
    if minutes <= 0:
        yield
        return
    deadline = time.monotonic() + 60 * minutes
    timer = threading.Timer(60 * minutes, os.kill, (os.getpid(), signal.SIGTERM))
    timer.start()
    try:
        yield
    except KeyboardInterrupt:
        if time.monotonic() < deadline:
            raise
        limit = f"hydra.launcher.timeout_min={minutes}"
        raise LostJobError(f"The job in {job.directory} was stopped at {limit}.") from None
    finally:
        timer.cancel()
