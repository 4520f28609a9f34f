"""Calls into `kernel_sum.cpp`: sums and products of shallow ERF, rectified and cosine units."""

import ctypes
import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import torch
from numpy.polynomial import Chebyshev, Polynomial
from torch import Tensor
from torch.nn import functional

from proxygp.native.compiler import load_library
from proxygp.native.function import CompiledPaths, address, floats, function_address
from proxygp.posteriors.gp.centres import Centres
from proxygp.posteriors.gp.process import Kernel
from proxygp.priors.architecture import OUTPUT_BIAS, Architecture
from proxygp.priors.units.base import Unit
from proxygp.priors.units.cosine import Cosine
from proxygp.priors.units.erf import Erf
from proxygp.priors.units.relu import LeakyRelu, Relu
from proxygp.proxy.gp import Prior
from proxygp.runtime import stream

_SOURCE = Path(__file__).with_name("kernel_sum.cpp")
_DEGREES = {torch.float32: 7, torch.float64: 12}
_MOST_ATOMS, _MOST_INPUTS = 16, 512
_WIDEST_VECTOR = 16
_ROUNDING = 0.05  # the error that float32 may make, in standard deviations of the noise
_TRIAL_POINTS = 64


class _Sum(ctypes.Structure):
    _fields_ = (
        *((f"array_{i}", ctypes.c_void_p) for i in range(6)),
        *((name, ctypes.c_int) for name in ("count", "precise")),
    )


class _Paths(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("network", "context", "sums")),
        ("outputs", ctypes.c_int),
    )


def library_for(architecture: Architecture) -> ctypes.CDLL | None:
    """None where the architecture or the machine has no fast path."""
    kinds = [_kind(atom.unit) for atom in architecture.atoms]
    if "" in kinds or len(kinds) > _MOST_ATOMS or architecture.input_dim > _MOST_INPUTS:
        return None
    return load_library(
        _SOURCE,
        lambda: _trial(architecture),
        INPUTS=architecture.input_dim,
        KINDS=",".join(kinds),
        TERMS=",".join(str(sum(1 << atom for atom in term)) for term in architecture.terms),
        FLOAT_DEGREE=_DEGREES[torch.float32],
        DOUBLE_DEGREE=_DEGREES[torch.float64],
    )


def corrected(
    library: ctypes.CDLL,
    networks: CompiledPaths | None,
    outputs: Sequence[tuple[Centres, Tensor]],
) -> CompiledPaths:
    """`networks` plus each output's kernel functions, weighted by `[count, centres]`."""
    parts = [_precise_enough(library, *output) for output in outputs]
    sums = (_Sum * len(parts))(*(part for part, _ in parts))
    network = networks[:2] if networks else (None, None)
    context = _Paths(*network, ctypes.addressof(sums), len(parts))
    owners = context, sums, parts, networks
    return CompiledPaths(function_address(library, "evaluate"), ctypes.addressof(context), owners)


def _precise_enough(
    library: ctypes.CDLL, centres: Centres, weights: Tensor
) -> tuple[_Sum, list[Tensor]]:
    """With little noise the weights are large and cancel, and float32 may not do. So try it."""
    single = _laid_out(centres, weights, torch.float32)
    x = centres.x[torch.linspace(0, len(centres.x) - 1, _TRIAL_POINTS).long()].float()
    error = _summed(library, single, x) - centres.kernel(x.double(), centres.x) @ weights[0]
    if error.square().mean() < _ROUNDING**2 * centres.kernel.noise:
        return single
    return _laid_out(centres, weights, torch.float64)


def _summed(library: ctypes.CDLL, laid_out: tuple[_Sum, list[Tensor]], x: Tensor) -> Tensor:
    """The first path's kernel functions at `[rows, inputs]`."""
    points, found = floats(x.mT), torch.zeros(len(x))
    library.add_sum(ctypes.byref(laid_out[0]), 0, address(points), len(x), len(x), address(found))
    return found


def _trial(architecture: Architecture) -> list[Tensor]:
    x = torch.randn(8, architecture.input_dim, generator=stream(0, "trial")).double()
    kernel = Kernel(architecture, Prior(architecture.typical_values(x, 1.0), 1.0), x.device)
    if (library := library_for(architecture)) is None:
        return [kernel(x, x).sum(1)] * len(_DEGREES)
    centres, weights = Centres(kernel, x, torch.empty(0)), x.new_ones(1, len(x))
    return [_summed(library, _laid_out(centres, weights, dtype), x) for dtype in _DEGREES]


def _laid_out(centres: Centres, weights: Tensor, dtype: torch.dtype) -> tuple[_Sum, list[Tensor]]:
    architecture, values = centres.kernel.architecture, centres.kernel.values
    points = functional.pad(centres.x, (0, 1), value=1.0).mT
    scales, curves, features = [], [], []
    for label, atom in zip(architecture.labels, architecture.atoms, strict=True):
        variances = points.new_zeros(len(points))
        variances[list(atom.dims)] = values[f"{label}.weight_variance"]
        if isinstance(atom.unit, Cosine):
            variances *= 2 * (atom.unit.smoothness or 0.25)  # the exponent is then r or r²
            norms = torch.ones_like(points[0])
        else:
            variances[-1:] = values[f"{label}.bias_variance"]
            norms = (variances @ points.square() + 0.5 * isinstance(atom.unit, Erf)).sqrt()
        scales.append(variances.sqrt())
        features.append(torch.cat([scales[-1][:, None] * points / norms, norms[None]]))
        slope = atom.unit.slope if isinstance(atom.unit, LeakyRelu) else 0.0
        curves.append(_curve(isinstance(atom.unit, Relu), slope, _DEGREES[dtype]))
    padding = (0, -len(centres.x) % _WIDEST_VECTOR)
    arrays = [
        torch.stack(scales),
        torch.stack(curves),
        torch.cat([values[key] for key in architecture.output_keys]),
        functional.pad(torch.stack(features), padding),
        functional.pad(weights, padding),
        weights.sum(-1) * values.get(OUTPUT_BIAS, 0.0),
    ]
    arrays = [array.to(dtype).contiguous() for array in arrays]
    return _Sum(*map(address, arrays), arrays[3].shape[-1], dtype == torch.float64), arrays


@cache
def _curve(rectified: bool, slope: float, degree: int) -> Tensor:
    """The factors of z and |z| in an arc kernel, then the polynomial in t that multiplies √t."""
    bent = (1 - slope) ** 2

    def smooth(t: np.ndarray) -> np.ndarray:
        arc = np.arccos(1 - t) / np.sqrt(t) / np.pi
        return bent / 2 * (np.sqrt(2 - t) / np.pi - (1 - t) * arc) if rectified else 2 * arc

    polynomial = Chebyshev.interpolate(smooth, degree, (0, 1)).convert(kind=Polynomial)
    return torch.tensor([slope + bent / 4, bent / 4, *polynomial.coef], dtype=torch.float64)


def _kind(unit: Unit) -> str:
    """Empty where there is none. A subclass has its own activation, and so its own kernel."""
    if getattr(unit, "depth", 1) > 1:
        return ""
    if type(unit) is Cosine:
        return (
            f"MATERN_{math.ceil(2 * unit.smoothness)}" if unit.smoothness else "SQUARED_EXPONENTIAL"
        )
    kinds: dict[type[Unit], str] = {Erf: "ERF", Relu: "RECTIFIED", LeakyRelu: "RECTIFIED"}
    return kinds.get(type(unit), "")
