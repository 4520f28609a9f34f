"""Finds what a module is made of by running it, and refuses one that has no twin."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase

from proxygp.errors import InputError
from proxygp.priors.modules.runner import Call, Runner
from proxygp.runtime import stream

_NORMS = (nn.LayerNorm, nn.GroupNorm, nn.RMSNorm, _NormBase)
_SMALL_VARIANCE = 0.1  # of gains, and of biases that meet no column of a table
_PROBE_ROWS = 5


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


def refuse_untreatable(module: object) -> None:
    if not isinstance(module, nn.Module):
        raise InputError(f"The network must be a torch.nn.Module, not {type(module).__name__}.")
    for name, layer in module.named_modules():
        if any(map(nn.parameter.is_lazy, layer.parameters(recurse=False))):
            raise InputError(f"{_label(name, layer)} has no size yet. Call the module once first.")
        if isinstance(layer, _BatchNorm) and not _has_learned_statistics(layer):
            raise InputError(
                f"{_label(name, layer)} uses the statistics of a batch, so the module is no "
                "function of one row. Use LayerNorm or GroupNorm or, if it is already trained, "
                "call eval() on it."
            )
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise InputError("The module has no trainable parameter. It must end in an nn.Linear.")


def probe_rows(inputs: int, integer: bool) -> Tensor:
    """From 0 to 1, where any embedding has rows."""
    rows = torch.rand(_PROBE_ROWS, inputs, generator=stream(0, "probe")).double()
    return rows.round() if integer else rows


def dissect(runner: Runner, inputs: int) -> Anatomy:
    module, x = runner.module, probe_rows(inputs, runner.form.integer)
    weights = {n: _weight(module, n) for n, p in module.named_parameters() if p.requires_grad}
    generator = stream(0, "probe", 1)
    drawn = {}
    for name, weight in weights.items():
        value = torch.randn(weight.shape, generator=generator) * weight.variance**0.5
        value = value if weight.mean is None else value + weight.mean
        drawn[name] = value.to(runner.dtype).requires_grad_()
    try:
        with torch.enable_grad(), torch.random.fork_rng([]):
            (result, calls), (_, fewer) = (runner.trace(drawn, rows) for rows in (x, x[:-2]))
    except Exception as error:  # anything can go wrong in a user's forward pass
        given = runner.shaped(x)
        raise InputError(
            f"The module fails on {given.dtype} rows of shape {list(given.shape[1:])} "
            f"({type(error).__name__}: {error}). Give it the shape and type that it takes."
        ) from error
    head = _head(result, calls)
    _refuse_unsteady(head, calls, fewer)

    names: dict[object, str] = {parameter: name for name, parameter in module.named_parameters()}
    head_weight, head_bias = (names.get(getattr(head.layer, key)) for key in ("weight", "bias"))
    if head_weight not in weights:
        raise InputError(
            f"The weight of the final layer, {_label(*head[:2])}, is frozen or computed. The twin "
            "averages over it, so make it a plain, trainable parameter."
        )
    for call in calls if runner.form.shape is None else ():
        if _reads_columns(call, inputs) and (own := names.get(call.layer.weight)) in weights:
            weights[own] = weights[own]._replace(reader=call.name)
            if (bias := names.get(call.layer.bias)) in weights:
                weights[bias] = weights[bias]._replace(variance=1.0)
    owners = sum(p is head.layer.weight for _, p in module.named_parameters(remove_duplicate=False))
    tied = owners > 1 or sum(call.layer is head.layer for call in calls) > 1
    activations = sum(call.result.numel() for call in calls if call.result is not None)
    head_bias = head_bias if head_bias in weights else None
    return Anatomy(weights, head.name, head_weight, head_bias, tied, activations // len(x) + inputs)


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
        culprit = "its forward method" if last is None else _label(*last[:2])
        if linear and last is linear[-1]:
            culprit = f"what its forward method does after {culprit}"
        raise InputError(
            f"The module must end in an nn.Linear, and ends in {culprit}. Return the linear "
            "layer's result as it is: logits, and not probabilities."
        )
    head = linear[-1]
    if result.numel() != _PROBE_ROWS * len(head.layer.get_parameter("weight")):
        raise InputError(
            f"The final layer, {_label(*head[:2])}, must be applied once to each row. Pool or "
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
            f"At or just before {_label(*first[:2])}, the module is random or mixes the rows of a "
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


def _label(name: str, layer: nn.Module) -> str:
    return f"layer {name!r} ({type(layer).__name__})" if name else type(layer).__name__
