"""The keys `world.*`. docs/long-runs.md explains them."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

from proxygp import checks
from proxygp.control.keys import Amount, Count, Keys, Positive, Share, Whole, up_to

OWN = "own"  # the name of a user's world
UNITS = ("gate", "erf", "relu", "leaky_relu", "tanh", "silu")
_NAMES = ("auto", "posterior", "networks", OWN)


@dataclass(frozen=True)
class WorldSettings(Keys):
    group = "world"
    shaping = (
        *("name", "members", "width", "depth", "unit", "own_networks"),
        *("trunk_width", "trunk_depth", "outcome_width"),
    )

    name: Annotated[str, partial(checks.one_of, allowed=_NAMES)] = "auto"

    members: Annotated[int | None, up_to(256)] = None
    width: Annotated[int | None, up_to(4096)] = None
    depth: Annotated[int | None, up_to(256)] = None
    unit: Annotated[str | None, partial(checks.one_of, allowed=UNITS)] = None
    own_networks: Whole = 48
    trunk_width: Annotated[int, up_to(4096)] = 64
    trunk_depth: Annotated[int, up_to(256)] = 2
    outcome_width: Annotated[int, up_to(4096)] = 64

    steps_per_row: Positive = 1.5
    batch: Annotated[int, up_to(65_536)] = 64
    latest: Share = 0.2
    openings: Share = 0.05
    learning_rate: Positive = 0.03
    settling_rows: Positive = 400.0
    outcome_rate: Positive = 0.005
    outcome_decay: Amount = 0.07

    prior_strength: Amount = 1.0
    relevance_floor: Amount = 0.1
    noise_floor: Annotated[float, partial(checks.number, most=0.5)] = 0.01
    retune_growth: Annotated[float, partial(checks.number, least=1)] = 3.0
    predictable: Share = 0.2

    calibration_rows: Count = 500
    margin: Amount = 1.0
    wariness: Amount = 2.0
