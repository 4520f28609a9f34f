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


def main() -> None:
    results = Results(parser(__doc__, "sweep").parse_args().output)
    for name, overrides in LAUNCHERS.items():
        if not results.has(launcher=name):
            with tempfile.TemporaryDirectory() as directory:
                command = proxygp_command(
                    "train", *JOBS, *overrides, f"hydra.sweep.dir={directory}"
                )
                started = time.perf_counter()
                subprocess.run(command, check=True, capture_output=True)
                results.add({"launcher": name, "seconds": time.perf_counter() - started})
    seconds = results.table().set_index("launcher").seconds
    print(f"joblib takes {seconds['joblib'] / seconds['serial']:.2f} of the serial time")


if __name__ == "__main__":
    main()
