"""Control within a few hundred steps: the recommended settings beside their baselines."""

import argparse
import multiprocessing
import time
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import torch
from common import ROOT, Results, parser
from hydra import compose, initialize_config_module
from omegaconf import OmegaConf

from proxygp.cli import schemas
from proxygp.cli.commands.train import build_trainer
from proxygp.cli.job import Job
from proxygp.control.loop.trainer import Trainer
from proxygp.storage import read_state, write_state

PENDULUM = "env=pendulum evaluation_episodes=3"
TASKS = {
    "cartpole": "episodes=3",
    "pendulum": f"{PENDULUM} max_timesteps=100 evaluate_every=50",
    "pendulum_learned": f"{PENDULUM} env.reward=learned max_timesteps=300 evaluate_every=300",
    "mountain_car": "env=mountain_car episodes=3",
    "cartpole_balance": "env=cartpole_balance evaluate_every=1000 evaluation_episodes=2",
    "reacher": "env=reacher evaluate_every=500 evaluation_episodes=10",
}
METHODS = {
    "recommended": "",
    "default_prior": "prior=default",
    "pets": "experiment=pets",
    "gp_mpc": "experiment=gp_mpc",
    "true_dynamics": "planner.dynamics=true max_timesteps=1 evaluate_every=1",
}
ONLY_FOR = {
    "true_dynamics": ["pendulum"],
    "gp_mpc": ["cartpole", "pendulum", "pendulum_learned", "reacher"],  # the short runs
}


class Run(NamedTuple):
    task: str
    method: str
    seed: int


def trainer_for(overrides: str, seed: int, state: dict[str, Any] | None = None) -> Trainer:
    """What `proxygp train` builds, on one thread of the CPU."""
    torch.set_num_threads(1)
    schemas.register()
    with initialize_config_module("proxygp.conf", version_base="1.3"):
        composed = compose("train", [*overrides.split(), f"seed={seed}", "device=cpu"])
    config: Any = OmegaConf.to_object(composed)
    return build_trainer(config, Job("train", ROOT, ROOT, [], {}), state)


def measure(run: Run, scratch: Path, deadline: float) -> dict[str, Any] | None:
    """None if time ran out. The run then continues from its last episode at the next call."""
    if time.time() > deadline:
        return None
    path = scratch / f"{run.task}-{run.method}-{run.seed}.pt"
    saved = read_state(path, "benchmark") if path.exists() else {"trainer": None, "seconds": []}
    trainer = trainer_for(f"{TASKS[run.task]} {METHODS[run.method]}", run.seed, saved["trainer"])
    while not trainer.limit_reached():
        if time.time() > deadline:
            return None
        started = time.process_time()
        trainer.run_episode()
        saved["seconds"].append(time.process_time() - started)
        write_state(path, "benchmark", {"trainer": trainer.state(), "seconds": saved["seconds"]})
    path.unlink()
    evaluations = pd.DataFrame(trainer.evaluations, columns=["timesteps", "reward"])
    lists = {
        "timesteps": [record.timesteps for record in trainer.records],
        "rewards": [record.reward for record in trainer.records],
        "coverages": [record.model_coverage or 0 for record in trainer.records],
        "cpu_seconds": saved["seconds"],
        "evaluations": evaluations.groupby("timesteps").reward.mean(),
    }
    return run._asdict() | {k: " ".join(f"{round(x, 3):g}" for x in v) for k, v in lists.items()}


def summarise(table: pd.DataFrame) -> None:
    def column(rows: pd.DataFrame, name: str) -> pd.DataFrame:
        """A row per seed, and a column per episode or evaluation."""
        return rows.set_index("seed")[name].astype(str).str.split(expand=True).astype(float)

    def shown(values: pd.DataFrame) -> str:
        return ", ".join(f"{v.mean():.1f} ± {2 * v.sem():.1f}" for _, v in values.items())

    ceiling = table[table.method == "true_dynamics"]
    for (task, method), rows in table.groupby(["task", "method"]):
        rewards, seconds = column(rows, "rewards"), column(rows, "cpu_seconds")
        print(f"{task}, {method}: {len(rows)} seeds, {seconds.sum(axis=1).mean():.0f} CPU s each")
        if rows.evaluations.isna().all():
            print("  rewards of the last episodes:", shown(rewards.iloc[:, -5:]))
        else:
            print("  evaluations:", shown(evaluations := column(rows, "evaluations")))
        if task.startswith("pendulum") and len(ceiling):
            near = evaluations.ge(1.1 * column(ceiling, "evaluations")[0], axis=0)
            print("  seeds within 10% of the true dynamics:", near.sum().tolist())
        if task == "mountain_car":
            print(
                "  seeds with 85 from episode 2 on:", (rewards.loc[:, 1:] >= 85).all(axis=1).sum()
            )
        if task == "cartpole":
            until = seconds.cumsum(axis=1).where(rewards >= 160).min(axis=1).dropna()
            print(
                f"  CPU s until 160, in the {len(until)} that got there:", shown(until.to_frame())
            )
        if len(later := column(rows, "coverages").loc[:, 1:].stack().dropna()):
            inside = f"{later.between(0.88, 0.99).sum()} of {len(later)} from 0.88 to 0.99"
            print(f"  coverage after episode 1: mean {later.mean():.3f}; {inside}")


def arguments() -> argparse.Namespace:
    result = parser(__doc__, "control")
    result.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    result.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    result.add_argument("--seeds", type=int, default=10, help="how many, from seed 10 up")
    result.add_argument("--workers", type=int, default=1, help="processes, of one thread each")
    result.add_argument("--seconds", type=float, default=1e9, help="start no episode after this")
    return result.parse_args()


def main() -> None:
    options = arguments()
    results = Results(options.output)
    runs = [
        Run(task, method, seed)
        for seed in range(10, 10 + options.seeds)
        for task in options.tasks
        for method in options.methods
        if task in ONLY_FOR.get(method, TASKS)
    ]
    runs = [run for run in runs if not results.has(**run._asdict())]
    scratch = ROOT / "outputs" / "benchmarks" / "unfinished"
    work = partial(measure, scratch=scratch, deadline=time.time() + options.seconds)
    with multiprocessing.Pool(options.workers) as pool:
        for row in filter(None, pool.imap_unordered(work, runs)):
            results.add(row)
    if len(table := results.table()):
        summarise(table)


if __name__ == "__main__":
    main()
