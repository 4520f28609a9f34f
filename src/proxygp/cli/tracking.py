"""Places a job's W&B run among the others."""

import hashlib
import os
from typing import Any

from proxygp.cli.job import Job
from proxygp.cli.schemas import WandbConfig
from proxygp.reporting.settings import override_key
from proxygp.reporting.tracker import Tracker

_GROUP_LENGTH = 128
_JOB_TYPE_LENGTH = 64


def tracker_for(config: WandbConfig, job: Job, origin: dict[str, Any]) -> Tracker:
    """Jobs of one sweep that differ only in their seed share a group.

    The placement is kept in `origin`, so that a job resumed on its own stays in its group.
    W&B's own variables apply wherever a key was not set.
    """
    sweep = job.sweep.name if job.sweep else None
    placement = origin.setdefault("placement", {"sweep": sweep, "variant": job.variant})
    variant, seed = placement["variant"], origin["config"]["seed"]
    group = (
        config.group
        or os.environ.get("WANDB_RUN_GROUP")
        or "/".join(filter(None, placement.values()))
    )
    has_tags = config.tags or "wandb.tags" in map(override_key, origin["overrides"])
    return Tracker(
        job.directory,
        config.mode,
        id=origin.get("id"),
        project=config.project,
        entity=config.entity,
        tags=config.tags if has_tags else None,
        group=_shortened(group, _GROUP_LENGTH) or None,
        job_type=os.environ.get("WANDB_JOB_TYPE")
        or _shortened(variant, _JOB_TYPE_LENGTH)
        or job.command,
        name=os.environ.get("WANDB_NAME") or f"{variant or job.command} seed={seed}",
        config=origin["config"] | placement,
    )


def _shortened(name: str, length: int) -> str:
    digest = hashlib.sha256(name.encode()).hexdigest()[:8]
    return name if len(name) <= length else f"{name[: length - 9]}~{digest}"
