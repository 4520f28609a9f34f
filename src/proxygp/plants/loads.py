"""How a steady load, or a steady error of the model, is told from the surprises that it causes."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from proxygp.plants.fitting import Runs
from proxygp.plants.identification import Fit
from proxygp.plants.linear import kalman_gain
from proxygp.plants.logs import Record

# In a step, the load wanders by what would move the outputs `_WANDER` noises within `_STEPS`.
_WANDER, _STEPS = 0.3, 15
_OTHER_LOADS = 0.1  # their size, beside those that act as an input does


class Loads(NamedTuple):
    gains: Tensor  # [members, 2 × states, outputs]: what a surprise adds to the state and the load
    of_inputs: Tensor  # [members, states, inputs]: the load that stands for a shift of each


def loads(fit: Fit, record: Record) -> Loads:
    """A Kalman filter for each member's mean slopes, with the load in its state."""
    ensemble, model = fit.ensemble, fit.ensemble.model
    windows = record.windows((1, 64), fit.span.lead, 1, torch.Generator().manual_seed(0))
    slopes = model.mean_slopes(Runs(record, windows, ensemble.taps)(model)[1][-1]).double()
    states, size, count = slopes.shape[1], model.outputs, record.inputs.shape[1]
    of_inputs = slopes[..., states:-1] @ functional.one_hot(ensemble.taps % count, count).double()
    noise, gains = fit.errors[0].clamp_min(1e-4), []
    each = slopes[..., :states], model.parts(model.outer)[2].double(), of_inputs
    for motion, learned, driven in zip(*each, strict=True):
        reach = torch.stack([motion.matrix_power(k)[:size] for k in range(_STEPS)]).sum(0)
        prior = driven @ driven.mT
        prior += _OTHER_LOADS**2 * (prior.diagonal() + 1e-9).diag()
        # One load for each output, which is as many as readings can tell apart.
        loaded = prior @ reach.mT @ (reach @ prior @ reach.mT).pinverse() * noise
        joint = torch.block_diag(motion, torch.eye(size))
        joint[:states, states:] = loaded
        sources = torch.block_diag(learned * noise, _WANDER * torch.eye(size))
        sources = torch.cat([sources, functional.pad(noise.diag(), (0, size))])
        gain = kalman_gain(joint, sources @ sources.mT, functional.pad(learned, (0, 0, 0, size)))
        gains.append(torch.cat([gain[:states] - learned, loaded @ gain[states:]]))
    return Loads(torch.stack(gains).float(), of_inputs.float())
