"""When a run ends, and when it is evaluated. It imports nothing heavy, being a schema too."""

from dataclasses import dataclass

from proxygp import checks

_UPDATES_FROM_LOGS = 24_000


@dataclass(kw_only=True)
class Schedule:
    episodes: int | None = None
    max_timesteps: int | None = None
    updates: int | None = None  # on logged transitions, before the first step
    stop_at_reward: float | None = None
    evaluate_every: int | None = None
    evaluation_episodes: int = 5

    @property
    def first_updates(self) -> int:
        return self.updates or _UPDATES_FROM_LOGS * (self.max_timesteps == 0)

    def check(self) -> None:
        checks.whole_number("evaluation_episodes", self.evaluation_episodes)
        least = {"episodes": 1, "max_timesteps": 0, "updates": 1, "evaluate_every": 1}
        for name, low in least.items():
            if getattr(self, name) is not None:
                checks.whole_number(name, getattr(self, name), low)
        if self.stop_at_reward is not None:
            checks.number("stop_at_reward", self.stop_at_reward, -float("inf"))
