"""What the proxy GP finds out about a plant: which inputs matter, and how late they act."""

from typing import NamedTuple

import torch
from torch import Tensor

from proxygp.model.prior_choice import Columns, choose_priors
from proxygp.model.scaling import Scaler
from proxygp.plants.linear import usable_rows
from proxygp.plants.logs import MOST_LAGS, Record
from proxygp.rows import Rows, sample_rows
from proxygp.settings import Settings

_OUTPUT_LAGS, _MOST_TAPS, _ROWS = 3, 60, 300
_ONSET = 0.3  # of an input's largest scale
_FLOOR = 0.03


class Taps(NamedTuple):
    """The past inputs that a model reads, as `Record.lagged` numbers them."""

    numbers: Tensor
    scales: Tensor  # of their weights' prior

    @classmethod
    def latest(cls, inputs: int) -> "Taps":
        return cls(torch.arange(2 * inputs), torch.ones(2 * inputs))

    def same(self, other: "Taps") -> bool:
        return all(map(torch.equal, self, other))


def tuned_taps(record: Record, seed: int) -> Taps:
    """Around each input's delay, from the tuned variances of a GP of the next step."""
    count, size = record.inputs.shape[1], record.outputs.shape[1]
    lags = max(3, min(MOST_LAGS - 3, record.size // 12, record.longest // 3, _MOST_TAPS // count))
    rows = usable_rows(record, _OUTPUT_LAGS)
    rows = rows[sample_rows(len(rows), _ROWS, seed)]
    past = record.past(rows, _OUTPUT_LAGS)
    inputs = record.lagged(rows, torch.arange(lags * count))
    x = torch.cat([inputs, past[:, :size], past[:, :-size] - past[:, size:]], 1)
    y = record.outputs[rows + 1] - record.outputs[rows]
    x, y = (Scaler.fit(part, True).apply(part) for part in (x, y))
    ins, outs = ([str(i) for i in range(part.shape[1])] for part in (x, y))
    twin = Settings(seed=seed, hyperprior_slack=2.0, noise_floor=1e-5)
    tuning = choose_priors(twin, Rows.of(x, y), Columns(ins, outs, torch.ones(x.shape[1]).double()))
    variances = torch.stack([own.prior.values["erf.weight_variance"] for own in tuning.outputs])
    shares = (variances / variances.sum(1, keepdim=True)).amax(0)
    scales = shares[: lags * count].view(lags, count).sqrt()
    strength, peak = scales.max(0)
    onset = (scales >= _ONSET * strength).byte().argmax(0)
    numbers, priors = [], []
    for i in range(count):
        own = sorted({*range(max(0, int(onset[i]) - 1), int(onset[i]) + 3), int(peak[i])})
        numbers += [lag * count + i for lag in own]
        priors += [max(_FLOOR, min(1.0, 3 * float(strength[i] / strength.max())))] * len(own)
    return Taps(torch.tensor(numbers), torch.tensor(priors))
