"""The models that are fitted to a plant's logs, the choice between them, and their free runs."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from proxygp.plants.fitting import Span
from proxygp.plants.follower import Follower
from proxygp.plants.identification import Fit
from proxygp.plants.latent import BOUND
from proxygp.plants.linear import Arx
from proxygp.plants.logs import Log, Record, loss
from proxygp.plants.twin import Twin

_CLEARLY = 0.05  # in the logarithm of an error
_REPLAY = 1.5  # times the held-out error at the longest horizon, within which a replay is as good


class Simulator(NamedTuple):
    latent: Fit
    linear: Arx
    linear_wins: bool
    twin: Twin | None  # files before format 4 have none
    reach: Tensor  # the least and the greatest outputs of which the networks can know: [2, outputs]

    @classmethod
    def chosen(cls, logs: list[Log], record: Record, fits: list[Fit], arx: Arx, twin: Twin) -> Self:
        """By held-out errors, and by how far a replay of the whole logs strays beyond those."""
        span, least, best = fits[0].span, math.inf, fits[0]
        for fit in sorted(fits, key=lambda fit: fit.loss):
            if fit.loss >= least:
                break
            own = fit.loss + _straying(partial(_members, fit), logs, record, span, fit.errors)
            least, best = min((least, best), (own, fit), key=lambda pair: pair[0])
        run = partial(_linear, arx, best)
        rival = loss(arx.errors, span.looped) + _straying(run, logs, record, span, arx.errors)
        # Single steps hardly test a model's gains, and what has no level to return to soon leaves
        # the range in which the networks learned. There they must prove themselves.
        margin = -4 * _CLEARLY if span.looped else -8 * _CLEARLY if twin.drifts.any() else _CLEARLY
        low, high = record.scalers[1].undo(torch.stack(record.outputs[record.read].aminmax(dim=0)))
        reach = torch.stack([2 * low - high, 2 * high - low])
        return cls(best, arx, rival < least - margin, twin, reach)

    def members(self, log: Log, linear: bool) -> Tensor:
        """`[steps, members, outputs]`, on from the log's outputs to the end of its inputs.

        No network goes further beyond its reach than the linear model does.
        """
        if linear:
            return _linear(self.linear, self.latent, log)
        each, (low, high) = _members(self.latent, log), self.reach
        if ((each < low) | (each > high)).any():
            guide, slack = _linear(self.linear, self.latent, log), (high - low) / 3
            each = each.clamp(low.minimum(guide - slack), high.maximum(guide + slack))
        return each

    def moments(self, log: Log, linear: bool) -> tuple[Tensor, Tensor]:
        """The mean and the deviation, of which the first rows are the log's outputs."""
        each, given = self.members(log, linear), len(log.outputs)
        scale = self.latent.scalers[1].scale
        mean, spread = each.mean(1), (each / scale).var(1, correction=min(1, each.shape[1] - 1))
        mean[:given], spread[:given] = log.outputs.where(log.outputs.isfinite(), mean[:given]), 0
        errors = (self.linear if linear else self.latent).errors
        ahead = (torch.arange(len(mean)) - given).clamp_min(0)
        measured = ahead.clamp_max(len(errors) - 1)
        variance = errors[measured].square()
        if self.twin is not None:
            growth = self.twin.growth(len(mean))
            variance *= growth[ahead] / growth[measured]
            # A log holds too few long stretches to measure a random walk.
            variance = variance.maximum(self.twin.drifts * errors[0].square() * growth[ahead])
            spread[given:] += self.twin.variance(self.scaled(log.inputs, mean), given)
        return mean, (variance + spread).sqrt().clamp_max(2 * BOUND) * scale

    def scaled(self, inputs: Tensor, outputs: Tensor) -> Tensor:
        by_inputs, by_outputs = self.latent.scalers
        return torch.cat([by_inputs.apply(inputs), by_outputs.apply(outputs)], 1)

    def state(self) -> dict[str, Any]:
        return self._asdict() | {"latent": self.latent.state()}

    @classmethod
    def restored(cls, state: dict[str, Any]) -> Self:
        latent, twin = Fit.restored(state["latent"]), state["twin"] and Twin(*state["twin"])
        return cls(latent, Arx(*state["linear"]), state["linear_wins"], twin, state["reach"])


def _members(fit: Fit, log: Log) -> Tensor:
    follower = Follower(fit)
    return follower.expected(follower.follow(log.outputs, log.inputs[:-1], log.inputs[0]))


def _linear(arx: Arx, fit: Fit, log: Log) -> Tensor:
    return arx.continued(log, fit.scalers)[:, None]


def _straying(
    run: Callable[[Log], Tensor], logs: list[Log], record: Record, span: Span, errors: Tensor
) -> float:
    """In the logarithm of the error. Under feedback, the best replay is of the wrong model."""
    gaps = [
        (run(Log(u, y[: span.lead])).mean(1) - y)[span.lead :]
        for u, y, _ in logs
        if len(y) > span.lead + span.horizon and y[: span.lead].isfinite().all(1).any()
        if not span.looped
    ]
    if not gaps:
        return 0
    replayed = torch.cat(gaps).square().nanmean(0).sqrt() / record.scalers[1].scale
    return float((replayed / (_REPLAY * errors[-1])).nan_to_num(1).clamp_min(1).log().mean())
