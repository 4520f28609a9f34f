"""Which likelihood suits a target, and how far it trusts each row.

Both are judged by the proxy GP's leave-one-out predictions, which cost one factorisation.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from proxygp.likelihoods import Likelihood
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
_NEGLIGIBLE_LOG_CHANGE = 0.3


class Twin(NamedTuple):
    """One target's proxy GP, less its rows."""

    architecture: Architecture
    prior: Prior
    scaler: Scaler


class Trial(NamedTuple):
    score: float
    likelihood: Likelihood
    trust: Tensor  # [rows]
    moments: Moments  # latent, at every row, without its own help


def best_likelihood(kinds: Kinds, x: Tensor, y: Tensor, held_out: Moments) -> Likelihood:
    fits = [kind().fitted(x, y, held_out) for kind in kinds]
    return fits[0] if len(fits) == 1 else max(fits, key=lambda fit: _score(fit, x, y, held_out))


def choose_likelihood(
    kinds: Kinds, rows: Rows, settings: Settings, columns: Columns
) -> tuple[Likelihood, Tensor]:
    """For scaled inputs and one target in its own units. Also gives the trust in each row."""
    even = torch.ones_like(rows.y[:, 0])
    if rows.size < _LEAST_ROWS or (len(kinds) == 1 and not kinds[0].weighs()):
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
        return Twin(architecture, *tuning.priors(architecture, columns.input_scale), scaler)

    judge = _Judge(rows, tuned, settings)
    # Likelihoods with one latent scale share their first fit.
    by_scale = {kind.latent: kind for kind in kinds}
    first = {latent: judge.moments(kind, even) for latent, kind in by_scale.items()}
    trials = [judge.trial(kind, even, first[kind.latent]) for kind in kinds]
    cutoff = max(trial.score for trial in trials) - _HOPELESS_NATS
    best = max((judge.improved(t) for t in trials if t.score >= cutoff), key=lambda t: t.score)
    return best.likelihood, best.trust


def reweigh(
    likelihood: Likelihood, rows: Rows, trust: Tensor, twin: Twin, settings: Settings
) -> Tensor:
    """The trust in each row under a prior that is already chosen, starting from `trust`."""
    if rows.size < _LEAST_ROWS or not likelihood.weighs():
        return trust
    judge, kind = _Judge(rows, lambda known: twin, settings), type(likelihood)
    trial = judge.trial(kind, trust, judge.moments(kind, trust))
    # The score sees a sample of the rows, and may miss the new ones that most need their weight.
    if (trust != 1).any():
        trust = judge.weights(trial)
        trial = judge.trial(kind, trust, judge.moments(kind, trust))
    return judge.improved(trial).trust


class _Judge:
    def __init__(self, rows: Rows, twin_of: Callable[[Rows], Twin], settings: Settings) -> None:
        self.rows, self.twin_of = rows, twin_of
        # One reading of each setting, since its repeats would give a held-out row away.
        distinct = torch.arange(rows.size)
        if (repeats := settings_of(rows.x)) is not None:
            distinct = torch.from_numpy(np.unique(repeats.numpy(), return_index=True)[1])
        self.tuning_rows = distinct[sample_rows(len(distinct), settings.tune_rows, settings.seed)]
        self.known = distinct[sample_rows(len(distinct), 2 * settings.tune_rows, settings.seed)]
        self.others = torch.ones(rows.size, dtype=torch.bool).index_fill(0, self.known, False)

    def moments(self, kind: type[Likelihood], trust: Tensor) -> Moments:
        rows = self.rows
        rows = rows._replace(y=kind.latent(rows.y), weights=rows.weights * trust[:, None])
        architecture, prior, scaler = self.twin_of(rows.take(self.tuning_rows))
        x, y, weights, _ = rows.take(self.known)
        gp = ProxyGP(architecture, prior, x, scaler.apply(y)[:, 0], weights[:, 0])
        mean, variance = torch.empty_like(trust), torch.empty_like(trust)
        mean[self.others], variance[self.others], _ = gp.moments(rows.x[self.others])
        mean[self.known], variance[self.known], _ = gp.leave_one_out()
        return scaler.undo_moments(Moments(mean, variance, prior.noise / self.rows.weights[:, 0]))

    def trial(self, kind: type[Likelihood], trust: Tensor, moments: Moments) -> Trial:
        sample = self.rows.x[self.known], self.rows.y[self.known, 0], moments.take(self.known)
        likelihood = kind().fitted(*sample)
        return Trial(_score(likelihood, *sample), likelihood, trust, moments)

    def weights(self, trial: Trial) -> Tensor:
        return trial.likelihood.weights(self.rows.x, self.rows.y[:, 0], trial.moments)

    def improved(self, best: Trial) -> Trial:
        """Weigh the rows and fit again, for as long as that improves the held-out score."""
        kind = type(best.likelihood)
        for _ in range(_ROUNDS):
            trust = self.weights(best)
            if (trust / best.trust).log().abs().max() < _NEGLIGIBLE_LOG_CHANGE:
                break
            trial = self.trial(kind, trust, self.moments(kind, trust))
            if not trial.score > best.score + _WORTHWHILE_NATS:
                break
            best = trial
        return best


def _score(likelihood: Likelihood, x: Tensor, y: Tensor, held_out: Moments) -> float:
    """The log score in y's units, less a nat for each parameter fitted to these same rows."""
    distribution = likelihood.distribution(likelihood.calibrated(x, held_out))
    logs = log_density(distribution, y)
    if Counts.admits(y).all():  # densities compete with probabilities as the mass of a unit bin
        mass = torch.as_tensor(
            distribution.cdf(y.numpy() + 0.5) - distribution.cdf(y.numpy() - 0.5)
        )
        logs = mass.log().where(mass > 1e-10, logs.clamp_max(0))
    total = float(logs.nan_to_num(-1e6, neginf=-1e6).sum())
    return total - likelihood.parameters() + likelihood.head_start
