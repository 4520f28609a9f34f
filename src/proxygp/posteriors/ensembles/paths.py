"""Sample paths that are networks, or weighted sums of them."""

import ctypes
import math
from pathlib import Path

import torch
from torch import Tensor

from proxygp.native.compiler import load_library
from proxygp.native.function import CompiledPaths, address, floats, struct
from proxygp.posteriors.base import Paths
from proxygp.posteriors.ensembles.batch import Networks, trial_networks
from proxygp.runtime import native_threads, stream

_SOURCE = Path(__file__).with_name("paths.cpp")


def mixtures(members: int, count: int, spread: Tensor, seed: int | None) -> Tensor:
    """Each path as a weighted sum of the members: `[outputs, count, members]`.

    A path is the mean plus a multiple of one member's deviation or, with a seed or once the members
    run out, plus a Gaussian mixture of all their deviations, which has the members' covariance.
    """
    generator = stream(seed or 0, "paths")
    shape = (len(spread), members)
    # Drawn path by path, so that asking for more leaves the first ones as they were.
    weights = torch.stack([torch.randn(shape, generator=generator) for _ in range(count)], 1)
    weights = weights.double() / math.sqrt(max(1, members - 1))
    if seed is None:
        weights[:, :members] = torch.eye(members)[:count]
    stretch = spread.sqrt()[:, None, None]
    return stretch * weights + (1 - stretch * weights.sum(-1, keepdim=True)) / members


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
        mixing = None if self._mixing is None else floats(self._mixing)
        groups, members, _ = self._weights.shape
        sizes = map(ctypes.c_int, (groups, self._outputs // groups, members, self.count))
        return CompiledPaths.of(library, struct(description, floats(self._weights), mixing, *sizes))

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
