"""Each job's share of the machine's cores and GPUs."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from joblib import cpu_count, effective_n_jobs

from proxygp import checks
from proxygp.cli.job import Job
from proxygp.cli.schemas.model import ComputeConfig

LAUNCHER_GPUS = "PROXYGP_LAUNCHER_GPUS"
_LOCAL_LAUNCHERS = ("JoblibLauncher", "LocalLauncher")
_JOBS_PER_GPU = 4
_POLL_SECONDS = 0.2


@contextmanager
def share_of_machine(job: Job, config: object) -> Iterator[None]:
    """Wait until the job has cores of its own, then confine torch to them and to one GPU."""
    if not isinstance(config, ComputeConfig):
        yield
        return
    if config.threads is not None:
        checks.whole_number("threads", config.threads, 1, 1024)
    cores = cpu_count()
    threads = config.threads or _default_threads(job, cores)
    slots = job.sweep / ".slots" if job.sweep and job.launcher in _LOCAL_LAUNCHERS else None
    if job.launcher == "LocalLauncher":
        _restore_gpus()
    with ExitStack() as stack:
        if slots:
            stack.enter_context(_free_slot(slots / "cores", max(1, cores // threads)))

        import torch

        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads)
        if slots and config.device in ("auto", "cuda") and (gpus := torch.cuda.device_count()):
            slot = stack.enter_context(_free_slot(slots / "gpus", gpus * _JOBS_PER_GPU))
            torch.cuda.set_device(slot % gpus)
        yield


def _restore_gpus() -> None:
    """Submitit's local launcher hides the GPUs, or gives every job the same ones."""
    visible = json.loads(os.environ[LAUNCHER_GPUS])
    if visible is None:
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    else:
        os.environ["CUDA_VISIBLE_DEVICES"] = visible


def _default_threads(job: Job, cores: int) -> int:
    launcher = job.hydra.get("launcher", {})
    if job.launcher == "JoblibLauncher":
        return max(1, cores // effective_n_jobs(int(launcher.get("n_jobs", -1))))
    if job.launcher == "LocalLauncher":
        return min(cores, int(launcher.get("cpus_per_task") or 1))
    limits = (os.environ.get(name, "") for name in ("OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK"))
    given = [int(limit) for limit in limits if limit.isdigit() and int(limit) > 0]
    return min([cpu_count(only_physical_cores=True), *given])


@contextmanager
def _free_slot(directory: Path, slots: int) -> Iterator[int]:
    """Submitit's local launcher starts every job at once, so they queue here."""
    directory.mkdir(parents=True, exist_ok=True)
    while True:
        for slot in range(slots):
            lock = FileLock(directory / str(slot))
            with suppress(Timeout):
                lock.acquire(blocking=False)
            if lock.is_locked:
                try:
                    yield slot
                finally:
                    lock.release()
                return
        time.sleep(_POLL_SECONDS)
