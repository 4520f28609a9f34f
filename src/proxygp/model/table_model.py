"""What a table needs beyond the core: settings that repeat, and priors tuned on a few rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from proxygp.likelihoods import Likelihood
from proxygp.model import repeats
from proxygp.model.likelihood_choice import Kinds
from proxygp.model.model import Model
from proxygp.model.prior_choice import Columns, choose_priors
from proxygp.model.tuning import Tuning, architecture_for
from proxygp.posteriors.folds import assign_folds
from proxygp.proxy.gp import Prior, ProxyGP
from proxygp.rows import Rows
from proxygp.settings import Settings

_STORED = ("repeat_correlation", "reading_noise", "optimism")
_FEW_ROWS = range(4, 61)


class TableModel(Model):
    """The model of estimators and optimisers."""

    reading_noise: Tensor | None = None  # latent, [targets]
    _repeats: Tensor | None = None

    @cached_property
    def repeat_correlation(self) -> Tensor:
        return self.y.new_zeros(len(self.targets))

    def scaled_rows(self) -> Rows:
        return repeats.discounted(super().scaled_rows(), self._repeats, self.repeat_correlation)

    def known_settings(self, x: Tensor) -> repeats.Known | None:
        if self._repeats is None:
            return None
        return repeats.Known(x, self._latent_rows(), self._repeats, self.repeat_correlation)

    def state(self) -> dict[str, Any]:
        return super().state() | {name: getattr(self, name) for name in _STORED}

    def _restore_own(self, state: dict[str, Any]) -> None:
        vars(self).update({name: state[name] for name in _STORED})
        self._repeats = repeats.settings_of(self.x)

    def _append(self, x: Tensor, y: Tensor, weights: Tensor | None, groups: Tensor | None) -> None:
        super()._append(x, y, weights, groups)
        self._repeats = repeats.settings_of(self.x)

    def _raw_rows(self) -> Rows:
        groups = self._repeats if self.groups is None else self.groups
        return Rows.of(self.x, self.y, self.weights, groups)

    def _tuning_rows(self) -> Rows:
        """The mean of each setting's readings, which counts as one."""
        whole = torch.ones_like(self.repeat_correlation)
        rows = repeats.discounted(super().scaled_rows(), self._repeats, whole)
        return repeats.averaged(rows, self._repeats)

    def _tune(self, given: Tuning | None, previous: Tuning | None) -> None:
        super()._tune(given, previous)
        if given is not None and self._working_settings().prior == "tuned":
            self._correlate_repeats(self.priors())

    def _refined(self, rows: Rows, priors: Sequence[Prior]) -> tuple[Sequence[Prior], bool]:
        assert self.tuning is not None
        if (settings := self._working_settings()).calibrate:
            self.optimism = _optimism(rows, self.tuning, settings, self._columns())
        if self._repeats is not None:
            of_means = self.y.new_tensor([prior.noise for prior in priors])
            noise = repeats.whole_noise(super().scaled_rows(), self._repeats, of_means)
            priors = [Prior(p.values, n) for p, n in zip(priors, noise.tolist(), strict=True)]
        self._correlate_repeats(priors)
        return super()._refined(repeats.averaged(self.scaled_rows(), self._repeats), priors)

    def _correlate_repeats(self, priors: Sequence[Prior]) -> None:
        """Whatever noise the readings of one setting do not show, they have in common."""
        if self._repeats is not None:
            within = repeats.reading_noise(super().scaled_rows(), self._repeats)
            noise = within.new_tensor([prior.noise for prior in priors])
            self.repeat_correlation = (1 - within / noise).clamp_min(0)

    def _calibrated(
        self, rows: Rows, priors: Sequence[Prior], kinds: Sequence[Kinds]
    ) -> list[Likelihood]:
        likelihoods = super()._calibrated(rows, priors, kinds)
        self.reading_noise = None
        # Only where repeats are the design: a few stray copies say nothing of readings.
        if likelihoods and self._repeats is not None and self._repeats.bincount().median() > 1:
            floor = self.settings.noise_floor * self.y_scaler.scale.square()
            noise = repeats.reading_noise(self._latent_rows(), self._repeats)
            self.reading_noise = noise.maximum(floor)
        return likelihoods


def _optimism(rows: Rows, tuning: Tuning, settings: Settings, columns: Columns) -> Tensor:
    """How many times larger each output's held-out squared error is if tuning is held out too.

    A prior that was tuned on a few rows has partly learned them, which flatters any later fold.
    """
    if rows.size not in _FEW_ROWS:
        return torch.ones_like(rows.y[0])
    settings = replace(settings, kernel=tuning.kernel)
    architecture = architecture_for(settings, len(columns.inputs))
    folds = assign_folds(Rows.of(rows.x, rows.y), settings.folds, settings.seed)
    errors = rows.y.new_zeros(2, rows.y.shape[1])
    for fold in folds.unique():
        seen, held = rows.take(folds != fold), rows.take(folds == fold)
        for kind, own in enumerate((choose_priors(settings, seen, columns), tuning)):
            for i, prior in enumerate(own.priors(architecture, columns.input_scale)):
                gp = ProxyGP(architecture, prior, seen.x, seen.y[:, i], seen.weights[:, i])
                errors[kind, i] += held.weights[:, i] @ (gp.moments(held.x)[0] - held.y[:, i]) ** 2
    return (errors[0] / errors[1]).nan_to_num(1, 1).clamp_min(1)
