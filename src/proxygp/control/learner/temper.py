"""How bold the learner may be, as the evidence decides."""

import math
from typing import NamedTuple, Self

from proxygp.control.learner.settings import LearnerSettings

_MEMORY_ROWS = 1000
_DISCOUNT = 0.99  # for each step of the simulator


class Temper(NamedTuple):
    """A bold learner trusts its higher critic and a calm world, which finds new behaviour fast.

    It stays so while real steps pay what its value promised. Where they fall short, it sobers.
    Where they pay clearly more, there is still much to find, and it grows bold again,
    unless episodes can end: boldness would then throw away a gait that has just stopped falling.
    """

    boldness: float = 1.0
    shortfall: float = 0.0  # of a real step, lately, in deviations of the reward

    def after(
        self, shortfall: float, standing: float, rows: int, ends: bool, keys: LearnerSettings
    ) -> Self:
        """`shortfall` is the mean of `rows` steps that the value had not learned from.

        `standing` is the mean reward's place from the worst step's to the best's. An agent near
        the bottom has nothing to lose, and its hopes are what make it try new things.
        """
        if not math.isfinite(shortfall):
            return self
        lately = shortfall + (self.shortfall - shortfall) * math.exp(-rows / _MEMORY_ROWS)
        sobering = _share(lately / keys.tolerance - 1) * (standing >= keys.stake)
        speed = _share(-lately / keys.surplus - 1) * (not ends) - sobering
        return type(self)(_share(self.boldness + speed * rows / keys.swing_rows), lately)

    def between(self, sober: float, bold: float) -> float:
        return sober + (bold - sober) * self.boldness

    def discount(self, repeat: int, ends: bool, keys: LearnerSettings) -> float:
        """Where episodes end, a sober learner looks further ahead, to see the end coming."""
        return 1 - (1 - _DISCOUNT**repeat) / self.between(keys.foresight if ends else 1, 1)


def _share(number: float) -> float:
    return min(1.0, max(0.0, number))
