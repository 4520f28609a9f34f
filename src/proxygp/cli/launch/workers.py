"""Worker processes that fail one at a time. Joblib's own pool ends them all when one is killed."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any
from unittest.mock import patch

from hydra.core.utils import JobReturn, JobStatus
from joblib import cpu_count
from joblib.externals.loky import ProcessPoolExecutor, process_executor
from joblib.parallel import BACKENDS, ThreadingBackend
from tqdm import tqdm

from proxygp.cli.launch.processes import (
    KilledError,
    LostJobError,
    shielded_children,
    stop_children,
    stop_with,
)
from proxygp.reporting.sweep_record import mark_killed


def run_apart(calls: Iterable[Callable[[], object]], count: int, root: Path) -> Iterator[None]:
    """Make the calls, `count` at a time, and yield as each ends. Their runs lie under `root`."""
    workers = _Workers()
    workers.configure(count)
    try:
        futures = [workers.submit(call) for call in calls]
        yield from (None for _ in as_completed(futures))
    finally:
        workers.terminate()
        killed = mark_killed(root)
    if killed:
        raise KilledError(*killed)
    for future in futures:
        future.result()


def separate_joblib_workers() -> AbstractContextManager[Any]:
    """Hydra's joblib launcher always asks for the backend named loky, so stand in for that."""
    return patch.dict(BACKENDS, loky=_Workers)


class _Workers(ThreadingBackend):
    """Each thread keeps a process of its own, and replaces it if it dies."""

    uses_threads = supports_sharedmem = False

    def configure(self, n_jobs: int = 1, parallel: Any = None, **options: Any) -> int:
        self._count: int = self.effective_n_jobs(n_jobs)
        self._threads, self._own = ThreadPoolExecutor(self._count), threading.local()
        self._pools: list[ProcessPoolExecutor] = []
        self._futures: list[Future[Any]] = []
        return self._count

    def submit(self, func: Callable[[], Any], callback: Any = id) -> Future[Any]:
        self._futures.append(future := self._threads.submit(self._run, func))
        future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, out: Future[Any]) -> Any:
        try:
            return out.result()
        except LostJobError as error:  # Hydra takes it as a failed job
            return [JobReturn(status=JobStatus.FAILED, _return_value=error)]

    def terminate(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        stop_children("popen_loky", lambda: any(future.running() for future in self._futures))
        for pool in self._pools:
            pool.shutdown()

    def _run(self, call: Callable[[], Any]) -> Any:
        if not hasattr(self._own, "pool"):
            share = str(max(1, cpu_count() // self._count))
            limits = {name: os.environ.get(name, share) for name in self.MAX_NUM_THREADS_VARS}
            self._own.pool = ProcessPoolExecutor(
                1, initializer=_serve, initargs=(os.getpid(),), env=limits
            )
            self._pools.append(self._own.pool)
        if os.name == "posix":  # loky would start it below, and that lifts the shield
            resource_tracker.ensure_running()
        try:
            with shielded_children():
                return self._own.pool.submit(call).result()
        except BrokenExecutor:
            del self._own.pool
            raise KilledError from None
        except KeyboardInterrupt:
            raise LostJobError("A job was stopped by a signal.") from None


def _serve(launcher: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the launcher passes it on, as SIGTERM
    stop_with(launcher)
    # Loky takes the import of torch for a leak, and would replace this process after each job.
    process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize
    tqdm.set_lock(threading.RLock())  # its default is a semaphore, which a killed process leaks
