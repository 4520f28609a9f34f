"""NLL and coverage where the test rows are the middle third or the top fifth of one input.

The three inputs with the most distinct values each give one split of each kind.
"""

from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from common import Results, mean_and_error, parser
from datasets import UCI_HELP, uci_split
from uci import measure, ours

from proxygp import Regressor

SETS = ("yacht", "boston", "concrete")
POSTERIORS = ("stacked", "gp", "anchored")
PLACES = {"gap": (1 / 3, 2 / 3), "tail": (0.8, 1.0)}


def measure_split(directory: Path, key: dict[str, Any]) -> dict[str, float]:
    parts = uci_split(directory, key["set"], 0)
    x, y = np.concatenate(parts[::2]), np.concatenate(parts[1::2])
    column = np.argsort([-len(np.unique(values)) for values in x.T], kind="stable")[key["rank"]]
    first, last = (round(share * len(x)) for share in PLACES[key["place"]])
    test = np.isin(np.arange(len(x)), np.argsort(x[:, column], kind="stable")[first:last])
    method = ours(partial(Regressor.auto, posterior=key["posterior"]))
    scores = measure(method, (x[~test], y[~test], x[test], y[test]), 10 + key["rank"])
    return {name: scores[name] for name in ("rmse", "nll", "coverage")}


def main() -> None:
    arguments = parser(__doc__, "extrapolation")
    arguments.add_argument("directory", type=Path, help=UCI_HELP)
    arguments.add_argument("--workers", type=int, default=2)
    options = arguments.parse_args()
    results = Results(options.output)
    keys = [
        {"set": name, "rank": rank, "place": place, "posterior": posterior}
        for rank, name, place, posterior in product(range(3), SETS, PLACES, POSTERIORS)
    ]
    results.complete(keys, partial(measure_split, options.directory), options.workers)
    groups = results.table().groupby(["set", "posterior"], sort=False)
    print(groups[["nll", "coverage"]].agg(mean_and_error).to_string())


if __name__ == "__main__":
    main()
