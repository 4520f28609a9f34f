"""What the estimators share: checked inputs, fits that leave no half state, and files."""

import copy
from dataclasses import asdict
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from proxygp.errors import InputError
from proxygp.estimators import arrays
from proxygp.model.model import Model
from proxygp.priors.architecture import Architecture
from proxygp.runtime import resolve_device
from proxygp.settings import Settings
from proxygp.storage import PathLike, read_state, write_state

Array = NDArray[np.float64]


class Estimator(BaseEstimator, Settings):
    """Its parameters are the fields of `Settings`. A subclass says what its targets are."""

    kind: ClassVar[str]  # of its files
    model_: Model
    # `proxygp fit` notes here how a file's columns became numbers.
    columns_: dict[str, Any] | None

    def fit(self, X: Any, y: Any) -> Self:
        """Start afresh on inputs `[rows, inputs]` and their targets."""
        # Built aside, so that an error or an interrupt leaves any earlier fit as it was.
        fresh = type(self)(**self.get_params())
        fresh._start(X, y)
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update(vars(fresh))
        return self

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Add rows, and continue from the present fit on all rows seen so far."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y)
        grown = copy.copy(self)  # through `__getstate__`, so it has a model of its own
        grown.model_.change_settings(self)
        x, targets = arrays.inputs_and_targets(grown, X, y, reset=False)
        grown.model_.learn(x, grown._more_targets(y, targets))
        self.__dict__.update(vars(grown))
        return self

    @property
    def prior_(self) -> dict[str, Any]:
        """What `prior.json` holds."""
        assert self.model_.tuning is not None
        return self.model_.tuning.report()

    @property
    def n_iter_(self) -> int:
        return self.model_.posterior.steps

    def inputs(self, X: Any) -> Tensor:
        """`X` as the model's checked inputs."""
        check_is_fitted(self)
        return arrays.inputs(self, X)

    def save(self, path: PathLike) -> None:
        """Write one self-contained file. It holds the training rows, for `partial_fit`."""
        write_state(path, self.kind, self.state())

    @classmethod
    def load(cls, path: PathLike, device: str = "auto") -> Self:
        return cls.from_state(read_state(path, cls.kind), device)

    def state(self) -> dict[str, Any]:
        check_is_fitted(self)
        named = hasattr(self, "feature_names_in_")
        return {"model": self.model_.state(), "named_inputs": named, "columns": self.columns_}

    @classmethod
    def from_state(cls, state: dict[str, Any], device: str = "auto") -> Self:
        try:
            model = Model.from_state(state["model"], device)
            estimator = cls(**asdict(model.settings))
            estimator.model_ = model
            estimator._restore(state)
        except (KeyError, TypeError) as error:
            raise InputError(f"The saved model is incomplete ({error}). Save it again.") from None
        return estimator

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds no tensor of a GPU, so that it opens on any machine."""
        state = dict(super().__getstate__())
        return state | {"model_": self.model_.state()} if "model_" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "model_" in state:
            device = state["model_"]["settings"]["device"]
            try:
                resolve_device(device)
            except InputError:
                device, state = "cpu", state | {"device": "cpu"}
            state = state | {"model_": Model.from_state(state["model_"], device)}
        super().__setstate__(state)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _start(self, X: Any, y: Any) -> None:
        x, targets = arrays.inputs_and_targets(self, X, y, reset=True)
        if isinstance(self.kernel, Architecture) and self.kernel.input_dim != x.shape[1]:
            raise InputError(
                f"kernel has input_dim={self.kernel.input_dim}, and X has {x.shape[1]}."
            )
        unnamed = (f"x{i}" for i in range(x.shape[1]))
        inputs = [str(name) for name in getattr(self, "feature_names_in_", unnamed)]
        targets, names = self._first_targets(y, targets)
        self.model_, self.columns_ = Model(self, inputs, names), None
        self.model_.learn(x, targets)

    def _restore(self, state: dict[str, Any]) -> None:
        self.columns_, self.n_features_in_ = state["columns"], len(self.model_.inputs)
        if state["named_inputs"]:
            self.feature_names_in_ = np.array(self.model_.inputs, dtype=object)

    def _first_targets(self, y: Any, values: Tensor) -> tuple[Tensor, list[str]]:
        """The model's targets `[rows, targets]`, and their names."""
        raise NotImplementedError

    def _more_targets(self, y: Any, values: Tensor) -> Tensor:
        raise NotImplementedError
