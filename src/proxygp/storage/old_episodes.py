"""`episodes.csv` of formats 1 to 3, which had no column `finished`."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any


def finished(timesteps: Iterable[int], config: Any) -> list[bool]:
    """An episode that ends at `max_timesteps` was cut, unless it has the full length."""
    spans = list(pairwise([0, *timesteps]))
    lengths = [end - start for start, end in spans]
    full = config["env"]["max_steps"] or max(lengths[:-1] or lengths, default=0)
    return [end != config["max_timesteps"] or end - start == full for start, end in spans]
