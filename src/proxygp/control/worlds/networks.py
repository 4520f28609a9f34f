"""The world of long runs: small networks for each entry of the state, and one for outcomes."""

from typing import NamedTuple

import torch
from torch import Tensor

from proxygp.control.data.features import Features
from proxygp.control.data.spread import Spread
from proxygp.control.task.task import Task
from proxygp.control.worlds.base import Steps, World
from proxygp.control.worlds.calibration import RESOLUTION
from proxygp.control.worlds.coordinates import state_changes
from proxygp.control.worlds.rewards import plausible, price_of_information
from proxygp.nets.stack import Stack

LOG_NOISE = -5.0, 1.0  # the bounds of a predicted log deviation
# A predicted deviation is mostly the networks' own error. Drawn in full, it shakes a body so hard
# that the policy never learns a fine gait; a part of it keeps the policy from relying on details.
_DRAWN_NOISE = 0.3
_SURE = 0.05  # a smaller chance is only the networks' error
_STILL = 1e-9  # the scale of what has never moved


class Seen(NamedTuple):
    """What the networks' scaling and bounds come from."""

    states: Spread
    changes: Spread
    running: Spread  # the rewards of steps that went on
    final: Spread  # and of those that ended an episode


class NetworkWorld(World):
    """`motion` maps a state and an action to the change of state and its log deviation.

    `outcomes` reads a whole step, and gives its reward if it goes on, its reward if it ends, and
    the log odds that it ends. Seeing the next state makes most rewards easy.
    """

    def __init__(
        self, task: Task, seen: Seen, features: Features, motion: Stack, outcomes: Stack, paths: int
    ) -> None:
        super().__init__(task, seen.states, motion.weights.device)
        self.paths, self.compiled = paths, type(motion) is not Stack
        self.features, self.motion, self._judge = features, motion, outcomes
        self.change_scaler = seen.changes.scaler(_STILL)
        self.reward_scalers = seen.running.scaler(_STILL), seen.final.scaler(_STILL)
        self.information_price = price_of_information(seen.running)
        self._has_ended = seen.final.rows > 0
        self._ends = task.learns_termination and self._has_ended
        self._change = [part.to(self.device) for part in self.change_scaler]
        self._reward = [
            torch.cat(p).to(self.device) for p in zip(*self.reward_scalers, strict=True)
        ]
        # Beyond a margin around what was seen, networks only make things up.
        margin = seen.states.deviation()
        margin[task.angles] = torch.inf
        self._low, self._high = (
            bound.to(self.device) for bound in (seen.states.low - margin, seen.states.high + margin)
        )
        flags = seen.states.two_valued().nonzero()[:, 0]
        self._flags, self._off, self._on = (
            part.to(self.device)
            for part in (flags, seen.states.low[flags], seen.states.high[flags])
        )
        self._reward_range = plausible(seen.running, seen.final)

    def inputs(self, states: Tensor, actions: Tensor) -> Tensor:
        return torch.cat([self.features(states), self.task.actions.points(actions)], -1)

    def changes(self, states: Tensor, next_states: Tensor) -> Tensor:
        """Scaled."""
        changes = state_changes(states, next_states, self.task.angles)
        return changes.sub_(self._change[0]).div_(self._change[1]).float()

    def whole_steps(self, states: Tensor, actions: Tensor, next_states: Tensor) -> Tensor:
        """The inputs of `outcomes`."""
        parts = self.features(states), self.features(next_states), self.changes(states, next_states)
        return torch.cat([*parts, self.task.actions.points(actions)], -1)

    def heads(self, y: Tensor) -> Tensor:
        """A view of `motion`'s outputs as `[2, members, rows, networks of each, their entries]`."""
        return y.view(self.paths, -1, y.shape[1], y.shape[2] // 2, 2).permute(4, 0, 2, 1, 3)

    def move(
        self, states: Tensor, actions: Tensor, curious: bool, noise: torch.Generator | None
    ) -> Steps:
        x, count = self.inputs(states, actions), len(states)
        if spare := -count % self.paths:
            x = torch.cat([x, x[:1].expand(spare, -1)])
        runs = x.view(self.paths, -1, x.shape[1])
        change, log_noise = self.heads(self.motion(runs)).flatten(1, 2).flatten(2)[:, :count]
        doubt = None
        if curious:
            rival = self.heads(self.motion(runs.roll(1, 0)))[0].roll(-1, 0)
            gap = change - rival.flatten(0, 1).flatten(1)[:count]
            doubt = gap.square().mean(1) / (2 * RESOLUTION**2)
        if noise is not None:
            draws = torch.randn(change.shape, generator=noise).to(self.device)
            draws.index_fill_(1, self._flags, 0)
            change = change + _DRAWN_NOISE * log_noise.clamp(*LOG_NOISE).exp() * draws
        after = torch.addcmul(self._change[0], change, self._change[1]).add_(states)
        if len(self._flags):
            after[:, self._flags] = self._switched(after[:, self._flags], noise)
        return Steps(states, actions, after.clamp_(self._low, self._high), None, None, doubt)

    def _switched(self, means: Tensor, noise: torch.Generator | None) -> Tensor:
        """A flag is on or off. Half a leg's contact would earn rewards that were never seen."""
        chances, luck = (means - self._off) / (self._on - self._off), torch.tensor(0.5)
        if noise is not None:
            luck = torch.empty(means.shape).uniform_(_SURE, 1 - _SURE, generator=noise)
        return self._on.where(chances > luck.to(self.device), self._off)

    def outcomes(self, steps: Steps) -> Steps:
        if self.task.reward is not None and not self._ends:
            return steps
        x = self.whole_steps(steps.states, steps.actions, steps.next_states)
        y = self._judge(x.view(1, -1, x.shape[-1])).view(*x.shape[:-1], 3).double()
        running, final = torch.addcmul(self._reward[0], y[..., :2], self._reward[1]).unbind(-1)
        if self._ends:
            steps = steps._replace(ending=y[..., 2].sigmoid())
        if self.task.reward is not None:
            return steps
        if steps.ending is not None and self._has_ended:
            running = running.lerp(final, steps.ending)
        return steps._replace(rewards=running.clamp(*self._reward_range))
