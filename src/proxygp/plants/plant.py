"""`Plant`: from logs of inputs and outputs to simulations with bands."""

import warnings
from typing import Any, Self

import numpy as np
import torch
from tqdm import tqdm

from proxygp import checks
from proxygp.errors import InputError
from proxygp.plants.arrays import Channels, Signals, read_logs
from proxygp.plants.box_jenkins import parsimonious
from proxygp.plants.faults import Values
from proxygp.plants.feedback import looped_inputs
from proxygp.plants.fitting import Span
from proxygp.plants.identification import Fit, raced
from proxygp.plants.linear import Arx
from proxygp.plants.logs import Log, Record
from proxygp.plants.responses import Response, step_responses
from proxygp.plants.simulator import Simulator
from proxygp.plants.twin import Twin
from proxygp.runtime import plain_autograd, serial_torch, standard_defaults
from proxygp.storage import PathLike, read_state, write_state

_LEAD, _HORIZON, _ROUNDS = 30, 100, range(4, 50)
_BAR = "{desc} {bar:20} {percentage:3.0f}%, {remaining} left"


class Plant:
    """A model of a plant with noisy sensors, delays and states that nobody measures.

    Args:
        seed: Fixes the fit.
        prior: "tuned" lets the proxy GP find the inputs' delays and weights, and how far the plant
            bends; "default" does not.

    Attributes:
        channels: The `names` of its `inputs`, `outputs` and `disturbances`.
        logs: What it was fitted to: in order, at one period, and without faulty readings.
        period_: The time between two rows, if it is known.
        notes_: What `fit` warned of.
    """

    channels: Channels
    logs: list[Log]
    period_: float | None
    notes_: list[str]
    _model: Simulator

    def __init__(self, seed: int = 0, prior: str = "tuned") -> None:
        checks.whole_number("seed", seed, 0, checks.MAX_SEED)
        checks.one_of("prior", prior, ("tuned", "default"))
        self.seed, self.prior = seed, prior

    def fit(
        self,
        inputs: Any,
        outputs: Any,
        disturbances: Any = None,
        *,
        period: float | None = None,
        progress: bool = True,
    ) -> Self:
        """`[steps, n]` arrays or frames, or lists of them. `outputs[t + 1]` answers `inputs[t]`.

        An output may be NaN where a reading was dropped. `disturbances` are measured inputs that
        nobody controls. An index of times orders the rows, and gives the `period` in seconds.
        """
        if period is not None:
            checks.positive("period", period)
        with plain_autograd(), torch.no_grad(), serial_torch():
            logs, channels, found, notes = read_logs(inputs, outputs, disturbances)
            record, tuned = Record(logs), self.prior == "tuned"
            looped = looped_inputs(record)
            span = Span.within(record, _LEAD, _HORIZON)._replace(looped=bool(looped))
            with tqdm(
                desc="Fitting", leave=False, bar_format=_BAR, disable=not progress, mininterval=1
            ) as bar:
                arx = Arx.best(record, span.horizon, looped=span.looped).tamed(record)
                fits = raced(record, arx, span, _ROUNDS, tuned, self.seed, bar)
                arx = parsimonious(record, arx, span.looped)
                twin = Twin.fit(record, span, arx, tuned, self.seed)
                self._model = Simulator.chosen(logs, record, fits, arx, twin)
            self.logs, self.channels, self.period_ = logs, channels, period or found
            self.notes_ = notes + self._input_notes(record, looped, twin)
        for note in self.notes_:
            warnings.warn(note, stacklevel=2)
        return self

    @standard_defaults()
    def simulate(
        self,
        inputs: Any,
        outputs: Any,
        return_std: bool = False,
        *,
        disturbances: Any = None,
        model: str = "best",
    ) -> Values | tuple[Values, Values]:
        """Run free under `inputs`, from the first `outputs`, whose rows begin the result.

        The deviation includes the sensors' noise. `model` may ask for "latent" or "linear".
        """
        self.check_fitted()
        checks.one_of("model", model, ("best", "latent", "linear"))
        log, notes = self.channels.start(inputs, outputs, disturbances, self.period_)
        for note in notes:
            warnings.warn(note, stacklevel=3)
        linear = self.linear_wins_ if model == "best" else model == "linear"
        with torch.no_grad(), serial_torch():
            mean, std = self._model.moments(log, linear)
        return (mean.numpy(), std.numpy()) if return_std else mean.numpy()

    @standard_defaults()
    def responses(self) -> dict[str, dict[str, Response]]:
        """For each input or disturbance, each output's answer to a step in it."""
        self.check_fitted()
        outputs, period = self.channels.outputs.names, self.period_ or 1.0
        with torch.no_grad(), serial_torch():
            return {
                name: dict(
                    zip(outputs, step_responses(self._model, self.logs, i, period), strict=True)
                )
                for i, name in enumerate(self.channels.drivers)
            }

    def save(self, path: PathLike) -> None:
        """The file holds the logs too, from which an agent can start."""
        self.check_fitted()
        state = {"seed": self.seed, "prior": self.prior, "logs": self.logs, "notes": self.notes_}
        state |= {"signals": self.channels, "period": self.period_}
        write_state(path, "plant", state | self._model.state())

    @classmethod
    def load(cls, path: PathLike) -> Self:
        state = read_state(path, "plant")
        plant = cls(state["seed"], state["prior"])
        plant.logs, plant._model = [Log(*log) for log in state["logs"]], Simulator.restored(state)
        plant.channels = Channels(*(Signals(*own) for own in state["signals"]))
        plant.period_, plant.notes_ = state["period"], state["notes"]
        return plant

    @property
    def latent(self) -> Fit:
        """The networks, on which an agent plans."""
        return self._model.latent

    @property
    def linear_wins_(self) -> bool:
        """Whether a linear model simulated the logs better, and so is used."""
        return self._model.linear_wins

    @property
    def ranges_(self) -> dict[str, tuple[float, float]]:
        """The least and the greatest logged value of each channel."""
        rows = np.concatenate([torch.cat(log[:2], 1) for log in self.logs])
        ends = zip(np.nanmin(rows, 0).tolist(), np.nanmax(rows, 0).tolist(), strict=True)
        return dict(zip(self.channels.drivers + self.channels.outputs.names, ends, strict=True))

    def check_fitted(self) -> None:
        if not hasattr(self, "_model"):
            raise InputError("This Plant has not been fitted. Call fit(inputs, outputs) first.")

    def _input_notes(self, record: Record, looped: list[int], twin: Twin) -> list[str]:
        names, notes = self.channels.drivers, []
        alike = record.inputs[record.read].mT.corrcoef().view(len(names), -1).nan_to_num().abs()
        for i, (name, others) in enumerate(zip(names, alike.fill_diagonal_(0), strict=True)):
            if i in looped:
                notes.append(
                    f"The input {name!r} answers the outputs, as under feedback in a closed loop. "
                    "So the model is fitted to single steps, which feedback does not bias."
                )
            if twin.untried[i]:
                apart = f" apart from {names[others.argmax()]!r}" * bool(others.max() > 0.9)
                advice = (
                    "the setpoint moves, or a dither is added"
                    if i in looped
                    else "it steps up and down often, on its own"
                )
                notes.append(
                    f"The input {name!r} varied too little{apart} to tell what it does, so the "
                    f"bands are wide. Log a run in which {advice}."
                )
        return notes
