"""`Plant`: from logs of inputs and outputs to simulations with bands."""

import warnings
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from proxygp import checks
from proxygp.errors import InputError
from proxygp.plants.arrays import Channels, Signals, read_logs
from proxygp.plants.excitation import excitation_notes
from proxygp.plants.fitting import Span
from proxygp.plants.follower import Follower
from proxygp.plants.identification import Fit, identified
from proxygp.plants.linear import Arx
from proxygp.plants.logs import Log, Record
from proxygp.runtime import plain_autograd, serial_torch, standard_defaults
from proxygp.storage import PathLike, read_state, write_state

_LEAD, _HORIZON, _ROUNDS = 30, 100, range(10, 50)
_CLEARLY = 0.05  # in the logarithm of an error

Simulation = NDArray[np.float64] | tuple[NDArray[np.float64], NDArray[np.float64]]


class Plant:
    """A model of a plant with noisy sensors, delays and states that nobody measures.

    Args:
        seed: Fixes the fit.
        prior: "tuned" lets the proxy GP find the inputs' delays and weights; "default" does not.

    Attributes:
        linear_wins_: Whether a linear model simulated held-out blocks better, and so is used.
        channels: The `names` of its `inputs`, `outputs` and `disturbances`.
        period_: The time between two rows, if it is known.
        notes_: What `fit` warned of.
    """

    logs: list[Log]
    latent: Fit

    def __init__(self, seed: int = 0, prior: str = "tuned") -> None:
        checks.whole_number("seed", seed, 0, checks.MAX_SEED)
        checks.one_of("prior", prior, ("tuned", "default"))
        self.seed, self.prior = seed, prior

    def fit(
        self, inputs: Any, outputs: Any, disturbances: Any = None, *, period: float | None = None
    ) -> Self:
        """`[steps, n]` arrays or frames, or lists of them. `outputs[t + 1]` answers `inputs[t]`.

        An output may be NaN where a reading was dropped. `disturbances` are measured inputs that
        nobody controls.
        """
        with plain_autograd(), torch.no_grad(), serial_torch():
            logs, channels = read_logs(inputs, outputs, disturbances)
            record = Record(logs)
            span = Span.within(record, _LEAD, _HORIZON)
            arx = Arx.best(record, span.horizon)
            latent = identified(record, arx, span, _ROUNDS, self.prior == "tuned", self.seed)
            notes = excitation_notes(record, arx, channels.drivers)
        self._know(logs, channels, latent, arx, notes)
        self.period_ = period
        for note in notes:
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
    ) -> Simulation:
        """Run free under `inputs`, from the first `outputs`, whose rows begin the result.

        The deviation includes the sensors' noise. `model` may ask for "latent" or "linear".
        """
        self.check_fitted()
        checks.one_of("model", model, ("best", "latent", "linear"))
        u, y = self.channels.drive(inputs, disturbances), self.channels.outputs.read(outputs)
        if len(y) > len(u) or not y.isfinite().all(1).any():
            raise InputError(
                f"outputs must be the first rows of the run, with a whole reading among them, and "
                f"no more than the {len(u):,} rows of inputs."
            )
        linear = self.linear_wins_ if model == "best" else model == "linear"
        with torch.no_grad(), serial_torch():
            mean, variance = self._linear_run(u, y) if linear else self._latent_run(u, y)
        errors = (self.linear if linear else self.latent).errors * self.latent.scalers[1].scale
        ahead = (torch.arange(len(u)) - len(y)).clamp(0, len(errors) - 1)
        mean[: len(y)], variance[: len(y)] = y.where(y.isfinite(), mean[: len(y)]), 0
        std = (variance + errors[ahead].square()).sqrt()
        return (mean.numpy(), std.numpy()) if return_std else mean.numpy()

    def save(self, path: PathLike) -> None:
        """The file holds the logs too, from which an agent can start."""
        self.check_fitted()
        state = {"seed": self.seed, "prior": self.prior, "logs": self.logs, "notes": self.notes_}
        models = {
            "signals": self.channels,
            "period": self.period_,
            "latent": self.latent.state(),
            "linear": self.linear,
        }
        write_state(path, "plant", state | models)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        state = read_state(path, "plant")
        plant, logs = cls(state["seed"], state["prior"]), [Log(*log) for log in state["logs"]]
        signals = Channels(*(Signals(*own) for own in state["signals"]))
        plant.period_ = state["period"]
        plant._know(
            logs, signals, Fit.restored(state["latent"]), Arx(*state["linear"]), state["notes"]
        )
        return plant

    @property
    def signals(self) -> tuple[Signals, Signals]:
        return self.channels.inputs, self.channels.outputs

    @property
    def ranges_(self) -> dict[str, tuple[float, float]]:
        """The least and the greatest logged value of each channel."""
        rows = np.concatenate([torch.cat(log[:2], 1) for log in self.logs])
        ends = zip(np.nanmin(rows, 0).tolist(), np.nanmax(rows, 0).tolist(), strict=True)
        return dict(zip(self.channels.drivers + self.channels.outputs.names, ends, strict=True))

    def check_fitted(self) -> None:
        if not hasattr(self, "latent"):
            raise InputError("This Plant has not been fitted. Call fit(inputs, outputs) first.")

    def _know(
        self,
        logs: list[Log],
        signals: Channels,
        fit: Fit,
        arx: Arx,
        notes: list[str],
    ) -> None:
        self.logs, self.channels, self.latent, self.linear, self.notes_ = (
            logs,
            signals,
            fit,
            arx,
            notes,
        )
        self.linear_wins_ = float(arx.errors.log().mean()) < fit.loss - _CLEARLY

    def _latent_run(self, u: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        follower = Follower(self.latent)
        each = follower.expected(follower.follow(y, u[:-1], u[0]))
        return each.mean(1), each.var(1)

    def _linear_run(self, u: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        mean = self.linear.continued(Log(u, y), self.latent.scalers)
        return mean, torch.zeros_like(mean)
