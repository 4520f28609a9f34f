"""Names the tasks of runs, and groups the runs by the settings in which they differ."""

import json
from collections.abc import Sequence
from typing import Any

from proxygp.reporting.settings import flattened, override_key

ONE_GROUP = "all runs"
# These change how long a run goes on or where it reports, and not what it learns.
_INCIDENTAL = (
    *("seed", "episodes", "max_timesteps", "stop_at_reward", "evaluate_every"),
    *("evaluation_episodes", "device", "threads", "resume", "trust", "animation", "wandb"),
)


def task_names(origins: Sequence[dict[str, Any]]) -> list[str]:
    """The environment's id, and any of its arguments or lengths that differ under that id."""
    envs, names = [flattened(origin["config"]["env"]) for origin in origins], []
    for env in envs:
        same = [other for other in envs if other["id"] == env["id"]]
        keys = [key for key in env if key == "max_steps" or key.startswith("kwargs.")]
        shown = sorted(key for key in keys if any(other.get(key) != env[key] for other in same))
        values = (f"{k.removeprefix('kwargs.')}={env[k]}" for k in shown if env[k] is not None)
        names.append(", ".join([env["id"], *values]))
    return names


def group_labels(origins: Sequence[dict[str, Any]]) -> list[str]:
    """A label for each run. Within a task, labels are equal exactly where the settings are.

    It shows what was set on the command line, then whatever else is needed to tell groups apart.
    What differs only between tasks belongs to the task.
    """
    settings = [_settings(origin) for origin in origins]
    kinds = [(task, _text(run)) for task, run in zip(task_names(origins), settings, strict=True)]
    values = {kind: settings[i := kinds.index(kind)] | origins[i]["choices"] for kind in kinds}

    def distinct(keys: Sequence[str]) -> int:
        return len({(task, _text([*map(own.get, keys)])) for (task, _), own in values.items()})

    typed = dict.fromkeys(override_key(o) for origin in origins for o in origin["overrides"])
    shown = [key for key in typed if distinct([key]) > distinct([])]
    for key in dict.fromkeys(key for run in settings for key in run):
        if distinct([*shown, key]) > distinct(shown):
            shown.append(key)
    return [
        ", ".join(f"{key}={_text(values[kind].get(key))}" for key in shown) or ONE_GROUP
        for kind in kinds
    ]


def _settings(origin: dict[str, Any]) -> dict[str, Any]:
    return flattened({k: v for k, v in origin["config"].items() if k not in _INCIDENTAL})


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)
