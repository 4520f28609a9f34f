"""What a world provides, and what learns one."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self

import torch
from torch import Tensor

from proxygp.control.data.experience import Transitions
from proxygp.control.data.spread import Spread
from proxygp.control.task.task import Task

Metrics = dict[str, Tensor | float]
"""What an update measured: a number, or one for each new row."""

_FAR = 1000
_ROUND_ROWS, _MOST_ROWS_AT_ONCE = 50, 10_000


class Steps(NamedTuple):
    """Imagined steps, `[..., trajectories]`, in the environment's own units."""

    states: Tensor  # [..., state]
    actions: Tensor  # [..., columns]
    next_states: Tensor
    rewards: Tensor | None = None  # None only until the world has judged the steps
    ending: Tensor | None = None  # its chance, where episodes can end
    doubt: Tensor | None = None  # where asked for: variance over noise, as a mean over the outputs

    @classmethod
    def joined(cls, some: list["Steps"], join: Callable[..., Tensor] = torch.stack) -> "Steps":
        parts = (None if all_[0] is None else join(all_) for all_ in zip(*some, strict=True))
        return cls(*parts)  # type: ignore[arg-type]


class World(ABC):
    """One state of knowledge, which later learning does not change.

    Trajectories come in `paths` equal runs, and run `p` follows the posterior's path `p`.
    """

    paths = 1
    information_price = 0.0  # in units of reward, for a nat
    compiled = True  # False where PyTorch does the heavy work, and should have the threads

    def __init__(self, task: Task, seen: Spread, device: torch.device) -> None:
        """`seen` describes the states."""
        self.task, self.device, self._seen = task, device, seen

    def step(
        self,
        states: Tensor,
        actions: Tensor,
        curious: bool = False,
        noise: torch.Generator | None = None,
    ) -> Steps:
        """From float64 `[trajectories, state]`. With `noise`, what cannot be predicted is drawn."""
        return self._judged(self._move(states, actions, curious, noise), states[0])

    def closed_loop(
        self,
        start: Tensor,
        controller: Callable[[int, Tensor], Tensor],
        shape: tuple[int, int],
        curious: bool,
    ) -> Steps:
        """`shape` is (horizon, trajectories), and `controller` maps time and states to actions."""
        states, steps = start.to(self.device).expand(shape[1], -1), []
        for t in range(shape[0]):
            steps.append(self._move(states, controller(t, states), curious, None))
            states = steps[-1].next_states
        return self._judged(Steps.joined(steps), start)

    def open_loop(self, start: Tensor, curious: bool) -> Callable[[Tensor], Steps]:
        """Follows actions `[horizon, trajectories, columns]`. A world may know a faster way."""
        return lambda actions: self.closed_loop(
            start, lambda t, _: actions[t], (len(actions), actions.shape[1]), curious
        )

    def as_planned(self, real: Transitions) -> Steps:
        """Real steps, with the reward and the termination that the user gave in their place."""
        steps = Steps(
            *(part.to(self.device) for part in (real[1], real[2], real[4], real[3], real[5]))
        )
        return self._by_users_functions(steps, real.states[0])

    def far(self, state: Tensor) -> Tensor:
        """The entries whose motion float32 would blur."""
        span = (self._seen.high - self._seen.low).clamp_max(1)
        return state.cpu().abs() > _FAR * span.where(span > 0, 1)

    def precision(self, state: Tensor) -> torch.dtype:
        """In which the user's functions are called near `state`."""
        return torch.float64 if self.task.takes_float64 and self.far(state).any() else torch.float32

    @abstractmethod
    def _move(
        self, states: Tensor, actions: Tensor, curious: bool, noise: torch.Generator | None
    ) -> Steps:
        """One step, which need not have its reward and its ending yet."""

    def _outcomes(self, steps: Steps) -> Steps:
        """Add the rewards and the endings that are learned. The user's are there already."""
        return steps

    def _judged(self, steps: Steps, near: Tensor) -> Steps:
        # All steps are judged at once, which keeps users' code out of the inner loop.
        return self._outcomes(self._by_users_functions(steps, near))

    def _by_users_functions(self, steps: Steps, near: Tensor) -> Steps:
        task = self.task
        if task.reward is None and task.termination is None:
            return steps
        dtype = self.precision(near)
        states, actions, after = (part.to(dtype) for part in steps[:3] if part is not None)
        if task.termination is not None:
            steps = steps._replace(ending=(task.termination(after) != 0).double())
        if task.reward is not None:
            steps = steps._replace(rewards=task.repeat * task.reward(states, actions, after))
        return steps


class Learner(Protocol):
    """Learning gives a new learner, so an update that fails or is interrupted changes nothing."""

    rows: int  # that it has learned from
    metrics: Metrics

    def state(self) -> dict[str, Any] | None:
        """As tensors and plain data."""

    def restore(self, state: dict[str, Any], seen: Transitions) -> None:
        """Turn a fresh learner into the one that gave `state`."""


class Dynamics(Learner, Protocol):
    """The learner of a world."""

    @property
    def device(self) -> torch.device: ...

    @property
    def world(self) -> World | None:
        """None until there is something to plan on."""

    @property
    def prior_report(self) -> dict[str, Any] | None: ...

    def learned(self, seen: Transitions) -> Self:
        """`seen` begins with the rows that it has."""


def rounds(rows: int, steps_per_row: float) -> list[int]:
    """The steps of training that `rows` new rows earn, in rounds that bound the memory."""
    steps = math.ceil(min(rows, _MOST_ROWS_AT_ONCE) * steps_per_row)
    count = math.ceil(steps / (_ROUND_ROWS * steps_per_row))
    return [(steps + i) // count for i in range(count)]
