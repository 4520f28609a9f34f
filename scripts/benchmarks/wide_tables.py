"""Does tuning find five inputs among many? `Regressor()` on 500 rows of Friedman's first function.

The noise has a standard deviation of 0.5, and the test rows have it too.
"""

import time

import numpy as np
from common import Results, parser
from sklearn.datasets import make_friedman1

from proxygp import Regressor

ROWS, TEST_ROWS, NOISE = 500, 1000, 0.5


def measure(inputs: int, seed: int) -> dict[str, float]:
    x, y = make_friedman1(ROWS + TEST_ROWS, inputs, noise=NOISE, random_state=seed)
    started = time.process_time()
    model = Regressor(seed=seed).fit(x[:ROWS], y[:ROWS])
    return {
        "cpu_seconds": time.process_time() - started,
        "rmse": float(np.sqrt(np.mean((model.predict(x[ROWS:]) - y[ROWS:]) ** 2))),
        "evidence": model.prior_["outputs"][0]["log_marginal_likelihood_after"],
    }


def main() -> None:
    options = parser(__doc__, "wide_tables")
    options.add_argument("--inputs", type=int, nargs="+", default=[100, 300])
    options.add_argument("--seeds", type=int, nargs="+", default=range(10, 20))
    arguments = options.parse_args()
    results = Results(arguments.output)
    for seed in arguments.seeds:
        for inputs in arguments.inputs:
            if not results.has(inputs=inputs, seed=seed):
                results.add({"inputs": inputs, "seed": seed} | measure(inputs, seed))
    measures = results.table().drop(columns="seed").groupby("inputs")
    print(measures.agg(["mean", "min", "max"]).round(2).to_string())


if __name__ == "__main__":
    main()
