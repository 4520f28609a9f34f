"""Classification, as a scikit-learn estimator."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from torch import Tensor

from proxygp.errors import InputError
from proxygp.estimators import arrays
from proxygp.estimators.base import Array, Batch, Estimator
from proxygp.likelihoods.labels import SoftmaxLink
from proxygp.model.label_kernel import KERNELS, label_kernel
from proxygp.model.tuning import is_auto
from proxygp.posteriors.folds import calibration_folds
from proxygp.rows import Rows
from proxygp.runtime import plain_autograd, standard_defaults
from proxygp.settings import Settings, described

MAX_CLASSES = 100


@dataclass(repr=False, eq=False)
class Classifier(ClassifierMixin, Estimator):
    __doc__ = f"""Regresses on an indicator of each class, and maps the results to probabilities.

The map is fitted to held-out rows. By default all classes share one GP prior, and held-out rows
also decide whether it has a length for each input.

{described()}"""
    kind = "classifier"

    kernel: Any = "auto"
    _: KW_ONLY
    posterior: str = "gp"
    shared: bool = True
    hyperprior_slack: float = 1.0
    noise_floor: float = 0.2  # or the prior would spend itself on the steps between classes

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """The parameters whose defaults differ from the regressor's."""
        return {k: v for k, v in cls().get_params().items() if v != getattr(Settings, k)}

    def partial_fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, classes: Any = None
    ) -> Self:
        """Add rows. In the first call, `classes` may list labels that only later rows will have."""
        if self.__sklearn_is_fitted__() or classes is None:
            return super().partial_fit(X, y, sample_weight, groups)
        fresh = type(self)(**self.get_params())
        fresh.classes_ = np.unique(classes)
        with standard_defaults():
            fresh._start(X, y, sample_weight, groups)
        self.__dict__.update(vars(fresh))
        return self

    @standard_defaults()
    def predict_proba(self, X: Any) -> Array:
        """`[rows, classes]`, in the order of `classes_`."""
        _, moments = self.moments(X)
        return self._link.probabilities(moments).numpy()

    def predict(self, X: Any) -> NDArray[Any]:
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]

    def state(self) -> dict[str, Any]:
        state = super().state()
        labels = self.classes_.astype(str) if self.classes_.dtype.kind in "Mm" else self.classes_
        classes = [a.item() if isinstance(a, np.generic) else a for a in labels.tolist()]
        return state | {"classes": (classes, self.classes_.dtype.str), "link": tuple(self._link)}

    def _settings(self) -> Settings:
        settings = super()._settings()
        if settings.kernel == "auto" and settings.prior != "tuned":  # there are no lengths to tune
            settings.kernel = KERNELS[0]
        return settings

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self.classes_, self._link = np.array(*state["classes"]), SoftmaxLink(*state["link"])

    def _first_targets(self, y: Any, values: Any) -> tuple[Tensor, list[str]]:
        if self.likelihood not in ("gaussian", "auto"):
            raise InputError(f"likelihood={self.likelihood} is for numbers. Leave it out.")
        try:
            check_classification_targets(values)
            self.classes_ = getattr(self, "classes_", np.unique(values))
        except (TypeError, ValueError) as error:
            raise InputError(f"y must hold labels of one type: {error}") from None
        if not 2 <= len(self.classes_) <= MAX_CLASSES:
            raise InputError(
                f"y has {len(self.classes_)} class(es), and must have from 2 to {MAX_CLASSES}. Add "
                "rows of another class, or merge rare ones."
            )
        (name,) = arrays.target_names(y, 1)
        targets = self._more_targets(y, values)
        return targets, [f"{name}={label}" for label in self.classes_[-targets.shape[1] :]]

    def _more_targets(self, y: Any, values: Any) -> Tensor:
        places = {label: place for place, label in enumerate(self.classes_.tolist())}
        if unknown := [label for label in values.tolist() if label not in places]:
            raise InputError(
                f"y has the new label {unknown[0]!r}. Call fit again, or list every label in "
                "classes= at the first partial_fit."
            )
        indicators = torch.eye(len(places)).double()[[places[a] for a in values.tolist()]]
        return indicators[:, 1:] if len(places) == 2 else indicators

    def _learn(self, rows: Batch, targets: Tensor) -> None:
        model = self.model_
        # Indicators have no likelihood to choose, and the link takes the place of calibration.
        wanted = model.settings
        model.settings = replace(wanted, likelihood="gaussian", calibrate=False)
        if is_auto(wanted.kernel):
            x = self._gaps.filled(rows.x, rows.x)
            model.settings.kernel = self._kernel(Rows.of(x, targets, rows.weights, rows.groups))
        super()._learn(rows, targets)
        model.settings = wanted
        known, self._link = model.scaled_rows(), SoftmaxLink()
        if wanted.calibrate and (folds := calibration_folds(known, wanted)) is not None:
            with plain_autograd():
                held_out = model.posterior.held_out(known, model.priors(), folds)
            held = folds >= 0
            moments = model.y_scaler.undo_moments(held_out)
            self._link = SoftmaxLink.fit(moments, model.y[held], known.weights[held].mean(1))

    def _kernel(self, rows: Rows) -> str:
        model = self.model_
        if (tuning := model.tuning or model.given_tuning) is not None:
            return tuning.kernel
        return label_kernel(model.settings, rows, model.inputs, model.targets)
