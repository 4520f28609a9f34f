"""What planners share that improve the previous step's plan with coloured noise."""

import math
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from proxygp import checks
from proxygp.control.planners.base import Sampling


@dataclass(frozen=True)
class Refining(Sampling):
    iterations: int = 3
    noise_std: float = 0.5
    noise_range: float = 20.0
    noise_color: float = 2.0

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.whole_number("planner.iterations", self.iterations)
        checks.positive("planner.noise_std", self.noise_std)
        checks.number("planner.noise_range", self.noise_range, 1)
        checks.number("planner.noise_color", self.noise_color, 0, 8)

    def _perturbed(self, mean: Tensor, std: Tensor | float, generator: torch.Generator) -> Tensor:
        """Noisy copies of `mean`, of which the last is `mean` itself if there are several."""
        shape = (self.horizon, mean.shape[1], self.trajectories)
        noise = coloured_noise(shape, self.noise_color, generator)
        noise *= _amplitudes(self.trajectories, self.noise_range)
        return noise.mul_(std).add_(mean).clamp_(-1, 1)


def coloured_noise(shape: tuple[int, ...], exponent: float, generator: torch.Generator) -> Tensor:
    """Unit-variance Gaussian noise whose power along the first axis falls as 1/f^exponent."""
    white = torch.randn(shape, generator=generator)
    return (_colouring(shape[0], exponent) @ white.flatten(1)).view(shape)


@cache
def _colouring(steps: int, exponent: float) -> Tensor:
    amplitude = torch.fft.rfftfreq(steps).clamp_min(1 / steps) ** (-exponent / 2)
    matrix = torch.fft.irfft(torch.fft.rfft(torch.eye(steps)) * amplitude, steps)
    return matrix / matrix[0].norm()


@cache
def _amplitudes(trajectories: int, ratio: float) -> Tensor:
    """Full noise explores; fainter noise makes the fine corrections that balancing needs."""
    # Golden-ratio steps give each member's run of trajectories the same mix of amplitudes.
    evenly_spread = (torch.arange(trajectories).double() * (math.sqrt(5) - 1) / 2).frac().float()
    amplitudes = ratio ** (1 - 2 * evenly_spread).clamp_max(0)
    if trajectories > 1:
        amplitudes[-1] = 0
    return amplitudes


def shifted(plans: Tensor) -> Tensor:
    return torch.cat([plans[1:], plans[-1:]])
