"""The world of long runs: an anchored ensemble for the motion, and a network for the outcomes."""

import torch
from torch import Tensor

from proxygp.control.worlds.base import BaseWorld, Steps
from proxygp.control.worlds.calibration import RESOLUTION
from proxygp.control.worlds.motion import LOG_NOISE, Motion
from proxygp.control.worlds.outcomes import Outcomes, price_of_information
from proxygp.nets.stack import Stack
from proxygp.rows import Moments

_SURE = 0.05  # a smaller chance is only the networks' error
_MOST_FACTOR = 4.0  # wider noise and doubt would mislead more than they warn


class NetworkWorld(BaseWorld):
    smooth = True

    def __init__(self, motion: Motion, outcomes: Outcomes, factor: Tensor, margin: float) -> None:
        """`factor` calibrates each entry's variance. States stay within `margin` deviations of
        the range seen, since beyond it networks only make things up."""
        scaling, seen = outcomes.scaling, outcomes.scaling.seen.states
        super().__init__(scaling.task, seen, motion.device)
        self._motion, self._outcomes = motion, outcomes
        self._scaling, self._factor = scaling, factor
        self.paths, self.compiled = motion.members, Stack not in map(type, motion.stacks.values())
        self.shown = motion.layout.mask
        self.information_price = price_of_information(scaling.seen.running)
        reach, flags = margin * seen.deviation(), seen.two_valued()
        reach[self.task.angles] = torch.inf
        self._dtype = super().precision(seen.low.abs().maximum(seen.high.abs()))
        self._low, self._high = (
            end.to(self.device) for end in (seen.low - reach, seen.high + reach)
        )
        self._flags, self._off, self._on = (
            part.to(self.device)
            for part in (flags.nonzero()[:, 0], seen.low[flags], seen.high[flags])
        )
        self._widths = (factor.clamp_max(_MOST_FACTOR).sqrt() * ~flags).float().to(self.device)
        # The gap between two members has twice the variance of either.
        precision = motion.of_leading(factor.clamp(1, _MOST_FACTOR).float().to(self.device))
        self._precision = precision / (2 * RESOLUTION**2 * len(precision))

    def moments(self, states: Tensor, actions: Tensor) -> Moments:
        """Of the change of state, before calibration, on the CPU."""
        x = self._scaling.inputs(states.to(self.device), actions.to(self.device))
        means, log_noise = self._motion(x[None]).cpu().double()
        noise = (2 * log_noise.clamp(*LOG_NOISE)).exp().mean(0)
        spread = means.var(0, correction=min(1, self.paths - 1))
        return self._scaling.change.undo_moments(Moments(means.mean(0), spread, noise))

    def predicted(self, states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        change, variance, noise = self.moments(states, actions)
        return states.cpu() + change, ((variance + noise) * self._factor).sqrt()

    def precision(self, state: Tensor) -> torch.dtype:
        return self._dtype

    def move(
        self, states: Tensor, actions: Tensor, curious: bool, noise: torch.Generator | None
    ) -> Steps:
        x, count = self._scaling.inputs(states, actions), len(states)
        if spare := -count % self.paths:
            x = torch.cat([x, x[:1].expand(spare, -1)])
        runs, doubt = x.view(self.paths, -1, x.shape[1]), None
        heads = self._motion(runs)
        change = heads[0].flatten(0, 1)[:count]
        if curious:
            rival = self._motion.leading(runs.roll(1, 0))[0].roll(-1, 0).flatten(0, 1)[:count]
            doubt = (self._motion.of_leading(change) - rival).square_() @ self._precision
        if noise is not None:
            draws = torch.randn(change.shape, generator=noise).to(self.device)
            deviation = heads[1].detach().flatten(0, 1)[:count].clamp(*LOG_NOISE).exp_()
            change = torch.addcmul(change, deviation, draws.mul_(self._widths), value=self.drawn)
        after = self._scaling.after(states, change)
        if len(self._flags):
            after[:, self._flags] = self._switched(after[:, self._flags], noise)
        return Steps(states, actions, after.clamp_(self._low, self._high), None, None, doubt)

    def outcomes(self, steps: Steps) -> Steps:
        return self._outcomes(steps)

    def _switched(self, means: Tensor, noise: torch.Generator | None) -> Tensor:
        """A flag is on or off. Half a leg's contact would earn rewards that were never seen."""
        chances, luck = (means - self._off) / (self._on - self._off), torch.tensor(0.5)
        if noise is not None:
            luck = torch.empty(means.shape).uniform_(_SURE, 1 - _SURE, generator=noise)
        return self._on.where(chances > luck.to(self.device), self._off)
