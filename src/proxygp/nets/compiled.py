"""The same stack, in C++."""

import copy
import ctypes
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from proxygp.native.compiler import load_library
from proxygp.native.function import fields
from proxygp.nets.stack import UNITS, Shape, Stack
from proxygp.runtime import native_threads, resolve_device, stream
from proxygp.settings import Settings

_POINTER, _INT, _FLOAT = ctypes.c_void_p, ctypes.c_int, ctypes.c_float
_SOURCE = Path(__file__).with_name("stack.cpp")
_ARGUMENTS: dict[str, list[Any]] = {
    "forward": [*[_POINTER] * 2, *[_INT] * 2],
    "backward": [*[_POINTER] * 3, *[_INT] * 3],
    "descend": [*[_POINTER] * 5, ctypes.c_long, *[_FLOAT] * 5],
}


class _Stack(ctypes.Structure):
    _fields_ = (
        *fields("weights gradients kept", _POINTER),
        *fields("count inputs width depth outputs unit threads"),
    )


def stack_maker(model: Settings, purpose: str) -> Callable[[Shape], Stack]:
    """Makes freshly drawn stacks, on the fastest path that the settings allow."""
    fast = model.compiled and load_library(_SOURCE, _trial) is not None
    device = resolve_device(model.device, cpu_is_faster=fast)
    kind = CompiledStack if fast and device.type == "cpu" else Stack
    return partial(kind, generator=stream(model.seed, purpose), device=device)


class CompiledStack(Stack):
    _kept = torch.empty(0)

    def __call__(self, x: Tensor) -> Tensor:
        y: Tensor = _Followed.apply(x, self) if x.requires_grad else self._forward(x, None)
        return y

    def forward(self, x: Tensor) -> Tensor:
        shape = self.shape
        size = shape.networks * shape.depth * x.shape[1] * (2 * shape.padded + 16)
        if len(self._kept) < size:
            self._kept = x.new_empty(size)
        self._x = x.contiguous()
        return self._forward(self._x, self._kept.data_ptr())

    def backward(self, slopes: Tensor) -> None:
        self._backward(slopes, None, 0)

    def input_slopes(self, slopes: Tensor, last: int) -> Tensor:
        each = slopes.new_empty(*slopes.shape[:2], last)
        self._backward(slopes, each.data_ptr(), last)
        return each.unflatten(0, (len(self._x), -1)).sum(1)

    def _forward(self, x: Tensor, kept: int | None) -> Tensor:
        shape, (groups, rows, inputs) = self.shape, x.shape
        assert x.dtype == torch.float32 and inputs == shape.inputs and shape.networks % groups == 0
        x, y = x.contiguous(), x.new_empty(shape.networks, rows, shape.outputs)
        self._call("forward", kept, x.data_ptr(), y.data_ptr(), groups, rows)
        return y

    def _backward(self, slopes: Tensor, by_inputs: int | None, last: int) -> None:
        shape, (groups, rows, _) = self.shape, self._x.shape
        assert (*slopes.shape, slopes.dtype) == (shape.networks, rows, shape.outputs, torch.float32)
        slopes = slopes.contiguous()
        arrays = self._kept.data_ptr(), self._x.data_ptr(), slopes.data_ptr(), by_inputs
        self._call("backward", *arrays, groups, rows, last)

    def _descend(self, rate: float, decay: float, pull: float, fast: float, slow: float) -> None:
        own = self.means, self.squares, self.scales, self.anchors, self.pulls
        arrays = (array.data_ptr() for array in own)
        self._call("descend", None, *arrays, len(self.weights), rate, decay, pull, fast, slow)

    def _call(self, name: str, kept: int | None, *arguments: float | None) -> None:
        arrays = self.weights.data_ptr(), self._gradients.data_ptr(), kept
        stack = _Stack(*arrays, *_sizes(self.shape), native_threads())
        _function(load_library(_SOURCE, _trial), name)(stack, *arguments)


class _Followed(torch.autograd.Function):
    """A call that autograd can follow back to its inputs."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, stack: CompiledStack) -> Tensor:
        ctx.stack = copy.copy(stack)  # with a memory of its own for this pass
        ctx.stack._kept = CompiledStack._kept
        y: Tensor = ctx.stack.forward(x)
        return y

    @staticmethod
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor, None]:
        return ctx.stack.input_slopes(slopes, ctx.stack.shape.inputs), None


@cache
def _sizes(shape: Shape) -> tuple[int, ...]:
    return *shape._replace(width=shape.padded)[:-1], list(UNITS).index(shape.unit)


@cache
def _function(library: ctypes.CDLL, name: str) -> Callable[..., None]:
    function = library[name]
    function.argtypes = [ctypes.POINTER(_Stack), *_ARGUMENTS[name]]
    return function


def _trial() -> list[Tensor]:
    make, results = stack_maker(Settings(device="cpu"), "trial"), []
    x = torch.randn(1, 9, 3, generator=stream(0, "trial"))
    for unit in UNITS:
        stack = make(Shape(2, 3, 16, 2, 2, unit))
        stack.anchor(stack.shape.deviations(), torch.ones(2), stream(0, "trial anchors"))
        stack.backward(y := stack.forward(x))
        stack.descend(0.01, pull=1)
        results += [y, stack.means]
    return results
