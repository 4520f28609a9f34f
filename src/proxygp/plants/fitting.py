"""Trains latent models on their own simulations, by Levenberg and Marquardt's method."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from proxygp.plants.delays import Taps
from proxygp.plants.latent import Latent, Pass
from proxygp.plants.linear import Arx, state_space
from proxygp.plants.logs import Record, Windows, errors_by_horizon

MEMBERS, _UNITS = 6, 16
_VALUES = 4000  # that each member simulates in a step of training, however long the log
_BEND = 2.0  # the prior deviation of a unit's input
_EVEN = 0.3  # of the last horizon's error, at least, or a quiet sensor's first step would rule
_MOST_MEMORY = 10.0  # errors in a row that may count as one


class Span(NamedTuple):
    lead: int  # the readings that settle the state
    horizon: int  # the steps of free running after them

    @classmethod
    def within(cls, record: Record, lead: int, horizon: int) -> "Span":
        """Shorter, where the record would hold too few such windows."""
        horizon = max(4, min(horizon, record.longest // 2, record.size // MEMBERS))
        return cls(min(lead, horizon), horizon)


class Ensemble(NamedTuple):
    """Each member has its own anchor in the prior, and holds its own blocks of the log out."""

    taps: Tensor
    model: Latent
    anchors: Tensor  # [members, weights]
    deviations: Tensor  # [weights], of the prior
    damping: Tensor  # [members]

    @classmethod
    def linear(
        cls, record: Record, arx: Arx, taps: Taps, hidden: int, generator: torch.Generator
    ) -> Self:
        """Members that start as one linear model, on which the prior is centred."""
        start, size = (
            state_space(record, arx, taps.numbers, hidden).float(),
            record.outputs.shape[1],
        )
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

    def trained(self, record: Record, span: Span, steps: int, generator: torch.Generator) -> Self:
        size = record.outputs.shape[1]
        count = max(8, min(_VALUES // (sum(span) * size), 4 * record.size // span.horizon))
        for _ in range(steps):
            self = self._step(record, span, record.windows((MEMBERS, count), *span, generator))
        return self

    def simulated(self, record: Record, windows: Windows) -> Pass:
        return self._errors(self.model, record.lagged(windows.rows, self.taps).float(), windows)[1]

    def held_out_errors(self, record: Record, span: Span) -> Tensor:
        """Their RMS `[horizon, outputs]`, where each member simulates the blocks it held out."""
        count = min(record.size, 256)
        windows = record.windows((1, count), *span, torch.Generator().manual_seed(0))
        errors = self._errors(self.model, record.lagged(windows.rows, self.taps).float(), windows)[
            0
        ]
        owner = record.folds(windows.rows, MEMBERS, span.horizon)
        own = errors.gather(1, owner[..., None].expand(-1, -1, -1, errors.shape[3]))
        return errors_by_horizon(own, windows.ahead, span.horizon)

    def _step(self, record: Record, span: Span, windows: Windows) -> Self:
        model, taps = self.model, record.lagged(windows.rows, self.taps).float()
        errors, run = self._errors(model, taps, windows)
        held = record.folds(windows.rows, MEMBERS, span.horizon) == torch.arange(MEMBERS)[:, None]
        weights = _weights(errors.where(~held[..., None], torch.nan), windows, span, record.size)
        jacobian = model.jacobian(run, taps, windows.given, weights)
        residuals = (errors.nan_to_num() * weights)[weights.flatten(1).any(1)]
        scale, flat = self.deviations.double(), model.flat().double()
        # In units of the prior's deviations.
        curvature = (jacobian.mT @ jacobian).double() * scale * scale[:, None]
        slopes = (residuals.transpose(0, 1).flatten(1)[:, None] @ jacobian)[:, 0] * scale
        slopes += (flat - self.anchors) / scale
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
            new = cost(moved, self._errors(model.with_weights(moved), taps, windows)[0])
            better = (new < least) & (failed == 0)
            least, damping = new.where(better, least), tried.where(better, damping)
            best = moved.where(better[:, None], best)
        return self._replace(model=model.with_weights(best), damping=damping.clamp(1e-6, 1e3))

    @staticmethod
    def _errors(model: Latent, taps: Tensor, windows: Windows) -> tuple[Tensor, Pass]:
        given = windows.given.float()
        run = model.run(model.cold(given[0].expand(MEMBERS, -1, -1)), taps, given)
        return run.states[:-1, ..., : model.outputs] - windows.wanted.float(), run


def _weights(errors: Tensor, windows: Windows, span: Span, rows: int) -> Tensor:
    """Each error counts relative to those at its horizon, and all as the log's independent ones."""
    usual = errors_by_horizon(errors, windows.ahead, span.horizon).float()
    usual = usual.hypot(_EVEN * usual[-1])[windows.ahead - 1]
    relative, counted = (errors / usual).nan_to_num(), errors.isfinite()
    alike = (relative[1:] * relative[:-1]).sum((0, 1, 2)) / relative.square().sum((0, 1, 2))
    memory = ((1 + alike) / (1 - alike)).nan_to_num(1).clamp(1, _MOST_MEMORY)
    share = rows * MEMBERS / counted.sum((0, 1, 2)).clamp_min(1) / memory
    return counted * share.sqrt() / usual
