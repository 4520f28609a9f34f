"""Turns the steps that a user reports into transitions, and refuses those that cannot be right."""

import math
from collections import deque
from typing import Any

import numpy as np
import torch
from torch import Tensor

from proxygp.control.data.experience import Transitions
from proxygp.control.task.task import Task
from proxygp.errors import InputError

ABSURD = 1e6  # times the size of a column's other values, or of 1
LARGEST = 1e18  # its square still fits float32
_ROWS_TO_COMPARE, _ROWS_FOR_LEAPS = 10, 4
_FAR_START = 100  # times the size of a column's other values
_LEAP, _CLEAR_OF_ZERO = 2, 0.01  # times the largest move, and the largest reward
_ENDS = 64  # that are remembered, since one agent may observe many environments in turn


class Intake:
    """It joins the steps for which an action is held. One that a time limit cuts is left out."""

    def __init__(self, task: Task) -> None:
        self._task, self._sizes, self._rows = task, torch.ones(task.observations.size + 1), 0
        self._moves = torch.zeros(task.observations.size)  # the largest of each entry
        self._least_pay, self._resets_itself = math.inf, False  # in size, within an episode
        self._pending: tuple[Transitions, int] | None = None
        self._shown: tuple[Any, Tensor] | None = None
        self._last: Transitions | None = None
        self._ends: deque[Transitions] = deque(maxlen=_ENDS)  # the last steps of episodes

    def know(self, seen: Transitions) -> None:
        """New values are compared with these."""
        if seen.size:
            values = torch.column_stack([seen.next_states, seen.rewards * (1 - seen.terminated)])
            self._sizes = self._sizes.maximum(values.nan_to_num().abs().amax(0))
            moves = (seen.next_states - seen.states).nan_to_num().abs()
            self._moves, self._rows = self._moves.maximum(moves.amax(0)), self._rows + seen.size
            paid = seen.rewards.abs().where(seen.terminated == 0, math.inf)
            self._least_pay = min(self._least_pay, float(paid.min()))

    def shown(self, observation: Any, state: Tensor) -> None:
        """Remember what was acted on, should the environment change that array in place."""
        self._shown = observation, state

    def restart(self) -> None:
        if self._last is not None:
            self._ends.append(self._last)
        self._pending = self._shown = self._last = None

    def step(
        self, episode: int, observation: Any, action: Any, reward: Any, after: Any, terminated: Any
    ) -> Transitions:
        """One step of the simulator, as it was reported."""
        task, ended = self._task, read_flag(terminated)
        state, next_state = (task.observations.state(o, missing=True) for o in (observation, after))
        if self._shown is not None and self._shown[0] is observation:
            state = self._shown[1]
        elif observation is after and isinstance(after, np.ndarray | dict | list):
            task.warn_once(
                "observe got one array as both observations, so it sees no motion. If the "
                "environment changes its array in place, pass a copy made before the step."
            )
        row, paid = task.action(action), read_reward(reward)
        parts = torch.tensor(episode), state, row, paid, next_state, torch.tensor(ended)
        return Transitions(*(part.double()[None] for part in parts))

    def is_reset(self, step: Transitions) -> bool:
        """A vector environment resets in the call after an episode's last, which pays exactly 0.

        A time limit is not reported to `observe`, so there the leap or the reward must be new.
        """
        sizes = step.states.abs().maximum(step.next_states.abs()) / self._sizes[:-1]
        if step.rewards[0] or step.terminated[0] or (sizes > _FAR_START).any():
            return False
        ends = [end for end in self._ends if end.next_states.equal(step.states)]
        moves = (step.next_states - step.states).abs()
        leaps = self._rows >= _ROWS_FOR_LEAPS and (moves > _LEAP * self._moves).any()
        if ends:
            found = leaps or self._least_pay or any(end.terminated[0] for end in ends)
        elif self._resets_itself:
            found = self._least_pay and self._last is not None  # never twice in a row
        else:
            found = leaps and self._least_pay > _CLEAR_OF_ZERO * self._sizes[-1]
        if found:
            self._task.warn_once(
                "A step that paid 0 led from an episode's end to a new start, as when a vector "
                "environment resets itself in the step after. Such steps are not learned."
            )
            self._pending = self._shown = self._last = None
            self._resets_itself = True
            self._ends = deque(
                (e for e in self._ends if not e.next_states.equal(step.states)), _ENDS
            )
        return bool(found)

    def transition(self, step: Transitions) -> Transitions | None:
        """None while the action is still being held."""
        task, ended, held = self._task, bool(step.terminated[0]), 1
        paid = step.rewards if step.next_states.isfinite().all() else 0 * step.rewards
        for values in (step.states[0], 0 * paid), (step.next_states[0], paid):
            self._refuse_absurd(torch.cat(values), ended)
        if self._last is None and self._ends and (end := self._ends[-1]).terminated[0]:
            moves = not step.states.equal(step.next_states)
            if moves and step.states.equal(end.next_states):
                task.warn_once(
                    "A step began at the observation that ended an episode. If the environment "
                    'resets itself, give observe the true last one, such as info["final_obs"].'
                )
        if self._last is not None and self._last.next_states.equal(step.states):
            self._ends.clear()  # there is one environment, and its episode is under way
        self._shown, self._last = None, step
        if self._pending is not None and self._pending[0].actions.equal(step.actions):
            first, held = self._pending[0], self._pending[1] + 1
            step = step._replace(states=first.states, rewards=first.rewards + step.rewards)
        self._pending = None if ended or held == task.repeat else (step, held)
        if ended:
            self.restart()
        return None if self._pending else step

    def _refuse_absurd(self, values: Tensor, ended: bool) -> None:
        limits = torch.full_like(values, LARGEST)
        if self._rows >= _ROWS_TO_COMPARE:
            # An ending's reward is learned apart from the others, and may dwarf them.
            compared = slice(-1 if ended else None)
            limits[compared] = (ABSURD * self._sizes[compared]).clamp_max(LARGEST)
        if len(wrong := (values.abs() > limits).nonzero()):
            i = int(wrong[0])
            name = "The reward" if i == len(values) - 1 else f"Entry {i} of the observation"
            raise InputError(
                f"{name} is {values[i]:g}, and none before was larger than {self._sizes[i]:g}. "
                "One such value would drown all others, so it was not kept. Correct or clip it."
            )


def read_reward(reward: Any) -> Tensor:
    try:
        value = torch.from_numpy(np.array(reward, dtype=np.float64)).reshape(())
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"The reward must be one number, not {reward!r}.") from None
    if not value.isfinite():
        raise InputError(f"The reward is NaN or infinite: {reward}.")
    return value


def read_flag(terminated: Any) -> bool:
    flag = np.asarray(False if terminated is None else terminated)
    if flag.size != 1 or flag.dtype.kind not in "biuf" or flag.item() not in (0, 1):
        raise InputError(f"terminated must be True or False, not {terminated!r}.")
    return bool(flag.item())
