"""What it means that a key of `train` is named on the command line, even with its default value."""

from dataclasses import replace

from proxygp.cli.job import Job
from proxygp.cli.models import model_settings
from proxygp.cli.schemas.control import TrainConfig
from proxygp.control.planners import PLANNERS
from proxygp.control.worlds.choice import shaped_by
from proxygp.reporting.settings import override_key
from proxygp.settings import CONFIG_KEYS


def as_named(config: TrainConfig, job: Job) -> TrainConfig:
    """A named key of the model shapes the world. A planner's others may adapt to a value."""
    keys = {override_key(override) for override in job.overrides}
    named = [name for name, key in CONFIG_KEYS.items() if key in keys or name in keys]
    planner, kind = dict(config.planner), PLANNERS.get(config.planner.get("name", ""))
    if config.value is not False and kind is not None and planner.get("_target_") is None:
        unnamed = (key for key in planner if key != "name" and f"planner.{key}" not in keys)
        planner |= {key: None for key in unnamed if planner[key] == getattr(kind, key, None)}
    world = config.world | shaped_by(config.world, model_settings(config, job), named)
    return replace(config, world=world, planner=planner)
