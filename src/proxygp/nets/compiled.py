"""The same stack, in C++."""

import ctypes
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import torch
from torch import Tensor

from proxygp.native.compiler import load_library
from proxygp.native.function import fields
from proxygp.nets.stack import Shape, Stack
from proxygp.runtime import native_threads, resolve_device, stream
from proxygp.settings import Settings

_POINTER, _INT, _FLOAT = ctypes.c_void_p, ctypes.c_int, ctypes.c_float


class _Stack(ctypes.Structure):
    _fields_ = (
        *fields("weights gradients kept", _POINTER),
        *fields("count inputs width depth outputs normalised threads"),
    )


def stack_maker(model: Settings, purpose: str) -> Callable[[Shape], Stack]:
    """Makes freshly drawn stacks, on the fastest path that the settings allow."""
    fast = model.compiled and _library() is not None
    device = resolve_device(model.device, cpu_is_faster=fast)
    kind = CompiledStack if fast and device.type == "cpu" else Stack
    return partial(kind, generator=stream(model.seed, purpose), device=device)


class CompiledStack(Stack):
    _kept = torch.empty(0)

    def __call__(self, x: Tensor) -> Tensor:
        return self._forward(x, None)

    def forward(self, x: Tensor) -> Tensor:
        shape = self.shape
        size = shape.networks * shape.depth * x.shape[1] * (2 * shape.width + 16)
        if len(self._kept) < size:
            self._kept = x.new_empty(size)
        self._x = x.contiguous()
        return self._forward(self._x, self._kept.data_ptr())

    def backward(self, slopes: Tensor) -> None:
        self._backward(slopes, None, 0)

    def input_slopes(self, slopes: Tensor, last: int) -> Tensor:
        each = slopes.new_empty(*slopes.shape[:2], last)
        self._backward(slopes, each.data_ptr(), last)
        return each.sum(0)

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

    def _descend(self, rate: float, decay: float, fast: float, slow: float) -> None:
        arrays = self._means.data_ptr(), self._squares.data_ptr(), self.scales.data_ptr()
        self._call("descend", None, *arrays, len(self.weights), rate, decay, fast, slow)

    def _call(self, name: str, kept: int | None, *arguments: float | None) -> None:
        arrays = self.weights.data_ptr(), self._gradients.data_ptr(), kept
        getattr(_library(), name)(_Stack(*arrays, *self.shape, native_threads()), *arguments)


@cache
def _library() -> ctypes.CDLL | None:
    if library := load_library(Path(__file__).with_name("stack.cpp")):
        stack = ctypes.POINTER(_Stack)
        library.forward.argtypes = [stack, *[_POINTER] * 2, *[_INT] * 2]
        library.backward.argtypes = [stack, *[_POINTER] * 3, *[_INT] * 3]
        library.descend.argtypes = [stack, *[_POINTER] * 3, ctypes.c_long, *[_FLOAT] * 4]
    return library
