"""The twin of a long run's networks: tuning it on a sample, and handing over its prior."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from proxygp.control.worlds.coordinates import circles_named
from proxygp.control.worlds.settings import UNITS, WorldSettings
from proxygp.errors import InputError, about
from proxygp.model.prior_choice import Columns, choose_priors
from proxygp.model.tuning import Tuning, is_auto
from proxygp.priors.architecture import Architecture
from proxygp.priors.units.layered import LayeredUnit
from proxygp.proxy.gp import Prior
from proxygp.rows import Rows
from proxygp.settings import Settings
from proxygp.storage import read_json


def stackable(kernel: str, inputs: int) -> LayeredUnit | None:
    """The kernel's unit, if networks that learn by minibatch can be made of it."""
    if is_auto(kernel):
        return None
    with about("kernel"):
        atom, *others = Architecture(kernel, inputs).atoms
    unit = atom.unit
    if others or not isinstance(unit, LayeredUnit) or unit.name not in UNITS:
        return None
    plain = not unit.residual and getattr(unit, "slope", 0.2) == 0.2
    return unit if plain and list(atom.dims) == list(range(inputs)) else None


def tuned_twin(
    model: Settings, x: Tensor, y: Tensor, inputs: list[str], outputs: list[str], rows: int
) -> Tuning:
    """On a scaled sample of `rows` rows. It lists its inputs as any other `prior.json` does."""
    order = sorted(range(len(inputs)), key=lambda i: inputs[i].startswith("cos_"))
    columns = Columns([inputs[i] for i in order], outputs, torch.ones(len(inputs)).double())
    sample = Rows.of(x.cpu().double()[:, order], y.cpu().double())
    return replace(choose_priors(model, sample, columns), rows=rows)


def stored_twin(path: str, size: int, actions: int) -> Tuning:
    """From the `prior.json` of a long run or a short one, with an output for each entry."""
    with about("prior_file"):
        report = {"prior": "tuned", "rows": 0, "tuning_rows": 0, **read_json(path, "prior file")}
        try:
            entries = [{k: v for k, v in o.items() if k != "learned_as"} for o in report["outputs"]]
            tuning = Tuning.from_report(report | {"outputs": entries})
            fits = tuning.standardize and stackable(tuning.kernel, len(tuning.inputs))
        except (KeyError, TypeError, ValueError, AttributeError, RuntimeError):
            raise InputError(f"{path} is not a prior.json written by proxygp.") from None
        outputs = tuple(output for output in tuning.outputs if output.name != "reward")
        known = {f"state_{i}" for i in range(size)}
        acted = sum(name.startswith("action_") for name in tuning.inputs)
        if not fits or acted != actions or not {output.name for output in outputs} <= known:
            raise InputError(
                f"The prior file {path} does not fit. A long run needs one that was tuned on the "
                "same environment, on standardised data, with a kernel of one layered unit."
            )
        numbers = torch.cat([value for o in outputs for value in o.prior.values.values()])
        if not (numbers.isfinite() & (numbers > 0)).all():
            raise InputError(f"Every variance in the prior file {path} must be positive.")
    return replace(tuning, outputs=outputs)


def deviations(
    tuning: Tuning, inputs: list[str], outputs: list[str], keys: WorldSettings
) -> list[Tensor]:
    """For each output: of its first weights and bias, of its last weights, and of its noise.

    An input that seems idle in the first rows may matter later, so each keeps a floor.
    A bias may not outweigh the weights, or few of a finite layer's units would bend in the data.
    """
    priors = {output.name: output.prior for output in tuning.outputs}
    if missing := [name for name in outputs if name not in priors]:
        raise InputError(f"The prior file lacks {missing[0]}. Use one from this environment.")
    places = {name: [i] for i, name in enumerate(tuning.inputs)}
    for first, second in circles_named(tuning.inputs, math.inf):
        both = [*places[f"sin_angle_{first}_{second}"], *places[f"cos_angle_{first}_{second}"]]
        places |= {f"state_{first}": both, f"state_{second}": both}
    firsts, lasts, noises = [], [], []
    for prior in (priors[name] for name in outputs):
        tuned = _variance(prior, "weight").expand(len(tuning.inputs))
        weights = torch.stack([tuned[places.get(name, slice(None))].mean() for name in inputs])
        weights = weights + keys.relevance_floor**2 * weights.mean()
        firsts.append(torch.cat([weights, _variance(prior, "bias").minimum(weights.sum())]))
        lasts.append(_variance(prior, "output"))
        noises.append(weights.new_tensor([prior.noise]))
    return [torch.stack(part).sqrt().float() for part in (firsts, lasts, noises)]


def _variance(prior: Prior, part: str) -> Tensor:
    return next(value for key, value in prior.values.items() if key.endswith(f".{part}_variance"))
