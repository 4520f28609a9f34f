"""What `calibrate` does: fit each likelihood to the rows of held-out folds."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from torch import Tensor

from proxygp.likelihoods import Likelihood
from proxygp.model import small_samples
from proxygp.model.likelihood_choice import Kinds, best_likelihood
from proxygp.posteriors.folds import calibration_folds
from proxygp.proxy.gp import Prior
from proxygp.rows import Rows

if TYPE_CHECKING:
    from proxygp.model.model import Model


def calibrated(
    model: "Model", rows: Rows, priors: Sequence[Prior], kinds: Sequence[Kinds], optimism: Tensor
) -> list[Likelihood] | None:
    """For a model just conditioned on `rows` and `priors`. None if nothing is held out."""
    assert model.tuning is not None
    if not model.settings.calibrate or (folds := calibration_folds(rows, model.settings)) is None:
        return None
    held = model.given_rows().take(folds >= 0)
    moments = model.y_scaler.undo_moments(model.posterior.held_out(rows, priors, folds))
    moments = moments._replace(noise=moments.noise / held.weights)
    # Rows that tuning never saw are not flattered by it.
    doubt = 1 + (optimism - 1) * model.tuning.rows / rows.size
    doubt *= small_samples.estimation_factor(len(held.groups.unique()), len(model.inputs))
    likelihoods = []
    for i, own in enumerate(model.likelihoods):
        alike = [kind for kind in kinds[i] if kind.latent is own.latent]
        best = best_likelihood(alike, held.x, held.y[:, i], moments.output(i))
        likelihoods.append(best.widened(float(doubt[i])))
    return likelihoods
