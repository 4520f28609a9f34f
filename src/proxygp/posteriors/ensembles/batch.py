"""A batch of finite networks of one architecture, and its description for `layers.h`."""

import ctypes
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from proxygp.native.function import fields
from proxygp.priors.architecture import OUTPUT_BIAS, Architecture
from proxygp.priors.units import Unit
from proxygp.proxy.gp import Prior
from proxygp.runtime import stream

# By exact class, since a subclass has an activation of its own.
_ACTIVATIONS = {"Erf": 0, "Relu": 1, "LeakyRelu": 1, "Cosine": 2, "Tanh": 3, "Silu": 4}
_COSINE = _ACTIVATIONS["Cosine"]
_OUR_UNITS = Unit.__module__.rpartition(".")[0] + "."
_CHUNK_ACTIVATIONS = {"cpu": 2**20, "cuda": 2**27}


class _Factor(ctypes.Structure):
    _fields_ = (
        *fields("activation depth residual has_bias normals ends_term inputs"),
        ("slope", ctypes.c_float),
        ("dims", ctypes.POINTER(ctypes.c_int)),
    )


class Description(ctypes.Structure):
    """A `Network`. It, and any structure that it is copied into, keeps its arrays alive."""

    _fields_ = (
        ("factors", ctypes.POINTER(_Factor)),
        *fields("factor_count inputs width heads has_bias size"),
    )

    @property
    def is_shallow(self) -> bool:
        """One hidden layer and one head, which is what the compiled gradient covers."""
        return self.heads == 1 and all(f.depth == 1 for f in self.factors[: self.factor_count])


def can_compile(architecture: Architecture) -> bool:
    kinds = [type(atom.unit) for atom in architecture.atoms]
    ours = (k.__module__.startswith(_OUR_UNITS) and k.__name__ in _ACTIVATIONS for k in kinds)
    return bool(kinds) and all(ours)


def _factor(architecture: Architecture, atom: int, ends_term: bool) -> _Factor:
    unit: Any = architecture.atoms[atom].unit
    dims, activation = architecture.atoms[atom].dims, _ACTIVATIONS[type(unit).__name__]
    reads_all = dims == tuple(range(architecture.input_dim))
    return _Factor(
        activation=activation,
        depth=unit.depth,
        residual=unit.residual,
        has_bias=activation != _COSINE,
        normals=round(2 * (getattr(unit, "smoothness", None) or 0)),
        ends_term=ends_term,
        inputs=len(dims),
        slope=getattr(unit, "slope", 0.0),
        dims=None if reads_all else (ctypes.c_int * len(dims))(*dims),
    )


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
        scales = _scales(architecture, width, values, heads)
        self._shapes = [scale.shape[-2:] for scale in scales]
        self._sizes = [shape.numel() for shape in self._shapes]
        self.size, self._activations = sum(self._sizes), architecture.activations(width) + heads - 1
        self.scales = torch.cat([scale.flatten(-2) for scale in scales], -1).to(device)
        self._values = {
            dtype: {key: value[::heads].to(device, dtype) for key, value in values.items()}
            for dtype in (torch.float32, torch.float64)
        }
        self._compiled = compiled and device.type == "cpu" and can_compile(architecture)

    def description(self) -> Description | None:
        """For the compiled kernels, if they serve. It is not kept, since it cannot be copied."""
        if not self._compiled:
            return None
        own = self.architecture
        factors = [
            _factor(own, atom, ends_term=place == len(term))
            for term in own.terms
            for place, atom in enumerate(term, 1)
        ]
        sizes = len(factors), own.input_dim, self.width, self.heads, own.output_bias, self.size
        return Description((_Factor * len(factors))(*factors), *sizes)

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
) -> list[Tensor]:
    """The prior's σ for each matrix, `[groups, 1, rows, columns]`, from every output's values."""
    scales = architecture.weight_scales(values, width)
    if heads == 1:
        return scales
    # The output layers are the matrices whose variance changes with the output variances.
    last_layer = {*architecture.output_keys, OUTPUT_BIAS} & values.keys()
    marked = values | {key: values[key] * math.nan for key in last_layer}
    return [
        scale.reshape(len(scale) // heads, 1, heads, -1)
        if mark[0, 0, 0, 0].isnan()
        else scale[::heads]
        for scale, mark in zip(scales, architecture.weight_scales(marked, width), strict=True)
    ]
