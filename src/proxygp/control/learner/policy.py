"""Makes an agent's policy, and compares it with the planner on the model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from proxygp.control.knowledge import Knowledge
from proxygp.control.learner.module import PolicyModule, ValueLaw
from proxygp.control.learner.regulator import regulator
from proxygp.control.recipe import Recipe
from proxygp.control.safety.glitches import Plausible
from proxygp.control.search import Search
from proxygp.control.task.actions import Bounded
from proxygp.control.task.tracking import Tracking
from proxygp.control.worlds.latent import LatentWorld
from proxygp.control.worlds.steered import Steered
from proxygp.errors import InputError
from proxygp.runtime import plain_autograd, stream

_TRIALS, _STEPS = 8, 60
_HORIZONS = 1.5  # of the planner's, for which a regulator is simulated in a round

Player = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class PolicyMaker:
    knowledge: Knowledge
    anew: bool  # whether the knowledge's own policy has not met all the targets

    @classmethod
    def of(cls, knowledge: Knowledge, recipe: Recipe, targets: Any) -> Self:
        """With no target at all, outputs that are tracked may be wanted anywhere they have been."""
        task = recipe.task
        if knowledge.seen is None or not knowledge.dynamics.rows:
            raise InputError("The agent has learned nothing yet, so it has no policy. Train it.")
        if targets is None and recipe.targets is None and isinstance(task.reward, Tracking):
            logged = Plausible.of(knowledge.seen, [])
            targets = [end[task.reward.entries] for end in (logged.low, logged.high)]
        if targets is not None and not np.iterable(targets):
            raise InputError(f"targets must be a list, such as [20,80], not {targets!r}.")
        if targets is not None and not task.wants_target:
            task.warn_once("The targets are ignored: the reward has no parameter `target`.")
        for target in () if targets is None else targets:
            recipe = recipe.with_target(task.target(target))
        if not recipe.knows_targets:
            raise InputError("The agent has been given no target yet. List some in targets=.")
        met, wanted = knowledge.recipe.targets, recipe.targets
        anew = targets is not None and task.wants_target
        if met is not None and wanted is not None:
            anew |= not wanted.clamp(*met.aminmax(dim=0)).equal(wanted)
        return cls(replace(knowledge, recipe=recipe), anew)

    def module(self) -> PolicyModule:
        return self.knowledge.module(self._law)

    def scores(self) -> dict[str, float]:
        """The mean reward for a step, from the same starts and under the same noise."""
        law, actions = self._law, self.knowledge.recipe.task.actions
        own = self._played(lambda: lambda state: actions.rows(law(state[None]))[0])
        return {"policy": own[0], "planner": self._planned[0]}

    @cached_property
    def _law(self) -> nn.Module:
        knowledge, recipe = self.knowledge, self.knowledge.recipe
        latent = self.knowledge.dynamics.world
        task, world, seen = recipe.task, knowledge.world, knowledge.seen
        assert seen is not None
        if knowledge.value is not None and not self.anew:
            return ValueLaw(knowledge.value)
        endless = task.reward and not (task.termination or task.learns_termination)
        if not (endless and isinstance(latent, LatentWorld) and isinstance(task.actions, Bounded)):
            return ValueLaw(replace(knowledge, value=None).with_policy(seen, recipe))
        world = world if isinstance(world, Steered) else Steered(latent, None, None)
        horizon = round(_HORIZONS * max(30, getattr(recipe.search(guided=False), "horizon", 0)))
        movement, generator = self._planned[1], stream(recipe.model.seed, "regulator")
        with plain_autograd(), torch.no_grad(), knowledge.threads():
            return regulator(world, latent, seen, knowledge.limits, horizon, movement, generator)

    @cached_property
    def _planned(self) -> tuple[float, float]:
        knowledge, world = self.knowledge, self.knowledge.world
        assert world is not None

        def planner() -> Player:
            search = Search(world.task.actions, stream(knowledge.recipe.model.seed, "export plans"))
            return lambda state: search(knowledge, world, state, explore=False)[0]

        return self._played(planner)

    def _played(self, player: Callable[[], Player]) -> tuple[float, float]:
        """A step's mean reward, and how far it moves in the planners' box once it has settled."""
        world, seed = self.knowledge.world, self.knowledge.recipe.model.seed
        assert world is not None
        total, moves = 0.0, []
        with torch.no_grad(), self.knowledge.threads():
            starts = self.knowledge.situations("export").states
            for trial in range(_TRIALS):
                noise, act = stream(seed, "export noise", trial), player()
                path = trial % world.paths
                state = starts[torch.randint(len(starts), (), generator=noise)]
                alive, taken = 1.0, []
                for _ in range(_STEPS):
                    many = (p.to(world.device).expand(world.paths, -1) for p in (state, act(state)))
                    steps = world.step(next(many), next(many), noise=noise)
                    assert steps.rewards is not None
                    state = steps.next_states[path].cpu()
                    total += alive * float(steps.rewards[path])
                    alive *= 1 if steps.ending is None else 1 - float(steps.ending[path])
                    taken.append(world.task.actions.points(steps.actions[path]))
                moves.append(torch.stack(taken[_STEPS // 2 :]).diff(dim=0).abs().sum(1))
        return total / (_TRIALS * _STEPS), float(torch.cat(moves).mean())
