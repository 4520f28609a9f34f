"""Worker processes that fail one at a time. Joblib's own pool ends them all when one is killed."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor, as_completed
from contextlib import closing, contextmanager
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any

import psutil
from hydra.core.utils import JobReturn, JobStatus
from joblib import ParallelBackendBase, cpu_count, register_parallel_backend
from joblib.externals.loky import ProcessPoolExecutor, process_executor
from joblib.parallel import BACKENDS
from tqdm import tqdm

from proxygp.cli.launch.stopping import shielded_children, stop_processes, stop_with
from proxygp.errors import RunError
from proxygp.reporting.sweep_record import mark_killed

_STOPPED = "A job was stopped by a signal."


class LostJobError(RunError):
    """A job's process was killed or stopped, and the others were not."""


def killed_message(directories: list[Path]) -> str:
    which = f"The job in {', and in '.join(map(str, directories))}" if directories else "A job"
    return f"{which} was killed, as happens when memory runs out. Fewer jobs at once need less."


def run_apart(calls: Iterable[Callable[[], object]], count: int, root: Path) -> Iterator[None]:
    """Make the calls, `count` at a time, and yield as each ends. Failures are raised last.

    The runs that the calls record lie under `root`.
    """
    try:
        with closing(_Workers(count)) as workers:
            futures = [workers.submit(call) for call in calls]
            for _ in as_completed(futures):
                yield
    finally:
        killed = mark_killed(root)
    if killed:
        raise LostJobError(killed_message(killed))
    for future in futures:
        future.result()


@contextmanager
def separate_joblib_workers() -> Iterator[None]:
    """Hydra's joblib launcher always asks for the backend named loky, so stand in for that."""
    original = BACKENDS["loky"]
    register_parallel_backend("loky", _Backend)
    try:
        yield
    finally:
        register_parallel_backend("loky", original)


class _Workers:
    """Each of `count` threads keeps a process of its own, and replaces it if it dies."""

    def __init__(self, count: int) -> None:
        self._threads, self._own = ThreadPoolExecutor(count), threading.local()
        self._pools: list[ProcessPoolExecutor] = []
        self._busy: set[psutil.Process] = set()
        self._closed = False
        share = str(max(1, cpu_count() // count))
        limits = ParallelBackendBase.MAX_NUM_THREADS_VARS
        self._environment = {name: os.environ.get(name, share) for name in limits}

    def submit(self, call: Callable[[], Any]) -> Future[Any]:
        return self._threads.submit(self._run, call)

    def close(self) -> None:
        self._closed = True
        stop_processes(lambda: list(self._busy))
        self._threads.shutdown()
        for pool in self._pools:
            pool.shutdown()

    def _run(self, call: Callable[[], Any]) -> Any:
        if self._closed:
            raise LostJobError(_STOPPED)
        try:
            pool, process = self._own.worker = getattr(self._own, "worker", None) or self._start()
            self._busy.add(process)
            try:
                if self._closed:  # while the worker was starting
                    raise LostJobError(_STOPPED)
                return pool.submit(call).result()
            finally:
                self._busy.remove(process)
        except (BrokenExecutor, psutil.NoSuchProcess):
            self._own.worker = None
            raise LostJobError(killed_message([])) from None
        except KeyboardInterrupt:
            raise LostJobError(_STOPPED) from None

    def _start(self) -> tuple[ProcessPoolExecutor, psutil.Process]:
        pool = ProcessPoolExecutor(
            1, initializer=_serve, initargs=(os.getpid(),), env=self._environment
        )
        self._pools.append(pool)
        if os.name == "posix":  # loky would start it below, and that lifts the shield
            resource_tracker.ensure_running()
        with shielded_children():
            return pool, psutil.Process(pool.submit(os.getpid).result())


def _serve(launcher: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the launcher passes it on, as SIGTERM
    stop_with(launcher)
    # Loky takes the import of torch for a leak, and would replace this process after each job.
    process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize
    tqdm.set_lock(threading.RLock())  # its default is a semaphore, which a killed process leaks


class _Backend(ParallelBackendBase):
    """Joblib's interface to the workers. A lost job is handed to Hydra as a failed one."""

    supports_retrieve_callback = True

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs is not None and n_jobs < 0:
            return max(1, int(cpu_count()) + 1 + n_jobs)
        return n_jobs or 1

    def configure(self, n_jobs: int = 1, parallel: Any = None, **options: Any) -> int:
        self._workers = _Workers(count := self.effective_n_jobs(n_jobs))
        return count

    def submit(self, func: Callable[[], Any], callback: Any = None) -> Future[Any]:
        future = self._workers.submit(func)
        future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, out: Future[Any]) -> Any:
        try:
            return out.result()
        except LostJobError as error:
            return [JobReturn(status=JobStatus.FAILED, _return_value=error)]

    def terminate(self) -> None:
        self._workers.close()
