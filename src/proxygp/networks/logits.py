"""Tuning for a network whose outputs are logits."""

import torch
from torch import Tensor

from proxygp.priors.modules import ModuleArchitecture
from proxygp.proxy.gp import Prior, ProxyGP
from proxygp.proxy.module_tuning import tune_module
from proxygp.proxy.tuning import Tuned
from proxygp.rows import Moments, Rows
from proxygp.runtime import stream
from proxygp.settings import Settings

_DOUBT = 0.01  # the count that a row gives to the classes that it is not of
_SAMPLES = 256
_LOG_FACTORS = torch.arange(-8, 17) / 4


def tune_logits(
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
