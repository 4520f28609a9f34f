"""A private copy of a module, which runs as the plain function that the module stands for."""

import copy
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils import checkpoint

from proxygp.errors import InputError

# A checkpoint computes again in the backward pass, when the drawn parameters are gone. These stand
# in for its two kinds, and only call the function.
_NO_CHECKPOINTS = {
    "CheckpointFunction": SimpleNamespace(apply=lambda function, _, *inputs: function(*inputs)),
    "_checkpoint_without_reentrant_generator": lambda *_, **__: (nothing for nothing in [None]),
}


def label(name: str, layer: nn.Module) -> str:
    return f"layer {name!r} ({type(layer).__name__})" if name else type(layer).__name__


def private_copy(module: nn.Module) -> nn.Module:
    """Copied from the inside out, so that a failure can name its layer."""
    copies: dict[int, Any] = {}
    for name, layer in reversed(list(module.named_modules())):
        if isinstance(layer, nn.DataParallel | nn.parallel.DistributedDataParallel):
            copies[id(layer)] = _Serial(copy.deepcopy(layer.module, copies))
        try:
            with _CopyingWithoutHistory():
                own = copy.deepcopy(layer, copies)
        except Exception as error:  # a layer can hold anything
            raise InputError(
                f"The module is run as a copy, and {label(name, layer)} cannot be copied "
                f"({type(error).__name__}: {error}). Keep that object outside the module."
            ) from error
        if isinstance(own, nn.Embedding | nn.EmbeddingBag):
            own.sparse = False
    return own


@contextmanager
def running_plainly(module: nn.Module) -> Iterator[None]:
    """Uncompiled and without checkpoints. What its layers keep of the call is then dropped."""
    with ExitStack() as stack:
        if "torch._dynamo" in sys.modules:  # slow to load, and nothing is compiled without it
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        for owner in (checkpoint, *module.modules()):
            stack.callback(_reset, vars(owner), dict(vars(owner)))
        vars(checkpoint).update(_NO_CHECKPOINTS)
        yield


def _reset(names: dict[str, Any], before: dict[str, Any]) -> None:
    names.update(before)
    for added in names.keys() - before.keys():
        del names[added]


class _Serial(nn.Module):
    """In place of a wrapper that spreads a module over GPUs. The parameters keep their names."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, *inputs: Any, **options: Any) -> Any:
        return self.module(*inputs, **options)


class _CopyingWithoutHistory(TorchFunctionMode):
    """PyTorch refuses to copy a computed tensor, such as a pruned weight or a kept activation."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **kwargs or {})
