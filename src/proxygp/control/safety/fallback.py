"""How far an agent may stray from its fallback: by a dither at first, and then as it has earned."""

import torch
from torch import Tensor

from proxygp.control.data.experience import Transitions
from proxygp.control.safety.limits import Limits
from proxygp.control.task.actions import Actions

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
        """It fades out as the readings' swings grow from 60% of their room to 80%."""
        if not self._signs:
            steps = 1 + int(torch.randint(_LONGEST_DITHER, (), generator=self._generator))
            self._signs = [torch.rand(self._actions.size, generator=self._generator) < 0.5] * steps
        rooms = torch.cat([readings[-_RECENT:] - ends[0], ends[1] - readings[-_RECENT:]], 1)
        rooms = rooms[:, rooms.isfinite().any(0)]
        left = rooms.nan_to_num(torch.inf).amin(0) / rooms.nanmedian(0).values.clamp_min(1e-12)
        size = DITHER * min([1.0, *(5 * left - 1).clamp_min(0).tolist()])
        shares = (2.0 * self._signs.pop() - 1) * size / 2
        return self._actions.dithered(row, shares, self._generator) if size else row


def earned(limits: Limits, seen: Transitions, actions: Actions) -> float:
    """How far a plan may leave the fallback's action, in the planners' box.

    The model's errors were measured under the actions tried so far. Those that grow with the
    horizon are taken to grow with the actions too, and must fit between the readings and a limit.
    """
    tried = float(actions.points(seen.actions[:, : actions.columns]).std(0).mean())
    rooms = -limits.excess(seen.next_states.to(limits.bounds.device))
    room = rooms.where(rooms > 0, torch.nan).nanmedian(0).values.nan_to_num()
    first, last = limits.errors[0], limits.errors[:_RECENT][-1]
    growing = (last.square() - first.square()).clamp_min(1e-18).sqrt()
    return max(tried, DITHER) * min(_GROWTH, float((room / (_DEVIATIONS * growing)).min()))
