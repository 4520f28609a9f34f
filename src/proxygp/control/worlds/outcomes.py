"""What a step pays, and whether it ends its episode.

Every world learns three things of a whole step: its reward if the episode goes on, its reward if
the episode ends, and the chance of that. endings.py fits them to few rows, and this to many.
"""

import copy
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from proxygp.control.data.experience import Transitions
from proxygp.control.data.spread import Spread
from proxygp.control.settings import AgentSettings
from proxygp.control.task.task import Task
from proxygp.control.worlds.base import BaseWorld, Steps
from proxygp.control.worlds.scaling import STILL, Scaling, between, joined
from proxygp.control.worlds.schedule import falling_rate, rounds
from proxygp.control.worlds.walls import Walls
from proxygp.model.scaling import Scaler
from proxygp.nets.compiled import stack_maker
from proxygp.nets.stack import Shape
from proxygp.runtime import stream
from proxygp.settings import Settings

_MARGIN = 0.25
_PATIENCE = 20  # rows, after which information is worth half as much
_MOST_EXTRA_STEPS, _EXTRA_ROWS = 200, 100  # an update on so few rows takes that many steps
_FULL_DECAY_ROWS, _ENDINGS = 1000, 1 / 32


def plausible(*seen: Spread) -> tuple[float, float]:
    """Bounds for a learned reward: the range seen, and a margin in proportion to it.

    Plans would otherwise chase what a regression makes up, even its ripples about a constant.
    """
    low, high = min(float(s.low) for s in seen), max(float(s.high) for s in seen)
    return low - _MARGIN * (high - low), high + _MARGIN * (high - low)


def price_of_information(running: Spread) -> float:
    """For a nat. It fades as data grows, since ever faster motion is always new.

    Where the reward has never varied, information only breaks ties.
    """
    price = float(running.deviation()) * _PATIENCE / (_PATIENCE + running.rows)
    return price or 1e-6 * abs(float(running.mean)) or 1e-6


class Outcomes:
    """One network gives all three. Seeing the next state makes most rewards easy."""

    def __init__(self, model: Settings, task: Task, settings: AgentSettings) -> None:
        self.task, self._keys, self._seed, self.rows = task, settings.world, model.seed, 0
        size = task.observations.size
        inputs = 3 * size + 2 * len(task.angles) * settings.angle_features + task.actions.size
        shape = Shape(1, inputs, self._keys.outcome_width, 2, 3, "gate")
        self._network = stack_maker(model, "outcomes")(shape)
        self._network.layers[-1][..., 2] = -4  # few steps end an episode
        self.device = self._network.weights.device
        self._adopt(Scaling.none(task, settings.angle_features, self.device))

    def __call__(self, steps: Steps) -> Steps:
        """With the rewards and the endings that the user has given no function for."""
        has_ended = self.scaling.seen.final.rows > 0
        ends = self.task.learns_termination and has_ended
        if self.task.reward is not None and not ends:
            return steps
        x = self._inputs(steps.states, steps.actions, steps.next_states)
        y = self._network(x.view(1, -1, x.shape[-1])).view(*x.shape[:-1], 3).double()
        if ends:
            odds = torch.cat([y[..., 2:], self._walls.odds(steps.next_states)], -1)
            steps = steps._replace(ending=odds.amax(-1).sigmoid())
        if self.task.reward is not None:
            return steps
        running, final = self._rewards.undo(y[..., :2]).unbind(-1)
        if steps.ending is not None and has_ended:
            running = running.lerp(final, steps.ending)
        return steps._replace(rewards=running.clamp(*self._range))

    def learned(self, seen: Transitions) -> Self:
        return self.rescaled(seen).trained(seen, seen.size - self.rows, None)

    def rescaled(self, seen: Transitions) -> Self:
        """New rows move the scaling. Left alone, that would shift every prediction at once."""
        new, old = copy.copy(self), self.scaling
        new._network, new.rows = self._network.copy(), seen.size
        new._adopt(old.including(seen.take(slice(self.rows, None))))
        new._find_walls(seen)
        if self.rows:
            each = (
                joined(s.features.scaler, s.features.scaler, s.change) for s in (old, new.scaling)
            )
            new._network.rescale_inputs(*each)
            gain, shift = between(self._rewards, new._rewards)
            new._network.rescale_outputs(
                functional.pad(gain, (0, 1), value=1), functional.pad(shift, (0, 1))
            )
        return new

    def trained(
        self, seen: Transitions, fresh: int, shown: Tensor | None, world: BaseWorld | None = None
    ) -> Self:
        """In place, after `rescaled`. It reads only the entries that are `shown`.

        A crash shows in the real next state as a jolt, which no imagined step has. So endings that
        walls do not explain are learned from the next states that `world` draws.
        """
        if self.task.reward is not None and not self.task.learns_termination:
            return self
        keys, network, size = self._keys, self._network, self.task.observations.size
        if shown is not None:
            features = functional.pad(shown, (0, self.scaling.features.size - size), value=True)
            network.read_only(torch.cat([features, features, shown]))
        least = _MOST_EXTRA_STEPS * min(1, _EXTRA_ROWS / seen.size) / keys.steps_per_row
        counts = rounds(max(fresh, int(least)), keys.steps_per_row, size)
        generator, openings = stream(self._seed, "outcome batches", seen.size), seen.openings()
        rates = falling_rate(sum(counts), network.steps)
        decay = keys.outcome_decay * min(1, _FULL_DECAY_ROWS / seen.size)
        ends = seen.terminated.nonzero()[:, 0]
        # Endings are too rare to learn their rewards from. More of them teach that and no more.
        extra = int(2 * keys.batch * _ENDINGS) * bool(len(ends))
        for count in counts:
            rows = seen.sample(
                (count, 2 * keys.batch), generator, keys.latest, openings, keys.openings
            )
            if extra:
                rows[:, :extra] = ends[
                    torch.randint(len(ends), (count, extra), generator=generator)
                ]
            _, states, actions, rewards, after, ended = (p.to(self.device) for p in seen.take(rows))
            weights = torch.stack([1 - ended, ended, 3 * torch.ones_like(ended)], -1).float()
            weights[:, :extra, 2] = 0
            targets = torch.cat([self._rewards.apply(rewards[..., None]), ended[..., None]], -1)
            targets, x = targets.float() * (weights > 0), self._inputs(states, actions, after)
            if world is not None and self._ends_by_jolts:
                drawn = world.move(states.flatten(0, 1), actions.flatten(0, 1), False, generator)
                imagined = self._inputs(states, actions, drawn.next_states.view_as(after))
                x, targets = torch.cat([x, imagined], 1), targets.repeat(1, 2, 1)
                goes_on = weights.new_tensor([1, 0, 0])
                weights = torch.cat([weights * goes_on, weights * (1 - goes_on)], 1)
            for step in range(count):
                y = network.forward(x[step, None]).clone()
                y[..., 2].sigmoid_()
                network.backward(y.sub_(targets[step]).mul_(weights[step]))
                network.descend(keys.outcome_rate * next(rates), decay)
        return self

    def state(self) -> dict[str, Any]:
        return {"rows": self.rows, "outcomes": self._network.state()} | self.scaling.state()

    def restore(self, state: dict[str, Any], seen: Transitions) -> None:
        self.rows = state["rows"]
        self._network.restore(state["outcomes"])
        self._adopt(self.scaling.restored(state))
        self._find_walls(seen.take(slice(self.rows)))

    def _find_walls(self, seen: Transitions) -> None:
        walls = Walls.of(seen, self.scaling.change.scale)
        self._ends_by_jolts = self.task.learns_termination and not walls.explain(seen)
        self._walls = Walls(*(part.to(self.device) for part in walls))

    def _adopt(self, scaling: Scaling) -> None:
        self.scaling, rewards = scaling, scaling.seen[2:]
        both = joined(*(spread.scaler(STILL) for spread in rewards))
        self._rewards = Scaler(*(part.to(self.device) for part in both))
        self._range = plausible(*rewards)

    def _inputs(self, states: Tensor, actions: Tensor, after: Tensor) -> Tensor:
        scaling = self.scaling
        parts = scaling.features(states), scaling.features(after), scaling.changes(states, after)
        return torch.cat([*parts, self.task.actions.points(actions)], -1)
