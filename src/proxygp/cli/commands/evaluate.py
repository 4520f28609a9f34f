"""`proxygp evaluate`: plays a run's agent without learning or exploring."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import pandas as pd
from tqdm import trange

from proxygp import checks
from proxygp.cli.commands.train import build_trainer
from proxygp.cli.job import Job
from proxygp.cli.schemas import ChangedEnv, EvaluateConfig, TrainConfig, typed
from proxygp.cli.trust import require
from proxygp.control.agent import Agent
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
        trained(config.run, config.device, job, config.trust, config.env) as trainer,
        job.recording(job.describe(config)) as record,
    ):
        policy = trainer.agent.policy() if config.act == "policy" else None
        knowledge, wrapped, rows = trainer.agent.knowledge, trainer.wrappers.state(), []
        for number in trange(1, config.episodes + 1, unit="episode", disable=not job.runs_alone):
            trainer.wrappers.restore(wrapped, frozen=True)
            rows.append(evaluate(knowledge, trainer.env, number, config.seed, policy))
        table = pd.DataFrame(rows)
        record.write("evaluation.csv", table.to_csv(index=False))
    error = f" ± {2 * table.reward.sem():.1f}" if len(table) > 1 else ""
    for name in trainer.agent.recipe.counted:
        print(f"{name}: {table[name].sum()}")
    if "success" in table:
        print(f"success: {table.success.eq(True).sum()} of {len(table)}")
    print(f"Mean reward {table.reward.mean():.1f}{error}. Results are in {job.directory}")
    return float(table.reward.mean())


@contextmanager
def trained(
    run: str, device: str, job: Job, trust: bool = False, changed: ChangedEnv | None = None
) -> Iterator[Trainer[Agent]]:
    """Every command that opens a run does so through this, but for `resume=`."""
    directory = job.path(run)
    if not training_files.started(directory):
        raise InputError(f"run={directory} holds no training run. Give one of `proxygp train`.")
    checkpoint = training_files.read_checkpoint(directory)
    require(origin := checkpoint["origin"], trust)
    config = typed(TrainConfig, origin["config"] | {"device": device})
    if changed is not None:
        config.env.kwargs = _merged(config.env.kwargs, changed.kwargs)
        if changed.max_steps is not None:
            config.env.max_steps = changed.max_steps
    with closing(build_trainer(config, job.continuing(origin), checkpoint["trainer"])) as trainer:
        if trainer.agent.objective() is None:
            raise InputError(f"run={directory} has not learned a model yet. Resume it first.")
        yield trainer


def _merged(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: _merged(old.get(key), value) for key, value in new.items()}
