"""Equally shaped networks that are evaluated and trained side by side."""

import copy
import math
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from proxygp.model.scaling import Scaler

FAST, SLOW = 0.1, 0.01  # a new gradient's shares of Adam's two moments
_MOST_GAIN = 2.0


class Shape(NamedTuple):
    """Hidden units are ReLUs of RMS-normalised inputs, or else z (1 + z / √(1 + z²)) / 2."""

    networks: int
    inputs: int
    width: int  # a multiple of 16
    depth: int
    outputs: int
    normalised: bool

    def layers(self) -> list[tuple[int, int, int]]:
        """Hidden layers end with their biases. The last layer is transposed, and its are apart."""
        sizes = [(self.inputs + 1, self.width)] + [(self.width + 1, self.width)] * (self.depth - 1)
        sizes += [(self.outputs, self.width), (1, self.outputs)]
        return [(self.networks, *size) for size in sizes]

    def split(self, flat: Tensor) -> list[Tensor]:
        shapes = self.layers()
        parts = flat.split([math.prod(shape) for shape in shapes])
        return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]

    def evaluate(self, weights: Tensor, x: Tensor) -> Tensor:
        *hidden, last, bias = self.split(weights)
        x = x.repeat_interleave(self.networks // len(x), 0)
        for layer in hidden:
            z = torch.baddbmm(layer[:, -1:], x, layer[:, :-1])
            if self.normalised:
                x = functional.rms_norm(z, [self.width], eps=1e-5).relu()
            else:
                x = z * (0.5 + 0.5 * z * (1 + z * z).rsqrt())
        return torch.baddbmm(bias, x, last.mT)


class Stack:
    """In plain PyTorch, on any device. Inputs are float32 `[groups, rows, inputs]`.

    Each group serves an equal run of the networks, and outputs are `[networks, rows, outputs]`.
    A loss is known only by its slopes, which spares small networks autograd's overhead.
    """

    def __init__(self, shape: Shape, generator: torch.Generator, device: torch.device) -> None:
        self.shape, self.steps = shape, 0
        weights = torch.randn(sum(map(math.prod, shape.layers())), generator=generator)
        *hidden, last, bias = shape.split(weights)
        for layer in hidden:
            layer /= math.sqrt(layer.shape[1] - 1)
        hidden[0][:, -1] *= math.sqrt(shape.inputs) / 2
        last *= 0.1 / math.sqrt(shape.width)
        bias.zero_()
        self.weights = weights.to(device)
        self.scales = torch.ones_like(self.weights)  # each weight's prior deviation, relatively
        self._means, self._squares, self._gradients = (0 * self.scales for _ in range(3))

    @property
    def layers(self) -> list[Tensor]:
        return self.shape.split(self.weights)

    def __call__(self, x: Tensor) -> Tensor:
        return self.shape.evaluate(self.weights, x)

    def forward(self, x: Tensor) -> Tensor:
        """As a call, and one of `backward` and `input_slopes` may follow."""
        with torch.enable_grad():
            leaves = self.weights.detach().requires_grad_(), x.detach().requires_grad_()
            self._pass: Any = self.shape.evaluate(*leaves), *leaves
        return self._pass[0].detach()

    def backward(self, slopes: Tensor) -> None:
        """Find the gradient for `descend`, given the loss's slopes by the outputs."""
        y, weights, _ = self._pass
        (self._gradients,) = torch.autograd.grad(y, weights, slopes)

    def input_slopes(self, slopes: Tensor, last: int) -> Tensor:
        """The loss's slopes by the `last` inputs of a single group, `[rows, last]`."""
        y, _, x = self._pass
        return torch.autograd.grad(y, x, slopes)[0][0, :, -last:]

    def descend(self, rate: float, decay: float) -> None:
        """One step of AdamW, taken in units of `scales`."""
        self.steps += 1
        self._descend(rate, decay, max(FAST, 1 / self.steps), max(SLOW, 1 / self.steps))

    def rescale_inputs(self, old: Scaler, new: Scaler) -> None:
        """Keep the function, when the first inputs change their scaling.

        An input whose scale has leapt is not followed all the way: its weights never saw it move.
        """
        first, size = self.layers[0], len(old.mean)
        shift = ((new.mean - old.mean) / new.scale).to(first)
        first[:, :size] *= (new.scale / old.scale).clamp_max(_MOST_GAIN).to(first)[:, None]
        first[:, -1] += shift @ first[:, :size]

    def rescale_outputs(self, gain: Tensor, shift: Tensor) -> None:
        """Map each output y to `gain` × y + `shift`, which broadcast to `[networks, outputs]`."""
        *_, last, bias = self.layers
        gain = gain.clamp_max(_MOST_GAIN).to(last)
        last *= gain[..., None]
        bias[:, 0] = bias[:, 0] * gain + shift.to(last)

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.restore(self._state())
        return twin

    def state(self) -> dict[str, Any]:
        return {k: v.cpu() if isinstance(v, Tensor) else v for k, v in self._state().items()}

    def restore(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        self.weights, self.scales, self._means, self._squares = (
            state[key].view(len(self.weights)).to(self.weights, copy=True)
            for key in ("weights", "scales", "means", "squares")
        )

    def _state(self) -> dict[str, Any]:
        moments = {"means": self._means, "squares": self._squares, "steps": self.steps}
        return {"weights": self.weights, "scales": self.scales, **moments}

    def _descend(self, rate: float, decay: float, fast: float, slow: float) -> None:
        slopes = self._gradients + 1e-15  # idle moments would turn denormal, which is slow
        self._means.lerp_(slopes, fast)
        self._squares.lerp_(slopes.square_(), slow)
        self.weights.mul_(1 - rate * decay)
        self.weights.addcdiv_(self._means * self.scales, self._squares.sqrt() + 1e-8, value=-rate)
