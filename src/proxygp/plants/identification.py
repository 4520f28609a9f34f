"""Chooses a latent model's structure, and when to stop training it, by held-out simulations."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from tqdm import tqdm

from proxygp.errors import InputError
from proxygp.model.scaling import Scaler
from proxygp.plants.delays import Taps, tuned_taps
from proxygp.plants.fitting import Ensemble, Span
from proxygp.plants.latent import Latent
from proxygp.plants.linear import Arx
from proxygp.plants.logs import Record, loss
from proxygp.runtime import stream

MOST_SIGNALS = 12  # inputs, and outputs: a step of training is cubic in the number of weights
LEAST_ROWS = 40
_HIDDEN = (1, 2, 3, 4, 6, 8, 12)
_AS_GOOD = 0.1  # in the logarithm of an error
_PATIENCE = 4  # rounds
_STEPS = 10  # of training, between two looks at the held-out blocks


class Fit(NamedTuple):
    scalers: tuple[Scaler, Scaler]  # of the inputs and the outputs
    span: Span
    ensemble: Ensemble
    errors: Tensor  # of held-out simulations, scaled: [horizon, outputs]

    @classmethod
    def scored(cls, record: Record, span: Span, ensemble: Ensemble) -> Self:
        return cls(record.scalers, span, ensemble, ensemble.held_out_errors(record, span))

    @property
    def loss(self) -> float:
        return loss(self.errors, self.span.looped)

    def trained(
        self,
        record: Record,
        steps: int,
        generator: torch.Generator,
        tick: Callable[[], object] = tuple,
    ) -> Self:
        ensemble = self.ensemble
        for _ in range(steps):
            ensemble = ensemble.step(record, self.span, generator)
            tick()
        return self.scored(record, self.span, ensemble)

    def state(self) -> dict[str, Any]:
        return self._asdict()

    @classmethod
    def restored(cls, state: dict[str, Any]) -> Self:
        (inputs, outputs), (taps, model, *rest) = state["scalers"], state["ensemble"]
        scalers = (Scaler(*inputs), Scaler(*outputs))
        ensemble = Ensemble(taps, Latent(*model), *rest)
        return cls(scalers, Span(*state["span"]), ensemble, state["errors"])


def identified(record: Record, arx: Arx, span: Span, rounds: range, tuned: bool, seed: int) -> Fit:
    return min(raced(record, arx, span, rounds, tuned, seed), key=lambda fit: fit.loss)


def raced(
    record: Record,
    arx: Arx,
    span: Span,
    rounds: range,
    tuned: bool,
    seed: int,
    bar: tqdm | None = None,
) -> list[Fit]:
    """Every fit on the way, as up to four structures race and the winner trains `rounds` more.

    Past the first number in that range, it goes on only while it improves.
    """
    generator, choices = stream(seed, "plant", record.size), [Taps.latest(record.inputs.shape[1])]
    if tuned and not (found := tuned_taps(record, seed)).same(choices[0]):
        choices.append(found)
    runners = []
    for taps in choices:
        starts = [
            Fit.scored(
                record, span, Ensemble.linear(record, arx, taps, hidden, span.looped, generator)
            )
            for hidden in _HIDDEN
            if hidden <= max(3, record.size // 50)
        ]
        least = min(start.loss for start in starts)
        enough = next(i for i, start in enumerate(starts) if start.loss <= least + _AS_GOOD)
        runners += starts[enough : enough + 2]
    tried = list(runners)
    heats = 1 + rounds.start // 2  # larger models start slowly, so a long race waits for them
    race = [*[len(runners)] * heats, min(2, len(runners)), *[1] * rounds.start]
    tick = tuple if bar is None else bar.update
    if bar is not None:
        bar.reset(_STEPS * sum(race))
    for left in race:
        leaders = sorted(runners, key=lambda fit: fit.loss)[:left]
        runners = [fit.trained(record, _STEPS, generator, tick) for fit in leaders]
        tried += runners
    for _ in rounds:
        waited = int(torch.tensor([fit.loss for fit in reversed(tried)]).argmin())
        if waited >= _PATIENCE:
            break
        if bar is not None:
            bar.total = bar.n + _STEPS * (_PATIENCE - waited)
        tried.append(tried[-1].trained(record, _STEPS, generator, tick))
    return tried


def check_size(inputs: int, outputs: int) -> None:
    if not 0 < min(inputs, outputs) <= max(inputs, outputs) <= MOST_SIGNALS:
        raise InputError(
            f"A model that reads its state from history takes 1 to {MOST_SIGNALS} inputs and as "
            f"many outputs, not {inputs} and {outputs}. Leave out those that matter least."
        )
