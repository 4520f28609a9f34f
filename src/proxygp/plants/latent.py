"""An ensemble of state-space networks that follow a plant's readings, or run free of them."""

from typing import NamedTuple

import torch
from torch import Tensor

BOUND = 1e4  # on a scaled state, so that one that runs away stays a number


class Pass(NamedTuple):
    """`[steps, members, batch, entries]`."""

    states: Tensor  # one step longer than the others
    surprises: Tensor
    units: Tensor


class Latent(NamedTuple):
    """x′ = x + outer · [x, v, 1, e, tanh(inner · [x, v, 1])], for each member, in scaled units.

    The state x begins with the outputs that the member expects. v holds the tapped inputs. The
    surprise e is the reading less what was expected, and 0 where there is none.
    """

    outer: Tensor  # [members, states, states + taps + 1 + outputs + units]
    inner: Tensor  # [members, units, states + taps + 1]

    @property
    def outputs(self) -> int:
        return self.outer.shape[2] - self.inner.shape[2] - self.inner.shape[1]

    def flat(self) -> Tensor:
        return torch.cat([self.outer.flatten(1), self.inner.flatten(1)], 1)

    def with_weights(self, flat: Tensor) -> "Latent":
        outer, inner = flat.float().tensor_split([self.outer[0].numel()], 1)
        return Latent(outer.reshape(self.outer.shape), inner.reshape(self.inner.shape))

    def parts(self) -> tuple[Tensor, ...]:
        """Of `outer`: the weights of the state, the taps and 1, the surprise and the units."""
        states, (units, reads) = self.outer.shape[1], self.inner.shape[1:]
        return self.outer.split([states, reads - states, self.outputs, units], 2)

    def cold(self, readings: Tensor) -> Tensor:
        """The state where nothing is known but `[members, batch, outputs]`."""
        return torch.nn.functional.pad(
            readings.nan_to_num(), (0, self.outer.shape[1] - self.outputs)
        )

    def run(self, x: Tensor, taps: Tensor, readings: Tensor) -> Pass:
        """From `x`, under `[steps, members or 1, batch, entries]`."""
        states, size = x.shape[2], self.outputs
        by_state, by_taps, *others = self.parts()
        taps = torch.nn.functional.pad(taps, (0, 1), value=1)
        driven, excited = taps @ by_taps.mT, taps @ self.inner[..., states:].mT
        onward = torch.cat([by_state + torch.eye(states, device=x.device), *others], 2).mT
        inward, kept = self.inner[..., :states].mT, []
        for drive, excitation, reading in zip(driven, excited, readings, strict=True):
            surprise = (reading - x[..., :size]).nan_to_num()
            kept.append(torch.cat([x, surprise, excitation.baddbmm(x, inward).tanh()], 2))
            x = drive.baddbmm(kept[-1], onward).clamp(-BOUND, BOUND)
        before, surprises, units = torch.stack(kept).tensor_split([states, states + size], 3)
        return Pass(torch.cat([before, x[None]]), surprises, units)

    def slopes(self, units: Tensor) -> tuple[Tensor, Tensor]:
        """Of the next state, by the units' inputs and by `[x, v, 1]`, where e is held fixed."""
        states, reads = self.outer.shape[1], self.inner.shape[2]
        by_units = self.parts()[3][:, None] * (1 - units * units)[..., None, :]
        through = (by_units.flatten(-3, -2) @ self.inner).unflatten(-2, (-1, states))
        direct = self.outer[..., :reads] + torch.eye(states, reads, device=units.device)
        return by_units, through + direct[:, None]

    def jacobian(self, run: Pass, taps: Tensor, readings: Tensor, weights: Tensor) -> Tensor:
        """Of the outputs times `weights`, by the flat weights: `[members, values, weights]`."""
        steps, members, batch, size = readings.shape
        (states, wide), (units, reads) = self.outer.shape[1:], self.inner.shape[1:]
        z = torch.cat([run.states[:-1], taps, torch.ones_like(taps[..., :1])], 3).flatten(1, 2)
        features = torch.cat([z, run.surprises.flatten(1, 2), run.units.flatten(1, 2)], 2)
        by_units, by_state = self.slopes(run.units)
        by_state = by_state[..., :states].contiguous()
        by_state[..., :size] -= self.parts()[2][:, None] * readings.isfinite()[..., None, :]
        by_units, by_state = by_units.flatten(1, 2)[..., None], by_state.flatten(1, 2)
        now, then = z.new_zeros(2, members * batch, states, states * wide + units * reads)
        counted = weights.flatten(1).any(1).tolist()
        result, filled = z.new_empty(members, sum(counted), batch, size, now.shape[2]), 0
        for t in range(steps):
            if counted[t]:
                outputs = now[:, :size].unflatten(0, (members, batch))
                torch.mul(outputs, weights[t, ..., None], out=result[:, filled])
                filled += 1
            now, then = torch.bmm(by_state[t], now, out=then), now
            outer, inner = now.tensor_split([states * wide], 2)
            outer.unflatten(2, (states, wide)).diagonal(0, 1, 2).add_(features[t, ..., None])
            inner.unflatten(2, (units, reads)).addcmul_(by_units[t], z[t, :, None, None])
        return result.flatten(1, 3)
