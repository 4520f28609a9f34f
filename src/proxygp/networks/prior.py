"""The prior that `proxygp.tune` returns."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from proxygp import checks
from proxygp.errors import InputError
from proxygp.runtime import plain_autograd, standard_defaults, stream
from proxygp.storage import PathLike, read_state, write_state

_KIND = "network prior"


@dataclass(frozen=True, eq=False, repr=False)
class NetworkPrior:
    """An independent normal for each entry of each trainable parameter.

    Attributes:
        mean, std: By the names of `named_parameters()`, in the parameters' shapes.
        noise_std: `[outputs]`, or None for logits.
        evidence: The twin's log marginal likelihood, on the rows that it was tuned on.
    """

    mean: dict[str, Tensor]
    std: dict[str, Tensor]
    noise_std: Tensor | None
    evidence: float

    def __repr__(self) -> str:
        lines = [f"{name}: std {_range(std)}" for name, std in self.std.items()]
        lines += [] if self.noise_std is None else [f"noise: std {_range(self.noise_std)}"]
        return "NetworkPrior(\n" + "".join(f"  {line}\n" for line in lines) + ")"

    def log_prob(self, net: nn.Module | Mapping[str, Tensor]) -> Tensor:
        """The log density of a module's parameters, or of a mapping's. It is differentiable."""
        terms = []
        for name, given in self._matched(net).items():
            value = given.to(torch.promote_types(given.dtype, torch.float32))  # or sums overflow
            mean, std = self.mean[name].to(value), self.std[name].to(value)
            terms.append((((value - mean) / std).square() / 2 + std.log()).sum())
        count = sum(std.numel() for std in self.std.values())
        return -torch.stack(terms).sum() - count * math.log(2 * math.pi) / 2

    @standard_defaults()
    def initialize(self, net: nn.Module, seed: int = 0) -> nn.Module:
        """Draw the parameters from the prior, in place. Returns `net`."""
        checks.whole_number("seed", seed, 0, checks.MAX_SEED)
        generator = stream(seed, "initialize")
        with torch.no_grad():
            for name, value in self._matched(net).items():
                normal = torch.randn(value.shape, generator=generator).to(self.std[name])
                value.copy_(self.mean[name] + self.std[name] * normal)
        return net

    @plain_autograd()
    def plot(self, net: nn.Module, X: Any, y: Any, path: PathLike) -> None:
        """Draw functions from the fan-in prior and from this one, beside the data."""
        from proxygp.networks import picture  # late, since matplotlib is slow to load

        self._matched(net)
        generator, tuned = stream(0, "picture"), {}
        for name, std in self.std.items():
            normal = torch.randn(picture.DRAWS, *std.shape, generator=generator)
            tuned[name] = self.mean[name].cpu() + std.cpu() * normal
        picture.draw_prior(tuned, self.noise_std is None, net, X, y, path)

    def save(self, path: PathLike) -> None:
        write_state(path, _KIND, vars(self))

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """With its tensors on the CPU."""
        state = read_state(path, _KIND)
        return cls(state["mean"], state["std"], state["noise_std"], state["evidence"])

    def _matched(self, net: nn.Module | Mapping[str, Tensor]) -> dict[str, Tensor]:
        given = dict(net.named_parameters()) if isinstance(net, nn.Module) else net
        advice = "Use the module that the prior was tuned for."
        for name, std in self.std.items():
            if name not in given or given[name].shape != std.shape:
                found = f"has the shape {list(given[name].shape)}" if name in given else "is absent"
                raise InputError(f"{name} {found}, and its prior is {list(std.shape)}. {advice}")
        for name, value in given.items() if isinstance(net, nn.Module) else ():
            if value.requires_grad and name not in self.std:
                raise InputError(f"{name} is trainable, and has no prior. {advice}")
        return {name: given[name] for name in self.std}


def _range(values: Tensor) -> str:
    return " to ".join(dict.fromkeys(f"{float(end):.3g}" for end in values.aminmax()))
