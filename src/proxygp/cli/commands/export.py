"""`proxygp export`: a run's policy, or a plant's controller, as ONNX."""

import sys
from contextlib import ExitStack
from typing import Any

from proxygp.cli.bounds import read_limits
from proxygp.cli.commands.evaluate import trained
from proxygp.cli.job import Job
from proxygp.cli.schemas import ExportConfig
from proxygp.control.agent import Agent
from proxygp.control.learner.export import require_onnx
from proxygp.control.plant import Plant
from proxygp.errors import InputError, SettingError
from proxygp.storage import write_json

_OF_PLANT = ("track", "reward", "bounds", "limits", "risk", "max_action_change", "horizon", "seed")


def run(config: ExportConfig, job: Job) -> float:
    require_onnx()
    keys = {key: value for key in _OF_PLANT if (value := getattr(config, key)) is not None}
    if (config.run is None) == (config.plant is None):
        raise InputError(
            "Give either run=DIR, of proxygp train, or plant=DIR, of proxygp identify."
        )
    if config.run is not None and keys:
        raise SettingError(min(keys), " goes with plant=. A run's policy has the run's settings.")
    if config.targets is not None and not isinstance(config.targets, list):
        raise SettingError("targets", f" must be a list, such as [20,80], not {config.targets!r}.")
    job.refuse_used_directory()
    with ExitStack() as stack:
        if config.run is not None:
            agent = stack.enter_context(trained(config.run, config.device, job, config.trust)).agent
        else:
            agent = _controller(str(config.plant), keys, job)
        for target in config.targets or ():
            agent.task.target(target)
        stack.enter_context(job.recording(job.describe(config)))
        print("Making the policy, which may take a minute.", flush=True)
        scores = agent.export(job.directory / "policy.onnx", config.targets)
        write_json(job.directory / "metrics.json", {"reward_on_model": scores})
    print(
        f"On the model, a step of the policy earns {scores['policy']:.4g}, and one of the planner "
        f"{scores['planner']:.4g}. The policy is {job.directory / 'policy.onnx'}"
    )
    return scores["policy"]


def _controller(name: str, keys: dict[str, Any], job: Job) -> Agent:
    if (path := job.path(name)).is_dir() and not (path := path / "plant.pt").exists():
        raise SettingError("plant", f"={name} holds no plant.pt. Give a run of proxygp identify.")
    for key in keys.keys() & {"bounds", "limits"}:
        keys[key] = read_limits(keys[key], job, key)
    sys.path.append(str(job.launched_from))  # where a user's reward usually lies
    return Plant.load(path).agent(**keys)
