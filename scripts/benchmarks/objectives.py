"""The problems that optimisers are compared on. All are minimised."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from botorch import test_functions
from scipy.optimize import minimize

Point = dict[str, Any]
Space = dict[str, Any]

CAMPAIGNS = {"agnp": 1, "crossed_barrel": -1, "p3ht": -1}  # the sign that makes lower better
CAMPAIGNS_HELP = "agnp.csv, crossed_barrel.csv and p3ht.csv from github.com/PV-Lab/Benchmarking"


@dataclass
class Problem:
    space: Space
    regret: Callable[[Point], float]
    initial: int
    evaluations: int  # the initial points among them
    batch: int = 1
    noise: float = 0.0  # a standard deviation


def synthetic(function: Any, *budget: Any, **options: Any) -> Problem:
    """One of BoTorch's test functions."""
    space = {f"x{i}": (low, high) for i, (low, high) in enumerate(function.bounds.T.tolist())}

    def regret(point: Point) -> float:
        x = torch.tensor([[point[name] for name in space]], dtype=torch.float64)
        return float(function.evaluate_true(x)) - function.optimal_value

    return Problem(space, regret, *budget, **options)


# Factors on the rates at which the product forms and decays.
SOLVENTS = {"water": (0.5, 1.6), "ethanol": (1.0, 1.0), "toluene": (0.3, 0.2), "dmso": (2.5, 4.0)}
# A factor on the rate of forming, and its activation energy over the gas constant, in kelvin.
CATALYSTS = {"palladium": (1.0, 7000.0), "nickel": (0.4, 9000.0), "copper": (0.6, 4500.0)}
REACTION = {
    "celsius": (20.0, 140.0),
    "minutes": (1.0, 1000.0, "log"),
    "ph": (2.0, 12.0),
    "equivalents": (1, 8),
    "solvent": list(SOLVENTS),
    "catalyst": list(CATALYSTS),
}


def profit(point: Point) -> float:
    """The percent yield of B in A → B → C, less the costs of reagent and time."""
    (forms, decays), (activity, energy) = SOLVENTS[point["solvent"]], CATALYSTS[point["catalyst"]]
    cold, minutes = 1 / (point["celsius"] + 273.15) - 1 / 353.15, point["minutes"]
    forms *= 0.02 * activity * point["equivalents"] * np.exp(-energy * cold)
    forms /= 1 + ((point["ph"] - 8.5) / 2) ** 2
    decays *= 0.01 * np.exp(-8000 * cold) * (1 + np.exp(point["ph"] - 9.5))
    share = forms / (decays - forms) * (np.exp(-forms * minutes) - np.exp(-decays * minutes))
    return float(100 * share - 2 * point["equivalents"] - 0.02 * minutes)


@cache
def best_profit() -> float:
    def loss(x: Any, *rest: Any) -> float:
        return -profit(dict(zip(REACTION, (x[0], np.exp(x[1]), x[2], *rest), strict=True)))

    bounds = [(20, 140), (0, np.log(1000)), (2, 12)]
    return -min(
        minimize(loss, start, rest, bounds=bounds).fun
        for rest in product(range(1, 9), SOLVENTS, CATALYSTS)
        for start in ([50, 5, 8], [120, 1, 8])
    )


PROBLEMS = {
    "branin": synthetic(test_functions.Branin(), 6, 30),
    "hartmann": synthetic(test_functions.Hartmann(6), 10, 50),
    "noisy_hartmann": synthetic(test_functions.Hartmann(6), 12, 80, batch=4, noise=0.1),
    # On the usual symmetric box, trying the centre would solve it.
    "ackley": synthetic(test_functions.Ackley(10, bounds=[(-5.0, 10.0)] * 10), 20, 100),
    "reaction": Problem(REACTION, lambda point: best_profit() - profit(point), 10, 40),
}


def random_points(space: Space, count: int, rng: np.random.Generator) -> list[Point]:
    def draw(values: Any) -> Any:
        if isinstance(values, list):
            return values[rng.integers(len(values))]
        if isinstance(values[0], int):
            return int(rng.integers(values[0], values[1] + 1))
        if "log" in values:
            return float(np.exp(rng.uniform(*np.log(values[:2]))))
        return float(rng.uniform(*values))

    return [{name: draw(values) for name, values in space.items()} for _ in range(count)]


def campaign(directory: Path, name: str) -> tuple[pd.DataFrame, pd.Series]:
    """The distinct settings, and the mean of each one's repeats."""
    if not (path := directory / f"{name}.csv").is_file():
        raise SystemExit(f"{path} does not exist. Give the directory of {CAMPAIGNS_HELP}.")
    table = pd.read_csv(path).astype(float)
    *inputs, target = table.columns
    means = table.groupby(inputs, as_index=False)[target].mean()
    return means[inputs], CAMPAIGNS[name] * means[target]
