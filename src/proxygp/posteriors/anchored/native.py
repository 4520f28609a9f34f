"""The compiled fast path: one hidden layer of ERF or rectified units, on the CPU."""

import ctypes
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional

from proxygp.native.compiler import load_library
from proxygp.native.function import CompiledPaths, address, floats, function_address
from proxygp.priors.architecture import Architecture
from proxygp.priors.units.erf import Erf
from proxygp.priors.units.relu import LeakyRelu, Relu
from proxygp.runtime import native_threads

if TYPE_CHECKING:
    from proxygp.posteriors.anchored.ensemble import AnchoredEnsemble

SquaredError = Callable[[Tensor], tuple[Tensor, Tensor]]
"""Maps weights `[outputs, members, size]` to each network's squared error and its gradient."""

_SOURCE = Path(__file__).with_name("shallow.cpp")
_BLOCK = 64
_MAX_INPUTS = 512  # the kernels keep a tile of inputs on the stack


def has_fast_path(architecture: Architecture) -> bool:
    atom, *others = architecture.atoms
    unit, inputs = atom.unit, architecture.input_dim
    return (
        not others
        and isinstance(unit, Erf | Relu)
        and type(unit) in (Erf, Relu, LeakyRelu)  # a subclass has its own activation
        and unit.depth == 1
        and atom.dims == tuple(range(inputs))
        and inputs <= _MAX_INPUTS
    )


class _Shape(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int) for name in ("outputs", "members", "width", "has_bias", "threads")),
        ("slope", ctypes.c_float),
    )


class _Paths(ctypes.Structure):
    _fields_ = (
        ("shape", _Shape),
        ("count", ctypes.c_int),
        ("weights", ctypes.c_void_p),
        ("mixing", ctypes.c_void_p),
    )


class NativeNetworks:
    """Calls into `shallow.cpp` for one ensemble."""

    def __init__(self, library: ctypes.CDLL, ensemble: "AnchoredEnsemble", slope: float) -> None:
        self._library = library
        outputs, members, _ = ensemble.anchors.shape
        has_bias = ensemble.architecture.output_bias
        threads = native_threads()
        self._shape = _Shape(outputs, members, ensemble.width, has_bias, threads, slope)

    @classmethod
    def build(cls, ensemble: "AnchoredEnsemble") -> "NativeNetworks | None":
        """None where the architecture, the device or the machine has no fast path."""
        architecture, anchors = ensemble.architecture, ensemble.anchors
        if not (has_fast_path(architecture) and anchors.is_cpu and anchors.dtype == torch.float32):
            return None
        unit = architecture.atoms[0].unit
        library = load_library(
            _SOURCE, INPUTS=architecture.input_dim, RECTIFIED=int(isinstance(unit, Relu))
        )
        slope = unit.slope if isinstance(unit, LeakyRelu) else 0.0
        return None if library is None else cls(library, ensemble, slope)

    def squared_error(self, x: Tensor, y: Tensor, mask: Tensor) -> SquaredError:
        """For inputs `[inputs, rows]`, targets `[outputs, members, rows]` and a row mask."""
        x, y, mask = (functional.pad(a, (0, -a.shape[-1] % _BLOCK)) for a in (x, y, mask))
        data = [floats(a) for a in (x.unflatten(-1, (-1, _BLOCK)).transpose(0, 1), y, mask)]
        blocks = ctypes.c_long(len(data[0]))

        def evaluate(weights: Tensor) -> tuple[Tensor, Tensor]:
            weights = floats(weights)
            errors = weights.new_empty(weights.shape[:2], dtype=torch.float64)
            gradients = torch.empty_like(weights)
            self._library.squared_error(
                ctypes.byref(self._shape),
                *map(address, (weights, *data)),
                blocks,
                *map(address, (errors, gradients)),
            )
            return errors, gradients

        return evaluate

    def paths(self, weights: Tensor, mixing: Tensor) -> CompiledPaths:
        """Weighted sums of the members, by `mixing`, `[outputs, count, members]`."""
        arrays = floats(weights), floats(mixing)
        context = _Paths(self._shape, mixing.shape[1], *map(address, arrays))
        function = function_address(self._library, "evaluate")
        return CompiledPaths(function, ctypes.addressof(context), (context, arrays))
