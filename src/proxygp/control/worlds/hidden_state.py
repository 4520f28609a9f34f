"""Whether the observation is the whole state: the test behind `history=auto`."""

import math

import torch

from proxygp.control.data.experience import Transitions
from proxygp.control.data.history import logs_of
from proxygp.control.worlds.base import BaseWorld
from proxygp.control.worlds.coordinates import state_changes
from proxygp.plants.arrays import enough
from proxygp.plants.linear import Arx
from proxygp.plants.logs import Record

_FIRST_ROWS, _LAST_ROWS, _GROWTH = 60, 5000, 1.2
_MOST_SIGNALS = 8  # a wider world gains more from its own networks than it could from history
_HORIZON = 8
_MEDIAN_OF_NORMAL = 0.6745  # of its absolute value
_UNEXPLAINED, _CLEARLY, _AS_GOOD = 0.2, 0.9, 1.25


def _is_due(world: BaseWorld, known: int, rows: int) -> bool:
    def stage(count: int) -> float:
        return math.log(max(count, 1) / _FIRST_ROWS) // math.log(_GROWTH)

    small = max(world.size, world.task.actions.size) <= _MOST_SIGNALS
    return small and rows >= _FIRST_ROWS and known < _LAST_ROWS and stage(rows) > stage(known)


def gain_from_history(world: BaseWorld | None, seen: Transitions, known: int) -> float | None:
    """The error of a linear model's held-out simulations with history, over that without.

    It is None unless history is clearly better. A linear model also uses history to make up for
    being linear, so `world` must do poorly too, and that on rows that it has learned. The test is
    made only when the rows have grown enough since there were `known`.
    """
    if world is None or not _is_due(world, known, seen.size):
        return None
    whole = seen.whole()
    gaps = world.gaps(whole)
    # The median, since a rare hit on a wall is hard to predict and yet hides nothing.
    usual = gaps.abs().median(0).values / _MEDIAN_OF_NORMAL
    unexplained = gaps.square().mean(0).sqrt()
    changes = state_changes(whole.states, whole.next_states, world.task.angles).std(0)
    if not (moves := changes > 0).any() or _mean((usual / changes)[moves]) < _UNEXPLAINED:
        return None
    if not enough(logs := logs_of(seen.take(slice(-_LAST_ROWS, None)), world.task.actions)):
        return None
    record = Record(logs)
    present, past = Arx.best(record, _HORIZON, (1,)), Arx.best(record, _HORIZON, (2, 3, 4, 6, 8))
    gain = _mean((past.errors / present.errors)[:, moves])
    beside_world = _mean((past.errors[0] * record.scalers[1].scale / unexplained)[moves])
    return gain if gain < _CLEARLY and beside_world < _AS_GOOD else None


def _mean(ratios: torch.Tensor) -> float:
    return float(ratios.clamp_min(1e-3).log().mean().exp())
