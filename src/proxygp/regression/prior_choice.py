"""Choose each output's prior in the way that the settings ask for."""

from typing import Any

import torch
from torch import Tensor

from proxygp.priors.architecture import Architecture
from proxygp.proxy.gp import Prior, ProxyGP
from proxygp.proxy.tuning import tune, tune_noise
from proxygp.regression.cross_validation import cross_validate
from proxygp.regression.prior_report import describe_output
from proxygp.regression.settings import Settings
from proxygp.runtime import stream


def choose_priors(
    settings: Settings,
    anchors: Tensor,
    x: Tensor,
    y: Tensor,
    input_scale: Tensor,
    previous: list[Prior] | None,
    given: list[Prior] | None,
) -> list[dict[str, Any]]:
    """Each output's prior for the scaled data `x` and `y`, as its entry in `prior.json`.

    A search starts from `previous`, and `given` replaces the search. In both, and in the result,
    periods are in the data's own units.
    """
    architecture = settings.architecture(x.shape[1])
    rows = sample_rows(len(x), settings.tune_rows, settings.seed)
    inputs, targets = x[rows].to(anchors.device), y[rows].to(anchors.device).mT.contiguous()

    def scaled(prior: Prior) -> Prior:
        return rescale_periods(architecture, prior, 1 / input_scale)

    fixed = scaled(Prior(architecture.fixed_values(), settings.noise_variance))
    starts = [scaled(prior) for prior in previous] if previous else [fixed] * len(targets)
    if given is not None:
        priors = [scaled(prior) for prior in given]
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
        priors = cross_validate(architecture, fixed, anchors, x, y, settings)
    elif settings.tune_noise:
        priors = [
            tune_noise(architecture, inputs, target, start, noise_floor=settings.noise_floor)
            for target, start in zip(targets, starts, strict=True)
        ]
    else:
        priors = starts

    entries = []
    for target, prior in zip(targets, priors, strict=True):
        before = ProxyGP(architecture, fixed, inputs, target).log_marginal_likelihood()
        after = before
        if prior is not fixed:
            after = ProxyGP(architecture, prior, inputs, target).log_marginal_likelihood()
        in_data_units = rescale_periods(architecture, prior, input_scale)
        entries.append(describe_output(in_data_units, before, after))
    return entries


def sample_rows(rows: int, most: int, seed: int) -> Tensor:
    """Every row, or a seeded random subset of `most`."""
    return torch.randperm(rows, generator=stream(seed, "subset"))[:most].sort().values


def rescale_periods(architecture: Architecture, prior: Prior, factors: Tensor) -> Prior:
    periods = {
        key: prior.values[key] * factors[list(dims)] for key, dims in architecture.periods().items()
    }
    return Prior(prior.values | periods, prior.noise)
