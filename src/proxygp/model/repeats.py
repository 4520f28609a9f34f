"""Settings that were measured more than once.

Readings of one setting often agree far better than its samples would. Taken as independent, they
tell the tuner that there is hardly any noise, and the model that it may bend to meet each setting.
"""

import torch
from torch import Tensor

from proxygp.rows import Rows

_LEAST_SETTINGS = 10  # with fewer, new rows are further readings of the known ones


def settings_of(x: Tensor) -> Tensor | None:
    """Each row's setting, numbered from 0. None if all differ, or if there are only a few."""
    numbers: dict[bytes, int] = {}
    settings = [numbers.setdefault(row.tobytes(), len(numbers)) for row in (x + 0.0).numpy()]
    return torch.tensor(settings) if _LEAST_SETTINGS <= len(numbers) < len(x) else None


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


def split_noise(rows: Rows, settings: Tensor, noise_of_means: Tensor) -> tuple[Tensor, Tensor]:
    """One reading's noise variance, and the share of it that is common to its setting."""
    means, counts = averaged(rows, settings), settings.bincount()
    repeats = rows.size - means.size
    within = (rows.weights * (rows.y - means.y[settings]).square()).sum(0) / repeats
    dilution = counts.reciprocal().mean()
    between = noise_of_means - within * dilution
    # Where nothing is left over, both figures estimate the same independent noise.
    pooled = (repeats * within + means.size * noise_of_means / dilution) / rows.size
    noise = (between + within).where(between > 0, pooled)
    return noise, between.clamp_min(0) / noise


def with_own_effects(
    values: Tensor, x: Tensor, rows: Rows, settings: Tensor, correlation: Tensor
) -> Tensor:
    """Move predictions `[..., len(x), outputs]` at repeated settings towards those readings' mean.

    What a setting's readings have in common is noise to its neighbours, and known at the setting.
    """
    means, counts = averaged(rows, settings), settings.bincount()[:, None]
    places = {_key(means.x[i]): i for i in (counts[:, 0] > 1).nonzero()[:, 0].tolist()}
    place = torch.tensor([places.get(_key(point), -1) for point in x])
    shares = (counts * correlation / (1 + (counts - 1) * correlation))[place]
    return values + (place >= 0)[:, None] * shares * (means.y[place] - values)


def _key(point: Tensor) -> bytes:
    return (point.numpy() + 0.0).tobytes()  # adding 0 turns −0 into 0
