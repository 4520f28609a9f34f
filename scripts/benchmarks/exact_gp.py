"""The ensemble against scikit-learn's exact ARD RBF GP: accuracy on 300 rows, then scaling."""

import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from common import Results, parser, with_peak_memory
from datasets import UCI_HELP, Array, uci_split
from scipy.stats import norm
from sklearn.datasets import make_friedman1
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from proxygp import Regressor
from proxygp.estimators.evaluation import Forecast

SMALL, SCALES = 300, (1000, 10_000, 100_000)
# Its kernel matrix alone would take 80 GB at the largest size.
MOST_EXACT_ROWS = 10_000


def exact_gp(x: Array, y: Array) -> Any:
    """Tuned, like ours, on at most 600 rows, and then conditioned on all."""
    warnings.simplefilter("ignore", ConvergenceWarning)  # an irrelevant input reaches its bound
    scaler = StandardScaler().fit(x)
    kernel = 1.0 * RBF(np.full(x.shape[1], np.sqrt(x.shape[1]))) + WhiteKernel(0.05)
    tuned = GaussianProcessRegressor(kernel, normalize_y=True).fit(
        scaler.transform(x[:600]), y[:600]
    )
    gp = GaussianProcessRegressor(tuned.kernel_, optimizer=None, normalize_y=True)
    return make_pipeline(scaler, gp).fit(x, y)


def measure(model: str, name: str, rows: int, seed: int, directory: Path) -> dict[str, Any]:
    if name == "friedman":
        x, y = make_friedman1(rows, noise=1, random_state=seed)
        x_test, y_test = make_friedman1(1000, noise=1, random_state=1000 + seed)
    else:
        x, y, x_test, y_test = uci_split(directory, name, seed - 10)
        kept = np.random.default_rng(seed).permutation(len(x))[:rows]
        x, y = x[kept], y[kept]
    started = time.perf_counter()
    fitted = exact_gp(x, y) if model == "exact_gp" else Regressor(seed=seed).fit(x, y)
    forecast = Forecast.of(norm(*fitted.predict(x_test, return_std=True)), y_test)
    scores = {k: v for k, v in forecast.scores().items() if k != "r2"}
    return scores | {"seconds": time.perf_counter() - started}


def main() -> None:
    arguments = parser(__doc__, "exact_gp")
    arguments.add_argument("directory", type=Path, help=UCI_HELP)
    options = arguments.parse_args()
    results = Results(options.output)
    names = ("friedman", "boston", "concrete", "energy", "yacht")
    cases = [(name, SMALL, seed) for name in names for seed in range(10, 20)]
    for name, rows, seed in [*cases, *(("friedman", rows, 10) for rows in SCALES)]:
        for model in ("ensemble", "exact_gp"):
            key = {"set": name, "rows": rows, "seed": seed, "model": model}
            if results.has(**key) or (model == "exact_gp" and rows > MOST_EXACT_ROWS):
                continue
            case = model, name, rows, seed, options.directory
            scores, peak = (
                (measure(*case), None) if rows == SMALL else with_peak_memory(measure, *case)
            )
            results.add(key | scores | {"peak_mb": peak})
    table = results.table()
    rmse = table[table.rows == SMALL].pivot_table("rmse", "set", "model")
    print(rmse.assign(ratio=rmse.ensemble / rmse.exact_gp).round(3))
    print(table[table.rows > SMALL].to_string(index=False))


if __name__ == "__main__":
    main()
