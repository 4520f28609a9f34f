"""Choose each output's prior in the way that the settings ask for."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from torch import Tensor

from proxygp.model.cross_validation import cross_validate
from proxygp.model.tuning import (
    OutputPrior,
    Search,
    Tuning,
    architecture_for,
    finite_or_none,
    is_auto,
    rescale_periods,
)
from proxygp.posteriors import POSTERIORS
from proxygp.priors.architecture import Architecture
from proxygp.proxy.gp import Prior, ProxyGP
from proxygp.proxy.search import search
from proxygp.proxy.tuning import tune, tune_noise
from proxygp.rows import Rows, sample_rows
from proxygp.settings import Settings


class Columns(NamedTuple):
    inputs: Sequence[str]
    targets: Sequence[str]
    input_scale: Tensor  # what each input was divided by


def choose_priors(
    settings: Settings,
    rows: Rows,
    columns: Columns,
    *,
    previous: Tuning | None = None,
    given: Tuning | None = None,
) -> Tuning:
    """For the scaled `rows`. Tuning starts from `previous`, and `given` replaces it.

    `kernel=auto` keeps the previous winner until the rows have doubled since it was chosen.
    """
    scale, known = columns.input_scale, given or previous
    subset = rows.take(sample_rows(rows.size, settings.tune_rows, settings.seed))
    each = [subset.output(i) for i in range(len(columns.targets))]

    def build(expression: str) -> tuple[Architecture, Prior]:
        architecture = architecture_for(replace(settings, kernel=expression), len(columns.inputs))
        fixed = Prior(architecture.fixed_values(), settings.noise_variance)
        return architecture, rescale_periods(architecture, fixed, 1 / scale)

    expression, winner = known.kernel if known else settings.kernel, None
    record = known.search if known else None
    if given is None and _search_is_due(settings, rows.size, previous):
        winner, candidates = search(build, rows, subset, scale, settings)
        expression, record = candidates[0].kernel, Search(rows.size, tuple(candidates))
    architecture, fixed = build(expression)

    priors: Sequence[Prior]
    priors = winner or (known.priors(architecture, scale) if known else [fixed] * len(each))
    if not (given or winner):
        priors = _tuned(architecture, rows, subset, priors, fixed, settings)

    def evidence(prior: Prior, own: Rows) -> float | None:
        if not POSTERIORS[settings.posterior].uses_tuned_prior:
            return None
        gp = ProxyGP(architecture, prior, own.x, own.y[:, 0], own.weights[:, 0])
        return finite_or_none(gp.log_marginal_likelihood())

    outputs = []
    for name, own, prior in zip(columns.targets, each, priors, strict=True):
        before = evidence(fixed, own)
        after = before if prior is fixed else evidence(prior, own)
        outputs.append(
            OutputPrior(name, rescale_periods(architecture, prior, scale), before, after)
        )
    return Tuning(
        architecture.expression,
        settings.prior,
        settings.standardize,
        rows.size,
        subset.size,
        tuple(columns.inputs),
        tuple(outputs),
        record,
    )


def _search_is_due(settings: Settings, rows: int, previous: Tuning | None) -> bool:
    if not is_auto(settings.kernel) or settings.prior != "tuned":
        return False
    if previous is None or previous.search is None:
        return previous is None
    return min(rows, 2 * settings.tune_rows) >= 2 * previous.search.rows


def _tuned(
    architecture: Architecture,
    rows: Rows,
    subset: Rows,
    starts: Sequence[Prior],
    fixed: Prior,
    settings: Settings,
) -> Sequence[Prior]:
    if settings.prior == "tuned":
        return tune(architecture, subset, starts, settings, warm=starts[0] is not fixed).priors
    if settings.prior == "cross_validated":
        return cross_validate(architecture, fixed, rows, settings)
    if not settings.tune_noise:
        return starts
    return [
        tune_noise(architecture, subset.output(i), start, settings.noise_floor)
        for i, start in enumerate(starts)
    ]
