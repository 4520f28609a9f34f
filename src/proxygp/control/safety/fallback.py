"""How far an agent may stray from its fallback: by a dither at first, and then as it has earned."""

import torch
from torch import Tensor

from proxygp.control.data.experience import Transitions
from proxygp.control.safety.limits import Limits
from proxygp.control.task.actions import Actions
from proxygp.control.task.task import Task

DITHER = 0.2  # in the planners' box, which is a tenth of the action's range
_LONGEST_DITHER = 6  # decisions
_RECENT = 30  # decisions
_GROWTH = 4  # the leash, over the deviation of the actions tried, at most
_DEVIATIONS = 3.0


class Dither:
    """Random pushes to learn from, each held for a few decisions."""

    def __init__(self, actions: Actions, generator: torch.Generator) -> None:
        self._actions, self._generator = actions, generator
        self._signs: list[Tensor] = []

    def __call__(self, row: Tensor, readings: Tensor, ends: tuple[Tensor, Tensor]) -> Tensor:
        """It fades out as swings take from a quarter to half of the room up to a limit.

        That room is counted from the usual reading, or from the first if the plant has moved away.
        """
        if not self._signs:
            steps = 1 + int(torch.randint(_LONGEST_DITHER, (), generator=self._generator))
            self._signs = [torch.rand(self._actions.size, generator=self._generator) < 0.5] * steps
        rooms = torch.cat([readings - ends[0], ends[1] - readings], 1)
        first, recent = rooms[0], rooms[-_RECENT:]
        usual = recent.nanmedian(0).values.fmin(first.where(first > 0, torch.inf))
        left = recent.nan_to_num(torch.inf, torch.inf).amin(0) / usual.clamp_min(1e-12)
        size = DITHER * float((4 * left.nan_to_num(1) - 2).clamp(0, 1).min())
        shares = (2.0 * self._signs.pop() - 1) * size / 2
        return self._actions.dithered(row, shares, self._generator) if size else row


def earned(limits: Limits, seen: Transitions, task: Task) -> float:
    """How far a plan may leave the fallback's action, in the planners' box.

    The model's errors were measured under the actions tried so far. Those that grow with the
    horizon are taken to grow with the actions too, and must fit between the readings and a limit.
    """
    if task.fallback is None or task.dynamics is not None:
        return torch.inf
    actions = task.actions
    tried = float(actions.points(seen.actions[:, : actions.columns]).std(0, correction=0).mean())
    rooms = -limits.excess(seen.next_states.to(limits.bounds.device))
    room = rooms.where(rooms > 0, torch.nan).nanmedian(0).values.nan_to_num()
    first, last = limits.errors[0], limits.errors[:_RECENT][-1]
    growing = (last.square() - first.square()).clamp_min(1e-18).sqrt()
    return max(tried, DITHER) * min(_GROWTH, float((room / (_DEVIATIONS * growing)).min()))
