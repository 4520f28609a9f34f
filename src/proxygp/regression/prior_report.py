"""The content of `prior.json`, in both directions."""

import math
from typing import Any

import torch

from proxygp.errors import InputError, about
from proxygp.priors.architecture import OUTPUT_BIAS, Architecture
from proxygp.proxy.gp import Prior
from proxygp.regression.arrays import refuse_reordering
from proxygp.regression.settings import Settings
from proxygp.storage import read_json


def describe_output(prior: Prior, before: float, after: float) -> dict[str, Any]:
    """A likelihood that could not be computed is recorded as None, since JSON has no infinity."""
    values = {key: value.tolist() for key, value in prior.values.items()}
    return {
        "hyperparameters": {key: v[0] if len(v) == 1 else v for key, v in values.items()},
        "noise_variance": prior.noise,
        "log_marginal_likelihood_before": before if math.isfinite(before) else None,
        "log_marginal_likelihood_after": after if math.isfinite(after) else None,
    }


def targets_in(report: dict[str, Any]) -> list[str]:
    return [output["name"] for output in report["outputs"]]


def priors_in(report: dict[str, Any]) -> list[Prior]:
    return [
        Prior(
            {
                key: torch.tensor(value, dtype=torch.float64).reshape(-1)
                for key, value in output["hyperparameters"].items()
            },
            float(output["noise_variance"]),
        )
        for output in report["outputs"]
    ]


def read_priors(settings: Settings, inputs: list[str], targets: list[str]) -> list[Prior] | None:
    """The priors in `settings.prior_file`, if any. They must fit a model of these columns."""
    architecture = settings.architecture(len(inputs))
    if settings.prior_file is None:
        return None
    with about("prior_file"):
        return _read(settings.prior_file, settings, architecture, inputs, targets)


def _read(
    path: str, settings: Settings, architecture: Architecture, inputs: list[str], targets: list[str]
) -> list[Prior]:
    report = read_json(path, "prior file")
    try:
        priors = priors_in(report)
        known_targets = targets_in(report)
        found = {
            "kernel": "".join(report["kernel"].split()),
            "standardize": report["standardize"],
            "the number of inputs": len(report["inputs"]),
            "the number of outputs": len(priors),
        }
    except (KeyError, TypeError, ValueError, AttributeError, RuntimeError):
        raise InputError(f"{path} is not a prior.json written by proxygp.") from None
    wanted = "".join(settings.kernel.split()), settings.standardize, len(inputs), len(targets)
    for (what, theirs), ours in zip(found.items(), wanted, strict=True):
        if theirs != ours:
            raise InputError(
                f"The prior file {path} does not fit: {what} is {theirs} there and {ours} here. "
                "Use the settings and kind of data that it was made with."
            )
    refuse_reordering("The inputs", report["inputs"], inputs)
    refuse_reordering("The targets", known_targets, targets)
    return [_fitted(prior, architecture, path) for prior in priors]


def _fitted(prior: Prior, architecture: Architecture, path: str) -> Prior:
    numbers = torch.cat([*prior.values.values(), torch.tensor([prior.noise]).double()])
    if not (numbers.isfinite() & (numbers > 0)).all():
        raise InputError(f"Every variance and period in the prior file {path} must be positive.")
    sizes = {key: len(setting.value) for key, setting in architecture.settings.items()}
    values = prior.values
    if architecture.output_bias and OUTPUT_BIAS not in values:
        values = values | {OUTPUT_BIAS: torch.tensor([1e-12], dtype=torch.float64)}
    if values.keys() != sizes.keys() or any(len(values[k]) not in (1, n) for k, n in sizes.items()):
        raise InputError(
            f"The prior file {path} has hyperparameters that this model lacks, or lacks some. "
            "Use the prior, ard and output_bias settings that it was made with."
        )
    return Prior({key: values[key].expand(size) for key, size in sizes.items()}, prior.noise)
