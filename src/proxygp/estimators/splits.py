"""Which rows are held out, so that a score is that of rows unlike those seen."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from proxygp.errors import InputError
from proxygp.rows import numbered
from proxygp.runtime import stream_seed

_LEAST_TRAINING_ROWS = 2

Numbers = NDArray[np.intp]


class Split(NamedTuple):
    """Inputs and targets, to train on and held out."""

    train: tuple[pd.DataFrame, pd.DataFrame]
    test: tuple[pd.DataFrame, pd.DataFrame]


def hold_out(
    x: pd.DataFrame,
    y: pd.DataFrame,
    fraction: float,
    seed: int,
    *,
    groups: ArrayLike | None = None,
    times: ArrayLike | None = None,
) -> Split:
    """Hold out about this share of the rows: the latest by `times`, or else random ones.

    Rows with the same inputs, group or time stay on one side. A random split leaves every label of
    a target to train on.
    """
    order = np.random.default_rng(stream_seed(seed, "test")).permutation(len(x))
    late = -order.argsort() if times is None else pd.Series(times).fillna(-np.inf).to_numpy()
    for units in _ways_to_bind(x, groups, fraction):
        start = pd.Series(late, dtype=float).groupby(units).transform("min")
        if times is None and isinstance(y.dtypes.iloc[0], pd.CategoricalDtype):
            first = start.groupby(y.iloc[:, 0].to_numpy()).idxmin().to_numpy()
            start[np.isin(units, units[first])] = -np.inf
        cuts, sizes = np.unique(start, return_counts=True)
        before = sizes.cumsum() - sizes
        if (allowed := before >= _LEAST_TRAINING_ROWS).any():
            misses = np.abs(len(x) - before - round(fraction * len(x)))
            held = start.to_numpy() >= cuts[allowed][misses[allowed].argmin()]
            order = order if times is None else late.argsort(kind="stable")
            parts = (order[~held[order]], order[held[order]])
            return Split(*((x.iloc[rows], y.iloc[rows]) for rows in parts))
    raise InputError(
        "No rows can be held out: nearly all share one group or date, or have a label of their "
        "own. Add rows, or set split=random."
    )


def settings_of(x: pd.DataFrame) -> Numbers:
    """A number for each row, the same where the inputs are."""
    return numbered(torch.tensor(x.to_numpy(float))).numpy()


def _ways_to_bind(x: pd.DataFrame, groups: ArrayLike | None, fraction: float) -> list[Numbers]:
    """Numbers that are the same for rows which stay together, the strictest first."""
    settings = settings_of(x)
    if groups is None:
        return [settings, np.arange(len(x))]
    own = pd.factorize(np.asarray(groups))[0]
    links = coo_array((np.ones(len(x)), (own, len(x) + settings)), shape=(2 * len(x),) * 2)
    joined = connected_components(links, directed=False)[1][own]
    # Where the batches all run the same settings, those would bind the whole table.
    return [joined, own] if np.bincount(joined).max() <= (1 - fraction) * len(x) else [own]
