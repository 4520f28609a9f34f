"""Runs a private copy of a module under many sets of parameters at once."""

import threading
import warnings
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from proxygp.errors import InputError
from proxygp.priors.modules.copying import private_copy, running_plainly

Parameters = Mapping[str, Tensor]

# A call swaps the module's parameters, and a model may learn while another thread predicts.
_SWAP = threading.RLock()


class Form(NamedTuple):
    """How a module wants its rows, which a model holds flat and in float64."""

    shape: tuple[int, ...] | None = None  # of one row, unless it is a table's
    integer: bool = False  # found by running the module, whatever the type of the rows

    @classmethod
    def of(cls, x: Tensor) -> "Form":
        return cls(None if x.dim() == 2 else tuple(x.shape[1:]))


TABLE = Form()


class Call(NamedTuple):
    """One use of a layer that has no layers of its own."""

    name: str
    layer: nn.Module
    given: Tensor | None
    result: Tensor | None


class Runner:
    form: Form
    probe: Tensor  # a few rows that the module takes

    def __init__(self, module: nn.Module) -> None:
        double = any(p.dtype == torch.float64 for p in module.parameters())
        self.dtype = torch.float64 if double else torch.float32
        self.module = private_copy(module).cpu().to(self.dtype).eval()
        self.vectorised = True

    def _placed(self, x: Tensor) -> Tensor:
        """`[..., rows, inputs]` in the module's form, with the module moved to their device."""
        if next(self.module.parameters()).device != x.device:
            self.module.to(x.device)
        if self.form.shape is not None:
            x = x.reshape(*x.shape[:-1], *self.form.shape)
        if self.form.integer and (x != x.round()).any():
            raise InputError("X must hold whole numbers, since the module takes only those.")
        return x.long() if self.form.integer else x.to(self.dtype)

    def trace(self, parameters: Parameters, x: Tensor) -> tuple[Tensor, list[Call]]:
        """One network's result at `[rows, inputs]`, and what each layer did."""
        calls: list[Call] = []
        x = self._placed(x)
        names = {layer: name for name, layer in self.module.named_modules()}

        def record(layer: nn.Module, given: tuple[object, ...], result: object) -> None:
            # Copies, since a later layer may work in place.
            parts = (a.clone() if isinstance(a, Tensor) else None for a in ((*given, 0)[0], result))
            calls.append(Call(names[layer], layer, *parts))

        leaves = [own for own in names if isinstance(own, nn.Linear) or not list(own.children())]
        with _SWAP, running_plainly(self.module):
            hooks = [layer.register_forward_hook(record) for layer in leaves]
            try:
                return self._one(parameters, x, None), calls
            finally:
                for hook in hooks:
                    hook.remove()

    def __call__(self, parameters: Parameters, x: Tensor, until: str | None = None) -> Tensor:
        """`[networks, rows, outputs]`, or the input of the layer `until`.

        Parameters are `[networks, ...]`. `x` is `[rows, inputs]`, or has rows for each network.
        """
        own, rows, x = x.dim() == 3, x.shape[-2], self._placed(x)
        parameters = {name: value.to(self.dtype) for name, value in parameters.items()}
        count = len(next(iter(parameters.values())))
        with _SWAP, running_plainly(self.module):
            if self.vectorised and count > 1:
                batched = torch.func.vmap(self._one, (0, 0 if own else None, None))
                return batched(parameters, x, until).reshape(count, rows, -1)
            each = ({name: value[i] for name, value in parameters.items()} for i in range(count))
            results = [self._one(one, x[i] if own else x, until) for i, one in enumerate(each)]
        return torch.stack(results).reshape(count, rows, -1)

    def choose_path(self, parameters: Parameters) -> None:
        """Fall back on a loop over the networks, if PyTorch cannot batch some operation."""
        try:
            for wanted in (True, False):  # some layers have another kernel for inference
                leaves = {n: value.detach().requires_grad_() for n, value in parameters.items()}
                with warnings.catch_warnings(), torch.set_grad_enabled(wanted):
                    warnings.filterwarnings("error", ".*batching rule")
                    if (result := self(leaves, self.probe)).requires_grad:
                        result.sum().backward()
        except (RuntimeError, UserWarning):
            self.vectorised = False

    def _one(self, parameters: Parameters, x: Tensor, until: str | None) -> Tensor:
        given: list[Tensor] = []
        layer = self.module.get_submodule(until or "")
        try:
            with layer.register_forward_pre_hook(lambda _, inputs: given.extend(inputs[:1])):
                # A copy of x, since the first layer may work in place.
                result = torch.func.functional_call(self.module, dict(parameters), (x.clone(),))
        except IndexError as error:
            raise InputError(
                f"The module cannot look up a value of X ({error}). Codes must count from 0, and "
                "each needs a row in its embedding."
            ) from error
        return result if until is None else given[-1]
