"""CPU seconds from a table of results to one suggestion, on noisy Hartmann-6."""

import time
import warnings

import numpy as np
import torch
from common import Results, parser
from objectives import PROBLEMS, random_points
from searchers import SEARCHERS

SEEDS = {50: 10, 20_000: 2, 2000: 2}  # for each number of rows
MOST_BOTORCH_ROWS = 2000


def seconds(method: str, rows: int, seed: int) -> float:
    problem, rng = PROBLEMS["noisy_hartmann"], np.random.default_rng(seed)
    points = random_points(problem.space, rows, rng)
    values = [problem.regret(point) + problem.noise * rng.normal() for point in points]
    start = time.process_time()
    # BoTorch gets its analytic expected improvement, which is cheaper than the noisy one.
    search = SEARCHERS[method](problem.space, None, seed, False)
    search.tell(points, values)
    search.ask(1)
    return time.process_time() - start


def main() -> None:
    options = parser(__doc__, "suggestion_cost").parse_args()
    results, methods = Results(options.output), ("proxygp", "botorch")
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    for method in methods:  # a first call loads libraries
        seconds(method, 20, 0)
    for rows, seeds in SEEDS.items():
        for seed in range(10, 10 + seeds):
            for method in methods if rows <= MOST_BOTORCH_ROWS else methods[:1]:
                key = {"rows": rows, "seed": seed, "method": method}
                if not results.has(**key):
                    results.add(key | {"seconds": seconds(method, rows, seed)})
    print(results.table().pivot_table("seconds", "rows", "method", "median").round(3).to_string())


if __name__ == "__main__":
    main()
