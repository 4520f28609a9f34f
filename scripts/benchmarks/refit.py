"""Time and peak memory of the dynamics model from 3,000 to 30,000 transitions."""

from common import Results, parser, with_peak_memory
from datasets import cartpole_transitions

from proxygp import Regressor
from proxygp.control.dynamics import LearnedDynamics


def measure(rows: int) -> dict[str, float]:
    """Tune and fit, then time the refit after one more episode, at its full 200 steps."""
    data = cartpole_transitions(rows, 10)
    model = Regressor(seed=10, calibrate=False, max_steps=200, tolerance=0, tune_rows=300)
    dynamics = LearnedDynamics(model, [2], angle_features=True)
    dynamics.learn(*(part[:-200] for part in data))
    tune_seconds = model.tune_seconds_
    dynamics.learn(*(part[-200:] for part in data))
    return {"tune_seconds": tune_seconds, "refit_seconds": model.fit_seconds_}


def main() -> None:
    results = Results(parser(__doc__, "refit").parse_args().output)
    for rows in (3000, 10_000, 30_000):
        if not results.has(transitions=rows):
            times, peak = with_peak_memory(measure, rows)
            results.add({"transitions": rows, **times, "peak_mb": peak})


if __name__ == "__main__":
    main()
