"""What a posterior provides. Everything here is in the scaled units that the prior is in."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from proxygp import checks
from proxygp.errors import about
from proxygp.imports import named_subclass
from proxygp.native.function import CompiledPaths
from proxygp.priors.architecture import Architecture
from proxygp.proxy.gp import Prior
from proxygp.rows import Moments, Rows
from proxygp.runtime import resolve_device
from proxygp.settings import Settings


class _Posteriors(dict[str, type["Posterior"]]):
    def __missing__(self, name: str) -> type["Posterior"]:
        """A user's own, by its dotted path."""
        if "." not in name:
            checks.one_of("posterior", name, self)
        with about("posterior"):
            return named_subclass(name, Posterior)


POSTERIORS = _Posteriors()


class Paths(ABC):
    """`count` fixed functions, which later conditioning does not change."""

    count: int
    device: torch.device

    @abstractmethod
    def __call__(self, x: Tensor) -> Tensor:
        """`[outputs, count, rows]` on `device`, in the precision of `x` and in bounded memory.

        `x`, on `device`, is `[inputs, rows]`, or `[count, inputs, rows]` for each path's own rows.
        """

    def compiled(self) -> CompiledPaths | None:
        """The same functions for C++ callers, where there is a fast path."""
        return None


class Posterior(ABC):
    """Inputs and results are float64 on the CPU, wherever the work is done. Paths stay there."""

    name: ClassVar[str]
    uses_tuned_prior: ClassVar[bool] = True
    takes_modules: ClassVar[bool] = False  # a user's own, in place of an expression

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            POSTERIORS[cls.name] = cls

    def __init__(self, settings: Settings, architecture: Architecture, outputs: int) -> None:
        """Cheap, since it also serves to refuse bad settings before there are any rows."""
        self.settings, self.architecture, self.outputs = settings, architecture, outputs
        self.device = resolve_device(settings.device)
        self.steps = 0  # that the last conditioning took, where it iterates

    def copy(self) -> Self:
        """Conditioning the copy leaves this one as it is, since no array is changed in place."""
        return copy.copy(self)

    def refine(self, rows: Rows, priors: Sequence[Prior]) -> Sequence[Prior]:
        """Tune further on all rows, where it can. `priors` were tuned on a subset."""
        return priors

    @abstractmethod
    def condition(self, rows: Rows, priors: Sequence[Prior]) -> None:
        """Take in all rows so far. Those of the last call usually come first, and unchanged."""

    @abstractmethod
    def held_out(self, rows: Rows, priors: Sequence[Prior], folds: Tensor) -> Moments:
        """Moments at the rows whose fold is not negative, each without the help of its group.

        Leaving out the whole fold will do. This needs no `condition`, and changes no prediction.
        """

    @abstractmethod
    def moments(self, x: Tensor) -> Moments:
        """At `[rows, inputs]`, in bounded memory, and differentiable in `x`."""

    @abstractmethod
    def covariance(self, x: Tensor) -> Tensor:
        """The function's, `[..., outputs, rows, rows]` at `[..., rows, inputs]`; differentiable."""

    def design_covariance(self, x: Tensor) -> Tensor:
        """The covariance by which measurements are chosen, where a steadier estimate exists."""
        return self.covariance(x)

    @abstractmethod
    def paths(self, count: int, spread: Tensor, seed: int | None = None) -> Paths:
        """Sample paths, with their variance about the mean multiplied by `spread`, `[outputs]`.

        A spread of 0 gives the mean. Without a seed, an ensemble gives its own members first.
        """

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """What `rows` and `priors` do not determine, as plain data and copies of CPU tensors."""

    @abstractmethod
    def restore(self, state: dict[str, Any], rows: Rows, priors: Sequence[Prior]) -> None:
        """Predict, and go on learning, exactly as the posterior that gave `state` would."""
