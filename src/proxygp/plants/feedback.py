"""Whether a log's inputs answered its outputs, and what moved them apart from that."""

import numpy as np
import scipy
import torch
from torch import Tensor

from proxygp.plants.linear import regressors, ridge, usable_rows
from proxygp.plants.logs import MOST_LAGS, Record

_LAGS, _POLES = 8, (0.8, 0.95, 0.99)
_CHANCE, _LEAST_SHARE, _LEAST_MOVE = 1e-5, 0.05, 0.02
_EXACT = 0.02  # of the error without the outputs


def looped_inputs(record: Record) -> list[int]:
    """Those that the outputs so far help to predict, beyond the inputs' own past (Granger)."""
    order, count, size = _order(record), record.inputs.shape[1], record.outputs.shape[1]
    rows = usable_rows(record, order + 1)
    slow = [scipy.signal.lfilter([0, 1 - pole], [1, -pole], record.inputs, 0) for pole in _POLES]
    # Its own past is long, or else the outputs would help by recalling it.
    own_past = _inputs(record, rows, max(order, min(MOST_LAGS, record.size // (12 * count))))
    known = torch.cat([own_past, torch.tensor(np.hstack(slow))[rows]], 1)
    readings, found = record.past(rows, order + 1), []
    if len(rows) < 2 * (known.shape[1] + readings.shape[1]):
        return []
    effects = _effects(record, rows, order)
    for i, own in enumerate(record.inputs[rows].mT):
        both, y = torch.cat([readings, known], 1), own[:, None]
        alone, helped = (_errors(x, y) for x in (known, both))
        # An input that shows in its own row's outputs looks like feedback of the wrong sign.
        if ridge(both, y)[:size, 0] @ effects[i] > 0 and helped[0] > _EXACT * alone[0]:
            both = both[:, size:]
            helped = _errors(both, y)
        added, left = both.shape[1] - known.shape[1], len(rows) - both.shape[1]
        ratio = float(alone[0] / helped[0]) ** 2
        least = max(_LEAST_SHARE, scipy.stats.f.isf(_CHANCE, added, left) * added / left)
        matters = alone[0] ** 2 - helped[0] ** 2 > _LEAST_MOVE**2
        if (ratio > 1 + least and matters) or helped[1] < 0.5 * alone[1]:
            found.append(i)
    return found


def excitation(record: Record) -> Tensor:
    """`[rows, inputs + outputs]`, as setpoints and dithers alone would have moved the loop."""
    order, (length, count) = _order(record), record.inputs.shape
    rows = usable_rows(record, order + 1, length)
    past, y = regressors(record, rows - 1, order), record.outputs[rows]
    plant = ridge(past, y, (y - past @ ridge(past, y)).square().mean())[:-1]
    seen = torch.cat([y, past], 1)
    loop, moves = ridge(seen, record.inputs[rows]), torch.zeros_like(record.inputs)
    moves[rows] = record.inputs[rows] - seen @ loop
    size, result = y.shape[1], []
    outputs, inputs = moves.new_zeros(order * size), moves.new_zeros(order * count)
    for move in moves:
        reading = (torch.cat([outputs, inputs]) @ plant).clamp(-10, 10)
        drive = (torch.cat([reading, outputs, inputs]) @ loop[:-1] + move).clamp(-10, 10)
        outputs, inputs = torch.cat([reading, outputs[:-size]]), torch.cat([drive, inputs[:-count]])
        result.append(torch.cat([drive, reading]))
    return torch.stack(result)


def _order(record: Record) -> int:
    width = record.inputs.shape[1] + record.outputs.shape[1]
    return max(1, min(_LAGS, record.size // (10 * width)))


def _inputs(record: Record, rows: Tensor, order: int) -> Tensor:
    """Before `rows`, with a constant."""
    inputs = record.lagged(rows - 1, torch.arange(order * record.inputs.shape[1]))
    return torch.nn.functional.pad(inputs, (0, 1), value=1)


def _effects(record: Record, rows: Tensor, order: int) -> Tensor:
    """The direction in which each input moves each output: `[inputs, outputs]`."""
    weights = ridge(regressors(record, rows - 1, order), record.outputs[rows])
    return weights[order * record.outputs.shape[1] : -1].unflatten(0, (order, -1)).sum(0)


def _errors(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Their RMS, and their median under a fit that ignores rare jumps, such as a setpoint's."""
    errors = y - x @ ridge(x, y)
    plain = errors.square().mean().sqrt()
    for _ in range(8):
        trust = (1 + (errors / (3 * errors.abs().median() + 1e-9)).square()).rsqrt()
        errors = y - x @ ridge(x * trust, y * trust)
    return plain + 1e-5, errors.abs().median() + 1e-3 * plain + 1e-5
