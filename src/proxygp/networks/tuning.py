"""`proxygp.tune`."""

from typing import Any

import torch
from torch import nn

from proxygp import checks
from proxygp.errors import InputError
from proxygp.networks import data
from proxygp.networks.logits import tune_logits
from proxygp.networks.prior import NetworkPrior
from proxygp.priors.modules import Form, ModuleArchitecture
from proxygp.proxy.module_tuning import tune_module
from proxygp.rows import Rows, sample_rows
from proxygp.runtime import plain_autograd
from proxygp.settings import Settings, checked

_OPTIONS = ("ard", "hyperpriors", "hyperprior_slack", "noise_slack", "noise_floor", "tune_rows")


@plain_autograd()
def tune(
    net: nn.Module, X: Any, y: Any, seed: int = 0, *, likelihood: str = "gaussian", **options: Any
) -> NetworkPrior:
    """A Gaussian prior for the parameters of `net`, tuned by the evidence of its GP twin.

    Args:
        net: A module that ends in `nn.Linear`. It is left as it was.
        X: Its inputs, with a row for each case. Nothing is rescaled.
        y: `[rows]` or `[rows, outputs]`. For logits, each row's class, counted from 0.
        seed: Fixes the draws, and the rows that are used.
        likelihood: "gaussian", or "categorical" if `net` returns logits.
        options: `ard`, `hyperpriors`, `hyperprior_slack`, `noise_slack`, `noise_floor` and
            `tune_rows`, as for `Regressor`.
    """
    checks.one_of("likelihood", likelihood, ("gaussian", "categorical"))
    if unknown := options.keys() - _OPTIONS:
        raise InputError(f"tune has no option {min(unknown)}. It has {', '.join(_OPTIONS)}.")
    settings, logits = checked(Settings(seed=seed, **options)), likelihood == "categorical"
    x, y = data.read(X, y)
    form, some = Form.of(x), sample_rows(len(x), settings.tune_rows, settings.seed)
    architecture = ModuleArchitecture(net, x[0].numel(), form, ard=settings.ard, seed=settings.seed)
    data.check_targets(y, architecture.outputs, logits)
    parameters, anatomy = dict(net.named_parameters()), architecture.anatomy
    device = parameters[anatomy.head_weight].device
    x, y = (data.flat(part[some.to(part.device)]).to(device) for part in (x, y))
    names = ["X"] if form.shape else data.column_names(X, x.shape[1])
    data.warn_of_scales((x * ~anatomy.codes.to(device)).reshape(-1, len(names)), names)

    means = {name: own.mean for name, own in architecture.weights.items() if own.mean is not None}
    if logits:
        tuned = tune_logits(architecture, x, y[:, 0], settings)
    else:
        # Targets far from zero would otherwise inflate every variance of the final layer.
        offset = y.mean(0) * (y.mean(0).abs() > y.std(0))
        if anatomy.head_bias is not None:
            means[anatomy.head_bias] = offset
        else:  # it is frozen or absent
            bias = net.get_submodule(anatomy.head).bias
            offset = bias.detach().to(y) if isinstance(bias, torch.Tensor) else 0 * offset
        tuned = tune_module(architecture, Rows.of(x, y - offset), [], settings)

    values = tuned.priors[0].values | {
        key: torch.stack([prior.values[key] for prior in tuned.priors])
        for key in architecture.output_keys
    }
    dtype = architecture.runner.dtype  # never float16, in which a small deviation would be zero
    deviations = architecture.deviations(values).items()
    std = {name: own.to(parameters[name].device, dtype).clone() for name, own in deviations}
    mean = {n: means[n].to(own) if n in means else torch.zeros_like(own) for n, own in std.items()}
    noise = std[anatomy.head_weight].new_tensor([prior.noise**0.5 for prior in tuned.priors])
    return NetworkPrior(mean, std, None if logits else noise, tuned.evidence)
