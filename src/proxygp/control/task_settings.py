"""What describes a task. It imports nothing heavy, since it is also the `env` config's schema."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class TaskSettings:
    """Functions are named as `module.function`."""

    id: str
    reward: str
    shaped_reward: bool = False
    termination: str | None = None
    dynamics: str | None = None
    angles: list[int] = field(default_factory=list)
    max_steps: int | None = None
    kwargs: dict[str, Any] = field(default_factory=dict)
