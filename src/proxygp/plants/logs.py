"""Records of a plant, and windows cut from them."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from proxygp.model.scaling import Scaler

MOST_LAGS = 40


class Log(NamedTuple):
    """An unbroken record, in float64. `outputs[t + 1]` answers `inputs[t]`."""

    inputs: Tensor  # [steps, inputs]
    outputs: Tensor  # [steps, outputs]; NaN where a reading is missing
    rest: Tensor | None = None  # the input before it began; its first one if None


class Windows(NamedTuple):
    """`[steps, ..., entries]`. No window reaches into another log: its readings there are NaN."""

    rows: Tensor  # [steps, ...]
    given: Tensor  # the readings that a model may use
    wanted: Tensor  # those that it is scored on
    ahead: Tensor  # [steps, ...]: the steps since the last given reading, and at least 1


class Record:
    """Logs end to end, scaled. Before each stand `MOST_LAGS` rows of rest, with no readings."""

    def __init__(
        self,
        logs: Sequence[Log],
        scalers: tuple[Scaler, Scaler] | None = None,
        compiled: bool = True,
    ) -> None:
        self.compiled = compiled  # whether models may train on it by the fast path
        inputs, outputs, numbers = [], [], []
        for number, log in enumerate(logs):
            rest = log.inputs[0] if log.rest is None else log.rest
            inputs += [rest.expand(MOST_LAGS, -1), log.inputs]
            outputs += [log.outputs[:1].expand(MOST_LAGS, -1) * torch.nan, log.outputs]
            numbers.append(torch.full((MOST_LAGS + len(log.inputs),), number))
        u, y, self._log = torch.cat(inputs), torch.cat(outputs), torch.cat(numbers)
        self.read = y.isfinite().all(1).nonzero()[:, 0]  # the rows with a whole reading
        self.scalers = scalers or (Scaler.fit(u[self.read], True), Scaler.fit(y[self.read], True))
        self.inputs, self.outputs = self.scalers[0].apply(u), self.scalers[1].apply(y)
        self.size, self.longest = len(self.read), max(len(log.inputs) for log in logs)
        self._rank = torch.searchsorted(self.read, torch.arange(len(y)))
        self._firsts = self.read[self._log[self.read].diff(prepend=torch.tensor([-1])) > 0]

    def by_log(self, values: Tensor) -> tuple[Tensor, ...]:
        """Cut at each log's first whole reading."""
        return values.tensor_split(self._firsts.tolist())

    def lagged(self, rows: Tensor, taps: Tensor) -> Tensor:
        """The inputs `[..., taps]`. Tap `lag × inputs + i` is input `i`, `lag` steps earlier."""
        count = self.inputs.shape[1]
        return self.inputs[rows[..., None] - taps // count, taps % count]

    def past(self, rows: Tensor, lags: int) -> Tensor:
        """The outputs at `rows` and before, newest first: `[..., lags × outputs]`."""
        return self.outputs[rows[..., None] - torch.arange(lags)].flatten(-2)

    def folds(self, rows: Tensor, count: int, block: int) -> Tensor:
        """Which of `count` models holds each row out. They take turns, by blocks of rows."""
        blocks = count * max(1, self.size // (count * block))
        return self._rank[rows] * blocks // (self.size + 1) % count

    def windows(
        self, shape: tuple[int, ...], lead: int, horizon: int, generator: torch.Generator
    ) -> Windows:
        """Spread evenly along the last axis. Each is given `lead` readings, and then runs free.

        Those that would start before their log start with it, and are given fewer.
        """
        places = (torch.arange(shape[-1]) + torch.rand(shape, generator=generator)) / shape[-1]
        last_given = self.read[(places.double() * self.size).long().clamp_max(self.size - 1)]
        first = self._firsts[torch.searchsorted(self._firsts, last_given, right=True) - 1]
        first = self.read[torch.searchsorted(self.read, first.maximum(last_given - lead + 1))]
        time = torch.arange(lead + horizon).view(-1, *[1] * len(shape))
        rows = (first + time).clamp_max(len(self._log) - 1)
        inside = (self._log[rows] == self._log[first]) & (rows == first + time)
        readings, free = self.outputs[rows].where(inside[..., None], torch.nan), rows - last_given
        scored = (free <= horizon) & ((free > 0) | (time >= lead // 2))
        given, wanted = (readings.where(part[..., None], torch.nan) for part in (free <= 0, scored))
        return Windows(rows, given, wanted, free.clamp(1, horizon))


def loss(errors: Tensor, looped: bool) -> float:
    """Of `errors_by_horizon`. Under feedback, the best free runs are of the wrong model."""
    return float((errors[0] if looped else errors).log().mean())


def errors_by_horizon(errors: Tensor, ahead: Tensor, horizon: int) -> Tensor:
    """Their RMS `[horizon, outputs]`, from `[..., outputs]` with NaN where there is none.

    It is pooled over horizons within a factor of two, and never falls.
    """
    errors, octave = errors.flatten(0, -2).double(), ahead.flatten().log2().long()
    total = partial(torch.bincount, octave, minlength=horizon.bit_length())
    means = [
        total(e.square().nan_to_num(0, 1e12)) / total(~e.isnan()).clamp_min(1) for e in errors.mT
    ]
    squares = torch.stack(means, 1).cummax(0).values.clamp_min(1e-10)
    # Each octave's value stands at its middle.
    place = (torch.arange(1, horizon + 1).log2() - 0.4).clamp(0, len(squares) - 1)
    below, above = squares[place.floor().long()], squares[place.ceil().long()]
    return below.lerp(above, place.frac().double()[:, None]).sqrt()
