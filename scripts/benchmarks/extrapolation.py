"""NLL and coverage where the test rows are the middle third or the top fifth of one input.

The three inputs with the most distinct values each give one split of each kind.
"""

from functools import partial
from pathlib import Path

import numpy as np
from common import Results, mean_and_error, parser
from datasets import UCI_HELP, uci_split
from uci import measure, ours

from proxygp import Regressor

PLACES = {"gap": (1 / 3, 2 / 3), "tail": (0.8, 1.0)}


def main() -> None:
    arguments = parser(__doc__, "extrapolation")
    arguments.add_argument("directory", type=Path, help=UCI_HELP)
    options = arguments.parse_args()
    results = Results(options.output)
    for rank in range(3):
        for name in ("yacht", "boston", "concrete"):
            parts = uci_split(options.directory, name, 0)
            x, y = np.concatenate(parts[::2]), np.concatenate(parts[1::2])
            column = np.argsort([-len(np.unique(values)) for values in x.T], kind="stable")[rank]
            order = np.argsort(x[:, column], kind="stable")
            for place, (low, high) in PLACES.items():
                test = np.isin(np.arange(len(x)), order[round(low * len(x)) : round(high * len(x))])
                for posterior in ("stacked", "gp", "anchored"):
                    key = {"set": name, "input": column, "place": place, "posterior": posterior}
                    if not results.has(**key):
                        method = ours(partial(Regressor.auto, posterior=posterior))
                        scores = measure(method, (x[~test], y[~test], x[test], y[test]), 10 + rank)
                        results.add(key | {k: scores[k] for k in ("rmse", "nll", "coverage")})
    groups = results.table().groupby(["set", "posterior"], sort=False)
    print(groups[["nll", "coverage"]].agg(mean_and_error).to_string())


if __name__ == "__main__":
    main()
