"""Regression, as a scikit-learn estimator."""

from typing import Any

import torch
from sklearn.base import MultiOutputMixin, RegressorMixin
from torch import Tensor

from proxygp import checks
from proxygp.errors import InputError
from proxygp.estimators import arrays
from proxygp.estimators.base import Array, Estimator
from proxygp.model.tuning import refuse_reordering
from proxygp.proxy.gp import ProxyGP
from proxygp.rows import sample_rows
from proxygp.settings import described

PROXY_ROWS = 2000


class Regressor(MultiOutputMixin, RegressorMixin, Estimator):
    __doc__ = f"""Predicts one target or many, under a prior tuned through its proxy GP.

{described()}
After fitting, `prior_` holds what `prior.json` would.
"""
    kind = "model"

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The mean in y's units and, if asked, a standard deviation that includes the noise."""
        x = self.inputs(X)
        mean, variance, noise = self.model_.moments(x)
        if not return_std:
            return self._output(mean)
        return self._output(mean), self._output((variance + noise).sqrt())

    def predict_members(self, X: Any) -> Array:
        """`members` sample paths, `[members, rows]` or `[members, rows, targets]`."""
        x = self.inputs(X)
        return self._output(self.model_.draws(x, self.model_.settings.members))

    def sample(self, X: Any, draws: int = 100, seed: int = 0) -> Array:
        """`[draws, rows]` without noise. The seed fixes the functions, whatever `X`."""
        x = self.inputs(X)
        checks.whole_number("draws", draws)
        checks.whole_number("seed", seed, 0, checks.MAX_SEED)
        return self._output(self.model_.draws(x, draws, seed))

    def predict_proxy(self, X: Any) -> tuple[Array, Array]:
        """The proxy GP's mean and standard deviation, given at most 2000 of the rows."""
        x, model = self.inputs(X), self.model_
        rows = model.scaled_rows()
        rows = rows.take(sample_rows(rows.size, PROXY_ROWS, model.settings.seed))
        posteriors = [
            ProxyGP(model.posterior.architecture, prior, rows.x, y).predict(model.x_scaler.apply(x))
            for prior, y in zip(model.priors(), rows.y.mT, strict=True)
        ]
        mean, std = (torch.stack(part, -1) for part in zip(*posteriors, strict=True))
        return self._output(model.y_scaler.undo(mean)), self._output(std * model.y_scaler.scale)

    def state(self) -> dict[str, Any]:
        return super().state() | {"flat_target": self._flat_target}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._flat_target = state["flat_target"]

    def _first_targets(self, y: Any, values: Tensor) -> tuple[Tensor, list[str]]:
        self._flat_target, values = values.dim() == 1, values.reshape(len(values), -1)
        return values, arrays.target_names(y, values.shape[1])

    def _more_targets(self, y: Any, values: Tensor) -> Tensor:
        values, names = values.reshape(len(values), -1), self.model_.targets
        if values.shape[1] != len(names):
            raise InputError(f"y has {values.shape[1]} targets; the model has {len(names)}.")
        refuse_reordering("y's columns", names, arrays.target_names(y, len(names)))
        return values

    def _output(self, values: Tensor) -> Array:
        return (values[..., 0] if self._flat_target else values).contiguous().numpy()
