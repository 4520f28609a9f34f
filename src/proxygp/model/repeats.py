"""Settings that were measured more than once.

Readings of one setting often agree far better than its samples would. Taken as independent, they
tell the tuner that there is hardly any noise, and the model that it may bend to meet each setting.
"""

import torch
from torch import Tensor

from proxygp.rows import Moments, Rows, numbered

_LEAST_SETTINGS = 10  # with fewer, new rows are further readings of the known ones


def settings_of(x: Tensor) -> Tensor | None:
    """Each row's setting, numbered from 0. None if all differ, or if there are only a few."""
    settings = numbered(x)
    return settings if _LEAST_SETTINGS <= len(settings.bincount()) < len(x) else None


def discounted(rows: Rows, settings: Tensor | None, correlation: Tensor) -> Rows:
    """Lower the weights of repeats whose noise has this correlation, `[outputs]`."""
    if settings is None:
        return rows
    others = settings.bincount()[settings, None] - 1
    return rows._replace(weights=rows.weights / (1 + others * correlation))


def averaged(rows: Rows, settings: Tensor | None) -> Rows:
    """One row for each setting, with the same posterior."""
    if settings is None:
        return rows
    count = int(settings.max()) + 1
    some_row = settings.new_zeros(count).scatter_reduce(
        0, settings, torch.arange(rows.size), "amax"
    )
    weights, sums = (
        rows.y.new_zeros(count, rows.y.shape[1]).index_add(0, settings, values)
        for values in (rows.weights, rows.weights * rows.y)
    )
    return Rows(rows.x[some_row], sums / weights, weights, rows.groups[some_row])


def reading_noise(rows: Rows, settings: Tensor) -> Tensor:
    """The variance among readings of one setting, `[outputs]`."""
    means = averaged(rows, settings)
    return (rows.weights * (rows.y - means.y[settings]).square()).sum(0) / (rows.size - means.size)


def whole_noise(rows: Rows, settings: Tensor, noise_of_means: Tensor) -> Tensor:
    """One reading's noise variance, from that which tuning found in the settings' means."""
    within, counts = reading_noise(rows, settings), settings.bincount()
    dilution = counts.reciprocal().mean()
    between = noise_of_means - within * dilution
    # Where nothing is left over, both figures estimate the same independent noise.
    pooled = within + (noise_of_means / dilution - within) * len(counts) / rows.size
    return (between + within).where(between > 0, pooled)


class Known:
    """What a repeated setting's own readings say of the next reading there.

    What they have in common is noise to other settings, and known at this one.
    """

    def __init__(self, x: Tensor, rows: Rows, settings: Tensor, correlation: Tensor) -> None:
        means, counts = averaged(rows, settings), settings.bincount()[:, None]
        known = means.x[(repeated := (counts[:, 0] > 1).nonzero()[:, 0])]
        numbers = numbered(torch.cat([known, x.detach()]))[len(known) :]
        place = torch.cat([repeated, repeated.new_tensor([-1])])[numbers.clamp_max(len(known))]
        self._repeated = (place >= 0)[:, None]
        self._means, self._counts = means.take(place), counts[place]
        self._shares = self._counts * correlation / (1 + (self._counts - 1) * correlation)

    def values(self, values: Tensor) -> Tensor:
        """Predictions `[..., len(x), outputs]`, moved towards the readings' mean."""
        return values + self._repeated * self._shares * (self._means.y - values)

    def moments(self, moments: Moments, noise: Tensor | None) -> Moments:
        """Given the readings' `noise`, the variance too is that of one more reading."""
        mean = self.values(moments.mean)
        if noise is None:
            return moments._replace(mean=mean)
        of_mean = noise / self._means.weights
        variance = of_mean + (mean - self._means.y).square()
        noise = (of_mean * self._counts).where(self._repeated, moments.noise)
        return Moments(mean, variance.where(self._repeated, moments.variance), noise)
