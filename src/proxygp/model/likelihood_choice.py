"""Which likelihood suits a target, and how far it trusts each row.

Both are judged by the proxy GP's leave-one-out predictions, which cost one factorisation.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from proxygp.likelihoods import Likelihood
from proxygp.likelihoods.amounts import Amounts
from proxygp.likelihoods.base import log_density
from proxygp.likelihoods.counts import Counts
from proxygp.likelihoods.gaussian import Gaussian
from proxygp.model.prior_choice import Columns, choose_priors
from proxygp.model.repeats import settings_of
from proxygp.model.scaling import Scaler
from proxygp.model.tuning import architecture_for, is_auto
from proxygp.priors.architecture import Architecture
from proxygp.proxy.gp import Prior, ProxyGP
from proxygp.proxy.search import first_guess
from proxygp.rows import Moments, Rows, sample_rows
from proxygp.settings import Settings

Kinds = Sequence[type[Likelihood]]

_LEAST_ROWS = 10
_TRIAL_ROWS = 300
_ROUNDS = 8
_WORTHWHILE_NATS = 2.0
_HOPELESS_NATS = 10.0
_NATS_PER_ROW_FOR_TUNING = 0.12
_NEGLIGIBLE_LOG_CHANGE = 0.3


class Twin(NamedTuple):
    """One target's proxy GP, less its rows."""

    architecture: Architecture
    prior: Prior
    scaler: Scaler


class Trial(NamedTuple):
    """One likelihood on a sample of the rows, under one set of weights."""

    score: float
    likelihood: Likelihood
    trust: Tensor
    fit: "_Fit"


class _Fit(NamedTuple):
    held_out: Moments  # latent, at each row of the sample
    moments: Callable[[Rows], Moments]  # at other rows


def best_likelihood(kinds: Kinds, x: Tensor, y: Tensor, held_out: Moments) -> Likelihood:
    fits = [kind().fitted(x, y, held_out) for kind in kinds]
    return fits[0] if len(fits) == 1 else max(fits, key=lambda fit: _score(fit, x, y, held_out))


def choose_likelihood(
    kinds: Kinds, rows: Rows, settings: Settings, columns: Columns
) -> tuple[Likelihood, Tensor]:
    """For scaled inputs and one target in its own units. Also gives tuning's trust in rows."""
    even = torch.ones_like(rows.y[:, 0])
    kinds = [kind for kind in kinds if kind.suits(rows.y[:, 0])] or kinds
    has_shape = kinds[0].weighs() or kinds[0]().parameters() > Gaussian().parameters()
    if rows.size < _LEAST_ROWS or (len(kinds) == 1 and not has_shape):
        return (kinds[0] if len(kinds) == 1 else Gaussian)(), even
    # The search for a kernel needs the likelihood first.
    kernel = first_guess(rows, columns.input_scale) if is_auto(settings.kernel) else settings.kernel
    method = "default" if settings.prior == "default" else "tuned"
    settings = replace(
        settings, kernel=kernel, prior=method, tune_rows=min(settings.tune_rows, _TRIAL_ROWS)
    )
    architecture = architecture_for(settings, len(columns.inputs))

    def tuned(known: Rows) -> Twin:
        scaler = Scaler.fit(known.y, settings.standardize, targets=True, trust=known.weights)
        tuning = choose_priors(settings, known._replace(y=scaler.apply(known.y)), columns)
        return Twin(architecture, tuning.priors(architecture, columns.input_scale)[0], scaler)

    judge = _Judge(rows, tuned, settings)
    # Likelihoods with one latent scale share their first fit.
    by_scale = {kind.latent: kind for kind in kinds}
    fits = {latent: judge.fit(kind, even[judge.index]) for latent, kind in by_scale.items()}
    trials = [judge.trial(kind, even[judge.index], fits[kind.latent]) for kind in kinds]
    cutoff = max(trial.score for trial in trials) - _HOPELESS_NATS
    pairs = ((trial, judge.improved(trial)) for trial in trials if trial.score >= cutoff)
    first, best = max(pairs, key=lambda pair: pair[1].score)
    # Mild weights may only reflect detail that this prior lacks, and would hide it from tuning.
    needed = best.score - first.score > _NATS_PER_ROW_FOR_TUNING * len(judge.index)
    return best.likelihood, judge.trust_in_all(best) if needed else even


def reweigh(
    likelihood: Likelihood, rows: Rows, trust: Tensor, twin: Twin, settings: Settings
) -> Tensor:
    """The trust in each row under a prior that is already chosen, starting from `trust`."""
    if rows.size < _LEAST_ROWS or not likelihood.weighs():
        return trust
    judge, kind = _Judge(rows, lambda known: twin, settings), type(likelihood)
    start = trust[judge.index]
    return judge.trust_in_all(judge.improved(judge.trial(kind, start, judge.fit(kind, start))))


class _Judge:
    def __init__(self, rows: Rows, twin_of: Callable[[Rows], Twin], settings: Settings) -> None:
        # One reading of each setting, since its repeats would give a held-out row away.
        distinct = torch.arange(rows.size)
        if (repeats := settings_of(rows.x)) is not None:
            distinct = torch.from_numpy(np.unique(repeats.numpy(), return_index=True)[1])
        self.index = distinct[sample_rows(len(distinct), 2 * settings.tune_rows, settings.seed)]
        self.rows, self.sample, self.twin_of = rows, rows.take(self.index), twin_of

    def fit(self, kind: type[Likelihood], trust: Tensor) -> _Fit:
        x, y, weights, _ = sample = self.sample
        sample = sample._replace(y=kind.latent(y), weights=weights * trust[:, None])
        architecture, prior, scaler = self.twin_of(sample)
        gp = ProxyGP(architecture, prior, x, scaler.apply(sample.y)[:, 0], sample.weights[:, 0])

        def latent(moments: Moments, rows: Rows) -> Moments:
            return scaler.undo_moments(moments._replace(noise=moments.noise / rows.weights[:, 0]))

        held_out = latent(gp.leave_one_out(), self.sample)
        return _Fit(held_out, lambda rows: latent(gp.moments(rows.x), rows))

    def trial(self, kind: type[Likelihood], trust: Tensor, fit: _Fit) -> Trial:
        scored = self.sample.x, self.sample.y[:, 0], fit.held_out
        likelihood = kind().fitted(*scored)
        return Trial(_score(likelihood, *scored), likelihood, trust, fit)

    def improved(self, best: Trial) -> Trial:
        """Weigh the rows and fit again, for as long as that improves the held-out score."""
        kind, x, y = type(best.likelihood), self.sample.x, self.sample.y
        for _ in range(_ROUNDS):
            trust = best.likelihood.weights(x, y[:, 0], best.fit.held_out)
            if (trust / best.trust).log().abs().max() < _NEGLIGIBLE_LOG_CHANGE:
                break
            trial = self.trial(kind, trust, self.fit(kind, trust))
            if not trial.score > best.score + _WORTHWHILE_NATS:
                break
            best = trial
        return best

    def trust_in_all(self, trial: Trial) -> Tensor:
        trust = torch.ones_like(self.rows.y[:, 0])
        if (trial.trust != 1).any():
            outside = torch.ones_like(trust, dtype=torch.bool).index_fill(0, self.index, False)
            others = self.rows.take(outside)
            trust[self.index] = trial.trust
            moments = trial.fit.moments(others)
            trust[outside] = trial.likelihood.weights(others.x, others.y[:, 0], moments)
        return trust


def _score(likelihood: Likelihood, x: Tensor, y: Tensor, held_out: Moments) -> float:
    """The log score in y's units, less a nat for each parameter fitted to these same rows."""
    distribution = likelihood.distribution(likelihood.calibrated(x, held_out))
    logs = log_density(distribution, y)
    # Densities compete with probabilities as the mass of a bin: a unit, or the step between values.
    if (whole := Counts.admits(y).all()) or (Amounts.admits(y).all() and Amounts.suits(y)):
        half = 0.5 if whole else float(y.unique().diff().min()) / 2
        mass = torch.as_tensor(
            distribution.cdf(y.numpy() + half) - distribution.cdf(y.numpy() - half)
        )
        logs = mass.log().where(mass > 1e-10, (logs + math.log(2 * half)).clamp_max(0))
    total = float(logs.nan_to_num(-1e6, neginf=-1e6).sum())
    return total - likelihood.parameters() + likelihood.head_start
