"""Action spaces, seen from the planners' box [−1, 1].

An action is kept as a flat row in the environment's own units: a discrete one is its number.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from proxygp.control.task.names import numbers
from proxygp.errors import InputError


class Actions(ABC):
    layout: dict[str, Any]  # plain data, from which `from_layout` builds the same again
    size: int  # of a plan's step, and among the model's inputs
    columns: int  # of a row
    rest: Tensor  # the row that is taken to have come before an episode
    ends: tuple[Tensor, Tensor]  # the least and the greatest row
    reach: Tensor  # half the range of each of the model's inputs
    shape: tuple[int, ...] = ()

    @staticmethod
    def of(space: spaces.Space[Any]) -> "Actions":
        if isinstance(space, spaces.Discrete):
            return Choices(int(space.n), int(space.start), str(space.dtype))
        if not isinstance(space, spaces.Box) or np.dtype(space.dtype).kind != "f":
            raise InputError(
                f"The environment's actions are in {space}, and proxygp needs Discrete or a Box "
                "of floats. Wrap the environment so that it takes one of those."
            )
        if not space.is_bounded() or max(-space.low.min(), space.high.max()) > 1e30:
            raise InputError(
                f"The environment has unbounded actions ({space}), and planners search a box. "
                "Give the action space finite bounds."
            )
        return Bounded(space.low.tolist(), space.high.tolist(), str(space.dtype))

    @staticmethod
    def from_layout(layout: dict[str, Any]) -> "Actions":
        return Choices(**layout) if "count" in layout else Bounded(**layout)

    @abstractmethod
    def random(self, generator: torch.Generator) -> Tensor:
        """A uniformly drawn row."""

    @abstractmethod
    def dithered(self, row: Tensor, shares: Tensor, generator: torch.Generator) -> Tensor:
        """Moved by `shares` of the range, or as often replaced by a random choice."""

    @abstractmethod
    def decode(self, plans: Tensor, carry: Tensor) -> tuple[Tensor, Tensor]:
        """Rows `[horizon, columns, plans]`, and the `[size, plans]` to carry into the next step."""

    @abstractmethod
    def features(self, rows: Tensor) -> Tensor:
        """The model's inputs `[..., size, points]` for `[..., columns, points]`."""

    @abstractmethod
    def points(self, rows: Tensor) -> Tensor:
        """Where `[..., columns]` lie in the box: float32 `[..., size]`."""

    @abstractmethod
    def rows(self, points: Tensor) -> Tensor:
        """The actions nearest to `[..., size]`, each for a single step."""

    @abstractmethod
    def for_env(self, row: Tensor) -> Any: ...

    @abstractmethod
    def outside(self, rows: Tensor) -> Tensor:
        """Which entries of `[..., columns]` the space does not hold."""

    def row(self, action: Any) -> Tensor:
        row = numbers(action)
        if len(row) != self.columns or self.outside(row).any():
            raise InputError(f"The action {action!r} is outside the action space, {self}.")
        return row


class Bounded(Actions):
    def __init__(self, low: Any, high: Any, dtype: str) -> None:
        self.layout = {"low": low, "high": high, "dtype": dtype}
        self._bounds = np.array(low, dtype), np.array(high, dtype)
        self._low, self._high = (torch.tensor(b).flatten().double() for b in self._bounds)
        self.size = self.columns = len(self._low)
        self._half = ((self._high - self._low) / 2).float()[:, None]
        self._middle = ((self._high + self._low) / 2).float()[:, None]
        self._box = {torch.device("cpu"): (self._middle[:, 0], self._half[:, 0].clamp_min(1e-30))}
        self.rest, self.reach = (0 * self._low).clamp(self._low, self._high), self._half[:, 0]
        self.shape, self.ends = self._bounds[0].shape, (self._low, self._high)

    def __str__(self) -> str:
        return f"from {self._bounds[0]} to {self._bounds[1]}"

    def random(self, generator: torch.Generator) -> Tensor:
        unit = 2 * torch.rand(self.size, 1, generator=generator) - 1
        return (unit * self._half + self._middle)[:, 0]

    def dithered(self, row: Tensor, shares: Tensor, generator: torch.Generator) -> Tensor:
        return self.rows(self.points(row) + 2 * shares)

    def decode(self, plans: Tensor, carry: Tensor) -> tuple[Tensor, Tensor]:
        return plans * self._half + self._middle, carry

    def features(self, rows: Tensor) -> Tensor:
        return rows

    def points(self, rows: Tensor) -> Tensor:
        middle, half = self._box_on(rows.device)
        return (rows.float() - middle) / half

    def rows(self, points: Tensor) -> Tensor:
        middle, half = self._box_on(points.device)
        return torch.addcmul(middle, points.clamp(-1, 1), half)

    def for_env(self, row: Tensor) -> Any:
        low, high = self._bounds
        # Rounding can land just outside.
        return row.numpy().astype(low.dtype).reshape(low.shape).clip(low, high)

    def outside(self, rows: Tensor) -> Tensor:
        slack = 1e-6 * torch.maximum(self._low.abs(), self._high.abs())  # float32's rounding
        return ~((rows >= self._low - slack) & (rows <= self._high + slack))

    def _box_on(self, device: torch.device) -> tuple[Tensor, Tensor]:
        if device not in self._box:
            middle, half = self._box[torch.device("cpu")]
            self._box[device] = middle.to(device), half.to(device)
        return self._box[device]


class Choices(Actions):
    """A plan gives each choice a share of the steps, which is spread evenly among them.

    A smooth plan can then alternate quickly, so planners need no noise of their own for this.
    """

    columns = 1

    def __init__(self, count: int, start: int, dtype: str = "int64") -> None:
        self.layout = {"count": count, "start": start, "dtype": dtype}
        self.size, self._start = count, start
        self.rest, self.reach = torch.tensor([start]).double(), torch.full((count,), 0.5)
        self.ends = self.rest, self.rest + count - 1

    def __str__(self) -> str:
        return f"the whole numbers from {self._start} to {self._start + self.size - 1}"

    def random(self, generator: torch.Generator) -> Tensor:
        return torch.randint(self.size, (1,), generator=generator).float() + self._start

    def dithered(self, row: Tensor, shares: Tensor, generator: torch.Generator) -> Tensor:
        swaps = torch.rand((), generator=generator) < shares.abs().max()
        return self.random(generator) if swaps else row

    def decode(self, plans: Tensor, carry: Tensor) -> tuple[Tensor, Tensor]:
        shares = (plans - plans.mean(1, keepdim=True) + 1 / self.size).clamp_min(0)
        shares, owed = shares.double(), carry.double().repeat(1, plans.shape[-1])
        rows, free = torch.zeros_like(plans[:, 0]), torch.ones_like(plans[:, 0], dtype=torch.bool)
        for choice in range(self.size - 1):
            # Its share of the steps that earlier choices left. Each whole step earned is taken.
            share = shares[:, choice] / shares[:, choice:].sum(1).clamp_min(1e-30) * free
            earned = torch.cat([owed[choice, None], share]).cumsum(0)
            taken = (earned + 0.5).floor()
            owed[choice] = earned[-1] - taken[-1]
            free &= taken[1:] == taken[:-1]
            rows += free
        return rows[:, None] + self._start, owed

    def features(self, rows: Tensor) -> Tensor:
        choices = torch.arange(self._start, self._start + self.size, device=rows.device)
        return (rows == choices[:, None]).to(rows.dtype)

    def points(self, rows: Tensor) -> Tensor:
        return self.features(rows[..., None])[..., 0].float()

    def rows(self, points: Tensor) -> Tensor:
        return points.argmax(-1, keepdim=True).float() + self._start

    def for_env(self, row: Tensor) -> Any:
        return np.dtype(self.layout["dtype"]).type(row.item())

    def outside(self, rows: Tensor) -> Tensor:
        return self.features(rows[..., None]).sum(-2) == 0
