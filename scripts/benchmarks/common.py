"""What the benchmarks share: result files that resume, and a process to measure memory in."""

import argparse
import csv
import multiprocessing
import resource
import sys
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import pandas as pd

ROOT = Path(__file__).resolve().parents[2]


def parser(description: str | None, name: str) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(description=description)
    result.add_argument(
        "--output",
        type=Path,
        default=ROOT / "outputs" / "benchmarks" / f"{name}.csv",
        help="measurements already in this file are not repeated",
    )
    return result


class Results:
    """A CSV file that gains a row per measurement, so that a stopped benchmark resumes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)

    def table(self) -> pd.DataFrame:
        return pd.read_csv(self.path) if self.path.exists() else pd.DataFrame()

    def has(self, **key: Any) -> bool:
        table = self.table()
        return len(table) > 0 and bool((table[list(key)] == pd.Series(key)).all(axis=1).any())

    def add(self, row: Mapping[str, Any]) -> None:
        rounded = {k: float(f"{v:.5g}") if isinstance(v, float) else v for k, v in row.items()}
        new = not self.path.exists()
        with self.path.open("a", newline="") as file:
            writer = csv.DictWriter(file, list(row), lineterminator="\n")
            if new:
                writer.writeheader()
            writer.writerow(rounded)
        print(rounded, flush=True)

    def complete(
        self,
        keys: Iterable[dict[str, Any]],
        measure: Callable[[dict[str, Any]], dict[str, Any]],
        workers: int,
    ) -> None:
        """Measure every key that has no row yet, in parallel processes."""
        with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
            jobs = {pool.submit(measure, key): key for key in keys if not self.has(**key)}
            for job in as_completed(jobs):
                self.add(jobs[job] | job.result())


def proxygp_command(command: str, *overrides: str) -> list[str]:
    """The command line of a run that contacts no host."""
    return [sys.executable, "-m", "proxygp", command, *overrides, "wandb.mode=disabled"]


def mean_and_error(values: pd.Series) -> str:
    return f"{values.mean():.3g} ± {2 * values.sem():.2g}"


def with_peak_memory(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """Call `function` in a fresh process. Returns its result and the peak memory, in MB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_measured, function, arguments).result()


def _measured(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Any, float]:
    result = function(*arguments)
    unit = 1 if sys.platform == "darwin" else 1024
    processes = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
    return result, max(resource.getrusage(who).ru_maxrss for who in processes) * unit / 1e6
