"""What a model's proxy GP would predict, to show what the transfer gained or lost."""

from collections.abc import Callable

from torch import Tensor

from proxygp.model.model import Model
from proxygp.proxy.gp import ProxyGP
from proxygp.rows import Moments, sample_rows

PROXY_ROWS = 2000


def proxy_moments(model: Model) -> Callable[[Tensor], Moments]:
    """In place of `model.moments`: the exact, uncalibrated GP on at most `PROXY_ROWS` rows."""
    rows = model.scaled_rows()
    x, y, weights, _ = rows.take(sample_rows(rows.size, PROXY_ROWS, model.settings.seed))

    def moments(points: Tensor) -> Moments:
        scaled, parts = model.x_scaler.apply(points), []
        for i, (prior, own) in enumerate(zip(model.priors(), model.likelihoods, strict=True)):
            gp = ProxyGP(model.posterior.architecture, prior, x, y[:, i], weights[:, i])
            latent = model.y_scaler.column(i).undo_moments(gp.moments(scaled))
            parts.append(own.uncalibrated().calibrated(scaled, latent))
        return Moments.stacked(parts)

    return moments
