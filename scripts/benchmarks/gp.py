"""The GP posterior on large tables: accuracy on two UCI sets, or time and memory by size."""

import time
from itertools import product
from pathlib import Path

import numpy as np
from common import Results, parser, with_peak_memory
from datasets import UCI_HELP, Array, uci_split
from scipy.stats import norm

from proxygp import Regressor

MATERN = "cosine(smoothness=0.5)"
TWO_SCALES = "cosine(smoothness=0.5) + cosine(smoothness=1.5)"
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


def accuracy(results: Results, root: Path) -> None:
    for split, name, kernel in product((1, 2, 3), ("power", "protein"), (MATERN, TWO_SCALES)):
        if not results.has(**(key := {"data": name, "kernel": kernel, "split": split})):
            results.add(key | measure(kernel, 10 + split, *uci_split(root, name, split)))
    print(results.table().drop(columns="split").groupby(["data", "kernel"]).mean().round(3))


def scaling(results: Results) -> None:
    for kernel, rows in product((MATERN, "erf"), (10_000, 30_000, 100_000)):
        if not results.has(**(key := {"kernel": kernel, "rows": rows})):
            scores, peak = with_peak_memory(on_friedman, kernel, 10, rows)
            results.add(key | scores | {"peak_mb": peak})


if __name__ == "__main__":
    command = parser(__doc__, "gp")
    command.add_argument("--uci", type=Path, help=f"{UCI_HELP}; without it, time and memory")
    arguments = command.parse_args()
    output = arguments.output
    if output == command.get_default("output"):
        output = output.with_stem("gp_uci" if arguments.uci else "gp_scaling")
    if arguments.uci:
        accuracy(Results(output), arguments.uci)
    else:
        scaling(Results(output))
