"""The world that follows a posterior's sample paths."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from proxygp.control.data.experience import Transitions
from proxygp.control.data.spread import Spread
from proxygp.control.task.task import Task
from proxygp.control.worlds.base import BaseWorld, Steps
from proxygp.control.worlds.endings import Endings, Prizes
from proxygp.control.worlds.outcomes import plausible, price_of_information
from proxygp.control.worlds.rollouts import PathRollouts
from proxygp.rows import Z_95, Moments


class PathWorld(BaseWorld):
    def __init__(
        self,
        task: Task,
        seen: Transitions,
        running: Tensor,
        rollouts: PathRollouts,
        paths: int,
        moments: Callable[[Tensor, Tensor], Moments],
    ) -> None:
        """`running` holds the rewards without what endings add to them.

        `moments` gives the calibrated change of the coordinates, for states and actions.
        """
        super().__init__(task, Spread.of(seen.states), rollouts.device)
        self.paths, self.compiled, self._rollouts = paths, rollouts.compiled, rollouts
        self._moments, self._coordinates = moments, rollouts.coordinates
        self._latest = seen.take(slice(-1, None))
        rewards, ended = Spread.of(running[:, None]), seen.terminated > 0
        self.information_price = price_of_information(rewards)
        self._reward_range = plausible(rewards)
        self._endings = self._prizes = None
        if task.learns_termination and ended.any():
            self._endings = Endings(seen, task, self.device)
        if task.reward is None and ended.any():
            prizes = (seen.rewards - running)[ended]
            self._prizes = Prizes(seen.take(ended), prizes, task, self.device)

    def predicted(self, states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        change, variance, noise = self._moments(states.cpu(), actions.cpu())
        mean, reach = self._coordinates.of(states.cpu()) + change, Z_95 * (variance + noise).sqrt()
        # An angle's interval is carried over to its cosine and its sine.
        centre, *ends = self._coordinates.states(
            torch.stack([mean, mean - reach, mean + reach]).mT
        ).mT
        return centre, (torch.stack(ends) - centre).abs().sum(0) / (2 * Z_95)

    def follow(
        self, start: Tensor, curious: bool, drift: Tensor | None = None
    ) -> Callable[[Tensor], Steps]:
        rollout = self._rollouts.starting_at(start, self.far(start), curious, drift)

        def follow(actions: Tensor) -> Steps:
            states, rewards, doubt = rollout(self.task.actions.features(actions.mT))
            return Steps(states[:-1].mT, actions, states[1:].mT, rewards, None, doubt)

        return follow

    def move(
        self, states: Tensor, actions: Tensor, curious: bool, noise: torch.Generator | None
    ) -> Steps:
        rollout = self._rollouts.starting_at(states, self.far(states[0]), curious)
        path, *others = rollout(self.task.actions.features(actions.mT)[None])
        rewards, doubt = (None if part is None else part[0] for part in others)
        after = path[1].mT.to(states)
        if noise is not None:
            points = self._coordinates.of(after)
            points += self.drawn * (self._noise * torch.randn(points.shape, generator=noise)).to(
                points
            )
            after = self._coordinates.states(points.mT[None])[0].mT
        return Steps(states, actions, after, rewards, None, doubt)

    @cached_property
    def _noise(self) -> Tensor:
        return self._moments(self._latest.states, self._latest.actions).noise[0].sqrt()

    def outcomes(self, steps: Steps) -> Steps:
        ending, rewards = steps.ending, steps.rewards
        if self._endings is not None:
            ending = self._endings.probability(steps)
        if rewards is not None and self.task.reward is None:
            rewards = rewards.double().clamp(*self._reward_range)
            if ending is not None and self._prizes is not None:
                rewards = rewards + ending * self._prizes(steps)
        return steps._replace(rewards=rewards, ending=ending)
