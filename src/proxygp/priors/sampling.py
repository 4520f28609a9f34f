"""Prior draws of finite networks, in bounded memory."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from proxygp import checks
from proxygp.errors import InputError

if TYPE_CHECKING:
    from proxygp.priors.architecture import Architecture, Values

MAX_MATRIX_ENTRIES = 10**8
_CHUNK_WEIGHTS = 2**17
_CHUNK_UNITS = 2**12
_CACHED_ACTIVATIONS = 2**18
_MOST_ACTIVATIONS = 2**23


def sample_networks(
    architecture: "Architecture", values: "Values", x: Any, draws: int, width: int, seed: int
) -> Tensor:
    """Evaluate `draws` networks at `x`. The networks depend on the seed, and not on `x`.

    A weight matrix lives only while its layer is computed, so depth costs no memory.
    """
    checks.whole_number("draws", draws)
    checks.whole_number("seed", seed, 0, checks.MAX_SEED)
    points = _as_columns(x, architecture.input_dim)
    largest = max(rows * columns for rows, columns in architecture.weight_shapes(width))
    if largest > MAX_MATRIX_ENTRIES:
        raise InputError(
            f"width={width} needs a matrix of {largest:,} weights, and the limit is "
            f"{MAX_MATRIX_ENTRIES:,}. Use a smaller width."
        )
    values = {key: value.detach().to(points) for key, value in values.items()}
    networks = max(1, min(draws, _CHUNK_WEIGHTS // largest, _CHUNK_UNITS // width))
    generator = torch.Generator().manual_seed(int(seed))

    def draw(variance: Tensor, rows: int, columns: int) -> Tensor:
        normal = torch.randn(networks, rows, columns, generator=generator, dtype=torch.float32)
        return normal.to(points).mul_(variance.mT.sqrt())

    outputs = points.new_empty(draws, points.shape[-1])
    # Small blocks of points stay in cache, but each block draws the weights again.
    activations = min(max(_CACHED_ACTIVATIONS, 64 * networks * largest), _MOST_ACTIVATIONS)
    step = max(1, activations // (networks * width))
    for first in range(0, draws, networks):
        state = generator.get_state()
        for start in range(0, points.shape[-1], step):
            generator.set_state(state)  # every block of points meets the same networks
            block = architecture.network(values, points[:, start : start + step], width, draw)
            outputs[first : first + networks, start : start + step] = block[: draws - first]
    return outputs


def _as_columns(x: Any, input_dim: int) -> Tensor:
    try:
        points = x if isinstance(x, Tensor) else torch.tensor(np.array(x))
    except (TypeError, ValueError):
        raise InputError(f"x must be an array of numbers with shape [rows, {input_dim}].") from None
    if points.is_complex():
        raise InputError("x must be real, not complex.")
    if not points.is_floating_point():
        points = points.double()
    if points.dim() == 1 and input_dim == 1:
        points = points[:, None]
    if points.dim() != 2 or points.shape[1] != input_dim:
        raise InputError(f"x must have shape [rows, {input_dim}], not {list(points.shape)}.")
    if not points.isfinite().all():
        raise InputError("x contains NaN or infinity. Remove those rows.")
    return points.mT
