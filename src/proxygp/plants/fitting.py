"""Trains latent models on their own simulations, by Levenberg and Marquardt's method."""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor

from proxygp.native.function import floats
from proxygp.plants.delays import Taps
from proxygp.plants.latent import Latent
from proxygp.plants.linear import Arx, state_space
from proxygp.plants.logs import Record, Windows, errors_by_horizon

MEMBERS, _UNITS = 6, 16
_VALUES = 4000  # that each member simulates in a step of training, however long the log
_SKETCH = 2  # sums of those values for each weight, which stand for them in the curvature
_BEND = 2.0  # the prior deviation of a unit's input
_EVEN = 0.3  # of the last horizon's error, at least, or a quiet sensor's first step would rule
_MOST_MEMORY = 10.0  # errors in a row that may count as one


class Span(NamedTuple):
    lead: int  # the readings that settle the state
    horizon: int  # the steps of free running after them
    looped: bool = False  # whether the logged inputs answered the outputs

    @classmethod
    def within(cls, record: Record, lead: int, horizon: int) -> "Span":
        """Shorter, where the record would hold too few such windows."""
        horizon = max(4, min(horizon, record.longest // 2, record.size // MEMBERS))
        return cls(min(lead, horizon), horizon)

    @property
    def trained_on(self) -> tuple[int, int]:
        """Single steps under feedback, where later inputs would tell a free run of the noise."""
        return (self.lead + self.horizon, 1) if self.looped else (self.lead, self.horizon)


class Ensemble(NamedTuple):
    """Each member has its own anchor in the prior, and holds its own blocks of the log out."""

    taps: Tensor
    model: Latent
    anchors: Tensor  # [members, weights]
    deviations: Tensor  # [weights], of the prior
    damping: Tensor  # [members]

    @classmethod
    def linear(
        cls,
        record: Record,
        arx: Arx,
        taps: Taps,
        hidden: int,
        looped: bool,
        generator: torch.Generator,
    ) -> Self:
        """Members that start as one linear model, on which the prior is centred."""
        start = state_space(record, arx, taps.numbers, hidden, looped).float()
        size = record.outputs.shape[1]
        states = len(start)
        start[:, :states] -= torch.eye(states)
        reads = torch.cat([torch.ones(states), taps.scales, torch.ones(1)])
        # How far each entry of the state moves in a step, which sizes the prior of its weights.
        pace = start[:, : len(reads)].square().sum(1).sqrt().clamp(1e-3, 1)[:, None]
        outer = [
            pace * reads,
            start[:, -size:].abs() + 0.3,
            pace.expand(-1, _UNITS) / _UNITS**0.5,
        ]
        inner = (_BEND * reads / reads.norm()).expand(_UNITS, -1)
        model = Latent(
            torch.nn.functional.pad(start, (0, _UNITS)).repeat(MEMBERS, 1, 1),
            inner * torch.randn(MEMBERS, *inner.shape, generator=generator),
        )
        deviations = torch.cat([torch.cat(outer, 1).flatten(), inner.flatten()])
        return cls(taps.numbers, model, model.flat(), deviations, torch.full((MEMBERS,), 1e-2))

    def step(self, record: Record, span: Span, generator: torch.Generator) -> Self:
        size = record.outputs.shape[1]
        count = min(_VALUES // ((span.lead + span.horizon) * size), 4 * record.size // span.horizon)
        windows = record.windows((MEMBERS, max(8, count)), *span.trained_on, generator)
        model, run = self.model, Runs(record, windows, self.taps)
        errors, features = run(model)
        held = record.folds(windows.rows, MEMBERS, span.horizon) == torch.arange(MEMBERS)[:, None]
        weights = _weights(errors.where(~held[..., None], torch.nan), windows, span, record.size)
        seeds = _seeds(errors, weights, len(self.deviations), generator)
        gradients = model.gradients(features, run.given, seeds, record.compiled)
        scale, flat = self.deviations.double(), model.flat().double()
        # In units of the prior's deviations.
        slopes = gradients[..., 0].sum(2) * scale + (flat - self.anchors) / scale
        gradients[..., 0] = 0
        curvature = (gradients.flatten(2) @ gradients.flatten(2).mT).double()
        curvature *= scale * scale[:, None]
        diagonal = curvature.diagonal(0, 1, 2)
        plain = diagonal.clone()

        def cost(weights_now: Tensor, errors: Tensor) -> Tensor:
            misfit = (errors.nan_to_num() * weights).square().sum((0, 2, 3))
            return misfit + ((weights_now - self.anchors) / scale).square().sum(1)

        least, best, damping = cost(flat, errors), flat, self.damping * 10
        for tried in (self.damping / 5, self.damping, self.damping * 5):
            diagonal.copy_(
                1 + plain * (1 + 1e-6) + tried[:, None] * (plain + plain.median(1, True)[0])
            )
            root, failed = torch.linalg.cholesky_ex(curvature)
            moved = flat - scale * slopes[..., None].cholesky_solve(root)[..., 0].nan_to_num()
            new = cost(moved, run(model.with_weights(moved))[0])
            better = (new < least) & (failed == 0)
            least, damping = new.where(better, least), tried.where(better, damping)
            best = moved.where(better[:, None], best)
        return self._replace(model=model.with_weights(best), damping=damping.clamp(1e-6, 1e3))

    def held_out_errors(self, record: Record, span: Span) -> Tensor:
        """Their RMS `[horizon, outputs]`, where each member simulates the blocks it held out."""
        shape, generator = (1, min(record.size, 256)), torch.Generator().manual_seed(0)
        windows = record.windows(shape, span.lead, span.horizon, generator)
        errors = Runs(record, windows, self.taps)(self.model)[0]
        owner = record.folds(windows.rows, MEMBERS, span.horizon)
        own = errors.gather(1, owner[..., None].expand(-1, -1, -1, errors.shape[3]))
        return errors_by_horizon(own, windows.ahead, span.horizon)


class Runs:
    """Gives a model's errors in some windows, and the features of its runs."""

    def __init__(self, record: Record, windows: Windows, taps: Tensor) -> None:
        parts = record.lagged(windows.rows, taps), windows.given, windows.wanted
        self.taps, self.given, self.wanted = (floats(p.expand(-1, MEMBERS, -1, -1)) for p in parts)
        self.compiled = record.compiled

    def __call__(self, model: Latent) -> tuple[Tensor, Tensor]:
        features = model.run(self.taps, self.given, self.compiled)
        return features[..., : model.outputs] - self.wanted, features


def _seeds(errors: Tensor, weights: Tensor, size: int, generator: torch.Generator) -> Tensor:
    """The first sum gives the cost's gradient. The others, of random signs, sketch the Jacobian.

    Their gradients G have E[GGᵀ] = JᵀJ, and are far fewer than the rows of J.
    """
    steps, _, batch, outputs = errors.shape
    sums = 16 * min(16, math.ceil(_SKETCH * size / batch / 16))
    signs = torch.rand(steps, 1, batch, outputs, sums, generator=generator).sub_(0.5).sign_()
    seeds = weights[..., None] * signs.div_((sums - 1) ** 0.5)
    seeds[..., 0] = errors.nan_to_num() * weights.square()
    return seeds


def _weights(errors: Tensor, windows: Windows, span: Span, rows: int) -> Tensor:
    """Each error counts relative to those at its horizon, and all as the log's independent ones."""
    usual = errors_by_horizon(errors, windows.ahead, span.horizon).float()
    usual = usual.hypot(_EVEN * usual[-1])[windows.ahead - 1]
    relative, counted = (errors / usual).nan_to_num(), errors.isfinite()
    alike = (relative[1:] * relative[:-1]).sum((0, 1, 2)) / relative.square().sum((0, 1, 2))
    memory = ((1 + alike) / (1 - alike)).nan_to_num(1).clamp(1, _MOST_MEMORY)
    share = rows * MEMBERS / counted.sum((0, 1, 2)).clamp_min(1) / memory
    return counted * share.sqrt() / usual
