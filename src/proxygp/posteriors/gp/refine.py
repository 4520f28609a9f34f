"""Tuning on all rows, at a linear cost: blocks of nearby rows are treated as independent.

A random subset is too sparse to show short scales. Blocks are as dense as the table.
"""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from proxygp.posteriors.gp.neighbours import Geometry
from proxygp.posteriors.gp.process import Kernel
from proxygp.priors.architecture import Architecture
from proxygp.proxy.gp import Prior
from proxygp.proxy.tuning import tune
from proxygp.rows import Rows, sample_rows
from proxygp.runtime import stream
from proxygp.settings import Settings

BLOCK_ROWS = 256
_TRIAL_ROUNDS, _LEAST_TRIAL_ROWS = 2, 2000
_SHORT_SCALE_STARTS = 2
_NATS_PER_ROW = 1e-4
_LOCAL_PER_SCATTERED = 8


def refined(
    architecture: Architecture, rows: Rows, priors: Sequence[Prior], settings: Settings
) -> Sequence[Prior]:
    """For outputs that share their blocks. Which rows are near changes as the prior does."""
    pairs = 2 * settings.tune_rows**2
    if rows.size**2 <= pairs:
        return tune(architecture, rows, priors, settings, warm=True, tolerance=0.1).priors
    size = max(BLOCK_ROWS, pairs // rows.size)
    generator = stream(settings.seed, "blocks")
    starts = [priors, *_short_scale_starts(architecture, rows.x, priors, settings.seed)]
    trial_rows = max(pairs // size, _LEAST_TRIAL_ROWS)
    for most in [trial_rows] * _TRIAL_ROUNDS + [rows.size]:
        kernels = [Kernel(architecture, start[0], rows.x.device) for start in starts]
        coordinates = [points for k in kernels for points in Geometry(k, rows.x)(rows.x)]
        blocks = _blocks(coordinates, size, most, generator)
        tolerance = _NATS_PER_ROW * blocks.numel()
        results = (
            tune(architecture, rows, start, settings, warm=True, blocks=blocks, tolerance=tolerance)
            for start in starts
        )
        starts = [max(results, key=lambda result: result.score).priors]
    return starts[0]


def _short_scale_starts(
    architecture: Architecture, x: Tensor, priors: Sequence[Prior], seed: int
) -> Iterator[list[Prior]]:
    """What a subset took for noise may be structure at the spacing of the rows.

    No gradient leads there. So each start gives one unit that scale, and half of the noise.
    """
    atoms, typical = architecture.atoms, architecture.typical_values(x, 1.0)
    able = [i for i, atom in enumerate(atoms) if "weight_variance" in atom.settings]
    able = [i for i in able if "period" not in atoms[i].settings]
    # Stationary units first, then those that read more inputs, then the later ones.
    able.sort(key=lambda i: ("bias_variance" in atoms[i].settings, -len(atoms[i].dims), -i))
    for i in able[:_SHORT_SCALE_STARTS]:
        key = f"{architecture.labels[i]}.weight_variance"
        points = x[:, list(atoms[i].dims)] * typical[key].sqrt()
        distances = torch.cdist(points[sample_rows(len(x), 32, seed)], points)
        nearby = distances.where(distances > 1e-6, 1.0).kthvalue(min(8, len(x))).values
        rates = {key: typical[key] / nearby.median().square()}
        terms = zip(architecture.output_keys, architecture.terms, strict=True)
        outputs = [output for output, term in terms if i in term]
        if len(outputs) == len(architecture.terms):  # no other term could carry the long scales
            outputs = []
        yield [
            Prior(
                p.values | rates | dict.fromkeys(outputs, x.new_tensor([p.noise / 2])), p.noise / 2
            )
            for p in priors
        ]


def _blocks(coordinates: list[Tensor], size: int, most: int, generator: torch.Generator) -> Tensor:
    """About `most` rows, shared among the terms. A few scattered blocks show long scales."""
    order = torch.randperm(len(coordinates[0]), generator=generator)
    partitions = torch.stack([_partition(points, order, size) for points in coordinates])
    terms, count, size = partitions.shape
    chosen = torch.randperm(count, generator=generator)[: math.ceil(most / size)]
    local = partitions[torch.arange(len(chosen)) % terms, chosen]
    scattered = math.ceil(len(local) / _LOCAL_PER_SCATTERED)
    return torch.cat([local, order[: scattered * size].view(scattered, size)])


def _partition(points: Tensor, order: Tensor, size: int) -> Tensor:
    """Halve along the widest axis until no block has over `size` rows. Odd rows are left out."""
    depth = max(0, math.ceil(math.log2(len(order) / size)))
    blocks = order[None, : len(order) >> depth << depth]
    for _ in range(depth):
        own = points[blocks]
        along = own.take_along_dim(own.var(1, keepdim=True).argmax(-1, keepdim=True), -1)[..., 0]
        blocks = blocks.gather(1, along.argsort(stable=True)).view(2 * len(blocks), -1)
    return blocks
