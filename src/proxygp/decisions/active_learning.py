"""Active learning, simulated on rows whose labels are already known."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from proxygp.decisions.acquisition import most_informative
from proxygp.estimators.evaluation import held_out_scores
from proxygp.estimators.regressor import Regressor
from proxygp.estimators.splits import Split
from proxygp.runtime import stream_seed

STRATEGIES = ("active", "random")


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
            scores = held_out_scores(model, *split.test)
            where = {"round": number, "labels": initial + number * count, "strategy": strategy}
            rows += [where | {"target": target} | values for target, values in scores.items()]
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
