"""What a plan is worth: its expected return, plus the information that it would bring."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from proxygp.control.data.experience import Transitions
from proxygp.control.settings import AgentSettings
from proxygp.control.task.task import Task
from proxygp.control.world.endings import Endings, split_rewards
from proxygp.control.world.rollouts import Forecast, PathRollouts, true_rollout

_FIRST_STEPS = 20
_FAR = 1000


class Objective:
    """Under one state of knowledge. With no `rollouts`, that is the task's true dynamics."""

    def __init__(
        self,
        task: Task,
        settings: AgentSettings,
        seen: Transitions,
        rollouts: PathRollouts | None,
        device: torch.device,
    ) -> None:
        self.task, self.rollouts = task, rollouts
        self.device = rollouts.device if rollouts else device
        self._copies = settings.paths if rollouts and settings.propagation == "sampled" else 1
        self._seen_spread = state_spread(seen.states)
        self._endings = None
        if task.learns_termination and seen.terminated.any():
            self._endings = Endings(seen, task.angles, self.device)
        self._price, self._prize, self._flat_reward = 0.0, 0.0, None
        if rollouts:
            running, self._prize = split_rewards(seen)
            # Knowledge is worth less the more of the run is over, and some is always to be had.
            episode = max(1.0, float(seen.episodes[-1]))
            self._price = settings.explore * reward_unit(running) / episode
            # A regression's ripples about a constant would outweigh small risks of ending.
            self._flat_reward = float(running[0]) if running.min() == running.max() else None

    def starting_at(self, state: Tensor, explore: bool) -> Callable[[Tensor], Tensor]:
        """Scores actions `[horizon, action, plans]`. They and the scores are on the CPU.

        A plan that stops being finite scores −∞, because argmax would rank NaN first.
        """
        far = far_from_zero(state, self._seen_spread)
        dtype = torch.float64 if self.task.takes_float64 and far.any() else torch.float32
        if self.rollouts:
            rollout = self.rollouts.starting_at(state, far, curious=explore and self._price > 0)
        else:
            assert self.task.dynamics is not None
            rollout = true_rollout(self.task.dynamics, state.to(self.device, dtype))

        def values(actions: Tensor) -> Tensor:
            actions = torch.cat([actions.to(self.device)] * self._copies, -1)
            forecast = rollout(self.task.actions.features(actions) if self.rollouts else actions)
            totals = self._totals(forecast, actions.to(dtype)).view(self._copies, -1).mean(0)
            totals = totals.nan_to_num(-torch.inf, -torch.inf, -torch.inf).cpu()
            if totals.max() == -torch.inf and not self.task.warned:
                self.task.warned = True
                warnings.warn(
                    "No plan had a finite return, so an arbitrary one was taken. Check env.reward "
                    "for NaN, or shorten planner.horizon.",
                    stacklevel=1,
                )
            return totals

        return values

    def _totals(self, forecast: Forecast, actions: Tensor) -> Tensor:
        # Functions are called for all steps at once, which keeps user code out of the inner loop.
        task, states = self.task, forecast.states.to(actions).mT
        ending = None
        if task.termination is not None:
            ending = (task.termination(states[1:]) != 0).double()
        elif self._endings is not None:
            ending = self._endings.probability(forecast.states[1:])

        if task.reward is not None:
            gains = task.reward(states[:-1], actions.mT, states[1:]).double()
        else:
            assert forecast.rewards is not None
            gains = forecast.rewards.double()
            if self._flat_reward is not None:
                gains = torch.full_like(gains, self._flat_reward)
            if ending is not None:
                gains = gains + self._prize * ending
        if forecast.doubt is not None:
            gains = gains + forecast.doubt.log1p().double() * (self._price / 2)
        gains = gains + 0 * states[1:].mT.sum(1)  # NaN wherever the state is not finite
        if ending is not None:
            alive = functional.pad((1 - ending[:-1]).cumprod(0), (0, 0, 1, 0), value=1)
            gains = (gains * alive).masked_fill(alive == 0, 0)
        return gains.sum(0)


def reward_unit(rewards: Tensor) -> float:
    """How much the reward varied in the first steps, before the agent knew how to earn it.

    Where it has never varied, information only breaks ties.
    """
    for sample in (rewards[:_FIRST_STEPS], rewards):
        if sample.min() < sample.max():
            return float(sample.std())
    return 1e-6 * abs(float(rewards[0])) or 1e-30


def state_spread(states: Tensor) -> Tensor:
    """Each entry's range, up to 1. It is also 1 where nothing has moved."""
    if not len(states):
        return states.new_ones(states.shape[1])
    span = states.amax(0) - states.amin(0)
    return span.clamp_max(1).where(span > 0, 1)


def far_from_zero(states: Tensor, spread: Tensor) -> Tensor:
    """The entries whose motion float32 would blur."""
    return states.abs() > _FAR * spread
