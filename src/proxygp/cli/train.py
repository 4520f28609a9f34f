"""`proxygp train`: model-based RL, with a checkpoint after every episode."""

import secrets
import sys
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from proxygp import checks
from proxygp.cli.job import Job
from proxygp.cli.models import model_settings
from proxygp.cli.resuming import continued
from proxygp.cli.schemas.control import TrainConfig, typed
from proxygp.cli.stopping import resume_advice
from proxygp.cli.tracking import tracker_for
from proxygp.control.dynamics import LearnedDynamics
from proxygp.control.planners import PLANNERS
from proxygp.control.task import Task
from proxygp.control.trainer import Trainer
from proxygp.errors import InputError
from proxygp.reporting import training_files
from proxygp.reporting.animation import save_animation
from proxygp.reporting.tracker import Tracker, episode_metrics
from proxygp.runtime import resolve_device


def run(config: TrainConfig, job: Job) -> None:
    state = None
    if config.resume is not None:
        job = replace(job, directory=job.path(config.resume), hydra={})
    if config.resume is not None or (job.may_continue and training_files.started(job.directory)):
        checkpoint = training_files.read_checkpoint(job.directory)
        origin, state = continued(checkpoint["origin"], config, job), checkpoint["trainer"]
        config = typed(TrainConfig, origin["config"])
        job = job.continuing(origin)
        # PyTorch's rounding depends on the number of threads.
        torch.set_num_threads(min(origin["threads"], torch.get_num_threads()))
    else:
        job.refuse_used_directory()
        origin = job.describe(config) | {"id": secrets.token_hex(6)}
        origin["threads"] = torch.get_num_threads()

    # The prior file has done its work once there is a model, and need not exist any more.
    learned = state is not None and state["model"] is not None
    trainer = build_trainer(
        replace(config, prior=replace(config.prior, file=None)) if learned else config, job
    )
    with closing(trainer.task.env):
        if state is not None:
            trainer.restore(state)
            checks.whole_number("episodes", config.episodes, max(1, len(trainer.records)))
            if _finished(trainer, config) and training_files.closed(job.directory):
                why = (
                    "its episodes" if len(trainer.records) >= config.episodes else "stop_at_reward"
                )
                print(f"The run in {job.directory} has already reached {why}.")
                return
        tracker = tracker_for(config.wandb, job, origin)
        with resume_advice("train", job), job.recording(origin):
            training_files.save(job.directory, trainer, origin)
            with tracker:
                _train(trainer, config, job, origin, tracker)
    last = trainer.records[-1]
    print(f"Episode {last.episode} earned {last.reward:.1f}. Results are in {job.directory}")


def build_trainer(config: TrainConfig, job: Job) -> Trainer:
    checks.whole_number("episodes", config.episodes)
    if config.stop_at_reward is not None:
        checks.number("stop_at_reward", config.stop_at_reward, -float("inf"))
    options = asdict(config.planner)
    name, propagation = options.pop("name"), options.pop("propagation")
    dynamics = options.pop("dynamics")
    checks.one_of("planner.name", name, PLANNERS)
    checks.one_of("planner.propagation", propagation, ("sampled", "mean"))
    checks.one_of("planner.dynamics", dynamics, ("learned", "true"))
    learned = dynamics == "learned"
    checks.whole_number("random_episodes", config.random_episodes, int(learned))
    try:
        planner = PLANNERS[name](**options)
    except TypeError:
        raise InputError(f"Choose the planner with planner={name}, not planner.name.") from None
    settings = model_settings(config, job)

    # Users' environments and rewards usually lie beside the command that names them.
    sys.path += [str(p) for p in (job.launched_from, Path.cwd()) if str(p) not in sys.path]
    task = Task(config.env, resolve_device(config.device))
    return Trainer(
        task,
        planner,
        LearnedDynamics(settings, task, config.angle_features) if learned else None,
        seed=config.seed,
        random_episodes=config.random_episodes,
        sampled=propagation == "sampled",
    )


def _train(
    trainer: Trainer, config: TrainConfig, job: Job, origin: dict[str, Any], tracker: Tracker
) -> None:
    for record, prior in zip(trainer.records, trainer.priors, strict=True):
        tracker.log(record.timesteps, episode_metrics(record, prior))
    done = len(trainer.records)
    with tqdm(
        desc="episode",
        unit="episode",
        initial=done,
        total=config.episodes,
        disable=not job.runs_alone,
    ) as progress:
        while not _finished(trainer, config):
            record = trainer.run_episode()
            training_files.save(job.directory, trainer, origin)
            tracker.log(record.timesteps, episode_metrics(record, trainer.prior))
            progress.set_postfix_str(f"reward {record.reward:.1f}", refresh=False)
            progress.update()
    training_files.draw_rewards(job.directory, trainer)
    animation = job.directory / "episode.gif"
    if config.animation and save_animation(trainer, animation):
        tracker.log_animation(trainer.records[-1].timesteps + 1, animation)


def _finished(trainer: Trainer, config: TrainConfig) -> bool:
    goal = float("inf") if config.stop_at_reward is None else config.stop_at_reward
    reached = any(r.policy == "planner" and r.reward >= goal for r in trainer.records)
    return reached or len(trainer.records) >= config.episodes
