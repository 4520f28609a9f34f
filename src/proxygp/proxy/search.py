"""`kernel=auto`: a bounded search over expressions, by the proxy GP's evidence.

An expression is a trend, plus optional finer detail, seasons and terms of single inputs. The search
makes one pass over these parts, and keeps the best form of each.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from proxygp.priors.architecture import Architecture
from proxygp.proxy.gp import Prior, ProxyGP
from proxygp.proxy.seasons import find_seasons, is_series
from proxygp.proxy.tuning import NATS_TOLERANCE, Tuned, target_variance, tune
from proxygp.rows import Rows, sample_rows
from proxygp.runtime import stream
from proxygp.settings import Settings

_SMOOTH, _TWO_SCALES = "cosine(smoothness=2.5)", "erf*erf(scale=0.1)"
_TRENDS = ("erf", "relu", "cosine", _SMOOTH, _TWO_SCALES)
_FINE = ("cosine(smoothness=1.5, scale=0.2)", "cosine(smoothness=0.5, scale=0.2)")
_DETAILS = (*_FINE, "cosine(smoothness=1.5)", "erf(scale=0.1)", "")
_SEASON = "periodic(period={period:.6g}, base=cosine, scale=0.5{dims})"
_ENVELOPES = ("", "*relu(ard=false)", "*cosine(scale=3{dims})")  # steady, growing and drifting
_ADDITIVE = "cosine(smoothness=2.5, dims=[{column}])"

_SCREENING_ROWS, _SCREENING_NATS = 300, 0.1
_MOST_SEASONS, _LEAST_SEASON_NATS = 2, -1.0
_MOST_ADDITIVE, _PROBES = 4, 64
# The evidence is at its maximum, not integrated, so each unit and each period pays for its freedom.
_UNIT_NATS, _PERIOD_NATS = 1.5, 1.5
# In a series, a line with drift gets a head start. Smoother forms fit the past about as well,
# and then carry its last turn into the future with confidence.
_DRIFT_NATS = 6.0

T = TypeVar("T")
Build = Callable[[str], tuple[Architecture, Prior]]
"""Gives an expression's architecture and its untuned prior."""


@dataclass(frozen=True)
class Candidate:
    kernel: str
    rows: int  # only evidence from the same rows can be compared
    evidence: float  # summed over the outputs
    score: float  # the evidence, less what the hyperpriors and the expression's size cost


class _Form(NamedTuple):
    trend: str = _TRENDS[0]
    detail: str = _DETAILS[0]
    seasons: tuple[str, ...] = ()
    additive: tuple[str, ...] = ()

    def __str__(self) -> str:
        return " + ".join(filter(None, (self.trend, self.detail, *self.seasons, *self.additive)))


_SERIES = _Form("leaky_relu(slope=1)", "cosine(smoothness=0.5)")  # a line, and random drift
_RICH = _Form(f"{_TWO_SCALES} + {_SMOOTH}")


def search(
    build: Build, rows: Rows, subset: Rows, input_scale: Tensor, settings: Settings
) -> tuple[tuple[Prior, ...], list[Candidate]]:
    """The winner's priors, and every candidate with the winner first.

    Candidates are screened on part of `subset`. Finalists are tuned on all of it just as a given
    expression is, so the winner gives the same priors when it is pasted back.
    """
    most = max(_SCREENING_ROWS, subset.size // 2)
    few = subset.take(sample_rows(subset.size, most, settings.seed))
    screen = _Contest(build, few, settings, _SCREENING_NATS)
    series = is_series(rows.x.numpy())
    best = _SERIES if series else _Form()
    for terms in _seasonal_terms(rows, input_scale):
        forms = [best._replace(seasons=(*best.seasons, term)) for term in terms]
        if screen.best([best, forms[0]]) != best:
            best = screen.best(forms)
    screen.best([best])

    best = _Form(seasons=best.seasons)
    # A subset is blind to scales that a much larger table shows, so there fine detail must stay.
    details = _FINE if rows.size > 2 * subset.size else _DETAILS
    best = screen.best(best._replace(detail=detail) for detail in details)
    best = screen.best(best._replace(trend=trend) for trend in _TRENDS)
    screen.best([best._replace(detail=details[-1])])
    if rows.x.shape[1] > 1:
        columns = screen.main_inputs(best)[:_MOST_ADDITIVE]
        additive = tuple(_ADDITIVE.format(column=column) for column in sorted(columns))
        screen.best([best._replace(additive=additive)])

    # Slight effects show only on many rows, so the richest form is a finalist without screening.
    rich = str(_RICH._replace(seasons=best.seasons))
    if few.size == subset.size:
        screen.best([rich])
    screened = screen.ranking()
    final = _Contest(build, subset, settings)
    final.best([screened[0].kernel, *([rich] if few.size < subset.size else [])])
    ranking = final.ranking()
    ranking += [c for c in screened if c.kernel not in final.results]
    return final.results[ranking[0].kernel][1].priors, ranking


def first_guess(rows: Rows, input_scale: Tensor) -> str:
    """A plain expression for choices that must precede the search. It needs no tuning to find."""
    seasons = tuple(terms[0] for terms in _seasonal_terms(rows, input_scale))
    form = _SERIES if seasons and is_series(rows.x.numpy()) else _Form(_SMOOTH, "")
    return str(form._replace(seasons=seasons))


def _seasonal_terms(rows: Rows, input_scale: Tensor) -> Iterator[list[str]]:
    """For each likely season, a term for each envelope."""
    for nats, column, period in find_seasons(rows.x.numpy(), rows.y.numpy())[:_MOST_SEASONS]:
        if nats > _LEAST_SEASON_NATS:
            dims = f", dims=[{column}]" if len(input_scale) > 1 else ""
            length = period * float(input_scale[column])
            yield [(_SEASON + envelope).format(period=length, dims=dims) for envelope in _ENVELOPES]


class _Contest:
    """Expressions tuned on the same rows, each of them once."""

    def __init__(
        self, build: Build, rows: Rows, settings: Settings, tolerance: float = NATS_TOLERANCE
    ) -> None:
        self.build, self.rows, self.settings, self.tolerance = build, rows, settings, tolerance
        self.results: dict[str, tuple[Candidate, Tuned]] = {}

    def best(self, forms: Iterable[T]) -> T:
        return max(forms, key=lambda form: self._candidate(str(form)).score)

    def ranking(self) -> list[Candidate]:
        return sorted((c for c, _ in self.results.values()), key=lambda c: -c.score)

    def main_inputs(self, form: _Form) -> list[int]:
        """In order of how much the predictions change when each is shuffled."""
        architecture, (x, y, weights, _) = self.build(str(form))[0], self.rows
        order = torch.randperm(len(x), generator=stream(self.settings.seed, "subset"))
        probes, others = x[order[:_PROBES]], x[order.roll(1)[:_PROBES]]
        effects = x.new_zeros(x.shape[1])
        for i, prior in enumerate(self.results[str(form)][1].priors):
            gp = ProxyGP(architecture, prior, x, y[:, i], weights[:, i])
            usual = gp.moments(probes).mean
            for column in range(x.shape[1]):
                moved = probes.clone()
                moved[:, column] = others[:, column]
                change = gp.moments(moved).mean - usual
                effects[column] += change.square().mean() / target_variance(y[:, i])
        return effects.argsort(descending=True, stable=True).tolist()

    def _candidate(self, expression: str) -> Candidate:
        if expression not in self.results:
            architecture, fixed = self.build(expression)
            starts = [fixed] * self.rows.y.shape[1]
            tuned = tune(architecture, self.rows, starts, self.settings, tolerance=self.tolerance)
            size = _UNIT_NATS * len(architecture.atoms) + _PERIOD_NATS * len(architecture.periods())
            size -= _DRIFT_NATS * expression.startswith(str(_SERIES))
            score = tuned.score - size * len(starts)
            candidate = Candidate(expression, self.rows.size, tuned.evidence, score)
            self.results[expression] = candidate, tuned
        return self.results[expression][0]
