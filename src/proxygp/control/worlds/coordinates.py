"""The coordinates that dynamics are learned in: a cosine and its sine count as one angle."""

import math
import re
from collections.abc import Sequence

import torch
from torch import Tensor

Circle = tuple[int, int]
"""Two entries of the state that stay on the unit circle."""

_ROUNDING = 1e-5
_OFF_AXIS = 1e-3  # one-hot pairs lie on the circle too, but never leave its axes


class Coordinates:
    """A circle's angle takes the place of its first entry, and its second is left out.

    A model of the two entries would have to learn a rotation, and would drift off the circle.
    """

    def __init__(
        self, size: int, angles: Sequence[int], circles: Sequence[Circle], angle_features: bool
    ) -> None:
        self.size, self.circles = size, list(circles)
        seconds = {second for _, second in circles}
        self._kept = kept = [i for i in range(size) if i not in seconds]
        paired = {i: f"angle_{pair[0]}_{pair[1]}" for pair in circles for i in pair}
        self.by_entry = {f"state_{i}": paired.get(i, f"state_{i}") for i in range(size)}
        self.names = [self.by_entry[f"state_{i}"] for i in kept]
        self.angles = [kept.index(i) for i in (*angles, *(first for first, _ in circles))]
        self.encoded = self.angles if angle_features else []

    def input_names(self, actions: int) -> list[str]:
        """In the order of `model_inputs`."""
        names = [f"sin_{n}" if i in self.encoded else n for i, n in enumerate(self.names)]
        names += [f"action_{i}" for i in range(actions)]
        return names + [f"cos_{self.names[i]}" for i in self.encoded]

    def of(self, states: Tensor) -> Tensor:
        """From `[..., state]`."""
        result = self.pick(states)
        for first, second in self.circles:
            angle = torch.atan2(states[..., second], states[..., first])
            result[..., self._kept.index(first)] = angle
        return result

    def pick(self, entries: Tensor) -> Tensor:
        return entries[..., self._kept]

    def states(self, points: Tensor) -> Tensor:
        """The inverse of `of`, for `[steps, coordinates, trajectories]`."""
        if not self.circles:
            return points
        entries = dict(zip(self._kept, points.unbind(1), strict=True))
        for first, second in self.circles:
            entries[first], entries[second] = entries[first].cos(), entries[first].sin()
        return torch.stack([entries[i] for i in range(self.size)], 1)


def find_circles(states: Tensor, angles: Sequence[int]) -> list[Circle]:
    """The pairs whose squares sum to one in every row. No entry is in two, or among `angles`."""
    squares = states.square()
    turning = ((squares * (1 - squares)).amax(0) > _OFF_AXIS) & (states != states[0]).any(0)
    free = [i for i in turning.nonzero()[:, 0].tolist() if i not in angles]
    latest = squares[-1, free]
    candidates = ((latest[:, None] + latest - 1).abs() < _ROUNDING).triu(1).nonzero().tolist()
    circles: list[Circle] = []
    for first, second in ((free[i], free[j]) for i, j in candidates):
        unused = not any(first in circle or second in circle for circle in circles)
        if unused and lie_on(states, (first, second)):
            circles.append((first, second))
    return circles


def lie_on(states: Tensor, circle: Circle) -> bool:
    return bool((states[:, circle].square().sum(1) - 1).abs().max() < _ROUNDING)


def circles_named(inputs: Sequence[str], size: float) -> list[Circle]:
    """Those of a stored model or prior, which keeps the names of its inputs."""
    matches = (re.fullmatch(r"sin_angle_(\d+)_(\d+)", str(name)) for name in inputs)
    return [(int(m[1]), int(m[2])) for m in matches if m and int(m[1]) < int(m[2]) < size]


def state_changes(states: Tensor, next_states: Tensor, angles: list[int]) -> Tensor:
    changes = next_states - states
    # An environment that wraps its angles jumps by a full turn where the motion is small.
    if angles:
        changes[..., angles] -= math.tau * (changes[..., angles] / math.tau).round()
    return changes


def model_inputs(states: Tensor, actions: Tensor, angles: Tensor) -> Tensor:
    """Points are columns. An angle's sine takes its place, and its cosine follows the actions."""
    turned = states.index_select(-2, angles)
    return torch.cat([states.index_copy(-2, angles, turned.sin()), actions, turned.cos()], -2)
