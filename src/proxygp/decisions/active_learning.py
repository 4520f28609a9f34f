"""Which rows would teach a model the most, and a replay of that on rows whose labels are known.

A GP's variance after a measurement is known before the measurement is made. Rows are picked one at
a time, each to remove the most variance from the candidates as a whole. A pick explains its
neighbours away, so a batch spreads out.
"""

import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.base import clone
from torch import Tensor

from proxygp import checks
from proxygp.decisions.optimizer import MAX_COUNT
from proxygp.estimators.datasets import Split
from proxygp.estimators.evaluation import forecasts
from proxygp.estimators.regressor import Regressor
from proxygp.model.model import Model
from proxygp.proxy.tuning import target_variance
from proxygp.rows import sample_rows
from proxygp.runtime import stream_seed

_SHORTLIST = 2000
STRATEGIES = ("active", "random")


def most_informative(model: Model, x: Tensor, count: int) -> NDArray[np.int64]:
    """The positions of `count` of the candidates `x`, the most informative first."""
    checks.whole_number("count", count, 1, min(len(x), MAX_COUNT))
    posterior, x, targets = model.posterior, model.x_scaler.apply(x), model.scaled_rows().y
    weights = 1 / torch.tensor([target_variance(column) for column in targets.mT]).double()

    distinct = torch.from_numpy(np.sort(np.unique(x.numpy(), axis=0, return_index=True)[1]))
    if len(distinct) < count:
        distinct = torch.arange(len(x))
    # A large pool is cut to a random sample, which stands for the whole, and its least known rows.
    size = max(count, int(_SHORTLIST / math.sqrt(math.ceil(len(weights) / 4))))
    shortlist = reference = distinct
    if len(distinct) > size:
        variances = posterior.moments(x[distinct]).variance
        sample = sample_rows(len(distinct), size // 2, model.settings.seed + len(targets))
        scores = (variances @ weights).index_fill(0, sample, -math.inf)
        reference = distinct[sample]
        shortlist = torch.cat([reference, distinct[scores.topk(size - len(sample)).indices]])
    noise = posterior.moments(x[shortlist]).noise.mT
    picks = _greedy(
        posterior.design_covariance(x[shortlist]), noise, weights, len(reference), count
    )
    return shortlist[picks].numpy()


def _greedy(
    covariance: Tensor, noise: Tensor, weights: Tensor, references: int, count: int
) -> list[int]:
    """Condition `[outputs, rows, rows]` on one row after another."""
    picks: list[int] = []
    for _ in range(count):
        spread = covariance.diagonal(dim1=1, dim2=2).clamp_min(0) + noise
        gains = weights.to(spread) @ (covariance[..., :references].norm(dim=-1).square() / spread)
        gains = gains.nan_to_num(0)
        gains[picks] = -1
        picks.append(best := int(gains.argmax()))
        column = covariance[:, best, :, None] / spread[:, best, None, None].sqrt()
        covariance.baddbmm_(column, column.mT, alpha=-1)
    return picks


def simulate(
    template: Regressor, split: Split, *, initial: int, count: int, rounds: int
) -> Iterator[list[dict[str, Any]]]:
    """Each round's held-out scores. Both strategies continue from one model of the first rows."""
    x, y = split.train
    order = np.random.default_rng(stream_seed(template.seed, "labels")).permutation(len(x))
    first = clone(template).fit(x.iloc[order[:initial]], y.iloc[order[:initial]])
    models = {strategy: copy.deepcopy(first) for strategy in STRATEGIES}
    pools = dict.fromkeys(STRATEGIES, order[initial:])
    for number in range(rounds + 1):
        rows = []
        for strategy, model in models.items():
            if number > 0:
                pool, picks = pools[strategy], np.arange(count)  # the pool is in random order
                if strategy == "active":
                    picks = most_informative(model.model_, model.inputs(x.iloc[pool]), count)
                model.partial_fit(x.iloc[pool[picks]], y.iloc[pool[picks]])
                pools[strategy] = np.delete(pool, picks)
            results = forecasts(model, *split.test).items()
            where = {"round": number, "labels": initial + number * count, "strategy": strategy}
            rows += [where | {"target": target} | own.scores() for target, own in results]
        yield rows


def labels_to_match(rounds: pd.DataFrame) -> int | None:
    """The labels from which active learning stays at or below random acquisition's final RMSE.

    `rounds` is of one target. Several seeds' curves are averaged first. The start is shared, so
    where it is already that good there is nothing to match.
    """
    curves = rounds.pivot_table("rmse", "labels", "strategy")
    good = curves["active"] <= curves["random"].iloc[-1]
    matched = curves.index[good[::-1].cummin()[::-1]]
    return int(matched[0]) if len(matched) and not good.iloc[0] else None


def outcome(rounds: pd.DataFrame, held_out: pd.Series) -> str:
    """What one run shows of one target, whose held-out values are given."""
    random = rounds.pivot_table("rmse", "labels", "strategy")["random"]
    start, end = random.iloc[0], random.iloc[-1]
    ending = f"random acquisition ended at RMSE {end:.4g} with {random.index[-1]} labels"
    error = end / np.sqrt(2 * len(held_out))  # the standard error of an RMSE
    if end > held_out.std(ddof=0) - error:
        return f"{ending}, no better than guessing the mean. There is no saving to measure."
    if end > start - error:
        return f"{ending}, no better than the shared start. There is no saving to measure."
    if (labels := labels_to_match(rounds)) is None:
        return f"{ending}. Active learning ended worse."
    if labels >= (sooner := random.index[random <= end][0]):
        return f"{ending}. Active learning saved nothing: random picks were there by {sooner}."
    return f"{ending}. Active learning reached it with {labels}."
