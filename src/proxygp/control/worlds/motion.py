"""The anchored ensemble that predicts the change of state, and how noisy that is."""

import copy
from typing import Any, Self

import torch
from torch import Tensor

from proxygp.control.settings import AgentSettings
from proxygp.control.worlds.layout import Layout
from proxygp.control.worlds.scaling import Scaling, between
from proxygp.control.worlds.twin import deviations, stackable
from proxygp.memory import require_memory
from proxygp.model.scaling import Scaler
from proxygp.model.tuning import Tuning
from proxygp.nets.compiled import stack_maker
from proxygp.nets.stack import Shape, Stack, places
from proxygp.runtime import stream
from proxygp.settings import Settings

LOG_NOISE = -5.0, 1.0  # the bounds of a predicted log deviation
_WIDTH, _DEPTH, _UNIT = 48, 2, "gate"
_IDLE = 0.1  # the relative prior deviation of the trunk's weights on noise


class Motion:
    """Each member has a network for each leading entry, and one trunk for any other entries.

    Inputs and outputs are scaled.
    """

    def __init__(self, model: Settings, settings: AgentSettings, scaling: Scaling) -> None:
        task, keys = scaling.task, settings.world
        self._model, self._keys, self.members = model, keys, keys.members or settings.paths
        self._size, self._features = task.observations.size, scaling.features.size
        angles = task.angles if settings.angle_features else []
        self._names = [f"{'sin_' * (i in angles)}state_{i}" for i in range(self._size)]
        self._names += [f"cos_state_{i}" for i in angles]
        self._names += [f"action_{i}" for i in range(task.actions.size)]
        kernel = stackable(model.kernel, len(self._names))
        depth = kernel.depth if kernel and kernel.depth > 1 else _DEPTH
        self._hidden, self._unit = (keys.width or _WIDTH, keys.depth or depth), keys.unit or _UNIT
        weights = self.members * min(self._size, keys.own_networks) * self._hidden[1]
        require_memory(
            weights * self._hidden[0] * (self._hidden[0] + len(self._names)) * 64,
            "The world's ensemble",
            "Lower world.width, world.depth or world.members.",
        )
        self.device, self._trunk = scaling.device, None
        if self._size > keys.own_networks:
            sizes = len(self._names), keys.trunk_width, keys.trunk_depth, 2 * self._size
            self._trunk = self._drawn(Shape(self.members, *sizes, self._unit))
        self._arrange(Layout.plain(self._size, keys))

    @property
    def stacks(self) -> dict[str, Stack]:
        both = {"motion": self._own, "trunk": self._trunk}
        return {name: stack for name, stack in both.items() if stack is not None}

    def __call__(self, x: Tensor) -> Tensor:
        """From `[members or 1, rows, inputs]`, `[2, members, rows, size]`: means, log noises."""
        if self._trunk is None:
            return self.leading(x)
        heads = self._heads(self._trunk(x))
        heads[0] += self._slopes * x[..., : self._size]
        return heads if self._own is None else heads.index_copy_(3, self._leading, self.leading(x))

    def leading(self, x: Tensor) -> Tensor:
        """The same for the leading entries alone, or for all if there is none."""
        return self(x) if self._own is None else self._heads(self._own(self._read(x)))

    def of_leading(self, entries: Tensor) -> Tensor:
        whole = self._own is None or self._trunk is None
        return entries if whole else entries.index_select(-1, self._leading)

    def twin_table(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, list[str], list[str]]:
        """The columns that the leading networks read and predict, and their names."""
        return self._read(x), self.of_leading(y), *self._columns()

    def fit(self, x: Tensor, y: Tensor, rate: float, pull: float) -> None:
        """One step on a batch for each member, whose loss has `pull` of the prior's."""
        work = [(self._own, self._read(x), self.of_leading(y))] if self._own else []
        work += [(self._trunk, x, y - self._slopes * x[..., : self._size])] if self._trunk else []
        for stack, inputs, targets in work:
            outputs = stack.forward(inputs)
            _to_gaussian_slopes(self._heads(outputs), targets)
            stack.backward(outputs)
            stack.descend(rate, pull=pull)

    def rescaled(self, old: Scaling | None, new: Scaling) -> Self:
        """A copy that can learn, and that predicts the same under the new scaling."""
        twin = copy.copy(self)
        twin._own, twin._trunk = (stack and stack.copy() for stack in (self._own, self._trunk))
        if old is None:
            return twin
        leading, everything = self.layout.leading, slice(None)
        gain, shift = between(old.change, new.change)
        pairs = torch.stack([gain, torch.ones_like(gain)], 1), torch.stack([shift, 0 * shift], 1)
        for stack, inputs, outputs in (
            (twin._own, self._reads[self._reads < self._features], leading),
            (twin._trunk, everything, everything),
        ):
            if stack is not None:
                scalers = (Scaler(*(p[inputs] for p in s.features.scaler)) for s in (old, new))
                stack.rescale_inputs(*scalers)
                each = (pair[outputs].repeat(self.members, 1) for pair in pairs)
                stack.rescale_outputs(*(pair.view(stack.shape.networks, -1) for pair in each))
        return twin

    def rearrange(self, layout: Layout) -> None:
        """An entry that goes on leading keeps what its networks have learned."""
        own, leading, reads = self._own, self.layout.leading, self._reads
        self._arrange(layout)
        if own is not None and self._own is not None:
            kept = places(layout.leading, leading)
            networks = kept + len(leading) * torch.arange(self.members)[:, None]
            self._own.take_from(
                own, networks.where(kept >= 0, -1).flatten(), places(self._reads, reads)
            )
        if self._trunk is not None:
            first = torch.ones(len(self._names) + 1)
            first[: self._size][~layout.shown] = _IDLE
            first[:-1] /= first[:-1].norm()
            self._set_prior(self._trunk, first)

    def adopt(self, tuning: Tuning) -> None:
        """Give the leading networks the twin's prior."""
        if self._own is not None:
            each = deviations(tuning, *self._columns(), self._keys)
            first, last, noise = (part.repeat(self.members, 1) for part in each)
            self._set_prior(
                self._own, first, torch.cat([last, torch.ones_like(last)], 1), noise[:, 0]
            )

    def state(self) -> dict[str, Any]:
        return {"layout": list(self.layout)} | {k: own.state() for k, own in self.stacks.items()}

    def restore(self, state: dict[str, Any]) -> None:
        self._arrange(Layout(*state["layout"]))
        for name, stack in self.stacks.items():
            stack.restore(state[name])

    def _arrange(self, layout: Layout) -> None:
        self.layout, self._own = layout, None
        self._reads = torch.cat([layout.leading, torch.arange(self._size, len(self._names))])
        self._leading, self._inputs, self._slopes = (
            part.to(self.device) for part in (layout.leading, self._reads, layout.slopes)
        )
        if count := self.members * len(layout.leading):
            self._own = self._drawn(Shape(count, len(self._reads), *self._hidden, 2, self._unit))

    def _drawn(self, shape: Shape) -> Stack:
        self._set_prior(stack := stack_maker(self._model, "world")(shape))
        return stack

    def _set_prior(
        self,
        stack: Stack,
        first: Tensor | None = None,
        last: Tensor | float = 1.0,
        noise: Tensor | None = None,
    ) -> None:
        """The loss is in units of the `noise` deviation. One seed keeps an anchor for life."""
        if noise is None:
            noise = torch.full([stack.shape.networks], self._model.noise_variance**0.5)
        stack.anchor(
            stack.shape.deviations(first, last), noise, stream(self._model.seed, "anchors")
        )

    def _columns(self) -> tuple[list[str], list[str]]:
        return [self._names[i] for i in self._reads], [f"state_{i}" for i in self.layout.leading]

    def _read(self, x: Tensor) -> Tensor:
        return x if self._trunk is None else x.index_select(-1, self._inputs)

    def _heads(self, y: Tensor) -> Tensor:
        """A view of either stack's outputs as `[2, members, rows, entries]`."""
        if y.shape[2] == 2:
            return y.view(self.members, -1, y.shape[1], 2).permute(3, 0, 2, 1)
        return y.unflatten(2, (-1, 2)).movedim(3, 0)


def _to_gaussian_slopes(heads: Tensor, y: Tensor) -> None:
    """In place. The loss is the negative log likelihood, times each row's deviation, held fixed.

    Without that weight, rows that fit badly would be given up as noise (Seitzer et al., 2022).
    """
    mean, log_noise = heads
    bounded = log_noise.clamp(*LOG_NOISE)
    noise, beyond = bounded.exp(), log_noise - bounded
    errors = mean.sub_(y).div_(noise).clamp_(-4, 4)
    # Outliers, and outputs that are never wrong, would drive an unbounded head away for ever.
    torch.mul((1 - errors * errors).where(beyond == 0, beyond.sign()), noise / 2, out=log_noise)
