"""Names groups of runs by the settings in which they differ."""

import json
from collections.abc import Sequence
from typing import Any

from proxygp.reporting.settings import flattened, override_key

# These change how long a run goes on or where it reports, and not what it learns.
_INCIDENTAL = (
    *("seed", "episodes", "max_timesteps", "stop_at_reward", "evaluate_every"),
    *("evaluation_episodes", "device", "threads", "resume", "animation", "wandb"),
)


def group_labels(origins: Sequence[dict[str, Any]]) -> list[str]:
    """A label for each run, equal exactly where the runs' settings are.

    It shows what was set on the command line, then whatever else is needed to tell groups apart.
    """
    settings = [_settings(origin) for origin in origins]
    first: dict[str, int] = {}
    for index, run in enumerate(settings):
        first.setdefault(json.dumps(run, sort_keys=True), index)
    values = {key: settings[i] | origins[i]["choices"] for key, i in first.items()}

    def distinct(keys: Sequence[str]) -> int:
        return len({json.dumps([group.get(k) for k in keys]) for group in values.values()})

    typed = dict.fromkeys(override_key(o) for origin in origins for o in origin["overrides"])
    shown = [key for key in typed if distinct([key]) > 1]
    for key in dict.fromkeys(key for run in settings for key in run):
        if distinct([*shown, key]) > distinct(shown):
            shown.append(key)
    labels = {
        name: ", ".join(f"{key}={_text(group.get(key))}" for key in shown) or "all runs"
        for name, group in values.items()
    }
    return [labels[json.dumps(run, sort_keys=True)] for run in settings]


def _settings(origin: dict[str, Any]) -> dict[str, Any]:
    return flattened({k: v for k, v in origin["config"].items() if k not in _INCIDENTAL})


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
