"""A model's settings, from the config."""

from proxygp.cli.job import Job
from proxygp.cli.schemas import ModelConfig, parameters
from proxygp.runtime import resolve_device
from proxygp.settings import Settings, checked


def model_settings(config: ModelConfig, job: Job) -> Settings:
    settings = Settings(**parameters(config))
    if settings.prior_file is not None:
        settings.prior_file = str(job.path(settings.prior_file))
    resolve_device(settings.device)
    return checked(settings)
