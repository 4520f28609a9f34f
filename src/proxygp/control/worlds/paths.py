"""The world that follows a posterior's sample paths."""

from collections.abc import Callable

import torch
from torch import Tensor

from proxygp.control.data.experience import Transitions
from proxygp.control.data.spread import Spread
from proxygp.control.task.task import Task
from proxygp.control.worlds.base import Steps, World
from proxygp.control.worlds.endings import Endings, Prizes
from proxygp.control.worlds.rewards import plausible, price_of_information
from proxygp.control.worlds.rollouts import PathRollouts


class PathWorld(World):
    """Its paths are free of noise."""

    def __init__(
        self, task: Task, seen: Transitions, running: Tensor, rollouts: PathRollouts, paths: int
    ) -> None:
        """`running` holds the rewards without what endings add to them."""
        super().__init__(task, Spread.of(seen.states), rollouts.device)
        self.paths, self.compiled, self._rollouts = paths, rollouts.compiled, rollouts
        rewards, ended = Spread.of(running[:, None]), seen.terminated > 0
        self.information_price, self._reward_range = (
            price_of_information(rewards),
            plausible(rewards),
        )
        self._endings = self._prizes = None
        if task.learns_termination and ended.any():
            self._endings = Endings(seen, task.angles, self.device)
        if task.reward is None and ended.any():
            prizes = (seen.rewards - running)[ended]
            self._prizes = Prizes(seen.next_states[ended], prizes, self.device)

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
        return Steps(states, actions, path[1].mT.to(states), rewards, None, doubt)

    def outcomes(self, steps: Steps) -> Steps:
        ending, rewards = steps.ending, steps.rewards
        if self._endings is not None:
            ending = self._endings.probability(steps.next_states)
        if rewards is not None and self.task.reward is None:
            rewards = rewards.double().clamp(*self._reward_range)
            if ending is not None and self._prizes is not None:
                rewards = rewards + ending * self._prizes(steps.next_states)
        return steps._replace(rewards=rewards, ending=ending)
