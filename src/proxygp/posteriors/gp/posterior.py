"""The Gaussian process as a posterior."""

from collections.abc import Iterable, Sequence
from typing import Any, cast

import torch
from torch import Tensor

from proxygp.memory import require_memory
from proxygp.posteriors.base import Paths, Posterior
from proxygp.posteriors.gp.exact import Exact
from proxygp.posteriors.gp.neighbours import Neighbours
from proxygp.posteriors.gp.paths import CorrectedPaths
from proxygp.posteriors.gp.process import Kernel, Process
from proxygp.posteriors.gp.refine import refined
from proxygp.priors.architecture import Architecture
from proxygp.proxy.gp import Prior
from proxygp.rows import Moments, Rows
from proxygp.runtime import plain_autograd, resolve_device
from proxygp.settings import Settings

EXACT_ROWS = 3000


class GaussianProcess(Posterior):
    """An independent process for each output. The rows and the priors determine all of it."""

    name = "gp"
    _given: tuple[Rows, Sequence[Prior]]

    def __init__(self, settings: Settings, architecture: Architecture, outputs: int) -> None:
        super().__init__(settings, architecture, outputs)
        # The work is in float64 and in many small steps, and the compiled paths need the CPU.
        self.device = resolve_device(settings.device, cpu_is_faster=True)
        self._built: Sequence[Process] = []

    def refine(self, rows: Rows, priors: Sequence[Prior]) -> Sequence[Prior]:
        if rows.size <= self.settings.tune_rows:
            return priors
        if self.settings.shared:
            return refined(self.architecture, rows, priors, self.settings)
        return [
            refined(self.architecture, rows.output(i), [prior], self.settings)[0]
            for i, prior in enumerate(priors)
        ]

    def condition(self, rows: Rows, priors: Sequence[Prior]) -> None:
        self._require_memory(rows)
        if rows.size <= EXACT_ROWS:
            self._built = self._exact(rows, priors)
        else:
            self._built = [self._approximate(rows, priors, i) for i in range(self.outputs)]
        self._given = rows, priors

    def held_out(self, rows: Rows, priors: Sequence[Prior], folds: Tensor) -> Moments:
        self._require_memory(rows)
        if rows.size > EXACT_ROWS:
            outputs = range(self.outputs)
            return _stacked((self._without_folds(rows, priors, i, folds) for i in outputs), priors)
        known = self._built and rows is self._given[0] and priors is self._given[1]
        processes = cast(list[Exact], self._built) if known else self._exact(rows, priors)
        groups, folds = rows.groups.to(self.device), folds.to(self.device)
        return _stacked((process.held_out(groups, folds) for process in processes), priors)

    def moments(self, x: Tensor) -> Moments:
        x = x.to(self.device)
        return _stacked((process.predict(x) for process in self._processes()), self._given[1])

    def covariance(self, x: Tensor) -> Tensor:
        x, processes = x.to(self.device), self._processes()
        if (points := x.shape[:-1].numel()) > 1000:
            per_point = processes[0].row_cost + len(processes[0].x) + self.outputs * x.shape[-2]
            size = 16 * points * per_point
            require_memory(size, f"The covariance of {points:,} rows", "Ask for fewer at once.")
        return torch.stack([process.covariance(x) for process in processes], -3).cpu()

    def paths(self, count: int, spread: Tensor, seed: int | None = None) -> Paths:
        seed = self.settings.seed if seed is None else seed
        return CorrectedPaths(self._processes(), self.settings, count, spread, seed)

    def state(self) -> dict[str, Any]:
        return {}

    def restore(self, state: dict[str, Any], rows: Rows, priors: Sequence[Prior]) -> None:
        self._built, self._given = [], (rows, priors)

    def _processes(self) -> Sequence[Process]:
        if not self._built:
            # The first use may be under inference mode, whose tensors no gradient can pass.
            with plain_autograd():
                self.condition(*self._given)
        return self._built

    def _exact(self, rows: Rows, priors: Sequence[Prior]) -> list[Exact]:
        kernels = (Kernel(self.architecture, prior, self.device) for prior in priors)
        return [Exact(k, rows.output(i), *self._built[i : i + 1]) for i, k in enumerate(kernels)]

    def _approximate(self, rows: Rows, priors: Sequence[Prior], output: int) -> Process:
        kernel = Kernel(self.architecture, priors[output], self.device)
        return Neighbours(kernel, rows.output(output), self.settings.seed)

    def _without_folds(
        self, rows: Rows, priors: Sequence[Prior], output: int, folds: Tensor
    ) -> tuple[Tensor, Tensor]:
        mean, variance = torch.empty(2, rows.size, dtype=torch.float64)
        for fold in folds[folds >= 0].unique():
            held = folds == fold
            others = self._approximate(rows.take(~held), priors, output)
            mean[held], variance[held] = map(Tensor.cpu, others.predict(rows.x[held].to(others.x)))
        return mean[folds >= 0], variance[folds >= 0]

    def _require_memory(self, rows: Rows) -> None:
        # Factors and their inverses, old and new; or features and neighbours, and a fold's.
        exact, approximate = rows.size * (4 * self.outputs + 3), 600 * (self.outputs + 1)
        require_memory(
            8 * rows.size * (exact if rows.size <= EXACT_ROWS else approximate),
            f"A GP for {self.outputs} targets on {rows.size:,} rows",
            "Fit fewer targets or rows at once, or use posterior=anchored.",
            self.device,
        )


def _stacked(outputs: Iterable[tuple[Tensor, Tensor]], priors: Sequence[Prior]) -> Moments:
    mean, variance = (torch.stack(part, -1).cpu() for part in zip(*outputs, strict=True))
    noise = mean.new_tensor([prior.noise for prior in priors])
    return Moments(mean, variance, noise.expand_as(mean))
