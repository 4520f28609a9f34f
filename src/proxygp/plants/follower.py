"""A fitted ensemble at work: it follows a plant's readings, and simulates ahead of them."""

import ctypes
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from proxygp.model.scaling import Scaler
from proxygp.native.compiler import load_library
from proxygp.native.function import address, fields, floats
from proxygp.plants.fitting import Ensemble, Span
from proxygp.plants.identification import Fit
from proxygp.plants.latent import BOUND, Latent

_SOURCE = Path(__file__).with_name("simulate.cpp")


class Follower(nn.Module):
    """In the plant's own units. Its memory holds each member's state and load, then past inputs.

    The load is a steady push on the state, which each surprise corrects. `gains` are `Loads`'.
    """

    outer: Tensor
    inner: Tensor
    gains: Tensor
    taps: Tensor
    input_mean: Tensor
    input_scale: Tensor
    output_mean: Tensor
    output_scale: Tensor

    def __init__(self, fit: Fit, gains: Tensor | None = None, compiled: bool = True) -> None:
        super().__init__()
        (outer, inner), taps, (inputs, outputs) = fit.ensemble.model, fit.ensemble.taps, fit.scalers
        self.members, self.states = outer.shape[:2]
        self.inputs, self.outputs = len(inputs.mean), len(outputs.mean)
        self.lags = max(1, int(taps.max()) // self.inputs)
        self.sizes = [self.members * 2 * self.states, self.lags * self.inputs]
        if gains is None:
            gains = torch.zeros(self.members, 2 * self.states, self.outputs)
        outer, (faster, gains) = outer.clone(), gains.chunk(2, 1)
        outer[..., inner.shape[2] :][..., : self.outputs] += faster
        buffers = {"outer": floats(outer), "inner": floats(inner), "gains": floats(gains)}
        buffers |= {"taps": taps, "input_mean": inputs.mean, "input_scale": inputs.scale}
        buffers |= {"output_mean": outputs.mean, "output_scale": outputs.scale}
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer.clone())
        self._places = (self.lags - taps // self.inputs) * self.inputs + taps % self.inputs
        self.compiled = compiled and load_library(_SOURCE, _trial) is not None

    def begin(self, readings: Tensor, rest: Tensor) -> Tensor:
        """The memory `[batch, size]` of a plant whose inputs have been at `rest`."""
        own = functional.pad(_known(self._scaled(readings)), (0, 2 * self.states - self.outputs))
        past = self._driven(rest).expand(own.shape[0], -1).repeat(1, self.lags)
        return torch.cat([own.repeat(1, self.members), past], 1)

    def advance(self, memory: Tensor, readings: Tensor, inputs: Tensor) -> Tensor:
        """One step later, for a batch."""
        own, past = memory.float().split(self.sizes, 1)
        past = torch.cat([self._driven(inputs), past], 1)
        own = own.reshape(-1, self.members, 2 * self.states).transpose(0, 1)
        own = self._step(
            own, past[:, self.taps].expand(self.members, -1, -1), self._scaled(readings)
        )
        return torch.cat([own.transpose(0, 1).flatten(1), past[:, : -self.inputs]], 1)

    def expected(self, memory: Tensor) -> Tensor:
        """Each member's outputs, `[batch, members, outputs]`."""
        own = memory[:, : self.sizes[0]].reshape(-1, self.members, 2 * self.states)
        return own[..., : self.outputs] * self.output_scale + self.output_mean

    def follow(self, readings: Tensor, inputs: Tensor, rest: Tensor) -> Tensor:
        """The memory before each of `inputs`, and after the last. `readings` may end sooner."""
        first = self.begin(readings[:1], rest)
        driven = torch.cat([self._driven(rest).expand(self.lags, -1), self._driven(inputs)])
        each = driven[..., None].expand(-1, -1, self.members)
        own = self._run(first[0], self._scaled(readings), each, 2 * self.states).mT.flatten(1)
        return torch.cat([own, driven.unfold(0, self.lags, 1).flip(2).mT.flatten(1)], 1)

    def ahead(self, memory: Tensor, reading: Tensor, inputs: Tensor) -> Tensor:
        """The outputs `[1 + steps, trajectories, outputs]`, under `[steps, trajectories, inputs]`.

        The trajectories come in equal runs, one for each member.
        """
        past = memory[self.sizes[0] :].float().view(self.lags, -1, 1).flip(0)
        driven = torch.cat([past.expand(-1, -1, inputs.shape[1]), self._driven(inputs).mT])
        outputs = self._run(memory, self._scaled(reading[None]), driven, self.outputs)
        return torch.addcmul(self.output_mean[:, None], outputs, self.output_scale[:, None]).mT

    def _scaled(self, readings: Tensor) -> Tensor:
        return ((readings - self.output_mean) / self.output_scale).float()

    def _driven(self, inputs: Tensor) -> Tensor:
        return (inputs - self.input_mean).float().div_(self.input_scale.float())

    def _step(self, own: Tensor, taps: Tensor, readings: Tensor) -> Tensor:
        x, load = own[..., : self.states], own[..., self.states :]
        surprise = _known(readings - x[..., : self.outputs])
        z = torch.cat([x, taps, torch.ones_like(x[..., :1])], 2)
        change = torch.cat([z, surprise, (z @ self.inner.mT).tanh()], 2) @ self.outer.mT
        return torch.cat(
            [(x + change + load).clamp(-BOUND, BOUND), load + surprise @ self.gains.mT], 2
        )

    def _run(self, memory: Tensor, readings: Tensor, inputs: Tensor, kept: int) -> Tensor:
        """`inputs` is `[lags + steps, inputs, trajectories]`, and the result is laid out alike."""
        start, steps = floats(memory[: self.sizes[0]]), len(inputs) - self.lags
        result = torch.empty(steps + 1, kept, inputs.shape[2])
        if self.compiled and (library := load_library(_SOURCE, _trial)):
            arrays = [self.outer, self.inner, self.gains, self._places, start]
            arrays += floats(readings), floats(inputs), result
            sizes = self.members, self.states, self.inputs, self.outputs, len(self._places)
            counts = self.inner.shape[1], steps, len(readings), inputs.shape[2], kept
            library.simulate(ctypes.byref(_Job(*map(address, arrays), *sizes, *counts, BOUND)))
            return result
        own = start.view(self.members, 1, -1).expand(-1, inputs.shape[2] // self.members, -1)
        readings = functional.pad(readings, (0, 0, 0, steps), value=torch.nan)
        for t in range(steps + 1):
            result[t] = own[..., :kept].flatten(0, 1).mT
            if t < steps:
                taps = inputs.flatten(0, 1)[t * self.inputs + self._places]
                own = self._step(own, taps.mT.unflatten(0, own.shape[:2]), readings[t])
        return result


def _known(values: Tensor) -> Tensor:
    return torch.where(values.isnan(), 0.0, values)


def _trial() -> list[Tensor]:
    one, values = torch.ones(2), torch.arange(8.0).view(4, 2).sin()
    ensemble = Ensemble(torch.tensor([0, 3]), Latent.example(), one, one, one)
    fit = Fit((Scaler(one, one), Scaler(one, one)), Span(1, 1), ensemble, one)
    return [Follower(fit, torch.full((2, 6, 2), 0.1)).follow(values[:2], values, one)]


class _Job(ctypes.Structure):
    _fields_ = (
        *fields("outer inner gains places start readings inputs result", ctypes.c_void_p),
        *fields("members states input_count outputs taps units steps read trajectories kept"),
        *fields("bound", ctypes.c_float),
    )
