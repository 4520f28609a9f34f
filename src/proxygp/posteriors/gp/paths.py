"""Sample paths: networks from the prior, corrected with the kernel (Wilson et al., 2020).

`kernel_sum.cpp` evaluates those of sums and products of shallow ERF, rectified and cosine units.
"""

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

from proxygp.memory import require_memory
from proxygp.native.compiler import load_library
from proxygp.native.function import CompiledPaths, address, floats, struct
from proxygp.posteriors.base import Paths
from proxygp.posteriors.ensembles.batch import Networks
from proxygp.posteriors.ensembles.paths import NetworkPaths
from proxygp.posteriors.gp.process import Centres, Kernel, Process, sparse_fit
from proxygp.priors.architecture import OUTPUT_BIAS, Architecture
from proxygp.priors.units.base import Unit
from proxygp.priors.units.cosine import Cosine
from proxygp.priors.units.erf import Erf
from proxygp.priors.units.relu import LeakyRelu, Relu
from proxygp.proxy.gp import Prior
from proxygp.runtime import stream
from proxygp.settings import Settings

# These networks are never trained, so a single layer can afford more units than an ensemble's.
_SHALLOW_WIDENING = 4
_PATHS_AT_ONCE = 32
_SOURCE = Path(__file__).with_name("kernel_sum.cpp")
_DEGREES = {torch.float32: 7, torch.float64: 12}
_MOST_ATOMS, _MOST_INPUTS = 16, 512
_WIDEST_VECTOR = 16
_ROUNDING = 0.05  # the error that float32 may make, in standard deviations of the noise
_TRIAL_POINTS = 64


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
        return _corrected(library, prior, list(map(sparse_fit, self._processes, self._targets)))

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


def _corrected(
    library: ctypes.CDLL,
    networks: CompiledPaths | None,
    outputs: Sequence[tuple[Centres, Tensor]],
) -> CompiledPaths:
    """`networks` plus each output's kernel functions, weighted by `[count, centres]`."""
    sums = [_precise_enough(library, *output) for output in outputs]
    array = (type(sums[0]) * len(sums))(*sums)
    pointers = map(
        ctypes.c_void_p, (*(networks[:2] if networks else (0, 0)), ctypes.addressof(array))
    )
    context = struct(*pointers, ctypes.c_int(len(sums)), keep=(array, sums, networks))
    return CompiledPaths.of(library, context)


def _precise_enough(library: ctypes.CDLL, centres: Centres, weights: Tensor) -> ctypes.Structure:
    """With little noise the weights are large and cancel, and float32 may not do. So try it."""
    single = _laid_out(centres, weights, torch.float32)
    x = centres.x[torch.linspace(0, len(centres.x) - 1, _TRIAL_POINTS).long()].float()
    error = _summed(library, single, x) - centres.kernel(x.double(), centres.x) @ weights[0]
    if error.square().mean() < _ROUNDING**2 * centres.kernel.noise:
        return single
    return _laid_out(centres, weights, torch.float64)


def _summed(library: ctypes.CDLL, laid_out: ctypes.Structure, x: Tensor) -> Tensor:
    """The first path's kernel functions at `[rows, inputs]`."""
    points, found = floats(x.mT), torch.zeros(len(x))
    library.add_sum(ctypes.byref(laid_out), 0, address(points), len(x), len(x), address(found))
    return found


def _trial(architecture: Architecture) -> list[Tensor]:
    x = torch.randn(8, architecture.input_dim, generator=stream(0, "trial")).double()
    kernel = Kernel(architecture, Prior(architecture.typical_values(x, 1.0), 1.0), x.device)
    if (library := library_for(architecture)) is None:
        return [kernel(x, x).sum(1)] * len(_DEGREES)
    centres, weights = Centres(kernel, x, torch.empty(0)), x.new_ones(1, len(x))
    return [_summed(library, _laid_out(centres, weights, dtype), x) for dtype in _DEGREES]


def _laid_out(centres: Centres, weights: Tensor, dtype: torch.dtype) -> ctypes.Structure:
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
    counts = map(ctypes.c_int, (arrays[3].shape[-1], dtype == torch.float64))
    return struct(*(array.to(dtype).contiguous() for array in arrays), *counts)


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
        nu = unit.smoothness
        return f"MATERN_{math.ceil(2 * nu)}" if nu else "SQUARED_EXPONENTIAL"
    kinds: dict[type[Unit], str] = {Erf: "ERF", Relu: "RECTIFIED", LeakyRelu: "RECTIFIED"}
    return kinds.get(type(unit), "")
