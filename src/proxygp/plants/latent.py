"""An ensemble of state-space networks that follow a plant's readings, or run free of them."""

import ctypes
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from proxygp.native.compiler import load_library
from proxygp.native.function import address, fields, floats
from proxygp.runtime import stream

BOUND = 1e4  # on a scaled state, so that one that runs away stays a number
_SOURCE = Path(__file__).with_name("train.cpp")


class Latent(NamedTuple):
    """x′ = x + outer · [x, v, 1, e, tanh(inner · [x, v, 1])], for each member, in scaled units.

    The state x begins with the outputs that the member expects. v holds the tapped inputs. The
    surprise e is the reading less what was expected, and 0 where there is none.
    """

    outer: Tensor  # [members, states, states + taps + 1 + outputs + units]
    inner: Tensor  # [members, units, states + taps + 1]

    @classmethod
    def example(cls) -> "Latent":
        """Two members with three states, two taps, two outputs and four units."""
        weights = 0.2 * torch.randn(2, 60, generator=stream(0, "trial"))
        return cls(torch.empty(2, 3, 12), torch.empty(2, 4, 6)).with_weights(weights)

    @property
    def outputs(self) -> int:
        return self.outer.shape[2] - self.inner.shape[2] - self.inner.shape[1]

    def flat(self) -> Tensor:
        return torch.cat([self.outer.flatten(1), self.inner.flatten(1)], 1)

    def with_weights(self, flat: Tensor) -> "Latent":
        outer, inner = flat.float().tensor_split([self.outer[0].numel()], 1)
        return Latent(outer.reshape(self.outer.shape), inner.reshape(self.inner.shape))

    def parts(self, wide: Tensor) -> tuple[Tensor, ...]:
        """Of `outer`, or of what it multiplies: the state, the taps and 1, e, and the units."""
        states, (units, reads) = self.outer.shape[1], self.inner.shape[1:]
        return wide.split([states, reads - states, self.outputs, units], -1)

    def run(self, taps: Tensor, readings: Tensor, compiled: bool) -> Tensor:
        """What `outer` multiplies at each step. All are `[steps, members, batch, entries]`.

        At first, nothing is known of the state but the readings.
        """
        (states, wide), size, kept = self.outer.shape[1:], self.outputs, []
        x = torch.nn.functional.pad(readings[0].nan_to_num(), (0, states - size))
        if compiled and (library := load_library(_SOURCE, _trial)):
            features = torch.empty(*readings.shape[:3], wide)
            self._call(library, "run", start=x, taps=taps, readings=readings, features=features)
            return features
        for tapped, reading in zip(
            torch.nn.functional.pad(taps, (0, 1), value=1), readings, strict=True
        ):
            z, surprise = torch.cat([x, tapped], 2), (reading - x[..., :size]).nan_to_num()
            kept.append(torch.cat([z, surprise, z.bmm(self.inner.mT).tanh()], 2))
            x = x.baddbmm(kept[-1], self.outer.mT).clamp(-BOUND, BOUND)
        return torch.stack(kept)

    def gradients(
        self, features: Tensor, readings: Tensor, seeds: Tensor, compiled: bool
    ) -> Tensor:
        """Of some weighted sums of each run's outputs: `[members, flat weights, batch, sums]`.

        `features` is from `run`, and `seeds` is `[steps, members, batch, outputs, sums]`.
        """
        (_, members, batch, size, sums), states = seeds.shape, self.outer.shape[1]
        if compiled and (library := load_library(_SOURCE, _trial)):
            result = torch.empty(*self.flat().shape, batch, sums)
            arrays = {"readings": readings, "seeds": seeds, "features": features}
            self._call(library, "gradients", sums, gradients=result, **arrays)
            return result
        pull, by_states, by_units = torch.zeros(members, batch, sums, states), [], []
        steepness, read = 1 - self.parts(features)[3].square(), readings.isfinite()
        for t in reversed(range(len(seeds))):
            own, _, surprise, units = self.parts(pull @ self.outer[:, None])
            by_states.append(pull)
            by_units.append(units * steepness[t, :, :, None])
            pull = pull + own + by_units[-1] @ self.inner[:, None, :, :states]
            pull[..., :size] += seeds[t].mT - surprise * read[t, :, :, None]
        pairs = (by_states, features), (by_units, features[..., : self.inner.shape[2]])
        each = [torch.einsum("tmbki,tmbj->mijbk", torch.stack(a[::-1]), b) for a, b in pairs]
        return torch.cat([part.flatten(1, 2) for part in each], 1)

    def mean_slopes(self, features: Tensor) -> Tensor:
        """Of the next state by `[x, v, 1]`, where e is held fixed, over `[members, batch, …]`."""
        states, reads = self.outer.shape[1], self.inner.shape[2]
        steepness = 1 - self.parts(features)[3].square().mean(1, keepdim=True)
        through = self.parts(self.outer)[3] * steepness @ self.inner
        return through + self.outer[..., :reads] + torch.eye(states, reads)

    def _call(self, library: ctypes.CDLL, name: str, sums: int = 0, **arrays: Tensor) -> None:
        arrays = {key: floats(array) for key, array in (self._asdict() | arrays).items()}
        pointers = (address(arrays.get(key)) for key in _ARRAYS.split())
        units, reads = self.inner.shape[1:]
        sizes = *arrays["readings"].shape[:3], self.outer.shape[1], reads, self.outputs, units
        library[name](ctypes.byref(_Job(*pointers, *sizes, sums, BOUND)))


def _trial() -> list[Tensor]:
    model, drawn = Latent.example(), torch.randn(5, 2, 3, 2, 20, generator=stream(1, "trial"))
    readings = drawn[..., 0].where(drawn[..., 1] > 0, torch.nan)
    features = model.run(drawn[..., 2], readings, True)
    return [features, model.gradients(features, readings, drawn, True)]


_ARRAYS = "outer inner start taps readings seeds features gradients"


class _Job(ctypes.Structure):
    _fields_ = (
        *fields(_ARRAYS, ctypes.c_void_p),
        *fields("steps members batch states reads outputs units sums"),
        *fields("bound", ctypes.c_float),
    )
