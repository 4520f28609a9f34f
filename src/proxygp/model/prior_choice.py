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
    inputs, targets = subset.x, subset.y.mT.contiguous()

    fixed = Prior(architecture.fixed_values(), settings.noise_variance)
    fixed = rescale_periods(architecture, fixed, 1 / scale)
    starts = previous.priors(architecture, scale) if previous else [fixed] * len(targets)
    if given is not None:
        priors = given.priors(architecture, scale)
    elif settings.prior == "tuned":
        priors = [
            tune(
                architecture,
                inputs,
                target,
                start,
                hyperpriors=settings.hyperpriors,
                noise_floor=settings.noise_floor,
                slack=settings.hyperprior_slack,
                warm=bool(previous),
            )
            for target, start in zip(targets, starts, strict=True)
        ]
    elif settings.prior == "cross_validated":
        priors = cross_validate(architecture, fixed, rows, settings)
    elif settings.tune_noise:
        priors = [
            tune_noise(architecture, inputs, target, start, noise_floor=settings.noise_floor)
            for target, start in zip(targets, starts, strict=True)
        ]
    else:
        priors = starts

    outputs = []
    for name, target, prior in zip(columns.targets, targets, priors, strict=True):
        before = ProxyGP(architecture, fixed, inputs, target).log_marginal_likelihood()
        after = before
        if prior is not fixed:
            after = ProxyGP(architecture, prior, inputs, target).log_marginal_likelihood()
        in_data_units = rescale_periods(architecture, prior, scale)
        outputs.append(OutputPrior(name, in_data_units, *map(finite_or_none, (before, after))))
    return Tuning(
        architecture.expression,
        settings.prior,
        settings.standardize,
        rows.size,
        subset.size,
        tuple(columns.inputs),
        tuple(outputs),
    )
