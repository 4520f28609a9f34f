"""The GP posterior on large tables: time and memory by size."""

import time
from itertools import product

import numpy as np
from common import Results, parser, with_peak_memory
from datasets import Array
from scipy.stats import norm

from proxygp import Regressor

MATERN = "cosine(smoothness=0.5)"
TEST_ROWS = 2000


def measure(kernel: str, seed: int, *data: Array) -> dict[str, float]:
    x, y, test_x, test_y = data
    Regressor(kernel, posterior="gp").fit(x[:30], y[:30])  # first-use costs belong to no size
    started = time.process_time()
    model = Regressor(kernel, seed=seed, posterior="gp", device="cpu").fit(x, y)
    mean, std = model.predict(test_x, return_std=True)
    return {
        "cpu_seconds": time.process_time() - started,
        "rmse": float(np.sqrt(np.mean((mean - test_y) ** 2))),
        "nll": float(-norm.logpdf(test_y, mean, std).mean()),
        "coverage": float(np.mean(np.abs(mean - test_y) < 1.96 * std)),
    }


def on_friedman(kernel: str, seed: int, rows: int) -> dict[str, float]:
    """Friedman's function of five inputs among eight, with noise of standard deviation 1."""
    random = np.random.default_rng(seed)
    x = random.random((TEST_ROWS + rows, 8))
    a, b, c, d, e = x.T[:5]
    y = random.normal(10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e)
    return measure(kernel, seed, x[TEST_ROWS:], y[TEST_ROWS:], x[:TEST_ROWS], y[:TEST_ROWS])


def scaling(results: Results) -> None:
    for kernel, rows in product((MATERN, "erf"), (10_000, 30_000, 100_000)):
        if not results.has(**(key := {"kernel": kernel, "rows": rows})):
            scores, peak = with_peak_memory(on_friedman, kernel, 10, rows)
            results.add(key | scores | {"peak_mb": peak})


if __name__ == "__main__":
    scaling(Results(parser(__doc__, "gp_scaling").parse_args().output))
