"""Optimisers from the same initial points: regret on functions, and speed through campaigns."""

import math
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from common import Results, parser
from objectives import CAMPAIGNS, CAMPAIGNS_HELP, PROBLEMS, Problem, campaign, random_points
from searchers import SEARCHERS


def on_function(problem: Problem, searcher: Any, seed: int) -> tuple[float, float]:
    """The noise-free regret of the recommended trial, and the CPU seconds per suggestion."""
    rng = np.random.default_rng(seed)
    search = searcher(problem.space, None, seed, problem.noise > 0)
    points, seconds = random_points(problem.space, problem.initial, rng), 0.0
    for done in range(problem.initial, problem.evaluations + 1, problem.batch):
        values = [problem.regret(point) + problem.noise * rng.normal() for point in points]
        start = time.process_time()
        search.tell(points, values)
        if done < problem.evaluations:
            points = search.ask(problem.batch)
        seconds += time.process_time() - start
    return problem.regret(search.best[0]), seconds / (problem.evaluations - problem.initial)


def on_campaign(
    settings: pd.DataFrame, values: pd.Series, searcher: Any, seed: int
) -> tuple[float, float]:
    """The experiments that find half of the best 5%, and the CPU seconds per suggestion."""
    top = set(values.nsmallest(math.ceil(0.05 * len(values))).index)
    rows = settings.to_dict("records")
    search = searcher(None, settings, seed, False)
    picks = list(np.random.default_rng(seed).permutation(len(rows))[:2])
    start = time.process_time()
    search.tell([rows[i] for i in picks], values[picks].tolist())
    while 2 * len(top.intersection(picks)) < len(top):
        [point] = search.ask(1)
        picks.append(rows.index(point))
        search.tell([point], [float(values[picks[-1]])])
    return float(len(picks)), (time.process_time() - start) / max(len(picks) - 2, 1)


def median_and_error(values: pd.Series) -> str:
    """The median, with its bootstrap standard error and the number of seeds."""
    medians = np.median(np.random.default_rng(0).choice(values, (2000, len(values))), axis=1)
    return f"{values.median():.3g} ± {medians.std():.2g} ({len(values)})"


def main() -> None:
    arguments = parser(__doc__, "optimisation")
    arguments.add_argument("directory", type=Path, help=CAMPAIGNS_HELP)
    arguments.add_argument("--methods", nargs="+", choices=SEARCHERS, default=list(SEARCHERS))
    everything = [*PROBLEMS, *CAMPAIGNS]
    arguments.add_argument("--problems", nargs="+", choices=everything, default=everything)
    arguments.add_argument("--seeds", nargs=2, type=int, default=[10, 29], help="first and last")
    arguments.add_argument("--minutes", type=float, default=math.inf, help="then start no more")
    options = arguments.parse_args()
    results, deadline = Results(options.output), time.monotonic() + 60 * options.minutes
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    for seed in range(options.seeds[0], options.seeds[1] + 1):
        for name in options.problems:
            for method in options.methods:
                key = {"problem": name, "seed": seed, "method": method}
                if time.monotonic() > deadline or results.has(**key):
                    continue
                if name in PROBLEMS:
                    score, seconds = on_function(PROBLEMS[name], SEARCHERS[method], seed)
                else:
                    table = campaign(options.directory, name)
                    score, seconds = on_campaign(*table, SEARCHERS[method], seed)
                results.add(key | {"score": score, "seconds": seconds})
    groups = results.table().groupby(["problem", "method"], sort=False)
    print(groups.score.agg(median_and_error).unstack().to_string())
    print(groups.seconds.mean().unstack().round(3).to_string())


if __name__ == "__main__":
    main()
