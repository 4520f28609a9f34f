"""The ranges that entries of the state must keep to, or the episode ends."""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor

from proxygp.control.data.experience import Transitions

_LEAST_ENDINGS, _FLUKE, _CHUNK = 2, 0.05, 2048
_BLUR, _NEAR = 0.2, 5  # deviations of an entry's change


class Walls(NamedTuple):
    """A network needs hundreds of endings to place a threshold, and these need two.

    A wall stands where several endings lie beyond every step that went on.
    """

    entries: Tensor
    places: Tensor
    slopes: Tensor  # of the log odds of an ending

    @classmethod
    def of(cls, seen: Transitions, moves: Tensor) -> Self:
        """`moves` is the deviation of each entry's change."""
        ended, size = seen.terminated > 0, len(moves)
        sides, gaps, reach = list[int](), list[float](), moves.new_zeros(2 * size)
        if ended.any() and not ended.all():
            onward = (seen.next_states[rows] for rows in (~ended).nonzero()[:, 0].split(_CHUNK))
            reach = torch.stack([torch.cat([s.amax(0), -s.amin(0)]) for s in onward]).amax(0)
            last = seen.next_states[ended]
            beyond = torch.cat([last, -last], 1) - reach
            # More than chance would put at the extreme of an entry that ends nothing.
            least = max(_LEAST_ENDINGS, math.log(_FLUKE / size) / math.log(len(last) / seen.size))
            left = beyond
            while (counts := (left > 0).sum(0)).max() >= least:
                # A fall takes many entries to extremes. The one that ends it only just gets there.
                overshoot = left.clamp_min(0).sum(0) / moves.repeat(2)
                side = int(overshoot.where(counts == counts.max(), torch.inf).argmin())
                sides.append(side)
                gaps.append(float(beyond[beyond[:, side] > 0, side].min()))
                left = left[left[:, side] <= 0]
        found, gap = torch.tensor(sides).long(), moves.new_tensor(gaps)
        entries, signs = found % size, 1 - 2 * (found // size)
        blur = (gap / 10).maximum(_BLUR * moves[entries])
        return cls(entries, signs * (reach[found] + gap / 2), signs / blur)

    def explain(self, seen: Transitions) -> bool:
        """Whether most endings cross a wall from nearby, and not by a jolt from afar."""
        ended = seen.terminated > 0
        before, after = seen.states[:, self.entries], seen.next_states[:, self.entries]
        usual = (after - before)[~ended].square().mean(0).sqrt()
        near = (before[ended] - self.places).abs() < _NEAR * usual
        others = ~(near & (self.odds(seen.next_states[ended]) > 0)).any(1)
        return int(others.sum()) <= max(_LEAST_ENDINGS - 1, len(others) / 2)

    def odds(self, next_states: Tensor) -> Tensor:
        """The log odds that each wall ends the episode, `[..., walls]`."""
        return (next_states.index_select(-1, self.entries) - self.places) * self.slopes
