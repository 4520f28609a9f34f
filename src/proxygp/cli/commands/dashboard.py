"""`proxygp dashboard`: creates the W&B workspace."""

from proxygp.cli.job import Job
from proxygp.cli.schemas import DashboardConfig
from proxygp.reporting.workspace import publish_workspace


def run(config: DashboardConfig, job: Job) -> None:
    job.refuse_used_directory()
    url = publish_workspace(config.wandb.entity, config.wandb.project, config.name)
    with job.recording(job.describe(config)):
        print(f"The workspace is at {url}")
