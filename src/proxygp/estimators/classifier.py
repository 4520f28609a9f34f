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
from proxygp.priors.modules import Form, ModuleArchitecture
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

    def partial_fit(  # type: ignore[override]  # the order is scikit-learn's
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, groups: Any = None
    ) -> Self:
        """Add rows. In the first call, `classes` may list labels that only later rows will have."""
        if classes is not None and not self.__sklearn_is_fitted__():
            return self._fit_afresh(X, y, sample_weight, groups, classes_=np.unique(classes))
        if classes is not None and not np.isin(classes, self.classes_).all():
            raise InputError(f"classes must be among the first call's: {self.classes_.tolist()}.")
        return super().partial_fit(X, y, sample_weight, groups)

    @standard_defaults()
    def predict_proba(self, X: Any) -> Array:
        """`[rows, classes]`, in the order of `classes_`."""
        _, moments = self.moments(X)
        return self._link.probabilities(moments).numpy()

    def predict(self, X: Any) -> NDArray[Any]:
        likeliest = self.predict_proba(X).argmax(1)  # first, since it checks for a fit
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
        if self._given_module() is not None and settings.posterior == Classifier.posterior:
            settings.posterior = "anchored"
        return settings

    def _batch(self, x: Tensor, y: Any, sample_weight: Any, groups: Any) -> Batch:
        if not hasattr(self, "model_"):  # before rows of no weight are left out
            labels = arrays.targets(self, y, x)
            try:
                check_classification_targets(labels)
                self.classes_ = getattr(self, "classes_", np.unique(labels))
            except (TypeError, ValueError) as error:
                raise InputError(f"y must hold labels of one type: {error}") from None
        return super()._batch(x, y, sample_weight, groups)

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self.classes_, self._link = np.array(*state["classes"]), SoftmaxLink(*state["link"])

    def _first_targets(self, y: Any, values: Any, form: Form) -> tuple[Tensor, list[str]]:
        if self.likelihood not in ("gaussian", "auto"):
            raise InputError(f"likelihood={self.likelihood} is for numbers. Leave it out.")
        if not 2 <= len(self.classes_) <= MAX_CLASSES:
            raise InputError(
                f"y has {len(self.classes_)} class(es), and must have from 2 to {MAX_CLASSES}. Add "
                "rows of another class, or merge rare ones."
            )
        (name,) = arrays.target_names(y, 1)
        targets = self._indicators(values)
        if len(self.classes_) == 2 and not self._has_two_outputs(form):
            targets = targets[:, 1:]
        return targets, [f"{name}={label}" for label in self.classes_[-targets.shape[1] :]]

    def _has_two_outputs(self, form: Form) -> bool:
        """Two classes need one indicator, but a module that is already built may have two."""
        if not isinstance(module := self._given_module(), torch.nn.Module):
            return False
        return ModuleArchitecture(module, self._gaps.width, form).outputs == 2

    def _more_targets(self, y: Any, values: Any) -> Tensor:
        return self._indicators(values)[:, -len(self.model_.targets) :]

    def _indicators(self, values: Any) -> Tensor:
        places = {label: place for place, label in enumerate(self.classes_.tolist())}
        if unknown := [label for label in values.tolist() if label not in places]:
            raise InputError(
                f"y has the new label {unknown[0]!r}. Call fit again, or list every label in "
                "classes= at the first partial_fit."
            )
        return torch.eye(len(places)).double()[[places[a] for a in values.tolist()]]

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
