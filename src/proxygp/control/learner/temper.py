"""How bold the learner may be, as the evidence decides."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import torch
from torch import Tensor

from proxygp.control.data.experience import Transitions
from proxygp.control.learner.settings import LearnerSettings
from proxygp.control.worlds.base import BaseWorld

_MEMORY_ROWS, _JUDGED_ROWS, _JUDGED_ENDINGS, _STUCK_ROWS = 1000, 2000, 20, 300
_STUCK_SPEED = 0.5  # of sobering: a stuck agent gets time to try things, but not for ever
_TIMID_SPEED = 2.0  # of growing bold: every step spent standing still is wasted
_ROUNDING = 1e-4  # of the rewards' span
_DISCOUNT = 0.99  # for each step of the simulator


class Evidence(NamedTuple):
    """What the latest real steps show."""

    shortfall: float  # of those that the value has not learned from, in deviations of the reward
    standing: float  # the mean reward's place, from the worst step's to the best that went on
    span: float  # of the rewards of the steps that went on
    penalty: float  # the least that an ending has cost
    stakes: float  # what going on pays or costs, over the horizon
    ends: bool  # whether episodes can end
    stuck: bool  # whether it only pays to put off a costly ending, or only pays for its actions
    pay: float  # of a step that goes on, over enough of them that one bad episode counts little
    safe: bool  # whether no episode has ended for a while

    @classmethod
    def of(
        cls,
        seen: Transitions,
        fresh: int,
        world: BaseWorld,
        value: Callable[[Tensor], Tensor],
        discount: float,
    ) -> Self:
        """The last `fresh` rows are new to the `value`."""
        states, actions, after, rewards, ending, *_ = world.as_planned(
            seen.take(slice(-_JUDGED_ROWS, None))
        )
        assert rewards is not None and ending is not None
        last = seen.take(seen.terminated.nonzero()[-_JUDGED_ENDINGS:, 0])
        ends, shortfall, costs = bool(last.size or ending.any()), math.nan, [0.0]
        if fresh := min(fresh, len(states)):
            later = discount * (1 - ending[-fresh:]) * value(after[-fresh:])
            # Along an episode these errors add up to what the value promised less what came.
            errors = value(states[-fresh:]) - rewards[-fresh:] - later
            shortfall = float(errors.mean() / (rewards.std() + (rewards.mean() * ends).abs()))
        if last.size and (final := world.as_planned(last).rewards) is not None:
            costs = final.neg().tolist()
        going_on = rewards * (1 - ending)
        running, span = float(going_on[-_MEMORY_ROWS:].mean()), going_on.max() - going_on.min()
        # Beside a landing's prize, every step of a perfect flight would stand at the bottom.
        best = rewards.where(ending < 0.5, rewards.min()).max()
        standing = (rewards.mean() - rewards.min()) / (best - rewards.min())
        stakes = abs(running) / (1 - discount)
        stuck = max(costs) > 2 * stakes and running < 0 and not ending[-_STUCK_ROWS:].any()
        stuck = stuck or (not ends and _only_costs(rewards, world.task.actions.points(actions)))
        return cls(
            shortfall=shortfall,
            standing=float(standing.nan_to_num(1).clamp_max(1)),
            span=float(span),
            penalty=min(costs),
            stakes=stakes,
            ends=ends,
            stuck=stuck,
            pay=float(going_on.mean()),
            safe=not ending[-_MEMORY_ROWS:].any(),
        )


class Temper(NamedTuple):
    """A bold learner trusts its higher critic and a calm world, which finds new behaviour fast.

    It stays so while real steps pay what its value promised. Where they fall short, it sobers.
    Where they pay clearly more, there is still much to find, and it grows bold again,
    unless episodes can end: boldness would then throw away a gait that has just stopped falling.
    There it grows bold only if it has turned timid: safe, at far less than it once earned.
    """

    boldness: float = 1.0
    shortfall: float = 0.0  # of a real step, lately
    excess: float = 0.0  # of an ending's penalty, beyond what keeps an agent from seeking it
    stuck: bool = False
    ends: bool = False
    want: float = 0.0  # of the reward's span, the more the lower that the agent stands
    best_pay: float = 0.0

    def after(self, evidence: Evidence, rows: int, keys: LearnerSettings) -> Self:
        """An agent of low standing has nothing to lose, and its hopes make it try new things."""
        shortfall, standing, span, penalty, stakes, ends, stuck, pay, safe = evidence
        excess = max(0.0, min(keys.pardon * penalty, penalty - 2 * stakes))
        lack = 1 - standing / keys.stake if standing < keys.stake else 0.0
        want = span * lack**3 if span else self.want  # a rare reward outlasts a dry spell
        ends, best_pay = ends or self.ends, max(pay, self.best_pay)
        new = self._replace(excess=excess, ends=ends, want=want, best_pay=best_pay)
        if not math.isfinite(shortfall):
            return new
        lately = shortfall + (self.shortfall - shortfall) * math.exp(-rows / _MEMORY_ROWS)
        sobering = _share(lately / keys.tolerance - 1) * (standing >= keys.stake)
        sobering = _STUCK_SPEED if stuck else sobering
        speed = _share(-lately / keys.surplus - 1) * (not ends) - sobering
        if ends and safe and 0 < pay < keys.timidity * best_pay:
            speed = _TIMID_SPEED
        boldness = _share(self.boldness + speed * rows / keys.swing_rows)
        return new._replace(boldness=boldness, shortfall=lately, stuck=stuck)

    @property
    def pardon(self) -> float:
        """After a few crashes at full price, a lander would never touch the ground again."""
        return self.excess * _share(2 * self.boldness)

    @property
    def restless(self) -> bool:
        return self.stuck and self.boldness > 0

    def between(self, sober: float, bold: float) -> float:
        return sober + (bold - sober) * self.boldness

    def discount(self, repeat: int, keys: LearnerSettings) -> float:
        """Where episodes end, a sober learner looks further ahead, to see the end coming."""
        return 1 - (1 - _DISCOUNT**repeat) * self.between(1 / keys.foresight if self.ends else 1, 1)


def _only_costs(rewards: Tensor, points: Tensor) -> bool:
    """Whether the actions alone decide the rewards. Doing nothing would then seem best for ever."""
    x = torch.cat([torch.ones_like(points[:, :1]), points, points.square(), points.abs()], 1)
    x, y = x.cpu().double(), rewards.cpu().double()
    left, span = y - x @ (x.pinverse() @ y), y.max() - y.min()
    return len(y) > 2 * x.shape[1] and bool(span > 0 and left.abs().max() < _ROUNDING * span)


def _share(number: float) -> float:
    return min(1.0, max(0.0, number))
