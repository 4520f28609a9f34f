"""The policy as a module of its own."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from proxygp.control.data.experience import Transitions
from proxygp.control.data.features import encoded
from proxygp.control.data.history import inputs_of
from proxygp.control.learner.value import Value
from proxygp.control.recipe import Recipe
from proxygp.control.safety.glitches import Plausible, Sieve, disturbance_range
from proxygp.control.safety.limits import ends
from proxygp.control.safety.retreat import Retreat
from proxygp.control.task.actions import Choices
from proxygp.control.worlds.steered import within_rate
from proxygp.plants.follower import Follower

_NO_NUMBER = 1e30


class ValueLaw(nn.Module):
    """A value's policy, from a world's state to a point in the planners' box."""

    mean: Tensor
    scale: Tensor
    angles: Tensor
    reads: Tensor

    def __init__(self, value: Value) -> None:
        super().__init__()
        policy = value.networks.policy
        self._shape, self._head = policy.shape, value.head
        self.weights = nn.Parameter(policy.weights.cpu().clone(), requires_grad=False)
        features = value.features
        buffers = features.scaler._asdict() | {"angles": features.angles, "reads": features.reads}
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer.cpu().clone())

    def forward(self, states: Tensor) -> Tensor:
        x = encoded(states, self.angles).index_select(-1, self.reads)
        x = ((x - self.mean) / self.scale).to(self.weights)
        return self._head.centre(self._shape.evaluate(self.weights, x[None])[0])


class PolicyModule(nn.Module):
    """Maps flat observations `[batch, size]` to actions in the environment's units.

    Those of a `Box` have its shape after the batch's, and discrete ones are integers, `[batch]`.
    One with a `memory_size` remembers its earlier calls, until `reset`. Given `memory`, which
    starts as zeros, it keeps nothing itself, and returns the action and the next memory. The
    memory begins with the action that the plant is being given.
    """

    sieve: Tensor
    believed: Tensor
    ends: Tensor
    bounds: Tensor
    rate: Tensor | None

    def __init__(
        self,
        law: nn.Module,
        recipe: Recipe,
        seen: Transitions,
        follower: Follower | None,
        retreat: Retreat | None,
    ) -> None:
        """`law` maps the world's state to a point in the planners' box."""
        super().__init__()
        task, size = recipe.task, recipe.task.observations.size
        (self.law, self.follower), self.retreat = copy.deepcopy((law, follower)), retreat
        self._actions = task.actions
        for name, parts in (
            ("sieve", Plausible.of(seen, task.angles).sieve()),
            ("believed", disturbance_range(seen.actions[:, task.actions.columns :])),
            ("ends", ends(recipe.settings, size)),
            ("bounds", task.actions.ends),
        ):
            self.register_buffer(name, torch.stack(parts))
        self.register_buffer("rate", recipe.rate)
        self.observation_size, self.disturbance_size = size, task.disturbances
        self.target_size = recipe.target_size
        # The last action, whether it has begun, what the sieve needs, and the model's inputs.
        self._sizes = [task.actions.columns, 1, size, size, size, task.disturbances]
        self._sizes.append(sum(follower.sizes) if follower else 0)
        remembers = follower is not None or recipe.rate is not None or recipe.has_gaps
        self.memory_size = sum(self._sizes) * remembers
        self.reset()

    def reset(self, action: Any = None) -> None:
        """Start an episode. `action` is what the plant is being given now."""
        self._memory: Tensor | None = None
        self._standing = 0.0 if action is None else self._actions.row(action)

    def forward(
        self,
        observations: Any,
        target: Any = None,
        memory: Tensor | None = None,
        disturbance: Any = None,
    ) -> Any:
        readings = torch.as_tensor(observations).to(self.ends)
        if readings.dim() != 2 or readings.shape[1] != self.observation_size:
            raise ValueError(
                f"The policy takes flat observations [batch, {self.observation_size}], "
                f"not {list(readings.shape)}."
            )
        targets = _for_each("target", target, self.target_size, readings)
        measured = _for_each("disturbance", disturbance, self.disturbance_size, readings)
        if not self.memory_size:
            known = readings.where(readings.abs() < _NO_NUMBER, self.sieve[0])
            return self._shaped(self._rows(readings, [known, *targets]))
        if memory is not None:
            return self._remembering(readings, targets, measured, memory)
        if self._memory is None:
            self._memory = readings.new_zeros(len(readings), self.memory_size)
            self._memory[:, : self._actions.columns] = self._standing
        if len(self._memory) != len(readings):
            raise ValueError("The policy remembers a batch of another size. Call reset() first.")
        action, self._memory = self._remembering(readings, targets, measured, self._memory)
        return action

    def _remembering(
        self, raw: Tensor, targets: list[Tensor], measured: list[Tensor], memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        last, begun, good, previous, age, held, own = memory.to(raw).split(self._sizes, 1)
        sieve, begun, read = Sieve(*self.sieve), begun > 0, raw.abs() < _NO_NUMBER
        doubted = sieve.doubts(raw.float(), good.float(), previous.float(), age)
        believed = read & ~((begun & doubted) | (~begun & sieve.doubts_first(raw)))
        good = raw.where(believed, good.where(begun, sieve.middle))
        state, readings = [good], raw.where(believed, torch.nan)
        last = last.clamp(*self.bounds)  # zeros stand for the action nearest to 0
        for given in measured:
            middle, reach = self.believed
            measured = [given.where((given - middle).abs() <= reach, held.where(begun, middle))]
        if self.follower is not None:
            own = own.where(begun, self.follower.begin(good, self._inputs(last, measured)).to(own))
            state = [raw.where(believed, self.follower.expected(own).mean(1)), own, *measured]
        rows = self._rows(raw, [*state, *[last] * (self.rate is not None), *targets])
        if self.rate is not None:
            rows = within_rate(rows, last.to(rows), self.rate)
        kept = [rows, torch.ones_like(raw[:, :1]), good, raw.where(read, good)]
        kept += [(age + 1) * ~believed, *measured]
        if self.follower is not None:
            kept.append(self.follower.advance(own, readings, self._inputs(rows, measured)))
        return self._shaped(rows), torch.cat([part.float() for part in kept], 1)

    def _inputs(self, rows: Tensor, measured: list[Tensor]) -> Tensor:
        return inputs_of(torch.cat([rows.to(self.ends), *measured], 1), self._actions)

    def _rows(self, raw: Tensor, parts: list[Tensor]) -> Tensor:
        """A reading past its limit is obeyed, even if it may be a glitch."""
        points = self.law(torch.cat(parts, 1))
        if self.retreat is not None:
            past = (raw < self.ends[0]) | (raw > self.ends[1])
            jump = Sieve(*self.sieve).jump
            shown = raw.clamp(self.ends[0] - jump, self.ends[1] + jump).where(past, parts[0])
            state = torch.cat([shown, *parts[1:]], 1)
            points = self.retreat(state, points, past.any(1, keepdim=True))
        return self._actions.rows(points)

    def _shaped(self, rows: Tensor) -> Tensor:
        if isinstance(self._actions, Choices):
            return rows[:, 0].long()
        return rows.view(-1, *self._actions.shape)


def _for_each(name: str, given: Any, size: int, readings: Tensor) -> list[Tensor]:
    if (given is None) == bool(size):
        raise ValueError(f"This policy takes {'a' if size else 'no'} {name}.")
    if given is None:
        return []
    return [torch.as_tensor(given).to(readings).reshape(-1, size).expand(readings.shape[0], -1)]
