"""`proxygp export`: a run's policy, as ONNX."""

from proxygp.cli.commands.evaluate import trained
from proxygp.cli.job import Job
from proxygp.cli.schemas.control import ExportConfig
from proxygp.control.learner.export import require_onnx
from proxygp.errors import SettingError
from proxygp.storage import write_json


def run(config: ExportConfig, job: Job) -> float:
    require_onnx()
    if config.targets is not None and not isinstance(config.targets, list):
        raise SettingError("targets", f" must be a list, such as [20,80], not {config.targets!r}.")
    job.refuse_used_directory()
    with trained(config.run, config.device, job) as trainer, job.recording(job.describe(config)):
        scores = trainer.agent.export(job.directory / "policy.onnx", config.targets)
        write_json(job.directory / "metrics.json", {"reward_on_model": scores})
    print(
        f"On the model, a step of the policy earns {scores['policy']:.4g}, and one of the planner "
        f"{scores['planner']:.4g}. The policy is {job.directory / 'policy.onnx'}"
    )
    return scores["policy"]
