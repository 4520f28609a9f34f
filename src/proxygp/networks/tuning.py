"""`proxygp.tune`."""

from typing import Any

import torch
from torch import Tensor, nn

from proxygp import checks
from proxygp.errors import InputError
from proxygp.networks import data
from proxygp.networks.prior import NetworkPrior
from proxygp.priors.modules import Form, ModuleArchitecture
from proxygp.proxy.gp import Prior, ProxyGP
from proxygp.proxy.module_tuning import tune_module
from proxygp.proxy.tuning import Tuned
from proxygp.rows import Moments, Rows, sample_rows
from proxygp.runtime import plain_autograd, stream
from proxygp.settings import Settings, checked

_OPTIONS = ("ard", "hyperpriors", "hyperprior_slack", "noise_slack", "noise_floor", "tune_rows")
_DOUBT = 0.01  # the count that a row gives to the classes that it is not of
_SAMPLES = 256
_LOG_FACTORS = torch.arange(-8, 17) / 4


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
        tuned = _tune_logits(architecture, x, y[:, 0], settings)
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


def _tune_logits(
    architecture: ModuleArchitecture, x: Tensor, labels: Tensor, settings: Settings
) -> Tuned:
    """The evidence finds the prior's shape, and held-out labels then find its size."""
    rows = Rows.of(x, *_readings(labels, architecture.outputs))
    tuned = tune_module(architecture, rows, [], settings, logits=True)
    if architecture.anatomy.head_is_tied:  # its size is another layer's too
        return tuned
    prior, columns = tuned.priors[0], zip(rows.y.mT, rows.weights.mT, strict=True)
    held_out = Moments.stacked(
        [ProxyGP(architecture, prior, x, *own).leave_one_out() for own in columns]
    )
    factor = _best_factor(held_out, labels, settings)
    values = {key: prior.values[key] * factor**2 for key in architecture.output_keys}
    return tuned._replace(priors=(Prior(prior.values | values, 1.0),) * architecture.outputs)


def _readings(labels: Tensor, outputs: int) -> tuple[Tensor, Tensor]:
    """Labels as noisy readings of the logits, with their precisions (Milios et al., 2018).

    A label is a Dirichlet, whose gamma variates are nearly log-normal.
    """
    counts = torch.eye(max(2, outputs)).to(labels)[labels.long()] + _DOUBT
    variances = counts.reciprocal().log1p()
    means = counts.log() - variances / 2
    if outputs == 1:
        return means.diff(dim=1), 1 / variances.sum(1, keepdim=True)
    # The softmax ignores a common shift, so the prior should not have to explain one.
    return means - (means / variances).sum() / (1 / variances).sum(), 1 / variances


def _best_factor(held_out: Moments, labels: Tensor, settings: Settings) -> float:
    """Readings have a fixed size, whereas classes that seldom overlap need far larger logits."""
    normal = torch.randn(_SAMPLES, *held_out.mean.shape, generator=stream(settings.seed, "logits"))
    logits = held_out.mean + held_out.variance.sqrt() * normal.to(labels)
    if logits.shape[-1] == 1:
        logits = torch.cat([torch.zeros_like(logits), logits], -1)

    def cost(log_factor: Tensor) -> float:
        logs = (logits * log_factor.exp()).log_softmax(-1)
        given = logs.take_along_dim(labels.long()[None, :, None], -1)
        charge = (2 * log_factor / settings.hyperprior_slack).square() / 2  # as for any variance
        return float(charge - given.logsumexp(0).sum())

    return float(min(_LOG_FACTORS, key=cost).exp())
