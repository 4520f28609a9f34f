"""Normalise, tune, transfer and fit."""

import copy
import os
import time
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from proxygp.ensemble.anchored import AnchoredEnsemble
from proxygp.ensemble.training import train
from proxygp.errors import InputError
from proxygp.priors.architecture import Architecture
from proxygp.proxy.gp import Prior, ProxyGP
from proxygp.regression import arrays, held_out
from proxygp.regression.prior_choice import choose_priors, rescale_periods, sample_rows
from proxygp.regression.prior_report import priors_in, read_priors, targets_in
from proxygp.regression.scaling import Scaler
from proxygp.regression.settings import Settings
from proxygp.runtime import plain_autograd, resolve_device, stream
from proxygp.storage import PathLike, read_state, write_state

Array = NDArray[np.float64]

PROXY_ROWS = 2000
_RETUNE_GROWTH = 1.25
_STORED = (
    *("_x", "_y", "_flat_target", "_fold_weights", "_spread_factor", "_noise"),
    *("prior_", "columns_"),
)


class Regressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """An anchored ensemble whose prior is tuned through its proxy GP, for each target.

    Args:
        kernel: An expression such as `"relu + relu*periodic"`, or an architecture.
        prior: `tuned`, `default` (the expression's fixed variances) or `cross_validated`.
        seed: Fixes the anchors, the folds and the tuning subset.
        width, members: Hidden units per layer, and networks per target.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        standardize: Scale inputs and targets to zero mean and unit variance.
        ard, hyperpriors, output_bias: For a tuned prior: a variance per input, weak log-normal
            hyperpriors, and a constant term.
        hyperprior_slack: How many times wider the hyperpriors are towards smoother functions.
        retune: In `partial_fit`, scale and choose the prior again once the data grows by a quarter.
        tune_noise, noise_variance: For the default prior: tune the noise, or fix it at this value.
        noise_floor: The least tuned noise, as a share of the target's variance.
        tune_rows: The most rows that tuning sees.
        prior_file: An earlier `prior.json` to use instead of tuning.
        calibrate: Scale the intervals to fit held-out residuals.
        folds: For calibration and cross-validation.
        max_steps, tolerance: Training stops at this many steps, or when 50 steps lower the loss
            by less than this fraction.
        compiled: Use the C++ fast path where the architecture has one.

    After fitting, `prior_` holds what `prior.json` would.
    """

    _x: Tensor
    _y: Tensor
    settings_: Settings
    ensemble_: AnchoredEnsemble

    def __init__(
        self,
        kernel: str | Architecture = "erf",
        prior: str = "tuned",
        seed: int = 0,
        *,
        width: int = 50,
        members: int = 5,
        device: str = "auto",
        standardize: bool = True,
        ard: bool = True,
        hyperpriors: bool = True,
        hyperprior_slack: float = 4.0,
        output_bias: bool = True,
        retune: bool = False,
        tune_noise: bool = False,
        noise_variance: float = 0.01,
        noise_floor: float = 1e-4,
        tune_rows: int = 600,
        prior_file: PathLike | None = None,
        calibrate: bool = True,
        folds: int = 5,
        max_steps: int = 1000,
        tolerance: float = 0.003,
        compiled: bool = True,
    ) -> None:
        self.kernel, self.prior, self.seed = kernel, prior, seed
        self.width, self.members, self.device = width, members, device
        self.standardize, self.ard, self.hyperpriors = standardize, ard, hyperpriors
        self.hyperprior_slack = hyperprior_slack
        self.output_bias, self.retune, self.tune_noise = output_bias, retune, tune_noise
        self.noise_variance, self.noise_floor = noise_variance, noise_floor
        self.tune_rows, self.prior_file = tune_rows, prior_file
        self.calibrate, self.folds = calibrate, folds
        self.max_steps, self.tolerance, self.compiled = max_steps, tolerance, compiled

    def fit(self, X: Any, y: Any) -> Self:
        """Start afresh on inputs `[rows, inputs]` and targets `[rows]` or `[rows, targets]`."""
        # Built aside, so that an error or an interrupt leaves any earlier fit as it was.
        fresh = type(self)(**self.get_params())
        with plain_autograd():
            fresh._start(X, y)
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update(vars(fresh))
        return self

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Add rows, and continue from the present weights on all rows seen so far."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y)
        grown = copy.copy(self)
        with plain_autograd():
            grown.ensemble_ = copy.deepcopy(self.ensemble_)
            grown._grow(X, y)
        self.__dict__.update(vars(grown))
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The mean in y's units and, if asked, a standard deviation that includes the noise."""
        draws = self._draws(X)
        mean = self._output(draws.mean(0))
        if not return_std:
            return mean
        variance = held_out.member_variance(draws, 0) + self._noise * self.y_scaler_.scale**2
        return mean, self._output(variance.sqrt())

    def predict_members(self, X: Any) -> Array:
        """`[members, rows]` or `[members, rows, targets]`, at their calibrated spread."""
        return self._output(self._draws(X))

    def predict_proxy(self, X: Any) -> tuple[Array, Array]:
        """The proxy GP's mean and standard deviation, given at most 2000 of the rows."""
        check_is_fitted(self)
        x = self.x_scaler_.apply(arrays.inputs(self, X))
        rows = sample_rows(len(self._x), PROXY_ROWS, self.settings_.seed)
        known, targets = (data[rows] for data in self.scaled_data())
        posteriors = [
            ProxyGP(self.ensemble_.architecture, prior, known, target).predict(x)
            for prior, target in zip(self._priors(), targets.mT, strict=True)
        ]
        mean, std = (torch.stack(part, -1) for part in zip(*posteriors, strict=True))
        return self._output(self.y_scaler_.undo(mean)), self._output(std * self.y_scaler_.scale)

    def save(self, path: PathLike) -> None:
        """Write one self-contained file. It holds the training rows, for `partial_fit`."""
        write_state(path, "model", self.state())

    @classmethod
    def load(cls, path: PathLike, device: str = "auto") -> Self:
        return cls.from_state(read_state(path, "model"), device)

    def state(self) -> dict[str, Any]:
        """Everything that a fitted model knows, as tensors and plain data."""
        check_is_fitted(self)
        return {
            "settings": asdict(self.settings_),
            "named_inputs": hasattr(self, "feature_names_in_"),
            "x_scaler": list(self.x_scaler_),
            "y_scaler": list(self.y_scaler_),
            "anchors": self.ensemble_.anchors.cpu(),
            "weights": self.ensemble_.weights.data.cpu().clone(),
            **{name.strip("_"): getattr(self, name) for name in _STORED},
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], device: str = "auto") -> Self:
        try:
            model = cls(**state["settings"] | {"device": device})
            model.settings_ = model.checked_settings()
            for name in _STORED:
                setattr(model, name, state[name.strip("_")])
            model.n_features_in_ = model._x.shape[1]
            if state["named_inputs"]:
                model.feature_names_in_ = np.array(model.prior_["inputs"], dtype=object)
            model.x_scaler_, model.y_scaler_ = (
                Scaler(*state["x_scaler"]),
                Scaler(*state["y_scaler"]),
            )
            model._build_ensemble(state["anchors"].to(resolve_device(device)))
            model.ensemble_.weights.copy_(state["weights"])
        except (KeyError, TypeError) as error:
            raise InputError(f"The saved model is incomplete ({error}). Save it again.") from None
        return model

    def checked_settings(self) -> Settings:
        params: dict[str, Any] = {
            k: v.item() if isinstance(v, np.generic) else v for k, v in self.get_params().items()
        }
        if isinstance(self.kernel, Architecture):
            params["kernel"] = self.kernel.expression
        if self.prior_file is not None:
            params["prior_file"] = os.fspath(self.prior_file)
        resolve_device(self.device)
        params["device"] = str(self.device)
        return Settings(**params)

    def check_columns(self, inputs: list[str], targets: list[str]) -> None:
        """Refuse, before there are any rows, a kernel or prior file that will not fit them."""
        read_priors(self.checked_settings(), inputs, targets)

    def scaled_data(self) -> tuple[Tensor, Tensor]:
        """All rows seen so far, as the networks see them."""
        return self.x_scaler_.apply(self._x), self.y_scaler_.apply(self._y)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "ensemble_")

    def _start(self, X: Any, y: Any) -> None:
        self.settings_ = settings = self.checked_settings()
        self._x, targets = arrays.inputs_and_targets(self, X, y, reset=True)
        self._flat_target, self._y = targets.dim() == 1, targets.reshape(len(targets), -1)
        inputs, outputs = self._x.shape[1], self._y.shape[1]
        if isinstance(self.kernel, Architecture) and self.kernel.input_dim != inputs:
            raise InputError(f"kernel has input_dim={self.kernel.input_dim}, and X has {inputs}.")
        anchors = AnchoredEnsemble.draw_anchors(
            settings.architecture(inputs),
            settings.width,
            outputs,
            settings.members,
            stream(settings.seed, "anchors"),
        ).to(resolve_device(settings.device))
        self._choose_prior(anchors, arrays.target_names(y, outputs), None)
        self._build_ensemble(anchors)
        self._fold_weights: Tensor | None = None
        # `proxygp fit` notes here how a file's columns became numbers.
        self.columns_: dict[str, Any] | None = None
        self._train()

    def _grow(self, X: Any, y: Any) -> None:
        self.settings_ = self.settings_.changed_to(self.checked_settings())
        x, targets = arrays.inputs_and_targets(self, X, y, reset=False)
        targets = targets.reshape(len(x), -1)
        names = targets_in(self.prior_)
        if targets.shape[1] != len(names):
            raise InputError(f"y has {targets.shape[1]} targets; the model has {len(names)}.")
        arrays.refuse_reordering("y's columns", names, arrays.target_names(y, len(names)))
        self._x, self._y = torch.cat([self._x, x]), torch.cat([self._y, targets])
        self.tune_seconds_ = 0.0
        if self.settings_.retune and len(self._x) >= _RETUNE_GROWTH * self.prior_["rows"]:
            self._choose_prior(self.ensemble_.anchors, names, priors_in(self.prior_))
            self.ensemble_.set_priors(self._priors())
        self._train()

    def _choose_prior(
        self, anchors: Tensor, names: list[str], previous: list[Prior] | None
    ) -> None:
        started, settings, inputs = time.perf_counter(), self.settings_, self._x.shape[1]
        self.x_scaler_ = Scaler.fit(self._x, settings.standardize)
        self.y_scaler_ = Scaler.fit(self._y, settings.standardize, targets=True)
        x, y = self.scaled_data()
        unnamed = (f"x{i}" for i in range(inputs))
        columns = [str(name) for name in getattr(self, "feature_names_in_", unnamed)]
        given = None if previous else read_priors(settings, columns, names)
        entries = choose_priors(settings, anchors, x, y, self.x_scaler_.scale, previous, given)
        self.prior_: dict[str, Any] = {
            "kernel": settings.kernel,
            "prior": settings.prior,
            "standardize": settings.standardize,
            "rows": len(x),
            "tuning_rows": min(len(x), settings.tune_rows),
            "inputs": columns,
            "outputs": [
                {"name": name, **entry} for name, entry in zip(names, entries, strict=True)
            ],
        }
        self.tune_seconds_ = time.perf_counter() - started

    def _priors(self) -> list[Prior]:
        """The reported priors, with periods in the units that the networks see."""
        architecture = self.settings_.architecture(self._x.shape[1])
        factors = 1 / self.x_scaler_.scale
        return [rescale_periods(architecture, prior, factors) for prior in priors_in(self.prior_)]

    def _build_ensemble(self, anchors: Tensor) -> None:
        settings = self.settings_
        architecture = settings.architecture(self._x.shape[1])
        self.ensemble_ = AnchoredEnsemble(
            architecture, self._priors(), settings.width, anchors, settings.compiled
        )

    def _train(self) -> None:
        started, settings, ensemble = time.perf_counter(), self.settings_, self.ensemble_
        x, y = self.scaled_data()
        self.n_iter_ = train(
            ensemble, x, y.mT[:, None], max_steps=settings.max_steps, tolerance=settings.tolerance
        )
        if not ensemble.objective(x, y.mT[:, None])(ensemble.weights)[0].isfinite().all():
            raise InputError(
                "The networks overflow on these data. Standardise them, or use a shallower "
                "architecture or smaller variances."
            )
        priors = self._priors()
        scales = [(1.0, prior.noise) for prior in priors]
        if settings.calibrate and len(x) >= held_out.MIN_CALIBRATION_ROWS:
            folds = held_out.calibration_folds(len(x), settings.folds)
            residuals, variances, self._fold_weights = held_out.cross_fit(
                ensemble.architecture,
                priors,
                ensemble.anchors,
                x,
                y,
                settings,
                folds,
                self._fold_weights,
            )
            scales = [
                held_out.calibrate(residual, variance, 1e-6 * prior.noise)
                for residual, variance, prior in zip(residuals, variances, priors, strict=True)
            ]
        self._spread_factor, self._noise = torch.tensor(scales, dtype=torch.float64).mT
        self.fit_seconds_ = time.perf_counter() - started

    def _draws(self, X: Any) -> Tensor:
        """`[members, rows, targets]` in y's units."""
        check_is_fitted(self)
        x = self.x_scaler_.apply(arrays.inputs(self, X))
        draws = self.ensemble_.predict(x).cpu().double().permute(1, 2, 0)
        mean = draws.mean(0)
        return self.y_scaler_.undo(mean + (draws - mean) * self._spread_factor.sqrt())

    def _output(self, values: Tensor) -> Array:
        return (values[..., 0] if self._flat_target else values).contiguous().numpy()
