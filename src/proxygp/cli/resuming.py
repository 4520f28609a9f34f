"""Which settings a continued run may have."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from proxygp.cli import trust
from proxygp.cli.job import Job
from proxygp.cli.schemas import TrainConfig
from proxygp.control.settings import AUTO
from proxygp.errors import InputError
from proxygp.reporting.settings import flattened, override_key

_LIMITS = ("episodes", "max_timesteps", "updates")
_CHOICES = ("value", "world.name", "history")


def continued(origin: dict[str, Any], config: TrainConfig, job: Job) -> dict[str, Any]:
    """An earlier run's origin, with this job's limits and device. Any other change is refused.

    With `resume=`, only the settings named on the command line count as asked for. So it is for
    a run of an earlier release, whose defaults were others.
    """
    before, now = flattened(origin["config"]), flattened(asdict(config))
    keys: Iterable[str] = before.keys() | now.keys()
    overrides = job.overrides
    if config.resume is not None:
        trust.require(origin, config.trust)
    else:  # the run has made these choices already
        now |= {key: before[key] for key in _CHOICES if now[key] == AUTO}
        overrides = [*overrides, *origin["overrides"]]
    if config.resume is not None or origin.get("migrated"):
        named = {override_key(override) for override in overrides}
        groups = named & job.choices.keys()
        before |= {group: origin["choices"].get(group) for group in groups}
        now |= {group: job.choices[group] for group in groups}
        values = named - groups
        keys = groups | {k for k in keys if any(f"{k}.".startswith(f"{n}.") for n in values)}
    for key in sorted(keys):
        if key not in ("resume", "trust", "device", *_LIMITS) and before.get(key) != now.get(key):
            raise InputError(
                f"{key} is {before.get(key)} in the earlier run and {now.get(key)} now. Only "
                "episodes=, max_timesteps=, updates= and device= may change when a run continues: "
                "drop the setting, or start a new run in another directory."
            )
    changes = {key: now[key] for key in ("device", *_LIMITS) if key in keys}
    if config.resume is None:  # a repeated sweep does not shorten a job that was extended alone
        changes |= {key: max(before[key], now[key], key=_or_endless) for key in _LIMITS}
        changes["updates"] = max(before["updates"] or 0, now["updates"] or 0) or None
        if code := trust.unvouched(origin):  # naming it in this command vouches for it, from here
            trust.require(origin, config.trust or code == trust.foreign_code(asdict(config)))
            origin = origin | {"launched_from": str(job.launched_from)}
    return origin | {"config": origin["config"] | changes}


def _or_endless(limit: int | None) -> float:
    return float("inf") if limit is None else limit
