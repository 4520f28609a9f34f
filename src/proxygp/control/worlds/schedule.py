"""How the training that new rows earn is paced."""

import math
from collections.abc import Iterable, Iterator

from tqdm import tqdm

_ROUND_ROWS, _ROUND_NUMBERS, _MOST_ROWS = 50, 5000, 10_000
_QUIET_ROUNDS, _WARM_UP = 20, 20


def rounds(rows: float, steps_per_row: float, size: int, most: float = _MOST_ROWS) -> list[int]:
    """The steps that `rows` rows earn, in rounds that bound the memory for states of `size`."""
    steps = math.ceil(min(rows, most) * steps_per_row)
    count = math.ceil(steps / max(1, min(_ROUND_ROWS, _ROUND_NUMBERS / size) * steps_per_row))
    return [(steps + i) // count for i in range(count)]


def watched(counts: list[int], work: str, wanted: bool) -> Iterable[int]:
    """With a progress bar, if they are many."""
    if len(counts) <= _QUIET_ROUNDS or not wanted:
        return counts
    return tqdm(counts, work, unit="round", leave=False)


def falling_rate(steps: int, earlier: int) -> Iterator[float]:
    """Shares of the full rate. They fall over an update's second half, so that it ends settled."""
    return (min(1, 2.1 - 2 * i / steps, (1 + earlier + i) / _WARM_UP) for i in range(steps))
