"""`proxygp train`: model-based RL, with checkpoints."""

import secrets
import sys
import warnings
from contextlib import closing
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import torch

from proxygp import checks
from proxygp.cli.bounds import read_limits
from proxygp.cli.job import Job
from proxygp.cli.launch.stopping import resume_advice
from proxygp.cli.models import model_settings
from proxygp.cli.resuming import continued
from proxygp.cli.schemas.control import TrainConfig, typed
from proxygp.cli.tracking import tracker_for
from proxygp.control.agent import Agent
from proxygp.control.loop.environments import make_env, start
from proxygp.control.loop.trainer import Trainer
from proxygp.control.recipe import needs_posterior
from proxygp.control.settings import AUTO, LearningSettings
from proxygp.errors import InputError
from proxygp.reporting import training_files
from proxygp.reporting.animation import save_animation
from proxygp.reporting.episode_metrics import last_metrics, metrics_after, score
from proxygp.reporting.settings import override_key
from proxygp.reporting.tracker import Tracker
from proxygp.settings import CONFIG_KEYS


def run(config: TrainConfig, job: Job) -> float:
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
        config = _with_world(config, job)
        origin = job.describe(config) | {"id": secrets.token_hex(6)}
        origin["threads"] = torch.get_num_threads()

    trainer = build_trainer(config, job, state)
    with closing(trainer):
        for key, done in (("episodes", len(trainer.records)), ("max_timesteps", trainer.timesteps)):
            if getattr(config, key) is not None:
                checks.whole_number(key, getattr(config, key), max(1, done))
        if (limit := trainer.limit_reached()) and training_files.closed(job.directory):
            print(f"The run in {job.directory} has already reached {limit}.")
            return score(trainer)
        tracker = tracker_for(config.wandb, job, origin)
        with resume_advice("train", job), job.recording(origin):
            training_files.save(job.directory, trainer, origin)
            with tracker:
                _train(trainer, config, job, origin, tracker)
    last, agent = trainer.records[-1], trainer.agent
    if agent.recipe.counted:
        totals = (f"{name} {agent.counts[name]}" for name in agent.recipe.counted)
        print(f"In all: {', '.join(totals)}. events.csv lists them.")
    print(f"Episode {last.episode} earned {last.reward:.1f}. Results are in {job.directory}")
    return score(trainer)


def build_trainer(config: TrainConfig, job: Job, state: dict[str, Any] | None = None) -> Trainer:
    """Files whose content is in `state` have done their work, and need not exist any more."""
    planner = dict(config.planner)
    checks.one_of("planner.dynamics", dynamics := planner.pop("dynamics"), ("learned", "true"))
    if dynamics == "true" and config.env.dynamics is None:
        raise InputError(
            "planner.dynamics=true needs batched dynamics, which this environment lacks. "
            "Set env.dynamics=module.function, or use planner.dynamics=learned."
        )
    model = model_settings(config, job)
    if state is not None and (state["before_cut"] or state)["agent"]["dynamics"] is not None:
        model.prior_file = None

    # Users' environments, rewards and planners usually lie beside the command that names them.
    sys.path += [str(p) for p in (job.launched_from, Path.cwd()) if str(p) not in sys.path]
    env = make_env(config.env)
    settings = {own.name: getattr(config, own.name) for own in fields(LearningSettings)}
    if state is None:
        settings["limits"] = read_limits(config.limits, job)
    else:  # as the run resolved them, from files that may be gone
        warnings.filterwarnings("ignore", "The first steps are random")
        settings |= {key: state["agent"]["settings"][key] for key in ("history", "limits")}
    agent = Agent(
        env,
        config.env.reward,
        config.seed,
        termination=config.env.termination,
        dynamics=config.env.dynamics if dynamics == "true" else None,
        angles=config.env.angles,
        planner=planner,
        model=model,
        action_repeat=config.env.action_repeat,
        data=job.path(config.data) if config.data is not None and state is None else None,
        plant=job.path(config.plant) if config.plant is not None and state is None else None,
        fallback=config.fallback,
        **settings,
    )
    observation, info = start(env, config.seed, 0)
    agent.task.try_functions(  # before any episode
        agent.read(observation), agent.dynamics.device, agent.task.target(info.get("target"))
    )
    trainer = Trainer(agent, env, config.env, config)
    if state is not None:
        trainer.restore(state)
    return trainer


def _with_world(config: TrainConfig, job: Job) -> TrainConfig:
    """A key of the posterior counts as chosen when it is named, even with its default value."""
    keys = {override_key(override) for override in job.overrides}
    named = [name for name, key in CONFIG_KEYS.items() if key in keys or name in keys]
    if config.world == AUTO and needs_posterior(model_settings(config, job), named):
        return replace(config, world="posterior")
    return config


def _train(
    trainer: Trainer, config: TrainConfig, job: Job, origin: dict[str, Any], tracker: Tracker
) -> None:
    logged = 0

    def log(final: bool = False) -> None:
        nonlocal logged
        for step, metrics in metrics_after(logged, trainer, final=final):
            tracker.log(step, metrics)
            logged = step

    log()
    with training_files.checkpoints(job.directory, trainer, origin) as episode_ended:
        for _ in trainer.run(progress=job.runs_alone):
            episode_ended()
            log()
    log(final=True)
    tracker.summarise(last_metrics(trainer))
    training_files.draw_rewards(job.directory, trainer)
    animation = job.directory / "episode.gif"
    if config.animation and save_animation(trainer, animation):
        tracker.log_animation(trainer.timesteps + 1, animation)
