"""The linear model: an ARX of high order. It is the latent model's rival, and its start."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.linalg import solve_discrete_are
from torch import Tensor

from proxygp.model.scaling import Scaler
from proxygp.plants.latent import BOUND
from proxygp.plants.logs import MOST_LAGS, Log, Record, errors_by_horizon, loss
from proxygp.rows import sample_rows

_ORDERS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, MOST_LAGS)
_MOST_ROWS, _FOLDS, _WINDOWS = 20_000, 4, 128
_SHRINKAGE, LOOP_SHRINKAGE = 30.0, 1.0
RUNAWAY = 1.5  # growth within the horizon, below which a root beyond 1 is taken for an error


class Arx(NamedTuple):
    """The next outputs from the last `order` outputs and inputs, and a constant."""

    order: int
    weights: Tensor
    errors: Tensor  # of held-out simulations, [horizon, outputs]

    @classmethod
    def best(
        cls, record: Record, horizon: int, orders: tuple[int, ...] = _ORDERS, looped: bool = False
    ) -> Self:
        """Of the order whose held-out simulations are best. One-step errors favour long ones.

        Under feedback only those can be trusted.
        """
        width = record.inputs.shape[1] + record.outputs.shape[1]
        fitted: list[Self] = []
        for order in orders:
            rows = usable_rows(record, order)
            if fitted and len(rows) < max(3 * order * width, min(record.size, _MOST_ROWS) // 3):
                break
            fit = partial(_weights, record, order, looped * LOOP_SHRINKAGE)
            fitted.append(cls.scored(record, horizon, order, looped, fit))
        return min(fitted, key=lambda model: loss(model.errors, looped))

    @classmethod
    def scored(
        cls, record: Record, horizon: int, order: int, looped: bool, fit: Callable[[Tensor], Tensor]
    ) -> Self:
        """`fit` gives the weights from some usable rows."""
        rows = usable_rows(record, order)
        folds, errors, ahead = record.folds(rows, _FOLDS, horizon), [], []
        for fold in range(_FOLDS):
            starts = rows[folds == fold][:: max(1, len(rows) // _WINDOWS)]
            model = cls(order, fit(rows[folds != fold]), torch.empty(0))
            later = starts + torch.arange(1, horizon + 1)[:, None]
            known = later.clamp_max(len(record.outputs) - 1)
            held = (record.folds(known, _FOLDS, horizon) == fold) & (known == later)
            gaps = model.simulate(record, starts, horizon) - record.outputs[known]
            # The rows of rest between logs have no readings, and end a simulation.
            gaps = gaps.where(held[..., None], torch.nan) + 0 * gaps.cumsum(0)
            errors.append(gaps.flatten(0, 1))
            ahead.append((later - starts).flatten())
            if looped:  # single steps decide, so all of them are scored
                own = rows[folds == fold]
                errors.append(model.simulate(record, own, 1)[0] - record.outputs[own + 1])
                ahead.append(torch.ones(len(errors[-1])))
        spread = errors_by_horizon(torch.cat(errors), torch.cat(ahead), horizon)
        return cls(order, fit(rows), spread)

    def step_responses(self, steps: int) -> Tensor:
        """`[steps, inputs, outputs]`, scaled, from the row in which each input rises by 1."""
        size = self.weights.shape[1]
        own, by_inputs = self.weights[:-1].tensor_split([self.order * size])
        pushes = by_inputs.unflatten(0, (self.order, -1)).cumsum(0)
        past, result = own.new_zeros(pushes.shape[1], len(own)), []
        for t in range(steps):
            result.append(past[:, :size])
            now = pushes[min(t, self.order - 1)].addmm(past, own).clamp(-BOUND, BOUND)
            past = torch.cat([now, past[:, :-size]], 1)
        return torch.stack(result)

    def tamed(self, record: Record) -> Self:
        """Noise may put an integrator's root beyond 1, and then a long run ends anywhere."""
        size = self.weights.shape[1]
        own = self.weights[: self.order * size]
        companion = torch.cat([own.mT, torch.eye(len(own) - size, len(own))])
        radius = torch.linalg.eigvals(companion).abs().max()
        if radius <= 1 or radius ** len(self.errors) > RUNAWAY:
            return self
        own = own / radius ** (1 + torch.arange(len(own))[:, None] // size)
        rows = usable_rows(record, self.order)
        past, others = regressors(record, rows, self.order).tensor_split([len(own)], 1)
        return self._replace(
            weights=torch.cat([own, ridge(others, record.outputs[rows + 1] - past @ own)])
        )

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
            past = torch.cat([output.addmm_(past, own).clamp_(-BOUND, BOUND), past[:, :-size]], 1)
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


def usable_rows(record: Record, order: int, most: int = _MOST_ROWS) -> Tensor:
    """Some rows that have a next reading, and `order` up to their own."""
    read = record.read
    rows = read[order:][read[order:] - read[:-order] == order] - 1
    return rows[sample_rows(len(rows), most, 0)].sort().values


def state_space(record: Record, arx: Arx, taps: Tensor, hidden: int, looped: bool) -> Tensor:
    """The weights of `[state, taps, 1, surprise]` in the next state of a linear latent model.

    The state is the outputs that `arx` expects, and the main components of those it expects later.
    """
    count, size = record.inputs.shape[1], record.outputs.shape[1]
    delays = torch.stack([(taps[taps % count == i] // count).min() for i in range(count)])
    rows = usable_rows(record, arx.order + 1)[-_MOST_ROWS // 4 :]
    reach = max(2 * hidden, min(MOST_LAGS, 2 * arx.order))
    arx = arx._replace(weights=_weights(record, arx.order, _SHRINKAGE, rows))
    futures = arx.simulate(record, torch.cat([rows - 1, rows]), reach, delays)
    now = torch.cat([futures[0], futures.new_ones(futures.shape[1], 1)], 1)
    later = futures[1:].transpose(0, 1).flatten(1)
    later = later - now @ ridge(now, later)
    components = torch.linalg.svd(later + 1e-9 * later.sin(), full_matrices=False).U[:, :hidden]
    before, after = torch.cat([futures[0], components * len(later) ** 0.5], 1).chunk(2)
    surprise = record.outputs[rows] - before[:, :size]
    x = torch.cat([before, record.lagged(rows, taps), now[: len(rows), -1:], surprise], 1)
    weights, states = ridge(x, after).mT.clone(), before.shape[1]
    roots, vectors = torch.linalg.eig(weights[:, :states])
    if roots.abs().max() > 1 and not looped:  # a free run that runs away cannot be improved
        weights[:, :states] = (vectors * roots / roots.abs().clamp_min(1) @ vectors.pinverse()).real
    unexplained = after - x[:, :-size] @ weights[:, :-size].mT
    both = torch.cat([unexplained, surprise], 1)
    moments, motion = both.mT @ both / len(both), weights[:, :states]
    moments += (0.01 * moments.diagonal() + 1e-9).diag()
    # Least squares may give a filter that is not stable.
    weights[:, -size:] = kalman_gain(motion, moments, motion[:, :size])
    return weights


def _weights(record: Record, order: int, strength: float, rows: Tensor) -> Tensor:
    x, y = regressors(record, rows, order), record.outputs[rows + 1]
    return shrunk(x, y, order * y.shape[1], strength) if strength else ridge(x, y)


def shrunk(x: Tensor, y: Tensor, past: int, strength: float) -> Tensor:
    """With a prior on the weights of the inputs, which follow `past` columns of outputs.

    Smooth inputs leave them huge and alternating, and those under feedback leave them arbitrary.
    """
    noise, moves = (y - x @ ridge(x, y)).square().mean(), (y - x[:, : y.shape[1]]).square().mean()
    penalties = torch.zeros(x.shape[1]).double()
    penalties[past:-1] = strength * noise / moves.clamp_min(1e-12)
    return ridge(x, y, penalties)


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


def regressors(record: Record, rows: Tensor, order: int) -> Tensor:
    inputs = record.lagged(rows, torch.arange(order * record.inputs.shape[1]))
    return torch.cat([record.past(rows, order), inputs, inputs.new_ones(len(rows), 1)], 1)


def ridge(x: Tensor, y: Tensor, penalties: Tensor | float = 0.0) -> Tensor:
    """Least squares, with just enough of a penalty for inputs that never varied."""
    gram = x.mT @ x
    return torch.linalg.solve(gram + (1e-10 * gram.diagonal() + 1e-9 + penalties).diag(), x.mT @ y)
