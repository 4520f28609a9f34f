"""An 8-job sweep through joblib on two cores, against the same jobs in turn on one thread."""

import subprocess
import tempfile
import time

from common import Results, parser, proxygp_command

JOBS = ["--multirun", "seed=10,11,12,13", "prior=default,tuned"]
LAUNCHERS = {
    "serial": ["threads=1"],
    "joblib": ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"],
}


def measure(overrides: list[str]) -> float:
    with tempfile.TemporaryDirectory() as directory:
        command = proxygp_command("train", *JOBS, *overrides, f"hydra.sweep.dir={directory}")
        started = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - started


def main() -> None:
    results = Results(parser(__doc__, "sweep").parse_args().output)
    for repeat in range(4):  # in turns, since a shared machine's speed drifts
        for name, overrides in LAUNCHERS.items():
            if not results.has(repeat=repeat, launcher=name):
                results.add({"repeat": repeat, "launcher": name, "seconds": measure(overrides)})
    seconds = results.table().pivot_table("seconds", "repeat", "launcher")
    print(seconds.assign(ratio=seconds.joblib / seconds.serial).round(2))
    print(f"joblib takes {seconds.joblib.sum() / seconds.serial.sum():.2f} of the serial time")


if __name__ == "__main__":
    main()
