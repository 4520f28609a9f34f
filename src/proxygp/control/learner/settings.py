"""The keys `learner.*`. docs/long-runs.md explains them."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

from proxygp import checks
from proxygp.control.keys import Amount, Count, Keys, Positive, Share, Whole, up_to


@dataclass(frozen=True)
class LearnerSettings(Keys):
    group = "learner"
    shaping = ("width", "depth", "critics")

    width: Annotated[int, up_to(4096)] = 128
    depth: Annotated[int, up_to(256)] = 2
    critics: Annotated[int, up_to(256)] = 2

    updates_per_row: Positive = 4.0
    batch: Annotated[int, up_to(65_536)] = 256
    policy_every: Count = 2
    learning_rate: Positive = 1e-3
    weight_decay: Amount = 0.03
    target_rate: Share = 0.05
    settling_rows: Positive = 3000.0
    entropy: Annotated[float, partial(checks.number, least=-10, most=0.69)] = -1.0
    choice_entropy: Share = 0.3

    imagined: Count = 96
    real: Count = 11
    rollout: Annotated[int, up_to(1000)] = 8
    least_rollout: Count = 4
    patience: Positive = 2.0
    doubt_every: Count = 2
    push: Amount = 0.4
    rewarding: Share = 0.2
    openings: Share = 0.1
    chaining: Share = 0.9

    traced: Whole = 64
    trace_steps: Annotated[int, up_to(1000)] = 5
    trace_every: Count = 4
    trace_actions: Count = 3

    boldness: Annotated[float | None, partial(checks.number, most=1)] = None
    tolerance: Positive = 0.02
    surplus: Positive = 0.05
    stake: Share = 0.3
    timidity: Share = 0.65
    swing_rows: Positive = 6000.0
    bold_optimism: Share = 0.4
    sober_optimism: Share = 0.1
    bold_noise: Amount = 0.3
    sober_noise: Amount = 0.9
    foresight: Annotated[float, partial(checks.number, least=1)] = 4.0
    averaging_rows: Whole = 700
    curiosity: Amount = 0.6
    pardon: Share = 0.9
    doubt_cost: Amount = 1.0

    caution: Amount = 0.5
    dither: Amount = 0.15
    kick_steps: Whole = 50
    restraint: Share = 0.5
