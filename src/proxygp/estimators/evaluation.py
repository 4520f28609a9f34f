"""How well a model predicts rows that it has not seen, and which inputs it relies on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from proxygp.estimators.base import Array
from proxygp.estimators.metrics import score
from proxygp.estimators.regressor import Regressor
from proxygp.runtime import stream_seed

_RELEVANCE_ROWS = 1000


class Split(NamedTuple):
    """Inputs and targets, to train on and held out."""

    train: tuple[pd.DataFrame, pd.DataFrame]
    test: tuple[pd.DataFrame, pd.DataFrame]


def hold_out(x: pd.DataFrame, y: pd.DataFrame, fraction: float, seed: int) -> Split:
    """Hold out a random share of the rows: at least one, and never the last two."""
    order = np.random.default_rng(stream_seed(seed, "test")).permutation(len(x))
    held = min(max(1, round(fraction * len(x))), len(x) - 2)
    return Split(*((x.iloc[rows], y.iloc[rows]) for rows in (order[held:], order[:held])))


def scores_by_target(y: pd.DataFrame, mean: Array, std: Array) -> dict[str, dict[str, float]]:
    return {name: score(y[name], mean[:, i], std[:, i]) for i, name in enumerate(y.columns)}


def relevance(model: Regressor, x: pd.DataFrame, sources: Sequence[str]) -> pd.DataFrame:
    """The RMS change in each prediction when one source column is shuffled: `[sources, targets]`.

    Unlike a tuned variance, this means the same for every architecture and prior.
    """
    generator = np.random.default_rng(stream_seed(model.seed, "relevance"))
    rows, donors = (
        x.iloc[generator.integers(len(x), size=_RELEVANCE_ROWS)].to_numpy() for _ in range(2)
    )

    def predict(values: Array) -> Array:
        return np.asarray(model.predict(pd.DataFrame(values, columns=x.columns)))

    before, names = predict(rows), np.array(sources)
    changes = {
        source: np.sqrt(
            np.mean((predict(np.where(names == source, donors, rows)) - before) ** 2, 0)
        )
        for source in dict.fromkeys(sources)
    }
    return pd.DataFrame(changes).T
