"""The settings of a task and of an agent. They import nothing heavy, being config schemas too."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from proxygp import checks
from proxygp.control.learner.settings import LearnerSettings
from proxygp.control.worlds.settings import WorldSettings
from proxygp.errors import SettingError

LEARNED, AUTO = "learned", "auto"
DEFAULT_EPISODES = 6
_MOST_MISSING = 100

# Where an agent's model departs from `Settings`. A test holds conf/ to the same values.
MODEL_DEFAULTS: dict[str, Any] = {
    "hyperprior_slack": 2.0,
    "noise_floor": 1e-5,
    "retune": True,
    "tune_rows": 300,
    "width": 32,
    "max_steps": 50,
    "tolerance": 0.05,
    "calibrate": False,
}


@dataclass
class TaskSettings:
    """Functions are named as `module.function`."""

    id: str
    reward: str | None = LEARNED
    shaped_reward: bool = False
    termination: str | None = None
    dynamics: str | None = None
    angles: list[int] = field(default_factory=list)
    max_steps: int | None = None
    action_repeat: int = 1
    kwargs: dict[str, Any] = field(default_factory=dict)


@dataclass(kw_only=True)
class LearningSettings:
    random_episodes: int = 0
    random_steps: int | str = AUTO
    learn_every: int | str | None = AUTO
    value: bool | str = AUTO
    world: Any = AUTO  # a name, a mapping of `WorldSettings`, or a user's world
    learner: Any = None  # a mapping of `LearnerSettings`
    bonus: Any = None
    discount: float | None = None
    explore: float = 1.0
    calibrate_online: bool = True
    angle_features: bool = True
    history: bool | str = AUTO
    limits: Any = None
    risk: float = 0.01
    max_action_change: Any = None
    max_missing: int = 0
    background: bool = False


@dataclass(kw_only=True)
class AgentSettings(LearningSettings):
    """Further keywords:
    random_episodes: Episodes of random actions before anything is learned.
    random_steps: Random decisions before anything is learned, or "auto".
    learn_every: Decisions between two updates, "auto", or None for after each episode.
    value: Whether to learn a value and a policy; "auto" does so in long runs.
    world: "auto", "posterior", "networks", a mapping of the networks' keys, or a `World`.
    learner: A mapping of the keys of the value and the policy.
    bonus: A function of `(state, action, next_state, doubt)`, in place of the information.
    discount: Of the value, for each decision.
    explore: The weight of the bonus.
    calibrate_online: Whether recent errors widen the model's intervals.
    angle_features: Whether an angle is read as its sine and cosine.
    history: Whether the state is read from recent steps; "auto" finds out.
    limits: `(low, high)` for entries of the flat observation, by index or a plant's names.
    risk: The chance of passing a limit that a plan may run.
    max_action_change: For a decision: one number, one for each action, or a mapping.
    max_missing: NaN observations in a row that the model may bridge.
    background: Whether to learn in another process.
    paths: The draws of the model that each plan follows.
    propagation: "sampled", or "mean" to plan on the model's mean.
    shaped_reward: True if `reward` is meant to differ from the environment's.
    progress: Whether long updates show a progress bar.
    """

    paths: int = 3
    propagation: str = "sampled"
    shaped_reward: bool = False
    progress: bool = True

    def __post_init__(self) -> None:
        checks.whole_number("random_episodes", self.random_episodes, 0)
        if self.random_steps != AUTO:
            checks.whole_number("random_steps", self.random_steps, 0)
        if self.learn_every not in (AUTO, None):
            checks.whole_number("learn_every", self.learn_every)
        checks.one_of("value", self.value, (AUTO, True, False))
        self.world = WorldSettings.of(
            {"name": self.world} if isinstance(self.world, str) else self.world
        )
        self.learner = LearnerSettings.of(self.learner)
        checks.flag("shaped_reward", self.shaped_reward)
        if self.discount is not None:
            checks.positive("discount", self.discount, below=1)
        checks.number("explore", self.explore)
        checks.flag("calibrate_online", self.calibrate_online)
        checks.flag("angle_features", self.angle_features)
        checks.whole_number("planner.paths", self.paths, 1, 256)
        checks.one_of("planner.propagation", self.propagation, ("sampled", "mean"))
        checks.one_of("history", self.history, (AUTO, True, False))
        checks.positive("risk", self.risk, below=1)
        checks.whole_number("max_missing", self.max_missing, 0, _MOST_MISSING)
        checks.flag("background", self.background)
        self.limits = _limits(self.limits)
        if (change := self.max_action_change) is not None:
            change = change.tolist() if hasattr(change, "tolist") else change
            self.max_action_change = list(change) if isinstance(change, list | tuple) else [change]
            for each in self.max_action_change:
                checks.positive("max_action_change", each)


def _limits(given: Mapping[int, Any] | None) -> dict[int, tuple[float | None, float | None]] | None:
    form, limits = "map entries of the flat observation to (low, high), as in {1: (None, 90)}", {}
    for number, ends in (given or {}).items():
        if not hasattr(ends, "__len__") or isinstance(ends, str | Mapping) or len(ends) != 2:
            raise SettingError("limits", f" must {form}, not to {ends!r}.")
        low, high = (
            None if end is None or end == sign * float("inf") else end
            for sign, end in zip((-1, 1), ends, strict=True)
        )
        for end in (end for end in (low, high) if end is not None):
            checks.number("Each of the limits", end, -float("inf"))
        if low is None and high is None:
            raise SettingError("limits", f" leaves both sides of entry {number} open. Close one.")
        if low is not None and high is not None and low >= high:
            raise SettingError(
                "limits",
                f" contradict each other: entry {number} cannot be above {low} and below {high}.",
            )
        limits[number] = low, high
    return limits or None
