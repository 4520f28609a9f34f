"""How a steady load, or a steady error of the model, is told from the surprises that it causes."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from proxygp.plants.identification import Fit
from proxygp.plants.logs import Record

_RATE = 0.04  # the share of a lasting surprise that each step puts down to the load
_OTHER_LOADS = 0.1  # their size, beside those that act as an input does


class Loads(NamedTuple):
    gains: Tensor  # [members, states, outputs]: what a surprise adds to the load
    of_inputs: Tensor  # [members, states, inputs]: the load that stands for a shift of each


def loads(fit: Fit, record: Record) -> Loads:
    """From each member's mean slopes along the record."""
    ensemble, model = fit.ensemble, fit.ensemble.model
    windows = record.windows((1, 64), fit.span.lead, 1, torch.Generator().manual_seed(0))
    units = ensemble.simulated(record, windows).units[-1:]
    slopes = model.slopes(units)[1].mean((0, 2)).double()
    states, size, count = slopes.shape[1], model.outputs, record.inputs.shape[1]
    of_inputs = slopes[..., states:-1] @ functional.one_hot(ensemble.taps % count, count).double()
    shown, same = torch.eye(size, states).double(), torch.eye(states).double()
    fading = slopes[..., :states] - model.parts()[2].double() @ shown
    lasting = shown @ (same - fading).pinverse()  # the surprise that a load leaves for ever
    prior = of_inputs @ of_inputs.mT
    prior = prior + _OTHER_LOADS**2 * (prior.diagonal(0, 1, 2) + 1e-9).diag_embed()
    gains = _RATE * prior @ lasting.mT @ (lasting @ prior @ lasting.mT).pinverse()
    # A slow filter needs a slower load, or the two would swing. Twice the gain must still settle.
    for _ in range(12):
        above = torch.cat([fading, same.expand_as(fading)], 2)
        below = torch.cat([-4 * gains @ shown, same.expand_as(fading)], 2)
        swings = torch.linalg.eigvals(torch.cat([above, below], 1)).abs().amax(1) > 1 + 1e-6
        gains = gains.where(~swings[:, None, None], gains / 2)
    return Loads(gains.float(), of_inputs.float())
