"""Builds a `Regressor` from the config."""

import re
from collections.abc import Callable
from functools import reduce

from proxygp.cli.job import Job
from proxygp.cli.schemas import ModelConfig
from proxygp.errors import InputError
from proxygp.regression.regressor import Regressor

# The config key of each of the regressor's parameters.
_KEYS = {
    "kernel": "kernel.expression",
    "prior": "prior.name",
    "tune_rows": "prior.rows",
    "prior_file": "prior.file",
    **{name: name for name in ("seed", "device", "standardize")},
    **{
        name: f"bnn.{name}"
        for name in ("width", "members", "max_steps", "tolerance", "calibrate", "compiled")
    },
    **{
        name: f"prior.{name}"
        for name in ("ard", "hyperpriors", "output_bias", "retune", "tune_noise", "folds")
    },
    **{name: f"prior.{name}" for name in ("hyperprior_slack", "noise_variance", "noise_floor")},
}


def build_regressor(config: ModelConfig, job: Job) -> Regressor:
    regressor = Regressor().set_params(
        **{name: reduce(getattr, key.split("."), config) for name, key in _KEYS.items()}
    )
    if config.prior.file is not None:
        regressor.prior_file = job.path(config.prior.file)
    run_check(regressor.checked_settings)
    return regressor


def run_check(check: Callable[..., object], *arguments: object) -> None:
    """Run one of the regressor's checks, so that a bad setting is refused under its config key."""
    try:
        check(*arguments)
    except InputError as error:
        message = re.sub(r"^\w+", lambda name: _KEYS.get(name[0], name[0]), str(error))
        raise InputError(message) from None
