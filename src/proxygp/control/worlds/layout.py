"""Which entries of a wide state are worth networks of their own, and which are only noise.

A twin with a linear kernel decides, since it can be tuned for a thousand outputs at once.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from proxygp.control.data.experience import Transitions
from proxygp.control.worlds.scaling import Scaling
from proxygp.control.worlds.settings import WorldSettings

_RIDGES = (1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0)  # for each row
_DECISIVE = 0.3  # the share of what is left to explain, by which even noise earns a place
_ASIDE = 0.02  # the weight of explaining an entry that does not lead
_LEAST_ROWS = 5  # that an entry's variance must come from
_KEPT = 0.7  # of `predictable`: what has led once is not given up lightly


class Layout(NamedTuple):
    leading: Tensor  # the entries that have networks of their own, which read only each other
    shown: Tensor  # [size]: False for noise, which nothing is decided by
    slopes: Tensor  # [size]: of a change on its own entry. Noise forgets itself at each step

    @classmethod
    def plain(cls, size: int, keys: WorldSettings) -> Self:
        leading = torch.arange(size if size <= keys.own_networks else 0)
        return cls(leading, torch.ones(size, dtype=torch.bool), torch.zeros(size))

    @property
    def mask(self) -> Tensor | None:
        """`shown`, if it hides anything."""
        return None if self.shown.all() else self.shown

    def screened(self, rows: Transitions, scaling: Scaling, keys: WorldSettings) -> Self:
        size = len(self.shown)
        if size <= keys.own_networks or not keys.own_networks:
            return self
        x, changes = (_centred(part) for part in scaling.table(rows))
        states, after = x[:, :size], _centred(scaling.features(rows.next_states.to(scaling.device)))
        needed = torch.full([size], keys.predictable)
        needed[self.leading] *= _KEPT
        predictable = _explained(x, after[:, :size]) > needed
        outcomes = _centred(torch.stack([rows.rewards, rows.terminated], 1))
        leading = _chosen(x, changes, outcomes, predictable, keys.own_networks)
        shown = predictable | (states == 0).all(0)
        shown[leading] = True
        slopes = (states * changes).sum(0) / states.square().sum(0).clamp_min(1e-9)
        return type(self)(leading, shown, slopes.float())


def _centred(values: Tensor) -> Tensor:
    values = values.cpu().double()
    return (values - values.mean(0)) * (values != values[0]).any(0)


def _explained(x: Tensor, y: Tensor) -> Tensor:
    """The share of each output's variance, on rows left out one at a time, or by its own input."""
    total, own = y.square().sum(0).clamp_min(1e-9), x[:, : y.shape[1]]
    best = (own * y).sum(0).square() / (own.square().sum(0) * total).clamp_min(1e-9)
    basis, sizes, _ = torch.linalg.svd(x, full_matrices=False)
    along = basis.mT @ y
    for ridge in _RIDGES:
        kept = sizes.square() / (sizes.square() + ridge * len(x))
        free = 1 - 1 / len(x) - basis.square() @ kept
        errors = (y - basis @ (kept[:, None] * along)) / free[:, None]
        best = best.maximum((1 - errors.square().sum(0) / total) * (total > 1e-9))
    # Two like rows would otherwise make a rare event look predictable.
    return best * (total.square() > _LEAST_ROWS * y.pow(4).sum(0))


def _chosen(x: Tensor, changes: Tensor, outcomes: Tensor, predictable: Tensor, most: int) -> Tensor:
    """Forward selection: what explains the outcomes, then what explains those entries' changes."""
    size = changes.shape[1]
    squares = _centred(x[:, :size].square())
    curved = (squares.mT @ outcomes).square() / _products(squares, outcomes)
    table = torch.cat([x[:, :size], changes, outcomes], 1)
    table -= x[:, size:] @ (torch.linalg.pinv(x[:, size:]) @ table)
    floor = 1e-3 * table.square().sum(0) + 1e-9  # what is explained so well needs nothing more
    weights = torch.cat([_ASIDE * predictable, torch.ones(2)]).double()
    cross, free = table[:, :size].mT @ table[:, size:], torch.ones(size, dtype=torch.bool)
    for _ in range(most):
        left = table.square().sum(0) + floor
        shares = cross.square() / (left[:size, None] * left[size:])
        shares[:, -2:] = shares[:, -2:].maximum(curved)
        worthy = free & (predictable | (shares[:, weights == 1].amax(1) > _DECISIVE))
        if not worthy.any():
            break
        best = int((shares @ weights).where(worthy, -1).argmax())
        direction = table[:, best] / left[best].sqrt()
        along = direction @ table
        table -= direction[:, None] * along
        cross -= along[:size, None] * along[size:]
        free[best], weights[best] = False, 1 if predictable[best] else 0
    return (~free).nonzero()[:, 0]


def _products(a: Tensor, b: Tensor) -> Tensor:
    return (a.square().sum(0)[:, None] * b.square().sum(0)).clamp_min(1e-9)
