"""The outcome of choosing a prior, and its form in `prior.json`."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch
from torch import Tensor

from proxygp.errors import InputError, SettingError, about
from proxygp.likelihoods import Likelihood
from proxygp.posteriors import POSTERIORS
from proxygp.priors.architecture import Architecture
from proxygp.priors.registry import AUTO
from proxygp.proxy.gp import Prior
from proxygp.proxy.search import Candidate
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
class Search:
    """What `kernel=auto` tried, with the winner first."""

    rows: int  # that there were at the time
    candidates: tuple[Candidate, ...]


@dataclass(frozen=True)
class Tuning:
    kernel: str
    method: str
    standardize: bool
    rows: int
    tuning_rows: int
    inputs: tuple[str, ...]
    outputs: tuple[OutputPrior, ...]
    search: Search | None = None

    def priors(self, architecture: Architecture, input_scale: Tensor) -> list[Prior]:
        """With periods in the units of the scaled inputs."""
        return [rescale_periods(architecture, o.prior, 1 / input_scale) for o in self.outputs]

    def of_scales(self, likelihoods: Sequence[Likelihood]) -> "Tuning":
        pairs = zip(self.outputs, likelihoods, strict=True)
        outputs = tuple(replace(output, transform=own.transform()) for output, own in pairs)
        return replace(self, outputs=outputs)

    def report(self) -> dict[str, Any]:
        return {
            "kernel": self.kernel,
            "prior": self.method,
            "standardize": self.standardize,
            "rows": self.rows,
            "tuning_rows": self.tuning_rows,
            "inputs": list(self.inputs),
            "outputs": [_entry(output) for output in self.outputs],
            **(_search_entries(self.search) if self.search else {}),
        }

    @classmethod
    def from_report(cls, report: dict[str, Any]) -> "Tuning":
        plain = (report[key] for key in ("kernel", "prior", "standardize", "rows", "tuning_rows"))
        kernel, method, standardize, rows, tuning_rows = plain
        entries = report["outputs"]  # those that are learned as one output are copies
        once = {entry.get("learned_as", place): entry for place, entry in enumerate(entries)}
        outputs = tuple(map(_output, once.values()))
        inputs, search = tuple(report["inputs"]), _search(report) if "search" in report else None
        return cls(kernel, method, standardize, rows, tuning_rows, inputs, outputs, search)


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


def finite_or_none(evidence: float) -> float | None:
    """JSON has no infinity."""
    return evidence if math.isfinite(evidence) else None


def _search_entries(search: Search) -> dict[str, Any]:
    return {"search_rows": search.rows, "search": [asdict(each) for each in search.candidates]}


def _search(report: dict[str, Any]) -> Search:
    return Search(int(report["search_rows"]), tuple(Candidate(**each) for each in report["search"]))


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
