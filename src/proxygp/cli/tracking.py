"""Places a job's W&B run among the others."""

import hashlib
from typing import Any

from proxygp.cli.job import Job
from proxygp.cli.schemas.wandb import WandbConfig
from proxygp.reporting.tracker import Tracker

_GROUP_LENGTH = 128
_JOB_TYPE_LENGTH = 64


def tracker_for(config: WandbConfig, job: Job, origin: dict[str, Any]) -> Tracker:
    """Jobs of one sweep that differ only in their seed share a group.

    The placement is kept in `origin`, so that a job resumed on its own stays in its group.
    """
    sweep = job.sweep.name if job.sweep else None
    placement = origin.setdefault("placement", {"sweep": sweep, "variant": job.variant})
    variant, seed = placement["variant"], origin["config"]["seed"]
    group = config.group or "/".join(filter(None, placement.values()))
    return Tracker(
        job.directory,
        config.mode,
        id=origin.get("id"),
        project=config.project,
        entity=config.entity,
        tags=config.tags,
        group=_shortened(group, _GROUP_LENGTH) or None,
        job_type=_shortened(variant, _JOB_TYPE_LENGTH) or job.command,
        name=f"{variant or job.command} seed={seed}",
        config=origin["config"] | placement,
    )


def _shortened(name: str, length: int) -> str:
    digest = hashlib.sha256(name.encode()).hexdigest()[:8]
    return name if len(name) <= length else f"{name[: length - 9]}~{digest}"
