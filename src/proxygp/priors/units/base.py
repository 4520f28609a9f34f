"""What a kind of hidden unit provides.

Inside this package points are columns: inputs are `[..., inputs, points]`, hidden activations are
`[..., width, points]`, and each hyperparameter is `[..., size, 1]`, so that all three broadcast.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from torch import Tensor

from proxygp.priors.options import Options

Hyperparameters = Mapping[str, Tensor]

Draw = Callable[[Tensor, int, int], Tensor]
"""`draw(variance, rows, columns)` gives a network's next matrix; variances are per column."""

UNITS: dict[str, type["Unit"]] = {}


class Unit(ABC):
    """A family of random features φ, together with their covariance E[φ(a) φ(b)]."""

    name: ClassVar[str]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "name" in vars(cls):
            UNITS[cls.name] = cls

    @abstractmethod
    def __init__(self, options: Options, inputs: int) -> None:
        """Read this unit's options, and declare its hyperparameters through them."""

    @abstractmethod
    def covariance(self, hyper: Hyperparameters, a: Tensor, b: Tensor, diag: bool) -> Tensor:
        """E[φ(a) φ(b)] as `[..., len(a), len(b)]`, or point by point as `[..., 1, len(a)]`."""

    @abstractmethod
    def features(self, hyper: Hyperparameters, x: Tensor, width: int, draw: Draw) -> Tensor:
        """The last hidden layer of a finite network whose weights come from `draw`."""

    @abstractmethod
    def typical(self, x: Tensor) -> dict[str, Tensor]:
        """Variances that suit the scale of `x`: scalars, or one per input where ARD applies."""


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
