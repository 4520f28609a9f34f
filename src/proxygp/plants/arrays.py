"""Logs as users hand them over: arrays or frames, alone or in lists."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from proxygp.errors import InputError
from proxygp.plants.faults import Values
from proxygp.plants.identification import LEAST_ROWS, check_size
from proxygp.plants.logs import Log
from proxygp.plants.sampling import Run, Voice, clean_runs, common_period, without_faults

_LARGEST = 1e18
_LEAST_RUN = 10  # whole readings in a row, somewhere


class Signals(NamedTuple):
    """The columns of the inputs, the outputs or the disturbances."""

    role: str
    names: list[str]
    named: bool  # by a frame, so that later frames are matched by name

    @classmethod
    def of(cls, role: str, given: Any) -> "Signals":
        if isinstance(given, pd.Series) and isinstance(given.name, str):
            return cls(role, [given.name], False)
        if isinstance(given, pd.DataFrame):
            return cls(role, [str(name) for name in given.columns], True)
        return cls.numbered(role, 0 if given is None else _matrix(role, given).shape[1])

    @classmethod
    def numbered(cls, role: str, count: int) -> "Signals":
        return cls(role, [f"{role[:-1]}_{i}" for i in range(count)], False)

    def read(self, given: Any) -> Tensor:
        if self.named and isinstance(given, pd.DataFrame):
            given = given.rename(columns=str)
            if missing := [name for name in self.names if name not in given]:
                raise InputError(f"{self.role} lacks the column {missing[0]!r}.")
            given = given[self.names]
        values = _matrix(self.role, given)
        if values.shape[1] != len(self.names) or not len(values):
            raise InputError(
                f"{self.role} must be [steps, {len(self.names)}], not {list(values.shape)}."
            )
        wrong = (values.abs() > _LARGEST) | (values.isnan() & (self.role != "outputs"))
        for row, column in wrong.nonzero()[:1].tolist():
            raise InputError(
                f"{self.role} has {values[row, column]} in row {row} of {self.names[column]!r}. "
                "Correct it, or split the log there and give a list of the parts."
            )
        return values


class Channels(NamedTuple):
    """A model reads the disturbances as further inputs, after the others."""

    inputs: Signals
    outputs: Signals
    disturbances: Signals

    @classmethod
    def of(cls, *given: Any) -> "Channels":
        """Columns whose names repeat, as those of bare frames do, are known by position."""
        own = list(map(Signals.of, cls._fields, given))
        if pd.Index([name for signals in own for name in signals.names]).has_duplicates:
            own = [Signals.numbered(signals.role, len(signals.names)) for signals in own]
        return cls(*own)

    @property
    def drivers(self) -> list[str]:
        return self.inputs.names + self.disturbances.names

    def drive(self, inputs: Any, disturbances: Any) -> Tensor:
        """`[steps, drivers]`."""
        u, names = self.inputs.read(inputs), self.disturbances.names
        if (disturbances is None) == bool(names):
            raise InputError(
                f"The plant has the disturbances {names}. Give them as disturbances=."
                if names
                else "The plant was fitted without disturbances. Leave them out, or fit it again."
            )
        measured = self.disturbances.read(disturbances) if names else u[:, :0]
        if len(measured) != len(u):
            raise InputError(
                f"A log has {len(u):,} rows of inputs and {len(measured):,} of disturbances. "
                "Give both at the same times."
            )
        return torch.cat([u, measured], 1)

    def start(
        self, inputs: Any, outputs: Any, disturbances: Any, period: float | None
    ) -> tuple[Log, list[str]]:
        """A run whose outputs end early, and notes on their faults."""
        u, y = self.drive(inputs, disturbances), self.outputs.read(outputs)
        if len(y) > len(u) or not y.isfinite().all(1).any():
            raise InputError(
                f"outputs must be the first rows of the run, with a whole reading among them, and "
                f"no more than the {len(u):,} rows of inputs."
            )
        if (times := _seconds(inputs, disturbances)) is not None and len(times) > 1:
            if (step := np.median(np.diff(times))) < 0:
                raise InputError("The newest row comes first. Sort the run with sort_index().")
            if period and step and not 2 / 3 < step / period < 1.5:
                raise InputError(
                    f"The plant has a period of {period:g}, and inputs {step:g}. Resample them."
                )
        notes: list[str] = []
        run = without_faults(self.run(u[: len(y)], y), Voice(notes.append, range(len(y))))
        return Log(u, torch.tensor(run.outputs.to_numpy())), notes

    def run(self, u: Tensor, y: Tensor) -> Run:
        return Run(
            pd.DataFrame(u.numpy(), None, self.drivers),
            pd.DataFrame(y.numpy(), None, self.outputs.names),
        )


def read_logs(
    inputs: Any, outputs: Any, disturbances: Any = None
) -> tuple[list[Log], Channels, float | None, list[str]]:
    """With the period, if they are indexed by time, and notes on what was done to them."""
    inputs, outputs = _several(inputs), _several(outputs)
    disturbances = [None] * len(inputs) if disturbances is None else _several(disturbances)
    for role, own in (("outputs", outputs), ("disturbances", disturbances)):
        if len(own) != len(inputs):
            raise InputError(f"There are {len(inputs)} logs of inputs and {len(own)} of {role}.")
    channels = Channels.of(inputs[0], outputs[0], disturbances[0])
    check_size(len(channels.drivers), len(channels.outputs.names))
    logs, periods, notes = [], [], list[str]()
    for number, given in enumerate(zip(inputs, outputs, disturbances, strict=True)):
        u, y = channels.drive(given[0], given[2]), channels.outputs.read(given[1])
        if len(u) != len(y):
            raise InputError(
                f"A log has {len(u):,} rows of inputs and {len(y):,} of outputs. Give both at the "
                "same times."
            )
        voice = Voice(notes.append, range(len(u)), source=f"log {number}" * (len(inputs) > 1))
        runs, period = clean_runs(channels.run(u, y), _seconds(*given), True, voice)
        logs += [Log(*(torch.tensor(part.to_numpy().copy()) for part in run)) for run in runs]
        periods += [period] if period else []
    period = common_period(periods)
    if not enough(logs):
        raise InputError(
            f"Fitting needs at least {LEAST_ROWS} rows in which every output was read, and "
            f"{_LEAST_RUN} of them in a row. Record for longer, or leave out an output that is "
            "seldom read."
        )
    return logs, channels, period, list(dict.fromkeys(notes))


def enough(logs: list[Log]) -> bool:
    read = [log.outputs.isfinite().all(1) for log in logs]
    runs = (own.unfold(0, _LEAST_RUN, 1).all(1).any() for own in read if len(own) >= _LEAST_RUN)
    return sum(int(own.sum()) for own in read) >= LEAST_ROWS and any(runs)


def _seconds(*given: Any) -> Values | None:
    """The times by which some of these are indexed."""
    kinds = pd.DatetimeIndex | pd.TimedeltaIndex | pd.PeriodIndex
    timed = [own.index for own in given if isinstance(getattr(own, "index", None), kinds)]
    if not timed or len(timed[0]) < 2:
        return None
    if not all(index.equals(timed[0]) for index in timed):
        raise InputError("A log's columns are indexed by different times. Join them in one frame.")
    index = timed[0].to_timestamp() if isinstance(timed[0], pd.PeriodIndex) else timed[0]
    return np.asarray((index - index.min()).total_seconds())


def _several(given: Any) -> list[Any]:
    """A list of numbers, or of lists of numbers, is one log. So is a list of equal, short rows."""
    if not isinstance(given, list | tuple) or not given or np.ndim(given[0]) == 0:
        return [given]
    rows = all(np.ndim(part) == 1 and len(part) == len(given[0]) for part in given)
    return [given] if rows and len(given) > len(given[0]) else list(given)


def _matrix(role: str, given: Any) -> Tensor:
    try:
        if isinstance(given, pd.DataFrame | pd.Series):
            given = given.astype("Float64").to_numpy(np.float64, na_value=np.nan)
        values = given.detach().cpu() if isinstance(given, Tensor) else np.array(given, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{role} must hold numbers only: {error}") from None
    if values.ndim not in (1, 2):
        raise InputError(f"{role} must be [steps, n], not {list(values.shape)}.")
    return (
        torch.as_tensor(values[:, None] if values.ndim == 1 else values)
        .double()
        .contiguous()
        .clone()
    )
