"""Every setting of a model, declared once and free of torch.

The estimators' parameters and their help, Hydra's schema and the checks all derive from this.
"""

import os
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np

from proxygp import checks
from proxygp.checks import flag, positive, text, whole_number
from proxygp.errors import InputError, SettingError

PRIORS = ("tuned", "default", "cross_validated")
MAX_TUNE_ROWS = 4000
MODULE = "module"  # the kernel's name, where a user's module is the architecture

Check = Callable[[str, Any], None]


class Setting(NamedTuple):
    key: str | None  # in the commands' config
    check: Check
    meaning: str
    may_change: bool = False  # between `fit` and `partial_fit`


def _optional(check: Check) -> Check:
    return lambda name, value: None if value is None else check(name, value)


def _module(name: str, value: Any) -> None:
    if not (value is None or callable(value)):
        text(name, value)


_seed = partial(whole_number, least=0, most=checks.MAX_SEED)
_prior = partial(checks.one_of, allowed=PRIORS)
_share = partial(positive, below=1)
_fraction = partial(checks.number, most=1)
_rows = partial(whole_number, least=2, most=MAX_TUNE_ROWS)
_folds = partial(whole_number, least=2, most=20)


# What `Regressor.auto()` and `preset=auto` change.
AUTO: dict[str, Any] = {"kernel": "auto", "posterior": "stacked", "likelihood": "auto"}


# fmt: off
@dataclass(repr=False, eq=False)
class Settings:
    kernel: Annotated[Any, Setting("kernel.expression", text,
        'An expression such as "relu*periodic", an architecture, a module or "auto".')] = "erf"
    prior: Annotated[str, Setting("prior.name", _prior,
        "tuned, default (the expression's fixed variances) or cross_validated.")] = "tuned"
    seed: Annotated[int, Setting("seed", _seed,
        "Fixes the anchors, the folds and the tuning subset.")] = 0
    _: KW_ONLY
    module: Annotated[Any, Setting("kernel.module", _module,
        "In place of kernel: a function (inputs, outputs) -> nn.Module, or its name.")] = None
    posterior: Annotated[str, Setting("posterior", text,
        "anchored, gp, deep_ensemble, stacked, or a class's dotted name.")] = "anchored"
    likelihood: Annotated[str, Setting("likelihood", text,
        "gaussian, student_t, heteroscedastic, lognormal, counts, amounts or auto.")] = "gaussian"
    random_state: Annotated[int | None, Setting(None, _optional(_seed),
        "scikit-learn's name for seed. It wins unless it is None.")] = None
    width: Annotated[int, Setting("bnn.width", whole_number,
        "Hidden units per layer.")] = 50
    members: Annotated[int, Setting("bnn.members", whole_number,
        "Networks per target, or sample paths.")] = 5
    shared: Annotated[bool, Setting("bnn.shared", flag,
        "One trunk, and one set of hidden variances, for all targets.")] = False
    device: Annotated[str, Setting("device", text,
        "auto, cpu, cuda or cuda:N.")] = "auto"
    standardize: Annotated[bool, Setting("standardize", flag,
        "Scale inputs and targets to zero mean and unit variance.")] = True
    ard: Annotated[bool, Setting("prior.ard", flag,
        "Tuned prior: a weight variance per input.")] = True
    hyperpriors: Annotated[bool, Setting("prior.hyperpriors", flag,
        "Tuned prior: weak log-normal hyperpriors.", True)] = True
    hyperprior_slack: Annotated[float, Setting("prior.hyperprior_slack", positive,
        "How many times wider the hyperpriors are towards smoother functions.", True)] = 4.0
    noise_slack: Annotated[float, Setting("prior.noise_slack", positive,
        "How many times wider the noise's hyperprior is towards less noise.", True)] = 1.0
    output_bias: Annotated[bool, Setting("prior.output_bias", flag,
        "Tuned prior: a constant term.")] = True
    retune: Annotated[bool, Setting("prior.retune", flag,
        "Scale and choose the prior again once the rows have grown by a quarter.", True)] = False
    tune_noise: Annotated[bool, Setting("prior.tune_noise", flag,
        "Default prior: tune the noise alone.", True)] = False
    noise_variance: Annotated[float, Setting("prior.noise_variance", positive,
        "Default prior: the fixed noise.", True)] = 0.01
    noise_floor: Annotated[float, Setting("prior.noise_floor", _share,
        "The least tuned noise, as a share of the target's variance.", True)] = 1e-4
    tune_rows: Annotated[int, Setting("prior.rows", _rows,
        "The most rows that the exact proxy GP is tuned on.", True)] = 600
    prior_file: Annotated[str | None, Setting("prior.file", _optional(text),
        "An earlier prior.json, to use in place of the first tuning.", True)] = None
    calibrate: Annotated[bool, Setting("bnn.calibrate", flag,
        "Scale the intervals to fit held-out residuals.", True)] = True
    folds: Annotated[int, Setting("prior.folds", _folds,
        "For calibration and cross-validation.")] = 5
    max_steps: Annotated[int, Setting("bnn.max_steps", whole_number,
        "The most optimiser steps in one fit. Minibatch fits take them all.", True)] = 1000
    tolerance: Annotated[float, Setting("bnn.tolerance", _fraction,
        "Training stops when 50 steps lower the loss by less than this fraction.", True)] = 0.003
    compiled: Annotated[bool, Setting("bnn.compiled", flag,
        "Use the C++ fast path where there is one.")] = True
# fmt: on


DECLARED: dict[str, Setting] = {
    name: hint.__metadata__[0] for name, hint in Settings.__annotations__.items() if name != "_"
}
CONFIG_KEYS = {name: setting.key for name, setting in DECLARED.items() if setting.key}


def checked(given: Settings) -> Settings:
    """A copy in plain types, which can be stored. A bad value is refused by name."""
    values = {name: checks.plain(getattr(given, name)) for name in DECLARED}
    values["kernel"] = getattr(given.kernel, "expression", values["kernel"])
    if callable(given.kernel):
        values["module"] = given.kernel
    if values["module"] is not None:
        values["kernel"] = MODULE
    values["device"] = str(given.device)
    if isinstance(given.prior_file, os.PathLike):
        values["prior_file"] = os.fspath(given.prior_file)
    if isinstance(given.random_state, np.random.RandomState):
        values["random_state"] = int(given.random_state.randint(2**31))
    for name, value in values.items():
        DECLARED[name].check(name, value)
    if values["random_state"] is not None:
        values["seed"] = values["random_state"]
    return Settings(**values)


def stored(settings: Settings) -> dict[str, Any]:
    """As plain data. A file holds no code, so it only notes that there was a module."""
    values = {name: getattr(settings, name) for name in DECLARED}
    return values | {"module": MODULE} if callable(settings.module) else values


def restored(values: dict[str, Any], module: Any = None) -> Settings:
    """From what `stored` gave, and the module again. A name in a file is never imported."""
    if (was := values.get("module")) is not None and module is None:
        name = "package.function" if was == MODULE else was
        raise InputError(
            "This was fitted with your own module, and a file holds no code. Pass it again: "
            f"load(path, module=net) in Python, or kernel.module={name} to a command."
        )
    if was is None and module is not None:
        raise InputError("This was fitted without a module of your own. Load it without one.")
    return Settings(**values | {"module": module})


def refuse_changes(before: Settings, now: Settings) -> None:
    """Unless a model that was fitted under `before` can continue under `now`."""
    for name, setting in DECLARED.items():
        if not setting.may_change and getattr(before, name) != getattr(now, name):
            raise SettingError(name, " has changed since fit. Set it back, or call fit again.")


def described() -> str:
    """The `Args:` section of an estimator's docstring."""
    return "Args:\n" + "".join(f"    {name}: {s.meaning}\n" for name, s in DECLARED.items())
