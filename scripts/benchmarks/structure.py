"""Does structure pay? Extrapolation RMSE of `relu + relu*periodic` against `relu`, both tuned.

Each series has 144 monthly values: the first ten years train, and the last two test.
"""

import sys
from pathlib import Path

import numpy as np
from common import Results, parser

from proxygp import Regressor
from proxygp.errors import InputError
from proxygp.tables import read_table

PLAIN, STRUCTURED = "relu", "relu + relu*periodic"
MONTHS, TRAINING_MONTHS = 144, 120
TARGET_RATIO = 0.5


def generated_series(seed: int) -> np.ndarray:
    """A gently curved trend and a growing season of two harmonics, whose period is not whole."""
    rng = np.random.default_rng(seed)
    month = np.arange(MONTHS)
    time = month / TRAINING_MONTHS
    trend = rng.uniform(2, 4) * time + rng.uniform(-0.5, 0.5) * time**2
    angle = 2 * np.pi * month / rng.uniform(8, 16)
    first, second = rng.uniform(0, 2 * np.pi, 2)
    season = np.sin(angle + first) + rng.uniform(0, 0.5) * np.sin(2 * angle + second)
    return trend + (0.2 + rng.uniform(0.5, 1) * time) * season + rng.normal(0, 0.05, MONTHS)


def airline_series(path: Path) -> np.ndarray:
    table = read_table(path)
    if len(table) != MONTHS:
        raise InputError(f"{path} has {len(table)} rows, and the airline series has {MONTHS}.")
    return np.array(table.cells[table.names[-1]], dtype=float)


def extrapolate(series: np.ndarray, kernel: str, seed: int) -> dict[str, float]:
    x = np.arange(MONTHS, dtype=float)[:, None]
    known, future = slice(TRAINING_MONTHS), slice(TRAINING_MONTHS, None)
    model = Regressor(kernel, seed=seed).fit(x[known], series[known])
    mean, std = model.predict(x[future], return_std=True)
    proxy_mean, _ = model.predict_proxy(x[future])
    hyperparameters = model.prior_["outputs"][0]["hyperparameters"]
    return {
        "rmse": float(np.sqrt(np.mean((mean - series[future]) ** 2))),
        "proxy_rmse": float(np.sqrt(np.mean((proxy_mean - series[future]) ** 2))),
        "coverage_95": float(np.mean(np.abs(mean - series[future]) < 1.96 * std)),
        "period": hyperparameters.get("periodic.period", np.nan),
    }


def summarise(results: Results) -> None:
    for name, rows in results.table().groupby("series", sort=False):
        print(f"\n{name}, {rows.seed.nunique()} seeds")
        measures = rows.groupby("kernel")[["rmse", "proxy_rmse", "coverage_95"]]
        print(measures.agg(["mean", "sem"]).round(3).to_string())
        rmse = rows.pivot(index="seed", columns="kernel", values="rmse")
        ratio = rmse[STRUCTURED].mean() / rmse[PLAIN].mean()
        under = (rmse[STRUCTURED] < TARGET_RATIO * rmse[PLAIN]).sum()
        print(f"Ratio of mean RMSEs: {ratio:.2f}. Seeds under {TARGET_RATIO}: {under}.")


def main() -> None:
    options = parser(__doc__, "structure")
    options.add_argument("airline", type=Path, nargs="?", help="the airline passengers' CSV file")
    options.add_argument("--seeds", type=int, nargs="+", default=range(10, 20))
    arguments = options.parse_args()
    try:
        airline = airline_series(arguments.airline) if arguments.airline else None
    except InputError as error:
        sys.exit(str(error))

    results = Results(arguments.output)
    for seed in arguments.seeds:
        for name, series in (("generated", generated_series(seed)), ("airline", airline)):
            for kernel in (PLAIN, STRUCTURED):
                key = {"series": name, "seed": seed, "kernel": kernel}
                if series is not None and not results.has(**key):
                    results.add(key | extrapolate(series, kernel, seed))
    summarise(results)


if __name__ == "__main__":
    main()
