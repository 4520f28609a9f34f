"""The linear model: an ARX of high order. It is the latent model's rival, and its start."""

from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.linalg import solve_discrete_are
from torch import Tensor

from proxygp.model.scaling import Scaler
from proxygp.plants.logs import MOST_LAGS, Log, Record, errors_by_horizon
from proxygp.rows import sample_rows

_ORDERS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, MOST_LAGS)
_MOST_ROWS, _FOLDS, _WINDOWS = 20_000, 4, 128
_SHRINKAGE = 30.0


class Arx(NamedTuple):
    """The next outputs from the last `order` outputs and inputs, and a constant."""

    order: int
    weights: Tensor
    errors: Tensor  # of held-out simulations, [horizon, outputs]

    @classmethod
    def best(cls, record: Record, horizon: int, orders: tuple[int, ...] = _ORDERS) -> Self:
        """Of the order whose held-out simulations are best. One-step errors favour long ones."""
        width = record.inputs.shape[1] + record.outputs.shape[1]
        fitted: list[Self] = []
        for order in orders:
            rows = usable_rows(record, order)
            if fitted and len(rows) < max(3 * order * width, min(record.size, _MOST_ROWS) // 3):
                break
            x, y = _regressors(record, rows, order), record.outputs[rows + 1]
            folds, errors, ahead = record.folds(rows, _FOLDS, horizon), [], []
            for fold in range(_FOLDS):
                starts = rows[folds == fold][:: max(1, len(rows) // _WINDOWS)]
                model = cls(order, _ridge(x[folds != fold], y[folds != fold]), y[:0])
                later = starts + torch.arange(1, horizon + 1)[:, None]
                known = later.clamp_max(len(record.outputs) - 1)
                held = (record.folds(known, _FOLDS, horizon) == fold) & (known == later)
                gaps = model.simulate(record, starts, horizon) - record.outputs[known]
                # The rows of rest between logs have no readings, and end a simulation.
                errors.append(gaps.where(held[..., None], torch.nan) + 0 * gaps.cumsum(0))
                ahead.append(later - starts)
            spread = errors_by_horizon(torch.cat(errors, 1), torch.cat(ahead, 1), horizon)
            fitted.append(cls(order, _ridge(x, y), spread))
        return min(fitted, key=lambda model: float(model.errors.log().mean()))

    def simulate(
        self, record: Record, starts: Tensor, steps: int, idle: Tensor | None = None
    ) -> Tensor:
        """The outputs `[steps, starts, outputs]` that follow the rows `starts`.

        With `idle`, input `i` is at its mean after the row `starts - idle[i]`.
        """
        count, size = record.inputs.shape[1], record.outputs.shape[1]
        taps, time = torch.arange(self.order * count), torch.arange(steps)[:, None]
        inputs = record.lagged((starts + time).clamp_max(len(record.inputs) - 1), taps)
        if idle is not None:
            inputs = inputs * (time + idle[taps % count] <= taps // count)[:, None]
        own, by_inputs, constant = self.weights.split([self.order * size, len(taps), 1])
        outputs, past = inputs @ by_inputs + constant, record.past(starts, self.order)
        for output in outputs:
            past = torch.cat([output.addmm_(past, own).clamp_(-1e4, 1e4), past[:, :-size]], 1)
        return outputs

    def continued(self, log: Log, scalers: tuple[Scaler, Scaler]) -> Tensor:
        """The log's outputs, simulated on to the end of its inputs, in the plant's units."""
        given, left = len(log.outputs), len(log.inputs) - len(log.outputs)
        unread = torch.nn.functional.pad(log.outputs, (0, 0, 0, left), value=torch.nan)
        record = Record([log._replace(outputs=unread)], scalers)
        # Readings that are missing, or came before the log, are taken from their neighbours.
        rows = torch.arange(MOST_LAGS + given)
        record.outputs = record.outputs[
            record.read[(torch.searchsorted(record.read, rows, right=True) - 1).clamp_min(0)]
        ]
        later = self.simulate(record, rows[-1:], left)[:, 0]
        return scalers[1].undo(torch.cat([record.outputs[MOST_LAGS:], later]))


def usable_rows(record: Record, order: int) -> Tensor:
    """Some rows that have a next reading, and `order` up to their own."""
    read = record.read
    rows = read[order:][read[order:] - read[:-order] == order] - 1
    return rows[sample_rows(len(rows), _MOST_ROWS, 0)].sort().values


def state_space(record: Record, arx: Arx, taps: Tensor, hidden: int) -> Tensor:
    """The weights of `[state, taps, 1, surprise]` in the next state of a linear latent model.

    The state is the outputs that `arx` expects, and the main components of those it expects later.
    """
    count, size = record.inputs.shape[1], record.outputs.shape[1]
    delays = torch.stack([(taps[taps % count == i] // count).min() for i in range(count)])
    rows = usable_rows(record, arx.order + 1)[-_MOST_ROWS // 4 :]
    reach = max(2 * hidden, min(MOST_LAGS, 2 * arx.order))
    arx = _shrunk(arx, record, rows)
    futures = arx.simulate(record, torch.cat([rows - 1, rows]), reach, delays)
    now = torch.cat([futures[0], futures.new_ones(futures.shape[1], 1)], 1)
    later = futures[1:].transpose(0, 1).flatten(1)
    later = later - now @ _ridge(now, later)
    components = torch.linalg.svd(later + 1e-9 * later.sin(), full_matrices=False).U[:, :hidden]
    before, after = torch.cat([futures[0], components * len(later) ** 0.5], 1).chunk(2)
    surprise = record.outputs[rows] - before[:, :size]
    x = torch.cat([before, record.lagged(rows, taps), now[: len(rows), -1:], surprise], 1)
    weights, states = _ridge(x, after).mT.clone(), before.shape[1]
    roots, vectors = torch.linalg.eig(weights[:, :states])
    if roots.abs().max() > 1:  # a start that runs away cannot be improved
        weights[:, :states] = (vectors * roots / roots.abs().clamp_min(1) @ vectors.pinverse()).real
    unexplained = after - x[:, :-size] @ weights[:, :-size].mT
    both = torch.cat([unexplained, surprise], 1)
    moments, motion = both.mT @ both / len(both), weights[:, :states]
    moments += (0.01 * moments.diagonal() + 1e-9).diag()
    # Least squares may give a filter that is not stable.
    weights[:, -size:] = kalman_gain(motion, moments, motion[:, :size])
    return weights


def _shrunk(arx: Arx, record: Record, rows: Tensor) -> Arx:
    """Under a prior on the inputs' weights. Smooth inputs leave them huge, and alternating."""
    x, y = _regressors(record, rows, arx.order), record.outputs[rows + 1]
    noise, moves = (y - x @ arx.weights).square().mean(), (y - record.outputs[rows]).square().mean()
    penalties = torch.zeros(x.shape[1]).double()
    penalties[arx.order * y.shape[1] : -1] = _SHRINKAGE * noise / moves.clamp_min(1e-12)
    return arx._replace(weights=_ridge(x, y, penalties))


def kalman_gain(motion: Tensor, covariance: Tensor, otherwise: Tensor) -> Tensor:
    """`covariance` is of the noise in the next state and in the reading, of the first entries."""
    (states, size), moments = otherwise.shape, covariance.numpy()
    q, cross, r = moments[:states, :states], moments[:states, states:], moments[states:, states:]
    a, c = motion.numpy(), np.eye(size, states)
    try:
        p = solve_discrete_are(a.T, c.T, q, r, s=cross)
    except (np.linalg.LinAlgError, ValueError):  # no reading shows some lasting part of the state
        return otherwise
    return torch.from_numpy((a @ p @ c.T + cross) @ np.linalg.inv(c @ p @ c.T + r))


def _regressors(record: Record, rows: Tensor, order: int) -> Tensor:
    inputs = record.lagged(rows, torch.arange(order * record.inputs.shape[1]))
    return torch.cat([record.past(rows, order), inputs, inputs.new_ones(len(rows), 1)], 1)


def _ridge(x: Tensor, y: Tensor, penalties: Tensor | float = 0.0) -> Tensor:
    """Least squares, with just enough of a penalty for inputs that never varied."""
    gram = x.mT @ x
    return torch.linalg.solve(gram + (1e-10 * gram.diagonal() + 1e-9 + penalties).diag(), x.mT @ y)
