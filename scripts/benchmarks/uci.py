"""Test RMSE, NLL, coverage and CPU time on the standard UCI splits, beside CatBoost and NGBoost.

Every method has one setting for all sets, and one thread.
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import Results, mean_and_error, parser
from datasets import UCI_HELP, UCI_SETS, Array, uci_split
from scipy.stats import norm
from threadpoolctl import threadpool_limits

LARGE_SETS = ("kin8nm", "naval", "power", "protein")
# Test NLL from the README of github.com/yaringal/DropoutUncertaintyExps, grid-searched per set.
MC_DROPOUT = {
    **{"boston": 2.40, "concrete": 2.93, "energy": 1.21, "wine": 0.93, "yacht": 1.25},
    **{"kin8nm": -1.14, "naval": -4.45, "power": 2.80, "protein": 2.87},
}

Scorer = Callable[[Array, Array], tuple[Array, Array, Array]]
"""Gives test rows' predicted means, log densities, and whether each is in its 95% interval."""
Method = Callable[[Array, Array, int], Scorer]


def ours(build: Callable[..., Any]) -> Method:
    def fit(x: Array, y: Array, seed: int) -> Scorer:
        model = build(seed=seed).fit(x, y)

        def scorer(x: Array, y: Array) -> tuple[Array, Array, Array]:
            lower, upper = model.predict_quantiles(x, [0.025, 0.975]).T
            return model.predict(x), model.log_density(x, y), (lower <= y) & (y <= upper)

        return scorer

    return fit


def auto() -> Method:
    from proxygp import Regressor

    return ours(Regressor.auto)


def plain() -> Method:
    from proxygp import Regressor

    return ours(Regressor)


def _normal_scores(normal: Any, y: Array) -> tuple[Array, Array, Array]:
    return normal.mean(), normal.logpdf(y), abs(normal.cdf(y) - 0.5) <= 0.475


def catboost() -> Method:
    from catboost import CatBoostRegressor

    def fit(x: Array, y: Array, seed: int) -> Scorer:
        options = {"thread_count": 1, "verbose": 0, "allow_writing_files": False}
        model = CatBoostRegressor(random_seed=seed, **options).fit(x, y)
        return lambda x, y: (model.predict(x), y * np.nan, y * np.nan)  # it gives no intervals

    return fit


def ngboost() -> Method:
    from ngboost import NGBRegressor

    def fit(x: Array, y: Array, seed: int) -> Scorer:
        model = NGBRegressor(random_state=seed, verbose=False).fit(x, y)
        return lambda x, y: _normal_scores(norm(**model.pred_dist(x).params), y)

    return fit


METHODS = {method.__name__: method for method in (auto, plain, catboost, ngboost)}


def measure(method: Method, split: tuple[Array, ...], seed: int) -> dict[str, float]:
    x, y, x_test, y_test = split
    with threadpool_limits(1):
        started = time.process_time()
        scorer = method(x, y, seed)
        seconds = time.process_time() - started
        mean, log_density, covered = scorer(x_test, y_test)
    seen = {row.tobytes() for row in x}
    new = np.array([row.tobytes() not in seen for row in x_test])
    return {
        "rmse": float(np.sqrt(np.mean((mean - y_test) ** 2))),
        "nll": float(-log_density.mean()),
        "coverage": float(covered.mean()),
        "seconds": seconds,
        # Wine repeats rows, which a model can merely look up.
        "new_rows_rmse": float(np.sqrt(np.mean((mean - y_test)[new] ** 2))),
        "new_rows_nll": float(-log_density[new].mean()),
    }


def measure_split(directory: Path, key: dict[str, Any]) -> dict[str, float]:
    data = uci_split(directory, key["set"], key["split"])
    return measure(METHODS[key["method"]](), data, 10 + key["split"])


def main() -> None:
    arguments = parser(__doc__, "uci")
    arguments.add_argument("directory", type=Path, help=UCI_HELP)
    arguments.add_argument("--sets", nargs="+", choices=list(UCI_SETS), default=list(UCI_SETS))
    arguments.add_argument("--methods", nargs="+", choices=list(METHODS), default=list(METHODS))
    arguments.add_argument("--splits", type=int, default=20)
    arguments.add_argument("--workers", type=int, default=2)
    options = arguments.parse_args()
    results = Results(options.output)
    keys = [
        {"set": name, "split": split, "method": method}
        for split in range(options.splits)
        for name in options.sets
        for method in options.methods
        if split < 3 or name not in LARGE_SETS
    ]
    results.complete(keys, partial(measure_split, options.directory), options.workers)
    groups = results.table().drop(columns="split").groupby(["set", "method"])
    summary = groups.agg(mean_and_error).assign(splits=groups.size())
    print(summary.join(pd.Series(MC_DROPOUT, name="mc_dropout_nll"), on="set").to_string())


if __name__ == "__main__":
    main()
