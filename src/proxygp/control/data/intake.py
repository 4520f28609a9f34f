"""Turns the steps that a user reports into transitions, and refuses those that cannot be right."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from proxygp.control.data.experience import Transitions
from proxygp.control.task.task import Task
from proxygp.errors import InputError

ABSURD = 1e6  # times the size of a column's other values, or of 1
LARGEST = 1e18  # its square still fits float32
_ROWS_TO_COMPARE = 10


class Intake:
    """It joins the steps for which an action is held. One that a time limit cuts is left out."""

    def __init__(self, task: Task) -> None:
        self._task, self._sizes, self._rows = task, torch.ones(task.observations.size + 1), 0
        self._pending: tuple[Transitions, int] | None = None
        self._shown: tuple[Any, Tensor] | None = None
        self._ended_at: Tensor | None = None

    def know(self, seen: Transitions) -> None:
        """New values are compared with these."""
        if seen.size:
            values = torch.column_stack([seen.next_states, seen.rewards * (1 - seen.terminated)])
            self._sizes = self._sizes.maximum(values.nan_to_num().abs().amax(0))
            self._rows += seen.size

    def shown(self, observation: Any, state: Tensor) -> None:
        """Remember what was acted on, should the environment change that array in place."""
        self._shown = observation, state

    def restart(self) -> None:
        self._pending = self._shown = None

    def transition(
        self, episode: int, observation: Any, action: Any, reward: Any, after: Any, terminated: Any
    ) -> Transitions | None:
        """None while the action is still being held."""
        task, ended = self._task, read_flag(terminated)
        state, next_state = (task.observations.state(o, missing=True) for o in (observation, after))
        if self._shown is not None and self._shown[0] is observation:
            state = self._shown[1]
        elif observation is after and isinstance(after, np.ndarray | dict | list):
            task.warn_once(
                "observe got one array as both observations, so it sees no motion. If the "
                "environment changes its array in place, pass a copy made before the step."
            )
        row, paid = task.actions.row(action), read_reward(reward)
        for values in (state, 0 * paid), (next_state, paid):
            self._refuse_absurd(torch.cat([values[0], values[1][None]]), ended)
        if (
            self._ended_at is not None
            and state.equal(self._ended_at)
            and not state.equal(next_state)
        ):
            task.warn_once(
                "A step began at the observation that ended an episode. If the environment resets "
                'itself, give observe the true last one, such as info["final_obs"].'
            )
        parts = torch.tensor(episode), state, row, paid, next_state, torch.tensor(ended)
        step, held = Transitions(*(part.double()[None] for part in parts)), 1
        if self._pending is not None and self._pending[0].actions.equal(step.actions):
            first, held = self._pending[0], self._pending[1] + 1
            step = step._replace(states=first.states, rewards=first.rewards + step.rewards)
        self._shown, self._ended_at = None, next_state if ended else None
        self._pending = None if ended or held == task.repeat else (step, held)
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
