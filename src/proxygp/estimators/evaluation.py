"""How well a model predicts rows that it has not seen, and how each input moves it."""

import copy
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.stats import norm
from sklearn.impute import SimpleImputer
from sklearn.linear_model import BayesianRidge, LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from proxygp.estimators.base import Array
from proxygp.estimators.classifier import Classifier
from proxygp.estimators.datasets import Split
from proxygp.estimators.regressor import Regressor
from proxygp.model.model import Model
from proxygp.model.proxy_view import PROXY_ROWS
from proxygp.posteriors import POSTERIORS
from proxygp.rows import Z_95, sample_rows
from proxygp.runtime import stream_seed

LEVELS = np.linspace(0.05, 0.95, 19)  # of central intervals
_QUANTILES = np.concatenate([0.5 - LEVELS / 2, 0.5 + LEVELS / 2])
_RELEVANCE_ROWS = 1000
_EFFECT_ROWS = 800
_EFFECT_STEPS = 32


class Forecast(NamedTuple):
    """What a model says of one target's held-out rows."""

    actual: Array
    mean: Array
    quantiles: Array  # [rows, 2 × levels]: the lower ends of the intervals, then the upper
    log_density: Array

    @classmethod
    def of(cls, distribution: Any, actual: Array) -> "Forecast":
        """From a frozen SciPy distribution."""
        density = getattr(distribution, "logpmf", None) or distribution.logpdf
        quantiles = distribution.ppf(_QUANTILES[:, None]).T
        return cls(actual, distribution.mean(), quantiles, density(actual))

    def interval(self) -> Array:
        """The 95% interval, `[2, rows]`."""
        return self.quantiles[:, [len(LEVELS) - 1, -1]].T

    def coverage(self) -> Array:
        """The share of rows inside the interval of each of `LEVELS`."""
        lower, upper = np.split(self.quantiles.T, 2)
        return np.asarray(((lower <= self.actual) & (self.actual <= upper)).mean(1))

    def scores(self) -> dict[str, float | None]:
        error = float(np.mean((self.actual - self.mean) ** 2))
        return {
            "rmse": error**0.5,
            "nll": -float(self.log_density.mean()),
            "coverage": float(self.coverage()[-1]),
            "r2": 1 - error / float(self.actual.var()) if np.ptp(self.actual) else None,
        }


class Guess(NamedTuple):
    """What a classifier says of held-out rows."""

    actual: NDArray[np.intp]  # places in `classes`
    probabilities: Array
    classes: list[Any]

    def scores(self) -> dict[str, float | None]:
        given = self.probabilities[np.arange(len(self.actual)), self.actual]
        return {
            "log_loss": -float(np.log(given.clip(1e-15)).mean()),
            "accuracy": float((self.probabilities.argmax(1) == self.actual).mean()),
        }


class Effect(NamedTuple):
    """The mean prediction over training rows, when one column is set to each of some values."""

    values: Array  # [steps, the column's inputs]
    mean: Array  # [steps, targets or classes]
    band: Array | None  # [2, steps, targets], of 95%


def forecasts(model: Regressor, x: pd.DataFrame, y: pd.DataFrame) -> dict[str, Forecast]:
    mean = model.predict(x).reshape(y.shape)
    quantiles = model.predict_quantiles(x, _QUANTILES.tolist()).reshape(len(y), -1, y.shape[1])
    densities = model.log_densities(x, y)
    return {
        name: Forecast(y[name].to_numpy(), mean[:, i], quantiles[..., i], densities[:, i])
        for i, name in enumerate(y.columns)
    }


def compare_forecasts(model: Regressor, split: Split) -> dict[str, dict[str, Forecast]]:
    """For each target: the model, its proxy GP, and Bayesian linear regression."""
    (x_train, y_train), (x, y) = split
    results = {}
    own = forecasts(model, x, y)
    for name, proxy in zip(y.columns, model.proxy_distributions(x), strict=True):
        centre, scale = y_train[name].mean(), y_train[name].std() or 1.0
        line = _baseline(BayesianRidge()).fit(x_train, (y_train[name] - centre) / scale)
        mean, std = line.predict(x, return_std=True)
        results[name] = {
            "ensemble": own[name],
            "proxy_gp": Forecast.of(proxy, own[name].actual),
            "linear": Forecast.of(norm(centre + scale * mean, scale * std), own[name].actual),
        }
    return results


def compare_guesses(model: Classifier, split: Split) -> dict[str, dict[str, Guess]]:
    """For the one target, which is categorical: the model, and logistic regression."""
    (x_train, y_train), (x, y) = split
    labels, seen = y.iloc[:, 0], y_train.iloc[:, 0].to_numpy()
    classes = list(labels.cat.categories)

    def guess(fitted: Any) -> Guess:
        given = pd.DataFrame(fitted.predict_proba(x), columns=fitted.classes_)
        every = given.reindex(columns=classes, fill_value=0.0).to_numpy()
        return Guess(labels.cat.codes.to_numpy(), every, classes)

    line = _baseline(LogisticRegression(max_iter=1000)).fit(x_train, seen)
    return {labels.name: {"ensemble": guess(model), "logistic": guess(line)}}


def relevance(
    model: Regressor | Classifier, x: pd.DataFrame, sources: Sequence[str]
) -> pd.DataFrame:
    """The RMS change in each prediction when one source column is shuffled: `[sources, targets]`.

    Unlike a tuned variance, this means the same for every architecture and prior.
    """
    rows, donors = np.split(_some_rows(model, x, 2 * _RELEVANCE_ROWS), 2)
    before, names, changes = _predicted(model, rows, x), np.array(sources), {}
    for source in dict.fromkeys(sources):
        after = _predicted(model, np.where(names == source, donors, rows), x)
        squares = np.mean((after - before) ** 2, 0)
        changes[source] = np.sqrt([squares.mean()] if isinstance(model, Classifier) else squares)
    return pd.DataFrame(changes).T


def effects(model: Regressor | Classifier, x: pd.DataFrame) -> Callable[[tuple[str, ...]], Effect]:
    """Gives the partial dependence on a source column, from the inputs that it became."""
    proxy = _proxy_of(model.model_) if isinstance(model, Regressor) else None

    @cache
    def effect(inputs: tuple[str, ...]) -> Effect:
        values = np.unique(x[list(inputs)].dropna(), axis=0)
        steps = _EFFECT_STEPS if len(inputs) < x.shape[1] else _EFFECT_ROWS
        if len(inputs) == 1 and len(values) > _EFFECT_STEPS:
            least, most = x[inputs[0]].quantile([0.01, 0.99])
            values = np.linspace(least, most, steps)[:, None]
        others = _some_rows(model, x, max(1, _EFFECT_ROWS // max(steps, len(values))))
        rows = np.tile(others, (len(values), 1, 1))
        rows[..., x.columns.get_indexer(list(inputs))] = values[:, None]
        points, shape = rows.reshape(-1, x.shape[1]), (*rows.shape[:2], -1)
        mean = _predicted(model, points, x).reshape(shape).mean(1)
        if proxy is None:
            return Effect(values, mean, None)
        given = model.inputs(pd.DataFrame(points, columns=x.columns)).view(shape)
        return Effect(values, mean, mean + _reach(model.model_, proxy, given))

    return effect


def _proxy_of(model: Model) -> Model:
    proxy, rows, settings = copy.copy(model), model.scaled_rows(), model.settings
    proxy.posterior = POSTERIORS["gp"](settings, model.posterior.architecture, len(model.targets))
    rows = rows.take(sample_rows(rows.size, PROXY_ROWS, settings.seed))
    proxy.posterior.condition(rows, model.priors())
    proxy.likelihoods = [own.uncalibrated() for own in model.likelihoods]
    return proxy


def _reach(model: Model, proxy: Model, x: Tensor) -> Array:
    """How far the 95% band of the mean over `[steps, rows, inputs]` reaches down and up."""
    # Within the data, networks agree with each other more closely than the noise warrants.
    variance = torch.maximum(*(one.covariance(x).mean((-2, -1)) for one in (model, proxy)))
    shifts = x.new_tensor([0, -Z_95, Z_95])[:, None, None] * variance.clamp_min(0).sqrt()
    mean, _, noise = (part.unflatten(0, x.shape[:2]) for part in model.moments(x.flatten(0, 1)))
    levels = [
        own.expected(mean[..., i] + shifts[..., i, None], noise[..., i]).mean(-1)
        for i, own in enumerate(model.likelihoods)
    ]
    curves = torch.stack(levels, -1).numpy()
    return np.asarray(curves[1:] - curves[0])


def _baseline(last: Any) -> Pipeline:
    imputer = SimpleImputer(add_indicator=True, keep_empty_features=True)
    return make_pipeline(imputer, StandardScaler(), last)


def _some_rows(model: Regressor | Classifier, x: pd.DataFrame, count: int) -> Array:
    """Random rows with their gaps filled, since each gap would cost dozens of predictions."""
    generator = np.random.default_rng(stream_seed(model.model_.settings.seed, "relevance"))
    rows = x.iloc[generator.integers(len(x), size=count)]
    return model.inputs(rows)[:, : x.shape[1]].numpy()


def _predicted(model: Regressor | Classifier, values: Array, like: pd.DataFrame) -> Array:
    predict = model.predict_proba if isinstance(model, Classifier) else model.predict
    return np.reshape(predict(pd.DataFrame(values, columns=like.columns)), (len(values), -1))
