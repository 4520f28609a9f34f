"""Model-predictive planners. They search the box [−1, 1], which the caller maps to the task's."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Protocol

import torch
from torch import Tensor

from proxygp import checks
from proxygp.errors import InputError

Returns = Callable[[Tensor], Tensor]
"""Scores plans `[horizon, action, trajectories]`, with −∞ for any that is not finite."""

Policy = Callable[[Returns], Tensor]
"""Gives one episode's next action at each call."""

MAX_PLANNED_STEPS = 10**7
MAX_HORIZON = 2000


class Planner(Protocol):
    def policy(self, actions: int, generator: torch.Generator) -> Policy:
        """A fresh policy for one episode."""


@dataclass(frozen=True)
class RandomShooting:
    """Takes the first action of the best among independent uniform sequences."""

    horizon: int
    trajectories: int

    def __post_init__(self) -> None:
        _check_size(self.horizon, self.trajectories)

    def policy(self, actions: int, generator: torch.Generator) -> Policy:
        def act(returns: Returns) -> Tensor:
            plans = torch.empty(self.horizon, actions, self.trajectories)
            plans.uniform_(-1, 1, generator=generator)
            return plans[0, :, returns(plans).argmax()]

        return act


@dataclass(frozen=True)
class _Refining:
    """A planner that improves the previous step's plan with coloured noise."""

    horizon: int
    trajectories: int
    iterations: int
    noise_std: float
    noise_range: float
    noise_color: float

    def __post_init__(self) -> None:
        _check_size(self.horizon, self.trajectories)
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


@dataclass(frozen=True)
class ICEM(_Refining):
    """The improved cross-entropy method (Pinneri et al., 2020)."""

    elite_fraction: float
    kept_fraction: float
    momentum: float

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.positive("planner.elite_fraction", self.elite_fraction, below=1)
        checks.number("planner.kept_fraction", self.kept_fraction, 0, 1)
        checks.number("planner.momentum", self.momentum, 0, 0.99)

    def policy(self, actions: int, generator: torch.Generator) -> Policy:
        # One elite has no spread to refit, so two are taken however small the fraction.
        count = min(self.trajectories, max(2, round(self.elite_fraction * self.trajectories)))
        keep = min(math.ceil(self.kept_fraction * count), self.trajectories // 2)
        mean = torch.zeros(self.horizon, actions, 1)
        elites = mean[..., :0]

        def act(returns: Returns) -> Tensor:
            nonlocal mean, elites
            std = torch.full_like(mean, self.noise_std)
            for _ in range(self.iterations):
                plans = self._perturbed(mean, std, generator)
                kept = elites[..., :keep]
                plans[..., : kept.shape[-1]] = kept
                scores, best = returns(plans).topk(count)
                elites = plans[..., best[: max(1, int(scores.isfinite().sum()))]]
                mean = elites.mean(-1, keepdim=True).lerp(mean, self.momentum)
                std = elites.std(-1, keepdim=True, correction=0).lerp(std, self.momentum)
            action = elites[0, :, 0]
            mean, elites = _shifted(mean), _shifted(elites)
            return action

        return act


@dataclass(frozen=True)
class MPPI(_Refining):
    """Model-predictive path integral control: a softmax-weighted mean of noisy plans."""

    temperature: float

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.positive("planner.temperature", self.temperature)

    def policy(self, actions: int, generator: torch.Generator) -> Policy:
        mean = torch.zeros(self.horizon, actions, 1)

        def act(returns: Returns) -> Tensor:
            nonlocal mean
            for _ in range(self.iterations):
                plans = self._perturbed(mean, self.noise_std, generator)
                scores = returns(plans).double()
                if scores.isfinite().any():
                    # Measured from the best to the median, so that the reward's units drop out.
                    best, median = scores.max(), scores[scores.isfinite()].median()
                    scale = self.temperature * (best - median).clamp_min(1e-12)
                    mean = plans @ ((scores - best) / scale).softmax(0).to(plans)[:, None]
            action = mean[0, :, 0]
            mean = _shifted(mean)
            return action

        return act


PLANNERS: dict[str, Callable[..., Planner]] = {
    "random_shooting": RandomShooting,
    "icem": ICEM,
    "mppi": MPPI,
}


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


def _shifted(plans: Tensor) -> Tensor:
    return torch.cat([plans[1:], plans[-1:]])


def _check_size(horizon: int, trajectories: int) -> None:
    checks.whole_number("planner.horizon", horizon, 1, MAX_HORIZON)
    checks.whole_number("planner.trajectories", trajectories)
    if horizon * trajectories > MAX_PLANNED_STEPS:
        raise InputError(
            f"planner.horizon × planner.trajectories must be at most {MAX_PLANNED_STEPS:,}."
        )
