"""How bold the learner may be, as the evidence decides."""

import math
from typing import NamedTuple, Self

from proxygp.control.learner.settings import LearnerSettings

_MEMORY_ROWS = 1000
_RECOVERY = 0.25  # trust returns this much more slowly than it is lost
_DISCOUNT = 0.99  # for each step of the simulator


class Temper(NamedTuple):
    """A bold learner trusts its higher critic and a calm world, which finds new behaviour fast.

    It stays so while real steps pay what its value promised. Where they fall short, it sobers.
    """

    boldness: float = 1.0
    shortfall: float = 0.0  # of a real step, lately, in deviations of the reward

    def after(self, shortfall: float, rows: int, keys: LearnerSettings) -> Self:
        """`shortfall` is the mean of `rows` steps that the value had not learned from."""
        if not math.isfinite(shortfall):
            return self
        lately = shortfall + (self.shortfall - shortfall) * math.exp(-rows / _MEMORY_ROWS)
        excess = min(1.0, max(-1.0, lately / keys.tolerance - 1))
        change = excess * (1 if excess > 0 else _RECOVERY) * rows / keys.swing_rows
        return type(self)(min(1.0, max(0.0, self.boldness - change)), lately)

    def between(self, sober: float, bold: float) -> float:
        return sober + (bold - sober) * self.boldness

    def discount(self, repeat: int, ends: bool, keys: LearnerSettings) -> float:
        """Where episodes end, a sober learner looks further ahead, to see the end coming."""
        return 1 - (1 - _DISCOUNT**repeat) / self.between(keys.foresight if ends else 1, 1)
