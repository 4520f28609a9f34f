"""A world with a target to hold, limits to keep, or actions that may change only so fast."""

import copy
from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor

from proxygp.control.data.experience import Transitions
from proxygp.control.data.history import History
from proxygp.control.worlds.base import BaseWorld, Steps

TARGETS_AT_ONCE = 16  # the reward is called once for each


class Steered(BaseWorld):
    """Its state is that of `inner`, the last action if there is a `rate`, and any target.

    The inner world never sees either.
    """

    def __init__(
        self, inner: BaseWorld, rate: Tensor | None, targets: Tensor | None, limited: bool = False
    ) -> None:
        """`targets` are those that a policy must serve, `[count, size]`."""
        super().__init__(inner.task, inner.seen, inner.device)
        self.inner, self.rate, self._targets = inner, rate, targets
        self._follows_load = limited or self.task.wants_target
        self.paths, self.compiled = inner.paths, inner.compiled
        self.information_price, self.shown = inner.information_price, inner.shown
        self.size = inner.size + (0 if rate is None else len(rate))  # before the target
        self._drift: Tensor | None = None
        self._leash: tuple[Tensor, Tensor] | None = None

    def at(self, history: History, target: Tensor | None) -> tuple[Self, Tensor]:
        parts, aimed = [self.inner.at(history, None)[1]], copy.copy(self)
        if self.rate is not None:
            parts.append(history.last_action)
        if self.task.wants_target and target is not None:
            parts.append(target)
        if self._follows_load:
            aimed._drift = self.inner.drift(history)
        return aimed, torch.cat(parts)

    def drawing(self, share: float) -> Self:
        twin = copy.copy(self)
        twin.inner = self.inner.drawing(share)
        return twin

    def within(self, low: Tensor, high: Tensor) -> Self:
        """Where actions stay between these."""
        leashed = copy.copy(self)
        leashed._leash = low.to(self.device), high.to(self.device)
        return leashed

    def drawn_targets(self, generator: torch.Generator) -> Tensor:
        """A few as given, and others from their box, widened by the gap that so few would leave."""
        if (targets := self._targets) is None:
            return torch.empty(TARGETS_AT_ONCE, 0).double()
        low, high = targets.aminmax(dim=0)
        places = torch.rand(TARGETS_AT_ONCE, len(low), generator=generator).double() - 0.5
        drawn = (low + high) / 2 + places * (high - low) * (1 + 2 / max(4, len(targets) - 1))
        given = torch.randint(len(targets), (TARGETS_AT_ONCE // 4,), generator=generator)
        drawn[: len(given)] = targets[given]
        return drawn

    def situations(self, seen: Transitions, generator: torch.Generator) -> Transitions:
        """Any step can be imagined under any target."""
        steps, before, after = self.inner.situations(seen, generator), [], []
        if self.rate is not None:
            before, after = [steps.actions.roll(1, 0)], [steps.actions]
            before[0] = before[0].clamp(steps.actions - self.rate, steps.actions + self.rate)
        if self._targets is not None:
            which = torch.randint(TARGETS_AT_ONCE, (steps.size,), generator=generator)
            targets = self.drawn_targets(generator)[which]
            before, after = [*before, targets], [*after, targets]
        return steps._replace(
            states=torch.cat([steps.states, *before], 1),
            next_states=torch.cat([steps.next_states, *after], 1),
        )

    def errors(self, seen: Transitions) -> Tensor:
        return self.inner.errors(seen)

    def follow(
        self, start: Tensor, curious: bool, drift: Tensor | None = None
    ) -> Callable[[Tensor], Steps]:
        own, last, target = self._parts(start)
        follow = self.inner.follow(own, curious, self._drift)
        target = target.to(self.device)

        def steered(actions: Tensor) -> Steps:
            actions = self._leashed(actions)
            if self.rate is not None:
                now, actions = last.to(actions), actions.clone()
                for action in actions:
                    now = action.copy_(within_rate(action, now, self.rate))
            return follow(actions)._replace(targets=target)

        return steered

    def move(
        self, states: Tensor, actions: Tensor, curious: bool, noise: torch.Generator | None
    ) -> Steps:
        (own, last, targets), actions = self._parts(states), self._leashed(actions)
        if self.rate is not None:
            last = actions = within_rate(actions, last.to(actions), self.rate)
        steps = self.inner.move(own, actions, curious, noise)
        after = steps.next_states
        if self._drift is not None:
            after = after + self._drift.to(after)
        return steps._replace(states=states, next_states=torch.cat([after, last, targets], -1))

    def outcomes(self, steps: Steps) -> Steps:
        own = self.inner.size
        inner = steps._replace(
            states=steps.states[..., :own], next_states=steps.next_states[..., :own]
        )
        return self.inner.outcomes(inner)._replace(
            states=steps.states, next_states=steps.next_states
        )

    def _targets_of(self, steps: Steps) -> Tensor:
        return self._parts(steps.states)[2] if steps.targets is None else steps.targets

    def _leashed(self, actions: Tensor) -> Tensor:
        return actions if self._leash is None else actions.clamp(*self._leash)

    def _parts(self, states: Tensor) -> tuple[Tensor, ...]:
        return states.tensor_split([self.inner.size, self.size], -1)


def within_rate(actions: Tensor, last: Tensor, rate: Tensor) -> Tensor:
    rate = rate.to(actions)
    return actions.clamp(last - rate, last + rate)
