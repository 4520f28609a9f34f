"""The usual baseline: networks with Gaussian heads, from random starts and with no tuned prior."""

from collections.abc import Sequence

import torch
from torch import Tensor

from proxygp.errors import SettingError
from proxygp.posteriors.ensembles import adam
from proxygp.posteriors.ensembles.adam import Problem, log_variance
from proxygp.posteriors.ensembles.batch import Networks
from proxygp.posteriors.ensembles.ensemble import Ensemble, Layout
from proxygp.posteriors.folds import assign_folds
from proxygp.priors.architecture import Architecture
from proxygp.proxy.gp import Prior
from proxygp.rows import Rows
from proxygp.settings import Settings

_WEIGHT_DECAY = 0.003
_RAW_SIZES = 1e-3, 100.0  # what the initial weights and the bounds on the noise can serve
_VALIDATION_FOLDS = 20
_LEAST_VALIDATION_ROWS, _MOST_VALIDATION_ROWS = 2, 1000


class DeepEnsemble(Ensemble):
    """Each member is one network, with a head for each output's mean and for its log variance.

    Each sets aside its own twentieth of the rows. The ensemble is kept as it stood when it
    predicted those best.
    """

    name = "deep_ensemble"
    uses_tuned_prior = False

    def __init__(self, settings: Settings, architecture: Architecture, outputs: int) -> None:
        layers = Architecture(architecture.expression, architecture.input_dim, output_bias=True)
        layout = Layout(layers, groups=1, heads=2 * outputs, copies=adam.COPIES)
        super().__init__(settings, architecture, outputs, layout)

    def _head_priors(self, priors: Sequence[Prior]) -> Sequence[Prior]:
        """The initial weights suit standardised data, unless the expression gives a variance."""
        layers = self.layout.architecture
        standard = torch.tensor([[-1.0], [1.0]], dtype=torch.float64).expand(2, layers.input_dim)
        usual = layers.typical_values(standard, target_variance=1.0)
        usual = {key: value for key, value in usual.items() if not layers.settings[key].given}
        return [Prior(priors[0].values | usual, priors[0].noise)] * self.layout.heads

    def _train(
        self, networks: Networks, start: Tensor, rows: Rows, priors: Sequence[Prior], seen: Tensor
    ) -> tuple[Tensor, int]:
        self._refuse_raw_scales(rows)
        x, y, weights = (a.to(start) for a in (rows.x, rows.y.mT, rows.weights.mT))
        checked, settings = self._validation_rows(rows, seen), self.settings
        trust = weights[:, None] * seen.scatter(1, checked, False).to(start)
        problem, checked = Problem(networks, x, y, trust, decay=_WEIGHT_DECAY), checked.to(x.device)

        def validation_error(whitened: Tensor) -> Tensor:
            """For each member, that of its copy of the ensemble: its own would be too noisy."""
            means = networks.predict(x[checked].mT, networks.unwhitened(whitened))[: self.outputs]
            squares = (means - y[:, checked]).square() * weights[:, checked]
            totals = squares.unflatten(1, (-1, settings.members)).sum((2, 3))
            return totals.clamp_min(1e-30).log().sum(0).repeat_interleave(settings.members)

        best, least = torch.full_like(start, torch.nan), start.new_full(seen.shape[:1], torch.inf)
        for latest in adam.train(problem, start, steps=settings.max_steps, seed=settings.seed):
            error = validation_error(latest)
            better = error <= least  # with no validation rows, the last is the best
            best, least = latest.where(better[:, None], best), error.where(better, least)
        return best, settings.max_steps

    def _noise(self, heads: Tensor, priors: Sequence[Prior]) -> Tensor:
        return log_variance(heads[self.outputs :]).exp().mean(1)

    def _refuse_raw_scales(self, rows: Rows) -> None:
        """No tuned prior follows the data's scale here."""
        for name, columns in (("inputs", rows.x), ("targets", rows.y)):
            size = float(columns.square().mean(0).sqrt().max())
            if size and not (self.settings.standardize or _RAW_SIZES[0] <= size <= _RAW_SIZES[1]):
                raise SettingError(
                    "standardize",
                    f" must be on for a deep ensemble whose {name} are of size {size:.2g}. Its "
                    "weights start at a scale that suits sizes near 1.",
                )

    def _validation_rows(self, rows: Rows, seen: Tensor) -> Tensor:
        """`[members, count]`. A member's rows stay its own as more arrive, as warm starts need."""
        folds = assign_folds(rows, _VALIDATION_FOLDS, self.settings.seed + 1)
        own = torch.arange(len(seen)) % self.settings.members % _VALIDATION_FOLDS
        eligible = (folds == own[:, None]) & seen
        count = min(int(eligible.sum(1).min()), _MOST_VALIDATION_ROWS)
        count *= count >= _LEAST_VALIDATION_ROWS
        return eligible.int().argsort(dim=1, descending=True, stable=True)[:, :count]
