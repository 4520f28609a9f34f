"""Scale the rows, choose the likelihood and the prior, condition the posterior, and calibrate."""

import copy
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor

from proxygp import checks
from proxygp.errors import InputError, SettingError
from proxygp.imports import named, no_imports
from proxygp.likelihoods import LIKELIHOODS, Likelihood
from proxygp.likelihoods.base import Distribution
from proxygp.likelihoods.calibration import estimation_factor
from proxygp.model.likelihood_choice import Kinds, Twin, best_likelihood, choose_likelihood, reweigh
from proxygp.model.observations import Observations
from proxygp.model.prior_choice import Columns, choose_priors
from proxygp.model.prior_file import read_prior_file
from proxygp.model.scaling import Scaler, outgrown
from proxygp.model.tuning import (
    Tuning,
    architecture_for,
    module_architecture,
    rescale_periods,
    with_module,
)
from proxygp.posteriors import POSTERIORS, Paths, Posterior
from proxygp.posteriors.folds import calibration_folds
from proxygp.priors.modules import TABLE, Form
from proxygp.progress import stages
from proxygp.proxy.gp import Prior
from proxygp.rows import Moments, Rows
from proxygp.runtime import plain_autograd, standard_defaults
from proxygp.settings import Settings, checked, refuse_changes, restored, stored

_RETUNE_GROWTH = 1.25
_STORED = ("x", "y", "weights", "groups", "trust", "transforms")


class Model(Observations):
    """Agents learn through this, and tables through a subclass. Arrays are float64, on the CPU.

    Moments are on each target's latent scale: its own units, unless its likelihood transforms them.
    """

    def __init__(
        self,
        settings: Settings,
        inputs: Sequence[str],
        targets: Sequence[str],
        *,
        transforms: bool = True,
        form: Form = TABLE,
    ) -> None:
        """Refuses settings that will not fit these columns, before there are any rows.

        Without `transforms`, only likelihoods that keep the targets' units are allowed.
        `form` has the shape in which a user's module wants its rows.
        """
        super().__init__(inputs, targets)
        self.settings = settings = checked(settings)
        self.transforms = transforms
        checks.one_of("likelihood", settings.likelihood, [*self._allowed_kinds(), "auto"])
        self.module = module_architecture(settings, len(inputs), len(targets), form)
        self.form = self.module.form if self.module else form
        self._amounts = self.module.amounts if self.module else torch.tensor(True)
        self.tuning: Tuning | None = None
        self.optimism = self.y.new_ones(len(targets))  # by which tuning understates held-out errors
        self.posterior = self._new_posterior()
        self.tune_seconds = self.fit_seconds = 0.0  # of the last `learn`
        self.given_tuning = read_prior_file(
            with_module(settings, self.module), inputs, targets, self._possible_kinds()
        )

    def learn(
        self,
        x: Tensor,
        y: Tensor,
        *,
        weights: Tensor | None = None,
        groups: Tensor | None = None,
        retune: bool | None = None,
        rescale: bool = False,
    ) -> None:
        """Add `[rows, inputs]` and `[rows, targets]`, and condition on all rows so far.

        The first call chooses the likelihood and the prior. Later ones do so if `retune` or, by
        default, the settings say so. `rescale` fits the scaling again, and keeps the prior.
        Rows far off the present scale, as when a constant output first moves, start it afresh.
        """
        kinds = [self._kinds(i, values) for i, values in enumerate(torch.cat([self.y, y]).mT)]
        self._append(x, y, weights, groups)
        if retune is None and self.tuning is not None:
            retune = self.settings.retune and len(self.x) >= _RETUNE_GROWTH * self.tuning.rows
        # New targets, such as a first negative one, can rule out what `auto` chose.
        ruled_out = any(type(own) not in k for own, k in zip(self.likelihoods, kinds, strict=False))
        previous, given = self.tuning, self.tuning if rescale else None
        if previous is None:
            given = self.given_tuning
        elif self._outgrew(previous.rows, kinds):
            # A prior and weights that suited the old scale are no place to start from.
            previous, given = None, previous if self.settings.prior_file and not retune else given
        tunes = previous is None or bool(retune) or ruled_out or rescale
        tuning: dict[str, Callable[[], None]] = {}
        if tunes:
            tuning["Choosing the likelihood"] = lambda: self._choose_likelihoods(kinds)
            tuning["Tuning the prior"] = lambda: self._tune(given, previous)
        fitting = {
            "Weighing the rows": self._reweigh,
            "Conditioning": lambda: self._condition(kinds),
        }
        searches = tunes and "auto" in (self.settings.kernel, self.settings.likelihood)
        self.tune_seconds = self.fit_seconds = 0.0
        with plain_autograd():
            for name, step in stages(tuning | fitting, searches):
                started = time.perf_counter()
                step()
                if name in tuning:
                    self.tune_seconds += time.perf_counter() - started
                else:
                    self.fit_seconds += time.perf_counter() - started

    def refuse_gaps_in_codes(self, x: Tensor) -> None:
        """An amount can be filled in from other rows, and a category's code cannot."""
        if self.module and len(gaps := (x.isnan() & self.module.anatomy.codes).nonzero()):
            raise InputError(
                f"{self.inputs[int(gaps[0, 1])]} has a gap, and the module reads it as a code. "
                "Give the missing value a code of its own."
            )

    def moments(self, x: Tensor) -> Moments:
        """Calibrated, at `[rows, inputs]`. Differentiable in `x`."""
        scaled = self.x_scaler.apply(x)
        raw = self.y_scaler.undo_moments(self.posterior.moments(scaled))
        if not (finite := (raw.mean + raw.variance).isfinite().all(-1)).all():
            row = int(finite.int().argmin())
            column = int(scaled[row].abs().argmax())
            raise InputError(
                f"The model overflows where {self.inputs[column]} is {x[row, column]:g}, far from "
                "the rows that it has seen. Check that value and its units."
            )
        parts = [own.calibrated(scaled, raw.output(i)) for i, own in enumerate(self.likelihoods)]
        return Moments.stacked(parts)

    def distributions(self, moments: Moments) -> list[Distribution]:
        """Of each target, in its own units and with the noise."""
        return [own.distribution(moments.output(i)) for i, own in enumerate(self.likelihoods)]

    def covariance(self, x: Tensor) -> Tensor:
        """Calibrated and noise-free: `[..., targets, rows, rows]` at `[..., rows, inputs]`."""
        factor = self.spread() * self.y_scaler.scale.square()
        return self.posterior.covariance(self.x_scaler.apply(x)) * factor[:, None, None]

    def paths(self, count: int, seed: int | None = None, spread: Tensor | None = None) -> Paths:
        """Sample paths from scaled inputs to scaled targets, by default as calibrated."""
        return self.posterior.paths(count, self.spread() if spread is None else spread, seed)

    def draws(self, x: Tensor, count: int, seed: int | None = None) -> Tensor:
        """Sample paths at `x`, on the latent scale: `[count, rows, targets]`."""
        paths = self.paths(count, seed)
        values = paths(self.x_scaler.apply(x).mT.to(paths.device))
        return self.y_scaler.undo(values.cpu().permute(1, 2, 0))

    def spread(self) -> Tensor:
        return self.y.new_tensor([own.spread for own in self.likelihoods])

    def priors(self) -> list[Prior]:
        assert self.tuning is not None
        return self.tuning.priors(self.posterior.architecture, self.x_scaler.scale)

    def copy(self) -> Self:
        """One that can learn while this one stays as it is. They share their arrays."""
        twin = copy.copy(self)
        twin.posterior = self.posterior.copy()
        return twin

    def change_settings(self, settings: Settings) -> None:
        refuse_changes(self.settings, settings := checked(settings))
        self.settings = settings
        self.posterior.settings = self._working_settings()

    def state(self) -> dict[str, Any]:
        """Everything that a model with rows knows, as tensors and plain data."""
        assert self.tuning is not None
        return {
            "settings": stored(self.settings),
            "form": tuple(self.form),
            "module": self.module and self.module.state(),
            **{name: getattr(self, name) for name in _STORED},
            "x_scaler": list(self.x_scaler),
            "y_scaler": list(self.y_scaler),
            "tuning": self.tuning.report(),
            "posterior": self.posterior.state(),
            "likelihoods": [likelihood.state() for likelihood in self.likelihoods],
        }

    @classmethod
    @standard_defaults()
    def from_state(cls, state: dict[str, Any], device: str = "auto", module: Any = None) -> Self:
        """`module` is the setting of that name, for a model that had one."""
        if isinstance(module, str):
            named(module)  # the caller's, which may be imported
        with no_imports():
            return cls._from_state(state, restored(state["settings"] | {"device": device}, module))

    @classmethod
    def _from_state(cls, state: dict[str, Any], settings: Settings) -> Self:
        tuning, form = Tuning.from_report(state["tuning"]), Form(*state.get("form", TABLE))
        # The prior file has done its work, and need not exist any more.
        targets = [output.name for output in tuning.outputs]
        model = cls(replace(settings, prior_file=None), tuning.inputs, targets, form=form)
        if model.module is not None:
            model.module.restore(state["module"])
        model.settings, model.tuning = checked(settings), tuning
        for name in _STORED:
            setattr(model, name, state[name])
        model._restore_own(state)
        model.x_scaler, model.y_scaler = Scaler(*state["x_scaler"]), Scaler(*state["y_scaler"])
        model.likelihoods = [Likelihood.from_state(own) for own in state["likelihoods"]]
        model.posterior = model._new_posterior()
        model.posterior.restore(state["posterior"], model.scaled_rows(), model.priors())
        return model

    def _outgrew(self, scaled: int, kinds: Sequence[Kinds]) -> bool:
        """Whether later rows are far off the scale of the first `scaled`."""
        x, y = self.x, self.latent_y()
        moved = outgrown(y[:scaled], y[scaled:], targets=True)
        # A likelihood that weighs rows deals with outliers, if it has a scale to judge them by.
        weighed = torch.tensor([any(kind.weighs() for kind in own) for own in kinds])
        moved &= ~(weighed & Scaler.fit(y[:scaled], True).varies(y[:scaled]))
        return bool(moved.any() or (outgrown(x[:scaled], x[scaled:]) & self._amounts).any())

    def _restore_own(self, state: dict[str, Any]) -> None:
        """What a subclass has added to `state`."""

    def _allowed_kinds(self) -> dict[str, type[Likelihood]]:
        return {n: k for n, k in LIKELIHOODS.items() if self.transforms or not k.transform()}

    def _possible_kinds(self) -> Kinds:
        wanted = self.settings.likelihood
        return [kind for name, kind in self._allowed_kinds().items() if wanted in (name, "auto")]

    def _kinds(self, target: int, y: Tensor) -> Kinds:
        """The likelihoods that the settings allow for these values of a target."""
        name, kinds = self.settings.likelihood, self._possible_kinds()
        remedy = "Use likelihood=auto"
        if self.given_tuning is not None and self.tuning is None:
            transform = self.given_tuning.outputs[target].transform
            kinds = [kind for kind in kinds if kind.transform() == transform]
            name, remedy = transform or name, "Use likelihood=auto without the prior file"
        if name == "auto":
            if (y == y[0]).all():
                return [LIKELIHOODS["gaussian"]]
            return [kind for kind in kinds if kind.admits(y).all()]
        kind = LIKELIHOODS[name]
        if len(refused := y[~kind.admits(y)]):
            raise SettingError(
                "likelihood",
                f"={kind.name} needs {kind.needs}, and {self.targets[target]} holds "
                f"{float(refused[0]):g}. {remedy}, or leave those rows out.",
            )
        return [kind]

    def _working_settings(self) -> Settings:
        tuned = POSTERIORS[self.settings.posterior].uses_tuned_prior
        settings = with_module(self.settings, self.module)
        return settings if tuned else replace(settings, prior="default")

    def _new_posterior(self) -> Posterior:
        settings = self._working_settings()
        architecture = architecture_for(settings, len(self.inputs), self.tuning)
        return POSTERIORS[settings.posterior](settings, architecture, len(self.targets))

    def _choose_likelihoods(self, kinds: Sequence[Kinds]) -> None:
        settings = with_module(self.settings, self.module)
        mean, scale = Scaler.fit(self.x, settings.standardize)
        self.x_scaler = Scaler(mean.where(self._amounts, 0), scale.where(self._amounts, 1))
        rows, scale = self.given_rows(), self.x_scaler.scale
        choices = [
            choose_likelihood(own, rows.output(i), settings, Columns(self.inputs, [name], scale))
            for i, (name, own) in enumerate(zip(self.targets, kinds, strict=True))
        ]
        self.likelihoods = [likelihood for likelihood, _ in choices]
        self.trust = torch.stack([trust for _, trust in choices], 1)
        latent = self.latent_y()
        self.y_scaler = Scaler.fit(latent, settings.standardize, targets=True, trust=self.trust)

    def _reweigh(self) -> None:
        if not any(likelihood.weighs() for likelihood in self.likelihoods):
            return
        rows, trusts = self.given_rows(), []
        for i, (own, prior) in enumerate(zip(self.likelihoods, self.priors(), strict=True)):
            twin = Twin(self.posterior.architecture, prior, self.y_scaler.column(i))
            trusts.append(reweigh(own, rows.output(i), self.trust[:, i], twin, self.settings))
        self.trust = torch.stack(trusts, 1)

    def _columns(self) -> Columns:
        return Columns(self.inputs, self.targets, self.x_scaler.scale)

    def _tuning_rows(self) -> Rows:
        return self.scaled_rows()

    def _tune(self, given: Tuning | None, previous: Tuning | None) -> None:
        settings, rows, columns = self._working_settings(), self._tuning_rows(), self._columns()
        tuning = choose_priors(settings, rows, columns, previous=previous, given=given)
        restarts = previous is not self.tuning
        self.tuning = tuning = replace(tuning.of_scales(self.likelihoods), rows=len(self.x))
        if restarts or tuning.kernel != self.posterior.architecture.expression:
            self.posterior = self._new_posterior()
        if settings.prior != "tuned" or given is not None:
            return
        refined, used_all = self._refined(rows, self.priors())
        architecture = self.posterior.architecture
        outputs = tuple(
            replace(old, prior=rescale_periods(architecture, new, columns.input_scale))
            for old, new in zip(tuning.outputs, refined, strict=True)
        )
        tuning_rows = rows.size if used_all else tuning.tuning_rows
        self.tuning = replace(tuning, outputs=outputs, tuning_rows=tuning_rows)

    def _refined(self, rows: Rows, priors: Sequence[Prior]) -> tuple[Sequence[Prior], bool]:
        """The posterior's own priors, and whether it tuned them further on all `rows`."""
        refined = self.posterior.refine(rows, priors)
        return refined, refined is not priors

    def _condition(self, kinds: Sequence[Kinds]) -> None:
        before = [likelihood.weighs() for likelihood in self.likelihoods]
        self._condition_once(kinds)
        # New rows, such as outliers, can make `auto` turn to a likelihood that weighs them.
        turned = any(own.weighs() > was for own, was in zip(self.likelihoods, before, strict=True))
        if turned and self.tuning is not None and len(self.x) > self.tuning.rows:
            self._reweigh()
            self._condition_once(kinds)

    def _condition_once(self, kinds: Sequence[Kinds]) -> None:
        rows, priors = self.scaled_rows(), self.priors()
        self.posterior.condition(rows, priors)
        fitted = self._calibrated(rows, priors, kinds)
        self.likelihoods = fitted or [own.uncalibrated() for own in self.likelihoods]

    def _calibrated(
        self, rows: Rows, priors: Sequence[Prior], kinds: Sequence[Kinds]
    ) -> list[Likelihood]:
        """Each likelihood, fitted to the rows of held-out folds. Empty if nothing is held out."""
        assert self.tuning is not None
        if not self.settings.calibrate or (folds := calibration_folds(rows, self.settings)) is None:
            return []
        held = self.given_rows().take(folds >= 0)
        moments = self.y_scaler.undo_moments(self.posterior.held_out(rows, priors, folds))
        moments = moments._replace(noise=moments.noise / held.weights)
        # Rows that tuning never saw are not flattered by it.
        doubt = 1 + (self.optimism - 1) * self.tuning.rows / rows.size
        doubt *= estimation_factor(len(held.groups.unique()), len(self.inputs))
        likelihoods = []
        for i, own in enumerate(self.likelihoods):
            alike = [kind for kind in kinds[i] if kind.latent is own.latent]
            best = best_likelihood(alike, held.x, held.y[:, i], moments.output(i))
            likelihoods.append(best.widened(float(doubt[i])))
        return likelihoods
