"""The periodic unit."""

import math

import torch
from torch import Tensor

from proxygp.priors.options import PERIOD, Options
from proxygp.priors.units.base import Draw, Hyperparameters, Slopes, Unit, find_unit, unit_names


class Periodic(Unit):
    """Maps each input to (cos 2πx/p, sin 2πx/p), then applies the `base` unit."""

    name = "periodic"

    def __init__(self, options: Options, inputs: int) -> None:
        options.hyperparameter("period", inputs, per_input=True, hyperprior=PERIOD)
        bases = [name for name in unit_names() if name != self.name]
        base = find_unit(options.choice("base", "rbf", bases))
        assert base is not None
        self.base = base(options, inputs)

    def covariance(self, hyper: Hyperparameters, a: Tensor, b: Tensor, diag: bool) -> Tensor:
        period = hyper["period"]
        return self.base.covariance(_paired(hyper), _circle(a, period), _circle(b, period), diag)

    def with_slopes(self, hyper: Hyperparameters, x: Tensor) -> tuple[Tensor, Slopes]:
        others = _paired({key: value for key, value in hyper.items() if key != "period"})
        value, by_others = self.base.with_slopes(others, _circle(x, hyper["period"]))
        by_period = self.differences(hyper, x, ["period"])

        def slopes(s: Tensor | None, v: Tensor) -> dict[str, Tensor]:
            return by_period(s, v) | {
                key: part.unflatten(-2, (-1, hyper[key].shape[-2])).sum(-3)
                for key, part in by_others(s, v).items()
            }

        return value, slopes

    def features(self, hyper: Hyperparameters, x: Tensor, width: int, draw: Draw) -> Tensor:
        return self.base.features(_paired(hyper), _circle(x, hyper["period"]), width, draw)

    def typical(self, x: Tensor) -> dict[str, Tensor]:
        # Points on the unit circle have the same scale whatever the data's.
        return self.base.typical(x.new_ones(len(x), 1))


def _circle(x: Tensor, period: Tensor) -> Tensor:
    phase = x * (2 * math.pi / period)
    return torch.cat([phase.cos(), phase.sin()], -2)


def _paired(hyper: Hyperparameters) -> Hyperparameters:
    """Give an input's cosine and sine the same variance, so that no phase is special."""
    return {k: torch.cat([v, v], -2) if v.shape[-2] > 1 else v for k, v in hyper.items()}
