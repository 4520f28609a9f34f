"""The proxy GP against a 5-fold search over 27 settings: test NLL, and time to choose the prior."""

from pathlib import Path

from common import Results, mean_and_error, parser
from datasets import UCI_HELP, uci_split
from scipy.stats import norm

from proxygp import Regressor
from proxygp.estimators.evaluation import Forecast


def main() -> None:
    arguments = parser(__doc__, "cross_validation")
    arguments.add_argument("directory", type=Path, help=UCI_HELP)
    arguments.add_argument("--splits", type=int, default=10)
    options = arguments.parse_args()
    results = Results(options.output)
    for split in range(options.splits):
        for name in ("boston", "energy", "yacht"):
            for prior in ("tuned", "cross_validated"):
                key = {"set": name, "split": split, "prior": prior}
                if not results.has(**key):
                    x, y, x_test, y_test = uci_split(options.directory, name, split)
                    model = Regressor(prior=prior, seed=10 + split).fit(x, y)
                    forecast = Forecast.of(norm(*model.predict(x_test, return_std=True)), y_test)
                    scores = {k: v for k, v in forecast.scores().items() if k != "r2"}
                    results.add(key | scores | {"choice_seconds": model.model_.tune_seconds})
    for name, rows in results.table().groupby("set"):
        nll, seconds = (rows.pivot_table(c, "split", "prior") for c in ("nll", "choice_seconds"))
        print(
            f"{name}: NLL tuned {mean_and_error(nll.tuned)}, cross-validated "
            f"{mean_and_error(nll.cross_validated)}, paired difference "
            f"{mean_and_error(nll.tuned - nll.cross_validated)}; "
            f"seconds {seconds.tuned.mean():.2f} and {seconds.cross_validated.mean():.1f}, "
            f"{seconds.cross_validated.sum() / seconds.tuned.sum():.0f}× less"
        )


if __name__ == "__main__":
    main()
