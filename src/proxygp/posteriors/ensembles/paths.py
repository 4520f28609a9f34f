"""Sample paths that are networks, or weighted sums of them."""

import ctypes
from pathlib import Path

import torch
from torch import Tensor

from proxygp.native.compiler import load_library
from proxygp.native.function import CompiledPaths, address, fields, floats, function_address
from proxygp.posteriors.base import Paths
from proxygp.posteriors.ensembles.batch import Networks, trial_networks
from proxygp.posteriors.ensembles.compiled import Description
from proxygp.runtime import native_threads

_SOURCE = Path(__file__).with_name("paths.cpp")


class _Paths(ctypes.Structure):
    _fields_ = (
        ("network", Description),
        *fields("weights mixing", ctypes.c_void_p),
        *fields("groups outputs members count"),
    )


class NetworkPaths(Paths):
    """The members themselves, or their sums with weights `mixing`, `[outputs, count, members]`.

    A shared trunk's heads beyond the outputs of `mixing` are left out.
    """

    def __init__(self, networks: Networks, whitened: Tensor, mixing: Tensor | None = None) -> None:
        self.device, self._networks = networks.device, networks
        self._outputs, self.count = networks.groups * networks.heads, whitened.shape[1]
        if mixing is not None:
            self._outputs, self.count, members = mixing.shape
            if self.count <= members and bool((mixing == torch.eye(self.count, members)).all()):
                whitened, mixing = whitened[:, : self.count], None
        self._weights = networks.unwhitened(whitened.to(self.device))
        self._mixing = None if mixing is None else mixing.to(self.device)

    def __call__(self, x: Tensor) -> Tensor:
        plain = x.dtype != torch.float32 or x.requires_grad
        if not plain and (x.dim() == 3 or self._mixing is None) and (compiled := self.compiled()):
            return self._evaluate(compiled, x)
        if self._mixing is None:
            return self._members(x)
        if x.dim() == 2:
            return self._mixing.to(x) @ self._members(x)
        draws = self._members(x.transpose(0, 1).flatten(1)).unflatten(-1, (self.count, -1))
        return torch.einsum("opm,ompr->opr", self._mixing.to(x), draws)

    def compiled(self) -> CompiledPaths | None:
        description = self._networks.description()
        if description is None or (library := load_library(_SOURCE, _trial)) is None:
            return None
        weights = floats(self._weights)
        mixing = None if self._mixing is None else floats(self._mixing)
        groups, members, _ = weights.shape
        pointers = address(weights), address(mixing)
        sizes = groups, self._outputs // groups, members, self.count
        context = _Paths(description, *pointers, *sizes)
        owners = context, description, weights, mixing
        return CompiledPaths(
            function_address(library, "evaluate"), ctypes.addressof(context), owners
        )

    def _members(self, x: Tensor) -> Tensor:
        return self._networks.predict(x, self._weights)[: self._outputs].to(x)

    def _evaluate(self, compiled: CompiledPaths, x: Tensor) -> Tensor:
        library, rows = load_library(_SOURCE, _trial), x.shape[-1]
        assert library is not None
        # The view and the expansion refuse any shape that the C++ would read beyond.
        x = x.contiguous().view(*x.shape[:-2], self._networks.architecture.input_dim, rows)
        x = x.expand(self.count, -1, -1)
        result = x.new_empty(self._outputs, self.count, rows)
        library.evaluate_rows(
            ctypes.c_void_p(compiled.context),
            address(x),
            *map(ctypes.c_long, (x.stride(0), rows)),
            address(result),
            native_threads(),
        )
        return result


def _trial() -> list[Tensor]:
    networks, weights, x = trial_networks()
    return [NetworkPaths(networks, weights)(x.mT)]
