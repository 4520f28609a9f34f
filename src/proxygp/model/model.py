"""Scale the rows, choose the prior, condition the posterior, and calibrate it."""

import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor

from proxygp import checks
from proxygp.likelihoods import LIKELIHOODS, Likelihood
from proxygp.model.prior_choice import Columns, choose_priors
from proxygp.model.prior_file import read_prior_file
from proxygp.model.scaling import Scaler
from proxygp.model.tuning import Tuning, architecture_for, rescale_periods
from proxygp.posteriors import POSTERIORS, Paths, Posterior
from proxygp.posteriors.folds import calibration_folds
from proxygp.proxy.gp import Prior
from proxygp.rows import Moments, Rows
from proxygp.runtime import plain_autograd
from proxygp.settings import Settings, checked, refuse_changes

_RETUNE_GROWTH = 1.25


class Model:
    """Estimators, agents and optimisers all learn through this.

    Arrays are float64 CPU tensors in the data's own units, except where `paths` says otherwise.
    """

    x: Tensor
    y: Tensor
    x_scaler: Scaler
    y_scaler: Scaler

    def __init__(self, settings: Settings, inputs: Sequence[str], targets: Sequence[str]) -> None:
        """Refuses settings that will not fit these columns, before there are any rows."""
        self.settings = settings = checked(settings)
        checks.one_of("posterior", settings.posterior, POSTERIORS)
        checks.one_of("likelihood", settings.likelihood, LIKELIHOODS)
        self.inputs, self.targets = list(inputs), list(targets)
        self.x, self.y = (torch.empty(0, len(names)).double() for names in (inputs, targets))
        self.weights: Tensor | None = None
        self.groups: Tensor | None = None
        self.tuning: Tuning | None = None
        self.posterior = self._new_posterior()
        self._given = read_prior_file(settings, inputs, targets)
        self.likelihoods: list[Likelihood] = [LIKELIHOODS[settings.likelihood]() for _ in targets]
        self.tune_seconds = self.fit_seconds = 0.0  # of the last `learn`

    def learn(
        self,
        x: Tensor,
        y: Tensor,
        *,
        weights: Tensor | None = None,
        groups: Tensor | None = None,
        retune: bool | None = None,
    ) -> None:
        """Add `[rows, inputs]` and `[rows, targets]`, and condition on all rows so far.

        The first call chooses the prior. Later ones do so if `retune` or, by default, the settings
        say so.
        """
        self._append(x, y, weights, groups)
        if retune is None and self.tuning is not None:
            retune = self.settings.retune and len(self.x) >= _RETUNE_GROWTH * self.tuning.rows
        started = time.perf_counter()
        with plain_autograd():
            if tunes := self.tuning is None or retune:
                self._tune()
            tuned = time.perf_counter()
            self._condition()
        self.tune_seconds = tuned - started if tunes else 0.0
        self.fit_seconds = time.perf_counter() - tuned

    def moments(self, x: Tensor) -> Moments:
        """Calibrated, at `[rows, inputs]`. Differentiable in `x`."""
        scaled = self.x_scaler.apply(x)
        raw = self.posterior.moments(scaled)
        parts = [own.calibrated(scaled, raw.output(i)) for i, own in enumerate(self.likelihoods)]
        mean, variance, noise = (torch.stack(part, -1) for part in zip(*parts, strict=True))
        square = self.y_scaler.scale.square()
        return Moments(self.y_scaler.undo(mean), variance * square, noise * square)

    def covariance(self, x: Tensor) -> Tensor:
        """Calibrated and noise-free: `[..., targets, rows, rows]` at `[..., rows, inputs]`."""
        factor = self.spread() * self.y_scaler.scale.square()
        return self.posterior.covariance(self.x_scaler.apply(x)) * factor[:, None, None]

    def paths(self, count: int, seed: int | None = None, spread: Tensor | None = None) -> Paths:
        """Sample paths from scaled inputs to scaled targets, by default as calibrated."""
        return self.posterior.paths(count, self.spread() if spread is None else spread, seed)

    def draws(self, x: Tensor, count: int, seed: int | None = None) -> Tensor:
        """Sample paths at `x`: `[count, rows, targets]`."""
        paths = self.paths(count, seed)
        values = paths(self.x_scaler.apply(x).mT.to(paths.device))
        return self.y_scaler.undo(values.cpu().permute(1, 2, 0))

    def spread(self) -> Tensor:
        return torch.tensor([own.spread for own in self.likelihoods], dtype=torch.float64)

    def priors(self) -> list[Prior]:
        assert self.tuning is not None
        return self.tuning.priors(self.posterior.architecture, self.x_scaler.scale)

    def scaled_rows(self) -> Rows:
        """All rows so far, as the posterior sees them."""
        x, y = self.x_scaler.apply(self.x), self.y_scaler.apply(self.y)
        return Rows.of(x, y, self.weights, self.groups)

    def change_settings(self, settings: Settings) -> None:
        refuse_changes(self.settings, settings := checked(settings))
        self.settings = settings
        self.posterior.settings = self._posterior_settings()

    def state(self) -> dict[str, Any]:
        """Everything that a model with rows knows, as tensors and plain data."""
        assert self.tuning is not None
        return {
            "settings": asdict(self.settings),
            **{name: getattr(self, name) for name in ("x", "y", "weights", "groups")},
            "x_scaler": list(self.x_scaler),
            "y_scaler": list(self.y_scaler),
            "tuning": self.tuning.report(),
            "posterior": self.posterior.state(),
            "likelihoods": [likelihood.state() for likelihood in self.likelihoods],
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], device: str = "auto") -> "Model":
        tuning = Tuning.from_report(state["tuning"])
        settings = Settings(**state["settings"] | {"device": device})
        # The prior file has done its work, and need not exist any more.
        targets = [output.name for output in tuning.outputs]
        model = cls(replace(settings, prior_file=None), tuning.inputs, targets)
        model.settings, model.tuning = checked(settings), tuning
        for name in ("x", "y", "weights", "groups"):
            setattr(model, name, state[name])
        model.x_scaler, model.y_scaler = Scaler(*state["x_scaler"]), Scaler(*state["y_scaler"])
        model.likelihoods = [Likelihood.from_state(own) for own in state["likelihoods"]]
        model.posterior = model._new_posterior()
        model.posterior.restore(state["posterior"], model.scaled_rows(), model.priors())
        return model

    def _append(self, x: Tensor, y: Tensor, weights: Tensor | None, groups: Tensor | None) -> None:
        known, added = len(self.x), len(x)
        if weights is not None or self.weights is not None:
            old = torch.ones(known).double() if self.weights is None else self.weights
            self.weights = torch.cat([old, torch.ones(added) if weights is None else weights])
        if groups is not None or self.groups is not None:
            alone = -1 - torch.arange(known + added)
            old = alone[:known] if self.groups is None else self.groups
            self.groups = torch.cat([old, alone[known:] if groups is None else groups])
        self.x, self.y = torch.cat([self.x, x]), torch.cat([self.y, y])

    def _posterior_settings(self) -> Settings:
        tuned = POSTERIORS[self.settings.posterior].uses_tuned_prior
        return self.settings if tuned else replace(self.settings, prior="default")

    def _new_posterior(self) -> Posterior:
        settings = self._posterior_settings()
        architecture = architecture_for(settings, len(self.inputs), self.tuning)
        return POSTERIORS[settings.posterior](settings, architecture, len(self.targets))

    def _tune(self) -> None:
        settings = self._posterior_settings()
        self.x_scaler = Scaler.fit(self.x, settings.standardize)
        self.y_scaler = Scaler.fit(self.y, settings.standardize, targets=True)
        rows, scale = self.scaled_rows(), self.x_scaler.scale
        given = self._given if self.tuning is None else None
        columns = Columns(self.inputs, self.targets, scale)
        self.tuning = choose_priors(settings, rows, columns, previous=self.tuning, given=given)
        if self.tuning.kernel != self.posterior.architecture.expression:
            self.posterior = self._new_posterior()
        if settings.prior == "tuned" and given is None:
            priors = self.priors()
            if (refined := self.posterior.refine(rows, priors)) is not priors:
                outputs = tuple(
                    replace(old, prior=rescale_periods(self.posterior.architecture, new, scale))
                    for old, new in zip(self.tuning.outputs, refined, strict=True)
                )
                self.tuning = replace(self.tuning, outputs=outputs, tuning_rows=rows.size)

    def _condition(self) -> None:
        rows, priors = self.scaled_rows(), self.priors()
        self.posterior.condition(rows, priors)
        folds = calibration_folds(rows, self.settings) if self.settings.calibrate else None
        if folds is None:
            self.likelihoods = [type(own)() for own in self.likelihoods]
            return
        moments, held = self.posterior.held_out(rows, priors, folds), rows.take(folds >= 0)
        moments = moments._replace(noise=moments.noise / held.weights)
        self.likelihoods = [
            own.fitted(held.x, held.y[:, i], moments.output(i))
            for i, own in enumerate(self.likelihoods)
        ]
