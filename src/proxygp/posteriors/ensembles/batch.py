"""A batch of finite networks of one architecture."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from proxygp.posteriors.ensembles.compiled import Description, describe
from proxygp.priors.architecture import OUTPUT_BIAS, Architecture
from proxygp.proxy.gp import Prior
from proxygp.runtime import stream

_CHUNK_ACTIVATIONS = {"cpu": 2**20, "cuda": 2**27}


class Networks:
    """Evaluates weights `[groups, members, size]`, where each group serves `heads` outputs.

    Whitened weights are θ / σ, with σ from the priors. A standard normal draw is then a draw from
    the prior, and stays one when the prior changes. A trunk has the prior of its first head.
    """

    def __init__(
        self,
        architecture: Architecture,
        width: int,
        priors: Sequence[Prior],
        device: torch.device,
        *,
        heads: int = 1,
        compiled: bool = True,
    ) -> None:
        self.architecture, self.width, self.heads, self.device = architecture, width, heads, device
        self.groups = len(priors) // heads
        values = {
            key: torch.stack([prior.values[key] for prior in priors])[:, None].double()
            for key in priors[0].values
        }
        scales = list(_scales(architecture, width, values, heads))
        self._shapes = [scale.shape[-2:] for scale in scales]
        self._sizes = [shape.numel() for shape in self._shapes]
        self.size, self._activations = sum(self._sizes), architecture.activations(width) + heads - 1
        self.scales = torch.cat([scale.flatten(-2) for scale in scales], -1).to(device)
        self._values = {
            dtype: {key: value[::heads].to(device, dtype) for key, value in values.items()}
            for dtype in (torch.float32, torch.float64)
        }
        self._compiled = compiled and device.type == "cpu"

    def description(self) -> Description | None:
        """For the compiled kernels, if they serve. It is not kept, since it cannot be copied."""
        if not self._compiled:
            return None
        return describe(self.architecture, self.width, self.heads, self.size)

    def unwhitened(self, whitened: Tensor) -> Tensor:
        return whitened * self.scales.to(whitened)

    def __call__(self, x: Tensor, weights: Tensor) -> Tensor:
        """Map `[inputs, rows]` or `[members, inputs, rows]` to `[outputs, members, rows]`."""
        pieces = zip(weights.split(self._sizes, -1), self._shapes, strict=True)

        def take(variance: Tensor, rows: int, columns: int) -> Tensor:
            piece, shape = next(pieces)
            return piece.unflatten(-1, shape)

        result = self.architecture.network(self._values[weights.dtype], x, self.width, take)
        return result if self.heads == 1 else result.transpose(1, 2).flatten(0, 1)

    def predict(self, x: Tensor, weights: Tensor) -> Tensor:
        """The same in bounded memory, and for `x` of any precision or device."""
        x, members = x.to(weights), weights.shape[1]
        if len(chunks := self.chunks(members, x.shape[-1])) == 1:
            return self(x, weights)
        # Filled in place: many small results among large temporaries would fragment the heap.
        result = weights.new_empty(self.groups * self.heads, members, x.shape[-1])
        for rows in chunks:
            result[..., rows] = self(x[..., rows], weights)
        return result

    def jacobians(self, x: Tensor, whitened: Tensor) -> Iterator[Tensor]:
        """Each head's slopes in the whitened weights, `[groups, members, rows, size]`."""
        members, rows = whitened.shape[1], len(x)
        # With a copy of each network for every row, one backward pass separates the rows.
        with torch.enable_grad():
            copies = self.unwhitened(whitened).repeat_interleave(rows, 1).requires_grad_()
            values = self(x.to(copies).repeat(members, 1)[..., None], copies)
            totals = values.unflatten(0, (-1, self.heads)).sum((0, 2, 3)).unbind()
        for total in totals:
            (gradient,) = torch.autograd.grad(
                total, copies, retain_graph=True, create_graph=x.requires_grad
            )
            yield self.unwhitened(gradient).unflatten(1, (members, rows))

    def chunks(self, members: int, rows: int) -> list[slice]:
        per_row = self.groups * members * self._activations
        step = max(64, _CHUNK_ACTIVATIONS.get(self.device.type, 2**20) // per_row)
        return [slice(start, start + step) for start in range(0, rows, step)]


def trial_networks(heads: int = 1) -> tuple[Networks, Tensor, Tensor]:
    """Networks of every compiled unit, their whitened weights, and rows: to check a build with."""
    units = Architecture("erf*relu + cosine(smoothness=1.5) + tanh*silu", 2, output_bias=True)
    priors, generator = [Prior(units.fixed_values(), 1.0)] * heads, stream(0, "trial")
    networks = Networks(units, 5, priors, torch.device("cpu"), heads=heads)
    weights = torch.randn(1, 2, networks.size, generator=generator)
    return networks, weights, torch.randn(40, 2, generator=generator)


def _scales(
    architecture: Architecture, width: int, values: dict[str, Tensor], heads: int
) -> Iterator[Tensor]:
    """The prior's σ for each matrix, `[groups, 1, rows, columns]`, from every output's values."""
    outputs = len(next(iter(values.values())))
    scales = _recorded(architecture, width, values, outputs)
    if heads == 1:
        yield from scales
        return
    # The output layers are the matrices whose variance changes with the output variances.
    marked = values | {
        key: value * math.nan
        for key, value in values.items()
        if key in (*architecture.output_keys, OUTPUT_BIAS)
    }
    for scale, mark in zip(scales, _recorded(architecture, width, marked, outputs), strict=True):
        is_head = bool(mark[0, 0, 0, 0].isnan())
        yield scale.reshape(outputs // heads, 1, heads, -1) if is_head else scale[::heads]


def _recorded(
    architecture: Architecture, width: int, values: dict[str, Tensor], outputs: int
) -> list[Tensor]:
    scales = []

    def record(variance: Tensor, rows: int, columns: int) -> Tensor:
        scales.append(variance.mT.sqrt().expand(outputs, 1, rows, columns))
        return scales[-1]

    no_points = torch.zeros(architecture.input_dim, 0, dtype=torch.float64)
    architecture.network(values, no_points, width, record)
    return scales
