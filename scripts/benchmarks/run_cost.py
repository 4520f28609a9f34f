"""Wall time and peak memory of whole `proxygp train` processes, up to a first reward of 130."""

import subprocess
import tempfile
import time
from pathlib import Path

import pandas as pd
from common import Results, parser, proxygp_command, with_peak_memory

PROTOCOLS = {
    "recommended": ["stop_at_reward=130", "episodes=30", "animation=false"],
    "episodic": ["experiment=episodic", "stop_at_reward=130", "episodes=30", "animation=false"],
    "thesis": ["experiment=thesis", "stop_at_reward=130", "episodes=30", "animation=false"],
    "default run": [],
}


def measure(overrides: list[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as directory:
        started = time.perf_counter()
        command = proxygp_command("train", *overrides, f"hydra.run.dir={directory}")
        subprocess.run(command, check=True, capture_output=True)
        seconds = time.perf_counter() - started
        episodes = pd.read_csv(Path(directory, "episodes.csv"))
    return {
        "seconds": seconds,
        **episodes[["tune_seconds", "fit_seconds", "plan_seconds"]].sum().to_dict(),
        "timesteps": int(episodes.timesteps.max()),
        "last_reward": float(episodes.reward.iloc[-1]),
    }


def main() -> None:
    results = Results(parser(__doc__, "run_cost").parse_args().output)
    for seed in range(10, 20):
        for name, overrides in PROTOCOLS.items():
            if not results.has(protocol=name, seed=seed) and (overrides or seed == 10):
                cost, peak = with_peak_memory(measure, [*overrides, f"seed={seed}"])
                results.add({"protocol": name, "seed": seed, **cost, "peak_mb": peak})
    print(results.table().drop(columns="seed").groupby("protocol").agg(["mean", "sem"]).T.round(1))


if __name__ == "__main__":
    main()
