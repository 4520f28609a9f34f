"""The labels that active learning needs to reach random acquisition's final RMSE."""

from pathlib import Path

import pandas as pd
from common import Results, parser
from datasets import UCI_HELP, uci_split

from proxygp import Regressor
from proxygp.decisions.active_learning import labels_to_match, simulate
from proxygp.estimators.datasets import Split


def main() -> None:
    arguments = parser(__doc__, "active_learning")
    arguments.add_argument("directory", type=Path, help=UCI_HELP)
    options = arguments.parse_args()
    results = Results(options.output)
    for name in ("energy", "yacht", "concrete"):
        for seed in range(10, 20):
            for prior in ("tuned", "default"):
                key = {"set": name, "seed": seed, "prior": prior}
                if results.has(**key):
                    continue
                x, y, x_test, y_test = map(
                    pd.DataFrame, uci_split(options.directory, name, seed - 10)
                )
                # The defaults of `proxygp active`. Calibration changes neither RMSE nor the picks.
                model = Regressor(
                    prior=prior, seed=seed, retune=True, tune_noise=True, calibrate=False
                )
                rounds = simulate(
                    model, Split((x, y), (x_test, y_test)), initial=30, count=10, rounds=15
                )
                for row in [row for rows in rounds for row in rows]:
                    results.add(
                        key | {column: row[column] for column in ("strategy", "labels", "rmse")}
                    )
    for (name, prior), rows in results.table().groupby(["set", "prior"]):
        final = rows[rows.labels == rows.labels.max()].groupby("strategy").rmse.mean()
        print(
            f"{name}, {prior}: random ends at {final['random']:.3g} and active at "
            f"{final['active']:.3g}; matched with {labels_to_match(rows)} of {rows.labels.max()}"
        )


if __name__ == "__main__":
    main()
