"""Each job's share of the machine's cores and GPUs."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from hydra.core.utils import env_override
from joblib import cpu_count, effective_n_jobs

from proxygp import checks
from proxygp.cli.job import Job
from proxygp.cli.launch.processes import POLL_SECONDS
from proxygp.cli.schemas import ComputeConfig

_SLOTS = "PROXYGP_SLOTS"
_LOCAL_LAUNCHERS = ("JoblibLauncher", "LocalLauncher")
_JOBS_PER_GPU = 4


@contextmanager
def fresh_slots() -> Iterator[None]:
    """Where this command's jobs queue. A sweep's directory may lack locks, or hold dead ones."""
    with (
        tempfile.TemporaryDirectory(prefix="proxygp-", ignore_cleanup_errors=True) as directory,
        env_override({_SLOTS: directory}),
    ):
        yield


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
    slots = None
    if job.sweep and job.launcher in _LOCAL_LAUNCHERS:
        slots = Path(os.environ.get(_SLOTS) or job.sweep / ".slots")
    with ExitStack() as stack:
        if slots:
            stack.enter_context(_free_slot(slots / "cores", max(1, cores // threads)))

        import torch

        from proxygp.runtime import gpu_fault

        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads)
        if slots and config.device in ("auto", "cuda") and (gpus := torch.cuda.device_count()):
            with ExitStack() as turn:
                gpu = turn.enter_context(_free_slot(slots / "gpus", gpus * _JOBS_PER_GPU)) % gpus
                if gpu_fault(f"cuda:{gpu}") is None:  # else `resolve_device` will say what is wrong
                    torch.cuda.set_device(gpu)
                    stack.push(turn.pop_all())
        yield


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
        time.sleep(POLL_SECONDS)
