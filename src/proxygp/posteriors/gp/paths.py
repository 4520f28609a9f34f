"""Sample paths: networks from the prior, corrected with the kernel (Wilson et al., 2020)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from proxygp.memory import require_memory
from proxygp.posteriors.base import Paths
from proxygp.posteriors.gp.process import BLOCK_ENTRIES, Process
from proxygp.runtime import stream
from proxygp.settings import Settings

# These networks are never trained, so a single layer can afford more units than an ensemble's.
_SHALLOW_WIDENING = 4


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
        self._processes, self._architecture = processes, processes[0].kernel.architecture
        self.count, self.device = count, processes[0].x.device
        self._width = width = _SHALLOW_WIDENING * settings.width
        if width > _SHALLOW_WIDENING and (width, width) in self._architecture.weight_shapes(width):
            self._width = settings.width
        self._shapes = self._architecture.weight_shapes(self._width)
        size, rows = sum(a * b for a, b in self._shapes), len(processes[0].x)
        require_memory(
            count * (len(processes) * (4 * size + 20 * rows) + 32 * rows),
            f"Drawing {count:,} sample paths",
            "Draw fewer, or lower the width.",
            self.device,
        )
        self._normals = _normals(len(processes), count, size, seed, "networks").to(self.device)
        noises = _normals(len(processes), count, rows, seed, "noise").to(self.device)
        self._stretch = spread.sqrt().tolist()
        self._targets = [
            process.y
            - self._prior(i, process.x.mT[None])
            - self._stretch[i] * noises[i] * process.noise.sqrt()
            for i, process in enumerate(processes)
        ]
        self._corrections = [p.predictor(t) for p, t in zip(processes, self._targets, strict=True)]

    def __call__(self, x: Tensor) -> Tensor:
        columns = (x[None] if x.dim() == 2 else x).double()
        values = x.new_empty(len(self._processes), self.count, x.shape[-1])
        for i, process in enumerate(self._processes):
            start = 0
            for block in process.blocks(columns.mT, len(columns)):
                rows = slice(start, start := start + block.shape[1])
                values[i, :, rows] = self._prior(i, block.mT) + self._corrections[i](block)
        return values

    def _prior(self, output: int, x: Tensor) -> Tensor:
        """Map `[1 or count, inputs, rows]` to `[count, rows]`."""
        values = x.new_zeros(self.count, x.shape[-1])
        if self._stretch[output] == 0:
            return values
        points = max(1, min(x.shape[-1], BLOCK_ENTRIES // self._width))
        together = max(1, BLOCK_ENTRIES // max(self._normals.shape[-1], points * self._width))
        for first in range(0, self.count, together):
            paths = slice(first, first + together)
            for start in range(0, x.shape[-1], points):
                rows = slice(start, start + points)
                own = x[..., rows] if len(x) == 1 else x[paths, :, rows]
                values[paths, rows] = self._networks(output, self._normals[output, paths], own)
        return self._stretch[output] * values

    def _networks(self, output: int, normals: Tensor, x: Tensor) -> Tensor:
        pieces = iter(normals.split([rows * columns for rows, columns in self._shapes], -1))

        def draw(variance: Tensor, rows: int, columns: int) -> Tensor:
            return next(pieces).unflatten(-1, (rows, columns)) * variance.mT.sqrt()

        values = self._processes[output].kernel.values
        return self._architecture.network(values, x, self._width, draw)


def _normals(outputs: int, count: int, size: int, seed: int, purpose: str) -> Tensor:
    """Drawn path by path, so that asking for more leaves the first ones as they were."""
    generator = stream(seed, f"path {purpose}")
    normals = torch.empty(count, outputs, size, dtype=torch.float32)
    for path in normals:
        path.normal_(generator=generator)
    return normals.transpose(0, 1)
