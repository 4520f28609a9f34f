"""How the training that new rows earn is paced."""

import math
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor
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


def falling_rates(rate: float, counts: list[int], earlier: int) -> Iterator[Tensor]:
    """For the steps of each round. They fall over an update's second half, to end it settled."""
    steps = torch.arange(sum(counts)).double()
    shares = (2.1 - 2 * steps / len(steps)).minimum((1 + earlier + steps) / _WARM_UP).clamp_max(1)
    return iter((rate * shares).float().split(counts))
