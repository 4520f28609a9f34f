"""What the proxy GP finds out for networks that are too many rows for it: which inputs matter."""

from dataclasses import replace

import torch
from torch import Tensor

from proxygp.control.worlds.coordinates import Coordinates
from proxygp.model.prior_choice import Columns, choose_priors
from proxygp.model.tuning import Tuning
from proxygp.rows import Rows
from proxygp.settings import Settings

_FLOOR = 0.1  # an input that seems idle in the first rows may matter later


def tuned_twin(model: Settings, names: Coordinates, x: Tensor, y: Tensor, rows: int) -> Tuning:
    """On a scaled sample of `rows` rows. It lists its inputs as any other `prior.json` does."""
    order = _usual_order(names, x.shape[1])
    inputs = names.input_names(x.shape[1] - names.size - len(names.encoded))
    columns = Columns(inputs, names.names, torch.ones(len(inputs)).double())
    sample = Rows.of(x.cpu().double()[:, order], y.cpu().double())
    return replace(choose_priors(model, sample, columns), rows=rows)


def input_scales(tuning: Tuning, names: Coordinates) -> Tensor:
    """`[outputs, inputs]`: the tuned deviations of the first weights, relative to their RMS.

    Their overall size describes one wide layer, and does not carry over to deeper networks.
    """
    variances = torch.stack(
        [output.prior.values["erf.weight_variance"] for output in tuning.outputs]
    )
    relative = variances / variances.mean(1, keepdim=True) + _FLOOR**2
    return relative.sqrt().float()[:, _usual_order(names, variances.shape[1]).argsort()]


def _usual_order(names: Coordinates, inputs: int) -> Tensor:
    """The networks' actions come after the angles' cosines, and the twin's before."""
    states, cosines, actions = torch.arange(inputs).tensor_split(
        [names.size, names.size + len(names.encoded)]
    )
    return torch.cat([states, actions, cosines])
