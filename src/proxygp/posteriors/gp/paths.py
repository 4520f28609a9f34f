"""Sample paths: networks from the prior, corrected with the kernel (Wilson et al., 2020)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from proxygp.memory import require_memory
from proxygp.native.function import CompiledPaths
from proxygp.posteriors.base import Paths
from proxygp.posteriors.ensembles import NetworkPaths, Networks
from proxygp.posteriors.gp.centres import sparse_fit
from proxygp.posteriors.gp.compiled import corrected, library_for
from proxygp.posteriors.gp.process import Kernel, Process
from proxygp.priors.architecture import OUTPUT_BIAS
from proxygp.proxy.gp import Prior
from proxygp.runtime import stream
from proxygp.settings import Settings

# These networks are never trained, so a single layer can afford more units than an ensemble's.
_SHALLOW_WIDENING = 4
_PATHS_AT_ONCE = 32


class CorrectedPaths(Paths):
    """A path is f + E[· | y − f(X) − ε], for a network f and noise ε drawn from the prior.

    Every path has hidden weights of its own. Over draws, a network of one hidden layer then has
    exactly the kernel's covariance at any width, and so the paths have exactly the posterior's.
    """

    def __init__(
        self,
        processes: Sequence[Process],
        settings: Settings,
        count: int,
        spread: Tensor,
        seed: int,
    ) -> None:
        self._processes, x = processes, processes[0].x
        self.count, self.device = count, x.device
        self._compiles = settings.compiled and x.is_cpu
        self._networks = networks = _networks(
            [process.kernel for process in processes], settings, spread
        )
        require_memory(
            count * (len(processes) * (4 * networks.size + 32 * len(x)) + 32 * len(x)),
            f"Drawing {count:,} sample paths",
            "Draw fewer, or lower the width.",
            self.device,
        )
        self._weights: Tensor | None = None
        self._targets = [process.y.expand(count, -1) for process in processes]
        if spread.any():
            generator = stream(seed, "path networks")
            self._weights = _normals(len(processes), count, networks.size, generator)
            noises = _normals(len(processes), count, len(x), stream(seed, "path noise"))
            draws = zip(processes, self._prior(x.mT), noises, spread.tolist(), strict=True)
            self._targets = [
                process.y - values - noise.to(x) * (factor * process.noise).sqrt()
                for process, values, noise, factor in draws
            ]
        self._corrections = [p.predictor(t) for p, t in zip(processes, self._targets, strict=True)]

    def __call__(self, x: Tensor) -> Tensor:
        points = (x[None] if x.dim() == 2 else x).double().mT
        values = self._prior(x).double()
        for i, process in enumerate(self._processes):
            start = 0
            for block in process.blocks(points, len(points)):
                rows = slice(start, start := start + block.shape[1])
                values[i, :, rows] += self._corrections[i](block)
        return values.to(x)

    def compiled(self) -> CompiledPaths | None:
        """The correction is on as few centres as its accuracy needs, in place of every row."""
        architecture = self._processes[0].kernel.architecture
        if not self._compiles or (library := library_for(architecture)) is None:
            return None
        prior = None
        if self._weights is not None:
            prior = NetworkPaths(self._networks, self._weights).compiled()
            if prior is None:
                return None
        return corrected(library, prior, list(map(sparse_fit, self._processes, self._targets)))

    def _prior(self, x: Tensor) -> Tensor:
        values = x.new_zeros(len(self._processes), self.count, x.shape[-1])
        if self._weights is not None:
            for first in range(0, self.count, _PATHS_AT_ONCE):
                some = slice(first, first + _PATHS_AT_ONCE)
                paths = NetworkPaths(self._networks, self._weights[:, some].double())
                values[:, some] = paths(x if x.dim() == 2 else x[some])
        return values


def _networks(kernels: Sequence[Kernel], settings: Settings, spread: Tensor) -> Networks:
    """From each output's prior, with its variance multiplied by the spread."""
    architecture, width = kernels[0].architecture, settings.width
    wide = _SHALLOW_WIDENING * width
    if all(rows == 1 or columns != wide for rows, columns in architecture.weight_shapes(wide)):
        width = wide
    last_layer = (*architecture.output_keys, OUTPUT_BIAS)
    priors = [
        Prior({k: v.cpu() * (factor if k in last_layer else 1) for k, v in own.values.items()}, 0)
        for own, factor in zip(kernels, spread.tolist(), strict=True)
    ]
    return Networks(architecture, width, priors, kernels[0].device, compiled=settings.compiled)


def _normals(outputs: int, count: int, size: int, generator: torch.Generator) -> Tensor:
    """Drawn path by path, so that asking for more leaves the first ones as they were."""
    normals = torch.empty(count, outputs, size, dtype=torch.float32)
    for path in normals:
        path.normal_(generator=generator)
    return normals.transpose(0, 1)
