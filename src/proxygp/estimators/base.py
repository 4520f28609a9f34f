"""What the estimators share: checked inputs, fits that leave no half state, and files."""

import copy
from dataclasses import asdict, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from proxygp.errors import InputError
from proxygp.estimators import arrays
from proxygp.estimators.gaps import Gaps, MomentsAt
from proxygp.model.prior_file import inputs_in_prior_file
from proxygp.model.table_model import TableModel
from proxygp.priors.architecture import Architecture
from proxygp.priors.modules import TABLE, Form
from proxygp.rows import Moments
from proxygp.runtime import resolve_device, standard_defaults
from proxygp.settings import DECLARED, Settings
from proxygp.storage import PathLike, read_state, write_state
from proxygp.tables import Encoding

Array = NDArray[np.float64]


class Batch(NamedTuple):
    """The rows of one call that have any weight."""

    x: Tensor  # with NaN at gaps
    y: Any  # as the user gave it, with its names
    values: Any  # y, checked: a float64 tensor or, for a classifier, a flat array of labels
    weights: Tensor | None
    groups: Tensor | None


class Estimator(BaseEstimator, Settings):
    """Its parameters are the fields of `Settings`. A subclass says what its targets are."""

    kind: ClassVar[str]  # of its files
    model_: TableModel
    # How a frame's columns became numbers, or a file's under `proxygp fit`.
    columns_: dict[str, Any] | None
    _gaps: Gaps
    _group_labels: list[str]
    _weight_unit: float

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Start afresh on inputs `[rows, inputs]` and their targets.

        A row's noise variance is divided by its `sample_weight`, and a weight of 0 leaves it out.
        Rows with one label in `groups` stay together in every fold.
        """
        return self._fit_afresh(X, y, sample_weight, groups)

    @standard_defaults()
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Add rows, and continue from the present fit on all rows seen so far."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight, groups)
        grown = copy.copy(self)  # through `__getstate__`, so it has a model of its own
        settings = self._settings()
        if isinstance(settings.random_state, np.random.RandomState):  # `fit` drew from it
            settings.random_state = self.model_.settings.random_state
        grown.model_.change_settings(settings)
        rows = grown._batch(grown._encoded(X), y, sample_weight, groups)
        grown._learn(rows, grown._more_targets(rows.y, rows.values))
        self.__dict__.update(vars(grown))
        return self

    def check_settings(self, inputs: list[str]) -> None:
        """Refuse, before any work, settings that do not suit these inputs."""
        TableModel(replace(self._settings(), prior_file=None), inputs, ["y"])
        inputs_in_prior_file(self.prior_file)

    @property
    @standard_defaults()
    def prior_(self) -> dict[str, Any]:
        """What `prior.json` holds. The prior is for (value − mean) / scale, as in `scaling`."""
        model = self.model_
        assert model.tuning is not None
        scalers = {"inputs": model.x_scaler, "targets": model.y_scaler}
        scaling = {
            k: {"mean": s.mean.tolist(), "scale": s.scale.tolist()} for k, s in scalers.items()
        }
        return model.tuning.report() | {"scaling": scaling}

    @property
    def n_iter_(self) -> int:
        return self.model_.posterior.steps

    @standard_defaults()
    def inputs(self, X: Any) -> Tensor:
        """`X` as the model's inputs: checked, encoded, and with its gaps filled."""
        x = self._encoded(X)
        return self._gaps.filled(x, self.model_.x)

    @standard_defaults()
    def moments(self, X: Any, of: MomentsAt | None = None) -> tuple[Tensor, Moments]:
        """The model's inputs, and its moments or another's there, widened at gaps."""
        x = self._encoded(X)
        return self._gaps.moments(of or self.model_.moments, x, self.model_.x)[:2]

    def save(self, path: PathLike) -> None:
        """Write one self-contained file. It holds the training rows, for `partial_fit`."""
        write_state(path, self.kind, self.state())

    @classmethod
    def load(cls, path: PathLike, device: str = "auto", *, module: Any = None) -> Self:
        """A file holds no code, so a model of your own `module` needs that again."""
        return cls.from_state(read_state(path, cls.kind), device, module)

    def state(self) -> dict[str, Any]:
        check_is_fitted(self)
        return {
            "model": self.model_.state(),
            "named_inputs": hasattr(self, "feature_names_in_"),
            "features": self._features(),
            "gaps": asdict(self._gaps),
            "columns": self.columns_,
            "group_labels": self._group_labels,
            "weight_unit": self._weight_unit,
            "own_parameters": {
                k: v for k, v in self.get_params(False).items() if k not in DECLARED
            },
        }

    @classmethod
    @standard_defaults()
    def from_state(cls, state: dict[str, Any], device: str = "auto", module: Any = None) -> Self:
        try:
            model = TableModel.from_state(state["model"], device, module)
            estimator = cls(**state.get("own_parameters", {}))
            estimator.__dict__.update(vars(model.settings), model_=model)
            estimator._restore(state)
        except (KeyError, TypeError) as error:
            raise InputError(f"The saved model is incomplete ({error}). Save it again.") from None
        return estimator

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds no tensor of a GPU, so that it opens on any machine."""
        state = dict(super().__getstate__())
        if "model_" not in state:
            return state
        return state | {"model_": self.model_.state(), "_module": self.model_.settings.module}

    @standard_defaults()
    def __setstate__(self, state: dict[str, Any]) -> None:
        if "model_" in state:
            device = state["model_"]["settings"]["device"]
            try:
                resolve_device(device)
            except InputError:
                device, state = "cpu", state | {"device": "cpu"}
            module = (state := dict(state)).pop("_module", None)
            state["model_"] = TableModel.from_state(state["model_"], device, module)
        super().__setstate__(state)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _features(self) -> list[str]:
        unnamed = (f"x{i}" for i in range(self.n_features_in_))
        return [str(name) for name in getattr(self, "feature_names_in_", unnamed)]

    def _settings(self) -> Settings:
        return Settings(**{name: getattr(self, name) for name in DECLARED})

    @standard_defaults()
    def _fit_afresh(self, X: Any, y: Any, sample_weight: Any, groups: Any, **known: Any) -> Self:
        """Built aside, so that an error or an interrupt leaves any earlier fit as it was."""
        # A subclass may have parameters of its own, and may keep ours out of its signature.
        fresh = type(self)(**self.get_params(deep=False))
        fresh.__dict__.update({name: getattr(self, name) for name in DECLARED}, **known)
        fresh._start(X, y, sample_weight, groups)
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update(vars(fresh))
        return self

    def _given_module(self) -> Any:
        return self.kernel if callable(self.kernel) else self.module

    def _encoded(self, X: Any) -> Tensor:
        check_is_fitted(self)
        encoding = None if self.columns_ is None else Encoding.from_dict(self.columns_)
        if self.model_.form != TABLE:
            X = arrays.flattened(X, self.model_.form)
        x = arrays.later_inputs(self, X, encoding)
        self.model_.refuse_gaps_in_codes(x)
        return x

    def _start(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> None:
        form = TABLE if self._given_module() is None else arrays.form_of(X)
        x, encoding = arrays.first_inputs(self, X if form == TABLE else arrays.flattened(X, form))
        self.columns_ = None if encoding is None else encoding.to_dict()
        self._group_labels, self._weight_unit = [], 1.0
        rows, width = self._batch(x, y, sample_weight, groups), x.shape[1]
        if isinstance(self.kernel, Architecture) and self.kernel.input_dim != width:
            raise InputError(f"kernel has input_dim={self.kernel.input_dim}, and X has {width}.")
        if rows.x.isnan().all():
            raise InputError("X holds nothing but NaN. Give at least one input with values.")
        features = self._features() if encoding is None else encoding.names
        self._gaps = Gaps.of(rows.x)
        if self._given_module() is not None:  # it has no input to spare for an indicator
            self._gaps.marked = []
        if (known := inputs_in_prior_file(self.prior_file)) is not None:
            self._gaps = self._gaps.as_named(features, known)
        inputs = self._gaps.names(features)
        targets, names = self._first_targets(rows.y, rows.values, form)
        self.model_ = TableModel(self._settings(), inputs, names, form=form)
        if rows.weights is not None and not self._noise_is_given():
            self._weight_unit = float(rows.weights.mean())  # so intervals are an average row's
        self._learn(rows, targets)

    def _batch(self, x: Tensor, y: Any, sample_weight: Any, groups: Any) -> Batch:
        values = arrays.targets(self, y, x)
        if groups is not None:
            groups, self._group_labels = arrays.group_numbers(groups, len(x), self._group_labels)
        if sample_weight is None:
            return Batch(x, y, values, None, groups)
        weights = arrays.weights(sample_weight, len(x))
        kept, parts = weights.nonzero()[:, 0], (x, y, values, weights, groups)
        return Batch._make(part if part is None else arrays.take(part, kept) for part in parts)

    def _learn(self, rows: Batch, targets: Tensor) -> None:
        model, gaps, x = self.model_, self._gaps, rows.x
        model.refuse_gaps_in_codes(x)
        weights = None if rows.weights is None else rows.weights / self._weight_unit
        known = x if model.tuning is None else model.x
        if gaps.any_in(x):
            if model.tuning is None:
                extra = gaps.first_extra_noise(x, targets, model.settings.seed)
            else:
                extra = gaps.extra_noise(model, x, known)
            weights = 1 / (extra + (1 if weights is None else 1 / weights))
        x = gaps.filled(x, known)
        if self._noise_is_given() and rows.groups is None:
            x, targets, weights = _merge_copies(x, targets, weights)
        model.learn(x, targets, weights=weights, groups=rows.groups)

    def _noise_is_given(self) -> bool:
        return self.prior == "default" and not (self.tune_noise or self.calibrate)

    def _restore(self, state: dict[str, Any]) -> None:
        self.columns_, self.n_features_in_ = state["columns"], len(state["features"])
        self._gaps = Gaps(**state["gaps"])
        self._group_labels, self._weight_unit = state["group_labels"], state["weight_unit"]
        if state["named_inputs"]:
            self.feature_names_in_ = np.array(state["features"], dtype=object)

    def _first_targets(self, y: Any, values: Any, form: Form) -> tuple[Tensor, list[str]]:
        """The model's targets `[rows, targets]`, and their names. See `Batch` for the arguments."""
        raise NotImplementedError

    def _more_targets(self, y: Any, values: Any) -> Tensor:
        raise NotImplementedError


def _merge_copies(
    x: Tensor, y: Tensor, weights: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Under a given noise, k copies of a row say exactly what one row of weight k says."""
    distinct, inverse = torch.cat([x, y], 1).unique(dim=0, return_inverse=True)
    weights = torch.ones_like(x[:, 0]) if weights is None else weights
    if len(distinct) == len(x) and (weights == 1).all():
        return x, y, None
    return distinct[:, : x.shape[1]], distinct[:, x.shape[1] :], inverse.bincount(weights)
