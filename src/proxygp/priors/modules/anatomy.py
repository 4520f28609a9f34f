"""Finds what a module is made of by running it, and refuses one that has no twin."""

from contextlib import suppress
from itertools import product
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase
from torch.overrides import TorchFunctionMode

from proxygp.errors import InputError
from proxygp.priors.modules.copying import label
from proxygp.priors.modules.runner import TABLE, Call, Form, Parameters, Runner
from proxygp.runtime import stream

_NORMS = (nn.LayerNorm, nn.GroupNorm, nn.RMSNorm, _NormBase)
_SMALL_VARIANCE = 0.1  # of gains, and of biases that meet no column of a table
_PROBE_ROWS = 5
# What a module does to a column whose exact values matter, as those of a category's code do.
_CASTS = "long int short bool to type type_as as_tensor bucketize eq ne".split()  # noqa: SIM905


class Weight(NamedTuple):
    """One trainable tensor, and its untuned prior."""

    shape: torch.Size
    mean: Tensor | None  # None for zero
    variance: float
    is_matrix: bool
    reader: str | None = None  # the layer, if it reads a table's columns
    padding: int | None = None  # an embedding's row that stays zero


class Anatomy(NamedTuple):
    weights: dict[str, Weight]  # a tied one appears once
    head: str  # the final linear layer
    head_weight: str
    head_bias: str | None  # None if it has none to train
    head_is_tied: bool
    activations: int  # the numbers that one row passes through
    codes: Tensor  # [inputs]: which ones the module reads as whole numbers


def refuse_untreatable(module: object) -> None:
    if not isinstance(module, nn.Module):
        raise InputError(f"The network must be a torch.nn.Module, not {type(module).__name__}.")
    for name, layer in module.named_modules():
        if any(map(nn.parameter.is_lazy, layer.parameters(recurse=False))):
            raise InputError(f"{label(name, layer)} has no size yet. Call the module once first.")
        if isinstance(layer, _BatchNorm) and not _has_learned_statistics(layer):
            raise InputError(
                f"{label(name, layer)} uses the statistics of a batch, so the module is no "
                "function of one row. Use LayerNorm or GroupNorm or, if it is already trained, "
                "call eval() on it."
            )
        if isinstance(layer, torch.jit.ScriptModule):
            raise InputError(f"{label(name, layer)} is TorchScript. Give the module it came from.")
        if any(p.requires_grad and p.layout != torch.strided for p in layer.parameters(False)):
            raise InputError(f"{label(name, layer)} trains a sparse tensor. Make it dense.")
        if hasattr(layer, "weight_u") or hasattr(layer, "_u"):
            raise InputError(
                f"{label(name, layer)} has spectral normalisation, whose estimate holds only for "
                "its present weights. Remove it: the prior sets the layer's scale."
            )
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise InputError("The module has no trainable parameter. It must end in an nn.Linear.")


def dissect(runner: Runner, inputs: int, shape: tuple[int, ...] | None) -> Anatomy:
    """Also gives the runner its form and its probe."""
    module = runner.module
    weights = {n: _weight(module, n) for n, p in module.named_parameters() if p.requires_grad}
    generator = stream(0, "probe", 1)
    drawn = {}
    for name, weight in weights.items():
        value = torch.randn(weight.shape, generator=generator) * weight.variance**0.5
        value = value if weight.mean is None else value + weight.mean
        drawn[name] = value.to(runner.dtype).requires_grad_()
    with torch.enable_grad(), torch.random.fork_rng([]):
        result, calls, fewer = _first_run(runner, drawn, inputs, shape)
        codes = _codes(runner, drawn)
    head = _head(result, calls)
    _refuse_unsteady(head, calls, fewer)

    names: dict[object, str] = {parameter: name for name, parameter in module.named_parameters()}
    head_weight, head_bias = (names.get(getattr(head.layer, key)) for key in ("weight", "bias"))
    if head_weight not in weights:
        raise InputError(
            f"The weight of the final layer, {label(*head[:2])}, is frozen or computed. The twin "
            "averages over it, so make it a plain, trainable parameter."
        )
    slopes = torch.autograd.grad(result, [*drawn.values()], result, materialize_grads=True)
    for name, slope in zip(drawn, slopes, strict=True):
        if slope.is_sparse:
            raise InputError(f"{name} gets a sparse gradient. Use it with sparse=False.")
    for call in calls if runner.form.shape is None else ():
        # A pruned layer trains `weight_orig`.
        matrix = getattr(call.layer, "weight_orig", getattr(call.layer, "weight", None))
        if _reads_columns(call, inputs) and (own := names.get(matrix)) in weights:
            weights[own] = weights[own]._replace(reader=call.name)
            if (bias := names.get(call.layer.bias)) in weights:
                weights[bias] = weights[bias]._replace(variance=1.0)
    owners = sum(p is head.layer.weight for _, p in module.named_parameters(remove_duplicate=False))
    tied = owners > 1 or sum(call.layer is head.layer for call in calls) > 1
    activations = sum(call.result.numel() for call in calls if call.result is not None)
    head_bias = head_bias if head_bias in weights else None
    activations = activations // _PROBE_ROWS + inputs
    return Anatomy(weights, head.name, head_weight, head_bias, tied, activations, codes)


def _first_run(
    runner: Runner, drawn: Parameters, inputs: int, shape: tuple[int, ...] | None
) -> tuple[Tensor, list[Call], list[Call]]:
    """In the first form that works: floats before integers, and codes from 0 before 1."""
    uniform = torch.rand(_PROBE_ROWS, inputs, generator=stream(0, "probe")).double()
    forms, failures = [Form(shape), *[TABLE] * (shape == ()), Form(shape, True)], []
    for first, runner.form in product((0, 1), forms):
        x = first + uniform
        runner.probe = x = (x.floor() if first else x.round()) if runner.form.integer else x
        try:
            return *runner.trace(drawn, x), runner.trace(drawn, x[:-2])[1]
        except Exception as error:  # anything can go wrong in a user's forward pass
            failures.append(error)
    raise InputError(
        f"The module fails on rows of shape {[inputs] if shape is None else list(shape)} with "
        f"values from 0 to 2. As floats: {failures[0]!r}. As integers: {failures[-1]!r}. Give it "
        "the shape that it takes, with any codes counted from 0."
    ) from failures[0]


def _codes(runner: Runner, drawn: Parameters) -> Tensor:
    """Found by setting inputs to NaN, and watching whether that reaches a cast."""

    def any_cast(columns: int | slice) -> bool:
        x = runner.probe.clone()
        x[:, columns] = torch.nan
        with suppress(Exception), _Casts() as casts:  # the module may refuse NaN
            runner.trace(drawn, x)
        return casts.found

    inputs, some = runner.probe.shape[1], runner.form.integer or any_cast(slice(None))
    if some and runner.form == TABLE:
        return torch.tensor([any_cast(column) for column in range(inputs)])
    return torch.full((inputs,), some)


class _Casts(TorchFunctionMode):
    found = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, given = func(*args, **kwargs or {}), args[0] if args else None
        # What needs a gradient has passed through weights, and is no longer a column.
        is_column = isinstance(given, Tensor) and not given.requires_grad
        is_cast = func.__name__.strip("_") in _CASTS and isinstance(result, Tensor)
        if is_column and is_cast and not result.is_floating_point() and args[0].isnan().any():
            self.found = True
            raise ValueError("The result is no code, and must not be looked up.")
        return result


def _weight(module: nn.Module, name: str) -> Weight:
    owner, _, key = name.rpartition(".")
    layer, value = module.get_submodule(owner), module.get_parameter(name).detach()
    if isinstance(layer, _NORMS) and key == "weight":
        return Weight(value.shape, torch.ones_like(value), _SMALL_VARIANCE, False)
    if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
        return Weight(value.shape, None, 1.0, True, padding=layer.padding_idx)
    if "bias" in key:
        return Weight(value.shape, None, _SMALL_VARIANCE, False)
    if value.dim() > 1:
        return Weight(value.shape, None, len(value) / max(1, value.numel()), True)
    # Such as a slope or a gate, of which only the module's author knows a sensible value.
    size = float(value.square().mean()) or 1.0
    return Weight(value.shape, value.clone(), _SMALL_VARIANCE * size, False)


def _head(result: object, calls: list[Call]) -> Call:
    if not isinstance(result, Tensor):
        raise InputError(f"The module must return one tensor, not {type(result).__name__}.")
    linear = [call for call in calls if isinstance(call.layer, nn.Linear)]
    if not linear or not _same(linear[-1].result, result):
        last = calls[-1] if calls else None
        culprit = "its forward method" if last is None else label(*last[:2])
        if linear and last is linear[-1]:
            culprit = f"what its forward method does after {culprit}"
        raise InputError(
            f"The module must end in an nn.Linear, and ends in {culprit}. Return the linear "
            "layer's result as it is: logits, and not probabilities."
        )
    head = linear[-1]
    if result.numel() != _PROBE_ROWS * cast(nn.Linear, head.layer).out_features:
        raise InputError(
            f"The final layer, {label(*head[:2])}, must be applied once to each row. Pool or "
            "flatten what comes before it."
        )
    return head


def _refuse_unsteady(head: Call, calls: list[Call], fewer: list[Call]) -> None:
    """The first rows must give the same result again, without the last."""

    def differs(call: Call, again: Call) -> bool:
        if call.result is None or again.result is None or call.result.shape[:1] != (_PROBE_ROWS,):
            return False
        return not _same(call.result[:-2], again.result)

    if differs(head, [call for call in fewer if call.layer is head.layer][-1]):
        first = next((a for a, b in zip(calls, fewer, strict=False) if differs(a, b)), head)
        raise InputError(
            f"At or just before {label(*first[:2])}, the module is random or mixes the rows of a "
            "batch. In eval mode, each row's result must depend on that row alone."
        )


def _reads_columns(call: Call, inputs: int) -> bool:
    given = call.given
    if not isinstance(call.layer, nn.Linear) or given is None:
        return False
    return not given.requires_grad and given.dim() == 2 and given.shape[1] <= inputs


def _same(a: Tensor | None, b: Tensor) -> bool:
    if a is None or a.numel() != b.numel():
        return False
    return torch.allclose(a.flatten(), b.flatten().to(a), 1e-3, 1e-4, equal_nan=True)


def _has_learned_statistics(layer: _BatchNorm) -> bool:
    return not layer.training and layer.running_mean is not None
