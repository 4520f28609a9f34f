"""Kills a run with SIGKILL at 20 random moments, and compares what it resumes to."""

import random
import subprocess
import tempfile
import time
from pathlib import Path

import pandas as pd
from common import Results, parser, proxygp_command

SETTINGS = ["seed=10", "episodes=4", "env.max_steps=100", "animation=false"]


def start(directory: Path) -> subprocess.Popen[bytes]:
    """Returns once the run exists; before that there is nothing to resume."""
    command = proxygp_command("train", *SETTINGS, f"hydra.run.dir={directory}")
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while not (directory / "run.json").exists() and process.poll() is None:
        time.sleep(0.001)
    return process


def outcome(directory: Path) -> pd.DataFrame:
    episodes = pd.read_csv(directory / "episodes.csv", dtype=str)
    return episodes.drop(columns=episodes.filter(like="_seconds").columns)


def main() -> None:
    results = Results(parser(__doc__, "kill_resume").parse_args().output)
    with tempfile.TemporaryDirectory() as scratch:
        process, started = start(Path(scratch, "unbroken")), time.perf_counter()
        process.wait()
        duration, expected = time.perf_counter() - started, outcome(Path(scratch, "unbroken"))
        for trial in range(10, 30):
            if results.has(trial=trial):
                continue
            directory = Path(scratch, str(trial))
            process, delay = start(directory), random.Random(trial).uniform(0, 0.7 * duration)
            time.sleep(delay)
            # Writes are too brief to hit by chance, so every other trial waits for one.
            while trial % 2 and process.poll() is None and not any(directory.glob(".*.partial")):
                pass
            process.kill()
            killed = process.wait() < 0
            writing = " ".join(path.name for path in directory.glob(".*.partial"))
            subprocess.run(
                proxygp_command("train", f"resume={directory}"), check=True, capture_output=True
            )
            same = outcome(directory).equals(expected)
            results.add(
                {"trial": trial, "delay": delay, "killed": killed, "writing": writing, "same": same}
            )
    table = results.table()
    print(
        f"{table.same.sum()} of {len(table)} match; {table.writing.count()} were killed mid-write"
    )


if __name__ == "__main__":
    main()
