"""Prior draws of finite networks, in bounded memory."""

from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from proxygp.errors import InputError

if TYPE_CHECKING:
    from proxygp.priors.architecture import Architecture, Values

MAX_MATRIX_ENTRIES = 10**8
_CHUNK_WEIGHTS = 2**17
_CHUNK_ACTIVATIONS = 2**23


def sample_networks(
    architecture: "Architecture", values: "Values", x: Any, draws: int, width: int, seed: int
) -> Tensor:
    """Evaluate `draws` networks at `x`. The networks depend on the seed, and not on `x`.

    A weight matrix lives only while its layer is computed, so depth costs no memory.
    """
    for name, number, least in (("draws", draws, 1), ("width", width, 1), ("seed", seed, 0)):
        if not isinstance(number, Integral) or number < least:
            raise InputError(f"{name} must be a whole number of at least {least}, not {number!r}.")
    points = _as_columns(x, architecture.input_dim)
    largest = max(rows * columns for rows, columns in architecture.weight_shapes(width))
    if largest > MAX_MATRIX_ENTRIES:
        raise InputError(
            f"width={width} needs a matrix of {largest:,} weights, and the limit is "
            f"{MAX_MATRIX_ENTRIES:,}. Use a smaller width."
        )
    values = {key: value.detach().to(points) for key, value in values.items()}
    networks = min(draws, max(1, _CHUNK_WEIGHTS // largest))
    generator = torch.Generator().manual_seed(int(seed))

    def draw(variance: Tensor, rows: int, columns: int) -> Tensor:
        normal = torch.randn(networks, rows, columns, generator=generator, dtype=torch.float32)
        return normal.to(points).mul_(variance.mT.sqrt())

    outputs = points.new_empty(draws, points.shape[-1])
    step = max(1, _CHUNK_ACTIVATIONS // (networks * width))
    for first in range(0, draws, networks):
        state = generator.get_state()
        for start in range(0, points.shape[-1], step):
            generator.set_state(state)  # every block of points meets the same networks
            block = architecture.network(values, points[:, start : start + step], width, draw)
            outputs[first : first + networks, start : start + step] = block[: draws - first]
    return outputs


def _as_columns(x: Any, input_dim: int) -> Tensor:
    points = x if isinstance(x, Tensor) else torch.tensor(np.array(x))
    if not points.is_floating_point():
        points = points.double()
    if points.dim() == 1 and input_dim == 1:
        points = points[:, None]
    if points.dim() != 2 or points.shape[1] != input_dim:
        raise InputError(f"x must have shape [rows, {input_dim}], not {list(points.shape)}.")
    if not points.isfinite().all():
        raise InputError("x contains NaN or infinity. Remove those rows.")
    return points.mT
