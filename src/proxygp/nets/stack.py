"""Equally shaped networks that are evaluated and trained side by side."""

import copy
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from proxygp.model.scaling import Scaler

FAST, SLOW = 0.1, 0.01  # a new gradient's shares of Adam's two moments
_MOST_GAIN = 2.0
_ARRAYS = ("weights", "scales", "anchors", "pulls", "means", "squares")

# In the order of stack.cpp.
UNITS: dict[str, Callable[[Tensor], Tensor]] = {
    "gate": lambda z: z * (0.5 + 0.5 * z * (1 + z * z).rsqrt()),
    "normalised": lambda z: functional.rms_norm(z, z.shape[-1:], eps=1e-5).relu(),
    "erf": torch.erf,
    "relu": torch.relu,
    "leaky_relu": lambda z: functional.leaky_relu(z, 0.2),
    "tanh": torch.tanh,
    "silu": functional.silu,
}


class Shape(NamedTuple):
    networks: int
    inputs: int
    width: int
    depth: int
    outputs: int
    unit: str

    @property
    def padded(self) -> int:
        """Layers fill whole vectors. The weights of the spare units are zero, and stay so."""
        return self.width + -self.width % 16

    def layers(self) -> list[tuple[int, int, int]]:
        """Hidden layers end with their biases. The last layer is transposed, and its are apart."""
        width = self.padded
        sizes = [(self.inputs + 1, width)] + [(width + 1, width)] * (self.depth - 1)
        sizes += [(self.outputs, width), (1, self.outputs)]
        return [(self.networks, *size) for size in sizes]

    def split(self, flat: Tensor) -> list[Tensor]:
        shapes = self.layers()
        parts = flat.split([math.prod(shape) for shape in shapes])
        return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]

    def deviations(self, first: Tensor | None = None, last: Tensor | float = 1.0) -> Tensor:
        """Of a prior, for each weight. Later layers keep the size of their inputs.

        `first` has those of the first layer, `[networks, inputs + 1]`, which otherwise does so
        too. `last` has the outputs' gains, `[networks, outputs]`.
        """
        flat = torch.full([sum(map(math.prod, self.layers()))], self.width**-0.5)
        *hidden, output, bias = self.split(flat)
        hidden[0][:, :-1], hidden[0][:, -1] = self.inputs**-0.5, 0.5
        if first is not None:
            hidden[0][:] = first[..., None]
        output *= torch.as_tensor(last)[..., None]
        bias[:] = 1
        for layer in hidden[1:]:
            layer[:, self.width : -1] = 0
        for layer in (*hidden, output):
            layer[..., self.width :] = 0
        return flat

    def evaluate(self, weights: Tensor, x: Tensor) -> Tensor:
        *hidden, last, bias = self.split(weights)
        x = x.repeat_interleave(self.networks // len(x), 0)
        for layer in hidden:
            x = UNITS[self.unit](torch.baddbmm(layer[:, -1:], x, layer[:, :-1]))
        return torch.baddbmm(bias, x, last.mT)


class Stack:
    """In plain PyTorch, on any device. Inputs are float32 `[groups, rows, inputs]`.

    Each group serves an equal run of the networks, and outputs are `[networks, rows, outputs]`.
    A loss is known only by its slopes, which spares small networks autograd's overhead.

    Each weight takes steps in proportion to its `scales`. Once `anchor` has given it a prior, it
    is drawn towards its `anchors` by `pulls`, the prior's precision.
    """

    def __init__(self, shape: Shape, generator: torch.Generator, device: torch.device) -> None:
        self.shape, self.steps = shape, 0
        deviations = shape.deviations(last=0.1)
        weights = deviations * torch.randn(len(deviations), generator=generator)
        shape.split(weights)[-1].zero_()
        self.weights, self.scales = weights.to(device), deviations.sign().to(device)
        self.anchors, self.pulls, self.means, self.squares, self._gradients = (
            torch.zeros_like(self.weights) for _ in range(5)
        )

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
        """The loss's slopes by the `last` inputs, `[groups, rows, last]`."""
        y, _, x = self._pass
        return torch.autograd.grad(y, x, slopes)[0][..., -last:]

    def descend(self, rate: float, decay: float = 0, pull: float = 0) -> None:
        """One step of Adam, in units of `scales`.

        The loss gains `pull` times the prior's negative log density. `decay` is AdamW's.
        """
        self.steps += 1
        self._descend(rate, decay, pull, max(FAST, 1 / self.steps), max(SLOW, 1 / self.steps))

    def anchor(self, deviations: Tensor, strengths: Tensor, generator: torch.Generator) -> None:
        """Set the prior, whose term in each network's loss is multiplied by its `strengths`.

        Anchors are drawn from it. Untrained networks start there, but for their last layer.
        """
        anchors = deviations * torch.randn(len(deviations), generator=generator)
        self.shape.split(anchors)[-1].zero_()
        pulls, scales = deviations.sign() / deviations.square().clamp_min(1e-12), deviations.sign()
        for layer in self.shape.split(pulls):
            layer *= strengths[:, None, None]
        # An input's weights learn as fast as the prior lets it matter, beside the other inputs.
        first = self.shape.split(deviations)[0][:, :-1]
        self.shape.split(scales)[0][:, :-1] = first / first[..., :1].square().mean(1, True).sqrt()
        self.anchors, self.pulls, self.scales = (
            p.to(self.weights) for p in (anchors, pulls, scales)
        )
        if not self.steps:
            self.weights = self.anchors.clone()
            self.layers[-2].mul_(0.1)

    def read_only(self, shown: Tensor) -> None:
        """Of the first inputs, those that are not `shown` get no weight, now or later."""
        reads, self.scales = shown.to(self.weights)[:, None], self.scales.clone()
        self.layers[0][:, : len(shown)] *= reads
        self.shape.split(self.scales)[0][:, : len(shown), : self.shape.width] = reads

    def take_from(self, old: "Stack", networks: Tensor, inputs: Tensor) -> None:
        """Keep what `old` has learned. Each index is a place in `old`, or −1 for a new one."""
        kept, inputs = networks >= 0, functional.pad(inputs, (0, 1), value=old.shape.inputs)
        self.steps = old.steps
        for name in ("weights", "means", "squares"):
            mine, theirs = (own.shape.split(getattr(own, name)) for own in (self, old))
            theirs[0] = theirs[0][:, inputs] * (inputs >= 0)[:, None].to(self.weights)
            for layer, source in zip(mine, theirs, strict=True):
                layer[kept] = source[networks[kept]]
        self.squares = self.squares.where(self.squares > 0, self.squares.mean())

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
        """Training changes only the arrays that are cloned."""
        twin = copy.copy(self)
        for name in ("weights", "means", "squares"):
            setattr(twin, name, getattr(self, name).clone())
        return twin

    def state(self) -> dict[str, Any]:
        return {name: getattr(self, name).cpu() for name in _ARRAYS} | {"steps": self.steps}

    def restore(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        for name in _ARRAYS:
            setattr(self, name, state[name].view(len(self.weights)).to(self.weights, copy=True))

    def _descend(self, rate: float, decay: float, pull: float, fast: float, slow: float) -> None:
        slopes = self._gradients + 1e-15  # idle moments would turn denormal, which is slow
        if pull:
            slopes.addcmul_(self.weights - self.anchors, self.pulls, value=pull)
        self.means.lerp_(slopes, fast)
        self.squares.lerp_(slopes.square_(), slow)
        step = (self.squares + 1e-16).rsqrt_().mul_(self.means).mul_(self.scales)
        self.weights.sub_(step.add_(self.weights, alpha=decay), alpha=rate)


def places(wanted: Tensor, among: Tensor) -> Tensor:
    """Where each stands, or −1, as `take_from` asks."""
    found, where = (wanted[:, None] == among).max(1)
    return where.where(found, -1)
