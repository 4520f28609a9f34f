"""What a kind of hidden unit provides, and how an expression finds one by its name.

Inside this package points are columns: inputs are `[..., inputs, points]`, hidden activations are
`[..., width, points]`, and each hyperparameter is `[..., size, 1]`, so that all three broadcast.
"""

import inspect
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import cache, lru_cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, ClassVar

import torch
from torch import Tensor

from proxygp.errors import InputError
from proxygp.imports import named_subclass
from proxygp.priors.options import Options

Hyperparameters = Mapping[str, Tensor]

Draw = Callable[[Tensor, int, int], Tensor]
"""`draw(variance, rows, columns)` gives a network's next matrix; variances are per column."""

Slopes = Callable[[Tensor | None, Tensor], dict[str, Tensor]]
"""`slopes(S, v)` gives v (S ∘ ∂K/∂log θ) for each hyperparameter θ, as `[..., size, points]`.

S is a symmetric matrix, or None for all ones, and v is `[..., 1, points]`.
"""

_LOG_STEP = 1e-5
ENTRY_POINTS = "proxygp.units"
AUTO = "auto"

UNITS: dict[str, type["Unit"]] = {}


class Unit(ABC):
    """A family of random features φ, together with their covariance E[φ(a) φ(b)].

    A complete subclass registers itself under its `name`, by default its own in snake case.
    """

    name: ClassVar[str]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # A parent's slopes do not hold for another covariance.
        if "covariance" in vars(cls) and "with_slopes" not in vars(cls):
            cls.with_slopes = Unit.with_slopes  # type: ignore[method-assign]
        if "name" not in vars(cls):
            if inspect.isabstract(cls) or cls.__name__.startswith("_"):
                return
            cls.name = re.sub(r"(?<=[a-z0-9])(?=[A-Z][a-z])", "_", cls.__name__).lower()
        _register(cls)

    def __init__(self, options: Options, inputs: int) -> None:  # noqa: B027
        """Read this unit's options, and declare its hyperparameters through them."""

    @abstractmethod
    def covariance(self, hyper: Hyperparameters, a: Tensor, b: Tensor, diag: bool) -> Tensor:
        """E[φ(a) φ(b)] as `[..., len(a), len(b)]`, or point by point as `[..., 1, len(a)]`."""

    @abstractmethod
    def features(self, hyper: Hyperparameters, x: Tensor, width: int, draw: Draw) -> Tensor:
        """The last hidden layer of a finite network whose weights come from `draw`."""

    def typical(self, x: Tensor) -> dict[str, Tensor]:
        """Values that suit the scale of `x`: scalars, or one per input where ARD applies.

        They are the centres of the hyperpriors. One that is left out is centred on its default.
        """
        return {}

    def with_slopes(self, hyper: Hyperparameters, x: Tensor) -> tuple[Tensor, Slopes]:
        """The covariance of `x` with itself, and its derivatives. Override it for speed alone."""
        return self.covariance(hyper, x, x, False), self.differences(hyper, x, hyper)

    def differences(self, hyper: Hyperparameters, x: Tensor, keys: Iterable[str]) -> Slopes:
        """Slopes by central differences, whose memory does not grow with a kernel's depth."""

        @lru_cache(4)
        def derivative(key: str, index: int) -> Tensor:
            sides = []
            for step in (_LOG_STEP, -_LOG_STEP):
                moved = hyper[key].clone()
                moved[..., index, :] *= math.exp(step)
                sides.append(self.covariance({**hyper, key: moved}, x, x, False))
            return (sides[0] - sides[1]) / (2 * _LOG_STEP)

        return lambda s, v: {
            key: torch.cat(
                [v @ times(s, derivative(key, i)) for i in range(hyper[key].shape[-2])], -2
            )
            for key in keys
        }


def times(factor: Tensor | None, matrix: Tensor) -> Tensor:
    return matrix if factor is None else factor * matrix


def pooled(slopes: Tensor, value: Tensor) -> Tensor:
    """Add up the inputs' slopes where they share one `value`."""
    return slopes.sum(-2, keepdim=True) if value.shape[-2] == 1 else slopes


def square_gaps(matrix: Tensor, v: Tensor, x: Tensor) -> Tensor:
    """Σ_j matrix_ij v_j (x_di − x_dj)² for each input d and point i."""
    x = x - x.mean(-1, keepdim=True)
    sums = torch.cat([v, v * x, v * x.square()], -2) @ matrix
    total, first, second = sums.split([1, x.shape[-2], x.shape[-2]], -2)
    return (total * x - 2 * first) * x + second


def inner_products(a: Tensor, b: Tensor, diag: bool) -> tuple[Tensor, Tensor, Tensor]:
    """a·a, b·b and a·b, shaped to broadcast against each other."""
    aa = a.square().sum(-2, keepdim=True)
    bb = b.square().sum(-2, keepdim=True)
    if diag:
        return aa, bb, (a * b).sum(-2, keepdim=True)
    return aa.mT, bb, a.mT @ b


def mean_squares(x: Tensor) -> Tensor:
    """Each input's mean square, with 1 for an input that is always zero."""
    squares = x.square().mean(-1)
    return squares.where(squares > 1e-24, 1.0)


def _register(unit: type[Unit]) -> None:
    """A class may replace its own earlier definition, as when a notebook's cell runs again."""
    name = unit.name
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise InputError(f"The name of {_path(unit)} must be a word such as 'sine', not {name!r}.")
    owner = "the search over kernels" if name == AUTO else _path(UNITS.get(name, unit))
    if owner != _path(unit):
        raise InputError(
            f"{_path(unit)} cannot be called {name!r}: that name belongs to {owner}. "
            'Give the class another one, with name = "...".'
        )
    UNITS[name] = unit


def find_unit(name: str) -> type[Unit] | None:
    """Imports only the packages that offer this name, so a broken one stops no other work."""
    if re.match(r"\w+\.[A-Za-z_]", name):
        return named_subclass(name, Unit)
    for entry in _installed():
        if entry.name == name:
            _load(entry)
    return UNITS.get(name)


def unit_names() -> list[str]:
    return sorted(UNITS.keys() | {entry.name for entry in _installed()})


@cache
def _installed() -> tuple[EntryPoint, ...]:
    return tuple(entry_points(group=ENTRY_POINTS))


def _load(entry: EntryPoint) -> None:
    source = f"The entry point '{entry.name} = {entry.value}' in the group {ENTRY_POINTS}"
    try:
        loaded = entry.load()
    except Exception as error:  # anything can go wrong in another package's import
        raise InputError(
            f"{source} failed to load ({type(error).__name__}: {error}). "
            "Mend or uninstall its package."
        ) from error
    unit = UNITS.get(entry.name)
    offered = vars(loaded).values() if inspect.ismodule(loaded) else [loaded]
    if unit is None or not any(unit is value for value in offered):
        owner = f" That name belongs to {_path(unit)}." if unit else ""
        raise InputError(
            f"{source} must point to a subclass of proxygp.Unit named {entry.name!r}.{owner}"
        )


def _path(unit: type) -> str:
    return f"{unit.__module__}.{unit.__qualname__}"
