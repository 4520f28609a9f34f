"""Choose each output's prior in the way that the settings ask for."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from proxygp.model.cross_validation import cross_validate
from proxygp.model.tuning import (
    OutputPrior,
    Tuning,
    architecture_for,
    finite_or_none,
    rescale_periods,
)
from proxygp.proxy.gp import Prior, ProxyGP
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
    """For the scaled `rows`. A search starts from `previous`, and `given` replaces the search."""
    architecture, scale = architecture_for(settings, len(columns.inputs)), columns.input_scale
    subset = rows.take(sample_rows(rows.size, settings.tune_rows, settings.seed))
    each = [subset.output(i) for i in range(len(columns.targets))]

    fixed = Prior(architecture.fixed_values(), settings.noise_variance)
    fixed = rescale_periods(architecture, fixed, 1 / scale)
    starts = previous.priors(architecture, scale) if previous else [fixed] * len(each)
    priors: Sequence[Prior] = starts
    if given is not None:
        priors = given.priors(architecture, scale)
    elif settings.prior == "tuned":
        priors = tune(architecture, subset, starts, settings, warm=bool(previous)).priors
    elif settings.prior == "cross_validated":
        priors = cross_validate(architecture, fixed, rows, settings)
    elif settings.tune_noise:
        priors = [
            tune_noise(architecture, own, start, settings.noise_floor)
            for own, start in zip(each, starts, strict=True)
        ]

    def evidence(prior: Prior, own: Rows) -> float | None:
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
    )
