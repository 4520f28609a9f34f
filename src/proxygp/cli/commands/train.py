"""`proxygp train`: model-based RL, with checkpoints."""

import sys
import warnings
from contextlib import closing
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import torch

from proxygp import checks
from proxygp.cli.bounds import read_limits
from proxygp.cli.job import Job
from proxygp.cli.launch.stopping import resume_advice
from proxygp.cli.models import model_settings
from proxygp.cli.resuming import continued
from proxygp.cli.schemas import TrainConfig, typed
from proxygp.cli.tracking import tracker_for
from proxygp.cli.trust import foreign_code
from proxygp.control.agent import Agent
from proxygp.control.loop.environments import make_env, start
from proxygp.control.loop.trainer import Trainer, refuse_other_spaces
from proxygp.control.planners import PLANNERS
from proxygp.control.settings import LearningSettings
from proxygp.control.worlds.choice import shaped_by
from proxygp.errors import InputError
from proxygp.reporting import training_files
from proxygp.reporting.animation import save_animation
from proxygp.reporting.episode_metrics import last_metrics, metrics_after, score
from proxygp.reporting.settings import override_key
from proxygp.reporting.tracker import Tracker
from proxygp.reporting.world_watch import WorldWatch
from proxygp.settings import CONFIG_KEYS


def run(config: TrainConfig, job: Job) -> float:
    config, state, limits = _as_named(config, job), None, {}
    if config.resume is not None:
        job = replace(job, directory=job.path(config.resume), hydra={})
    if config.resume is not None or (job.may_continue and training_files.started(job.directory)):
        checkpoint = training_files.read_checkpoint(job.directory)
        origin, state = continued(checkpoint["origin"], config, job), checkpoint["trainer"]
        config, limits = typed(TrainConfig, origin["config"]), checkpoint["origin"]["config"]
        job = job.continuing(origin)
        # PyTorch's rounding depends on the number of threads.
        torch.set_num_threads(min(origin["threads"], torch.get_num_threads()))
    else:
        job.refuse_used_directory()
        origin = job.describe(config) | {"threads": torch.get_num_threads()}

    trainer = build_trainer(config, job, state)
    with closing(trainer):
        whole = sum(record.finished for record in trainer.records)
        done = {"episodes": whole, "max_timesteps": trainer.timesteps, "updates": trainer.updates}
        for key, least in done.items():
            if getattr(config, key) not in (None, limits.get(key)):
                checks.whole_number(key, getattr(config, key), least)
        if (limit := trainer.limit_reached()) and training_files.closed(job.directory):
            print(f"The run in {job.directory} has already reached {limit}.")
            return score(trainer)
        tracker = tracker_for(config.wandb, job, origin)
        with resume_advice("train", job), job.recording(origin):
            training_files.save(job.directory, trainer, origin)
            with tracker:
                _train(trainer, config, job, origin, tracker)
    agent = trainer.agent
    if agent.recipe.counted:
        totals = (f"{name} {agent.counts[name]}" for name in agent.recipe.counted)
        print(f"In all: {', '.join(totals)}. events.csv lists them.")
    print(f"{_outcome(trainer)}. Results are in {job.directory}")
    return score(trainer)


def build_trainer(
    config: TrainConfig, job: Job, state: dict[str, Any] | None = None
) -> Trainer[Agent]:
    """Files whose content is in `state` have done their work, and need not exist any more."""
    planner = dict(config.planner)
    checks.one_of("planner.dynamics", dynamics := planner.pop("dynamics"), ("learned", "true"))
    if dynamics == "true" and config.env.dynamics is None:
        raise InputError(
            "planner.dynamics=true needs batched dynamics, which this environment lacks. "
            "Set env.dynamics=module.function, or use planner.dynamics=learned."
        )
    logs = config.data is not None or config.plant is not None
    if config.first_updates and (config.value is False or not logs):
        key = "updates" if config.updates else "max_timesteps=0"
        raise InputError(
            f"{key} learns a policy from logs: it needs data=FILE, and no value=false."
        )
    model = model_settings(config, job)
    if state is not None and (state["before_cut"] or state)["agent"]["dynamics"] is not None:
        model.prior_file = None

    # Users' environments, rewards and planners usually lie beside the command that names them.
    if foreign_code(asdict(config)):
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
        shaped_reward=config.env.shaped_reward,
        progress=job.runs_alone,
        **settings,
    )
    if state is not None:
        refuse_other_spaces(agent.task, state["agent"]["task"])
    trainer = Trainer(agent, env, config.env, config)
    observation, info = start(env, config.seed, 0)
    agent.task.try_functions(  # before any episode
        agent.read(observation), agent.dynamics.device, agent.task.target(info.get("target"))
    )
    if state is not None:
        trainer.restore(state)
    return trainer


def _as_named(config: TrainConfig, job: Job) -> TrainConfig:
    """Naming a key on the command line means something, even with its default value.

    A named key of the model shapes the world. A planner's others may adapt to a value.
    """
    keys = {override_key(override) for override in job.overrides}
    named = [name for name, key in CONFIG_KEYS.items() if key in keys or name in keys]
    planner, kind = dict(config.planner), PLANNERS.get(config.planner.get("name", ""))
    if config.value is not False and kind is not None and planner.get("_target_") is None:
        unnamed = (key for key in planner if key != "name" and f"planner.{key}" not in keys)
        planner |= {key: None for key in unnamed if planner[key] == getattr(kind, key, None)}
    world = config.world | shaped_by(config.world, model_settings(config, job), named)
    return replace(config, world=world, planner=planner)


def _outcome(trainer: Trainer) -> str:
    if trainer.records:
        return f"Episode {trainer.records[-1].episode} earned {trainer.records[-1].reward:.1f}"
    earned = f", and earned {score(trainer):.1f} in evaluation" * bool(trainer.evaluations)
    return f"Learned from {trainer.agent.experience.size:,} logged transitions{earned}"


def _train(
    trainer: Trainer, config: TrainConfig, job: Job, origin: dict[str, Any], tracker: Tracker
) -> None:
    logged, watch = -1, WorldWatch(trainer, tracker.active)

    def log(final: bool = False, **last: Any) -> None:
        nonlocal logged
        rows = dict(metrics_after(logged, trainer, final=final))
        if last:  # at a later step, these would take the place of a resumed run's row
            rows[trainer.timesteps] = rows.get(trainer.timesteps, {}) | last
        for step, metrics in rows.items():
            tracker.log(step, metrics | watch.metrics.get(step, {}))
            logged = step

    with training_files.checkpoints(job.directory, trainer, origin) as episode_ended:
        for record in trainer.run(progress=job.runs_alone):
            episode_ended()
            if record:
                watch.episode_ended(record)
            if not trainer.limit_reached():
                log()
    closing_row: dict[str, Any] = {}
    if trainer.records:
        training_files.draw_rewards(job.directory, trainer)
        if diagnosis := watch.draw(path := job.directory / "world.png"):
            closing_row = diagnosis | {"world": path, "timesteps": trainer.timesteps}
        if config.animation and save_animation(trainer, path := job.directory / "episode.gif"):
            closing_row["animation"] = path
    log(True, **closing_row)
    if trainer.records:
        tracker.summarise(last_metrics(trainer))
