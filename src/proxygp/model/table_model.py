"""What a table needs beyond the core: settings that repeat, and priors tuned on a few rows."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from proxygp.likelihoods import Likelihood
from proxygp.model import repeats, small_samples
from proxygp.model.calibration import calibrated
from proxygp.model.likelihood_choice import Kinds
from proxygp.model.model import Model
from proxygp.model.tuning import Tuning
from proxygp.proxy.gp import Prior
from proxygp.rows import Rows

_STORED = ("repeat_correlation", "reading_noise", "optimism")


class TableModel(Model):
    """The model of estimators and optimisers."""

    reading_noise: Tensor | None = None  # latent, [targets]
    _repeats: Tensor | None = None

    @cached_property
    def repeat_correlation(self) -> Tensor:
        return self.y.new_zeros(len(self.targets))

    @cached_property
    def optimism(self) -> Tensor:
        return self.y.new_ones(len(self.targets))

    def scaled_rows(self) -> Rows:
        return repeats.discounted(super().scaled_rows(), self._repeats, self.repeat_correlation)

    def known_settings(self, x: Tensor) -> repeats.Known | None:
        if self._repeats is None:
            return None
        return repeats.Known(x, self._latent_rows(), self._repeats, self.repeat_correlation)

    def state(self) -> dict[str, Any]:
        return super().state() | {name: getattr(self, name) for name in _STORED}

    def _restore_repeats(self, state: dict[str, Any]) -> None:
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
            self.optimism = small_samples.optimism(rows, self.tuning, settings, self._columns())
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
    ) -> list[Likelihood] | None:
        likelihoods = calibrated(self, rows, priors, kinds, self.optimism)
        self.reading_noise = None
        # Only where repeats are the design: a few stray copies say nothing of readings.
        if likelihoods and self._repeats is not None and self._repeats.bincount().median() > 1:
            floor = self.settings.noise_floor * self.y_scaler.scale.square()
            noise = repeats.reading_noise(self._latent_rows(), self._repeats)
            self.reading_noise = noise.maximum(floor)
        return likelihoods
