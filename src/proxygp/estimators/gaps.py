"""Rows with gaps in their inputs, which are used for what they are worth and no more.

A gap takes the mean of similar rows' values. How much the prediction varies over those values
counts as extra noise in training, and widens the interval in prediction.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from sklearn.metrics.pairwise import nan_euclidean_distances
from torch import Tensor

from proxygp.model.model import Model
from proxygp.model.scaling import ROUNDING
from proxygp.model.table_model import TableModel
from proxygp.rows import Moments, sample_rows
from proxygp.runtime import stream
from proxygp.settings import Settings

_DONORS = 32  # similar rows that lend their values
_CANDIDATES = 2000  # the training rows among which they are sought
_CHUNK = 500
_MARKED_GAPS = 5  # with fewer, the effect of an indicator cannot be learned
_PILOT_ROWS = (20, 300)

MomentsAt = Callable[[Tensor], Moments]


@dataclass
class Gaps:
    """`x` has NaN at gaps. `known` is the training rows, as given or as the model holds them."""

    width: int  # of `x`
    marked: list[list[int]]  # for each added indicator, the columns that go missing together
    empty: list[int]  # columns with no value in training, which stay 0

    @classmethod
    def of(cls, x: Tensor) -> "Gaps":
        patterns: dict[bytes, list[int]] = {}
        for column, gaps in enumerate(x.isnan().mT):
            if _MARKED_GAPS <= gaps.sum() < len(x):
                patterns.setdefault(gaps.numpy().tobytes(), []).append(column)
        return cls(x.shape[1], list(patterns.values()), x.isnan().all(0).nonzero()[:, 0].tolist())

    def names(self, inputs: list[str]) -> list[str]:
        return inputs + [_indicator(inputs[group[0]]) for group in self.marked]

    def as_named(self, inputs: list[str], names: list[str]) -> "Gaps":
        """With just the indicators that `names` lists, so that an earlier prior fits."""
        groups = (
            [column for column, name in enumerate(inputs) if _indicator(name) == wanted]
            for wanted in names[len(inputs) :]
        )
        return Gaps(self.width, [group for group in groups if group], self.empty)

    def filled(self, x: Tensor, known: Tensor) -> Tensor:
        """The model's inputs."""
        indicators = [x[:, group].isnan().all(1, keepdim=True) for group in self.marked]
        filled = torch.cat([x, *indicators], 1)
        filled[:, self.empty] = 0
        for rows in self._chunks(x):
            means = self._completions(x[rows], known).mean(0)
            filled[rows, : self.width] = filled[rows, : self.width].where(~x[rows].isnan(), means)
        return filled

    def moments(self, of: MomentsAt, x: Tensor, known: Tensor) -> tuple[Tensor, Moments, Tensor]:
        """The filled rows, the moments, and the part of their variance that gaps cause."""
        filled = self.filled(x, known)
        mean, variance, noise = (part.clone() for part in of(filled))
        added = torch.zeros_like(variance)
        for rows in self._chunks(x):
            points = filled[rows].repeat(_DONORS, 1, 1)
            points[..., : self.width] = self._completions(x[rows], known)
            means = of(points.flatten(0, 1)).mean.unflatten(0, (_DONORS, -1))
            # Where an indicator is on, the model has learned what the filled value stands for.
            learned = (self._explained(filled[rows]) | ~self._open(x[rows])).all(1, keepdim=True)
            mean[rows] = mean[rows].where(learned, means.mean(0))
            added[rows] = (means - mean[rows]).square().mean(0)
        return filled, Moments(mean, variance + added, noise), added

    def extra_noise(self, model: Model, x: Tensor, known: Tensor) -> Tensor:
        """The variance that gaps add to each row, over a usual row's, for the worst target."""
        _, moments, added = self.moments(model.moments, x, known)
        # Against the noise alone, gaps look so large that calibration shrinks every interval.
        usual = moments.noise + (moments.variance - added).median(0).values
        return (added / usual).amax(1).nan_to_num(0).clamp(max=1e6)

    def first_extra_noise(self, x: Tensor, y: Tensor, seed: int) -> Tensor:
        """The same before there is a model, by a quick GP of the fullest rows."""
        plain, counts = replace(self, marked=[]), self._open(x).sum(1)
        least, most = _PILOT_ROWS
        enough = min(len(x), max(least, min(len(x) // 4, most)))
        rows = (counts <= counts.kthvalue(enough).values).nonzero()[:, 0]
        rows = rows[sample_rows(len(rows), most, seed)]
        settings = Settings(seed=seed, posterior="gp", device="cpu", calibrate=False)
        pilot = TableModel(settings, *([str(i) for i in range(part.shape[1])] for part in (x, y)))
        pilot.learn(plain.filled(x[rows], x), y[rows])
        return plain.extra_noise(pilot, x, x)

    def any_in(self, x: Tensor) -> bool:
        return bool(self._open(x).any())

    def _open(self, x: Tensor) -> Tensor:
        gaps = x.isnan()
        gaps[:, self.empty] = False
        return gaps

    def _chunks(self, x: Tensor) -> tuple[Tensor, ...]:
        rows = self._open(x).any(1).nonzero()[:, 0]
        return rows.split(_CHUNK) if len(rows) else ()

    def _explained(self, filled: Tensor) -> Tensor:
        """The entries that an indicator shows to have been gaps."""
        gaps = torch.zeros(len(filled), self.width, dtype=torch.bool)
        for group, indicator in zip(self.marked, filled.mT[self.width :], strict=False):
            gaps[:, group] = indicator[:, None] > 0
        return gaps

    def _completions(self, x: Tensor, known: Tensor) -> Tensor:
        """`[donors, rows, width]`: each gap takes the values of the nearest rows that have one."""
        known = known[:, : self.width].masked_fill(self._explained(known), torch.nan)
        known[:, self.empty] = torch.nan
        centre = known.nanmean(0).nan_to_num(0)
        scale = (known - centre).square().nanmean(0).sqrt().nan_to_num(0)
        scale = scale.where(scale > ROUNDING * centre.abs(), torch.inf)
        # In random order, which then breaks ties.
        known = known[torch.randperm(len(known), generator=stream(0, "donors"))[:_CANDIDATES]]
        distances = nan_euclidean_distances(*(((a - centre) / scale).numpy() for a in (x, known)))
        nearest = torch.from_numpy(distances.round(6)).argsort(dim=1, stable=True)
        points = x.where(~x.isnan(), centre).repeat(_DONORS, 1, 1)
        points[..., self.empty] = 0
        for column, gaps in enumerate(self._open(x).mT):
            if gaps.any() and (count := int((~known[:, column].isnan()).sum())):
                values = known[:, column][nearest[gaps]]
                values = values[~values.isnan()].view(-1, count)
                points[:, gaps, column] = values[:, torch.arange(_DONORS) % count].mT
        return points


def _indicator(name: str) -> str:
    return f"{name.partition('=')[0]} is missing"
