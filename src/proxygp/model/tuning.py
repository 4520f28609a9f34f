"""The architecture that the settings name, its chosen prior, and their form in `prior.json`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from proxygp.errors import InputError, SettingError, about
from proxygp.imports import named
from proxygp.likelihoods import Likelihood
from proxygp.posteriors import POSTERIORS
from proxygp.priors.architecture import Architecture
from proxygp.priors.modules import Form, ModuleArchitecture
from proxygp.priors.units.base import AUTO
from proxygp.proxy.gp import Prior
from proxygp.proxy.search import Candidate
from proxygp.runtime import stream_seed
from proxygp.settings import Settings


@dataclass(frozen=True)
class OutputPrior:
    """Evidence is a log marginal likelihood, or None if it overflowed or no prior is used."""

    name: str
    prior: Prior  # with periods in the data's own units
    evidence_before: float | None
    evidence_after: float | None
    transform: str | None = None  # the likelihood whose latent scale the prior describes


@dataclass(frozen=True)
class Tuning:
    kernel: str
    method: str
    standardize: bool
    rows: int
    tuning_rows: int
    inputs: tuple[str, ...]
    outputs: tuple[OutputPrior, ...]
    candidates: tuple[Candidate, ...] = ()  # what `kernel=auto` tried, with the winner first
    search_rows: int = 0  # that there were at the time

    def priors(self, architecture: Architecture, input_scale: Tensor) -> list[Prior]:
        """With periods in the units of the scaled inputs."""
        return [rescale_periods(architecture, o.prior, 1 / input_scale) for o in self.outputs]

    def of_scales(self, likelihoods: Sequence[Likelihood]) -> "Tuning":
        pairs = zip(self.outputs, likelihoods, strict=True)
        outputs = tuple(replace(output, transform=own.transform()) for output, own in pairs)
        return replace(self, outputs=outputs)

    def report(self) -> dict[str, Any]:
        report = {
            "kernel": self.kernel,
            "prior": self.method,
            "standardize": self.standardize,
            "rows": self.rows,
            "tuning_rows": self.tuning_rows,
            "inputs": list(self.inputs),
            "outputs": [_entry(output) for output in self.outputs],
        }
        if self.candidates:
            report |= {"search_rows": self.search_rows, "search": [*map(asdict, self.candidates)]}
        return report

    @classmethod
    def from_report(cls, report: dict[str, Any]) -> "Tuning":
        entries = report["outputs"]  # those that are learned as one output are copies
        once = {entry.get("learned_as", place): entry for place, entry in enumerate(entries)}
        outputs = tuple(map(_output, once.values()))
        keys = "kernel", "prior", "standardize", "rows", "tuning_rows"
        kernel, method, standardize, rows, tuning_rows = (report[key] for key in keys)
        inputs, searched = tuple(report["inputs"]), report.get("search_rows", 0)
        tried = tuple(Candidate(**each) for each in report.get("search", ()))
        return cls(kernel, method, standardize, rows, tuning_rows, inputs, outputs, tried, searched)


def is_auto(expression: str) -> bool:
    return expression.strip() == AUTO


def architecture_for(settings: Settings, inputs: int, tuning: Tuning | None = None) -> Architecture:
    """Only a tuned prior has per-input variances and an output bias added to it.

    Until `kernel=auto` has a `tuning`, and for a posterior that takes none, it is the default.
    """
    if isinstance(settings.module, Architecture):
        return settings.module
    tuned = settings.prior == "tuned"
    expression = tuning.kernel if tuning else settings.kernel
    if is_auto(expression):
        if not tuned and POSTERIORS[settings.posterior].uses_tuned_prior:
            raise SettingError(
                "kernel",
                f"={AUTO} compares expressions by their tuned evidence, so it cannot go with "
                f"prior={settings.prior}. Use prior=tuned, or give an expression such as erf.",
            )
        expression = Settings.kernel
    with about("kernel"):
        return Architecture(
            expression,
            inputs,
            ard=tuned and settings.ard,
            output_bias=tuned and settings.output_bias,
        )


def rescale_periods(architecture: Architecture, prior: Prior, factors: Tensor) -> Prior:
    periods = {
        key: prior.values[key] * factors[list(dims)] for key, dims in architecture.periods().items()
    }
    return Prior(prior.values | periods, prior.noise)


def _entry(output: OutputPrior) -> dict[str, Any]:
    values = {key: value.tolist() for key, value in output.prior.values.items()}
    return {
        "name": output.name,
        **({"transform": output.transform} if output.transform else {}),
        "hyperparameters": {key: v[0] if len(v) == 1 else v for key, v in values.items()},
        "noise_variance": output.prior.noise,
        "log_marginal_likelihood_before": output.evidence_before,
        "log_marginal_likelihood_after": output.evidence_after,
    }


def _output(entry: dict[str, Any]) -> OutputPrior:
    values = {
        key: torch.tensor(value, dtype=torch.float64).reshape(-1)
        for key, value in entry["hyperparameters"].items()
    }
    before, after = (entry.get(f"log_marginal_likelihood_{when}") for when in ("before", "after"))
    name = entry.get("learned_as", entry["name"])
    prior = Prior(values, float(entry["noise_variance"]))
    return OutputPrior(name, prior, before, after, entry.get("transform"))


def refuse_reordering(what: str, known: Sequence[str], given: Sequence[str]) -> None:
    """Columns are matched by position, so a known name in another place is a mistake."""
    if any(name != old and name in known for name, old in zip(given, known, strict=True)):
        raise InputError(f"{what} must keep the order {list(known)}, and are {list(given)}.")


def module_architecture(
    settings: Settings, inputs: int, outputs: int, form: Form
) -> ModuleArchitecture | None:
    if (module := settings.module) is None:
        return None
    if not POSTERIORS[settings.posterior].takes_modules:
        raise SettingError(
            "posterior", f"={settings.posterior} cannot train a module. Use posterior=anchored."
        )
    with about("module"):
        module = named(module) if isinstance(module, str) else module
        if not isinstance(module, nn.Module):
            module = _built(module, inputs, outputs, settings.seed)
        ard = settings.ard and settings.prior == "tuned"
        architecture = ModuleArchitecture(module, inputs, form, ard=ard, seed=settings.seed)
        if architecture.outputs != outputs:
            raise InputError(
                f"Its final layer has {architecture.outputs} outputs, and there are {outputs} to "
                f"learn. Give it {outputs}."
            )
    return architecture


def with_module(settings: Settings, module: ModuleArchitecture | None) -> Settings:
    """A module's outputs share its trunk. Its width sets the rate at which it can be trained."""
    if module is None:
        return settings
    fan_ins = (own.shape[1:].numel() for own in module.weights.values() if own.is_matrix)
    shared = settings.shared or module.outputs > 1
    return replace(settings, module=module, shared=shared, width=max(*fan_ins, 16))


def _built(build: object, inputs: int, outputs: int, seed: int) -> nn.Module:
    """Seeded, since the function may draw buffers or frozen weights."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(stream_seed(seed, "module"))
        try:
            return build(inputs, outputs)  # type: ignore[operator]
        except Exception as error:  # anything can go wrong in a user's function
            raise InputError(
                f"It must be a module, or a function from the numbers of inputs and outputs to "
                f"one. Calling it with ({inputs}, {outputs}) gave {type(error).__name__}: {error}"
            ) from error
