"""A fitted `Regressor` as a model for BoTorch's acquisition functions."""

from typing import Any

import numpy as np
import torch
from gpytorch.distributions import MultitaskMultivariateNormal, MultivariateNormal
from linear_operator.operators import BlockDiagLinearOperator, DenseLinearOperator
from linear_operator.utils.cholesky import psd_safe_cholesky
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from proxygp.errors import InputError
from proxygp.estimators.regressor import Regressor
from proxygp.model.model import Model
from proxygp.runtime import standard_defaults

try:
    from botorch.models import model as botorch_model
    from botorch.posteriors import GPyTorchPosterior
except ModuleNotFoundError as error:
    raise ImportError("proxygp.botorch needs BoTorch: pip install botorch") from error

__all__ = ["as_model"]

_JITTER = 1e-9  # of each target's variance; BoTorch's own is in absolute units

Joint = tuple[Tensor, Tensor, Tensor]
"""A mean `[..., targets, rows]`, a covariance `[..., targets, rows, rows]`, and noise variances."""


def as_model(regressor: Regressor) -> botorch_model.Model:
    """The regressor's present posterior, in the units of its inputs and targets.

    Each target is an output. Later calls of `fit` or `partial_fit` do not change the result.
    """
    if not isinstance(regressor, Regressor):
        raise InputError(f"as_model takes a proxygp.Regressor, not a {type(regressor).__name__}.")
    check_is_fitted(regressor)
    return _Adapter(regressor.model_, list(range(len(regressor.model_.targets))))


class _Adapter(botorch_model.Model, botorch_model.FantasizeMixin):
    likelihood: Any = None  # `fantasize` asks whether this is one of GPyTorch's

    def __init__(self, model: Model, outputs: list[int]) -> None:
        super().__init__()
        self._model, self._outputs = model, outputs

    @property
    def num_outputs(self) -> int:
        return len(self._outputs)

    @property
    def batch_shape(self) -> torch.Size:
        return torch.Size()

    def subset_output(self, idcs: list[int]) -> "_Adapter":
        return _Adapter(self._model, [self._outputs[i] for i in idcs])

    def condition_on_observations(
        self, X: Tensor, Y: Tensor, noise: Tensor | None = None, **unused: Any
    ) -> "_Adapter":
        return _Conditioned(self, X, Y, noise)

    @standard_defaults()
    def posterior(  # type: ignore[override]  # BoTorch's two base classes disagree
        self,
        X: Tensor,
        output_indices: list[int] | None = None,
        observation_noise: bool | Tensor = False,
        posterior_transform: Any = None,
        **unused: Any,
    ) -> Any:
        if X.dim() < 2 or X.shape[-1] != len(self._model.inputs):
            raise InputError(
                f"X must be [..., points, {len(self._model.inputs)}], with the columns "
                f"{self._model.inputs}, and is {list(X.shape)}."
            )
        mean, covariance, noise = self.joint(_plain(X))
        if isinstance(observation_noise, Tensor):
            noise = _plain(observation_noise).mT.expand_as(mean)
        if observation_noise is not False:
            covariance = covariance + noise.diag_embed()
        if output_indices is not None:
            mean, covariance = mean[..., output_indices, :], covariance[..., output_indices, :, :]
        mean, blocks = mean.to(X), DenseLinearOperator(covariance.to(X))
        if mean.shape[-2] == 1:
            normal = MultivariateNormal(mean[..., 0, :], blocks[..., 0, :, :])
        else:
            normal = MultitaskMultivariateNormal(
                mean.mT, BlockDiagLinearOperator(blocks), interleaved=False
            )
        posterior = GPyTorchPosterior(normal)
        return posterior if posterior_transform is None else posterior_transform(posterior, X=X)

    def joint(self, x: Tensor) -> Joint:
        model = self._model
        moments = model.moments(x.flatten(0, -2))
        mean, _, noise = (part.unflatten(0, x.shape[:-1]).mT for part in moments)
        jitter = (_JITTER * model.y_scaler.scale.square())[:, None].expand_as(mean)
        covariance = model.covariance(x) + jitter.diag_embed()
        parts = []
        for i in self._outputs:
            own = mean[..., i, :], covariance[..., i, :, :], noise[..., i, :]
            likelihood = model.likelihoods[i]
            parts.append(_in_target_units(likelihood, *own) if likelihood.transform() else own)
        means, covariances, noises = zip(*parts, strict=True)
        return torch.stack(means, -2), torch.stack(covariances, -3), torch.stack(noises, -2)


class _Conditioned(_Adapter):
    """With batches of further observations, as look-ahead acquisition functions imagine them."""

    def __init__(self, base: _Adapter, x: Tensor, y: Tensor, noise: Tensor | None) -> None:
        super().__init__(base._model, base._outputs)
        self._base, self._x, self._y, self._noise = base, _plain(x), _plain(y), noise

    @property
    def batch_shape(self) -> torch.Size:
        shapes = self._base.batch_shape, self._x.shape[:-2], self._y.shape[:-2]
        return torch.broadcast_shapes(*shapes)

    def subset_output(self, idcs: list[int]) -> _Adapter:
        noise = None if self._noise is None else self._noise[..., idcs]
        return _Conditioned(self._base.subset_output(idcs), self._x, self._y[..., idcs], noise)

    def joint(self, x: Tensor) -> Joint:
        batch, n = torch.broadcast_shapes(self._x.shape[:-2], x.shape[:-2]), self._x.shape[-2]
        both = torch.cat([part.expand(*batch, -1, -1) for part in (self._x, x)], -2)
        mean, covariance, noise = self._base.joint(both)
        own = noise[..., :n] if self._noise is None else _plain(self._noise).mT
        factor = psd_safe_cholesky(covariance[..., :n, :n] + own.diag_embed())
        gain = torch.cholesky_solve(covariance[..., :n, n:], factor).mT
        mean = mean[..., n:] + (gain @ (self._y.mT - mean[..., :n])[..., None])[..., 0]
        covariance = covariance[..., n:, n:] - gain @ covariance[..., :n, n:]
        return mean, covariance.expand(*mean.shape, -1), noise[..., n:].expand_as(mean)


def _in_target_units(likelihood: Any, mean: Tensor, covariance: Tensor, noise: Tensor) -> Joint:
    """The Gaussian with the target's means and variances, and the latent correlations."""
    nodes, weights = map(mean.new_tensor, np.polynomial.hermite_e.hermegauss(21))
    weights, variance = weights / weights.sum(), covariance.diagonal(0, -2, -1)

    def moments(spread: Tensor, left: Tensor) -> tuple[Tensor, Tensor]:
        latent = mean[..., None] + spread.sqrt()[..., None] * nodes
        values = likelihood.expected(latent, left[..., None])
        centre = values @ weights
        return centre, (values - centre[..., None]).square() @ weights

    centre, own = moments(variance, noise)
    total = moments(variance + noise, torch.zeros_like(noise))[1]
    ratio = (own / variance).clamp_min(1e-300).sqrt()
    return centre, covariance * ratio[..., None] * ratio[..., None, :], (total - own).clamp_min(0)


def _plain(values: Tensor) -> Tensor:
    return values.to("cpu", torch.float64)
