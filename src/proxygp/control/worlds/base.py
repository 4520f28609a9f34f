"""What a world provides, and what learns one."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self

import torch
from torch import Tensor

from proxygp.control.data.experience import Transitions
from proxygp.control.data.history import History
from proxygp.control.data.spread import Spread
from proxygp.control.task.task import Task
from proxygp.control.worlds.coordinates import state_changes
from proxygp.rows import numbered

Metrics = dict[str, Tensor | float]
"""What an update measured: a number, or one for each new row."""

_FAR = 1000
_DRIFT_ROWS, _ERROR_ROWS, _ERROR_HORIZON = 20, 200, 100


class Steps(NamedTuple):
    """Imagined steps, `[..., trajectories]`, in the environment's own units."""

    states: Tensor  # [..., state]
    actions: Tensor  # [..., columns]
    next_states: Tensor
    rewards: Tensor | None = None  # None only until the world has judged the steps
    ending: Tensor | None = None  # its chance, where episodes can end
    doubt: Tensor | None = None  # where asked for: variance over noise, as a mean over the outputs
    targets: Tensor | None = None  # [size], where `states` leave it out

    @classmethod
    def joined(cls, some: list["Steps"], join: Callable[..., Tensor] = torch.stack) -> "Steps":
        parts = (None if all_[0] is None else join(all_) for all_ in zip(*some, strict=True))
        return cls(*parts)  # type: ignore[arg-type]


class BaseWorld(ABC):
    """One state of knowledge, which later learning does not change.

    Trajectories come in `paths` equal runs, and run `p` follows the posterior's path `p`.
    A state has `size` entries, and begins with the observation.
    """

    paths = 1
    information_price = 0.0  # in units of reward, for a nat
    compiled = True  # False where PyTorch does the heavy work, and should have the threads
    smooth = False  # whether autograd can follow a step
    drawn = 1.0  # the share of its calibrated noise that a step with `noise` draws
    shown: Tensor | None = None  # False for the first entries that are only noise

    def __init__(self, task: Task, seen: Spread, device: torch.device) -> None:
        """`seen` describes the states."""
        self.task, self.device, self.seen = task, device, seen
        self.size, span = task.observations.size, (seen.high - seen.low).clamp_max(1)
        self._far = _FAR * span.where(span > 0, 1)

    def at(self, history: History, target: Tensor | None) -> tuple["BaseWorld", Tensor]:
        """The world to plan on now, and its state. Missing readings are forecast."""
        if not history.observations[-1].isnan().any():
            return self, history.observations[-1]
        first = int(history.observations.isfinite().all(1).nonzero().max())
        state = history.observations[first]
        for action, reading in zip(
            history.actions[first:], history.observations[first + 1 :], strict=True
        ):
            state = self._expected(state[None], action[None])[0].where(reading.isnan(), reading)
        return self, state

    def drawing(self, share: float) -> Self:
        twin = copy.copy(self)
        twin.drawn = share
        return twin

    def predicted(self, states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The next states' means and calibrated deviations, `[rows, state]`, on the CPU."""
        mean = self._expected(states, actions)
        return mean, torch.zeros_like(mean)

    def drift(self, history: History) -> Tensor | None:
        """The mean error of the last steps. Added to each forecast, it stands for a steady load."""
        states, actions = history.observations[-_DRIFT_ROWS - 1 :], history.actions[-_DRIFT_ROWS:]
        if not len(actions):
            return None
        expected = self._expected(states[:-1].nan_to_num(), actions) + 0 * states[:-1]
        return state_changes(expected, states[1:], self.task.angles).nansum(0) / _DRIFT_ROWS

    def situations(self, seen: Transitions, generator: torch.Generator) -> Transitions:
        """Real steps, with this world's states in place of the observations."""
        return seen

    def gaps(self, seen: Transitions) -> Tensor:
        """The latest readings less their forecast from the step before, `[rows, entries]`."""
        if not (last := seen.take(slice(-_ERROR_ROWS, None))).size:
            return last.next_states.new_zeros(1, self.size)
        expected = self._expected(last.states, last.actions)
        return state_changes(expected, last.next_states, self.task.angles)

    def errors(self, seen: Transitions) -> Tensor:
        """How far readings lie from their forecast, `[horizon, entries]`, if errors add up."""
        steps = torch.arange(1, _ERROR_HORIZON + 1)[:, None]
        return (self.gaps(seen).square().mean(0) * steps).sqrt().to(self.device)

    def step(
        self,
        states: Tensor,
        actions: Tensor,
        curious: bool = False,
        noise: torch.Generator | None = None,
    ) -> Steps:
        """From float64 `[trajectories, state]`. With `noise`, what cannot be predicted is drawn."""
        return self.judged(self.move(states, actions, curious, noise), states[0])

    def closed_loop(
        self,
        start: Tensor,
        controller: Callable[[int, Tensor], Tensor],
        shape: tuple[int, int],
        curious: bool,
    ) -> Steps:
        """`shape` is (horizon, trajectories), and `controller` maps time and states to actions."""
        return self.judged(self._stepped(start, controller, shape, curious, None), start)

    def open_loop(self, start: Tensor, curious: bool) -> Callable[[Tensor], Steps]:
        """Follows actions `[horizon, trajectories, columns]`."""
        follow = self.follow(start, curious)
        return lambda actions: self.judged(follow(actions), start)

    def follow(
        self, start: Tensor, curious: bool, drift: Tensor | None = None
    ) -> Callable[[Tensor], Steps]:
        """As `open_loop`, but not judged. A faster way may keep the observations alone."""
        return lambda actions: self._stepped(
            start, lambda t, _: actions[t], (len(actions), actions.shape[1]), curious, drift
        )

    def as_planned(self, real: Transitions) -> Steps:
        """Real steps, with the reward and the termination that the user gave in their place."""
        steps = Steps(
            *(part.to(self.device) for part in (real[1], real[2], real[4], real[3], real[5]))
        )
        return self._by_users_functions(steps, real.states[0])

    def far(self, state: Tensor) -> Tensor:
        """The entries whose motion float32 would blur."""
        return state[..., : len(self._far)].cpu().abs() > self._far

    def precision(self, state: Tensor) -> torch.dtype:
        """In which the user's functions are called near `state`."""
        return torch.float64 if self.task.takes_float64 and self.far(state).any() else torch.float32

    @abstractmethod
    def move(
        self, states: Tensor, actions: Tensor, curious: bool, noise: torch.Generator | None
    ) -> Steps:
        """One step, which need not have its reward and its ending yet."""

    def outcomes(self, steps: Steps) -> Steps:
        """Add the rewards and the endings that are learned. The user's are there already."""
        return steps

    def _stepped(
        self,
        start: Tensor,
        controller: Callable[[int, Tensor], Tensor],
        shape: tuple[int, int],
        curious: bool,
        drift: Tensor | None,
    ) -> Steps:
        states, steps = start.to(self.device).expand(shape[1], -1), []
        for t in range(shape[0]):
            step = self.move(states, controller(t, states), curious, None)
            states = step.next_states if drift is None else step.next_states + drift.to(states)
            steps.append(step._replace(next_states=states))
        return Steps.joined(steps)

    def _expected(self, states: Tensor, actions: Tensor) -> Tensor:
        """The paths' mean next states, on the CPU."""
        each = (part.to(self.device).repeat(self.paths, 1) for part in (states, actions))
        after = self.move(next(each), next(each), False, None).next_states
        return after.reshape(self.paths, len(states), -1).mean(0).cpu()

    def _targets_of(self, steps: Steps) -> Tensor | None:
        return None

    def judged(self, steps: Steps, near: Tensor) -> Steps:
        # All steps are judged at once, which keeps users' code out of the inner loop.
        return self.outcomes(self._by_users_functions(steps, near))

    def _by_users_functions(self, steps: Steps, near: Tensor) -> Steps:
        task = self.task
        if task.reward is None and task.termination is None:
            return steps
        dtype, shown = self.precision(near), task.observations.size
        states, actions, after = (
            part[..., :size].to(dtype)
            for part, size in (
                (steps.states, shown),
                (steps.actions, None),
                (steps.next_states, shown),
            )
        )
        if task.termination is not None:
            steps = steps._replace(ending=(task.termination(after) != 0).double())
        if task.reward is not None:
            targets = self._targets_of(steps) if task.wants_target else None
            rewards = _rewards(task.reward, (states, actions, after), targets)
            steps = steps._replace(rewards=task.repeat * rewards)
        return steps


def _rewards(
    reward: Callable[..., Tensor], steps: tuple[Tensor, ...], targets: Tensor | None
) -> Tensor:
    """A user's function takes one target at a time."""
    if targets is None:
        return reward(*steps)
    targets = targets.to(steps[0])
    rows = targets.reshape(-1, targets.shape[-1])
    if (rows == rows[0]).all():
        return reward(*steps, target=rows[0])
    labels, rewards = numbered(rows).view(targets.shape[:-1]), targets[..., 0].double() * 0
    for label in range(int(labels.max()) + 1):
        own = labels == label
        rewards[own] = reward(*(part[own] for part in steps), target=targets[own][0]).double()
    return rewards


class Learner(Protocol):
    """Learning gives a new learner, so an update that fails or is interrupted changes nothing."""

    metrics: Metrics

    @property
    def rows(self) -> int:
        """That it has learned from."""

    def state(self) -> dict[str, Any] | None:
        """As tensors and plain data."""

    def restore(self, state: dict[str, Any], seen: Transitions) -> None:
        """Turn a fresh learner into the one that gave `state`."""


class Dynamics(Learner, Protocol):
    """The learner of a world."""

    basis: int  # changes whenever its world's state takes another meaning

    @property
    def device(self) -> torch.device: ...

    @property
    def world(self) -> BaseWorld | None:
        """None until there is something to plan on."""

    @property
    def prior_report(self) -> dict[str, Any] | None: ...

    def learned(self, seen: Transitions) -> Self:
        """`seen` begins with the rows that it has."""
