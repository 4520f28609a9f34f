"""Test RMSE, NLL and coverage on the standard UCI splits, with one setting for all sets."""

from pathlib import Path
from typing import Any

import pandas as pd
from common import Results, mean_and_error, parser
from datasets import UCI_HELP, UCI_SETS, uci_split

from proxygp import Regressor
from proxygp.regression.metrics import score

PRIORS: dict[str, dict[str, Any]] = {
    "tuned": {},
    "default": {"prior": "default", "tune_noise": True},
}
LARGE_SETS = ("kin8nm", "naval", "power", "protein")
# Test NLL from the README of github.com/yaringal/DropoutUncertaintyExps, grid-searched per set.
MC_DROPOUT = {
    **{"boston": 2.40, "concrete": 2.93, "energy": 1.21, "wine": 0.93, "yacht": 1.25},
    **{"kin8nm": -1.14, "naval": -4.45, "power": 2.80, "protein": 2.87},
}


def main() -> None:
    arguments = parser(__doc__, "uci")
    arguments.add_argument("directory", type=Path, help=UCI_HELP)
    arguments.add_argument("--sets", nargs="+", choices=list(UCI_SETS), default=list(UCI_SETS))
    options = arguments.parse_args()
    results = Results(options.output)
    for name in options.sets:
        for split in range(5 if name in LARGE_SETS else 20):
            for prior, settings in PRIORS.items():
                key = {"set": name, "split": split, "prior": prior}
                if not results.has(**key):
                    x, y, x_test, y_test = uci_split(options.directory, name, split)
                    model = Regressor(seed=10 + split, **settings).fit(x, y)
                    results.add(key | score(y_test, *model.predict(x_test, return_std=True)))
    groups = results.table().groupby(["set", "prior"], sort=False)
    summary = groups[["rmse", "nll", "coverage"]].agg(mean_and_error).assign(splits=groups.size())
    print(summary.join(pd.Series(MC_DROPOUT, name="mc_dropout_nll"), on="set").to_string())


if __name__ == "__main__":
    main()
