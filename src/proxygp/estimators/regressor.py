"""Regression, as a scikit-learn estimator."""

import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from proxygp import checks
from proxygp.errors import InputError
from proxygp.estimators import arrays
from proxygp.estimators.base import Array, Batch, Estimator
from proxygp.likelihoods.base import Distribution, log_density
from proxygp.model.proxy_view import proxy_moments
from proxygp.model.tuning import refuse_reordering
from proxygp.priors.modules import Form
from proxygp.runtime import standard_defaults
from proxygp.settings import AUTO, described


class Regressor(MultiOutputMixin, RegressorMixin, Estimator):
    __doc__ = f"""Predicts one target or many, under a prior tuned through its proxy GP.

{described()}
After fitting, `prior_` holds what `prior.json` would, and `likelihood_` each target's likelihood.
"""
    kind = "model"

    @classmethod
    def auto(cls, **parameters: Any) -> Self:
        """The data choose the kernel, the likelihood and the posterior. Keywords override that."""
        return cls(**AUTO | parameters)

    @property
    def likelihood_(self) -> dict[str, str]:
        model = self.model_
        return {name: own.name for name, own in zip(model.targets, model.likelihoods, strict=True)}

    @standard_defaults()
    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The mean in y's units and, if asked, a standard deviation that includes the noise."""
        mean, std = self._mean_and_std(self._distributions(X))
        return (mean, std) if return_std else mean

    @standard_defaults()
    def predict_quantiles(self, X: Any, quantiles: Sequence[float] = (0.025, 0.975)) -> Array:
        """`[rows, quantiles]`, or `[rows, quantiles, targets]` for several. They include noise."""
        levels = np.atleast_1d(quantiles)
        for level in levels.tolist():
            checks.positive("Each of quantiles", level, below=1)
        values = np.stack([own.ppf(levels[:, None]).T for own in self._distributions(X)], -1)
        return values[..., 0] if values.shape[-1] == 1 else values

    def log_density(self, X: Any, y: Any) -> Array:
        """`[rows]`, in y's units and summed over the targets; for counts, the log probability."""
        return self.log_densities(X, y).sum(-1)

    @standard_defaults()
    def log_densities(self, X: Any, y: Any) -> Array:
        """`[rows, targets]`."""
        distributions = self._distributions(X)
        values = arrays.targets(self, y, self.inputs(X))
        columns = zip(distributions, self._more_targets(y, values).mT, strict=True)
        return np.stack([log_density(own, column).numpy() for own, column in columns], -1)

    @standard_defaults()
    def predict_members(self, X: Any) -> Array:
        """`members` sample paths, `[members, rows]` or `[members, rows, targets]`."""
        return self._draws(self.inputs(X), self.model_.settings.members, None)

    @standard_defaults()
    def sample(self, X: Any, draws: int = 100, seed: int = 0) -> Array:
        """`[draws, rows]` without noise. The seed fixes the functions, whatever `X`."""
        checks.whole_number("draws", draws)
        checks.whole_number("seed", seed, 0, checks.MAX_SEED)
        return self._draws(self.inputs(X), draws, seed)

    @standard_defaults()
    def predict_proxy(self, X: Any) -> tuple[Array, Array]:
        """The proxy GP's mean and standard deviation, given at most 2000 of the rows."""
        return self._mean_and_std(self.proxy_distributions(X))

    @standard_defaults()
    def proxy_distributions(self, X: Any) -> list[Distribution]:
        check_is_fitted(self)
        _, moments = self.moments(X, of=proxy_moments(self.model_))
        return self.model_.distributions(moments)

    def state(self) -> dict[str, Any]:
        return super().state() | {"flat_target": self._flat_target}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._flat_target = state["flat_target"]

    def _first_targets(self, y: Any, values: Tensor, form: Form) -> tuple[Tensor, list[str]]:
        self._flat_target, values = values.dim() == 1, values.reshape(len(values), -1)
        return values, arrays.target_names(y, values.shape[1])

    def _more_targets(self, y: Any, values: Tensor) -> Tensor:
        values, names = values.reshape(len(values), -1), self.model_.targets
        if values.shape[1] != len(names):
            raise InputError(f"y has {values.shape[1]} targets; the model has {len(names)}.")
        refuse_reordering("y's columns", names, arrays.target_names(y, len(names)))
        return values

    def _learn(self, rows: Batch, targets: Tensor) -> None:
        super()._learn(rows, targets)
        model = self.model_
        if len(model.x) == 1:
            problem = "One row says nothing of the noise, so the intervals mean nothing. Add rows."
        elif model.settings.members == 1 and not model.moments(model.x[:1]).variance.any():
            problem = "members=1 has no spread, so intervals do not widen away from the data."
            problem += " Use members=5, or posterior=gp."
        else:
            return
        warnings.warn(problem, stacklevel=4)

    def _distributions(self, X: Any) -> list[Distribution]:
        x, moments = self.moments(X)
        if known := self.model_.known_settings(x):
            moments = known.moments(moments, self.model_.reading_noise)
        return self.model_.distributions(moments)

    def _mean_and_std(self, distributions: list[Distribution]) -> tuple[Array, Array]:
        mean, variance = np.stack([own.stats("mv") for own in distributions], -1)
        return self._output(mean), self._output(np.sqrt(variance))

    def _draws(self, x: Tensor, count: int, seed: int | None) -> Array:
        model = self.model_
        noise = model.moments(x).noise
        draws = model.draws(x, count, seed)
        if known := model.known_settings(x):
            draws = known.values(draws)
        means = [
            own.expected(draws[..., i], noise[:, i]) for i, own in enumerate(model.likelihoods)
        ]
        return self._output(np.stack(means, -1))

    def _output(self, values: Array) -> Array:
        return np.ascontiguousarray(values[..., 0] if self._flat_target else values)
