"""An earlier `prior.json`, used in place of tuning."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from proxygp.errors import InputError, about
from proxygp.imports import no_imports
from proxygp.model.likelihood_choice import Kinds
from proxygp.model.tuning import Tuning, architecture_for, is_auto, refuse_reordering
from proxygp.priors.architecture import OUTPUT_BIAS, Architecture
from proxygp.proxy.gp import Prior
from proxygp.settings import Settings
from proxygp.storage import PathLike, read_json


def read_prior_file(
    settings: Settings, inputs: Sequence[str], targets: Sequence[str], kinds: Kinds
) -> Tuning | None:
    """What `settings.prior_file` holds, if any. It must fit these columns, and one of `kinds`."""
    if settings.prior_file is None:
        return None
    with about("prior_file"):
        tuning = _read(settings.prior_file, settings, inputs, targets)
        for output in tuning.outputs:
            if output.transform not in [kind.transform() for kind in kinds]:
                made = output.transform or "gaussian"
                raise InputError(
                    f"The prior file {settings.prior_file} does not fit: it describes "
                    f"{output.name} on the scale of likelihood={made}. "
                    "Use that likelihood, or no prior file."
                )
        return tuning


def inputs_in_prior_file(path: PathLike | None) -> list[str] | None:
    if path is None:
        return None
    with about("prior_file"):
        inputs = read_json(path, "prior file").get("inputs")
    return inputs if isinstance(inputs, list) else None


def _read(path: str, settings: Settings, inputs: Sequence[str], targets: Sequence[str]) -> Tuning:
    report = read_json(path, "prior file")
    try:
        tuning = Tuning.from_report({"prior": "tuned", "rows": 0, "tuning_rows": 0} | report)
        found = {
            "kernel": "".join(tuning.kernel.split()),
            "standardize": tuning.standardize,
            "the number of inputs": len(tuning.inputs),
            "the number of outputs": len(tuning.outputs),
        }
    except (KeyError, TypeError, ValueError, AttributeError, RuntimeError):
        raise InputError(f"{path} is not a prior.json written by proxygp.") from None
    kernel = tuning.kernel if is_auto(settings.kernel) else settings.kernel
    wanted = "".join(kernel.split()), settings.standardize, len(inputs), len(targets)
    for (what, theirs), ours in zip(found.items(), wanted, strict=True):
        if theirs != ours:
            raise InputError(
                f"The prior file {path} does not fit: {what} is {theirs} there and {ours} here. "
                "Use the settings and kind of data that it was made with."
            )
    refuse_reordering("The inputs", tuning.inputs, inputs)
    refuse_reordering("The targets", [output.name for output in tuning.outputs], targets)
    with no_imports():  # under kernel=auto, the expression is the file's
        architecture = architecture_for(settings, len(inputs), tuning)
    outputs = (replace(o, prior=_fitted(o.prior, architecture, path)) for o in tuning.outputs)
    return replace(tuning, outputs=tuple(outputs))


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
