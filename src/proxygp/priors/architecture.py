"""A prior described once: a sum of products of hidden units."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import mul
from typing import Any

import numpy as np
import torch
from torch import Tensor

from proxygp import checks
from proxygp.errors import InputError
from proxygp.priors.expression import parse
from proxygp.priors.kernel import ArchitectureKernel
from proxygp.priors.options import LEAST, MOST, OUTPUT, Setting
from proxygp.priors.units.base import Draw, Slopes, times
from proxygp.runtime import standard_defaults

Values = Mapping[str, Tensor]
"""Hyperparameters by name, such as `erf.weight_variance`, each `[..., size]`."""

OUTPUT_BIAS = "output_bias_variance"
MAX_WIDTH = 10**7
MAX_MATRIX_ENTRIES = 10**8
_CHUNK_WEIGHTS = 2**17
_CHUNK_UNITS = 2**12
_CACHED_ACTIVATIONS = 2**18
_MOST_ACTIVATIONS = 2**23


@standard_defaults()
def architecture(expression: str, input_dim: int) -> "Architecture":
    """Describe a prior over functions of `input_dim` inputs, such as `"(erf + erf) * relu"`."""
    return Architecture(expression, input_dim)


class Architecture:
    """Gives the GP kernel and the finite networks of one prior. Combine with `+` and `*`.

    Products of sums are expanded. Each term of the expansion multiplies its atoms' hidden units
    under an output layer of its own; an atom's hyperparameters serve all the terms that it is in.
    """

    def __init__(
        self, expression: str, input_dim: int, *, ard: bool = False, output_bias: bool = False
    ) -> None:
        if not isinstance(expression, str):
            raise InputError(f"The expression must be text such as 'erf', not {expression!r}.")
        checks.whole_number("input_dim", input_dim)
        self.expression, self.input_dim = expression, int(input_dim)
        self.ard, self.output_bias = ard, output_bias
        self.atoms, self.terms = parse(expression, self.input_dim, ard)
        self.labels = _distinct([atom.unit.name for atom in self.atoms])
        self.output_keys = [
            "*".join(self.labels[i] for i in term) + ".output_variance" for term in self.terms
        ]
        self.settings = {
            f"{label}.{key}": setting
            for label, atom in zip(self.labels, self.atoms, strict=True)
            for key, setting in atom.settings.items()
        }
        for key, term in zip(self.output_keys, self.terms, strict=True):
            factors = [self.atoms[i].output_variance for i in term]
            variance = math.prod(factor.value[0] for factor in factors)
            if not LEAST <= variance <= MOST:
                raise InputError(
                    f"{key} is the product of its units' output variances, {variance:.3g}, and "
                    f"must be from {LEAST} to {MOST}. Give it on one unit only."
                )
            given = any(factor.given for factor in factors)
            self.settings[key] = Setting((variance,), given, OUTPUT)
        if output_bias:
            self.settings[OUTPUT_BIAS] = Setting((1.0,), given=False)

    def __repr__(self) -> str:
        return f"architecture({self.expression!r}, input_dim={self.input_dim})"

    def __add__(self, other: "Architecture") -> "Architecture":
        return self._join(other, "+") if isinstance(other, Architecture) else NotImplemented

    def __mul__(self, other: "Architecture") -> "Architecture":
        return self._join(other, "*") if isinstance(other, Architecture) else NotImplemented

    def _join(self, other: "Architecture", operator: str) -> "Architecture":
        if other.input_dim != self.input_dim:
            raise InputError(
                f"Cannot combine architectures of {self.input_dim} and {other.input_dim} inputs. "
                "Give both the same input_dim, and choose each unit's inputs with dims=[...]."
            )
        if (other.ard, other.output_bias) != (self.ard, self.output_bias):
            raise InputError("Cannot combine architectures that differ in ard or output_bias.")
        parts = [
            f"({side.expression})" if operator == "*" and len(side.terms) > 1 else side.expression
            for side in (self, other)
        ]
        return Architecture(
            f" {operator} ".join(parts), self.input_dim, ard=self.ard, output_bias=self.output_bias
        )

    @standard_defaults()
    def kernel(
        self,
        batch_shape: Sequence[int] = (),
        *,
        values: Mapping[str, Any] | None = None,
        active_dims: Sequence[int] | None = None,
    ) -> ArchitectureKernel:
        """The covariance of this prior, as a GPyTorch kernel whose hyperparameters can be tuned.

        `active_dims` picks the architecture's inputs from the columns of a wider array.
        """
        whole, start = self._completed_values(values)
        shape = torch.Size(batch_shape)
        return ArchitectureKernel(whole.covariance, self.input_dim, start, shape, active_dims)

    @standard_defaults()
    def sample(
        self,
        x: Any,
        draws: int = 1,
        width: int = 1000,
        seed: int = 0,
        *,
        values: Mapping[str, Any] | None = None,
    ) -> Tensor:
        """Finite networks from this prior, evaluated at `x`: `[draws, len(x)]`."""
        return _sample_networks(*self._completed_values(values), x, draws, width, seed)

    def fixed_values(self) -> dict[str, Tensor]:
        """The hyperparameters as the expression gives them."""
        return {k: torch.tensor(s.value, dtype=torch.float64) for k, s in self.settings.items()}

    def typical_values(self, x: Tensor, target_variance: float) -> dict[str, Tensor]:
        """Variances that suit inputs `[rows, inputs]` and their targets. Periods have none."""
        values = {key: x.new_tensor([target_variance]) for key in self.output_keys}
        if self.output_bias:
            values[OUTPUT_BIAS] = x.new_tensor([0.1 * target_variance])
        for label, atom in zip(self.labels, self.atoms, strict=True):
            typical = atom.unit.typical(x.mT[list(atom.dims)])
            for key, setting in atom.settings.items():
                if not setting.hyperprior.period:
                    value = typical.get(key, x.new_tensor(setting.value))
                    value = value * atom.scale**setting.hyperprior.length_power
                    size = len(setting.value)
                    value = value.log().mean().exp() if size == 1 else value
                    values[f"{label}.{key}"] = value.expand(size)
        return values

    def periods(self) -> dict[str, tuple[int, ...]]:
        """The hyperparameters that are periods, with the inputs that each one lists."""
        return {
            f"{label}.{key}": atom.dims
            for label, atom in zip(self.labels, self.atoms, strict=True)
            for key, setting in atom.settings.items()
            if setting.hyperprior.period
        }

    def covariance(self, values: Values, a: Tensor, b: Tensor, diag: bool = False) -> Tensor:
        """The kernel between `[..., rows, inputs]` arrays; with `diag`, row by row."""
        factors = [
            atom.unit.covariance(
                self._hyperparameters(values, i), self._read(a.mT, i), self._read(b.mT, i), diag
            )
            for i, atom in enumerate(self.atoms)
        ]
        total = reduce(
            torch.add,
            (
                reduce(mul, (factors[i] for i in term)) * values[key][..., None]
                for key, term in zip(self.output_keys, self.terms, strict=True)
            ),
        )
        if self.output_bias:
            total = total + values[OUTPUT_BIAS][..., None]
        return total.squeeze(-2) if diag else total

    def with_slopes(self, values: Values, x: Tensor) -> tuple[Tensor, Slopes]:
        """The covariance of `[rows, inputs]` with itself, and its derivatives, for tuning."""
        factors, by_atom = zip(
            *(
                atom.unit.with_slopes(self._hyperparameters(values, i), self._read(x.mT, i))
                for i, atom in enumerate(self.atoms)
            ),
            strict=True,
        )
        variances = [values[key][..., None] for key in self.output_keys]
        products = [reduce(mul, (factors[i] for i in term)) for term in self.terms]
        bias = values[OUTPUT_BIAS][..., None] if self.output_bias else x.new_zeros(())
        total = torch.addcmul(bias, products[0], variances[0])
        for product, variance in zip(products[1:], variances[1:], strict=True):
            total.addcmul_(product, variance)

        def slopes(s: Tensor | None, v: Tensor) -> dict[str, Tensor]:
            result: dict[str, Tensor] = {}
            for index, term in enumerate(self.terms):
                scaled = v * variances[index]
                result[self.output_keys[index]] = scaled @ times(s, products[index])
                for i in term:
                    rest = reduce(times, (factors[j] for j in term if j != i), s)
                    for name, part in by_atom[i](rest, scaled).items():
                        key = f"{self.labels[i]}.{name}"
                        result[key] = result[key] + part if key in result else part
            if self.output_bias:
                sums = v.sum(-1, keepdim=True).expand_as(v) if s is None else v @ s
                result[OUTPUT_BIAS] = bias * sums
            return result

        return total, slopes

    def network(self, values: Values, x: Tensor, width: int, draw: Draw) -> Tensor:
        """Map `[..., inputs, points]` to `[..., points]` with weights that come from `draw`."""
        total = x.new_zeros(())
        for key, term in zip(self.output_keys, self.terms, strict=True):
            factors = (
                self.atoms[i].unit.features(
                    self._hyperparameters(values, i), self._read(x, i), width, draw
                )
                for i in term
            )
            hidden = reduce(mul, factors)
            total = total + draw(values[key][..., None] / width, 1, width) @ hidden
        if self.output_bias:
            total = total + draw(values[OUTPUT_BIAS][..., None], 1, 1)
        return total.squeeze(-2)

    def weight_scales(self, values: Values, width: int) -> list[Tensor]:
        """The prior's σ for each matrix, `[..., rows, columns]`, in the order of `network`."""
        checks.whole_number("width", width, 1, MAX_WIDTH)
        scales: list[Tensor] = []
        batch = next(iter(values.values())).shape[:-1]

        def record(variance: Tensor, rows: int, columns: int) -> Tensor:
            scales.append(variance.mT.sqrt().expand(*batch, rows, columns))
            return variance.new_zeros(0, *[1] * len(batch), rows, columns)

        # With no networks and no points to evaluate, the pass costs nothing at any width.
        self.network(values, torch.zeros(self.input_dim, 0, dtype=torch.float64), width, record)
        return scales

    def weight_shapes(self, width: int) -> list[torch.Size]:
        return [scale.shape for scale in self.weight_scales(self.fixed_values(), width)]

    def network_size(self, width: int, heads: int = 1) -> int:
        """The weights in one network, without making any."""
        single = sum(rows * columns for rows, columns in self.weight_shapes(width))
        return single + (heads - 1) * (len(self.terms) * width + self.output_bias)

    def activations(self, width: int) -> int:
        """About how many numbers one point passes through."""
        return sum(rows for rows, _ in self.weight_shapes(width))

    def _completed_values(self, values: Mapping[str, Any] | None) -> tuple["Architecture", Values]:
        """Users' values, such as a `prior_`'s, with the architecture that has them all."""
        given = values or {}
        whole = self
        if OUTPUT_BIAS in given and not self.output_bias:
            whole = Architecture(self.expression, self.input_dim, ard=self.ard, output_bias=True)
        result = whole.fixed_values()
        for key, value in given.items():
            if key not in result:
                raise InputError(f"values has {key!r}, and {self!r} has {', '.join(result)}.")
            result[key] = whole._checked_value(key, value)
        return whole, result

    def _checked_value(self, key: str, value: Any) -> Tensor:
        label, _, name = key.partition(".")
        sizes = {1}
        if label in self.labels and name != "output_variance":
            place, per_input = self.labels.index(label), ("weight_variance", "width_variance")
            atom = parse(self.expression, self.input_dim, ard=True)[0][place]
            sizes.add(len(atom.dims if name in per_input else atom.settings[name].value))
        try:
            tensor = (
                value if isinstance(value, Tensor) else torch.tensor(value, dtype=torch.float64)
            )
        except (TypeError, ValueError, RuntimeError):
            tensor = torch.tensor(math.nan)
        tensor = torch.atleast_1d(tensor)
        if tensor.shape[-1] not in sizes or not (tensor.isfinite() & (tensor >= 0)).all():
            lists = f", or a list of {max(sizes)}" * (max(sizes) > 1)
            raise InputError(f"values[{key!r}] must be a positive number{lists}, not {value!r}.")
        if tensor.shape[-1] > 1:
            return tensor
        return tensor.expand(*tensor.shape[:-1], len(self.settings[key].value))

    def _hyperparameters(self, values: Values, atom: int) -> dict[str, Tensor]:
        label = self.labels[atom]
        return {key: values[f"{label}.{key}"][..., None] for key in self.atoms[atom].settings}

    def _read(self, x: Tensor, atom: int) -> Tensor:
        dims = self.atoms[atom].dims
        if dims == tuple(range(dims[0], dims[-1] + 1)):
            return x[..., dims[0] : dims[-1] + 1, :]
        # Indexing with a list would copy it to the device at every call.
        return torch.cat([x[..., dim : dim + 1, :] for dim in dims], -2)


def _distinct(names: list[str]) -> list[str]:
    """Number the names that repeat: erf, relu, erf becomes erf_1, relu, erf_2."""
    counts = Counter(names)
    return [
        f"{name}_{names[: i + 1].count(name)}" if counts[name] > 1 else name
        for i, name in enumerate(names)
    ]


def _sample_networks(
    architecture: Architecture, values: Values, x: Any, draws: int, width: int, seed: int
) -> Tensor:
    """Evaluate `draws` networks at `x`. The networks depend on the seed, and not on `x`.

    A weight matrix lives only while its layer is computed, so depth costs no memory.
    """
    checks.whole_number("draws", draws)
    checks.whole_number("seed", seed, 0, checks.MAX_SEED)
    points = _as_columns(x, architecture.input_dim)
    largest = max(rows * columns for rows, columns in architecture.weight_shapes(width))
    if largest > MAX_MATRIX_ENTRIES:
        raise InputError(
            f"width={width} needs a matrix of {largest:,} weights, and the limit is "
            f"{MAX_MATRIX_ENTRIES:,}. Use a smaller width."
        )
    values = {key: value.detach().to(points) for key, value in values.items()}
    networks = max(1, min(draws, _CHUNK_WEIGHTS // largest, _CHUNK_UNITS // width))
    generator = torch.Generator().manual_seed(int(seed))

    def draw(variance: Tensor, rows: int, columns: int) -> Tensor:
        normal = torch.randn(networks, rows, columns, generator=generator, dtype=torch.float32)
        return normal.to(points).mul_(variance.mT.sqrt())

    outputs = points.new_empty(draws, points.shape[-1])
    # Small blocks of points stay in cache, but each block draws the weights again.
    activations = min(max(_CACHED_ACTIVATIONS, 64 * networks * largest), _MOST_ACTIVATIONS)
    step = max(1, activations // (networks * width))
    for first in range(0, draws, networks):
        state = generator.get_state()
        for start in range(0, points.shape[-1], step):
            generator.set_state(state)  # every block of points meets the same networks
            block = architecture.network(values, points[:, start : start + step], width, draw)
            outputs[first : first + networks, start : start + step] = block[: draws - first]
    return outputs


def _as_columns(x: Any, input_dim: int) -> Tensor:
    try:
        points = x if isinstance(x, Tensor) else torch.tensor(np.array(x))
    except (TypeError, ValueError):
        raise InputError(f"x must be an array of numbers with shape [rows, {input_dim}].") from None
    if points.is_complex():
        raise InputError("x must be real, not complex.")
    if not points.is_floating_point():
        points = points.double()
    if points.dim() == 1 and input_dim == 1:
        points = points[:, None]
    if points.dim() != 2 or points.shape[1] != input_dim:
        raise InputError(f"x must have shape [rows, {input_dim}], not {list(points.shape)}.")
    if not points.isfinite().all():
        raise InputError("x contains NaN or infinity. Remove those rows.")
    return points.mT
