"""Exploration for an agent that is stuck, where a policy would cancel any dither."""

import torch
from torch import Tensor

from proxygp.control.task.actions import Actions


class Kicks:
    """Now and then one entry of the action is held at random (after Dabney et al., 2021)."""

    def __init__(self, actions: Actions, generator: torch.Generator) -> None:
        self._actions, self._generator, self._left = actions, generator, 0

    def __call__(self, action: Tensor, longest: int) -> Tensor:
        """A kick lasts up to `longest` steps, and the pauses are that long on average."""
        chance, column, length = torch.rand(3, generator=self._generator).tolist()
        if not self._left and chance * longest < 1:
            self._held = self._actions.random(self._generator)
            self._column, self._left = int(column * len(action)), int(length * longest)
        if not self._left:
            return action
        self._left -= 1
        return self._held.where(torch.arange(len(action)) == self._column, action)
