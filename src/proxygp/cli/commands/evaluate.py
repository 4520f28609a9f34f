"""`proxygp evaluate`: plays a run's agent without learning or exploring."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

import pandas as pd
from tqdm import trange

from proxygp import checks
from proxygp.cli.commands.train import build_trainer
from proxygp.cli.job import Job
from proxygp.cli.schemas.control import EvaluateConfig, TrainConfig, typed
from proxygp.control.loop.episodes import evaluate
from proxygp.control.loop.trainer import Trainer
from proxygp.errors import InputError
from proxygp.reporting import training_files


def run(config: EvaluateConfig, job: Job) -> float:
    checks.whole_number("episodes", config.episodes)
    checks.whole_number("seed", config.seed, 0, checks.MAX_SEED)
    checks.one_of("act", config.act, ("planner", "policy"))
    job.refuse_used_directory()
    with (
        trained(config.run, config.device, job) as trainer,
        job.recording(job.describe(config)) as record,
    ):
        policy = trainer.agent.policy() if config.act == "policy" else None
        knowledge = trainer.agent.knowledge
        numbers = trange(1, config.episodes + 1, unit="episode", disable=not job.runs_alone)
        table = pd.DataFrame(
            evaluate(knowledge, trainer.env, number, config.seed, policy) for number in numbers
        )
        record.write("evaluation.csv", table.to_csv(index=False))
    error = f" ± {2 * table.reward.sem():.1f}" if len(table) > 1 else ""
    for name in trainer.agent.recipe.counted:
        print(f"{name}: {table[name].sum()}")
    print(f"Mean reward {table.reward.mean():.1f}{error}. Results are in {job.directory}")
    return float(table.reward.mean())


@contextmanager
def trained(run: str, device: str, job: Job, trust: bool = False) -> Iterator[Trainer]:
    directory = job.path(run)
    if not training_files.started(directory):
        raise InputError(f"run={directory} holds no training run. Give one of `proxygp train`.")
    checkpoint = training_files.read_checkpoint(directory)
    origin = checkpoint["origin"]
    config = typed(TrainConfig, origin["config"] | {"device": device})
    with closing(build_trainer(config, job.continuing(origin), checkpoint["trainer"])) as trainer:
        if trainer.agent.objective() is None:
            raise InputError(f"run={directory} has not learned a model yet. Resume it first.")
        yield trainer
