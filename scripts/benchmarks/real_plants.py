"""Models of plants: free runs on published logs, and on step tests of generated plants.

Two logs come from nonlinearbenchmark.org, as CSV files with the columns u and y. Those of the
Temperature Control Lab are in tclab/. docs/results/plants.md has the sources.
"""

import time
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import generated_plants
import numpy as np
import pandas as pd
import torch
from common import Results, mean_and_error, parser

import proxygp
from proxygp.rows import Z_95

Pair = tuple[Any, Any]  # inputs and outputs
GIVEN = 50
SEEDS = {"tanks": 3, "silverbox": 2, "sine": 1, "two_heaters": 1}
SEEDS |= {"generated": 20, "generated_untuned": 20}


def records(logs: Path, name: str, seed: int) -> tuple[Pair, Pair]:
    """To fit, and to test on."""
    if name == "generated":
        return generated_plants.log(seed), generated_plants.step_test(seed)
    if name == "two_heaters":
        table = pd.read_csv(logs / "tclab" / "two_heaters.txt").to_numpy()
        train, test = table[:450], table[450 - GIVEN :]
        return (train[:, 1:3], train[:, 3:5]), (test[:, 1:3], test[:, 3:5])
    if name == "sine":
        sine, step = (pd.read_csv(logs / "tclab" / f"{part}.csv") for part in ("sine", "step"))
        return (sine.Q1, sine.T1), (step.Q1, step.T1)
    if name == "tanks":
        early, late = (pd.read_csv(logs / f"cascaded_tanks_{p}.csv") for p in ("train", "test"))
    else:
        millivolts = 1000 * pd.read_csv(logs / "silverbox.csv")
        early, late = millivolts[40_650:105_712], millivolts[105_712:127_400]
    return (early.u, early.y), (late.u, late.y)


def free_run(train: Pair, test: Pair, seed: int, prior: str) -> dict[str, float]:
    started = time.process_time()
    plant = proxygp.Plant(seed, prior).fit(*train, progress=False)
    result, measured = {"cpu_seconds": time.process_time() - started}, np.c_[test[1]]
    for prefix, model in (("linear_", "linear"), ("", "best")):
        mean, std = plant.simulate(test[0], measured[:GIVEN], True, model=model)
        errors, half = (mean - measured)[GIVEN:], Z_95 * std[GIVEN:]
        result[f"{prefix}rmse"] = np.sqrt(np.mean(errors**2))
    return result | {"coverage": np.mean(np.abs(errors) <= half), "half_width": np.median(half)}


def measure(logs: Path, key: dict[str, Any]) -> dict[str, Any]:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    (case, untuned, _), seed = key["case"].partition("_untuned"), key["seed"]
    return free_run(*records(logs, case, seed), seed, "default" if untuned else "tuned")


def main() -> None:
    arguments = parser(__doc__, "plants")
    arguments.add_argument("logs", type=Path, help="the directory of the published logs")
    arguments.add_argument("--cases", nargs="*", choices=SEEDS, default=list(SEEDS))
    options = arguments.parse_args()
    results = Results(options.output)
    keys = [{"case": case, "seed": 10 + i} for case in options.cases for i in range(SEEDS[case])]
    results.complete(keys, partial(measure, options.logs), 1)
    for case, rows in results.table().groupby("case", sort=False):
        print(case)
        for name, own in rows.drop(columns=["case", "seed"]).items():
            print(f"  {name}: {mean_and_error(own)}, from {own.min():g} to {own.max():g}")


if __name__ == "__main__":
    main()
