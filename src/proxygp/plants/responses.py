"""What a step in each input does to each output, and the three numbers that sum that up."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from proxygp.plants.faults import Values
from proxygp.plants.logs import Log
from proxygp.plants.simulator import Simulator
from proxygp.rows import Z_95

_MOST_STEPS = 6000
_SETTLED, _STILL_MOVING, _RUN_AWAY = 0.05, 0.1, 1000


class Response(NamedTuple):
    """To a step at time 0, per unit of the input. Times are in the log's unit, or else in rows.

    Attributes:
        gain: The lasting change, or None if the output does not settle.
        delay: The time before the output moves, or None if the band allows that it never does.
        settling: The time after which it stays within 5% of the gain. It needs both of those.
    """

    times: Values
    mean: Values
    std: Values
    gain: float | None
    delay: float | None
    settling: float | None

    @property
    def figures(self) -> dict[str, float | None]:
        doubt = None if self.gain is None else float(self.std[-1])
        return {
            "gain": self.gain,
            "gain_std": doubt,
            "delay": self.delay,
            "settling": self.settling,
        }

    @classmethod
    def of(cls, mean: Values, std: Values, period: float, settles: bool) -> Self:
        times, size = period * np.arange(len(mean), dtype=float), np.abs(mean)
        gain = float(mean[-1]) if settles else None
        clear = size > Z_95 * std
        if not clear.any() or size[clear].max() < 0.25 * size[: clear.nonzero()[0][-1] + 1].max():
            return cls(times, mean, std, gain, None, None)
        # The line through 5% and 10% of the rise, back to 0. An endless one is cut short.
        rise = size.max() if settles else size[min(len(size) - 1, 2 * int(clear.argmax()) + 20)]
        early = size[: (size >= 0.3 * rise).argmax() + 1] / rise
        first, second = (
            np.interp(level, early[row : row + 2], [row, row + 1])
            for level in (0.05, 0.1)
            for row in (early < level).nonzero()[0][-1:]
        )
        outside = (np.abs(mean - mean[-1]) > _SETTLED * max(size[-1], 0.2 * rise)).nonzero()[0]
        settling = float(times[outside[-1] + 1]) if settles else None
        return cls(times, mean, std, gain, period * max(0, round(2 * first - second)), settling)


def step_responses(model: Simulator, logs: list[Log], i: int, period: float) -> list[Response]:
    """Of each output, as input `i` goes from its lower to its upper quartile."""
    inputs, scalers = torch.cat([log.inputs for log in logs]), model.latent.scalers
    low, high = np.quantile(inputs[:, i], [0.25, 0.75])
    if high - low < 0.1 * scalers[0].scale[i]:
        low = inputs[:, i].min()
        high = max(inputs[:, i].max(), inputs[:, i].min() + scalers[0].scale[i])
    logged = min(max(len(log.inputs) for log in logs), _MOST_STEPS // 3)
    base = scalers[0].mean.repeat(4 * logged, 1)
    base[:, i] = low
    stepped, start = base.clone(), scalers[1].mean[None]
    stepped[logged:, i] = high
    before, after = (
        model.members(Log(u, start), model.linear_wins)[logged:] for u in (base, stepped)
    )
    # An output with no level to return to leaves the networks' range, so the linear model speaks.
    plain = model.linear.step_responses(3 * logged)[:, i] * scalers[1].scale
    plain *= (high - low) / scalers[0].scale[i]
    endless = _moves(plain, scalers[1].scale) & _moves(plain[:logged], scalers[1].scale)
    before, after = before.where(~endless, start), after.where(~endless, (start + plain)[:, None])
    change = after - before
    mean, variance = change.mean(1), change.var(1, correction=min(1, change.shape[1] - 1))
    if model.twin is not None:
        runs = (model.scaled(u[logged:], y.mean(1)) for u, y in ((stepped, after), (base, before)))
        variance += model.twin.variance_between(*runs) * scalers[1].scale.square()
    settles = ~(endless | _moves(mean, scalers[1].scale))
    columns = (mean.mT / (high - low)).numpy(), (variance.mT.sqrt() / (high - low)).numpy()
    return [
        Response.of(m, s, period, bool(own)) for m, s, own in zip(*columns, settles, strict=True)
    ]


def _moves(response: Tensor, scale: Tensor) -> Tensor:
    """Whether each output has run away, or still moves in the second half."""
    late, size = response[len(response) // 2 :], response.abs().amax(0)
    return (late.amax(0) - late.amin(0) > _STILL_MOVING * size + 0.01 * scale) | (
        size > _RUN_AWAY * scale
    )
